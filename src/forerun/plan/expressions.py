"""Scalar expressions over the columns of a node's inputs, which are numbered from 0 across all the inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from hashlib import blake2b
from operator import add, eq, ge, gt, le, lt, mul, ne, sub

from forerun.plan import functions, types
from forerun.plan.types import BOOLEAN

_NO_COLUMNS: frozenset[int] = frozenset()
_ARITHMETIC = {"+": add, "-": sub, "*": mul}
_COMPARE = {"=": eq, "!=": ne, "<": lt, ">": gt, "<=": le, ">=": ge}


def digest(text: str) -> str:
    """A stable short hash."""
    return blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()


@dataclass(frozen=True, eq=False)
class Expr:
    """An expression. Two are equal when their keys are."""

    type: str
    key: str = field(init=False, repr=False)
    columns: frozenset[int] = field(init=False, repr=False)
    size: int = field(init=False, repr=False)
    can_raise: bool = field(init=False, repr=False)
    calls_python: bool = field(default=False, init=False, repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True, eq=False)
class Column(Expr):
    index: int
    __match_args__ = ("index",)

    def __post_init__(self) -> None:
        vars(self).update(key=f"#{self.index}", columns=frozenset([self.index]), size=1, can_raise=False)


@dataclass(frozen=True, eq=False)
class Literal(Expr):
    """The value of casting `text` to the type; NULL where there is no text."""

    text: str | None
    __match_args__ = ("text",)

    def __post_init__(self) -> None:
        vars(self).update(key=f"{self.text!r}:{self.type}", columns=_NO_COLUMNS, size=1, can_raise=False)


@dataclass(frozen=True, eq=False)
class Call(Expr):
    """A function or operator. `case` takes condition and value in turn, then the default."""

    name: str
    args: tuple[Expr, ...]
    labels: tuple[str, ...] = ()
    """The names of a struct's fields, or the version of a Python function."""
    __match_args__ = ("name", "args")

    @property
    def version(self) -> str:
        """Empty unless this calls a Python function."""
        return self.labels[0] if self.labels and self.name != "struct_pack" else ""

    def __post_init__(self) -> None:
        args = self.args
        key = f"{self.name}({','.join([arg.key for arg in args])}){self.labels or ''}:{self.type}"
        columns = args[0].columns if len(args) == 1 else _NO_COLUMNS.union(*[arg.columns for arg in args])
        raises = self.name != "try" and (
            any(arg.can_raise for arg in args) or self.name == "error" or (bool(columns) and not _is_total(self))
        )
        size = 1 + sum([arg.size for arg in args])
        if self.version or any(arg.calls_python for arg in args):
            vars(self)["calls_python"] = raises = True
        vars(self).update(key=key if len(key) < 160 else digest(key), columns=columns, size=size, can_raise=raises)


def _is_total(call: Call) -> bool:
    name, args = call.name, call.args
    if name in functions.NEVER_RAISES:
        return True
    if name == "cast":
        return types.always_casts(args[0].type, call.type)
    if name in functions.RAISES_BY_OPTION:
        subject = 1 if name.startswith("date") else 0
        return not any(arg.columns for position, arg in enumerate(args) if position != subject)
    if name in ("+", "-", "*", "/", "abs", "round") and call.type in types.FLOATS:
        return True
    if name in ("+", "-", "*") and (digits := types.decimal(call.type)):
        return digits[0] not in (18, 38)  # only at these widths does DuckDB cap the result's type
    if name in ("//", "%") and call.type in types.INTEGERS:
        return isinstance(args[1], Literal) and args[1].text not in ("0", "-1")
    return False


TRUE = Literal(BOOLEAN, "true")
FALSE = Literal(BOOLEAN, "false")


@cache
def column(index: int, type: str) -> Column:
    return Column(type, index)


def columns_of(column_types: Iterable[str], start: int = 0) -> tuple[Expr, ...]:
    return tuple([column(index, type) for index, type in enumerate(column_types, start)])


