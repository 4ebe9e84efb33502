"""How a run tells what it is doing."""

from __future__ import annotations


class Progress:
    """Tells nothing. A display overrides what it shows."""

    def stage(self, words: str) -> None:
        """The run has begun something that takes a while, such as planning."""

    def planned(self, fragments: int) -> None:
        """So many more fragments are to be run."""

    def started(self, label: str) -> None:
        pass

    def finished(self, label: str, rows: int | None, seconds: float) -> None:
        """`rows` is None for a fragment that failed."""
