"""What a piece of text spells. A column's type follows from the set of kinds in it, in whatever order they came."""

from __future__ import annotations

import re
from enum import IntFlag, auto

from forerun.sql import quoting


class Kind(IntFlag):
    """The ways that a value can be spelled. The manifest stores these: renumbering needs a new format version."""

    BLANK = auto()
    TEXT = auto()
    BOOLEAN = auto()
    INTEGER = auto()
    BIG_INTEGER = auto()  # a BIGINT that a DOUBLE would round
    POINT = auto()  # 12.5, 1e3
    POINT_OR_THOUSANDS = auto()  # 1.234
    COMMA = auto()  # 12,5 and 1.234,5
    COMMA_OR_THOUSANDS = auto()  # 1,234
    COMMA_GROUPS = auto()  # 1,234.5 and 1,234,567
    POINT_GROUPS = auto()  # 1.234.567, which may as well be an address
    DRESSED = auto()  # beside another kind: (7.25), 7.25-, 1 234.5
    TIME = auto()
    DATE = auto()
    CLOCK = auto()  # beside a kind of date: it has a time of day
    ZONE = auto()
    NANOSECONDS = auto()
    DAY_FIRST = auto()
    MONTH_FIRST = auto()
    EITHER_FIRST = auto()
    SPELLED_DATE = auto()  # not ISO, but with one meaning: 4 Mar 2024, 04/04/2024, a match of date_format
    DOTTED = auto()  # beside a kind of date: 03.04.2024
    DIGIT_DATE = auto()  # a match of date_format that is also an integer


NONE = Kind(0)
WHOLE = Kind.INTEGER | Kind.BIG_INTEGER | Kind.DIGIT_DATE
POINTS = Kind.POINT | Kind.POINT_OR_THOUSANDS
COMMAS = Kind.COMMA | Kind.COMMA_OR_THOUSANDS | Kind.COMMA_GROUPS
NUMBERS = WHOLE | POINTS | COMMAS | Kind.POINT_GROUPS | Kind.DRESSED
NOT_ISO = Kind.DAY_FIRST | Kind.MONTH_FIRST | Kind.EITHER_FIRST | Kind.SPELLED_DATE | Kind.DIGIT_DATE
DATES = NOT_ISO | Kind.DATE | Kind.CLOCK | Kind.ZONE | Kind.NANOSECONDS | Kind.DOTTED

_EXACT_IN_DOUBLE = 2**53
_INTEGER = r"-?(0|[1-9]\d*)"
_DECIMAL = r"-?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?"
_DATE = r"\d{4}(-\d\d?-|/\d\d?/)\d\d?"
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d{1,6}0*)?)?"
_FINE_CLOCK = r"\d\d?:\d\d:\d\d\.\d{7,9}"
ZONE = r"(Z| UTC|[-+]\d\d(:?\d\d)?)"
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_NAMED_MONTHS = ("%d-%b-%y", "%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%Y.%m.%d")
_BOOLEANS = "('true', 'false', 't', 'f', 'yes', 'no')"


def classify(value: str, date_format: str | None) -> str:
    """SQL for the kinds of the trimmed text `value`."""
    bare = undressed(value)
    return f"""CASE
        WHEN {value} IS NULL THEN 0
        WHEN {value} = '' THEN {Kind.BLANK:d}
        {_formatted(value, date_format) if date_format else ""}
        WHEN {_fits(value, _DECIMAL)} THEN {_plain_number(value)}
        WHEN lower({value}) IN {_BOOLEANS} THEN {Kind.BOOLEAN:d}
        WHEN lower({value}) IN ('nan', '-nan', 'inf', '-inf', 'infinity', '-infinity') THEN {Kind.POINT:d}
        WHEN {_fits(value, _DATE + "([ T].*)?")} THEN {_iso_date(value)}
        WHEN {_fits(value, _CLOCK)} AND try_cast({value} AS TIME) IS NOT NULL THEN {Kind.TIME:d}
        WHEN {_fits(value, _NUMERIC_DATE)} THEN {_numeric_date(value)}
        WHEN {named_date(value)} IS NOT NULL THEN {Kind.SPELLED_DATE:d} | {_clock(value)}
        WHEN {_fits(value, _ANY_NUMBER)}
            THEN list_transform([{bare}], lambda bare: {_marked_number("bare")})[1]
                | if({_fits(value, "-?[0-9.,]+")}, 0, {Kind.DRESSED:d})
        ELSE {Kind.TEXT:d} END"""


