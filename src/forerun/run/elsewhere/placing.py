"""What placement needs to know of a project's engines, and running the fragments that it makes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING, Any

import duckdb

from forerun.cost.engines import Pricing, Tariff
from forerun.cost.model import CostModel
from forerun.engines.protocol import Cluster, Engine, RunsPython, Speeds
from forerun.errors import ProjectError
from forerun.optimize.placement.trees import Geography, Site
from forerun.plan.foreign import Apply, Foreign
from forerun.plan.moves import LOCAL, Move
from forerun.plan.nodes import Node, Query, Scan, Shared
from forerun.plan.traverse import replaced, until_shared, walk
from forerun.run.context import Context
from forerun.sql import quoting
from forerun.sql.generate import Stored, generate, numbered

if TYPE_CHECKING:
    from forerun.run.relations import Relations

_HOUR = 3600
_GIGABYTE = 1e9
_SURELY_TAKEN_ROWS = 200_000
"""Until a run connects to a database, it counts on no more than a read-only account can do."""


def speeds_of(context: Context, name: str) -> Speeds:
    """As `forerun calibrate` last measured them, or else as the engine states them."""
    measured, stated = context.history.prices(), context.engines[name].speeds
    return stated._replace(
        **{field: measured[key] for field in stated._fields if (key := f"{name}.{field}") in measured}
    )


def _tariff(context: Context, name: str) -> Tariff:
    settings, worth = context.project.settings.engines.get(name), context.project.settings.time_price
    rate, toll = (1 + settings.price / worth, _HOUR * settings.move_price / worth / _GIGABYTE) if settings else (1, 0)
    if name == LOCAL or not settings:
        return Tariff(memory=context.engine.memory, rate=rate)
    memory, local = inf, re.fullmatch(r"local\[(\d+|\*)\]", settings.url)
    if settings.memory:
        ((memory,),) = context.engine.connection.execute(
            f"SELECT parse_formatted_bytes({quoting.string(settings.memory)})"
        ).fetchall()
    cores = settings.cores or (int(local[1].replace("*", str(context.engine.threads))) if local else 1)
    return Tariff(speeds_of(context, name), cores, memory, rate, toll)


def _asked_for(context: Context) -> set[str | None]:
    """The engines to which the call or a selected step is pinned."""
    project = context.project
    selected = project.upstream(key for workflow in context.workflows for key in workflow.outputs)
    return {context.options.engine, *(step.settings.engine for key, step in project.steps.items() if key in selected)}


def usable_engines(context: Context) -> list[str]:
    """One whose variables are not set is left out, unless something asks for it by name."""
    names = []
    for name in sorted(context.project.settings.engines.keys() - {LOCAL}):
        try:
            names.append(context.engines[name].name)
        except ProjectError:
            if name in _asked_for(context):
                raise
    return names


def pricing_of(context: Context, model: CostModel) -> Pricing:
    return Pricing(model, {name: _tariff(context, name) for name in (LOCAL, *usable_engines(context))})


def _site(relations: Relations, engine: Engine, is_connected: bool) -> Site:
    def supports(node: Node, is_pinned: bool) -> bool:
        if not isinstance(node, Foreign):
            return engine.dialect.supports(node)
        return isinstance(engine, RunsPython) and engine.takes(node, _body(relations, node), is_pinned)

    if is_connected or isinstance(engine, Cluster):
        return Site(supports, engine.dialect.holds, lambda: engine.can_keep, lambda: engine.most_sent_rows)
    return Site(supports, engine.dialect.holds, lambda: False, lambda: _SURELY_TAKEN_ROWS)


def _body(relations: Relations, node: Node) -> Any:
    return relations.python.bodies[node.version] if isinstance(node, Apply) else None


def geography_of(relations: Relations, as_written: bool, staying: Mapping[Node, str]) -> Geography:
    """As written, everything runs on DuckDB. The nodes `staying` lead from a cluster back to it."""
    context = relations.context
    pins = {key: step.settings.engine for key, step in context.project.steps.items()}
    forced = LOCAL if as_written else context.options.engine
    connected = _asked_for(context) | {engine for engine, _ in relations.remote.values()}
    sites = {name: _site(relations, context.engines[name], name in connected) for name in usable_engines(context)}
    if "python" in vars(relations):
        relations.python.offer([each for name in sites if isinstance(each := context.engines[name], RunsPython)])
    return Geography(
        sites,
        relations.holder,
        lambda node: forced or pins.get(node.step.lower()) or staying.get(node),
        context.options.disable,
    )


def select_there(relations: Relations, engine: Engine, node: Node, stored: Stored) -> str:
    leaves: dict[Node, Node] = {}
    for leaf in walk([node], until_shared):
        if isinstance(leaf, Scan):
            leaves[leaf] = replace(leaf, relation=relations.remote[leaf.relation][1].relation)
        elif isinstance(leaf, Shared):
            leaves[leaf] = Scan(stored(leaf)[0], leaf.step, tuple(zip(numbered(leaf.width), leaf.types, strict=True)))
    return engine.dialect.select(Query(replaced(node, leaves), ()))


def move(
    relations: Relations, node: Move, stored: Stored, connection: duckdb.DuckDBPyConnection, table: str
) -> tuple[str, int | None]:
    """Where the rows then are, and how many if that is known. Rows that come here go into `table`."""
    context, rows = relations.context, node.input
    with context.engines.using(node.target if node.source == LOCAL else node.source) as engine:
        if node.source == LOCAL:
            statement = generate(Query(rows, tuple(numbered(node.width))), stored)
            for setup in statement.setup:
                connection.execute(setup)
            return engine.send(
                f"FROM ({statement.query}\n) AS t({', '.join(numbered(node.width))})", node.types, connection
            ), None
        if isinstance(rows, Foreign) and isinstance(engine, RunsPython):
            selects, code = (
                [select_there(relations, engine, child, stored) for child in rows.inputs],
                context.project.code,
            )
            return engine.run(rows, selects, _body(relations, rows), code.setting if code else None)
        select = select_there(relations, engine, rows, stored)
        if node.target != LOCAL:
            return engine.keep(select, node.types)
        with engine.fetch(select, node.types, connection) as fetched:
            return table, connection.execute(f"CREATE OR REPLACE TABLE {table} AS {fetched}").fetchall()[0][0]


def stage(relations: Relations, query: Query, stored: Stored, table: str) -> tuple[Any, int]:
    """A result that stays on its cluster, written aside there."""
    node = query.node
    assert isinstance(node, Move)
    with relations.context.engines.using(node.target) as engine:
        assert isinstance(engine, Cluster)
        return engine.stage_there(table, query.schema, select_there(relations, engine, node.input, stored))