def whole_number(expr: Expr) -> int | None:
    """The value of an integer constant."""
    if isinstance(expr, Literal) and expr.type in types.INTEGERS and expr.text and expr.text.isascii():
        return int(expr.text) if expr.text.removeprefix("-").isdigit() else None
    return None


def _is_text(expr: Expr) -> bool:
    return isinstance(expr, Literal) and expr.type == types.VARCHAR and expr.text is not None


def call(name: str, type: str, *args: Expr, labels: tuple[str, ...] = ()) -> Expr:
    """A call in its one spelling, so that `1 < a` and `a > 1` are equal."""
    if name in functions.MIRRORED:
        left, right = args
        if name in _COMPARE and (a := whole_number(left)) is not None and (b := whole_number(right)) is not None:
            return TRUE if _COMPARE[name](a, b) else FALSE
        if name in ("=", "!=") and _is_text(left) and _is_text(right):
            return TRUE if _COMPARE[name](left.key, right.key) else FALSE
        if (not left.columns, left.key) > (not right.columns, right.key):
            name, args = functions.MIRRORED[name], (right, left)
    elif name in _ARITHMETIC and len(args) == 2 and type in types.INTEGERS:
        a, b = map(whole_number, args)
        if a is not None and b is not None and (value := _ARITHMETIC[name](a, b)) in types.INTEGERS[type]:
            return Literal(type, str(value))
    elif name == "and":
        return all_of(args)
    elif name == "or":
        return any_of(args)
    elif name == "cast":
        return cast(args[0], type)
    elif name == "in" and all(isinstance(arg, Literal) for arg in args[1:]):
        args = (args[0], *sorted(set(args[1:]), key=lambda arg: arg.key))
        if len(args) == 2:
            return call("=", type, *args)
    elif name == "case" and args[0] in (TRUE, FALSE):
        return args[1] if args[0] == TRUE else args[2] if len(args) == 3 else call(name, type, *args[2:])
    elif name == "not" and args[0] in (TRUE, FALSE):
        return FALSE if args[0] == TRUE else TRUE
    return Call(type, name, args, labels)


def test(name: str, *args: Expr) -> Expr:
    """A call that gives a boolean."""
    return call(name, BOOLEAN, *args)


def cast(value: Expr, type: str) -> Expr:
    if value.type == type:
        return value
    match value:
        case Literal(None):
            return Literal(type, None)
        case Literal(text) if value.type == types.VARCHAR or (value.type in types.INTEGERS and types.is_number(type)):
            return Literal(type, text)
        case Call("list_value", items) if type.endswith("[]") and items:
            return Call(type, "list_value", tuple(cast(item, type[:-2]) for item in items))
    return Call(type, "cast", (value,))


def telling_apart(columns: Sequence[Expr]) -> list[Expr]:
    """What differs between values that are equal and yet not the same, such as `0.0` and `-0.0`."""
    return [
        call("signbit", types.BOOLEAN, value) if value.type in types.FLOATS else cast(value, types.VARCHAR)
        for value in columns
        if not types.equal_means_same(value.type)
    ]


def _connected(name: str, parts: Iterable[Expr], neutral: Expr) -> tuple[Expr, ...]:
    """The distinct operands. Those that can raise come last, in their written order, as one may guard the next."""
    flat: dict[Expr, None] = {}
    for part in parts:
        flat.update(dict.fromkeys(part.args if isinstance(part, Call) and part.name == name else [part]))
    flat.pop(neutral, None)
    return tuple(sorted(flat, key=lambda part: (part.can_raise, "" if part.can_raise else part.key)))


def conjuncts(conditions: Iterable[Expr]) -> tuple[Expr, ...]:
    """The conditions with every top-level AND opened, in their one order."""
    return _connected("and", conditions, TRUE)


def all_of(conditions: Iterable[Expr]) -> Expr:
    parts = conjuncts(conditions)
    if FALSE in parts:
        return FALSE
    return Call(BOOLEAN, "and", parts) if len(parts) > 1 else parts[0] if parts else TRUE


