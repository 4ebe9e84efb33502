"""What a run's checks found, counted from the failing rows before anything is published."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import duckdb

from forerun.errors import ForerunError, RunError
from forerun.project.checks import outcomes
from forerun.project.definition import Definition
from forerun.run.reports import CheckResult
from forerun.sql.generate import numbered
from forerun.store.ledger import FAILING


def counted(
    connection: duckdb.DuckDBPyConnection, project: Definition, key: str, table: str, is_change: bool
) -> list[int]:
    """How many rows fail each check; for a table of changes, how many more do."""
    checks = len(outcomes(project.steps[key.removeprefix(FAILING)].settings.checks))
    names = numbered(len(connection.sql(f"FROM {table}").columns))
    flags, sign = (
        names[-checks - is_change :][:checks],
        f"CASE WHEN {names[-1]} THEN 1 ELSE -1 END" if is_change else "1",
    )
    sums = ", ".join(f"coalesce(sum({sign}) FILTER ({flag}), 0)" for flag in flags)
    return list(connection.execute(f"SELECT {sums} FROM {table} AS t({', '.join(names)})").fetchall()[0])


def results(project: Definition, workflow: str, key: str, counts: Sequence[int]) -> Iterator[CheckResult]:
    step = project.steps[key.removeprefix(FAILING)]
    for (label, on_fail), rows in zip(outcomes(step.settings.checks).items(), counts, strict=False):
        if rows:
            yield CheckResult(workflow=workflow, step=step.name, check=label, on_fail=on_fail, rows=rows)


def failure(project: Definition, found: Sequence[CheckResult]) -> ForerunError | None:
    """For the first of a workflow's checks that stops it."""
    if (first := next((each for each in found if each.on_fail == "fail"), None)) is None:
        return None
    name = first.step if first.step.isidentifier() else f'\\"{first.step}\\"'
    chosen = f" --workflow {first.workflow}" * (len(project.settings.workflows) > 1)
    message = f"step {first.step} fails the check {first.check} on {first.rows:,} row{'s' * (first.rows != 1)}"
    place = project.config.error("", "steps", first.step, "checks").place
    return RunError(message, place, f'see them with: forerun query{chosen} --sql "from {FAILING}{name}"')
