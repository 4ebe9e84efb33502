"""What surrounds every view: the navigation, the theme and the keys."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from nicegui import PageArguments, ui

from forerun.errors import ForerunError
from forerun.web import parts
from forerun.web.acting import ACTING
from forerun.web.site import Site, View
from forerun.web.views import activity, graph, history, overview, plan, schedule

_HERE = Path(__file__).parent
_PATIENCE_SECONDS = 0.5
WATCHING = [overview.VIEW, graph.VIEW, plan.VIEW, schedule.VIEW, history.VIEW]
_KEYS = {
    "/": "Search the graph; Enter goes through the matches",
    "← ↑ → ↓": "Walk a graph that has the focus",
    "+ - 0": "Zoom it in, out, or to fit",
    "[ ]": "The previous or next rewrite, or day",
    "Esc": "Leave a field, or close the side",
    "t": "Switch the theme",
    "?": "Show this list",
}


def _views(site: Site) -> list[View]:
    return [*WATCHING, *(ACTING if site.can_design else ())]


def _builder(site: Site, view: View, built: asyncio.Event) -> Callable[[PageArguments], Awaitable[None]]:
    async def build(arguments: PageArguments) -> None:
        ui.page_title(f"{view.title} · {site.root.name} · forerun")
        with parts.box("view") as body:
            body.props["aria-busy"] = "true"
            try:
                build = _nowhere if arguments.remaining_path else view.build
                await build(site, dict(arguments.query_parameters))
            except ForerunError as error:
                with body.clear(), parts.box("page"):
                    parts.problem(error)
            del body.props["aria-busy"]
        built.set()

    return build


async def _nowhere(site: Site, query: Mapping[str, str]) -> None:
    with parts.empty("explore_off", "There is no such view"):
        ui.link("Go to the overview", "/")


def _help(views: list[View]) -> None:
    with ui.dialog() as dialog, parts.box("keys"), parts.card("Keys") as head:
        with head:
            parts.icon_button("close", "Close the list of keys", dialog.close)
        with parts.box("pad", "dl"):
            for keys, effect in {f"1 … {len(views)}": "Open a view", **_KEYS}.items():
                with parts.box("", "dt"):
                    ui.label(keys)
                with parts.box("", "dd"):
                    ui.label(effect)
    parts.icon_button("keyboard", "Keys", dialog.open).props["aria-keyshortcuts"] = "?"


async def frame(site: Site) -> None:
    views, built = _views(site), asyncio.Event()
    ui.add_head_html(f"<style>{(_HERE / 'style.css').read_text()}</style>")
    ui.add_head_html(f"<script>{(_HERE / 'frame.js').read_text()}</script>")
    ui.colors(primary="#4c63e6", negative="#d6404e", positive="#1f9d62", warning="#c9820a", dark="#171b24")
    with parts.box("bar", "header"):
        ui.icon("keyboard_double_arrow_right").classes("logo")
        ui.label(site.root.name).classes("project")
        with parts.box("", "nav"):
            links = {view.path: _link(view, number) for number, view in enumerate(views, 1)}
        ui.space()
        await activity.indicator(site)
        if site.is_read_only:
            parts.chip("read-only")
        _help(views)
        theme = parts.icon_button("contrast", "Switch theme").on("click", js_handler="() => switchTheme()")
        theme.props["aria-keyshortcuts"] = "t"

    def mark(address: str) -> None:
        for path, link in links.items():
            link.props["aria-current"] = "page" if path == urlsplit(address).path else "false"

    router = ui.context.client.sub_pages_router
    router.on_path_changed(mark)
    mark(router.current_path)
    with parts.box("views"):
        ui.sub_pages({view.path: _builder(site, view, built) for view in views}, show_404=False)
    with suppress(TimeoutError):  # a view that comes with the page need not wait for the socket
        await asyncio.wait_for(built.wait(), _PATIENCE_SECONDS)


def _link(view: View, number: int) -> ui.link:
    with ui.link(target=view.path) as link:
        ui.icon(view.icon)
        ui.label(view.title)
    link.props.update({"aria-keyshortcuts": str(number), "aria-label": view.title, "title": f"{view.title} ({number})"})
    return link
