"""What the commands give back. `--json` prints these as they are."""

from __future__ import annotations

from collections import Counter
from typing import Any, Literal

import msgspec

from forerun.errors import ForerunError, ProjectError, RunError
from forerun.store.history import PastRun


class Report(msgspec.Struct, kw_only=True):
    pass


class Problem(Report):
    message: str
    path: str
    line: int
    column: int
    hint: str
    text: str
    """All of it, as it is shown."""
    exit_status: int

    @staticmethod
    def of(error: ForerunError) -> Problem:
        path, line, column = error.place[:3] if error.place else ("", 0, 0)
        return Problem(
            message=error.message,
            path=path,
            line=line,
            column=column,
            hint=error.hint,
            text=str(error),
            exit_status=error.exit_status,
        )


class OutputResult(Report):
    workflow: str
    name: str
    rows: int | None
    how: Literal["full", "incremental", "unchanged", "failed", "skipped"]
    reason: str


class RewriteUse(Report):
    rule: str
    transition: str
    summary: str
    steps: list[str]


class CheckResult(Report):
    """A check that some rows fail."""

    workflow: str
    step: str
    check: str
    on_fail: str
    rows: int


class RunReport(Report):
    seconds: float = 0
    outputs: list[OutputResult] = []
    fallbacks: list[str] = []
    """The steps that were rerun as written, because their optimized form failed."""
    rewrites: list[RewriteUse] = []
    checks: list[CheckResult] = []
    errors: list[Problem] = []
    failed: dict[str, str] = {}
    """The error of each workflow that failed."""
    tests: dict[str, int] = {}
    """In a dbt project, how many tests ended with each status."""
    early: list[OutputResult] = []
    """Under `--due`, what early runs built aside."""

    @property
    def summary(self) -> str:
        counts = Counter(output.how for output in self.outputs)
        return ", ".join(f"{count} {how}" for how, count in counts.items()) or "no outputs"


class RunFailed(RunError):
    """A workflow failed. `report` says what became of every output."""

    def __init__(self, report: RunReport) -> None:
        super().__init__("\n".join(problem.text for problem in report.errors))
        self.report = report

    @staticmethod
    def of(report: RunReport) -> RunFailed:
        """Also a `ProjectError` where a workflow failed because it is invalid."""
        invalid = any(problem.exit_status == ProjectError.exit_status for problem in report.errors)
        return InvalidWorkflow(report) if invalid else RunFailed(report)


class InvalidWorkflow(RunFailed, ProjectError):
    exit_status = ProjectError.exit_status


class OutputStatus(Report):
    workflow: str
    name: str
    rows: int | None
    stale: bool
    reason: str
    built: str | None


class StateStatus(Report):
    label: str
    rows: int
    bytes: int
    """Before compression."""
    file: str | None
    """Where it is, if not in the warehouse."""


class Coming(Report):
    """Times are in the project's zone."""

    workflow: str
    schedule: str
    next: str | None
    deadline: str | None
    early: list[str]
    """The early runs that the scheduler plans until then."""


class Status(Report):
    outputs: list[OutputStatus]
    orphans: list[str]
    """The tables of outputs that have left the project."""
    runs: list[PastRun]
    states: list[StateStatus] = []
    checks: list[CheckResult] = []
    """Those that rows of the published outputs fail."""
    histories: list[str] = []
    """Those that no step reads any longer."""
    schedule: list[Coming] = []
    alerts: list[str] = []
    """The scheduler's latest failures, and deadlines missed or at risk."""


class Checked(Report):
    sources: int
    steps: int
    outputs: int
    as_text: dict[str, str]
    """The steps that run as their text, in whole or in part, and why."""


class Rows(Report):
    columns: list[str]
    types: list[str]
    rows: list[tuple[object, ...]]


class Comparison(Report):
    workflow: str
    name: str
    verdict: Literal["equal", "differs", "not compared"]
    reason: str = ""
    missing: int = 0
    """How many rows the steps as written give that the table lacks."""
    extra: int = 0
    examples: Rows | None = None


class Verification(Report):
    ok: bool
    outputs: list[Comparison]


class Link(Report):
    column: str
    reads: str
    exact: bool
    """False in a step that runs as its text, where any input column may count."""


class Lineage(Report):
    column: str
    upstream: list[Link]
    downstream: list[Link]


class Pruned(Report):
    dropped: list[str]


class NodeView(Report):
    id: int
    operator: str
    detail: str
    step: str
    inputs: list[int]
    rows: int
    seconds: float
    """Estimated, for this node alone."""
    actual_rows: int | None
    engine: str = "duckdb"


class RootView(Report):
    workflow: str
    name: str
    node: int


class PlanView(Report):
    stage: str
    nodes: list[NodeView]
    """Each after its inputs; its `id` is its position."""
    outputs: list[RootView]
    seconds: float


class FragmentView(Report):
    name: str
    label: str
    engine: str
    sql: str
    rows: int
    seconds: float
    actual_rows: int | None
    actual_seconds: float | None


class Increment(Report):
    """What the next run would do to a stale output, or to a state below it."""

    name: str
    how: Literal["full", "incremental"]
    reason: str
    strategy: str = ""
    why: str = ""
    """For a state: why it is kept, and by that strategy."""


class PlacementView(Report):
    choice: str
    cost: float
    """In seconds of waiting, with the engines' prices counted."""
    money: float | None = None
    """Where any price is set: the same at the project's `time_price`."""


class Explanation(Report):
    before: PlanView
    after: PlanView
    rewrites: list[RewriteUse]
    fragments: list[FragmentView]
    as_text: dict[str, str]
    versions: int
    """How many versions of the plan or its parts the search weighed."""
    cost: float = 0
    """What the search minimized: estimated seconds, with storing counted as a risk."""
    heuristic_cost: float | None = None
    """After an exhaustive search, what the heuristic search's plan costs by the same estimates."""
    search: str = "heuristic"
    capped: bool = False
    """Whether the search stopped at its cap, or for want of time, with versions left to weigh."""
    cached: bool = False
    """Whether the plan was found by an earlier call."""
    replans: int = 0
    """Under `analyze`, how often the rest of the run was planned again."""
    planning_seconds: float = 0
    placements: list[PlacementView] = []
    """Where the project has other engines: the placement chosen, then the next best."""
    increments: list[Increment] = []
    analysed: PlanView | None = None
    """As written, with buffers, checks and copies."""
    delta: PlanView | None = None
    """The plan of the next run, where that computes deltas."""


class Price(Report):
    engine: str
    work: str
    seconds: float
    """Of one core, for one unit of the work."""
    default: float


class Calibration(Report):
    prices: list[Price]


class Catalogue(Report):
    operators: list[dict[str, Any]]
    """The metadata tree of each."""
