"""What the ECharts of all views have in common. The colours read well in both themes."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import Any

from nicegui import ui

Options = dict[str, Any]
BLUE, GREEN, AMBER, RED, GREY = "#5b72f0", "#22a573", "#e0952b", "#e5505e", "#858fa3"
LINE = {"lineStyle": {"color": "#858fa333"}}
IN_BYTES = {
    ":formatter": "n => n >= 1e9 ? n / 1e9 + ' GB' : n >= 1e6 ? n / 1e6 + ' MB' : n >= 1e3 ? n / 1e3 + ' kB' : n + ' B'"
}
_TIP = "item => Object.assign(document.createElement('div'), {textContent: item.data?.tip ?? item.name})"


def shifted(at: float, zone: tzinfo) -> int:
    """ECharts knows only UTC and the browser's zone, so a time is moved to where UTC reads as the project's does."""
    offset = datetime.fromtimestamp(at, zone).utcoffset()
    return round(1000 * (at + (offset.total_seconds() if offset else 0)))


def point(tip: str, *value: object, **more: object) -> Options:
    return {"value": list(value), "tip": tip, **more}


def axis(kind: str, label: Options | None = None, **more: object) -> Options:
    labels = {"color": GREY, "hideOverlap": True, **(label or {})}
    plain = {"axisLine": LINE, "splitLine": LINE, "axisTick": {"show": False}, "nameTextStyle": {"color": GREY}}
    return {"type": kind, "axisLabel": labels, **plain, **more}


def time_axis(label: Options | None = None, **more: object) -> Options:
    """Bars do not widen it, so that charts above each other agree."""
    dates = {"formatter": {"year": "{d} {MMM}", "month": "{d} {MMM}", "day": "{d} {MMM}"}}
    return axis("time", dates | (label or {}), containShape=False, **more)


def lanes(names: Sequence[str], width: int, **more: object) -> Options:
    label = {"width": width, "overflow": "truncate", "interval": 0}
    return axis("category", label, data=list(names), inverse=True, **more)


def legend(names: Sequence[str]) -> Options:
    return {"data": list(names), "top": 6, "right": 16, "itemWidth": 12, "itemHeight": 10, "textStyle": {"color": GREY}}


def chart(label: str, height: int, **options: object) -> ui.echart:
    tooltip = {"className": "tip", "confine": True, ":formatter": _TIP}
    shared = {"animation": False, "useUTC": True, "tooltip": tooltip, "textStyle": {"fontFamily": "Roboto, sans-serif"}}
    made = ui.echart(shared | options, renderer="svg").style(f"height: {height}px; width: 100%")
    made.props.update({"role": "img", "aria-label": label})
    return made
