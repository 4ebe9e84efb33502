"""An entry of an allowlist: the calls that it takes, and the SQL that it gives for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from forerun.plan import types
from forerun.plan.expressions import Expr, Literal

if TYPE_CHECKING:
    from forerun.engines.dialects.expressions import Site

_INTEGERS = ("TINYINT", "SMALLINT", types.INTEGER, types.BIGINT)
GROUPS = {
    "integer": _INTEGERS,
    "exact": (*_INTEGERS, types.HUGEINT, "DECIMAL"),
    "real": ("FLOAT", types.DOUBLE),
    "moment": (types.DATE, types.TIMESTAMP, "TIMESTAMPTZ"),
}
"""Words for several families of types. `any` stands for every type that the engine holds."""


class Unsupported(Exception):
    """The engine has no SQL that surely means the same."""


def family(type: str) -> str:
    """One word for a type, without its width and scale."""
    return "DECIMAL" if types.decimal(type) else "TIMESTAMPTZ" if type == types.TIMESTAMPTZ else type


def families(words: str) -> tuple[str, ...]:
    """The families that `integer|DATE` stands for."""
    return tuple(member for word in words.split("|") for member in GROUPS.get(word, (word,)))


def _fits(words: str, type: str) -> bool:
    return words == "any" or family(type) in families(words)


@dataclass(frozen=True, eq=False)
class Entry:
    """Functions that an engine computes as DuckDB does.

    `names` are DuckDB's, with commas between. `takes` has a word for each argument: a `'` after it asks for a
    constant that is not NULL, and a final `...` repeats the last. `sql` is a template that `Site.fill` completes, or a
    function that gives the SQL. `note` tells the reader of the docs what `when` asks.
    """

    names: str
    takes: str
    sql: str | Callable[[Site], str]
    gives: str = "any"
    when: Callable[[Site], object] | None = None
    note: str = ""

    @cached_property
    def functions(self) -> list[str]:
        return self.names.split(", ")

    def fits(self, args: Sequence[Expr], type: str) -> bool:
        words = self.takes.split()
        if words[-1:] == ["..."]:
            words = words[:-1] + words[-2:-1] * (len(args) - len(words) + 1)
        return (
            len(words) == len(args)
            and _fits(self.gives, type)
            and all(
                _fits(word.rstrip("'"), arg.type)
                and (not word.endswith("'") or (isinstance(arg, Literal) and arg.text is not None))
                for word, arg in zip(words, args, strict=True)
            )
        )


def counts(least: int, *positions: int, most: int = 10**9) -> Callable[[Site], bool]:
    """Asks that the constants at `positions` lie in a range."""
    return lambda site: all(least <= int(site.constant(position)) <= most for position in positions)
