"""Where each workflow stands, and from that, what is due. It holds no clock and does nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from math import inf
from typing import NamedTuple

import msgspec

from forerun.project.timing import Cron
from forerun.schedule.arrivals import Arrival
from forerun.schedule.early import MARGIN
from forerun.schedule.outline import Watched

_LONGEST_DELAY = 3600
_MOST_DOUBLINGS = 20
_BLIND_SECONDS = 10
_QUIET_SECONDS = 300
"""A continuous workflow is run this often in any case, for the date and for files that its Python reads."""


class Standing(msgspec.Struct):
    signature: str = ""
    """Of the version of the project that this last followed."""
    cron: Cron | None = None
    period: float = 0
    """When its latest period began."""
    next_period: float = 0
    is_owed: bool = False
    """Whether that period was foreseen and is not yet published whole, so that being late counts."""
    published: set[str] = set()
    """The outputs that are done for that period."""
    alerts: set[tuple[str, float]] = set()
    """What has been reported, and of which deadline."""
    attempts: int = 0
    retry_at: float = 0
    pending_bytes: float = 0
    pending_rows: float = 0
    pending_since: float | None = None
    last_run: float = 0
    last_success: float = 0
    is_edited: bool = True

    def follow_edit(self, signature: str, cron: Cron | None) -> None:
        """Under a new schedule, the period that is going on was not foreseen."""
        self.signature, self.is_edited = signature, True
        self.attempts, self.retry_at = 0, 0
        if cron != self.cron:
            self.cron, self.next_period, self.is_owed = cron, 0, False

    def advance(self, cron: Cron, now: float) -> None:
        """To the latest period, so that one run catches up on any downtime."""
        moment = datetime.fromtimestamp(now, UTC)
        latest = cron.latest(moment)
        if latest and latest.timestamp() > self.period:
            self.period, self.is_owed, self.published = latest.timestamp(), self.next_period > 0, set()
            self.alerts = {(kind, deadline) for kind, deadline in self.alerts if deadline >= self.period}
            self.attempts, self.retry_at = 0, 0
        self.next_period = next(cron.after(moment)).timestamp()

    def receive(self, arrival: Arrival, now: float) -> None:
        """A workflow that was given up on is tried again."""
        self.pending_bytes += arrival.bytes
        self.pending_rows += arrival.rows
        self.pending_since = self.pending_since or now
        if self.retry_at == inf:
            self.attempts, self.retry_at = 0, 0

    def take_in(self, now: float) -> None:
        self.pending_bytes, self.pending_rows, self.pending_since = 0, 0, None
        self.last_run, self.is_edited = now, False

    def succeed(self, workflow: Watched, outputs: Sequence[str], now: float) -> None:
        self.attempts, self.retry_at = 0, 0
        if workflow.timing.is_continuous:
            self.alerts.clear()
        else:
            self.published.update(outputs)
        if workflow.timing.is_continuous or self.published.issuperset(workflow.outputs):
            self.last_success, self.is_owed = now, False
            self.take_in(now)

    def fail(self, workflow: Watched, now: float) -> None:
        """Out of retries, it waits for a change. Where no change can be seen, it keeps trying now and then."""
        timing = workflow.timing
        delay = timing.retry_delay * 2 ** min(_MOST_DOUBLINGS, self.attempts)
        delay = min(delay, max(_LONGEST_DELAY, timing.retry_delay))
        self.attempts += 1
        if self.attempts > timing.retries:
            delay = max(delay, _QUIET_SECONDS) if workflow.is_blind else inf
        self.retry_at = now + delay
        if timing.is_continuous:  # its deadline runs from here, if not from an arrival
            self.pending_since = self.pending_since or now

    def has_enough(self, workflow: Watched, now: float) -> bool:
        if self.pending_since is None:
            return False
        threshold = workflow.timing.threshold
        return not threshold or threshold.is_met(self.pending_rows, self.pending_bytes, now - self.pending_since)


class Task(NamedTuple):
    """Outputs of one workflow that are due at one time."""

    workflow: Watched
    outputs: tuple[str, ...]
    deadline: float
    label: str


def owed(workflow: Watched, standing: Standing, now: float) -> Iterator[Task]:
    """What is still to be published, whether or not it may be tried now."""
    timing = workflow.timing
    allowed = inf if timing.deadline is None else timing.deadline
    if timing.is_continuous:
        patience = _BLIND_SECONDS if workflow.is_blind else _QUIET_SECONDS
        is_quiet = standing.pending_since is None and now - standing.last_run >= patience
        if is_quiet or standing.is_edited or standing.attempts or standing.has_enough(workflow, now):
            yield Task(workflow, workflow.outputs, (standing.pending_since or now) + allowed, "the deadline")
    elif standing.period:
        limits = {key: timing.milestones.get(key, allowed) for key in workflow.outputs if key not in standing.published}
        for seconds in sorted(set(limits.values())):
            outputs = tuple(key for key, limit in limits.items() if limit == seconds)
            label = "the deadline" if seconds == allowed else f"the milestone of {', '.join(outputs)}"
            yield Task(workflow, outputs, standing.period + seconds, label)


def _can_share(one: Watched, other: Watched, standings: Mapping[str, Standing]) -> bool:
    """One that failed runs alone, as it may have been what stopped the others."""
    if one is other:
        return True
    is_alike = (one.timing.is_continuous, one.timing.timeout) == (other.timing.is_continuous, other.timing.timeout)
    return is_alike and not standings[one.name].attempts and not standings[other.name].attempts


def next_batch(
    tasks: Sequence[Task], now: float, seconds: Callable[[Watched], float | None], standings: Mapping[str, Standing]
) -> list[Task]:
    """The most urgent task, and those that can share its plan with time to spare."""
    first, *others = sorted(tasks, key=lambda task: task.deadline)
    batch, estimates = [first], {first.workflow.name: seconds(first.workflow)}
    for task in (task for task in others if _can_share(first.workflow, task.workflow, standings)):
        joined = estimates | {task.workflow.name: seconds(task.workflow)}
        total = sum(inf if estimate is None else estimate for estimate in joined.values())
        if task.deadline == first.deadline or now + 2 * MARGIN * total <= first.deadline:
            batch.append(task)
            estimates = joined
    return batch
