"""The analysed workflow: the plan as written, with its buffers, checks, mending and copies as nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from forerun.plan.nodes import Associative, Node, Scan
from forerun.plan.traverse import fold, rebuilt
from forerun.project.checks import changing_rows, label_of
from forerun.run.lifting import Lifter
from forerun.run.planning import Target
from forerun.store.ledger import FAILING, KEPT, LATEST, PREVIOUS, UNCHECKED, own_name


def _tasks(lifter: Lifter, key: str) -> Iterator[tuple[str, str]]:
    """What is done to the rows of a source or step on their way to its readers."""
    project, timing = lifter.relations.context.project, lifter.workflow.timing
    if key in project.sources:
        if timing.is_continuous:
            yield "buffer", f"until {timing.threshold}" if timing.threshold else "each arrival"
        elif timing.cron:
            early = f", and early at {timing.threshold}" if timing.threshold else ""
            yield "buffer", f"until {timing.cron.expression}{early}"
        return
    settings = project.steps[key].settings
    if project.steps[key].passes_on.startswith(UNCHECKED):
        for check in changing_rows(project.step(own_name(key)).settings.checks):
            yield check.on_fail, f"where {label_of(check)} fails"
    if key.startswith(FAILING):
        checks = project.steps[key.removeprefix(FAILING)].settings.checks
        yield "check", "; ".join(f"{label_of(check)}, else {check.on_fail}" for check in checks)
    elif key.startswith((KEPT, LATEST)):
        yield "copy", "to disk" if key.startswith(KEPT) else "for the next generation"
    elif key.startswith(PREVIOUS):
        yield "move", "from the generation before"
    if settings.keep == "memory":
        yield "copy", "to memory"


def _stands_on(lifter: Lifter, key: str) -> Node | None:
    """The rows that a step made of checks alone is applied to. Its tasks then take the place of its nodes."""
    project, node = lifter.relations.context.project, lifter.queries[key].node
    if key not in project.steps or len(project.inputs[key]) != 1 or isinstance(node, Scan):
        return None
    below = lifter.queries[project.inputs[key][0]].node
    if key.startswith(FAILING):
        return None if project.readers[key] else below
    return below if project.steps[key].passes_on and below != node and below.types == node.types else None


class _Analysis:
    def __init__(self, lifter: Lifter) -> None:
        self._done: dict[str, Node] = {}
        self._tasks: dict[Node, list[tuple[str, str, str]]] = defaultdict(list)
        self._below: dict[Node, Node] = {}
        for key, query in lifter.queries.items():
            name = lifter.relations.context.project.name_of(key)
            self._tasks[query.node] += [(*task, name) for task in _tasks(lifter, key)]
            if below := _stands_on(lifter, key):
                self._below[query.node] = below

    def of(self, root: Node) -> Node:
        return fold(root, self._at, self._done)

    def _at(self, node: Node, inputs: list[Node]) -> Node:
        result = self.of(self._below[node]) if node in self._below else rebuilt(node, inputs)
        for task, detail, step in self._tasks[node]:
            result = Associative(result, task, detail, step=step)
        return result


def analysed(targets: Sequence[Target]) -> list[Node]:
    analyses = {lifter: _Analysis(lifter) for lifter in {target.lifter for target in targets}}
    return [analyses[target.lifter].of(target.query.node) for target in targets]
