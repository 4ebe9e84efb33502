"""Where each workflow stands, and from that, what is due. It holds no clock and does nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import NamedTuple

import msgspec

from forerun.schedule.arrivals import Arrival
from forerun.schedule.early import MARGIN
from forerun.schedule.outline import Watched

_LONGEST_DELAY = 3600
_BLIND_SECONDS = 10
_QUIET_SECONDS = 300
"""A continuous workflow is run this often in any case, for the date and for files that its Python reads."""


class Standing(msgspec.Struct):
    period: float = 0
    """When its latest period began."""
    next_period: float = 0
    is_owed: bool = False
    """Whether the scheduler knew it before that period, so that being late counts."""
    published: set[str] = set()
    """The outputs that are done for that period."""
    alerts: set[str] = set()
    attempts: int = 0
    retry_at: float = 0
    pending_bytes: float = 0
    pending_rows: float = 0
    pending_since: float | None = None
    last_run: float = 0
    last_success: float = 0
    is_edited: bool = True

    def begin(self, period: float, next_period: float) -> None:
        self.is_owed, self.period, self.next_period = self.next_period > 0, period, next_period
        self.published, self.alerts, self.attempts, self.retry_at = set(), set(), 0, 0

    def receive(self, arrival: Arrival, now: float) -> None:
        self.pending_bytes, self.pending_rows = self.pending_bytes + arrival.bytes, self.pending_rows + arrival.rows
        self.pending_since = now if self.pending_since is None else self.pending_since
        self.revive()

    def revive(self) -> None:
        """A workflow that was given up on is tried again once something has changed."""
        if self.retry_at == inf:
            self.attempts, self.retry_at = 0, 0

    def take_in(self, now: float) -> None:
        self.pending_bytes, self.pending_rows, self.pending_since, self.last_run = 0, 0, None, now
        self.is_edited = False

    def fail(self, workflow: Watched, now: float) -> None:
        self.attempts, timing = self.attempts + 1, workflow.timing
        delay = min(timing.retry_delay * 2 ** min(20, self.attempts - 1), max(_LONGEST_DELAY, timing.retry_delay))
        gives_up = self.attempts > timing.retries
        self.retry_at = (
            inf if gives_up and not workflow.is_blind else now + (max(delay, _QUIET_SECONDS) if gives_up else delay)
        )

    def has_enough(self, workflow: Watched, now: float) -> bool:
        if self.pending_since is None or (threshold := workflow.timing.threshold) is None:
            return self.pending_since is not None
        return threshold.is_met(self.pending_rows, self.pending_bytes, now - self.pending_since)


class Task(NamedTuple):
    """Outputs of one workflow that are due at one time."""

    workflow: Watched
    outputs: tuple[str, ...]
    deadline: float
    label: str


def owed(workflow: Watched, standing: Standing, now: float) -> Iterator[Task]:
    """What is still to be published, whether or not it may be tried now."""
    timing, allowed = workflow.timing, inf if workflow.timing.deadline is None else workflow.timing.deadline
    if timing.is_continuous:
        is_quiet = standing.pending_since is None and now - standing.last_run >= (
            _BLIND_SECONDS if workflow.is_blind else _QUIET_SECONDS
        )
        if is_quiet or standing.is_edited or standing.attempts or standing.has_enough(workflow, now):
            yield Task(workflow, workflow.outputs, (standing.pending_since or now) + allowed, "the deadline")
    elif standing.period:
        left = [key for key in workflow.outputs if key not in standing.published]
        for seconds in sorted({timing.milestones.get(key, allowed) for key in left}):
            outputs = tuple(key for key in left if timing.milestones.get(key, allowed) == seconds)
            label = "the deadline" if seconds == allowed else f"the milestone of {', '.join(outputs)}"
            yield Task(workflow, outputs, standing.period + seconds, label)


def next_batch(
    tasks: Sequence[Task], now: float, seconds: Callable[[Watched], float | None], is_retry: Callable[[Watched], bool]
) -> list[Task]:
    """The most urgent task, and those that can share its plan without making it late.

    One that failed runs alone, as it may have been what stopped the others.
    """
    first, *others = sorted(tasks, key=lambda task: task.deadline)
    batch = [first]
    for task in others:
        one, other = first.workflow, task.workflow
        is_alike = (one.timing.is_continuous, one.timing.timeout) == (other.timing.is_continuous, other.timing.timeout)
        if is_alike and (one is other or not (is_retry(one) or is_retry(other))):
            estimates = [seconds(each) for each in {t.workflow.name: t.workflow for t in (*batch, task)}.values()]
            fits = None not in estimates and now + 2 * MARGIN * sum(filter(None, estimates)) <= first.deadline
            batch += [task] * (task.deadline == first.deadline or fits)
    return batch
