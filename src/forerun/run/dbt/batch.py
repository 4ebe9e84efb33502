"""The table models and tests that can be built as one plan, as nothing between them needs dbt or the database."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

from forerun.errors import ForerunError, ProjectError
from forerun.project.dbt.definition import Declined, Linked
from forerun.project.dbt.memory import Memory
from forerun.project.dbt.records import Node, Outcome
from forerun.project.workflows import MAIN, Workflow
from forerun.run.dbt.context import DbtContext, grouped, ledger_of, stored_code
from forerun.run.options import Options
from forerun.run.progress import Progress
from forerun.run.reports import RewriteUse
from forerun.run.retrying import retried
from forerun.store.ledger import Published

if TYPE_CHECKING:
    from forerun.run.computing import Computed
    from forerun.run.dbt.publishing import DbtBuild


class Done(NamedTuple):
    outcome: Outcome
    how: Literal["full", "incremental", "unchanged"] = "unchanged"
    reason: str = ""


class Again(Exception):
    """Nothing was published, and something was learned that makes the next batch a different one."""


@dataclass
class Lessons:
    """What a run has learned from the batches that it gave up."""

    barriers: set[str]
    """The nodes that have to be finished before any that follows them is looked at."""
    declined: dict[str, str] = field(default_factory=dict)
    """Why the plan cannot build a node."""
    faults: set[str] = field(default_factory=set)
    """Those of them that failed while running."""
    unbound: set[str] = field(default_factory=set)
    """Those of them that would fail again with the same code."""
    outdated: set[str] = field(default_factory=set)
    """The tables outside the batch that are not what their code now gives, and are read as they stand."""
    fallbacks: list[str] = field(default_factory=list)
    rewrites: list[RewriteUse] = field(default_factory=list)


def judged(test: Node, failures: int, warns: int, errs: int) -> Outcome:
    severity, warn_if, error_if = test.thresholds
    found = f"Got {failures} result{'s' * (failures != 1)}, configured to"
    if errs and severity == "error":
        return Outcome(test.id, "fail", f"{found} fail if {error_if}", failures)
    return (
        Outcome(test.id, "warn", f"{found} warn if {warn_if}", failures) if warns else Outcome(test.id, "pass", None, 0)
    )


class Batch:
    def __init__(self, memory: Memory, lessons: Lessons, options: Options, progress: Progress) -> None:
        self._memory, self._lessons, self._options, self._progress = memory, lessons, options, progress
        self.members: dict[int, Node] = {}
        """By position, and in order. Those that it does not build are here as they wait for one that it does."""
        self.codes: dict[str, str] = {}
        """By id, of its tables, views and tests."""
        self.coming: dict[str, str] = {}
        """The same by relation."""
        self.same_columns: set[str] = set()
        """The tables that a rendering took to keep their columns."""
        self._groups: dict[str, list[Node]] = {}

    def _of_kind(self, kind: str) -> list[Node]:
        return [node for node in self.members.values() if node.id in self.codes and self._memory.kind_of(node) == kind]

    def _linked(self, stored: dict[str, str]) -> Linked:
        project, declined = Linked(self._memory, self.coming, stored), list[Declined]()
        additions: list[Callable[[], object]] = [partial(project.add, node.relation) for node in self._of_kind("table")]
        for name, tests in self._groups.items():
            additions.append(partial(project.add_tests, name, [(test, self.codes[test.id]) for test in tests]))
        for add in additions:
            try:
                add()
            except Declined as each:
                declined.append(each)
        if declined:
            self._lessons.declined |= {node.id: each.reason for each in declined for node in each.nodes}
            raise Again
        project.finish()
        return project

    def _context(self, options: Options, stack: ExitStack) -> tuple[DbtContext, Workflow]:
        """A table from outside the batch is one of its steps, and so has a delta, only while it is up to date."""
        ledger, outdated = ledger_of(self._memory), self._lessons.outdated
        stored = {key: code for key, code in stored_code(self._memory, ledger).items() if key not in self.coming}
        own = {*(node.name.lower() for node in self._of_kind("table")), *self._groups}
        while True:
            project = self._linked({key: code for key, code in stored.items() if key not in outdated})
            context = DbtContext(self._memory, project, ledger, options, stack)
            workflow, published = (
                Workflow(MAIN, tuple(key for key in project.order if key in own), {}),
                ledger.owned_by(MAIN),
            )
            outside = [k for k, node in project.nodes.items() if node.relation in stored and k not in project.tables]
            stale = {
                key
                for key in outside
                if context.inputs.changes(workflow, key, published[key], ledger)
                or context.inputs.unversioned(workflow, key)
            }
            if not stale:
                return context, workflow
            first = stale - project.downstream(reader for key in stale for reader in project.readers[key])
            outdated |= {project.nodes[key].relation for key in first}

    def build(self) -> dict[str, Done]:
        """What became of each table and test, by id. Raises `Again`."""
        self._groups = dict(grouped(self._memory, self._of_kind("test")))
        return retried(self._options, self._attempt) if self._groups or self._of_kind("table") else {}

    def _attempt(self, options: Options, may_retry: bool) -> dict[str, Done]:
        with ExitStack() as stack:
            context, workflow = self._context(options, stack)
            stale, build = context.reasons(workflow), None
            if options.full:
                stale = dict.fromkeys(workflow.outputs, "a full run was asked for") | stale
            if stale:
                build = self._build(context, workflow, stale, may_retry)
            published = context.published(workflow)
            found = {each.id: Done(each) for each in self._tested(published)}
            for node in self._of_kind("table"):
                found[node.id] = Done(Outcome(node.id, "success", "OK"))
                if build and (key := node.name.lower()) in stale:
                    kept = build.maintenance.kept(MAIN, key)
                    reason = "; ".join(filter(None, [stale[key], options.recompute or (kept.reason if kept else "")]))
                    found[node.id] = Done(
                        found[node.id].outcome, "incremental" if kept and kept.is_incremental else "full", reason
                    )
            return found

    def _build(self, context: DbtContext, workflow: Workflow, stale: dict[str, str], may_retry: bool) -> DbtBuild:
        from forerun.run.dbt.publishing import DbtBuild

        generation = self._memory.catalog.generation
        context.open_warehouse()
        if generation != self._memory.catalog.generation:  # another program wrote while this one waited for the file
            raise Again
        build = DbtBuild(context, {MAIN: stale}, self._progress, partial(self._gate, context, stale))
        self._loaded = build.computer.relations.loaded
        computed = build.run([workflow], may_retry)
        for error in computed.errors.values():
            self._blame(context.project, error, computed, stale)
            raise Again
        self._lessons.fallbacks += build.computer.fallbacks
        self._lessons.rewrites += computed.plans[0][0].rewrite_uses() if computed.plans else []
        return build

    def _tested(self, records: dict[str, Published]) -> Iterator[Outcome]:
        for name, tests in self._groups.items():
            counts = records[name].counts
            yield from (judged(test, *counts[3 * at : 3 * at + 3]) for at, test in enumerate(tests))

    def _misread(self, context: DbtContext) -> set[str]:
        """DuckDB takes the columns of many files from the first, where forerun unifies them."""
        found = set()
        for key, data in self._loaded.items():
            with self._memory.catalog.connection() as connection:
                files = connection.sql(f"FROM {(source := context.project.nodes[key]).external}")
                if tuple(zip(files.columns, map(str, files.types), strict=True)) != data.columns:
                    found.add(source.key)
        return found

    def _gate(self, context: DbtContext, stale: Collection[str], records: dict[str, Published]) -> None:
        memory, project, before = self._memory, context.project, context.ledger.owned_by(MAIN)
        if misread := self._misread(context):
            memory.kept.read_as_text |= misread
            raise Again
        stoppers = {each.id for each in self._tested(before | records) if each.status == "fail"}
        held = set[int]()
        for position, node in self.members.items():
            if any(p in held or (p in self.members and self.members[p].id in stoppers) for p in node.parents):
                held.add(position)
        is_held = any(
            self.members[position].name.lower() in stale for position in held if self.members[position].is_output
        )
        reshaped = {
            node.id
            for key, node in project.nodes.items()
            if node.relation in self.same_columns and key in records
            if (was := memory.catalog.checksum(node.relation)) is None or was.columns != records[key].checksum.columns
        }
        if is_held or reshaped:
            self._lessons.barriers |= stoppers | reshaped
            raise Again

    def _blame(self, project: Linked, error: ForerunError, computed: Computed, stale: Collection[str]) -> None:
        """Hands to dbt the first nodes of the batch at or after the place of `error`. dbt then has the last word."""
        path = error.place.path if error.place else None
        keys = {key for key in project.readers if (project.steps.get(key) or project.sources[key]).path == path}
        parquet = [node for key, node in project.nodes.items() if node.external and key in project.sources]
        if unread := [
            node for node in parquet if f'source "{node.name}"' in error.message or node.name.lower() in keys
        ]:
            self._memory.kept.read_as_text |= {node.key for node in unread}
            return
        after = project.downstream(keys or {key for _, key in computed.failed}).intersection(stale) or set(stale)
        first = after - project.downstream(reader for key in after for reader in project.readers[key])
        for node in (node for key in first for node in self._groups.get(key) or [project.nodes[key]]):
            self._lessons.declined[node.id] = error.message
            (self._lessons.unbound if isinstance(error, ProjectError) else self._lessons.faults).add(node.id)
