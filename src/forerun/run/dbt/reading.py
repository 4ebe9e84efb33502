"""A whole dbt project as the commands that only read it see it."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from msgspec import structs

from forerun.errors import Place, ProjectError
from forerun.project.dbt.definition import Declined, Linked
from forerun.project.dbt.memory import Memory
from forerun.project.dbt.records import Node
from forerun.project.dbt.versions import Unknown
from forerun.project.timing import timing_of
from forerun.project.workflows import Workflow
from forerun.run.dbt.context import DbtContext, grouped, ledger_of
from forerun.run.dbt.opening import memory_of, needed_by, selected_by, workflows_of
from forerun.run.dbt.relations import is_current_view
from forerun.run.dbt.renderings import Renderings
from forerun.run.dbt.running import check_of
from forerun.run.dbt.scripts import Scripts
from forerun.run.options import Options
from forerun.run.reports import CheckResult
from forerun.store.ledger import TESTS, Published


class WholeProject(DbtContext):
    def _workflow(self, name: str, ids: set[str]) -> Workflow:
        project, memory = self.project, self.memory
        own = [key for key, node in project.nodes.items() if node.id in ids and node.is_output]
        planned = {k for k in own if memory.kind_of(project.nodes[k]) == "table" and k not in project.tables}
        planned |= {key for key, tests in project.tests.items() if all(test.id in ids for test in tests)}
        timing = structs.replace(timing_of(project.config, name), early=False, early_at=None)
        outputs = tuple(key for key in project.order if key in planned)
        return Workflow(name, outputs, {}, timing, tuple(key for key in own if key not in planned))

    @cached_property
    def all_workflows(self) -> list[Workflow]:
        return [
            self._workflow(name, needed_by(self.memory, each)) for name, each in workflows_of(self.memory, ()).items()
        ]

    @cached_property
    def workflows(self) -> list[Workflow]:
        memory, options = self.memory, self.options
        selected = selected_by(memory, options) if options.select or options.exclude else set(memory.by_id)
        chosen = workflows_of(memory, options.workflow)
        return [self._workflow(name, needed_by(memory, each) & selected) for name, each in chosen.items()]

    def _own_reason(self, node: Node, scripts: Scripts) -> str:
        rendering = self.memory.rendering(node)
        if self.memory.kind_of(node) == "view" and not (rendering and rendering.declined):
            is_current = rendering and is_current_view(self.memory, node, rendering.code)
            return (
                ""
                if is_current
                else "its code changed"
                if node.relation in self.memory.catalog.relations
                else "never built"
            )
        return scripts.why_stale(node, rendering)

    def reasons(self, workflow: Workflow) -> dict[str, str]:
        """What follows a node that dbt's statements are to build again is taken to be stale too."""
        found, nodes = super().reasons(workflow), self.project.nodes
        scripts = Scripts(self.memory, Renderings(self.memory, {}, lambda relation: None))
        found |= {key: why for key in workflow.others if (why := self._own_reason(nodes[key], scripts))}
        moving = {key: key for key in found if key in self.project.tables}
        for key in self.project.order:
            if first := next(
                (
                    moving.get(read) or read
                    for read in self.project.inputs[key]
                    if read in moving or (key in self.project.tables and read in found)
                ),
                None,
            ):
                moving.setdefault(key, first)
                if key in workflow.outputs or (key in workflow.others and key in self.project.tables):
                    found.setdefault(key, f"{self.project.name_of(first)} is stale")
        return found

    def is_wanted(self, record: Published) -> bool:
        if record.name.startswith(TESTS):
            return record.name in self.project.tests
        return any(node.name == record.name and node.is_output for node in self.memory.graph.nodes)

    def failing_tests(self, workflow: Workflow) -> list[CheckResult]:
        ids = needed_by(self.memory, workflows_of(self.memory, [workflow.name])[workflow.name])
        return [
            check_of(self.memory, workflow.name, each) for id, each in self.memory.kept.failing.items() if id in ids
        ]

    def refuse_unrendered(self) -> None:
        import duckdb

        kept = self.memory.kept
        for node in self.memory.graph.nodes:
            problem = ""
            if (found := kept.renderings.get(node.id)) is None:
                problem = kept.problem[1] if kept.problem and kept.problem[0] == node.id else ""
            elif not found.code and node.resource == "model":
                problem = next((each.message or "" for each in found.outcomes if each.status == "error"), "")
            elif node.resource == "model" and node.path.endswith(".sql"):
                try:
                    duckdb.extract_statements(found.code)
                except duckdb.Error as error:
                    problem = str(error)
            if problem:
                first, _, rest = problem.partition("\n")
                raise ProjectError(f"{node.name} cannot be built: {first}", Place(node.path), rest)


def _render_the_rest(memory: Memory) -> None:
    kept, nodes = memory.kept, [node for node in memory.graph.nodes if node.is_output or node.resource == "test"]
    is_whole = all(node.id in kept.renderings for node in nodes) and memory.catalog.path.exists()
    if not is_whole and kept.sketched != (kept.signature or None):
        from forerun.project.dbt.sketching import sketch
        from forerun.store.warehouse import Busy

        with suppress(Busy):
            sketch(memory)


def _linked(memory: Memory) -> Linked:
    renderings, nodes = memory.kept.renderings, memory.graph.nodes
    usable = {n.id: each.code for n in nodes if (each := renderings.get(n.id)) and not memory.declined(n, each)}
    coming = {n.relation: usable[n.id] for n in nodes if n.id in usable and memory.kind_of(n) in ("table", "view")}
    if memory.catalog.manners.settings:
        coming = {
            relation: code
            for relation, code in coming.items()
            if memory.kind_of(memory.by_relation[relation]) == "view"
        }
    project = Linked(memory, coming, {})
    for node in (node for node in nodes if node.is_output or node.resource == "source"):
        for _ in range(2):
            with suppress(Declined, Unknown):
                project.add_files(node) if node.external else project.add(node.relation)
            if node.name.lower() not in project.nodes:
                coming.pop(node.relation, None)
        if node.is_output and node.name.lower() not in project.nodes:
            project.add_unknown(node)
    for name, tests in grouped(memory, [n for n in nodes if n.id in usable and memory.kind_of(n) == "test"]):
        with suppress(Declined):
            project.add_tests(name, [(test, usable[test.id]) for test in tests])
    project.show_code(usable)
    project.finish()
    return project


def whole_project(root: Path, options: Options, write: bool, stack: ExitStack) -> WholeProject:
    memory = memory_of(root, options, write, stack)
    if memory.graph.handed:
        raise ProjectError(
            f"dbt builds this whole project, as {memory.graph.handed}", hint="only forerun run works on it"
        )
    _render_the_rest(memory)
    return WholeProject(memory, _linked(memory), ledger_of(memory), replace(options, clock=memory.clock), stack)