def any_of(conditions: Iterable[Expr]) -> Expr:
    """The disjunction, with the conjuncts that all its branches have drawn out in front."""
    parts = _connected("or", conditions, FALSE)
    if TRUE in parts:
        return TRUE
    if len(parts) < 2:
        return parts[0] if parts else FALSE
    branches = [conjuncts([part]) for part in parts]
    common = [c for c in branches[0] if not c.can_raise and all(c in branch for branch in branches[1:])]
    if common:
        return all_of([*common, any_of(all_of(c for c in branch if c not in common) for branch in branches)])
    return Call(BOOLEAN, "or", parts)


def transform(expr: Expr, replace: Callable[[Expr], Expr | None]) -> Expr:
    """`expr` with each outermost part for which `replace` has an answer replaced by it."""
    if (replaced := replace(expr)) is not None:
        return replaced
    if isinstance(expr, Call) and expr.columns:
        return call(expr.name, expr.type, *[transform(arg, replace) for arg in expr.args], labels=expr.labels)
    return expr


def substitute(expr: Expr, values: Sequence[Expr] | Mapping[int, Expr]) -> Expr:
    """`expr` with column `i` replaced by `values[i]`."""
    if isinstance(expr, Column):
        return values[expr.index]
    if isinstance(expr, Call) and expr.columns:
        return call(expr.name, expr.type, *[substitute(arg, values) for arg in expr.args], labels=expr.labels)
    return expr


def shift(expr: Expr, by: int) -> Expr:
    """`expr` with `by` added to the number of each column."""
    return transform(expr, lambda e: column(e.index + by, e.type) if isinstance(e, Column) else None) if by else expr


def in_terms_of(expr: Expr, known: Mapping[Expr, Expr]) -> Expr | None:
    """`expr` built from the `known` expressions alone, each replaced by its entry; None where they do not suffice."""
    if expr in known:
        return known[expr]
    if not expr.columns:
        return expr
    if not isinstance(expr, Call):
        return None
    args = [rebuilt for arg in expr.args if (rebuilt := in_terms_of(arg, known)) is not None]
    return call(expr.name, expr.type, *args, labels=expr.labels) if len(args) == len(expr.args) else None


def parts_of(expr: Expr) -> Iterator[Expr]:
    """`expr` and everything inside it."""
    stack = [expr]
    while stack:
        yield (part := stack.pop())
        if isinstance(part, Call):
            stack.extend(part.args)


def columns_in(exprs: Iterable[Expr]) -> frozenset[int]:
    return _NO_COLUMNS.union(*[expr.columns for expr in exprs])


def partition(exprs: Iterable[Expr], belongs: Callable[[Expr], object]) -> tuple[list[Expr], list[Expr]]:
    """Those that belong, and the others."""
    inside: list[Expr] = []
    outside: list[Expr] = []
    for expr in exprs:
        (inside if belongs(expr) else outside).append(expr)
    return inside, outside


def _is_null_with(expr: Expr, nulls: frozenset[int]) -> bool:
    match expr:
        case Column(index):
            return index in nulls
        case Call("in" | "try_cast", (value, *_)):
            return _is_null_with(value, nulls)
        case Call("coalesce", args):
            return all(_is_null_with(arg, nulls) for arg in args)
        case Call(name, args) if name in functions.STRICT and not any("[" in arg.type for arg in args):
            return any(_is_null_with(arg, nulls) for arg in args)
    return False


def rejects_nulls(condition: Expr, nulls: frozenset[int]) -> bool:
    """Whether `condition` cannot hold on a row whose columns `nulls` are all NULL."""
    match condition:
        case Call("and", args):
            return any(rejects_nulls(arg, nulls) for arg in args)
        case Call("or", args):
            return all(rejects_nulls(arg, nulls) for arg in args)
        case Call("is not null", (value,)) | Call("not", (Call("is null", (value,)),)):
            return _is_null_with(value, nulls)
    return _is_null_with(condition, nulls)
