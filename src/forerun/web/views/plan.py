"""The plan of some outputs: its rewrites, its fragments, where they run, and what the next run will do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from nicegui import ui

from forerun.run.commands.describing import Description
from forerun.run.commands.explaining import explanation
from forerun.run.options import Options
from forerun.run.reports import Explanation, FragmentView, Problem
from forerun.show import plans
from forerun.show.tables import count, duration
from forerun.web import parts
from forerun.web.panels import Panel, live
from forerun.web.site import Site, View
from forerun.web.views import notices
from forerun.web.views.rewrites import Stepper, picture

_DRAWN_WHOLE = 3
"""Of a project with more outputs, one output is shown until others are chosen."""
_ALL = "*"
_ROWS_A_PAGE = 12


def _figures(each: FragmentView) -> tuple[str, ...]:
    rows = "" if each.actual_rows is None else f"{each.actual_rows:,}"
    seconds = "" if each.actual_seconds is None else duration(each.actual_seconds)
    return each.name, each.label, each.engine, f"{each.rows:,}", rows, duration(each.seconds), seconds


def _fragments(site: Site, report: Explanation) -> None:
    def show(position: int) -> None:
        fragment = report.fragments[position]
        with sql.clear(), parts.card(f"SQL of {fragment.name}", f"{fragment.label}, on {fragment.engine}"):
            parts.code(fragment.sql).classes("wrapped")

    is_measured = any(each.actual_rows is not None for each in report.fragments)
    note = "Measure runs them for the actual figures, and publishes nothing" * (
        not is_measured and not site.is_read_only
    )
    note += f"planned again {count(report.replans, 'time')} during the run" * bool(report.replans)
    headers = ("Fragment", "Builds", "Engine", "Estimated rows", "Actual rows", "Estimated time", "Actual time")
    with parts.box("page"):
        with parts.card("Fragments", note):
            table = parts.table(headers, map(_figures, report.fragments), right=range(3, 7), page=_ROWS_A_PAGE)
            parts.choose_rows(table, show)
        sql = parts.box("contents")
    show(0)


def _listing(title: str, nothing: str, headers: tuple[str, ...], rows: Sequence[Sequence[str]]) -> None:
    with parts.card(title, "" if rows else nothing):
        if rows:
            parts.table(headers, rows, page=_ROWS_A_PAGE).props("wrap-cells")


def _placement(site: Site, report: Explanation) -> None:
    nodes, readers = report.after.nodes, plans.readers_in(report.after)
    stored = (node for node in nodes if node.operator == "shared" and readers[node.id] > 1)
    shared = [(node.step, str(readers[node.id]), plans.estimate(node), node.engine) for node in stored]
    moves = [(n.step, f"{n.operator} {n.detail}", plans.estimate(n)) for n in nodes if n.operator in ("move", "keep")]
    engines = [
        (engine, count(len(own), "fragment"), duration(sum(each.seconds for each in own)))
        for engine in sorted({each.engine for each in report.fragments})
        if (own := [each for each in report.fragments if each.engine == engine])
    ]
    with parts.box("page"):
        _listing("Shared parts", "nothing is worth computing once", ("Step", "Readers", "Rows", "Engine"), shared)
        _listing("Engines", "", ("Engine", "Runs", "Estimated time"), engines)
        for line in plans.placements(report):
            ui.label(line).classes("muted")
        _listing("Moves", "no rows leave their engine", ("Step", "Move", "Rows"), moves)
        if report.as_text:
            _listing("Run as their text", "", ("Step", "The plan has no node for"), list(report.as_text.items()))


async def _strategies(report: Explanation) -> None:
    rows = [(each.name, str(each.how), each.reason, each.strategy, each.why) for each in report.increments]
    nothing = "nothing is stale, or a run is going on"
    with parts.box("page"):
        _listing("The next run", nothing, ("Output or state", "How", "Because", "Strategy", "Why that one"), rows)
        if report.delta:
            with parts.box("card tall"):
                await picture("Delta plan", report.delta)


class _Planner:
    def __init__(self, site: Site, found: Description, query: dict[str, str]) -> None:
        """It keeps `query` up to date."""
        self._site, self._found, self._query = site, found, query
        self._tab, self._rewrite = query.get("tab", ""), parts.number(query, "rewrite")
        self._workflow, self._is_measured = query.get("workflow", ""), False
        self._workflow *= any(each.name == self._workflow for each in found.workflows)
        names = self._outputs()
        usual = min(names) if sum(len(each.outputs) for each in found.workflows) > _DRAWN_WHOLE and names else _ALL
        self._output = query["output"] if query.get("output") in (_ALL, *names) else usual

    def _outputs(self) -> list[str]:
        chosen = (each for each in self._found.workflows if self._workflow in ("", each.name))
        return list(dict.fromkeys(name for workflow in chosen for name in workflow.planned))

    def _choices(self) -> dict[str, str]:
        return {_ALL: "All outputs"} | {name: name for name in self._outputs()}

    def build(self) -> None:
        if (asked := self._query.get("output")) and asked != self._output:
            parts.warning(f'No output named "{asked}" has a plan.')
        tabs = ("rewrites", "fragments", "sharing and engines", "strategies")
        self._tab = self._tab if self._tab in tabs else tabs[0]
        with parts.box("toolbar flush"):
            self._tabs = parts.tabs(tabs, self._tab, self._open)
            ui.space()
            if len(self._found.workflows) > 1:
                names = {"": "All workflows"} | {each.name: each.name for each in self._found.workflows}
                parts.select("Workflow", names, self._workflow, self._choose_workflow)
            self._select = parts.select("Output", self._choices(), self._output, self._choose_output)
            if not self._site.is_read_only:
                parts.button("Measure", self._measure, "speed")
        self._panel = Panel().classes("stage scrolling")
        self._report: Explanation | None = None
        self._panel.load(self._fill)

    def _remember(self) -> None:
        at = {"workflow": self._workflow, "output": self._output, "tab": self._tab, "rewrite": self._rewrite or None}
        self._query.update({name: str(value or "") for name, value in at.items()})
        parts.remember("/plan", **at)

    def _open(self, tab: str) -> None:
        self._tab = tab
        self._remember()
        self._panel.load(self._fill)

    def _choose_workflow(self, workflow: str) -> None:
        self._workflow = workflow
        self._select.set_options(self._choices(), value=self._output if self._output in self._choices() else _ALL)
        self._choose_output(self._select.value)

    def _choose_output(self, output: str) -> None:
        self._output, self._rewrite, self._report, self._is_measured = output, 0, None, False
        self._open(self._tab)

    def _measure(self) -> None:
        self._report, self._is_measured = None, True
        self._tabs.value = "fragments"
        self._open("fragments")

    def _step_to(self, rewrite: int) -> None:
        self._rewrite = rewrite
        self._remember()

    async def _fill(self) -> None:
        site, select = self._site, () if self._output == _ALL else (self._output,)
        options = Options(workflow=(self._workflow,) if self._workflow else (), select=select)
        if not self._report:
            waiting = parts.empty("hourglass_empty", "Running the plan" if self._is_measured else "Planning")
            try:
                if self._is_measured:
                    self._report = await site.ask(explanation, site.root, options, analyze=True)
                else:
                    self._report = await site.watch.recall(explanation, options)
            finally:
                if not waiting.is_deleted:
                    waiting.delete()
        if self._tab == "rewrites":
            Stepper(site, options, self._report, self._step_to).build(self._rewrite)
        elif self._tab == "strategies":
            await _strategies(self._report)
        else:
            (_fragments if self._tab == "fragments" else _placement)(site, self._report)


async def _build(site: Site, query: Mapping[str, str]) -> None:
    chosen = dict(query)

    async def edition() -> str:
        await site.watch.described()
        return site.watch.edition

    def draw(_: str) -> None:
        if isinstance(found := site.watch.latest, Problem):
            notices.no_project(site, found)
        elif found and any(workflow.planned for workflow in found.workflows):
            _Planner(site, found, chosen).build()
        elif found and any(workflow.outputs for workflow in found.workflows):
            parts.empty("alt_route", "No output has a plan", "Only the table models and tests of dbt are planned.")
        else:
            notices.nothing_yet(site)

    await live(edition, draw)


VIEW = View("/plan", "Plan", "alt_route", _build)