def adds_nothing(value: str, seen: Kind, cast_follows: bool = False) -> str | None:
    """A cheap SQL test that untrimmed text `value` would change no reading if it joined `seen`; None if none is cheap.

    Where a cast follows, it is left to that to raise on the 30th of February.
    """
    if seen & Kind.TEXT:
        return "true"
    seen &= ~Kind.BLANK
    if not seen:
        return "false"
    if seen == Kind.BOOLEAN:
        return _either(f"{value} = 'true' OR {value} = 'false'", f"lower({value}) IN {_BOOLEANS}")
    if seen in NUMBERS:
        return _like_numbers(value, seen)
    if seen == Kind.TIME:
        return f"{_fits(value, _CLOCK)} AND try_cast({value} AS TIME) IS NOT NULL"
    if seen in Kind.DATE | Kind.CLOCK | Kind.ZONE:
        clock = f"([ T]{_CLOCK}{ZONE + '?' if seen & Kind.ZONE else ''})?" if seen & Kind.CLOCK else ""
        usual = "____-__-_____:__:__" if clock else "____-__-__"
        spelled = _either(f"{value} LIKE '{usual}'", _fits(value, _DATE + clock))
        return spelled if cast_follows else f"{spelled} AND try_cast({value} AS TIMESTAMP) IS NOT NULL"
    if seen in DATES and (order := seen & (Kind.DAY_FIRST | Kind.MONTH_FIRST)).bit_count() == 1:
        day = numeric_date(value, "%d" if order == Kind.DAY_FIRST else "%m")
        timeless = "" if seen & Kind.CLOCK else f" AND NOT contains({value}, ':')"
        return f"{day} IS NOT NULL{timeless}"
    return None


def undressed(value: str) -> str:
    """SQL for number `value` in ASCII, with its minus in front and no spaces or apostrophes between its digits."""
    narrow = f"translate({value}, '{_FULL_WIDTH}\N{MINUS SIGN}', '0123456789.,--')"
    signed = rf"regexp_replace({narrow}, '^(?:\((.*)\)|(.*)-)$', '-\1\2')"
    return f"regexp_replace({signed}, {quoting.string(_GAP)}, '', 'g')"


def numeric_date(value: str, first: str) -> str:
    """SQL for the timestamp that `value` spells with `first` (%d or %m) at its start and the year last, or NULL."""
    second = "%m" if first == "%d" else "%d"
    branches = []
    # A format that fails is slow, so the spelling picks the few to try.
    for mark, year, digits in (("/", "%Y", "____"), (".", "%Y", "____"), ("-", "%Y", "____"), ("/", "%y", "__")):
        day = f"{first}{mark}{second}{mark}{year}"
        timed = [day + clock for clock in _CLOCKS if clock]
        branches.append(f"WHEN {value} LIKE '%{mark}%{mark}{digits}' THEN {_parsed(value, [day])}")
        branches.append(f"WHEN {value} LIKE '%{mark}%{mark}{digits} %' THEN {_parsed(value, timed)}")
    return f"CASE WHEN {_fits(value, _NUMERIC_DATE)} THEN CASE {' '.join(branches)} END END"


def named_date(value: str) -> str:
    """SQL for the timestamp that `value` spells with the name of a month, or NULL."""
    formats = [day + clock for clock in _CLOCKS for day in _NAMED_MONTHS]
    return f"CASE WHEN {_fits(value, _NAMED_DATE)} THEN {_parsed(value, formats)} END"


