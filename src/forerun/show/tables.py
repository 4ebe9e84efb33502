"""Aligned columns of plain text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str, keep: str = "") -> str:
    """`text` with the characters that would steer a terminal spelled out, except those in `keep`."""
    return _CONTROL.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def count(number: int | None, noun: str) -> str:
    return "" if number is None else f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.2f} s"


def size(bytes: int) -> str:
    return f"{bytes / 1e6:,.1f} MB" if bytes >= 1e5 else f"{bytes / 1e3:.1f} kB"


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = (), right: Iterable[int] = ()) -> list[str]:
    """Numbers, and the columns `right`, are aligned to the right."""
    body = list(rows)
    cells = [[printable(_cell(value)) for value in row] for row in ([header] if header else []) + body]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numbers = {i for row in body for i, value in enumerate(row) if type(value) in (int, float, Decimal)}.union(right)
    if header:
        cells.insert(1, ["-" * width for width in widths])
    return [
        "  ".join(
            cell.rjust(widths[i]) if i in numbers else cell.ljust(widths[i]) for i, cell in enumerate(row)
        ).rstrip()
        for row in cells
    ]


def _cell(value: object) -> str:
    return "NULL" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
