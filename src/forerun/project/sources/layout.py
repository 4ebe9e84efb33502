"""Where the table is in a sheet or a delimited file, judged from its first and last rows."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from forerun import limits
from forerun.errors import ProjectError
from forerun.plan.names import folded
from forerun.project.sources.raw import Job, RawColumn
from forerun.sql import quoting

ROWS_LOOKED_AT = 50

_FIGURE = re.compile(r"[-+(]?[.,]?\d[-+\d.,:/ TZeE)]*|true|false", re.IGNORECASE)
_YEAR_OR_DAY = re.compile(r"(19|20)\d\d([-/].*)?|.*[-/](19|20)\d\d")
_UNIT = re.compile(r"[(\[].*[)\]]|[$€£¥%]|°[CF]?|[kmc]?[gm]|m?[sl]|min|h|km/h|m/s|k?Wh?|USD|EUR|GBP")
_TOTAL = "(grand )?totals?:?"


class Row(NamedTuple):
    """A row's first line, from 1, and its trimmed cells."""

    line: int
    cells: Sequence[str]

    @property
    def filled(self) -> int:
        """How many cells hold something."""
        return sum(map(bool, self.cells))

    @property
    def reach(self) -> int:
        """The position of the last cell that holds something, from 1."""
        return next((index for index in range(len(self.cells), 0, -1) if self.cells[index - 1]), 0)

    def cell(self, index: int) -> str:
        """The cell at `index`, empty past the row's end."""
        return self.cells[index] if index < len(self.cells) else ""


class Layout(NamedTuple):
    """The columns of a table, and how many of the rows looked at come before its data."""

    columns: tuple[RawColumn, ...]
    skip: int


def find_table(job: Job, path: str, rows: Sequence[Row]) -> Layout:
    """The table in a file that starts with `rows`."""
    used = [row for row in rows if row.filled]
    if not used:
        raise ProjectError("this file has no header and no rows", job.place(path), "export it again, or remove it")
    limits.check_columns(max(row.reach for row in used), "this file", job.place(path))
    stated = job.spec.header
    if stated is None:
        top = _first_of_table(used)
        has_names = not _is_data(top, used[used.index(top) + 1 :])
    elif isinstance(stated, bool):
        top, has_names = used[0], stated
    elif found := [row for row in used if row.line == stated]:
        top, has_names = found[0], True
    else:
        raise ProjectError(f"header = {stated} names an empty line", job.place(path), job.setting("the right header"))
    below = used[used.index(top) + 1 :]
    width = max(top.reach, min(len(top.cells), max((row.reach for row in below), default=0)))
    if not has_names:
        digits = len(str(len(top.cells) - 1))
        return Layout(tuple(RawColumn(f"column{index:0{digits}}") for index in range(len(top.cells))), rows.index(top))
    if stated is None and below and _is_units(below[0], below[1:]):
        hint = "remove the row, or to read it as data " + job.setting(f"header = {top.line}")
        raise ProjectError("a row of units stands below the header", job.place(path, below[0].line), hint)
    return Layout(_columns(top.cells[:width]), rows.index(top) + 1)


def refuse_totals(job: Job, path: str, first: Sequence[Row], last: Row) -> None:
    """Raise if the `last` row sums up the others, of which `first` are a few: read as data, it doubles every sum."""
    label = next((index for index, cell in enumerate(last.cells) if cell), 0)
    if job.spec.totals or not re.fullmatch(_TOTAL, last.cell(label), re.IGNORECASE):
        return
    others = [row for row in first if row.filled and row.cells != last.cells]
    if others and (last.filled < min(row.filled for row in others) or _are_figures(others, label)):
        message = f'the last row, "{last.cell(label)}", looks like a row of totals'
        raise ProjectError(message, job.place(path, last.line), job.setting('totals = "drop" or totals = "keep"'))


