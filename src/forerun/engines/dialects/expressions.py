"""Expressions, measures and window calls in another engine's SQL. Each value has that engine's type for its own."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import ClassVar

from forerun.engines.dialects.allowlist import Entry, Unsupported
from forerun.engines.dialects.constants import fold
from forerun.plan import functions, types
from forerun.plan.expressions import TRUE, Call, Column, Expr, Literal, cast
from forerun.plan.measures import Bound, Frame, Measure, Order, WindowCall

_LONGEST_SQL = 1_000_000
"""A template may repeat its arguments, so the text of nested calls can grow as a power of their depth."""
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_IN_THE_COMMON_ERA = re.compile(r"\d{4}-\d\d-\d\d( [\d:.+]+)?")
_NOT_FINITE = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN", "-nan": "NaN"}
_UNFRAMED = functions.RANKS | {"row_number", "ntile", "lead", "lag"}


@dataclass(frozen=True)
class Site:
    """One call that is being written. Its constant arguments are literals."""

    writer: Writer
    name: str
    type: str
    args: Sequence[Expr]
    columns: Sequence[str]
    distinct: bool = False
    over: str = ""

    def render(self, expr: Expr) -> str:
        return self.writer.render(expr, self.columns)

    def constant(self, position: int) -> str:
        arg = self.args[position]
        assert isinstance(arg, Literal) and arg.text is not None
        return arg.text

    def fill(self, template: str, **more: str) -> str:
        """`{0}` is an argument, `{all}` and `{rest}` are lists of them, and `{type}` is the type of the result.

        `{local}` is the last argument on the wall clock. `{double}` and `{text}` are types. `{ordered}` follows the
        first argument where its order matters. A measure also has `{distinct}` and `{over}`.
        """
        for key in dict.fromkeys(_PLACEHOLDER.findall(template)):
            if key not in more:
                more[key] = self._part(key)
        return _PLACEHOLDER.sub(lambda found: more[found[1]], template)

    def _part(self, key: str) -> str:
        match key:
            case "all" | "rest":
                return ", ".join(map(self.render, self.args[key == "rest" :]))
            case "local":
                last = self.args[-1]
                return self.render(cast(last, types.TIMESTAMP) if last.type == types.TIMESTAMPTZ else last)
            case "type" | "double" | "text":
                return self.writer.spell({"type": self.type, "double": types.DOUBLE, "text": types.VARCHAR}[key])
            case "ordered":
                return self.writer.bytewise * (self.args[0].type == types.VARCHAR)
            case "distinct":
                return "DISTINCT " * self.distinct
            case "name":
                return self.name
            case "over":
                return self.over
        return self.render(self.args[int(key)])


class Writer(ABC):
    """Raises `Unsupported` for whatever is not on its allowlist."""

    type_names: ClassVar[dict[str, str]]
    """With `DECIMAL` for the name that takes a width and a scale."""
    scalars: ClassVar[Sequence[Entry]]
    measures: ClassVar[Sequence[Entry]]
    windows: ClassVar[Sequence[Entry]]
    """Measures can be window functions too."""
    features: ClassVar[frozenset[str]]
    """Which it has of GROUPS, EXCLUDE and IGNORE NULLS."""
    bytewise: ClassVar[str] = ""
    """What makes the text before it sort by its bytes."""

    def __init__(self, timezone: str) -> None:
        self.timezone = timezone
        self._entries: dict[tuple[bool, str], list[Entry]] = defaultdict(list)
        for is_scalar, entries in ((True, self.scalars), (False, (*self.measures, *self.windows))):
            for entry in entries:
                for name in entry.functions:
                    self._entries[is_scalar, name].append(entry)

    @abstractmethod
    def name(self, text: str) -> str:
        """`text` as an identifier."""

    @abstractmethod
    def string(self, text: str) -> str:
        """`text` as a value."""

    @abstractmethod
    def blob(self, digits: str) -> str:
        """The bytes that some hexadecimal digits stand for."""

    @abstractmethod
    def failure(self, message: str, type: str) -> str:
        """A value that raises, but only if a row needs it."""

    def type_name(self, type: str) -> str | None:
        if digits := types.decimal(type):
            return f"{self.type_names['DECIMAL']}({digits[0]},{digits[1]})"
        return self.type_names.get(type)

    def spell(self, type: str) -> str:
        if (name := self.type_name(type)) is None:
            raise Unsupported(f"the type {type}")
        return name

    def literal(self, value: Literal) -> str:
        """`value` is folded."""
        type, text = self.spell(value.type), value.text
        if text is None:
            return f"CAST(NULL AS {type})"
        if value.type == types.BOOLEAN or (value.type == types.INTEGER and text.isdigit()):
            return text
        if value.type == types.VARCHAR:
            return self.string(text)
        if value.type == "BLOB":
            return self.blob(text.encode().decode("unicode_escape").encode("latin-1").hex())
        if value.type in (types.DATE, types.TIMESTAMP, types.TIMESTAMPTZ) and not _IN_THE_COMMON_ERA.fullmatch(text):
            raise Unsupported("a year outside 1 to 9999")
        if value.type == types.HUGEINT and abs(int(text)) >= 10**38:
            raise Unsupported("a number of 39 digits")
        return f"CAST('{_NOT_FINITE.get(text, text)}' AS {type})"

    def folded(self, expr: Expr) -> Expr:
        return expr if expr.columns or _is_error(expr) else fold(expr, self.timezone)

    def render(self, expr: Expr, columns: Sequence[str]) -> str:
        match self.folded(expr):
            case Column(index):
                return columns[index]
            case Literal() as value:
                return self.literal(value)
            case Call(name, args):
                return self._write(Site(self, name, expr.type, [*map(self.folded, args)], columns), is_scalar=True)
        raise Unsupported("an unknown expression")

    def condition(self, expr: Expr, columns: Sequence[str]) -> str:
        """`expr` where NULL counts as false."""
        return self.render(expr, columns)

    def entry(self, site: Site, is_scalar: bool) -> Entry:
        for entry in self._entries.get((is_scalar, site.name), ()):
            if entry.fits(site.args, site.type) and (entry.when is None or entry.when(site)):
                return entry
        raise Unsupported(f"{site.name}({', '.join(arg.type for arg in site.args)})")

    def _write(self, site: Site, is_scalar: bool) -> str:
        type, sql = self.spell(site.type), self.entry(site, is_scalar).sql
        text = site.fill(sql) if isinstance(sql, str) else sql(site)
        if len(text) > _LONGEST_SQL:
            raise Unsupported("too long an expression")
        return f"({text})" if site.type in (types.BOOLEAN, types.VARCHAR) else f"CAST({text} AS {type})"

    def order(self, order: Order, columns: Sequence[str]) -> str:
        keys = [
            self.render(key.expr, columns)
            + self.bytewise * (key.expr.type == types.VARCHAR)
            + " DESC" * key.descending
            + (" NULLS FIRST" if key.nulls_first else " NULLS LAST")
            for key in order
            if key.expr.columns
        ]
        return f" ORDER BY {', '.join(keys)}" if keys else ""

    def measure(self, measure: Measure, columns: Sequence[str], over: str = "") -> str:
        name, args = measure.name, measure.args
        if measure.order or (measure.distinct and (over or len(args) != 1)):
            raise Unsupported(f"ORDER BY or DISTINCT in {name}")
        if measure.where != TRUE:
            if name == "only" or name in functions.WINDOW:
                raise Unsupported(f"FILTER on {name}")
            # All the other measures skip NULLs.
            name, args = ("count", (TRUE,)) if name in ("count_star", "count") and not args else (name, args)
            args = tuple(Call(arg.type, "case", (measure.where, arg, Literal(arg.type, None))) for arg in args)
        site = Site(self, name, measure.type, [*map(self.folded, args)], columns, measure.distinct, over)
        return self._write(site, is_scalar=False)

    def window(self, window: WindowCall, columns: Sequence[str]) -> str:
        name, order = window.function.name, self.order(window.order, columns)
        if not order and (name in functions.WINDOW or window.depends_on_ties):
            raise Unsupported(f"{name} over rows in no order")
        partition = ", ".join(self.render(expr, columns) for expr in window.partition if expr.columns)
        over = f"PARTITION BY {partition}" * bool(partition) + order
        if window.frame.exclude or (name not in _UNFRAMED and window.frame != Frame()):
            over += self._frame(window)
        nulls = f" {self._feature('IGNORE NULLS')}" if window.ignore_nulls else ""
        return self.measure(window.function, columns, f"{nulls} OVER ({over.strip()})")

    def _feature(self, words: str) -> str:
        if words not in self.features:
            raise Unsupported(words)
        return words

    def _frame(self, window: WindowCall) -> str:
        unit, start, end, exclude = window.frame
        keys = [key.expr.type for key in window.order if key.expr.columns]
        if unit != "ROWS" and not keys:
            raise Unsupported("a frame of peers in no order")
        if unit == "RANGE" and (start.offset or end.offset) and keys not in ([types.INTEGER], [types.BIGINT]):
            raise Unsupported("a RANGE of what is not an integer")
        (first, first_words), (last, last_words) = self._bound(start), self._bound(end)
        if first > last:
            raise Unsupported("a frame that ends before it starts")
        frame = f" {self._feature(unit) if unit == 'GROUPS' else unit} BETWEEN {first_words} AND {last_words}"
        return f"{frame} {self._feature('EXCLUDE')} {exclude}" if exclude else frame

    def _bound(self, bound: Bound) -> tuple[float, str]:
        """How far it is after the current row, and its SQL."""
        sign = -1 if "PRECEDING" in bound.words else 1
        if bound.offset is None:
            return sign * inf if "UNBOUNDED" in bound.words else 0, bound.words
        text = fold(bound.offset, self.timezone).text or ""
        if not text.isdigit() or len(text) > 9:
            raise Unsupported("the size of a frame")
        return sign * int(text), f"{text} {bound.words}" if int(text) else "CURRENT ROW"


def _is_error(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.name == "error"
