"""Each command's report as lines of text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime

from forerun.run.reports import (
    Catalogue,
    Checked,
    CheckResult,
    Lineage,
    Link,
    Pruned,
    Rows,
    RunReport,
    Status,
    Verification,
)
from forerun.show.tables import count, duration, size, table
from forerun.store.journal import Event

_DONE = {"warn": "warning", "drop": "dropped", "mend": "mended", "fail": "failed"}


def _checks(found: list[CheckResult]) -> Iterator[str]:
    for each in found:
        rows = f"{count(each.rows, 'row')} of {each.workflow}.{each.step}"
        yield f"{_DONE[each.on_fail]}: {rows} that did not pass {each.check}"


def run(report: RunReport) -> Iterator[str]:
    yield from table(
        ((f"{o.workflow}.{o.name}", o.how, count(o.rows, "row"), o.reason) for o in report.outputs), right=[2]
    )
    yield from _checks([each for each in report.checks if each.on_fail != "fail"])
    if report.fallbacks:
        yield f"rerun as written, as their optimized form failed: {', '.join(report.fallbacks)}"
    if report.tests:
        yield f"tests: {', '.join(f'{number} {status}' for status, number in report.tests.items())}"
    yield f"{report.summary} in {duration(report.seconds)}"


def status(report: Status) -> Iterator[str]:
    yield from table(
        (
            (f"{o.workflow}.{o.name}", "stale" if o.stale else "up to date", count(o.rows, "row"), o.reason)
            for o in report.outputs
        ),
        right=[2],
    )
    yield from _checks(report.checks)
    if report.schedule:
        yield "\nSchedule"
        yield from table(
            (
                "",
                c.workflow,
                c.schedule,
                f"next {c.next}" * bool(c.next),
                f"due {c.deadline}" * bool(c.deadline),
                f"early runs at {', '.join(at[11:16] for at in c.early)}" * bool(c.early),
            )
            for c in report.schedule
        )
    yield from ("\nAlerts", *(f"  {alert}" for alert in report.alerts)) if report.alerts else ()
    if report.histories:
        yield f"\nHistories that no step reads, which only forerun prune --history drops: {', '.join(report.histories)}"
    if report.states:
        yield f"\nState, about {size(sum(state.bytes for state in report.states))} before compression"
        rows = (("", s.label, count(s.rows, "row"), size(s.bytes), s.file or "") for s in report.states)
        yield from table(rows, right=[2, 3])
    if report.orphans:
        yield f"\nNo longer outputs, so forerun prune would drop them: {', '.join(report.orphans)}"
    if report.runs:
        yield "\nLast runs"
        yield from table((("", past.started, duration(past.seconds), past.summary) for past in report.runs), right=[2])


def event(told: Event) -> str:
    time = datetime.fromtimestamp(told.at).astimezone().isoformat(timespec="seconds")
    return f"{time} {told.kind.replace('_', ' ')}{f' {told.workflow}' * bool(told.workflow)}: {told.message}"


def as_text(steps: dict[str, str]) -> Iterator[str]:
    if steps:
        yield "\nThese run as their text, in whole or in part, as the plan has no node for:"
        yield from table(("", name, why) for name, why in steps.items())


def check(report: Checked) -> Iterator[str]:
    yield f"ok: {count(report.sources, 'source')}, {count(report.steps, 'step')}, {count(report.outputs, 'output')}"
    yield from as_text(report.as_text)


def rows(report: Rows, total: int | None = None) -> Iterator[str]:
    yield from table(report.rows, report.columns)
    if total is not None:
        yield f"({count(total, 'row')}{f', the first {len(report.rows):,} shown' * (total > len(report.rows))})"


def verify(report: Verification) -> Iterator[str]:
    for output in report.outputs:
        counts = f", {count(output.missing, 'row')} missing and {output.extra:,} extra" * bool(output.examples)
        yield f"{output.workflow}.{output.name}: {output.verdict}{counts}{f' ({output.reason})' * bool(output.reason)}"
        yield from (f"  {line}" for line in (rows(output.examples) if output.examples else ()))


def _tree(start: str, links: list[Link], near: Callable[[Link], str], far: Callable[[Link], str]) -> Iterator[str]:
    onward: dict[str, list[Link]] = {}
    for link in links:
        onward.setdefault(near(link), []).append(link)
    stack = [(link, 1) for link in reversed(onward.pop(start, []))]
    while stack:
        link, depth = stack.pop()
        yield f"{'  ' * min(depth, 20)}{far(link)}{'' if link.exact else '  (possibly: the step runs as its text)'}"
        stack += [(further, depth + 1) for further in reversed(onward.pop(far(link), []))]


def lineage(report: Lineage) -> Iterator[str]:
    yield f"{report.column} comes from{':' if report.upstream else ' no other column'}"
    yield from _tree(report.column, report.upstream, lambda link: link.column, lambda link: link.reads)
    yield f"{report.column} goes to{':' if report.downstream else ' no other column'}"
    yield from _tree(report.column, report.downstream, lambda link: link.reads, lambda link: link.column)


def prune(report: Pruned) -> Iterator[str]:
    yield from [f"dropped {name}" for name in report.dropped] or ["nothing to drop"]


def operators(report: Catalogue) -> Iterator[str]:
    rows = (
        (f"{o['name']}({', '.join(o['inputs'])})", o["category"], ", ".join(o["implementations"]), o["description"])
        for o in report.operators
    )
    yield from table(rows, ["operator", "category", "runs on", "what it does"])


def tree(branches: Mapping[str, object], indent: str = "") -> Iterator[str]:
    for name, value in branches.items():
        if isinstance(value, Mapping):
            yield from (f"{indent}{name}:", *tree(value, f"{indent}  ")) if value else ()
        else:
            yield f"{indent}{name}: {', '.join(map(str, value)) if isinstance(value, list | tuple) else value}"
