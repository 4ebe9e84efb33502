"""CSV and TSV. The dialect comes from the first lines, and DuckDB reads strictly: its own sniffer drops rows."""

from __future__ import annotations

import csv
import re
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

import duckdb

from forerun.errors import Place, ProjectError
from forerun.project.sources import layout, raw
from forerun.project.sources.layout import Row
from forerun.project.sources.listing import file_format
from forerun.project.sources.raw import Job, Raw, Scan
from forerun.sql import quoting

_LONGEST_LINE = 16 << 20
_CHUNK = 1 << 20
_TAIL = 1 << 14


def open_delimited(job: Job, path: str) -> Raw:
    """Work out the separator and header of `path`."""
    stated = job.spec.header if isinstance(job.spec.header, int) else 0
    with raw.open_text(job, path) as text:
        lines = list(islice(iter(partial(text.readline, _LONGEST_LINE), ""), layout.ROWS_LOOKED_AT + stated))
    if lines and "\0" in lines[0]:
        raise raw.wrong_encoding(job, path, 1)
    if lines and lines[0].startswith("```"):
        raise ProjectError("this file starts with a Markdown code fence", job.place(path, 1, lines[0]), "remove it")
    separator = job.spec.separator
    if lines and (announced := re.fullmatch(r'"?sep=(.)"?\n', lines[0])):
        separator, lines[0] = separator or announced[1], "\n"
    separator = separator or _separator(lines, "\t" if file_format(path) == "tsv" else ",")
    rows = list(_rows(lines, separator))
    columns, skip = layout.find_table(job, path, rows)

    readable = path if raw.is_utf8(job.spec) else _tidied(job, path, separator)
    quotes_padding, tail = _skim(job, readable, separator)
    if last := [row for row in _rows(tail.splitlines()[-layout.ROWS_LOOKED_AT :], separator) if row.filled]:
        whole = len(lines) < layout.ROWS_LOOKED_AT
        line = max(row.line for row in rows if row.filled) if whole else 0
        layout.refuse_totals(job, path, rows[skip:], Row(line, last[-1].cells))

    types = ", ".join(f"c{index}: 'VARCHAR'" for index in range(len(columns)))
    options = (
        f", auto_detect = false, header = false, skip = {skip}, delim = {quoting.string(separator)}, quote = '\"'"
        f", escape = '\"', allow_quoted_nulls = false, max_line_size = {_LONGEST_LINE}, buffer_size = {_LONGEST_LINE}"
        f", columns = {{{types}}}, "
    )
    trim = not quotes_padding if job.spec.trim is None else job.spec.trim
    width = len(columns)
    scan = Scan("read_csv", options, columns, layout.values(job, width), layout.data_rows(job, width), trim)

    locate = partial(_locate, job, path, separator, rows[skip - 1].line if skip else 0)

    def reading(source: str) -> Raw:
        def explain(error: duckdb.Error) -> Raw | ProjectError:
            if source == path and "unicode" not in str(error):
                return reading(_tidied(job, path, separator))
            return _explain(job, path, error)

        return Raw(source, scan._replace(options=options + raw.compression(source)), locate, explain, separator != ",")

    return reading(readable)


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " "), 1
    try:
        for cells in reader:
            yield Row(line, [cell.strip() for cell in cells])
            line = reader.line_num + 1
    except csv.Error:
        return  # A field too long for Python: the rows before it have to do.


def _separator(lines: list[str], usual: str) -> str:
    """The separator that splits the most lines into the same number of fields."""

    def evenness(separator: str) -> tuple[float, bool, int]:
        widths = [len(row.cells) for row in _rows(lines, separator) if row.filled]
        width, count = Counter(widths).most_common(1)[0] if widths else (1, 0)
        # Lists such as a|b in a file of one column split evenly too, but its header does not.
        if width == 1 or (separator != usual and width == 2 and widths[0] == 1 and count == len(widths) - 1):
            return 0, separator == usual, 1
        return count / len(widths), separator != "|", width

    others = [separator for separator in ",;\t|" if separator != usual and any(separator in line for line in lines)]
    return max([usual, *others], key=evenness) if others else usual


