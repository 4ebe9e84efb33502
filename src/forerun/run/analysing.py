"""The analysed workflow: the plan as written, with its buffers, checks, mending and copies as nodes."""

from __future__ import annotations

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
            yield check.on_fail, f"where not {label_of(check)}"
    if key.startswith(FAILING):
        checks = project.steps[key.removeprefix(FAILING)].settings.checks
        yield "check", "; ".join(f"{label_of(check)}, else {check.on_fail}" for check in checks)
    elif key.startswith((KEPT, LATEST)):
        yield "copy", "to disk" if key.startswith(KEPT) else "for the next generation"
    elif key.startswith(PREVIOUS):
        yield "move", "from the generation before"
    if settings.keep == "memory":
        yield "copy", "to memory"


def analysed(targets: Sequence[Target]) -> list[Node]:
    roots, memos = [], dict[Lifter, dict[str, Node]]()
    tasks: dict[tuple[Lifter, Node], list[tuple[str, str, str]]] = {}
    for lifter in dict.fromkeys(target.lifter for target in targets):
        for key, query in lifter.queries.items():
            name = lifter.relations.context.project.name_of(key)
            tasks.setdefault((lifter, query.node), []).extend((*task, name) for task in _tasks(lifter, key))
    for target in targets:

        def at(node: Node, inputs: list[Node], lifter: Lifter = target.lifter) -> Node:
            result = node if isinstance(node, Scan) else rebuilt(node, inputs)
            for task, detail, step in tasks.get((lifter, node), ()):
                result = Associative(result, task, detail, step=step)
            return result

        roots.append(fold(target.query.node, at, memos.setdefault(target.lifter, {})))
    return roots
