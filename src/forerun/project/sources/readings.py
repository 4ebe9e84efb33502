"""From the kinds in a column to its type, and to the SQL that turns its text into that type."""

from __future__ import annotations

import re
from typing import NamedTuple

from forerun.project.sources import kinds, widening
from forerun.project.sources.kinds import COMMAS, DATES, NONE, NOT_ISO, NUMBERS, POINTS, WHOLE, Kind
from forerun.project.sources.spec import SourceSpec

_TIMESTAMPTZ = "TIMESTAMP WITH TIME ZONE"
_EXACT_MEMBER = r"\b(U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|DECIMAL\(\d+,\d+\))(?=[\[,)])"
_DECIMAL_HINT = 'decimal = "," or decimal = "."'
_DATE_HINT = 'a date_format such as "%d/%m/%Y" or "%m/%d/%Y"'


class Reading(NamedTuple):
    """How one column of one file is read. A copy is good for as long as its readings are."""

    type: str
    decimal: str = ""  # the decimal mark, where numbers need more than a cast
    first: str = ""  # %d or %m, where dates need more than a cast


class Unclear(Exception):
    """Values of these `kinds` can be read in two ways; `fix` is the option that settles it."""

    def __init__(self, problem: str, kinds: Kind, fix: str) -> None:
        self.problem, self.kinds, self.fix = problem, kinds, fix


def infer(seen: Kind) -> str:
    """The narrowest type that holds every value of these kinds."""
    seen &= ~Kind.BLANK
    if not seen:
        return "VARCHAR"
    if seen == Kind.BOOLEAN:
        return "BOOLEAN"
    if seen == Kind.TIME:
        return "TIME"
    if seen in DATES:
        if seen & Kind.NANOSECONDS:
            return "VARCHAR" if seen & Kind.ZONE else "TIMESTAMP_NS"
        return _TIMESTAMPTZ if seen & Kind.ZONE else "TIMESTAMP" if seen & Kind.CLOCK else "DATE"
    if seen in WHOLE | Kind.DRESSED:
        return "BIGINT"
    if seen in NUMBERS & ~Kind.BIG_INTEGER and (seen & Kind.COMMA or not seen & Kind.POINT_GROUPS):
        return "DOUBLE"
    return "VARCHAR"


def choose(type_: str, own: Kind, everywhere: Kind, commas_expected: bool, spec: SourceSpec) -> Reading:
    """How to read as `type_` a column that has `own` kinds in this file and `everywhere` in the whole source.

    A file's own evidence comes first, as its siblings may have been saved on another machine.
    """
    if widening.is_number(type_):
        return Reading(type_, decimal=_decimal_mark(own, everywhere, commas_expected, spec))
    if widening.is_date(type_) and own & NOT_ISO:
        return Reading(type_, first=_date_order(own, everywhere, spec))
    return Reading(type_)


def convert(value: str, reading: Reading, spec: SourceSpec) -> str:
    """SQL for trimmed text `value` as the type that was inferred for it."""
    return f"CAST({_normalized(value, reading, spec)} AS {reading.type})"


def convert_declared(value: str, reading: Reading, spec: SourceSpec) -> str:
    """SQL for trimmed text `value` as a declared type, or NULL where that would not be the same value."""
    text, type_ = _normalized(value, reading, spec), reading.type
    typed = f"try_cast({text} AS {type_})"
    if (scale := widening.scale(type_)) is not None:
        rounded = rf"regexp_matches({text}, '\.\d{{{scale}}}0*[1-9]')"
        exact = f"if(contains(lower({text}), 'e'), {typed}::DOUBLE = try_cast({text} AS DOUBLE), NOT {rounded})"
    elif type_ == "FLOAT":
        exact = f"{typed}::VARCHAR::DOUBLE = try_cast({text} AS DOUBLE)"
    elif type_ == "DOUBLE":
        whole = f"try_cast({typed} AS HUGEINT) = try_cast({text} AS HUGEINT)"
        finite = f"isfinite({typed}) OR NOT regexp_matches({text}, '[0-9]')"
        exact = rf"if(regexp_full_match({text}, '-?\d{{16,}}'), {whole}, {finite})"
    elif widening.is_date(type_) or type_ == "TIME":
        # A cast drops what its type has no room for: the time of day, an offset, the last digits, the day.
        tests = [rf"NOT regexp_matches({text}, '\.\d{{{9 if type_ == 'TIMESTAMP_NS' else 6}}}0*[1-9]')"]
        if type_ != _TIMESTAMPTZ:
            tests.append(rf"NOT regexp_matches({text}, ':\d\d(\.\d*)? ?[-+\pL]')")
        if type_ == "TIME":
            tests.append(rf"regexp_matches({text}, '^\d\d?:')")
        else:
            tests.append(rf"NOT regexp_matches({text}, '^\d\d?\D')")
        if type_ in ("DATE", "TIMESTAMP_S", "TIMESTAMP_MS"):
            tests.append(f"{typed}::TIMESTAMP = try_cast({text} AS TIMESTAMP)")
        exact = " AND ".join(tests)
    elif (loose := re.sub(_EXACT_MEMBER, "DOUBLE", type_)) != type_:
        exact = f"try_cast({typed} AS {loose}) IS NOT DISTINCT FROM try_cast({text} AS {loose})"
    else:
        return typed
    return f"CASE WHEN {exact} THEN {typed} END"


