"""Errors that a user can act on: the cause, the place and the next step."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

_WIDEST_EXCERPT = 120
_IN_A_URL = r"://[^/:@\s]*:(?P<url>[^\s\"]+)(?=@)"
_IN_A_SETTING = r"""(?:password|secret|token|\.key)[\w.]*["']?\s*=\s*["']?(?P<setting>[^\s"';&]+)"""


class Place(NamedTuple):
    """A spot in a file. Lines and columns count from 1; 0 means unknown."""

    path: str
    line: int = 0
    column: int = 0
    excerpt: str = ""
    width: int = 1

    @staticmethod
    def within(path: str, text: str, offset: int, width: int = 1) -> Place:
        """The place of character `offset` of `text`."""
        start = text.rfind("\n", 0, offset) + 1
        excerpt = text[start:].partition("\n")[0].rstrip("\r").replace("\t", " ")
        return Place(path, text.count("\n", 0, start) + 1, offset - start + 1, excerpt, width)

    def _without_secrets(self) -> str:
        """Errors reach logs, the history and the page. A variable's name is no secret."""

        def hidden(found: re.Match[str]) -> str:
            secret = found[found.lastgroup or 0]
            return found[0] if secret.startswith("${") else found[0].removesuffix(secret) + "*" * len(secret)

        return re.sub(f"(?i){_IN_A_URL}" + f"|{_IN_A_SETTING}" * self.path.endswith(".toml"), hidden, self.excerpt)

    def __str__(self) -> str:
        lines = [":".join(str(part) for part in (self.path, self.line, self.column) if part)]
        if self.excerpt:
            skipped = max(0, self.column - _WIDEST_EXCERPT // 2) if len(self.excerpt) > _WIDEST_EXCERPT else 0
            shown = self._without_secrets()[skipped : skipped + _WIDEST_EXCERPT]
            lines.append(f"{self.line} | {shown}")
            if self.column:
                indent = self.column - 1 - skipped
                carets = "^" * max(1, min(self.width, len(shown) - indent))
                lines.append(f"{' ' * len(str(self.line))} | {' ' * indent}{carets}")
        return "\n".join(lines)


class ForerunError(Exception):
    """Something that the user, not forerun, has to mend."""

    exit_status = 1

    def __init__(self, message: str, place: Place | None = None, hint: str = "") -> None:
        super().__init__(message)
        self.message, self.place, self.hint = message, place, hint

    def __str__(self) -> str:
        details = [line for part in (self.place, self.hint) if part for line in str(part).splitlines()]
        return "\n".join([self.message, *(f"  {line}" for line in details)])


class ProjectError(ForerunError):
    """The project or the call is invalid."""

    exit_status = 2


class RunError(ForerunError):
    """A valid project could not be run."""

    @staticmethod
    def of_system(error: OSError) -> RunError:
        return RunError(error.strerror or str(error), Place(error.filename) if error.filename else None)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A hint naming the choice nearest to `word`, or nothing where none is near."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f'did you mean "{by_lower[near[0]]}"?' if near else ""
