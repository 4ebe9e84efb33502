"""The `columns` of a source on another engine, as SQL that refuses a value which its declared type would change."""

from __future__ import annotations

from forerun.plan.names import folded
from forerun.plan.types import VARCHAR
from forerun.project.members import Source
from forerun.project.sources.readings import Reading, convert_declared
from forerun.sql import quoting


def as_declared(source: Source, column: str, have: str, want: str) -> str:
    """`column` has the type `have`."""
    value = quoting.name(column)
    typed = f"CAST({value} AS {want})"
    if want == VARCHAR or folded(column) not in map(folded, source.spec.columns):
        return typed
    if have == VARCHAR:
        typed = convert_declared(value, Reading(want), source.spec)
        changes = f"{value} IS NOT NULL AND ({typed}) IS NULL"
    else:
        changes = f"CAST({typed} AS {have}) != {value}"
    complaint = f'a value in column "{column}" of source {source.name} does not fit its declared type {want}'
    return f"CASE WHEN {changes} THEN error({quoting.string(complaint)}) ELSE {typed} END"
