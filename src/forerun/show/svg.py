"""An explanation as a picture: the plans side by side, and the rewrites below them."""

from __future__ import annotations

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import cycle, pairwise
from typing import NamedTuple

from forerun.run.reports import Explanation, PlanView
from forerun.show.layout import Box, Point, arrange
from forerun.show.plans import engines_in, placements
from forerun.show.svg_cards import Card, Kind, cards
from forerun.show.tables import count, duration

# The font is monospace, so that text can be wrapped without measuring it.
_FONT = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace"
_SIZE, _CHARACTER, _LINE = 11, 6.7, 14
_CARD_COLUMNS, _CARD_PADDING = 32, 7
_CARD_WIDTH = round(_CARD_COLUMNS * _CHARACTER) + 2 * _CARD_PADDING
_MARGIN, _HEADER = 20, 56
_NARROWEST_PANEL, _NARROWEST_PAGE = 300, 720
_MOST_STEPS = 12
_INK, _FAINT, _STEP, _EDGE = "#1f2933", "#5f6b7a", "#7c3aed", "#7b8794"
_KINDS: dict[Kind, tuple[str, str, str]] = {
    "source": ("#e3f0fc", "#4a90d0", "source"),
    "operator": ("#ffffff", "#9aa5b1", "operator"),
    "shared": ("#fff3d1", "#d08c0a", "computed once and kept"),
    "output": ("#d9f5e1", "#2f9e5b", "output"),
    "reference": ("#fffaeb", "#e0c080", ""),
}
_ENGINES = (("#e6e0fa", "#7c5cd6"), ("#ffe3d6", "#d9622b"), ("#d5f3f3", "#1b8f8f"), ("#fbe0ef", "#c2408a"))
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class _Line(NamedTuple):
    text: str
    colour: str = _INK
    bold: bool = False


class _Part(NamedTuple):
    markup: str
    width: float
    height: float

    def at(self, x: float, y: float) -> str:
        return f'<g transform="translate({x:.0f} {y:.0f})">{self.markup}</g>'


def _escaped(text: str) -> str:
    return escape(_NOT_XML.sub("", text), quote=False)


def _wrapped(text: str, columns: int, most: int) -> list[str]:
    text = " ".join(text[: 2 * columns * most].split())
    if not text.isascii() and any(unicodedata.east_asian_width(character) in "WF" for character in text):
        columns //= 2
    lines = [text] if 0 < len(text) <= columns else textwrap.wrap(text, columns, break_on_hyphens=False)
    return lines if len(lines) <= most else [*lines[: most - 1], " ".join(lines[most - 1 :])[: columns - 1] + "…"]


def _text(x: float, y: float, line: _Line, size: int = _SIZE) -> str:
    style = ' font-weight="bold"' * line.bold + f' font-size="{size}"' * (size != _SIZE)
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{line.colour}"{style}>{_escaped(line.text)}</text>'


def _rectangle(width: float, height: float, fill: str, stroke: str) -> str:
    return f'<rect width="{width:.0f}" height="{height:.0f}" rx="5" fill="{fill}" stroke="{stroke}"/>'


def _colours(report: Explanation) -> dict[str, tuple[str, str]]:
    """Those of each engine other than DuckDB."""
    names = sorted({name for view in (report.before, report.after, report.delta) if view for name in engines_in(view)})
    return dict(zip(names, cycle(_ENGINES)))


def _card(card: Card, colours: Mapping[str, tuple[str, str]]) -> _Part:
    lines = [
        *(_Line(text, bold=True) for text in _wrapped(card.heading, _CARD_COLUMNS, 2)),
        *(_Line(text) for text in _wrapped(card.detail, _CARD_COLUMNS, 3)),
        *(_Line(text, _FAINT) for text in _wrapped(card.rows, _CARD_COLUMNS, 2)),
    ]
    step = _wrapped(card.step, _CARD_COLUMNS, 1)
    beside = bool(card.rows and step) and card.step.isascii() and len(card.rows) + len(step[0]) < _CARD_COLUMNS
    rows = len(lines) + (len(step) and not beside)
    height = rows * _LINE + _CARD_PADDING + 2
    texts = [_text(_CARD_PADDING, row * _LINE + 1, line) for row, line in enumerate(lines, 1)]
    for name in step:
        label = _text(_CARD_WIDTH - _CARD_PADDING, rows * _LINE + 1, _Line(name, _STEP))
        texts.append(f'<g text-anchor="end">{label}</g>')
    frame = _rectangle(_CARD_WIDTH, height, *colours.get(card.engine, _KINDS[card.kind][:2]))
    markup = f'<g class="{card.kind}"><title>{_escaped(card.tooltip)}</title>{frame}{"".join(texts)}</g>'
    return _Part(markup, _CARD_WIDTH, height)


def _edge(points: Sequence[Point]) -> str:
    """It ends in a straight piece, so that the arrow points down."""
    (x, y), path = points[-1], [f"M{points[0][0]:.0f} {points[0][1]:.0f}"]
    for (x1, y1), (x2, y2) in pairwise([*points[:-1], (x, y - 7)]):
        middle = (y1 + y2) / 2
        straight = round(x1) == round(x2)
        path.append(f"V{y2:.0f}" if straight else f"C{x1:.0f} {middle:.0f} {x2:.0f} {middle:.0f} {x2:.0f} {y2:.0f}")
    return f'<path d="{"".join(path)}V{y:.0f}" marker-end="url(#arrow)"/>'


