"""The nodes that dbt's own statements build. Those are recorded, and repeated without dbt while they hold."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from msgspec import structs

from forerun.project.dbt.cursors import answer_of, heeding_ctrl_c
from forerun.project.dbt.memory import Memory
from forerun.project.dbt.records import Built, Node, Outcome, Rendering, Trace
from forerun.run.dbt.renderings import Renderings
from forerun.store.cache import key_of

if TYPE_CHECKING:
    import duckdb

_MOST_REHEARSED = 10
"""Or a tenth of the project. More would make a first run slower than dbt's."""


class _Diverged(Exception):
    """A query of the script has another answer, so dbt might have gone on in another way."""


def _run_python(connection: duckdb.DuckDBPyConnection, node: Node, code: str) -> None:
    """dbt has compiled the model into a module that holds all that it takes to call it."""
    module: dict[str, Any] = {"__name__": node.name}
    exec(compile(code.lstrip(), node.path, "exec"), module)
    rows = module["model"](module["dbtObj"](lambda table: connection.query(f"select * from {table}")), connection)
    if hasattr(rows, "read_next_batch"):
        raise TypeError("a stream needs a connection of its own")
    module["materialize"](rows, connection)


def _repeat(connection: duckdb.DuckDBPyConnection, node: Node, script: Trace) -> None:
    connection.execute("BEGIN")
    for each in script.statements:
        if each.is_python:
            _run_python(connection, node, each.sql)
        elif (
            connection.execute(each.sql) and each.answer and each.answer != answer_of(connection, connection.fetchall())
        ):
            raise _Diverged
    if script.statements[-1].error:
        raise _Diverged
    connection.execute("COMMIT")


class Scripts:
    def __init__(self, memory: Memory, renderings: Renderings) -> None:
        self._memory, self._renderings = memory, renderings

    def _inputs(self, node: Node, rendering: Rendering, is_behind: bool) -> str | None:
        if rendering.holds_secret:
            return None
        shape = self._memory.kind_of(node) == "view" or node.materialized == "view"
        version = self._renderings.version(rendering.code, is_behind, shape) if rendering.code else ""
        return None if version is None else key_of(node.key, version, [q.answer for q in rendering.asked.statements])

    def _own(self, node: Node) -> str | None:
        if node.materialized == "view" and (entry := self._memory.catalog.relations.get(node.relation)):
            return key_of(entry.kind, entry.select)
        return self._memory.versions.at(node.relation, set()) if node.location else ""

    def why_stale(self, node: Node, rendering: Rendering | None, is_behind: bool = False) -> str:
        """Empty if building the node again would change nothing. `rendering` must hold."""
        built = self._memory.kept.built.get(node.id)
        if node.location and node.relation not in self._memory.catalog.relations:
            return "never built"
        if node.always:
            return f"it runs every time, for {node.always}"
        if not rendering:
            return "it has to be rendered again" if built else "it is not known to be current"
        if (inputs := self._inputs(node, rendering, is_behind)) is None:
            return "it runs every time, as it reads something that has no version"
        if not built:
            return "its last build changed it, and another may" if node.accumulates else "it is not known to be current"
        if built.inputs != inputs:
            return "it or what it reads changed"
        return "its table was changed by another program" * (built.own != self._own(node))

    def _finds(self, script: Trace) -> bool:
        return all(self._memory.catalog.look(key) == kind for key, kind in script.looked.items())

    def _replay(self, node: Node, script: Trace) -> Literal["alike", "diverged", "failed"]:
        """In one transaction, so that dbt can take over from the start. One that failed may fail alike."""
        catalog = self._memory.catalog
        if not self._finds(script):
            return "diverged"
        if not script.statements:
            return "alike"
        with catalog.connection() as connection:
            try:
                heeding_ctrl_c(connection, lambda: _repeat(connection, node, script))
            except Exception as error:  # closing the connection rolls back
                if type(error).__name__ == "InterruptException":
                    raise
                if recorded := script.statements[-1].error:
                    return "alike" if str(error) == recorded else "diverged"
                return "diverged" if isinstance(error, _Diverged) else "failed"
        catalog.ran(script.statements)
        return "alike"

    def run(self, node: Node, rendering: Rendering | None, earlier: list[Outcome] | None = None) -> list[Outcome]:
        """`rendering` must hold, but for one that writes, whose queries are checked as its script runs."""
        memory, start = self._memory, time.perf_counter()
        before = self._own(node) if node.accumulates else None
        memory.kept.built.pop(node.id, None)
        if not rendering and (last := memory.rendering(node)) and last.writes:
            rendering = last
        script = rendering.script if rendering and node.key not in memory.kept.unrepeatable else None
        replayed = self._replay(node, script) if script else None
        if not rendering or replayed != "alike":
            rendering, statements = memory.dbt().execute(node, memory.scope, earlier or ())
            memory.catalog.ran(statements)
            memory.remember(node, rendering)
            if replayed == "failed" and rendering.script and not any(each.error for each in statements):
                # Such as a statement that no transaction may hold.
                memory.kept.unrepeatable.add(node.key)
        memory.catalog.touched(node.relation)
        outcomes = [structs.replace(each, seconds=time.perf_counter() - start) for each in rendering.outcomes]
        if not (node.always or rendering.writes) and all(
            each.status not in ("error", "partial success") for each in outcomes
        ):
            inputs, own = self._inputs(node, rendering, False), self._own(node)
            memory.versions.of(rendering.code if inputs else "", reached := set[str]())
            if inputs and own is not None and (before == own or not (node.accumulates or node.relation in reached)):
                memory.kept.built[node.id] = Built(inputs, own, rendering.outcomes)
        return outcomes

    def rehearse(self, nodes: Sequence[Node]) -> None:
        """dbt's statements for a relation that exists are others than for a new one. This notes them ahead of time."""
        memory, due = self._memory, []
        for node in (node for node in nodes if node.id in memory.fresh and node.id not in memory.kept.built):
            last = memory.kept.renderings[node.id]
            if (
                last.script
                and not (last.is_fleeting or last.holds_secret or last.writes)
                and not self._finds(last.script)
            ):
                due.append(node)
        if len(due) <= max(_MOST_REHEARSED, len(memory.graph.nodes) // 10):
            for node in due:
                if rendering := memory.dbt().rehearse(node, memory.scope):
                    memory.remember(node, rendering)
