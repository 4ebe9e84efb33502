"""`forerun run` in a dbt project, and its report."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from forerun.errors import Place, RunError
from forerun.project.dbt import artifacts
from forerun.project.dbt.definition import Linked
from forerun.project.dbt.memory import Memory
from forerun.project.dbt.records import FAILED, Node, Outcome
from forerun.project.workflows import MAIN
from forerun.run.dbt.batch import Done
from forerun.run.dbt.context import DbtContext, ledger_of, relation_of
from forerun.run.dbt.opening import memory_of, needed_by, selected_by, workflows_of
from forerun.run.dbt.walk import Walk
from forerun.run.options import Options
from forerun.run.past import Ran
from forerun.run.periods import note_periods
from forerun.run.progress import Progress
from forerun.run.recording import Recorder
from forerun.run.reports import CheckResult, OutputResult, Problem, RunReport
from forerun.store.history import History
from forerun.store.ledger import Ledger
from forerun.store.running import path_of


def check_of(memory: Memory, workflow: str, outcome: Outcome) -> CheckResult:
    test = memory.by_id[outcome.id]
    step = ", ".join(memory.by_id[id].name for id in test.reads if id in memory.by_id)
    return CheckResult(
        workflow=workflow, step=step, check=test.name, on_fail=outcome.status, rows=outcome.failures or 0
    )


def _error(memory: Memory, outcome: Outcome) -> RunError:
    node = memory.by_id.get(outcome.id)
    subject = f"{node.resource.replace('_', ' ')} {node.name}" if node else outcome.id.removeprefix("operation.")
    lines = [line.removeprefix("  ") for line in (outcome.message or "").strip().splitlines() if line.strip()]
    if len(lines) > 1 and " Error in " in lines[0]:  # it only repeats the node and its file
        del lines[0]
    headline = f"{subject} failed: {lines[0]}" if lines else f"{subject} failed"
    return RunError(headline, Place(node.path if node else "dbt_project.yml"), "\n".join(lines[1:]))


def _output(memory: Memory, workflow: str, node: Node, done: Done) -> OutputResult:
    checksum = None if memory.graph.handed else memory.catalog.checksum(node.relation)
    reason = done.reason or "its code and all that it reads are as they were"
    result = OutputResult(
        workflow=workflow, name=node.name, rows=checksum and checksum.rows, how=done.how, reason=reason
    )
    if done.outcome.status == "skipped":
        result.how, result.reason = "skipped", "something before it failed"
    elif done.outcome.status in FAILED:
        result.how, result.reason = "failed", _error(memory, done.outcome).message.partition(" failed: ")[2]
    return result


def _asked_for(memory: Memory, options: Options) -> Iterator[tuple[str, set[str]]]:
    """The ids of the nodes that each workflow needs. With none named, one run builds the whole project."""
    by_name = {node.name.lower(): node for node in memory.graph.nodes if node.is_output}
    workflows = workflows_of(memory, options.workflow)
    for name, outputs, period in options.due:
        done = {} if memory.graph.handed else memory.catalog.ledger.periods.get(name.lower(), {})
        if name in workflows and (due := [by_name[k] for k in outputs if k in by_name and done.get(k, 0) < period]):
            yield name, needed_by(memory, due)
    if not options.due and not options.early:
        yield from (
            (name, needed_by(memory, each)) for name, each in (workflows if options.workflow else {MAIN: None}).items()
        )


def _report(memory: Memory, wanted: dict[str, set[str]], done: dict[str, Done]) -> RunReport:
    errors = {
        id: _error(memory, each.outcome)
        for id, each in done.items()
        if each.outcome.status in set(FAILED) - {"skipped"}
    }
    tests = [each.outcome for id, each in done.items() if id.startswith(("test.", "unit_test."))]
    report = RunReport(errors=list(map(Problem.of, errors.values())), tests=dict(Counter(t.status for t in tests)))
    for workflow, ids in wanted.items():
        nodes = [node for node in memory.graph.nodes if node.id in ids and node.id in done]
        report.outputs += [_output(memory, workflow, node, done[node.id]) for node in nodes if node.is_output]
        report.checks += [check_of(memory, workflow, t) for t in tests if t.id in ids and t.status in ("warn", "fail")]
        if own := [error for id, error in errors.items() if id in ids or id not in memory.by_id]:
            report.failed[workflow] = str(own[0])
    ran = {test.id for test in tests if test.status != "skipped"}
    memory.kept.failing = {id: each for id, each in memory.kept.failing.items() if id in memory.by_id and id not in ran}
    memory.kept.failing |= {test.id: test for test in tests if test.status in ("warn", "fail")}
    return report


def _by_dbt(memory: Memory, options: Options) -> RunReport:
    reason = f"dbt built the whole project, as {memory.graph.handed}"
    done = {each.id: Done(each, "full", reason) for each in memory.session.build_all()}
    return _report(memory, {name: set(done) for name in workflows_of(memory, options.workflow)}, done)


def _has_handed_over(memory: Memory) -> bool:
    """Whether the ledger still lists a table that may now hold history, which prune must never take for its own."""
    histories = {node.relation for node in memory.graph.nodes if node.accumulates}
    return bool(histories) and any(relation_of(memory, each) in histories for each in memory.catalog.ledger.outputs)


def _run(memory: Memory, options: Options, progress: Progress, stack: ExitStack) -> RunReport:
    start = time.perf_counter()
    selected, wanted = selected_by(memory, options), dict[str, set[str]]()
    for name, ids in _asked_for(memory, options):
        wanted.setdefault(name, set()).update(ids & selected)
    if not any(wanted.values()):
        return RunReport()
    if memory.graph.handed:
        return _by_dbt(memory, options)
    own = replace(options, due=(), clock=memory.clock, full=options.full or options.full_refresh)
    walk = Walk(memory, set().union(*wanted.values()), own, progress)
    walk.run()
    report = _report(memory, wanted, walk.done)
    report.fallbacks, report.rewrites = walk.lessons.fallbacks, walk.lessons.rewrites
    handed_over = _has_handed_over(memory)
    if options.due or handed_over:
        (project := Linked(memory, {}, {})).finish()
        context = DbtContext(memory, project, ledger_of(memory), options, stack)
        if handed_over:
            from forerun.store.warehouse import Commit

            context.commit(context.ledger, Commit())
        note_periods(context, report.failed)
    artifacts.write(memory, [each.outcome for each in walk.done.values()], time.perf_counter() - start)
    return report


def run(root: Path, options: Options, recorder: Recorder) -> Ran:
    with ExitStack() as stack:
        memory = memory_of(root, options, True, stack)
        stack.enter_context(recorder.telling(path_of(memory.state, "run")))
        report = _run(memory, options, recorder, stack)
        return Ran(report, History(memory.state), memory.clock, memory.kept.notes.ledger or Ledger())
