"""Ad-hoc SQL over any source or step."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace

import duckdb
from msgspec import structs

from forerun.engines.duckdb import scratch_table
from forerun.errors import ProjectError
from forerun.project.definition import Definition
from forerun.project.members import Step
from forerun.project.workflows import Workflow, check_overrides
from forerun.run.computing import Computer
from forerun.run.context import Context
from forerun.run.lifting import Lifter
from forerun.run.planning import Target
from forerun.run.reports import Rows
from forerun.sql import quoting
from forerun.store.ledger import FAILING, PREVIOUS, ROLES

_PATH = "--sql"
_NATIVE = {"boolean", "float", "double", "decimal", "varchar"} | {
    f"{sign}{size}" for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint", "hugeint")
}
_NESTED = {"list", "array", "struct"}
_WHOLE_TABLE = re.compile(r'(?i)\s*(select\s+\*\s+from|from|table)\s+(main\.)?(\w+|("[^"]*")+)')
"""Such a query shows a step in its own order, whether or not that is stored."""


def rows_of(relation: duckdb.DuckDBPyRelation, nested: bool = False) -> Rows:
    """Numbers and booleans keep their Python type, as lists and structs do if `nested`. The rest is DuckDB's text."""
    kept = _NATIVE | _NESTED if nested else _NATIVE
    values = [f"#{at}" if type.id in kept else f"#{at}::VARCHAR" for at, type in enumerate(relation.types, 1)]
    rows = [tuple(map(_spelled_out, row)) for row in relation.project(", ".join(values)).fetchall()]
    return Rows(columns=relation.columns, types=[str(type) for type in relation.types], rows=rows)


def _spelled_out(value: object) -> object:
    """JSON has no NaN or infinity, and would show them as null."""
    if isinstance(value, dict):
        return {str(key): _spelled_out(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spelled_out(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _workflow(context: Context, reads: tuple[str, ...]) -> Workflow:
    """The workflow whose params the query gets: the one named, else the only one that computes what it reads."""
    if context.options.workflow or len(context.all_workflows) == 1:
        return context.workflows[0]
    project = context.project
    owners = [w for w in context.all_workflows if project.upstream(w.outputs).issuperset(reads)]
    steps = [project.steps[key] for key in project.upstream(reads) if key in project.steps]
    used = sorted({mention.name.lower() for step in steps for mention in step.references.params})
    candidates = owners or context.all_workflows
    if len({ascii([workflow.params.get(name) for name in used]) for workflow in candidates}) > 1:
        hint = f"choose one with --workflow: {', '.join(workflow.name for workflow in candidates)}"
        raise ProjectError("the steps that the query reads differ by workflow", hint=hint)
    return candidates[0]


def _stored(context: Context, workflow: Workflow, reads: tuple[str, ...]) -> Iterator[str]:
    """The outputs to read from their tables. One that runs every time is as current as it gets.

    A scheduled workflow's are read as they were last published, or built early, whatever has arrived since;
    but failing rows are wanted of a run that published nothing.
    """
    upstream, inputs = context.project.upstream(reads) & context.project.steps.keys(), context.inputs
    may_wait = (workflow.timing.cron or context.options.early) and not any(r.startswith(FAILING) for r in reads)
    for key, output in context.published(workflow).items():
        if key in upstream and not key.startswith(PREVIOUS):
            record = context.checked(output)
            is_current = not inputs.changes(workflow, key, record, context.ledger)
            if is_current or (may_wait and inputs.awaits_data(workflow, key, record, context.ledger)):
                yield key


def _step_of(project: Definition, sql: str) -> Step:
    """DuckDB's own SHOW TABLES would list forerun's scratch tables, and no step."""
    if re.fullmatch(r"(?i)\s*show\s+(all\s+)?tables[\s;]*", sql):
        kinds = {"source": list(project.sources), "step": [key for key in project.steps if not key.startswith(ROLES)]}
        rows = (f"({quoting.string(project.name_of(key))}, '{kind}')" for kind, keys in kinds.items() for key in keys)
        sql = f"FROM (VALUES {', '.join(rows)}) t(name, kind) ORDER BY kind, name"
    try:
        return project.make_step(_PATH, _PATH, sql)
    except ProjectError as error:
        if not error.message.startswith("the step "):
            raise
        raise ProjectError(error.message.replace("step", "query", 1), error.place, "a query is one SELECT") from None


def query(context: Context, sql: str) -> duckdb.DuckDBPyRelation:
    """Stale outputs and other steps are computed from the sources. Any other name is looked up in the warehouse."""
    project = context.project
    step = _step_of(project, sql)
    own = {mention.name.lower() for mention in step.references.params}
    check_overrides(project, {name: value for name, value in context.options.params.items() if name.lower() not in own})
    context.read_files_from_root(step)
    tables = step.references.tables
    known = tuple(mention for mention in tables if mention.name.lower() in project.readers)
    stored_names = {".".join(key) for key in context.ledger.by_key()}
    if any(mention.name.lower() in stored_names for mention in tables):
        context.open_warehouse()  # a table that is named with its workflow can come from nowhere else
    in_warehouse = len(known) < len(tables) and context.can_read_warehouse
    if in_warehouse:
        names = {name for key in context.warehouse.tables() for name in (key[1], ".".join(key))}
        rest = [
            m for m in tables if m.name.lower() not in names and not m.name.lower().startswith("information_schema.")
        ]
        step = replace(step, references=structs.replace(step.references, tables=(*known, *rest)))
    reads = project.reads(step)
    # Asked for by name, a step's previous rows are those that its published rows were made from.
    context.options = replace(context.options, replay=any(read.startswith(PREVIOUS) for read in reads))
    workflow = _workflow(context, reads)
    stored = list(_stored(context, workflow, reads))
    computer, table = Computer(context), scratch_table()

    def targets(lifter: Lifter) -> list[Target]:
        lifter.lift(reads)
        if reads and not in_warehouse and _WHOLE_TABLE.fullmatch(step.sql):
            return [Target(lifter, _PATH, lifter.queries[reads[0]])]
        if not in_warehouse and not step.references.data_shaped:
            return [Target(lifter, _PATH, lifter.query_of(step, reads, _PATH))]
        text = lifter.text_of(step, reads)
        text = lifter.texts[_PATH] = replace(
            text, sealed=True, setup=(*[f"USE {quoting.name(context.catalog)}"] * in_warehouse, *text.setup)
        )
        return [Target(lifter, _PATH, lifter.written(text, ()))]

    lifter = computer.lifter(workflow, stored if stored and context.can_read_warehouse else ())
    for error in computer.compute([lifter], targets, lambda target: table).errors.values():
        raise error
    return context.engine.connection.sql(f"FROM {table}")