def _normalized(value: str, reading: Reading, spec: SourceSpec) -> str:
    """SQL for `value` as text that DuckDB's casts understand."""
    if reading.decimal:
        thousands = "," if reading.decimal == "." else "."
        # Only marks that stand between groups of three are dropped: a stray 1,5 among points must not become 15.
        grouped = rf"-?[1-9]\d?\d?([{thousands}]\d\d\d)+([{reading.decimal}]\d*)?"
        plain = value if reading.decimal == "." else f"replace({value}, ',', '.')"
        return f"""CASE WHEN regexp_full_match({value}, '-?[0-9]+([{reading.decimal}][0-9]+)?') THEN {plain}
            ELSE list_transform([{kinds.undressed(value)}], lambda bare: replace(CASE
                WHEN regexp_full_match(bare, '{grouped}') THEN replace(bare, '{thousands}', '')
                ELSE replace(bare, '{thousands}', '?') END, ',', '.'))[1] END"""
    if reading.first:
        stated = [kinds.stated_date(value, spec.date_format)] if spec.date_format else []
        days = (*stated, kinds.numeric_date(value, reading.first), kinds.named_date(value))
        return f"coalesce({', '.join(f'({day})::VARCHAR' for day in days)}, {value})"
    return value


def _decimal_mark(own: Kind, everywhere: Kind, commas_expected: bool, spec: SourceSpec) -> str:
    point, comma = Kind.POINT | Kind.COMMA_GROUPS, Kind.COMMA | Kind.POINT_GROUPS
    mark: str | None = spec.decimal
    if mark:
        if wrong := own & (comma if mark == "." else point):
            raise Unclear(f'is not a number with decimal = "{mark}"', wrong, "the right decimal")
    elif own & point and own & comma:
        raise Unclear("has a decimal comma, but others in its column have a point", own & comma, "")
    elif own & Kind.COMMA and not commas_expected:
        raise Unclear("may be a number with a decimal comma, or a list", Kind.COMMA, 'decimal = ","')
    elif own & (point | comma):
        mark = "." if own & point else ","
    elif doubtful := own & (Kind.COMMA_OR_THOUSANDS | (Kind.POINT_OR_THOUSANDS if commas_expected else NONE)):
        if bool(everywhere & point) == bool(everywhere & comma):
            raise Unclear("may have decimals or a thousands separator", doubtful, _DECIMAL_HINT)
        mark = "." if everywhere & point else ","
    if mark == "," and own & (POINTS | COMMAS | Kind.POINT_GROUPS):
        return ","
    return "." if own & (COMMAS | Kind.DRESSED) else ""


def _date_order(own: Kind, everywhere: Kind, spec: SourceSpec) -> str:
    orders = Kind.DAY_FIRST | Kind.MONTH_FIRST
    if (
        spec.date_format
        and (stated := re.findall("%-?([dm])", spec.date_format))
        and own & (orders | Kind.EITHER_FIRST)
    ):
        # The same order with another mark, or with a time of day, is still what the option says.
        if wrong := own & (Kind.MONTH_FIRST if stated[0] == "d" else Kind.DAY_FIRST):
            raise Unclear(f'does not fit date_format = "{spec.date_format}"', wrong, "the right date_format")
        if not spec.date_format.lower().startswith("%y"):
            return f"%{stated[0]}"
    if orders in own:
        raise Unclear("has the month first, but others in its column have the day first", Kind.MONTH_FIRST, "")
    known = own & orders or everywhere & orders or (Kind.DAY_FIRST if own & Kind.DOTTED else NONE)
    if own & Kind.EITHER_FIRST and known in (NONE, orders):
        raise Unclear("may have the day or the month first", Kind.EITHER_FIRST, _DATE_HINT)
    return "%m" if known == Kind.MONTH_FIRST and own & (orders | Kind.EITHER_FIRST) else "%d"
