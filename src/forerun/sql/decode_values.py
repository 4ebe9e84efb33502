"""Types and constants of DuckDB's serialized plan."""

from __future__ import annotations

from collections.abc import Set
from datetime import datetime, timedelta
from functools import cache
from typing import Any

import duckdb

from forerun.plan import types
from forerun.plan.expressions import Call, Expr, Literal
from forerun.sql import quoting

Json = dict[str, Any]
NO_INDEX = 2**64 - 1

_PLAIN = {
    *types.INTEGERS,
    *types.FLOATS,
    *(types.BOOLEAN, types.VARCHAR, types.DATE, types.TIMESTAMP, types.TIMESTAMPTZ, types.INTERVAL),
    *("TIME", "TIME WITH TIME ZONE", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS", "BLOB", "UUID"),
}
_EPOCH = datetime(1970, 1, 1)


class Unsupported(Exception):
    """The bound plan holds something that a node cannot stand for."""


def only_known(item: Json, known: Set[str]) -> None:
    """Refuses a key that the decoder does not read, unless it is at its default."""
    if not item.keys() <= known:
        for key in item.keys() - known:
            if item[key] not in (None, "", [], {}, False, NO_INDEX):
                raise Unsupported(f"the field {key} of {item.get('type', 'an operator')}")


@cache
def _as_duckdb_spells(type: str) -> str:
    return str(duckdb.sqltype(type))


def decode_type(type: Json) -> str:
    name: str = type["id"]
    info = type.get("type_info")
    if info is None and name in _PLAIN:
        return name
    if name == "NULL":
        return '"NULL"'
    if info is None:
        raise Unsupported(f"the type {name}")
    if name == "VARCHAR" and info.get("alias") == "JSON":
        return "JSON"
    only_known(info, {"type", "width", "scale", "child_type", "child_types"})
    if name == "DECIMAL":
        return f"DECIMAL({info['width']},{info.get('scale', 0)})"
    if name == "LIST":
        return decode_type(info["child_type"]) + "[]"
    if name == "STRUCT":
        fields = [f"{quoting.name(field['first'])} {decode_type(field['second'])}" for field in info["child_types"]]
        return _as_duckdb_spells(f"STRUCT({', '.join(fields)})")
    if name == "VARCHAR":
        return name
    raise Unsupported(f"the type {name}")


def _integer(value: int | Json) -> int:
    return value if isinstance(value, int) else int(value.get("upper", 0) * 2**64 + value.get("lower", 0))


def decode_value(item: Json, type: str | None = None) -> Expr:
    type = type or decode_type(item["type"])
    if item["is_null"]:
        return Literal(type, None)
    value = item["value"]
    if type == types.VARCHAR:
        return Literal(type, value)
    if type in types.INTEGERS:
        return Literal(type, str(_integer(value)))
    if type == types.BOOLEAN or type in types.FLOATS:
        return Literal(type, repr(value).lower())
    if digits := types.decimal(type):
        whole, fraction = divmod(abs(_integer(value)), 10 ** digits[1])
        return Literal(type, "-" * (_integer(value) < 0) + str(whole) + f".{fraction:0{digits[1]}}" * bool(digits[1]))
    if type == types.DATE:
        return Literal(type, (_EPOCH + timedelta(days=value)).date().isoformat())
    if type in (types.TIMESTAMP, types.TIMESTAMPTZ):
        return Literal(type, f"{_EPOCH + timedelta(microseconds=value)}{'+00' * (type == types.TIMESTAMPTZ)}")
    if type == types.INTERVAL:
        units = {"months": value.get("months"), "days": value.get("days"), "microseconds": value.get("micros")}
        return Literal(type, " ".join(f"{count} {unit}" for unit, count in units.items() if count) or "0 days")
    if type.endswith("[]"):
        items = tuple(decode_value(child, type[:-2]) for child in value.get("children", ()))
        return Call(type, "list_value", items) if items else Literal(type, "[]")
    raise Unsupported(f"a constant of type {type}")
