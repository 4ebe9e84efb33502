"""One schema for all the files of a source, and how each file is read under it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import or_

from forerun.errors import Place, ProjectError, did_you_mean
from forerun.plan.names import folded
from forerun.plan.types import FLOATS, has_floats
from forerun.project.sources import folders, kinds, parsing, readings, widening
from forerun.project.sources.kinds import NONE, Kind
from forerun.project.sources.manifest import Access, Shape
from forerun.project.sources.parsing import Draft
from forerun.project.sources.raw import Job
from forerun.project.sources.readings import Reading, Unclear
from forerun.sql import quoting

_KEPT_BY_PARQUET = ("VARCHAR", "BIGINT", "INTEGER", "DOUBLE", "BOOLEAN", "DATE", "TIME", "TIMESTAMP")


@dataclass
class Unified:
    """What the files together say of one column."""

    name: str
    wanted: bool = False  # a column with neither a name nor a value is only a stray separator
    kinds: Kind = NONE
    types: list[str] = field(default_factory=list)
    fallback: str = "VARCHAR"  # for a column that has no value anywhere
    type: str = ""
    text_type: str = ""  # what its text is parsed as, on the way to `type`


def unify(job: Job, drafts: Sequence[Draft], keys: Sequence[dict[str, str | None]]) -> dict[str, Unified]:
    """The source's columns by name in lower case, in order of first appearance, and then its folder keys."""
    columns: dict[str, Unified] = {}
    for shape, filled in dict.fromkeys((draft.shape.columns, draft.rows > 0) for draft in drafts):
        for column in shape:
            unified = columns.setdefault(folded(column.name), Unified(column.name))
            unified.wanted |= column.named or column.kinds > Kind.BLANK
            unified.kinds |= column.kinds
            if column.type and filled:
                unified.types.append(column.type)
            elif column.type and column.type != widening.UNKNOWN:
                unified.fallback = column.type
    _add_folder_keys(job, columns, drafts, keys)
    columns = {key: column for key, column in columns.items() if column.wanted}
    if not columns:
        columns = {folded(name): Unified(name) for name in job.spec.columns}
    if not columns:
        hint = job.setting("columns") + " to read it as an empty table"
        raise ProjectError(
            f'source "{job.name}" has no rows to take columns from', job.place(drafts[0].file.path), hint
        )
    for name in job.spec.columns:
        if folded(name) not in columns:
            names = [column.name for column in columns.values()]
            message = f'source "{job.name}" declares column "{name}", which none of its files has'
            raise ProjectError(
                message, Place("forerun.toml"), did_you_mean(name, names) or f"it has: {', '.join(names)}"
            )
    for unified in columns.values():
        _settle_type(job, unified)
    return columns


def plan(job: Job, columns: dict[str, Unified], draft: Draft) -> tuple[Reading | None, ...]:
    """How to read each text column of a file."""
    shape, chosen = draft.shape, list[Reading | None]()
    # The decimal mark is a habit of the whole file, so one column can speak for another.
    numbers = (Kind(each.kinds) for each in shape.columns if not each.kinds & Kind.TEXT)
    marks = reduce(or_, numbers, NONE) & (Kind.POINT | Kind.COMMA | Kind.COMMA_GROUPS)
    for index, column in enumerate(shape.columns):
        unified = columns.get(folded(column.name))
        if column.type or not unified:
            chosen.append(None if column.type else Reading("VARCHAR"))
            continue
        everywhere = unified.kinds & ~kinds.NUMBERS | marks if marks else unified.kinds
        try:
            chosen.append(
                readings.choose(unified.text_type, Kind(column.kinds), everywhere, shape.commas_expected, job.spec)
            )
        except Unclear as unclear:
            raise _unclear(job, draft, index, unclear) from None
    return tuple(chosen)


def stored(shape: Shape, in_place: bool) -> list[tuple[str, str, str]]:
    """For each column of a file that may hold values: its name, and its name and type in Parquet."""
    if in_place:
        return [(column.name, column.name, column.type) for column in shape.columns]
    pairs = enumerate(zip(shape.columns, shape.readings, strict=False))
    return [(column.name, f"c{at}", reading.type if reading else column.type) for at, (column, reading) in pairs]


def access(job: Job, columns: dict[str, Unified], shape: Shape, in_place: bool) -> Access:
    """How to get the source's columns from a file's Parquet."""
    types, values = {}, {}
    for name, inner, type_ in stored(shape, in_place):
        if column := columns.get(folded(name)):
            value = f"part.{quoting.name(inner)}"
            if not in_place and type_ not in _KEPT_BY_PARQUET:
                value = f"CAST({value} AS {type_})"
            if shape.hides_nan and has_floats(type_):  # DuckDB would give the bound that it assumes, NaN, as `max`
                value = f"nextafter({value}, {value})" if type_ in FLOATS else f"list_reverse([{value}])[1]"
            types[folded(name)] = type_
            values[folded(name)] = widening.cast(job.connection, value, type_, column.type)
    return Access(tuple(types.get(key, "") for key in columns), tuple(map(values.get, columns)))


def _settle_type(job: Job, column: Unified) -> None:
    declared = job.declared.get(folded(column.name))
    inferred = [readings.infer(column.kinds)] if column.kinds & ~Kind.BLANK else []
    widest = reduce(partial(widening.widen, job.connection), inferred + column.types, widening.UNKNOWN)
    column.type = declared or (
        column.fallback if widest == widening.UNKNOWN else widening.filled_in(job.connection, widest)
    )
    column.text_type = column.type if declared or column.type == "VARCHAR" or not inferred else inferred[0]


def _add_folder_keys(
    job: Job, columns: dict[str, Unified], drafts: Sequence[Draft], keys: Sequence[dict[str, str | None]]
) -> None:
    found: dict[str, tuple[str, dict[str, str]]] = {}
    for draft, own in zip(drafts, keys, strict=True):
        for key, value in own.items():
            # A column in the file itself comes before its folder's name.
            if folded(key) not in columns or all(folded(each.name) != folded(key) for each in draft.shape.columns):
                paths = found.setdefault(folded(key), (key, {}))[1]
                if value is not None:
                    paths[value] = draft.file.path
    for lower, (key, paths) in sorted(found.items()):
        column = columns.setdefault(lower, Unified(key, wanted=True))
        if paths:
            column.types.append(folders.key_type(job, key, paths))


def _unclear(job: Job, draft: Draft, index: int, unclear: Unclear) -> ProjectError:
    name = draft.shape.columns[index].name
    test = f"({kinds.classify('text', job.spec.date_format)}) & {unclear.kinds:d} > 0"
    value = parsing.first_value(job, draft, index, test) or ""
    hint = job.setting(unclear.fix) if unclear.fix else "spell them all one way"
    hint += f'\nor keep the text as it is, with columns = {{ "{name}" = "varchar" }}'
    return ProjectError(f'"{value}" in column "{name}" {unclear.problem}', draft.opened(job).locate(index, value), hint)
