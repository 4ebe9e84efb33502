"""JSON and JSON Lines. DuckDB finds the structure; the types of the values in it are inferred as for any text."""

from __future__ import annotations

import re
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import duckdb
from duckdb.sqltypes import DuckDBPyType

from forerun import limits
from forerun.errors import Place, ProjectError
from forerun.plan.names import folded
from forerun.project.sources import kinds, layout, raw, readings, widening
from forerun.project.sources.kinds import Kind
from forerun.project.sources.listing import file_format
from forerun.project.sources.raw import Job, Raw, RawColumn, Scan
from forerun.sql import quoting

_LARGEST_OBJECT = 64 << 20
_USUAL_OBJECT = 4 << 20
_STRINGS = ("VARCHAR", "DATE", "TIME", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE")
_SCALARS = (*_STRINGS, "BIGINT", "DOUBLE", "BOOLEAN", widening.UNKNOWN)
# Inside a nested value, DuckDB may choose these at the cost of digits or of the order of a date; and it gives JSON
# for a list that is always empty, which must not keep another file from giving it a type.
_DOUBTED = ("DOUBLE", "DATE", "TIME", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE", "JSON")


def open_records(job: Job, path: str) -> Raw:
    """Work out the columns of `path`."""
    with raw.open_bytes(job, path) as stream:
        start = stream.read(3)
        while path.lower().endswith(".gz") and stream.read(1 << 20):
            pass  # DuckDB reads a cut-off archive up to the cut; Python checks its end.
    readable = path if raw.is_utf8(job.spec) and start.isascii() else _as_utf8(job, path)
    options = f", records = true, case_insensitive_keys = true, {raw.compression(readable)}"
    options += f", maximum_object_size = {_LARGEST_OBJECT}, format = 'auto'"
    try:
        found = _structure(job, path, readable, options)
        limits.check_columns(len(found), "this file", job.place(path))
        columns = tuple(_column(job, readable, options, name, type_) for name, type_ in found)
    except (duckdb.InvalidInputException, duckdb.BinderException) as error:
        raise _explain(job, path, error) from None
    texts = layout.values(job, len(columns))
    values = tuple(f"c{index}" if column.type else texts[index] for index, column in enumerate(columns))
    options += _read_as({column.name: column.type or "VARCHAR" for column in columns})
    scan = Scan("read_json", options, columns, values, trim=bool(job.spec.trim))
    roomy = Raw(readable, scan, partial(_locate, job, path, columns), partial(_explain, job, path))
    if file_format(path) != "jsonl":
        return roomy
    # Threads take whole buffers, of twice this size. A file with a longer line fails, and is read again.
    divided = options.replace(f"size = {_LARGEST_OBJECT}", f"size = {_USUAL_OBJECT}", 1)
    return replace(roomy, scan=scan._replace(options=divided), explain=lambda _: roomy)


def _as_utf8(job: Job, path: str) -> str:
    copy = job.scratch / f"{uuid.uuid4().hex}.{file_format(path)}"
    with raw.open_text(job, path) as text, open(copy, "w", encoding="utf-8") as out:
        shutil.copyfileobj(text, out)
    return str(copy)


def _read_as(types: dict[str, str]) -> str:
    return f", columns = {{{', '.join(f'{quoting.string(n)}: {quoting.string(t)}' for n, t in types.items())}}}"


def _structure(job: Job, path: str, readable: str, options: str) -> list[tuple[str, str]]:
    with raw.open_text(job, path) as text:
        if re.fullmatch(r"\s*(\[\s*\]\s*)?", text.read(64)) and not text.read(1):
            return []
    describe = f"DESCRIBE FROM read_json({raw.file_list([readable])}, hive_partitioning = false, sample_size = -1"
    describe += f"{options}, field_appearance_threshold = 0"
    try:
        rows = job.connection.execute(describe + ")").fetchall()
    except duckdb.BinderException:
        # Records with very many keys look like a map to DuckDB.
        rows = job.connection.execute(describe + ", map_inference_threshold = -1)").fetchall()
    if any("\0" in name + type_ for name, type_, *_ in rows):
        raise ProjectError("a key in this file holds the character \\u0000", job.place(path), "rename the key")
    return [(name, type_) for name, type_, *_ in rows]


def _column(job: Job, path: str, options: str, name: str, type_: str) -> RawColumn:
    parsed, declared = job.connection.sqltype(type_), job.declared.get(folded(name))
    if declared == "JSON":
        return RawColumn(name, declared)
    if type_ in _SCALARS or declared == "VARCHAR" or (declared and not widening.members(parsed)):
        return RawColumn(name, quoted=type_ in _STRINGS and not declared)
    leaves = list(_leaves(parsed, "[value]")) if widening.members(parsed) else []
    if not leaves:
        return RawColumn(name, type_)
    as_text = _retyped(parsed, iter(["VARCHAR"] * len(leaves)))
    texts = " || ".join(f"list_transform({leaf}, lambda text: ({at}, text))" for at, (leaf, _) in enumerate(leaves))
    reader = f"read_json({raw.file_list([path])}, hive_partitioning = false{options}{_read_as({name: as_text})})"
    seen = dict(
        job.connection.execute(f"""
            SELECT leaf, bit_or({kinds.classify("text", None)})
            FROM (SELECT pair[1] AS leaf, pair[2] AS text FROM (SELECT unnest({texts}) AS pair FROM {reader} t(value)))
            GROUP BY leaf""").fetchall()
    )
    types = (_leaf_type(was, Kind(seen.get(at, 0))) for at, (_, was) in enumerate(leaves))
    return RawColumn(name, str(job.connection.sqltype(_retyped(parsed, types))))


def _leaf_type(was: str, seen: Kind) -> str:
    if was == "JSON":
        return was if seen else widening.UNKNOWN
    return "VARCHAR" if seen & kinds.NOT_ISO else readings.infer(seen)


def _leaves(type_: DuckDBPyType, items: str) -> Iterator[tuple[str, str]]:
    """Each doubted type inside `type_`, after SQL for a list of its values, given a list of `items` of `type_`."""
    if str(type_) in _DOUBTED:
        yield items, str(type_)
    for name, child in widening.members(type_):
        if type_.id == "struct":
            inner = f"list_transform({items}, lambda item: struct_extract(item, {quoting.string(name)}))"
        elif type_.id == "map":
            inner = f"flatten(list_transform({items}, lambda item: map_{name}s(item)))"
        else:
            inner = f"flatten({items})"
        yield from _leaves(child, inner)


def _retyped(type_: DuckDBPyType, leaves: Iterator[str]) -> str:
    """`type_` with each doubted type inside it replaced by the next of `leaves`."""
    if inside := widening.members(type_):
        return widening.nested(type_.id, [(name, _retyped(child, leaves)) for name, child in inside])
    return next(leaves) if str(type_) in _DOUBTED else str(type_)


def _locate(job: Job, path: str, columns: tuple[RawColumn, ...], column: int, value: str) -> Place:
    pair = re.compile(rf'"{re.escape(columns[column].name)}"\s*:\s*"?\s*{re.escape(value)}(?![\w.])', re.IGNORECASE)
    with raw.open_text(job, path) as text:
        for number, line in enumerate(text, 1):
            if found := pair.search(line):
                place = job.place(path, number, line)
                return place._replace(column=found.end() - len(value) + 1, width=len(value))
    return job.place(path)


def _explain(job: Job, path: str, error: duckdb.Error) -> ProjectError:
    text = raw.reason(error)
    if "UTF-8" in text:
        return raw.wrong_encoding(job, path)
    if "maximum_object_size" in text:
        hint = "write the rows as JSON Lines, or as one array at the top of the file"
        return ProjectError(f"a JSON object is larger than {_LARGEST_OBJECT >> 20} MB", job.place(path), hint)
    if found := re.search(r"recursion depth of (\d+)", text):
        return ProjectError(f"this JSON is nested more than {found[1]} deep", job.place(path))
    if broken := _syntax_error(job, path):
        return broken
    if "duplicate key" in text:
        message = f"an object has the key {text.rpartition('duplicate key ')[2]} twice"
        return ProjectError(message, job.place(path), "rename one: keys that differ only in letter case are the same")
    hint = "forerun reads one object a line, or one array of objects; a key may not be empty"
    return ProjectError("this file does not hold rows as JSON objects", job.place(path), f"{hint}\n{text}")


def _syntax_error(job: Job, path: str) -> ProjectError | None:
    """Python's parser knows the line and column, where DuckDB gives a record number that may be off."""
    import json

    with raw.open_text(job, path) as stream:
        pieces = stream if file_format(path) == "jsonl" else [stream.read(_LARGEST_OBJECT)]
        for before, piece in enumerate(pieces):
            try:
                if piece.strip():
                    json.loads(piece.rstrip())
            except json.JSONDecodeError as error:
                place = Place.within(job.place(path).path, piece, error.pos)
                return ProjectError(f"this is not valid JSON: {error.msg}", place._replace(line=before + place.line))
            except RecursionError:
                return ProjectError("this JSON is nested too deeply", job.place(path, before + 1))
    return None
