"""Excel workbooks. A sheet's cells become text, exactly, and are typed like the fields of a CSV file."""

from __future__ import annotations

import re
import uuid
import zipfile
import zlib
from xml.etree import ElementTree

import duckdb
import fastexcel

from forerun.errors import Place, ProjectError, did_you_mean
from forerun.project.sources import layout, raw
from forerun.project.sources.layout import Row
from forerun.project.sources.raw import Job, Raw, Scan
from forerun.sql import quoting

_MOST_UNPACKED = 2 << 30
_MOST_CELLS = 200_000_000
_LOST_CELL = re.compile(rb't="e"[^>]*(?<!/)>(?:<f[^>]*/>|<f.*?</f>)?<v>(?P<error>[^<]*)|</f>(?:<v ?/>|<v></v>)?</c>')


def open_workbook(job: Job, path: str) -> Raw:
    """Find the sheet and the table in `path`, and stage its cells as text."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MOST_UNPACKED:
                message = f"this workbook unpacks to more than {_MOST_UNPACKED >> 30} GB"
                raise ProjectError(message, job.place(path), "save the sheet as CSV")
            members = _sheet_members(archive)
            book = fastexcel.read_excel(path)
            name, cells = _choose_sheet(job, path, book, archive, members)
            _refuse_lost_cells(job, path, name, archive.read(members[name]))
        staged = _stage(job, book, name, cells)
    except (zipfile.BadZipFile, zlib.error, KeyError, ElementTree.ParseError, fastexcel.FastExcelError) as error:
        hint = "save it again as .xlsx, without a password"
        raise ProjectError(f"cannot read this workbook: {raw.reason(error)}", job.place(path), hint) from None
    except PermissionError as error:
        raise ProjectError(f"cannot read this file: {error.strerror}", job.place(path)) from None

    table = f"read_parquet({raw.file_list([staged])}, hive_partitioning = false)"

    def rows(clause: str) -> list[Row]:
        found = job.connection.execute(f"SELECT file_row_number + 1, * FROM {table} {clause}").fetchall()
        return [Row(line, [(cell or "").strip() for cell in row]) for line, *row in found]

    filled = f"WHERE {layout.data_rows(job, cells.width)}"
    first = rows(f"{filled} LIMIT {layout.ROWS_LOOKED_AT + int(job.spec.header or 0)}")
    columns, skip = layout.find_table(job, path, first)
    layout.refuse_totals(job, path, first[skip:], rows(f"{filled} ORDER BY 1 DESC LIMIT 1")[0])
    # Cells to the right of the header are data too; those of its columns that are empty are dropped later.
    columns += tuple(raw.RawColumn(f"column{index}", named=False) for index in range(len(columns), cells.width))
    below = f"file_row_number >= {first[skip - 1].line if skip else 0}"

    def locate(column: int, value: str) -> Place:
        found = rows(f"WHERE {below} AND trim(c{column}) = {quoting.string(value)} LIMIT 1")
        return job.place(path, found[0].line if found else 0)

    def explain(error: duckdb.Error) -> ProjectError:
        return ProjectError(f"cannot read this workbook: {raw.reason(error)}", job.place(path))

    where = f"{below} AND {layout.data_rows(job, cells.width)}"
    scan = Scan("read_parquet", "", columns, layout.values(job, cells.width), where, job.spec.trim is not False)
    return Raw(staged, scan, locate, explain)


def _sheet_members(archive: zipfile.ZipFile) -> dict[str, str]:
    """The file inside the archive of each worksheet, by name."""
    relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {
        each.get("Id"): each.get("Target", "") for each in relations if each.get("Type", "").endswith("worksheet")
    }
    return {
        sheet.get("name", ""): targets[key][1:] if targets[key].startswith("/") else f"xl/{targets[key]}"
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        for attribute, key in sheet.items()
        if attribute.endswith("}id") and key in targets
    }


def _choose_sheet(
    job: Job, path: str, book: fastexcel.ExcelReader, archive: zipfile.ZipFile, members: dict[str, str]
) -> tuple[str, fastexcel.ExcelSheet]:
    """The sheet that the source names, or else the only visible one that holds a table."""
    wanted, listed = job.spec.sheet, "it has: " + ", ".join(members)
    names = [name for name in members if wanted is None or name.strip().lower() == wanted.strip().lower()]
    if wanted is not None and not names:
        hint = did_you_mean(wanted, members) or listed
        raise ProjectError(f'this workbook has no sheet named "{wanted}"', job.place(path), hint)
    for name in names:
        _refuse_vast_sheet(job, path, name, archive.read(members[name]))
    sheets = {name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string") for name in names}
    used = [name for name, sheet in sheets.items() if sheet.width and (wanted or sheet.visible == "visible")]
    tables = [name for name in used if sheets[name].width > 1 and sheets[name].height > 1] or used
    if not tables:
        raise ProjectError("this workbook has no header and no rows", job.place(path), listed)
    if len(tables) > 1:
        hint = job.setting(" or ".join(f'sheet = "{name}"' for name in tables))
        raise ProjectError("this workbook has several sheets with data", job.place(path), hint)
    return tables[0], sheets[tables[0]]


def _refuse_vast_sheet(job: Job, path: str, name: str, xml: bytes) -> None:
    """The reader allocates the whole rectangle, so one stray cell far out would take all the memory."""
    last = xml.rfind(b'<row r="', 0, max(xml.rfind(b"</v>"), xml.rfind(b"</is>"), 0))
    height = int(found[1]) if (found := re.compile(rb'<row r="(\d+)').match(xml, max(last, 0))) else 0
    letters = set(re.findall(rb'<c r="([A-Z]{2,3})\d+"[^>]*(?<!/)>', xml))
    width = max((sum((letter - 64) * 26**at for at, letter in enumerate(each[::-1])) for each in letters), default=26)
    if height * width > _MOST_CELLS:
        message = f'sheet "{name}" spans {height:,} rows by {width:,} columns, more than {_MOST_CELLS:,} cells'
        raise ProjectError(message, job.place(path), "delete stray cells far from the table, or save it as CSV")


def _refuse_lost_cells(job: Job, path: str, name: str, xml: bytes) -> None:
    """The reader gives NULL for an error such as #DIV/0!, and for a formula that was never computed."""
    if b't="e"' not in xml and b"</f>" not in xml:
        return
    for found in _LOST_CELL.finditer(xml):
        start = xml.rfind(b"<c ", 0, found.start())
        tag = xml[start : xml.find(b">", start)].decode(errors="replace")
        error = (found["error"] or b"").decode(errors="replace")
        if error in job.spec.nulls if error else 't="str"' in tag:
            continue
        cell = re.search(r'r="([A-Z]+(\d+))"', tag)
        where, place = f'cell {cell[1] if cell else ""} of sheet "{name}"', job.place(path, int(cell[2]) if cell else 0)
        if error:
            raise ProjectError(f"{where} holds {error}", place, "mend it, or " + job.setting(f'nulls = ["{error}"]'))
        raise ProjectError(f"{where} is a formula with no result", place, "open and save the workbook to compute it")


