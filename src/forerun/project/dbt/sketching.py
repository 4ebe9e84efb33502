"""Rendering a project without building it, for the commands that only read.

Macros look at the relations before them, so each model is made a view in a database in memory, over the real tables.
"""

from __future__ import annotations

from contextlib import suppress

import duckdb
from msgspec import structs

from forerun.project.dbt.catalog import Catalog
from forerun.project.dbt.inspecting import listing_of
from forerun.project.dbt.memory import Memory
from forerun.project.dbt.notes import Entry, Notes
from forerun.project.dbt.records import Node, Rendering
from forerun.sql import quoting
from forerun.store.warehouse import Warehouse

_REAL = "forerun real"


def _stand_in(overlay: Catalog, entry: Entry, select: str) -> bool:
    schema = ".".join(map(quoting.name, entry.location[:2]))
    with overlay.connection() as connection, suppress(duckdb.Error):
        connection.execute(
            f"CREATE SCHEMA IF NOT EXISTS {schema}; CREATE OR REPLACE VIEW {entry.table} AS (\n{select}\n)"
        )
        overlay.put(entry)
        return True
    return False


def _overlay(memory: Memory) -> Catalog:
    real = memory.graph.profile
    nowhere = structs.replace(real, path=str(memory.state / "no database"))
    overlay = Catalog(nowhere, memory.session.profile, Notes(), memory.config.settings, memory.state, write=False)
    _ = overlay.listing
    if memory.catalog.path.exists():
        Warehouse(overlay.engine.connection, memory.catalog.path, _REAL, write=False, patience=0)
        waiting = [each for each in listing_of(overlay.cursor()).relations.values() if each.location[0] == _REAL]
        while True:  # a view binds only once what it reads is there
            left = [
                e
                for e in waiting
                if not _stand_in(overlay, Entry((real.database, *e.location[1:]), e.kind), f"FROM {e.table}")
            ]
            if len(left) == len(waiting):
                break
            waiting = left
    return overlay


def _sketch(memory: Memory, overlay: Catalog, node: Node) -> str:
    """Gives what is wrong with the node, if anything."""
    session, is_there = memory.session, node.relation in overlay.relations
    session.use(overlay)
    if node.resource != "seed" and node.id not in memory.kept.renderings:
        if not isinstance(found := session.render(node, memory.scope, lambda key: None), Rendering):
            return "" if found.startswith("its Jinja") else found
        memory.remember(node, found)
    if node.location and node.resource in ("seed", "snapshot") and not is_there:
        _stand_in(overlay, Entry((*node.location[:2], "forerun schema"), "view"), "SELECT 1")
        session.without_hooks(node)
        if (outcome := session.execute(node, memory.scope)[0].outcomes[0]).status == "error":
            return outcome.message or ""
        overlay.put(Entry(node.location, "table"))
    elif node.location and node.resource == "model" and not (is_there and node.handed):
        entry = Entry(node.location, "view" if node.materialized == "view" else "table")
        _stand_in(overlay, entry, memory.kept.renderings[node.id].code)
    if not is_there and node.relation in overlay.relations:
        described = overlay.cursor().execute(f"DESCRIBE {overlay.relations[node.relation].table}").fetchall()
        memory.kept.columns[node.relation] = [(name, type) for name, type, *_ in described]
    return ""


def sketch(memory: Memory) -> None:
    """Raises `Busy` while a run holds the database."""
    kept, overlay = memory.kept, _overlay(memory)
    kept.columns, kept.problem = {}, None
    try:
        for node in memory.graph.nodes:
            if (node.is_output or node.resource == "test") and (problem := _sketch(memory, overlay, node)):
                kept.problem = kept.problem or (node.id, problem)
    finally:
        overlay.close()
    kept.sketched = kept.signature
