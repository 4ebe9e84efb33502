"""The DuckDB type of a column of PostgreSQL's, and the expression that gives its values unchanged."""

from __future__ import annotations

from typing import NamedTuple

from forerun.engines.postgres.server import OWN_WORDS
from forerun.plan import types
from forerun.sql import quoting

_SAME = {
    "bool": types.BOOLEAN,
    "int2": "SMALLINT",
    "int4": types.INTEGER,
    "int8": types.BIGINT,
    "float4": "FLOAT",
    "float8": types.DOUBLE,
    "text": types.VARCHAR,
    "date": types.DATE,
    "time": "TIME",
    "timestamp": types.TIMESTAMP,
    "timestamptz": types.TIMESTAMPTZ,
    "interval": types.INTERVAL,
    "uuid": "UUID",
    "bytea": "BLOB",
}
_MOST_DIGITS = 38
# A type that followed the data would change the outputs' types from one run to the next.
_ANY_NUMERIC = (_MOST_DIGITS, 9)
_DECLARABLE_INTEGERS = {"SMALLINT": "int2", types.INTEGER: "int4", types.BIGINT: "int8"}


class Attribute(NamedTuple):
    """A column as the catalog has it, with domains resolved."""

    name: str
    number: int
    base: str
    """The built-in type of its values, or of its elements. Empty for an enum, a composite or an extension's type."""
    modifier: int
    dimensions: int
    """0 unless it is an array."""
    domain: bool
    loose: bool
    """Whether its collation takes different texts for equal."""


class Column(NamedTuple):
    name: str
    type: str
    value: str


def column(attribute: Attribute, table: str, declared: str | None = None) -> Column | None:
    """None if it cannot be read as the type declared. An index serves only a bare column, so casts are few."""
    name = quoting.name(attribute.name)
    what = f"column {name} of {table}"
    own = _array(attribute, name, what) if attribute.dimensions else _scalar(attribute, name, what)
    if declared in (None, own[0]):
        return Column(attribute.name, *own)
    if declared == types.VARCHAR:
        return Column(attribute.name, declared, f"{name}::text")
    if attribute.dimensions or attribute.base not in ("numeric", "money", "int2", "int4", "int8"):
        return None
    assert declared
    number = f"{name}::numeric"
    if declared == types.DOUBLE:
        return Column(attribute.name, declared, f"{number}::float8")
    if digits := types.decimal(declared):
        return Column(attribute.name, declared, _fitted(number, *digits, what))
    if integer := _DECLARABLE_INTEGERS.get(declared):
        return Column(attribute.name, declared, f"{_fitted(number, _MOST_DIGITS, 0, what)}::{integer}")
    return None


def _scalar(attribute: Attribute, name: str, what: str) -> tuple[str, str]:
    base = attribute.base
    if base == "money" or (base == "numeric" and attribute.modifier < 0):
        return "DECIMAL({},{})".format(*_ANY_NUMERIC), _fitted(f"{name}::numeric", *_ANY_NUMERIC, what)
    type, there = _plain(attribute)
    value = name if base == there and not attribute.domain else f"{name}::{there}"
    return type, value + ' COLLATE "C"' * attribute.loose


def _plain(attribute: Attribute) -> tuple[str, str]:
    """Text is the type of whatever DuckDB has no type for. The cast drops the padding of a char(n)."""
    if attribute.base in _SAME:
        return _SAME[attribute.base], attribute.base
    if attribute.base == "oid":
        return types.BIGINT, "int8"
    if attribute.base == "numeric" and attribute.modifier >= 0:
        packed = attribute.modifier - 4
        precision, scale = packed >> 16, ((packed & 0x7FF) ^ 1024) - 1024  # the scale can be negative, or the larger
        width = max(precision - min(scale, 0), scale)
        if width <= _MOST_DIGITS:
            return f"DECIMAL({width},{max(scale, 0)})", "numeric"
    return types.VARCHAR, "text"


def _array(attribute: Attribute, name: str, what: str) -> tuple[str, str]:
    """The driver flattens an array and forgets where it starts, and PostgreSQL enforces no declared shape."""
    if attribute.dimensions > 1:
        return types.VARCHAR, f"{name}::text"
    type, there = _plain(attribute)
    odd = f"array_ndims({name}) > 1 OR array_lower({name}, 1) <> 1"
    complaint = f"{what} holds an array that has several dimensions or does not start at 1: read it as varchar"
    return (
        f"{type}[]",
        f"CASE WHEN {odd} THEN ARRAY[{_raising(complaint, name)}]::text[]::{there}[] ELSE {name}::{there}[] END",
    )


def _fitted(number: str, width: int, scale: int, what: str) -> str:
    fits = f"abs({number}) < 1e{width - scale} AND min_scale({number}) <= {scale}"
    complaint = (
        f"{what} holds a number that does not fit DECIMAL({width},{scale}): declare another type, such as double"
    )
    return f"(CASE WHEN NOT ({fits}) THEN {_raising(complaint, number)} ELSE {number} END)::numeric({width},{scale})"


def _raising(complaint: str, value: str) -> str:
    """Plain SQL has no RAISE, but a failed cast quotes its text. With `value` in it, the planner does not fold it."""
    return f"({quoting.string(OWN_WORDS + complaint)} || left({value}::text, 0))::int"
