"""An explanation as a picture."""

from __future__ import annotations

from html import escape

from forerun.run.reports import Explanation
from forerun.show import plans


def draw(report: Explanation, stage: str | None) -> str:
    lines = "\n".join(plans.explain(report, stage)).splitlines()
    texts = [f'<text x="10" y="{16 * row}">{escape(line)}</text>' for row, line in enumerate(lines, 1)]
    size = f'width="{8 * max(map(len, lines)) + 20}" height="{16 * len(lines) + 10}"'
    style = 'font-family="monospace" font-size="13" xml:space="preserve"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>{"".join(texts)}</svg>'
