"""Going through a dbt project's nodes in order, putting off table models and tests while nothing needs them."""

from __future__ import annotations

import time
from collections.abc import Collection
from contextlib import suppress

from forerun.project.dbt.memory import Memory
from forerun.project.dbt.records import END, FAILED, START, Node, Outcome, key_at
from forerun.run.dbt.batch import Again, Batch, Done, Lessons
from forerun.run.dbt.relations import comment, is_current_view, make_view
from forerun.run.dbt.renderings import Renderings, Wait
from forerun.run.dbt.scripts import Scripts
from forerun.run.options import Options
from forerun.run.progress import Progress
from forerun.sql import quoting


class Walk:
    """A node that fails, or whose test does, keeps all that follows it from being built, and nothing else."""

    def __init__(self, memory: Memory, selected: Collection[str], options: Options, progress: Progress) -> None:
        self._memory, self._selected, self._options, self._progress = memory, selected, options, progress
        self._nodes = memory.graph.nodes
        self.lessons = Lessons({id for id, each in memory.kept.failing.items() if each.status == "fail"})
        self.done: dict[str, Done] = {}
        """In the order in which they ended, hooks among them."""
        self._ended: dict[int, bool] = {}
        """By position, whether what follows is skipped."""
        self._begin()

    def _begin(self) -> None:
        self._batch = Batch(self._memory, self.lessons, self._options, self._progress)
        self._renderings = Renderings(self._memory, self._batch.coming, self._take_for_granted)
        self._scripts = Scripts(self._memory, self._renderings)
        self._idle: dict[int, Done | None] = {}
        self._behind: set[int] = set()
        """The members of the batch that are, or follow, a relation which is still to be made."""

    def run(self) -> None:
        self._make_schemas()
        if not self._hooks(START) and self._memory.graph.stops_with_hooks:
            self._ended = dict.fromkeys(range(len(self._nodes)), True)
            self.done |= {n.id: Done(Outcome(n.id, "skipped")) for n in self._nodes if self._has_result(n)}
        while len(self._ended) < len(self._nodes):
            for position, node in enumerate(self._nodes):
                if position not in self._ended:
                    self._visit(position, node)
            self._keep_tests_together()
            with suppress(Again):
                self._finish(self._batch.build())
            self._begin()
        self._hooks(END)
        self._scripts.rehearse([node for node in self._nodes if node.is_output])

    def _keep_tests_together(self) -> None:
        """A test that waits for the batch's relations holds back those of its step, or the next run would redo all."""
        batch, needed = self._batch, {p for node in self._batch.members.values() for p in (*node.parents, *node.after)}
        waiting = {
            node.reads
            for position, node in enumerate(self._nodes)
            if position not in self._ended and position not in batch.members
            if self._memory.kind_of(node) == "test" and self._has_result(node) and node.id not in self.lessons.declined
        }
        for position, node in list(batch.members.items()) if batch.coming else ():
            if node.resource == "test" and node.reads in waiting and position not in needed:
                del batch.members[position]

    def _has_result(self, node: Node) -> bool:
        return node.id in self._selected and node.materialized != "ephemeral" and node.resource != "source"

    def _make_schemas(self) -> None:
        catalog = self._memory.catalog
        for schema in sorted({n.location[:2] for n in self._nodes if n.location and self._has_result(n)}):
            if key_at(*schema) not in catalog.listing.schemas:
                with catalog.connection() as connection:
                    connection.execute(f"CREATE SCHEMA IF NOT EXISTS {'.'.join(map(quoting.name, schema))}")
                catalog.listing.schemas.add(key_at(*schema))

    def _hooks(self, kind: str) -> bool:
        if not (hooks := self._memory.graph.hooks.get(kind)):
            return True
        self._progress.stage(f"running the {kind} hooks")
        outcomes = self._scripts.run(
            hooks, self._memory.rendering(hooks), [each.outcome for each in self.done.values()]
        )
        self.done |= {each.id: Done(each) for each in outcomes}
        return all(each.status == "success" for each in outcomes)

    def _take_for_granted(self, relation: str) -> None:
        """That a relation of the batch keeps its columns. For a table that is checked before anything is published."""
        node = self._memory.by_relation[relation]
        if self._memory.kind_of(node) == "view":
            if not is_current_view(self._memory, node, self._batch.coming[relation]):
                raise Wait
        elif not self._memory.kept.renderings[node.id].is_confirmed:
            raise Wait
        else:
            self._batch.same_columns.add(relation)

    def _end(self, position: int, done: Done | None, is_skipped: bool = False) -> None:
        node = self._nodes[position]
        if is_skipped and self._has_result(node):
            done = Done(Outcome(node.id, "skipped"))
        self._ended[position] = is_skipped or bool(done and done.outcome.status in FAILED)
        self.done |= {node.id: done} if done else {}

    def _visit(self, position: int, node: Node) -> None:
        members, barriers = self._batch.members, self.lessons.barriers
        open_parents = [parent for parent in (*node.parents, *node.after) if parent not in self._ended]
        if any(self._ended.get(parent) for parent in node.parents):
            return self._end(position, None, is_skipped=True)
        if any(parent not in members or members[parent].id in barriers for parent in open_parents):
            return None
        is_behind = not self._behind.isdisjoint(open_parents)
        try:
            code = self._code(node, is_behind) if self._has_result(node) else None
            kind = self._memory.kind_of(node) if code is not None else ""
            done = (
                self._handed(node, bool(open_parents), is_behind) if code is None and self._has_result(node) else None
            )
        except Wait:
            return None
        if open_parents or kind in ("table", "test"):
            members[position], self._idle[position] = node, done
            if code is not None:
                self._batch.codes[node.id] = code
                self._batch.coming |= {node.relation: code} if node.location else {}
            if is_behind or kind == "table" or (kind == "view" and not is_current_view(self._memory, node, code or "")):
                self._behind.add(position)
            return None
        return self._end(position, self._view(node, code) if code is not None else done)

    def _code(self, node: Node, is_behind: bool) -> str | None:
        """None for a node that dbt's statements are to build."""
        kind, declined = self._memory.kind_of(node), self.lessons.declined
        if kind and kind != "view" and (settings := self._memory.catalog.manners.settings):
            declined[node.id] = f"the setting {settings[0]}"
        if not kind or node.id in declined:
            return None
        if not ((found := self._memory.rendering(node)) and found.writes):
            if isinstance(
                made := self._renderings.kept(node, is_behind) or self._renderings.made(node, is_behind), str
            ):
                declined[node.id] = made
                return None
            found = made
        if why := self._memory.declined(node, found):
            declined[node.id] = why
        return None if why else found.code

    def _handed(self, node: Node, waits: bool, is_behind: bool) -> Done:
        memory, lessons = self._memory, self.lessons
        if waits and node.always:
            raise Wait
        rendering = self._renderings.kept(node, is_behind)
        why = "a full run was asked for" * self._options.full or self._scripts.why_stale(node, rendering, is_behind)
        if not why:
            return Done(memory.kept.built[node.id].outcomes[0])
        if waits:
            raise Wait
        self._progress.planned(1)
        self._progress.started(label := f"main.{node.name}")
        start, was_there = time.perf_counter(), node.relation in memory.catalog.relations
        (outcome,) = self._scripts.run(node, rendering)
        checksum = memory.catalog.notes.checksums.get(node.relation)
        rows = None if outcome.status == "error" else checksum.rows if checksum else 0
        self._progress.finished(label, rows, time.perf_counter() - start)
        if outcome.status != "error" and node.id in lessons.faults:
            lessons.fallbacks.append(node.name)
        elif outcome.status != "error" and node.id in lessons.unbound:
            memory.kept.renderings[node.id].declined = lessons.declined[node.id]
        adds = (
            node.accumulates and was_there and not (self._options.full_refresh and node.materialized == "incremental")
        )
        cause = lessons.declined.get(node.id) or node.handed * (node.handed != node.always)
        return Done(
            outcome, "incremental" if adds else "full", f"{why}; by dbt's statements" + f": {cause}" * bool(cause)
        )

    def _view(self, node: Node, code: str) -> Done:
        if (why := make_view(self._memory, node, code, self._options.full)) is None:
            self.lessons.declined[node.id] = "DuckDB refused the view"
            return self._handed(node, waits=False, is_behind=False)
        comment(self._memory, node, is_new=bool(why))
        return Done(Outcome(node.id, "success", "OK"), "full" if why else "unchanged", why)

    def _is_confirmed(self, node: Node, code: str) -> bool:
        """Whether the table has the columns of the model's own text, which can name one after a relation."""
        if not (rendering := self._memory.kept.renderings[node.id]).is_confirmed:
            import duckdb

            with self._memory.catalog.connection() as connection:
                table = self._memory.catalog.relations[node.relation].table
                try:
                    found = [connection.sql(f"FROM ({sql}\n)") for sql in (f"FROM {table}", code)]
                    rendering.is_confirmed = len({ascii((each.columns, each.types)) for each in found}) == 1
                except duckdb.Error:
                    return False
        return rendering.is_confirmed

    def _finish(self, built: dict[str, Done]) -> None:
        batch = self._batch
        batch.coming.clear()
        for position, node in batch.members.items():
            if any(self._ended.get(parent) for parent in node.parents):
                self._end(position, None, is_skipped=True)
            elif not all(parent in self._ended for parent in (*node.parents, *node.after)):
                continue
            elif (code := batch.codes.get(node.id)) is None:
                self._end(position, self._idle[position])
            elif (kind := self._memory.kind_of(node)) == "view":
                self._end(position, self._view(node, code))
            elif kind == "test" or self._is_confirmed(node, code):
                comment(self._memory, node, is_new=built[node.id].how != "unchanged")
                self._end(position, built[node.id])
            else:
                self.lessons.declined[node.id] = "the plan names its columns in another way"
                self.lessons.unbound.add(node.id)