def _skim(job: Job, path: str, separator: str) -> tuple[bool, str]:
    """Whether the file puts quotes around padding, and so means it; and its last lines."""
    mark = re.escape(separator.encode())
    # Both find the same, but a search stops at each occurrence of its first byte.
    padded = {
        b'"': re.compile(b'"(?:(?<=[\n' + mark + b']") |(?<= ")[\r\n' + mark + b"])"),
        b" ": re.compile(b" (?:(?<=[\n" + mark + b']" )|"[\r\n' + mark + b"])"),
    }
    found, tail = False, b"\n"
    with raw.open_bytes(job, path) as stream:
        while chunk := stream.read(_CHUNK):
            if not found and b'"' in chunk:
                rarer = min(padded, key=chunk[-_TAIL:].count)
                found = bool(padded[rarer].search(tail[-2:] + chunk))
            tail = (tail + chunk[-_TAIL:])[-_TAIL:]
    return found or tail.endswith(b' "'), tail.decode(errors="replace")


def _tidied(job: Job, path: str, separator: str) -> str:
    """A UTF-8 copy with one kind of line end and nothing on its empty lines. Line numbers stay the same."""
    copy = job.scratch / f"{uuid.uuid4().hex}.csv"
    empty = re.compile(f"\n[ \t\x1a{re.escape(separator)}]+(?=\n)")
    with raw.open_text(job, path) as text, open(copy, "w", encoding="utf-8", newline="") as out:
        quoted = False
        while chunk := text.read(_CHUNK) + text.readline():
            pieces = f"\n{chunk}\n".split('"')
            pieces[quoted::2] = [empty.sub("\n", piece) for piece in pieces[quoted::2]]
            quoted ^= len(pieces) % 2 == 0
            out.write('"'.join(pieces)[1:-1])
    return str(copy)


def _locate(job: Job, path: str, separator: str, header: int, column: int, value: str) -> Place:
    with raw.open_text(job, path) as text:
        for number, line in enumerate(text, 1):
            if value in line and number > header:
                cells = next(_rows([line], separator), Row(0, [])).cells
                # A line with an odd quote is only a piece of its row, so its cells cannot be counted.
                if value in (cells[column : column + 1] if line.count('"') % 2 == 0 else line):
                    return job.place(path, number, line)
    return job.place(path)


def _explain(job: Job, path: str, error: duckdb.Error) -> ProjectError:
    text = str(error)
    record = int(found[1]) if (found := re.search(r"Error on Line: (\d+)", text)) else 0
    if "unicode" in text:
        return raw.wrong_encoding(job, path, record)
    excerpt = found[1] if (found := re.search(r"Original Line: \s*(.*)", text)) else ""
    # DuckDB counts rows, which fall behind lines where a value holds a line break.
    with raw.open_text(job, path) as lines:
        matching = (at for at, line in enumerate(lines, 1) if at >= record and line.strip() == excerpt.strip())
        place = job.place(path, next(matching, record) if record else 0, excerpt)
    if found := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text):
        message = (
            f"this row has {'more' if int(found[2]) > int(found[1]) else 'fewer'} fields than the header's {found[1]}"
        )
        hint = "mend the row, and quote values that hold the separator\nif forerun mistook the layout, "
        return ProjectError(message, place, hint + job.setting("separator or header (its line number)"))
    if "unterminated quote" in text:
        return ProjectError("a quote is not closed", place, 'close it; a quote inside a quoted value is written ""')
    if "line size" in text:
        return ProjectError(f"a row is longer than {_LONGEST_LINE >> 20} MB", place, "look for an unclosed quote")
    return ProjectError(f"cannot read this file: {raw.reason(error)}", place)
