"""How values of each type travel, around what the driver would change."""

from __future__ import annotations

from typing import NamedTuple

from forerun.engines.postgres.dialect import PostgresDialect
from forerun.engines.postgres.server import OWN_WORDS
from forerun.plan import types

# PostgreSQL counts from the year 2000, and its infinities are the extreme integers.
_EPOCH_DAYS = 10_957
_EPOCH_MICROSECONDS = _EPOCH_DAYS * 86_400 * 10**6
_FIRST_MICROSECOND = -210_866_803_200_000_000
_TIMESTAMPS = (types.TIMESTAMP, types.TIMESTAMPTZ)
_STORED_AS = {
    "UTINYINT": "SMALLINT",
    "USMALLINT": types.INTEGER,
    "UINTEGER": types.BIGINT,
    "UBIGINT": "DECIMAL(20,0)",
    "TIMESTAMP_S": types.TIMESTAMP,
    "TIMESTAMP_MS": types.TIMESTAMP,
}
_ONLY_AS_TEXT = {
    types.INTERVAL: "interval",
    "JSON": "json",
    "TIME WITH TIME ZONE": "timetz",
    "UHUGEINT": "numeric",
    "BIGNUM": "numeric",
    "BIT": "varbit",
}


class Sending(NamedTuple):
    """A column on its way to PostgreSQL."""

    type: str
    """Its type there."""
    text: str
    """A DuckDB expression for the text that PostgreSQL reads as the value."""
    binary: str = ""
    """One that the driver writes in the binary form of `type`, if there is one."""


def leaving(value: str, type: str) -> str:
    """What PostgreSQL selects. It prints a numeric twice as fast as the driver does."""
    element = type.removesuffix("[]")
    there = PostgresDialect().type_name(element) or _ONLY_AS_TEXT[element]
    return f"{value}::{'text' if there.startswith('numeric') else there}{type.removeprefix(element)}"


def arriving(value: str, type: str) -> str:
    """What DuckDB makes of `leaving`. The driver adds its epoch to the infinities too, which wraps them around."""
    if type.endswith("[]"):
        return f"list_transform({value}, lambda v: {arriving('v', type[:-2])})::{type}"
    if type == types.DATE:
        lowest = -(2**31) + _EPOCH_DAYS
        return (
            f"CASE {value} - DATE '1970-01-01' WHEN {lowest - 1} THEN DATE 'infinity' "
            f"WHEN {lowest} THEN DATE '-infinity' ELSE {value} END"
        )
    if type in _TIMESTAMPS:
        lowest, count = -(2**63) + _EPOCH_MICROSECONDS, f"epoch_us({value})"
        return (
            f"CASE WHEN {value} IS NULL OR {count} >= {_FIRST_MICROSECOND} THEN {value} "
            f"WHEN {count} = {lowest - 1} THEN 'infinity'::{type} WHEN {count} = {lowest} THEN '-infinity'::{type} "
            f"ELSE error('{OWN_WORDS}a timestamp is later than DuckDB can hold') END"
        )
    if types.decimal(type):
        complaint = f"{OWN_WORDS}a numeric column holds NaN, which {type} cannot: declare it double, or filter it out"
        return f"CASE WHEN {value} = 'NaN' THEN error('{complaint}') ELSE {value}::{type} END"
    return f"{value}::{type}"


def sending(value: str, type: str) -> Sending | None:
    """None where PostgreSQL has no type for it. A target can have more types than a plan there can."""
    if type.endswith("]"):
        element = type.rpartition("[")[0]
        inner = None if _is_nested(element) else sending("v", element)
        if inner:
            return Sending(f"{inner.type}[]", array_text(f"list_transform({value}, lambda v: {inner.text})"))
    if _is_nested(type):
        return Sending("jsonb", f"to_json({value})::VARCHAR")
    if stored := _STORED_AS.get(type, types.VARCHAR if type.startswith("ENUM(") else None):
        return sending(f"{value}::{stored}", stored)
    if type in _ONLY_AS_TEXT:
        return Sending(_ONLY_AS_TEXT[type], f"{value}::VARCHAR")
    there = PostgresDialect().type_name(type)
    return Sending(there, _text(value, type), _binary(value, type)) if there else None


def array_text(texts: str) -> str:
    """A DuckDB expression for the literal of an array, given one for a list of texts."""
    quoted = r"""coalesce('"' || replace(replace(t, '\', '\\'), '"', '\"') || '"', 'NULL')"""
    return f"'{{' || array_to_string(list_transform({texts}, lambda t: {quoted}), ',') || '}}'"


def _is_nested(type: str) -> bool:
    return type.endswith("]") or type.startswith(("STRUCT(", "MAP(", "UNION("))


def _text(value: str, type: str) -> str:
    if type == "BLOB":
        return rf"'\x' || hex({value})"
    if type not in (types.DATE, *_TIMESTAMPS):
        return f"{value}::VARCHAR"
    finite = f"{value}::VARCHAR"
    if type == types.TIMESTAMPTZ:  # in a named zone, DuckDB prints old dates in the Julian calendar
        finite = f"make_timestamp(epoch_us({value}))::VARCHAR || '+00'"
    era_last = rf"regexp_replace({finite}, ' \(BC\)(.*)', '\1 BC')"
    return f"CASE WHEN isfinite({value}) THEN {era_last} ELSE {value}::VARCHAR END"


def _binary(value: str, type: str) -> str:
    if type == "UUID":
        return f"unhex(replace({value}::VARCHAR, '-', ''))"
    if type == types.DATE:
        return _counted(value, type, f"{value} - DATE '2000-01-01'", types.INTEGER)
    if type in _TIMESTAMPS:
        return _counted(value, type, f"epoch_us({value}) - {_EPOCH_MICROSECONDS}", types.BIGINT)
    return f"{value}::{type}"


def _counted(value: str, type: str, count: str, integer: str) -> str:
    extremes = types.INTEGERS[integer]
    return (
        f"(CASE WHEN {value} = 'infinity'::{type} THEN {extremes[-1]} "
        f"WHEN {value} = '-infinity'::{type} THEN {extremes[0]} ELSE {count} END)::{integer}"
    )
