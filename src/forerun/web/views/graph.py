"""Sources, steps and outputs."""

from __future__ import annotations

from collections.abc import Mapping

from forerun.run.describing import inputs_of
from forerun.web import parts
from forerun.web.graph import Card, Graph
from forerun.web.site import Site, View


async def _build(site: Site, query: Mapping[str, str]) -> None:
    found = await site.ask(inputs_of, site.root)
    with parts.box("split"), parts.box("stage"):
        Graph("Steps").show([Card(name, name, "step", inputs) for name, inputs in found.items()])


VIEW = View("/graph", "Graph", "account_tree", _build)
