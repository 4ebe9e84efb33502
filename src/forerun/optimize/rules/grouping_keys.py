"""Grouping by few and cheap keys, and computing the others once a group, not once a row."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from forerun.optimize.rule import choice, rule
from forerun.optimize.rules.aggregates import in_two_stages
from forerun.plan import functions, types
from forerun.plan.expressions import Call, Column, Expr, Literal, call, cast, column, in_terms_of, parts_of, transform
from forerun.plan.nodes import Aggregate, Node, Project

_GRAINS = ("minute", "hour", "day")
_COARSE = {"day", "week", "month", "quarter", "year"}


def _fields_after(node: Aggregate, keys: Sequence[Expr], fields: Sequence[Expr]) -> Node | None:
    """`node` grouped by `keys`, which must make the same groups; `fields` are its own keys in terms of those."""
    known = {key: column(index, key.type) for index, key in enumerate(keys)}
    values = [value for field in fields if (value := in_terms_of(field, known)) is not None]
    grouped = replace(node, keys=tuple(keys))
    return Project(grouped, (*values, *grouped.columns[len(keys) :])) if len(values) == len(fields) else None


@rule("decompose", Aggregate)
def compute_dependent_keys_after_grouping(node: Aggregate) -> Node | None:
    """Leave a key that follows from the other keys out of the grouping.

    One key stays, so that no rows still give no group.
    """
    if not node.is_plain or len(node.keys) < 2:
        return None
    keys = list(dict.fromkeys(node.keys))
    for key in [key for key in keys if not isinstance(key, Column)]:
        others = {other: other for other in keys if other != key and types.equal_means_same(other.type)}
        if len(keys) > 1 and in_terms_of(key, others) is not None:
            keys.remove(key)
    return _fields_after(node, keys, node.keys) if len(keys) < len(node.keys) else None


def _grain(expr: Expr) -> tuple[Expr, str] | None:
    """The timestamp that `expr` reads, and a unit to which it can be cut with no effect on `expr`."""
    match expr:
        case Call("date_trunc" | "datetrunc", (Literal(str(unit)), moment)) if unit.lower() in {*_GRAINS, *_COARSE}:
            grain = unit.lower() if unit.lower() in _GRAINS else "day"
        case Call("cast", (moment,)) if expr.type == types.DATE:
            grain = "day"
        case Call(name, (moment,)) if name in functions.DAY_PARTS or name in _GRAINS:
            grain = name if name in _GRAINS else "day"
        case Call("strftime", (moment, Literal(str(format)))):
            codes = {code.lstrip("-")[:1] for code in format.split("%")[1:]}
            if not codes <= set("aAwudbBmyYGVUWjHIpM"):
                return None
            grain = "minute" if "M" in codes else "hour" if codes & set("HIp") else "day"
        case _:
            return None
    return (moment, grain) if moment.type == types.TIMESTAMP and moment.columns else None


def _cut(moment: Expr, grain: str) -> Expr:
    return call("date_trunc", types.TIMESTAMP, Literal(types.VARCHAR, grain), moment)


def _over_cuts(key: Expr, cuts: Mapping[Expr, Expr]) -> Expr:
    def over_cut(part: Expr) -> Expr | None:
        if isinstance(part, Call) and (found := _grain(part)) and (cut := cuts.get(found[0])):
            return cut if part == cut else call(part.name, part.type, *(cut if a == found[0] else a for a in part.args))
        return None

    return transform(key, over_cut)


def over_keys(expr: Expr, known: Mapping[Expr, Expr]) -> Expr | None:
    """`expr` in terms of the `known` keys, where a timestamp that is cut finely enough stands for the uncut one."""

    def replacement(part: Expr) -> Expr | None:
        moment, grain = _grain(part) or (part, "")
        fine_enough = [_cut(moment, unit) for unit in _GRAINS[: _GRAINS.index(grain) + 1]] if grain else []
        return next((_over_cuts(part, {moment: cut}) for cut in fine_enough if cut in known), None)

    return in_terms_of(expr, known) or in_terms_of(transform(expr, replacement), known)


def _pins(keys: Sequence[Expr], moment: Expr, grain: str) -> bool:
    """Whether `keys` tell any two values of `moment` apart that differ once cut to `grain`."""
    finer = [call(unit, types.BIGINT, moment) for unit in _GRAINS[_GRAINS.index(grain) : -1]]
    has_day = cast(moment, types.DATE) in keys or _cut(moment, "day") in keys
    return _cut(moment, grain) in keys or (has_day and all(field in keys for field in finer))


def _determinants(keys: Sequence[Expr]) -> Iterator[list[Expr]]:
    """Other keys from which `keys` follow: the columns that they read."""
    columns = sorted(
        {part for key in keys for part in parts_of(key) if isinstance(part, Column)}, key=lambda c: c.index
    )
    if columns and not set(keys) <= set(columns) and all(types.equal_means_same(c.type) for c in columns):
        yield list(columns)


@choice("decompose", Aggregate)
def group_by_cheap_key(node: Aggregate) -> Iterator[Node]:
    """Group by the hour, say, and extract the date and the weekday once a group."""
    if node.groupings and not node.sets:
        return
    for columns in _determinants(node.keys):
        if result := in_two_stages(node, columns, lambda finer: finer):
            yield result
    grains: dict[Expr, set[str]] = defaultdict(set)
    for found in filter(None, (_grain(part) for key in node.keys for part in parts_of(key))):
        grains[found[0]].add(found[1])
    finest = {moment: min(seen, key=_GRAINS.index) for moment, seen in grains.items()}
    cuts = {moment: _cut(moment, grain) for moment, grain in finest.items()}
    fields = [_over_cuts(key, cuts) for key in node.keys]
    known = {cut: cut for cut in cuts.values()}
    keys = [*known, *(key for key, field in zip(node.keys, fields, strict=True) if in_terms_of(field, known) is None)]
    if not cuts or set(keys) == set(node.keys):
        return
    fields = [key if key in keys else field for key, field in zip(node.keys, fields, strict=True)]
    if node.is_plain and all(_pins(node.keys, moment, grain) for moment, grain in finest.items()):
        result = _fields_after(node, keys, fields)
    else:
        result = in_two_stages(replace(node, keys=tuple(fields)), keys, lambda finer: finer)
    if result:
        yield result