def _panel(title: str, view: PlanView, colours: Mapping[str, tuple[str, str]]) -> _Part:
    shown = cards(view)
    parts = [_card(card, colours) for card in shown]
    layout = arrange([Box(part.width, part.height, card.inputs) for part, card in zip(parts, shown, strict=True)])
    edges = f'<g fill="none" stroke="{_EDGE}" stroke-width="1.2">{"".join(map(_edge, layout.edges))}</g>'
    boxes = (part.at(*corner) for part, corner in zip(parts, layout.corners, strict=True))
    graph = _Part("\n".join([edges, *boxes]), layout.width, layout.height)
    width, height = max(graph.width, _NARROWEST_PANEL) + 2 * _MARGIN, _HEADER + graph.height + _MARGIN
    summary = f"{count(len(view.nodes), 'node')}, estimated at {duration(view.seconds)}"
    markup = [
        _rectangle(width, height, "#f7f8fa", "#e1e5ea"),
        _text(_MARGIN, 26, _Line(title, bold=True), 16),
        _text(_MARGIN, 42, _Line(summary, _FAINT)),
        graph.at((width - graph.width) / 2, _HEADER),
    ]
    return _Part("\n".join(markup), width, height)


def _legend(colours: Mapping[str, tuple[str, str]]) -> _Part:
    markup, x = [], 0.0
    for fill, stroke, words in (*_KINDS.values(), *((*pair, f"on {name}") for name, pair in colours.items())):
        if words:
            markup.append(_Part(_rectangle(18, 12, fill, stroke) + _text(24, 10, _Line(words)), 0, 0).at(x, 0))
            x += 44 + len(words) * _CHARACTER
    markup += [_text(x, 10, _Line("step", _STEP)), _text(x + 48, 10, _Line("~ estimated", _FAINT))]
    return _Part("".join(markup), x + 130, 12)


def _rewrite_lines(report: Explanation, columns: int) -> Iterator[tuple[int, _Line]]:
    """Each with its indent."""
    for use in report.rewrites:
        steps = ", ".join(use.steps[:_MOST_STEPS]) + ", …" * (len(use.steps) > _MOST_STEPS)
        yield 0, _Line(f"{use.rule} [{use.transition}]", bold=True)
        yield from ((2, _Line(text)) for text in _wrapped(use.summary, columns - 2, 3))
        yield from ((2, _Line(text, _STEP)) for text in _wrapped(steps, columns - 2, 2))
    if not report.rewrites:
        yield 0, _Line("none", _FAINT)
    yield from ((0, _Line(text)) for line in placements(report) for text in _wrapped(line, columns, 2))


def _rewrites(report: Explanation, width: float) -> _Part:
    effort = f"{count(report.versions, 'version')} weighed in {duration(report.planning_seconds)}"
    markup, y = [_text(0, 14, _Line("Rewrites", bold=True), 16), _text(0, 30, _Line(effort, _FAINT))], 32
    for indent, line in _rewrite_lines(report, int(width / _CHARACTER)):
        y += _LINE if indent else _LINE + 6
        markup.append(_text(indent * _CHARACTER, y, line))
    return _Part("\n".join(markup), width, y)


def draw(report: Explanation, stage: str | None) -> str:
    """An SVG document. The stage "lift" shows only the plan as written, and later ones only the optimized plan."""
    colours = _colours(report)
    panels = [_panel("As written", report.before, colours)] if stage in (None, "lift") else []
    if stage == "analyse" and report.analysed:
        panels.append(_panel("Analysed", report.analysed, colours))
    elif stage == "delta" and report.delta:
        panels.append(_panel("Delta plan", report.delta, colours))
    elif stage != "lift":
        panels.append(_panel("Optimized", report.after, colours))
    legend = _legend(colours)
    markup, x, top = [legend.at(_MARGIN, _MARGIN)], float(_MARGIN), legend.height + 2 * _MARGIN
    for panel in panels:
        markup.append(panel.at(x, top))
        x += panel.width + _MARGIN
    width, height = (
        max(x, _NARROWEST_PAGE, legend.width + 2 * _MARGIN),
        top + max(panel.height for panel in panels) + _MARGIN,
    )
    if stage != "lift":
        rewrites = _rewrites(report, width - 2 * _MARGIN)
        markup.append(rewrites.at(_MARGIN, height))
        height += rewrites.height + _MARGIN
    size = f'width="{width:.0f}" height="{height:.0f}"'
    document = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width:.0f} {height:.0f}" '
        f'font-family="{_FONT}" font-size="{_SIZE}">',
        '<defs><marker id="arrow" viewBox="0 0 6 6" refX="6" refY="3" markerWidth="5" markerHeight="5" orient="auto">'
        f'<path d="M0 0L6 3L0 6z" fill="{_EDGE}"/></marker></defs>',
        f'<rect {size} fill="#ffffff"/>',
        *markup,
        "</svg>",
    ]
    # As ASCII, it survives being redirected to a file under any locale.
    return "\n".join(document).encode("ascii", "xmlcharrefreplace").decode()