def values(job: Job, width: int) -> tuple[str, ...]:
    """SQL for the text columns c0, c1 and so on, less the spellings of NULL."""
    nulls = ", ".join(quoting.string(text.strip()) for text in job.spec.nulls)
    cells = (f"c{index}" for index in range(width))
    return tuple(f"CASE WHEN trim({cell}) NOT IN ({nulls}) THEN {cell} END" if nulls else cell for cell in cells)


def data_rows(job: Job, width: int) -> str:
    """SQL that holds for the rows of text columns c0, c1 and so on that are neither empty nor unwanted totals."""
    first = f"""coalesce({", ".join(f"nullif(trim(c{index}), '')" for index in range(width))})"""
    if job.spec.totals == "drop":
        return f"NOT regexp_full_match(lower({first}), '{_TOTAL}')"
    # A lone "" is how a writer says that a row of one column is there.
    filled = f"{first} IS NOT NULL" + (" OR c0 = ''" if width == 1 else "")
    return f"CASE WHEN c0 >= '!' AND c0 < '~' THEN true ELSE {filled} END"


def _first_of_table(rows: Sequence[Row]) -> Row:
    """The first row that is not a title. Rows are passed over only for a fuller one that is plainly a header."""
    for index, row in enumerate(rows):
        above, below = rows[:index], rows[index + 1 :]
        if not above:
            # A header may leave its first cell empty, above the row labels.
            if row.filled + (not row.cell(0)) >= max(other.filled for other in rows):
                return row
        elif row.filled > max(other.filled for other in above) and not any(map(_is_value, row.cells)):
            apart = row.line > above[-1].line + 1
            typed = any(cell and _are_figures(below, column) for column, cell in enumerate(row.cells))
            titles = all(other.filled == 1 for other in above) and row.filled > 2
            outdone = below and below[0].filled > row.filled and not any(map(_is_value, below[0].cells))
            wide = row.filled * 2 > max((other.filled for other in below), default=0)
            if wide and (apart or ((typed or titles) and not outdone)):
                return row
        if above and row.filled >= max(other.filled for other in rows):
            break
    return rows[0]


def _is_value(cell: str) -> bool:
    return bool(_FIGURE.fullmatch(cell)) and not re.fullmatch(r"(19|20)\d\d", cell)


def _are_figures(rows: Sequence[Row], column: int) -> bool:
    cells = [cell for row in rows if (cell := row.cell(column))]
    return bool(cells) and sum(bool(_FIGURE.fullmatch(cell)) for cell in cells) * 2 > len(cells)


def _is_data(top: Row, below: Sequence[Row]) -> bool:
    """Whether `top` has figures wherever the rows below do, other than the years or days that head a wide table."""
    figures = {index: cell for index, cell in enumerate(top.cells) if _FIGURE.fullmatch(cell)}
    if not figures:
        return False
    if any(cell and index not in figures and _are_figures(below, index) for index, cell in enumerate(top.cells)):
        return False
    if list(figures.values()) == [str(index) for index in range(max(len(figures), 2))]:
        return False
    return not all(
        _YEAR_OR_DAY.fullmatch(cell) and not (below and _YEAR_OR_DAY.fullmatch(below[0].cell(index)))
        for index, cell in figures.items()
    )


def _is_units(row: Row, below: Sequence[Row]) -> bool:
    cells = {index: cell for index, cell in enumerate(row.cells) if cell}
    if not all(_UNIT.fullmatch(cell) and not _FIGURE.fullmatch(cell) for cell in cells.values()):
        return False
    return any(_are_figures(below, index) for index in cells)


def _columns(cells: Sequence[str]) -> tuple[RawColumn, ...]:
    """Distinct names for a header's cells, made as DuckDB makes them."""
    columns, taken = [], set()
    for index, cell in enumerate(cells):
        name = wanted = (
            unicodedata.normalize("NFC", cell.replace("\0", "")) or f"column{index:0{len(str(len(cells) - 1))}}"
        )
        repeats = 0
        while folded(name) in taken:
            repeats += 1
            name = f"{wanted}_{repeats}"
        taken.add(folded(name))
        columns.append(RawColumn(name, named=bool(cell)))
    return tuple(columns)
