"""Reporting each deadline that is at risk or missed, once, and as soon as that is known."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from forerun.schedule.agenda import Standing, Task
from forerun.schedule.alerts import Announcer
from forerun.schedule.outline import Watched


class Lookout:
    def __init__(self, standings: Mapping[str, Standing], announcer: Announcer) -> None:
        self._standings, self._announcer = standings, announcer

    def _alert(self, workflow: Watched, kind: str, deadline: float, message: str) -> None:
        alerts = self._standings[workflow.name].alerts
        if (kind, deadline) not in alerts:
            alerts.add((kind, deadline))
            self._announcer.tell(workflow.name, kind, message)

    def ahead(self, workflow: Watched, seconds: float) -> None:
        """The coming period's run is expected to take `seconds`."""
        allowed = workflow.timing.first_limit
        if allowed is not None and seconds > allowed:
            why = f"the run needs about {seconds:.3g} s, and has {allowed:g} s"
            deadline = self._standings[workflow.name].next_period + allowed
            self._alert(workflow, "at_risk", deadline, f"the next deadline is likely to be missed: {why}")

    def starting(self, tasks: Iterable[Task], now: float, seconds: float) -> None:
        """A run for `tasks` starts, and is expected to take `seconds`."""
        for task in tasks:
            if now <= task.deadline < now + seconds:
                message = f"{task.label} is likely to be missed: the run takes about {seconds:.3g} s"
                self._alert(task.workflow, "at_risk", task.deadline, message)

    def waiting(self, tasks: Iterable[Task], now: float) -> None:
        """`tasks` are not published yet."""
        for task in tasks:
            standing = self._standings[task.workflow.name]
            if now > task.deadline and (standing.is_owed or task.workflow.timing.is_continuous):
                message = f"{task.label} has passed, and its outputs are not published"
                self._alert(task.workflow, "missed", task.deadline, message)
            elif now <= task.deadline < standing.retry_at:
                message = f"{task.label} cannot be kept: no further try comes before it"
                self._alert(task.workflow, "at_risk", task.deadline, message)