def _stage(job: Job, book: fastexcel.ExcelReader, name: str, cells: fastexcel.ExcelSheet) -> str:
    """Write the sheet as Parquet text columns c0, c1 and so on, a row for each of its rows."""
    token = uuid.uuid4().hex
    views = {"s": cells, "n": book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float")}
    if job.spec.decimal == ",":
        views["d"] = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="datetime")
    joined = " POSITIONAL JOIN ".join(
        f"{view}{token} AS {view}({', '.join(f'{view}{index}' for index in range(cells.width))})" for view in views
    )
    texts = ", ".join(f"{_cell_text(index, 'd' in views)} AS c{index}" for index in range(cells.width))
    staged = str(job.scratch / f"{token}.parquet")
    try:
        for view, sheet in views.items():
            job.connection.register(view + token, sheet)
        job.connection.execute(f"COPY (SELECT {texts} FROM {joined}) TO {quoting.string(staged)} (FORMAT parquet)")
    finally:
        for view in views:
            job.connection.unregister(view + token)
    return staged


def _cell_text(index: int, decimal_commas: bool) -> str:
    text, number = f"s{index}", f"n{index}"
    # As text, the reader rounds numbers to nine places, and spells a time or a duration as a day at Excel's epoch.
    exact = rf"""CASE
        WHEN try_cast({text} AS DOUBLE) <> {number} OR abs({number}) > 9e18 AND {text} = printf('%.0f', {number})
            THEN {number}::VARCHAR
        WHEN {text} LIKE '1899-12-31 __:__:__%' THEN {text}[12:]
        WHEN {text} LIKE '____-__-__ 00:00:00' THEN {text}[:10]
        WHEN regexp_full_match({text}, '1900-0[12]-\d\d [0-9:.]+')
            THEN (date_diff('hour', TIMESTAMP '1899-12-31', try_cast({text} AS TIMESTAMP)) || {text}[14:])
        ELSE nullif({text}, '') END"""
    if not decimal_commas:
        return exact
    # Only a true number also reads as a date, which tells 1.234 the number from 1.234 the text.
    return f"CASE WHEN d{index} IS NOT NULL AND {number} IS NOT NULL THEN replace({exact}, '.', ',') ELSE {exact} END"