def stated_date(value: str, date_format: str) -> str:
    """SQL for the timestamp that `value` spells in the user's format, or NULL."""
    parsed = _parsed(value, [date_format])
    # %Y would take the 24 of 03/04/24 for the year 24.
    return f"CASE WHEN contains({value}, '0001') OR year({parsed}) > 99 THEN {parsed} END"


_FULL_WIDTH = "".join(chr(ord(letter) + 0xFEE0) for letter in "0123456789.,-")
_GAP = r"[ '\x{a0}\x{202f}\x{2019}]"
_NUMERIC_DATE = r"\d\d?([./-]\d\d?[./-]\d{4}|/\d\d?/\d\d)( \d\d?:.*)?"
# strptime knows only English months, and a class of all letters takes 25 ms to compile.
_MONTH = "[A-Za-z]{3,9}"
_NAMED_DATE = (
    rf"(\d\d?-[A-Za-z]{{3}}-\d\d|\d\d?[ -]{_MONTH}[ -]\d{{4}}|{_MONTH} \d\d?, \d{{4}}|\d{{4}}\.\d\d\.\d\d)( \d\d?:.*)?"
)
# Brackets, a trailing minus and gaps count only beside a decimal mark: (1), 12- and 555 123 456 are rarely amounts.
_FRACTION = rf"([0-9.,]+|\d{{1,3}}({_GAP}\d{{3}})+)[.,]\d+"
_ANY_NUMBER = rf"[-\x{{2212}}]?([0-9.,{_FULL_WIDTH}]+|{_FRACTION})|\({_FRACTION}\)|{_FRACTION}-"


def _fits(value: str, pattern: str) -> str:
    return f"regexp_full_match({value}, {quoting.string(pattern)})"


def _either(cheap: str, dear: str) -> str:
    """Unlike OR, this never evaluates `dear` where `cheap` holds."""
    return f"CASE WHEN {cheap} THEN true ELSE {dear} END"


def _like_numbers(value: str, seen: Kind) -> str | None:
    number = f"try_cast({value} AS BIGINT)"
    if seen in Kind.INTEGER | Kind.BIG_INTEGER:
        small = _either(f"strlen({value}) < 16", f"{number} BETWEEN -{_EXACT_IN_DOUBLE} AND {_EXACT_IN_DOUBLE}")
        return f"{number}::VARCHAR = {value}" + ("" if seen & Kind.BIG_INTEGER else f" AND {small}")
    if seen & Kind.POINT and seen in POINTS | Kind.INTEGER:
        short = f"strlen({value}) < 16 AND {_fits(value, _INTEGER + '([.][0-9]+)?')}"
        return _either(
            short, f"{_fits(value, _DECIMAL)} AND ({_plain_number(value)}) & {~(POINTS | Kind.INTEGER):d} = 0"
        )
    if seen & Kind.COMMA:
        return f"strlen({value}) < 16 AND {_fits(value, _INTEGER + '(,[0-9]+)?')}"
    if seen in Kind.POINT_OR_THOUSANDS | Kind.INTEGER:
        return _fits(value, _THREE_PLACES.format("[.]"))
    return None


def _parsed(value: str, formats: list[str]) -> str:
    return f"try_strptime({value}, [{', '.join(map(quoting.string, formats))}])"


def _clock(value: str) -> str:
    return f"if(contains({value}, ':'), {Kind.CLOCK:d}, 0)"


def _too_precise(value: str) -> str:
    """More digits than any DOUBLE prints with."""
    return f"strlen({value}) > 17 AND strlen(trim(translate({value}, '-.,', ''), '0')) > 17"


def _formatted(value: str, date_format: str) -> str:
    kinds = Kind.CLOCK if re.search("%-?[HIMSTXcfgn]", date_format) else NONE
    kinds |= Kind.ZONE if re.search("%[zZ]", date_format) else NONE
    kinds |= Kind.NANOSECONDS if "%n" in date_format else NONE
    return f"""WHEN {stated_date(value, date_format)} IS NOT NULL
        THEN if({_fits(value, _INTEGER)}, {Kind.DIGIT_DATE:d}, {Kind.SPELLED_DATE:d}) | {kinds:d}"""


