"""Column types, spelled as DuckDB prints them."""

import re
from collections.abc import Mapping

BOOLEAN = "BOOLEAN"
INTEGER = "INTEGER"
BIGINT = "BIGINT"
HUGEINT = "HUGEINT"
DOUBLE = "DOUBLE"
VARCHAR = "VARCHAR"
DATE = "DATE"
TIMESTAMP = "TIMESTAMP"
TIMESTAMPTZ = "TIMESTAMP WITH TIME ZONE"
INTERVAL = "INTERVAL"

FLOATS = frozenset({"FLOAT", DOUBLE})
_BITS = {"TINYINT": 8, "SMALLINT": 16, INTEGER: 32, BIGINT: 64, HUGEINT: 128}
INTEGERS = {name: range(-(2 ** (bits - 1)), 2 ** (bits - 1)) for name, bits in _BITS.items()} | {
    f"U{name}": range(2**bits) for name, bits in _BITS.items()
}

_DECIMAL = re.compile(r"DECIMAL\((\d+),(\d+)\)")


def decimal(type: str) -> tuple[int, int] | None:
    """The width and scale of a decimal type."""
    match = _DECIMAL.fullmatch(type)
    return (int(match[1]), int(match[2])) if match else None


def has_floats(type: str) -> bool:
    """Whether it is a float, or a struct that may have one among its members."""
    return type in FLOATS or (type.startswith("STRUCT(") and type.endswith(")") and any(f in type for f in FLOATS))


def exchanged(type: str, others: Mapping[str, str]) -> str:
    """With `others` in place of some types, at any depth. A member's name or an ENUM's value stays."""
    named = rf"""("[^"]*"|'[^']*')|\b({"|".join(others)})\b(?! [A-Z])"""
    return re.sub(named, lambda found: found[1] or others[found[2]], type)


def is_number(type: str) -> bool:
    return type in INTEGERS or type in FLOATS or decimal(type) is not None


def equal_means_same(type: str) -> bool:
    """Whether no function can tell two equal values apart, as one can `0.0` and `-0.0`, or `1 month` and `30 days`."""
    return type in INTEGERS or type in (BOOLEAN, VARCHAR, DATE, TIMESTAMP, TIMESTAMPTZ, "UUID") or bool(decimal(type))


def always_casts(source: str, target: str) -> bool:
    """Whether every value of `source` has a value in `target`."""
    if source == target or target == VARCHAR:
        return True
    if target == DOUBLE:
        return is_number(source)
    if target in INTEGERS:
        wide, narrow = INTEGERS[target], INTEGERS.get(source, range(2) if source == BOOLEAN else None)
        return narrow is not None and wide.start <= narrow.start and narrow.stop <= wide.stop
    if to := decimal(target):
        digits = (len(str(INTEGERS[source].stop)), 0) if source in INTEGERS else decimal(source)
        return digits is not None and digits[1] <= to[1] and digits[0] - digits[1] <= to[0] - to[1]
    return (source.startswith(TIMESTAMP) and "[" not in source and target in (DATE, TIMESTAMP)) or (
        source in (DATE, TIMESTAMP) and target in (TIMESTAMP, TIMESTAMPTZ)
    )


def width(type: str) -> int:
    """About how many bytes a value takes in memory."""
    if type in INTEGERS:
        return max(1, _BITS[type.removeprefix("U")] // 8)
    if digits := decimal(type):
        return 8 if digits[0] <= 18 else 16
    return {BOOLEAN: 1, DATE: 4, "FLOAT": 4, DOUBLE: 8, TIMESTAMP: 8, TIMESTAMPTZ: 8}.get(type, 24)
