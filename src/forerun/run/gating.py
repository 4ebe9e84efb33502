"""What a run's checks found, counted from the failing rows before anything is published."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from forerun.errors import RunError
from forerun.project.checks import outcomes, place_of
from forerun.project.definition import Definition
from forerun.project.members import Step
from forerun.run.reports import CheckResult
from forerun.sql import quoting
from forerun.store.ledger import FAILING

if TYPE_CHECKING:
    import duckdb


def _checked(project: Definition, key: str) -> Step:
    return project.steps[key.removeprefix(FAILING)]


def counted(
    connection: duckdb.DuckDBPyConnection, project: Definition, key: str, table: str, rows: int, is_change: bool
) -> list[int]:
    """How many rows fail each check. A table of changes ends in each row's sign, and gives how many more do."""
    flags = len(outcomes(_checked(project, key).settings.checks))
    if not rows:
        return [0] * flags
    width = len(connection.sql(f"FROM {table}").columns)
    weight, last = (f"CASE WHEN #{width} THEN 1 ELSE -1 END", width - 1) if is_change else ("1", width)
    sums = (f"coalesce(sum({weight}) FILTER (#{at + 1}), 0)" for at in range(last - flags, last))
    return list(connection.execute(f"SELECT {', '.join(sums)} FROM {table}").fetchall()[0])


def results(project: Definition, workflow: str, key: str, counts: Sequence[int]) -> Iterator[CheckResult]:
    """The checks that any row fails. `key` is that of a step's failing rows."""
    step = _checked(project, key)
    for (label, on_fail, _), rows in zip(outcomes(step.settings.checks), counts, strict=False):
        if rows:
            yield CheckResult(workflow=workflow, step=step.name, check=label, on_fail=on_fail, rows=rows)


def failure(project: Definition, found: CheckResult) -> RunError:
    checks = project.step(found.step).settings.checks
    check = next(outcome.check for outcome in outcomes(checks) if outcome.label == found.check)
    sql = f'"from {FAILING}{found.step}"'
    if not found.step.isidentifier():
        sql = shlex.quote(f"from {FAILING}{quoting.name(found.step)}")
    chosen = f" --workflow {shlex.quote(found.workflow)}" * (len(project.settings.workflows) > 1)
    return RunError(
        f"step {found.step} fails the check {found.check} on {found.rows:,} row{'s' * (found.rows != 1)}",
        place_of(project.config, found.step, check),
        f"see them with: forerun query{chosen} --sql {sql}",
    )
