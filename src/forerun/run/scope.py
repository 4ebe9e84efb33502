"""The statements that give a step its params, its macros and the run's one reading of the clock."""

from __future__ import annotations

from datetime import datetime

from forerun.project.members import Step
from forerun.project.workflows import Workflow
from forerun.sql import quoting
from forerun.sql.references import READS_DATE, READS_TIME


def _clock_macros(step: Step, clock: datetime) -> dict[str, str]:
    local = clock.replace(tzinfo=None)
    macros: dict[str, str] = {}
    if step.functions & READS_DATE:
        today = f"DATE '{local.date()}'"
        macros |= {"current_date": f"() AS {today}", "today": f"() AS {today}"}
    if "one_argument_age" in step.functions:
        macros["age"] = f"(a) AS system.main.age(DATE '{local.date()}', a), (a, b) AS system.main.age(a, b)"
    if step.functions & READS_TIME:
        macros |= dict.fromkeys(
            ("now", "get_current_timestamp", "transaction_timestamp"), f"() AS TIMESTAMPTZ '{clock}'"
        )
        macros["get_current_time"] = f"() AS TIMETZ '{clock.isoformat().partition('T')[2]}'"
        macros["current_localtime"] = f"() AS TIME '{local.time()}'"
        macros["current_localtimestamp"] = f"() AS TIMESTAMP '{local}'"
    return macros


def setup_of(step: Step, workflow: Workflow, clock: datetime) -> tuple[str, ...]:
    return (
        *(f"SET VARIABLE {quoting.name(name)} = {value}" for name, value in workflow.params_of(step).items()),
        *(f"CREATE OR REPLACE TEMP MACRO {quoting.name(n)}{body}" for n, body in _clock_macros(step, clock).items()),
        *(macro.definition.statement for macro in step.macros),
    )
