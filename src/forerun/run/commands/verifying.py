"""Comparing the stored outputs with what their steps give as written."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime
from functools import partial

import duckdb
from duckdb.sqltypes import DuckDBPyType

from forerun.engines.duckdb import scratch_table
from forerun.plan import types
from forerun.plan.nodes import Scan
from forerun.project.workflows import Workflow, check_overrides
from forerun.run.commands.querying import rows_of
from forerun.run.computing import Computer, step_targets
from forerun.run.context import Context
from forerun.run.planning import Target
from forerun.run.progress import Progress
from forerun.run.relations import query_of
from forerun.run.reports import Comparison, Verification
from forerun.run.staleness import Inputs
from forerun.sql import quoting
from forerun.sql.binder import schema_of
from forerun.sql.references import READS_TIME
from forerun.store.ledger import GONE

_EXAMPLES = 10
_NESTED_DIGITS = {"DOUBLE": 8, "FLOAT": 4}
_TOLERANCE = {"DOUBLE": 1e-9, "FLOAT": 1e-5}


def _rounded(value: str, type: DuckDBPyType) -> str:
    """`value` in a form to compare exactly: with the floats within it cut short."""
    if type.id in ("list", "array"):
        return f"list_transform({value}, lambda item: {_rounded('item', _parts(type)[0][1])})"
    if type.id == "map":
        entry = duckdb.struct_type(dict(_parts(type)))
        return _rounded(f"map_entries({value})", duckdb.list_type(entry))
    if type.id == "struct":
        fields = (_rounded(f"struct_extract({value}, {quoting.string(name)})", part) for name, part in _parts(type))
        return f"row({value} IS NULL, {', '.join(fields)})"
    if str(type) in types.FLOATS:
        return f"printf('%.{_NESTED_DIGITS[str(type)]}e', {value} + 0)"
    return value


def _parts(type: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    return [(name, part) for name, part in type.children if isinstance(part, DuckDBPyType)]


def _differences(connection: duckdb.DuckDBPyConnection, written: str, stored: str) -> dict[str, int]:
    """Counts the missing and the extra rows, and leaves any in the table `differences`.

    Rows that are left over on both sides and differ only by rounding cancel.
    """
    relation = connection.sql(f"FROM {stored}")
    schema = dict(zip(map(quoting.name, relation.columns), relation.types, strict=True))
    plain = ", ".join(f"{name}{' COLLATE C' * (str(type) == 'VARCHAR')} AS {name}" for name, type in schema.items())
    written, stored = (f"(SELECT {plain} FROM {table})" for table in (written, stored))
    sizes = f"(SELECT count(*) FROM {written}) = (SELECT count(*) FROM {stored})"
    if connection.execute(f"SELECT {sizes} AND NOT EXISTS (FROM {written} EXCEPT ALL FROM {stored})").fetchall()[0][0]:
        return {}
    floats = [(name, str(type)) for name, type in schema.items() if str(type) in types.FLOATS]

    def exact(side: str) -> list[str]:
        return [_rounded(side + name, type) for name, type in schema.items() if str(type) not in types.FLOATS]

    # Rounded first, or rounding in one column would pair rows that differ in the next.
    order = [*(f"printf('%.4e', {name})" for name, _ in floats), *(name for name, _ in floats)]
    window = f"PARTITION BY {', '.join(exact('')) or 'true'} ORDER BY {', '.join(order) or 'NULL'}"
    close = [
        f"(a.{name} IS NOT DISTINCT FROM b.{name} OR (isfinite(a.{name} - b.{name}) AND abs(a.{name} - b.{name}) "
        f"<= {_TOLERANCE[type]} * greatest(abs(a.{name}), abs(b.{name}), 1e-3)))"
        for name, type in floats
    ]
    rank = '"forerun rank"'
    equal = [f"{a} IS NOT DISTINCT FROM {b}" for a, b in zip(exact("a."), exact("b."), strict=True)]
    same = " AND ".join([*equal, f"a.{rank} = b.{rank}", *close])
    connection.execute(
        f"""CREATE OR REPLACE TEMP TABLE differences AS
        WITH a AS (SELECT *, row_number() OVER ({window}) AS {rank} FROM (FROM {written} EXCEPT ALL FROM {stored})),
             b AS (SELECT *, row_number() OVER ({window}) AS {rank} FROM (FROM {stored} EXCEPT ALL FROM {written}))
        SELECT 'missing' AS difference, a.* EXCLUDE ({rank}) FROM a ANTI JOIN b ON {same}
        UNION ALL SELECT 'extra', b.* EXCLUDE ({rank}) FROM b ANTI JOIN a ON {same}"""
    )
    return dict(connection.execute("SELECT #1, count(*) FROM temp.differences GROUP BY 1").fetchall())


def _compare(connection: duckdb.DuckDBPyConnection, written: str, stored: str, result: Comparison) -> None:
    wanted, found = schema_of(connection, written), schema_of(connection, stored)
    if wanted != found:
        columns = [", ".join(" ".join(column) for column in schema) for schema in (found, wanted)]
        result.verdict, result.reason = "differs", f"its columns are ({columns[0]}), not ({columns[1]})"
        return
    if counts := _differences(connection, written, stored):
        result.verdict, result.missing, result.extra = "differs", counts.get("missing", 0), counts.get("extra", 0)
        sides = [f"(FROM temp.differences WHERE #1 = '{side}' ORDER BY ALL LIMIT {_EXAMPLES})" for side in counts]
        result.examples = rows_of(connection.sql(" UNION ALL ".join(sides)))


def _table_in(tables: dict[str, str], target: Target) -> str:
    return tables[target.key]


def _verify(context: Context, workflow: Workflow, computer: Computer) -> list[Comparison]:
    project, published, stale = context.project, context.published(workflow), context.reasons(workflow)
    results = {
        key: Comparison(workflow=workflow.name, name=project.name_of(key), verdict="equal") for key in workflow.shown
    }
    volatile = project.downstream(key for key, step in project.steps.items() if step.volatility)
    timed = project.downstream(key for key, step in project.steps.items() if step.functions & READS_TIME)
    by_clock: dict[str | None, list[str]] = {}
    for key, result in results.items():
        if key not in published or context.checked(published[key]).damage.endswith(
            (GONE, "is missing", "did not finish")
        ):
            result.verdict, result.reason = "differs", stale[key]
        elif key in volatile:
            result.verdict, result.reason = "not compared", context.inputs.unversioned(workflow, key)
        else:
            by_clock.setdefault(published[key].clock if key in timed else None, []).append(key)
    now = context.inputs
    for clock, keys in by_clock.items():
        context.inputs = Inputs(project, datetime.fromisoformat(clock), now.outside, now.generation) if clock else now
        tables = {key: scratch_table() for key in keys}
        lifter = computer.lifter(workflow, as_written=True)
        computed = computer.compute([lifter], partial(step_targets, keys=keys), partial(_table_in, tables))
        for error in computed.errors.values():
            raise error
        for key in keys:
            stored = context.table_at(published[key].place)
            if published[key].away:
                fetched = lifter.sample_now(query_of(computer.relations.published(published[key], key)), key).node
                stored = fetched.relation if isinstance(fetched, Scan) else stored
            _compare(computer.relations.connection, tables[key], stored, results[key])
            if context.target(workflow, key) and context.target_changes(workflow, key):
                results[key].verdict = "differs"
            if results[key].verdict == "differs" and not results[key].reason:
                results[key].reason = stale.get(key, "")
    context.inputs = now
    others = (project.name_of(key) for key in workflow.others)
    reason = "it is a view, or dbt's own statements build it"
    return [
        *results.values(),
        *(Comparison(workflow=workflow.name, name=name, verdict="not compared", reason=reason) for name in others),
    ]


def verify(context: Context, progress: Progress | None = None) -> Verification:
    """A step that reads the time is given the time of the run that built its output, and histories replay."""
    check_overrides(context.project, context.options.params)
    context.options = replace(context.options, replay=True)
    if context.path.exists():
        context.open_warehouse()
    computer = Computer(context, progress)
    outputs = [result for workflow in context.workflows for result in _verify(context, workflow, computer)]
    return Verification(ok=all(result.verdict != "differs" for result in outputs), outputs=outputs)
