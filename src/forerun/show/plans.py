"""An explanation as text."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator

from forerun.run.reports import Calibration, Explanation, NodeView, PlanView, Price
from forerun.show import text
from forerun.show.tables import count, duration, table

_WIDEST_NODE = 100
_DEEPEST_INDENT = 24
_MOST_STEPS = 6


def estimate(node: NodeView) -> str:
    actual = "" if node.actual_rows is None else f", {node.actual_rows:,} actual"
    return f"~{count(node.rows, 'row')}{actual}"


def engines_in(view: PlanView) -> list[str]:
    """Those other than DuckDB."""
    return sorted({node.engine for node in view.nodes} - {"duckdb"})


def placements(report: Explanation) -> Iterator[str]:
    for title, each in zip(("Placement", "Next best"), report.placements, strict=False):
        money = "" if each.money is None else f", or {each.money:.4g} in money"
        yield f"{title}: {each.choice}, at a cost of {duration(each.cost)}{money}"


def readers_in(view: PlanView) -> Counter[int]:
    return Counter([*(child for node in view.nodes for child in node.inputs), *(root.node for root in view.outputs)])


def _tree(view: PlanView) -> Iterator[tuple[str, ...]]:
    """A node with several readers is spelled out once, under a number that the others refer to."""
    readers = readers_in(view)
    numbers, is_mixed = dict[int, int](), len(engines_in(view)) > 0
    for root in view.outputs:
        yield f"{root.workflow}.{root.name}", "", "", "", *[""] * is_mixed
        stack = [(view.nodes[root.node], 1, "")]
        while stack:
            node, depth, step_above = stack.pop()
            indent = "  " * min(depth, _DEEPEST_INDENT)
            if node.id in numbers:
                yield f"{indent}[{numbers[node.id]}] again", "", "", "", *[""] * is_mixed
                continue
            mark = f"[{numbers.setdefault(node.id, len(numbers) + 1)}] " if readers[node.id] > 1 and node.inputs else ""
            line = f"{indent}{mark}{node.operator}{f': {node.detail}' * bool(node.detail)}"
            line = line if len(line) <= _WIDEST_NODE else f"{line[: _WIDEST_NODE - 1]}…"
            yield (
                line,
                estimate(node),
                duration(node.seconds),
                *[f"on {node.engine}"] * is_mixed,
                node.step * (node.step != step_above and bool(node.inputs)),
            )
            stack += [(view.nodes[child], depth + 1, node.step) for child in reversed(node.inputs)]


def _plan(title: str, view: PlanView) -> Iterator[str]:
    yield f"{title}, about {duration(view.seconds)}"
    yield from (f"  {line}" for line in table(_tree(view), right=[1, 2]))


def rewrites(report: Explanation) -> Iterator[str]:
    found = "from the cache" if report.cached else f"in {duration(report.planning_seconds)}"
    stopped = {"exhaustive": "; it stopped at its cap", "heuristic": "; it used up its time"}[report.search]
    weighed = f"{count(report.versions, 'version')} weighed"
    yield f"Rewrites ({report.search} search: {weighed}, {found}{stopped * report.capped})"
    for use in report.rewrites:
        steps = ", ".join(use.steps[:_MOST_STEPS]) + ", …" * (len(use.steps) > _MOST_STEPS)
        yield f"  {use.rule} [{use.transition}]{f' in {steps}' * bool(steps)}\n      {use.summary}"
    if not report.rewrites:
        yield "  none"


def _fragments(report: Explanation, with_sql: bool) -> Iterator[str]:
    yield "Fragments" + f" (planned again {count(report.replans, 'time')} during the run)" * bool(report.replans)
    lines = table(
        (
            (
                f.name,
                f.label,
                f"on {f.engine}",
                f"~{count(f.rows, 'row')}",
                f"~{duration(f.seconds)}",
                ""
                if f.actual_seconds is None
                else f"actual: {count(f.actual_rows, 'row')} in {duration(f.actual_seconds)}",
            )
            for f in report.fragments
        ),
        right=[3, 4],
    )
    for line, fragment in zip(lines, report.fragments, strict=True):
        yield f"  {line}" + f"\n{textwrap.indent(fragment.sql, ' ' * 6)}\n" * with_sql


def _next_run(report: Explanation) -> Iterator[str]:
    yield "Next run" + ": nothing is stale" * (not report.increments)
    for each in report.increments:
        yield f"  {each.name}: {each.how}; {each.reason}"
        yield from [f"      {each.strategy}: {each.why}"] * bool(each.strategy)
    if report.delta:
        yield from ("", *_plan("Delta plan", report.delta))


def explain(report: Explanation, stage: str | None) -> Iterator[str]:
    if stage == "lift":
        yield from _plan("As written", report.before)
    elif stage == "analyse" and report.analysed:
        yield from _plan("Analysed", report.analysed)
    elif stage == "delta":
        yield from _next_run(report)
    elif stage == "execute":
        yield from _fragments(report, with_sql=True)
    else:
        if stage is None:
            yield from (*_plan("As written", report.before), "")
        yield from (*rewrites(report), "", *_plan("Optimized", report.after), "", *_fragments(report, with_sql=False))
        yield from ("", *placements(report)) if report.placements else ()
        yield from text.as_text(report.as_text)
        if stage is None and any(each.strategy or each.how == "incremental" for each in report.increments):
            yield from ("", *_next_run(report))


def calibration(report: Calibration) -> Iterator[str]:
    def shown(price: Price, value: float) -> str:
        return f"{value:,.1f} times" if price.work == "slowdown" else f"{value * 1e9:,.1f}"

    rows = [(p.engine, p.work, shown(p, p.seconds), shown(p, p.default)) for p in report.prices]
    yield from table(rows, ["engine", "work", "ns a unit", "default"], right=[2, 3])
