"""DuckDB types, spelled as DESCRIBE prints them: checking declared ones, and finding one that holds two others."""

from __future__ import annotations

import re
from functools import cache

import duckdb
from duckdb.sqltypes import DuckDBPyType

from forerun.errors import Place, ProjectError
from forerun.plan.names import folded
from forerun.sql import quoting

UNKNOWN = '"NULL"'

_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_RANGES = {name: (-(2 ** (bits - 1)), 2 ** (bits - 1)) for name, bits in _BITS.items()}
_RANGES |= {f"U{name}": (0, 2**bits) for name, bits in _BITS.items()}
_DATES = ("DATE", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP", "TIMESTAMP_NS", "TIMESTAMP WITH TIME ZONE")
_WIDEST_DECIMAL = 38


def declared(connection: duckdb.DuckDBPyConnection, source: str, column: str, text: str) -> str:
    """The type that the user's `text` names, in DuckDB's own spelling and so safe to put in SQL."""
    try:
        return str(connection.sqltype(text))
    except duckdb.Error:
        message = f'source "{source}" declares column "{column}" as "{text}", which is not a type'
        hint = "use a DuckDB type, such as varchar, bigint, double, decimal(18, 2), boolean, date or timestamp"
        raise ProjectError(message, Place("forerun.toml"), hint) from None


def scale(type_: str) -> int | None:
    """The digits that an exact number type keeps after the point; None for any other type."""
    digits = _digits(type_)
    return digits[1] if digits else None


def is_number(type_: str) -> bool:
    """Whether `type_` is an integer, a decimal or a float."""
    return type_ in ("FLOAT", "DOUBLE") or scale(type_) is not None


def is_date(type_: str) -> bool:
    """Whether `type_` is a date or a timestamp."""
    return type_ in _DATES


def storable(type_: str) -> str:
    """The type under which Parquet gives values of `type_` back whole: it turns HUGEINT into DOUBLE, for one."""
    return "VARCHAR" if re.search("HUGEINT|INTERVAL|BIGNUM|BIT|TIME WITH", type_) else type_


def members(type_: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    """The names and types inside a struct, list or map; nothing for any other type."""
    if type_.id not in ("struct", "list", "map"):
        return []
    return [(name, child) for name, child in type_.children if isinstance(child, DuckDBPyType)]


def nested(kind: str, inside: list[tuple[str, str]]) -> str:
    """The struct, list or map with these members."""
    if kind == "struct":
        return f"STRUCT({', '.join(f'{quoting.name(name)} {type_}' for name, type_ in inside)})"
    return f"{inside[0][1]}[]" if kind == "list" else f"MAP({inside[0][1]}, {inside[1][1]})"


def filled_in(connection: duckdb.DuckDBPyConnection, type_: str) -> str:
    """`type_` with JSON for each member that no file has a value of, as DuckDB has it for an empty list."""
    if UNKNOWN not in type_:
        return type_
    parsed = connection.sqltype(type_)
    inside = [(name, filled_in(connection, str(child))) for name, child in members(parsed)]
    return str(connection.sqltype(nested(parsed.id, inside))) if inside else "JSON" if type_ == UNKNOWN else type_


def widen(connection: duckdb.DuckDBPyConnection, left: str, right: str) -> str:
    """A type for the values of both. Where that holds only for most values, as with DOUBLE, the caller checks them."""
    if left == right or right == UNKNOWN:
        return left
    if left == UNKNOWN:
        return right
    if is_number(left) and is_number(right):
        return _widen_numbers(left, right)
    if is_date(left) and is_date(right):
        return max(left, right, key=_DATES.index)
    first, second = connection.sqltype(left), connection.sqltype(right)
    if first.id == second.id and members(first):
        inside = {folded(name): (name, str(child)) for name, child in members(first)}
        for name, child in members(second):
            spelling, known = inside.get(folded(name), (name, UNKNOWN))
            inside[folded(name)] = spelling, widen(connection, known, str(child))
        return str(connection.sqltype(nested(first.id, list(inside.values()))))
    return "JSON" if "JSON" in (left, right) or members(first) or members(second) else "VARCHAR"


def cast(connection: duckdb.DuckDBPyConnection, value: str, have: str, want: str) -> str:
    """SQL for `value`, of type `have`, as `want`."""
    if have == want:
        return value
    first, second = connection.sqltype(have), connection.sqltype(want)
    if want == "JSON":
        return f"to_json({value})"
    # Nested values are rebuilt: DuckDB refuses to cast between structs that share no member.
    if first.id == second.id == "list":
        item = cast(connection, "item", str(members(first)[0][1]), str(members(second)[0][1]))
        return f"list_transform({value}, lambda item: {item})"
    if first.id == second.id == "struct":
        present = {folded(name): str(child) for name, child in members(first)}
        fields = []
        for name, child in members(second):
            field = f"struct_extract({value}, {quoting.string(name)})" if folded(name) in present else "NULL"
            fields.append(
                f"{quoting.name(name)} := {cast(connection, field, present.get(folded(name), UNKNOWN), str(child))}"
            )
        return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({', '.join(fields)}) END"
    return f"CAST({value} AS {want})"


@cache
def _digits(type_: str) -> tuple[int, int] | None:
    """Digits before and after the point."""
    if type_ in _RANGES:
        return len(str(_RANGES[type_][1])), 0
    match = re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", type_)
    return (int(match[1]) - int(match[2]), int(match[2])) if match else None


def _widen_numbers(left: str, right: str) -> str:
    if left in _RANGES and right in _RANGES:
        low, high = min(_RANGES[left][0], _RANGES[right][0]), max(_RANGES[left][1], _RANGES[right][1])
        fitting = (name for name, (least, most) in _RANGES.items() if least <= low and high <= most)
        return min(fitting, key=lambda name: _RANGES[name][1] - _RANGES[name][0], default="HUGEINT")
    first, second = _digits(left), _digits(right)
    if not first or not second:
        return "DOUBLE"
    before, after = map(max, first, second)
    return f"DECIMAL({min(before + after, _WIDEST_DECIMAL)},{after})"