def _plain_number(value: str) -> str:
    number = f"try_cast({value} AS BIGINT)"
    return rf"""CASE
        WHEN {_fits(value, _INTEGER)} THEN CASE
            WHEN {number} BETWEEN -{_EXACT_IN_DOUBLE} AND {_EXACT_IN_DOUBLE} THEN {Kind.INTEGER:d}
            WHEN {number} IS NULL THEN {Kind.TEXT:d}
            ELSE {Kind.BIG_INTEGER:d} END
        WHEN contains(lower({value}), 'e') THEN if(
            try_cast({value} AS DOUBLE) NOT IN (0, 'inf', '-inf') OR {_fits(value, "-?[0.]+[eE].*")},
            {Kind.POINT:d}, {Kind.TEXT:d})
        WHEN {_too_precise(value)} THEN {Kind.TEXT:d}
        WHEN {_fits(value, _THREE_PLACES.format("[.]"))} THEN {Kind.POINT_OR_THOUSANDS:d}
        ELSE {Kind.POINT:d} END"""


_THREE_PLACES = r"-?[1-9]\d?\d?{}\d\d\d"


def _marked_number(value: str) -> str:
    grouped = r"-?[1-9]\d?\d?({}\d\d\d)+"
    return f"""CASE
        WHEN {_too_precise(value)} OR {_fits(value, "-?[0-9.,]{16,}[.,][0-9]{3}[.,][0-9]{3}")} THEN {Kind.TEXT:d}
        WHEN {_fits(value, _INTEGER)} THEN if(strlen({value}) < 17, {Kind.INTEGER:d}, {Kind.TEXT:d})
        WHEN {_fits(value, _THREE_PLACES.format("[.]"))} THEN {Kind.POINT_OR_THOUSANDS:d}
        WHEN {_fits(value, _DECIMAL)} THEN {Kind.POINT:d}
        WHEN {_fits(value, _THREE_PLACES.format(","))} THEN {Kind.COMMA_OR_THOUSANDS:d}
        WHEN {_fits(value, f"({_INTEGER}|{grouped.format('[.]')}),[0-9]+")} THEN {Kind.COMMA:d}
        WHEN {_fits(value, grouped.format(",") + "([.][0-9]+)?")} THEN {Kind.COMMA_GROUPS:d}
        WHEN {_fits(value, grouped.format("[.]"))} THEN {Kind.POINT_GROUPS:d}
        ELSE {Kind.TEXT:d} END"""


def _iso_date(value: str) -> str:
    timestamp = Kind.DATE | Kind.CLOCK
    return f"""CASE
        WHEN try_cast({value} AS TIMESTAMP) IS NULL THEN {Kind.TEXT:d}
        WHEN {_fits(value, _DATE)} THEN {Kind.DATE:d}
        WHEN {_fits(value, f"{_DATE}.{_CLOCK}")} THEN {timestamp:d}
        WHEN {_fits(value, f"{_DATE}.{_CLOCK}{ZONE}")} THEN {timestamp | Kind.ZONE:d}
        WHEN {_fits(value, f"{_DATE}.{_FINE_CLOCK}")} THEN {timestamp | Kind.NANOSECONDS:d}
        ELSE {Kind.TEXT:d} END"""


def _numeric_date(value: str) -> str:
    both = f"[[{numeric_date(value, '%d')}, {numeric_date(value, '%m')}]]"
    order = f"""CASE
        WHEN day[1] = day[2] THEN {Kind.SPELLED_DATE:d}
        WHEN day[1] <> day[2] THEN {Kind.EITHER_FIRST:d}
        WHEN day[1] IS NOT NULL THEN {Kind.DAY_FIRST:d}
        WHEN day[2] IS NOT NULL THEN {Kind.MONTH_FIRST:d}
        ELSE {Kind.TEXT:d} END"""
    dotted = f"if({_fits(value, '[0-9]+[.].*')}, {Kind.DOTTED:d}, 0)"
    return f"list_transform({both}, lambda day: {order})[1] | {_clock(value)} | {dotted}"
