"""Trading aggregates with joins and unions, and merging stacked ones. Each can hurt, so cost decides."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from forerun.optimize.rule import choice
from forerun.plan import types
from forerun.plan.blocks import Block, block_of, reordered
from forerun.plan.expressions import (
    TRUE,
    Call,
    Column,
    Expr,
    Literal,
    all_of,
    call,
    cast,
    column,
    columns_in,
    in_terms_of,
    partition,
    shift,
    substitute,
    test,
    transform,
)
from forerun.plan.measures import COUNT, Measure, combine, partials
from forerun.plan.nodes import Aggregate, Node, Project, SetOperation, SidedJoin, filtered, joined, projected
from forerun.plan.properties import is_unique


def regrouped(
    node: Aggregate, input: Node, keys: Sequence[Expr], value_of: Callable[[Measure, Callable[[Measure], Expr]], Expr]
) -> Node:
    """The columns of `node`, from an aggregate of `input`. `value_of` builds each measure from the ones it asks for."""
    asked: dict[Measure, Expr] = {}

    def ask(measure: Measure) -> Expr:
        return asked.setdefault(measure, column(len(keys) + len(asked), measure.type))

    values = [value_of(measure, ask) for measure in node.measures]
    result = replace(node, input=input, keys=tuple(keys), measures=tuple(asked))
    columns = result.columns
    return projected(result, [*columns[: len(keys)], *values, *columns[len(keys) + len(asked) :]])


def rolled_up(node: Aggregate, input: Node, known: Mapping[Expr, Expr], parts: Mapping[Measure, Expr]) -> Node | None:
    """`node` from a finer aggregate that `input` holds: `known` says where its keys are, `parts` its measures."""

    def over_keys(exprs: Sequence[Expr]) -> list[Expr] | None:
        found = [value for expr in exprs if (value := in_terms_of(expr, known)) is not None]
        return found if len(found) == len(exprs) else None

    def is_stored(measure: Measure) -> bool:
        return all(part in parts for part in partials(measure) or [None])

    def value_of(measure: Measure, ask: Callable[[Measure], Expr]) -> Expr:
        if is_stored(measure):
            return combine(measure, [parts[part] for part in partials(measure) or ()], ask)
        return ask(measure.map(lambda expr: in_terms_of(expr, known) or expr))

    keys = over_keys(node.keys)
    if keys is None or not all(
        is_stored(m) or (m.ignores_duplicates and over_keys(m.expressions)) for m in node.measures
    ):
        return None
    return regrouped(node, input, keys, value_of)


def finer_parts(measures: Sequence[Measure]) -> tuple[list[Expr], list[Measure]] | None:
    """The keys and measures that a finer aggregate needs to give `measures`, or None where it cannot."""
    keys: list[Expr] = []
    parts: list[Measure] = []
    for measure in measures:
        if (found := partials(measure)) is not None:
            parts += found
        elif measure.ignores_duplicates:
            keys += [expr for expr in measure.expressions if expr.columns]
        else:
            return None
    return keys, list(dict.fromkeys(parts))


def over_leaves_of(block: Block, node: Aggregate) -> Aggregate:
    """`node` written over the leaves of the block below it."""
    return node.over([joined(block.leaves, block.conditions)], lambda expr: substitute(expr, block.values))


def _largest_parts(exprs: Sequence[Expr], span: frozenset[int]) -> Iterator[Expr]:
    """The largest parts of `exprs` that read `span` alone and can be computed on any row."""
    for expr in exprs:
        if expr.columns and expr.columns <= span and not expr.can_raise:
            if isinstance(expr, Column) or types.equal_means_same(expr.type):
                yield expr
                continue
        if isinstance(expr, Call) and not expr.columns.isdisjoint(span):
            yield from _largest_parts(expr.args, span)


@choice("swap", Aggregate)
def aggregate_before_join(node: Aggregate) -> Iterator[Node]:
    """Aggregate by the join keys first, so that the join sees fewer rows and its columns are not grouped by.

    What goes first is one input, or all but one that gives text to the keys. The result is aggregated again, as the
    other inputs may repeat a key.
    """
    block = block_of(node.input)
    match block.leaves:
        case (SidedJoin("left", conditions=on) as join,) if not any(condition.can_raise for condition in on):
            yield from filter(None, [_aggregated_first(node, block._replace(leaves=join.inputs), 1, on)])
    everything = range(len(block.leaves))
    text = columns_in(substitute(key, block.values) for key in node.keys if types.width(key.type) > 8)
    firsts = [[position] for position in everything if len(everything) > 1]
    if len(everything) > 2:
        firsts += [[i for i in everything if i != last] for last in everything if text & block.span(last)]
    for first in firsts:
        if result := _aggregated_first(
            node, reordered(block, [*first, *(i for i in everything if i not in first)]), len(first)
        ):
            yield result


def _aggregated_first(node: Aggregate, block: Block, count: int, on: Sequence[Expr] | None = None) -> Node | None:
    """`node` over `block`, with the join of the first `count` leaves aggregated ahead of the others.

    Given the conditions `on`, the two leaves meet in a left join, and those of the block are tested after it.
    """
    width = block.offsets[count]
    span = frozenset(range(width))
    read = [columns_in(block.values[i] for i in columns_in(m.expressions)) for m in node.measures]
    if not all(columns <= span or m.ignores_duplicates for m, columns in zip(node.measures, read, strict=True)):
        return None
    flat = over_leaves_of(block, node)
    mine = dict.fromkeys(m for m in flat.measures if columns_in(m.expressions) <= span and partials(m) is not None)
    others = [measure for measure in flat.measures if measure not in mine]
    if not all(m.ignores_duplicates for m in others) or any(e.can_raise for m in mine for e in m.expressions):
        return None
    own, linking = partition(block.conditions, lambda condition: condition.columns <= span)
    needed = [*flat.keys, *linking, *(on or ()), *(expr for measure in others for expr in measure.expressions)]
    keys, rows = list(dict.fromkeys(_largest_parts(needed, span))), joined(block.leaves[:count], own)
    if not keys or is_unique(rows, keys) or not all(types.equal_means_same(key.type) for key in keys):
        return None
    parts = list(dict.fromkeys(part for measure in mine for part in partials(measure) or ()))
    early = Aggregate(rows, tuple(keys), tuple(parts))
    known = dict(zip(keys, early.columns, strict=False))
    known |= {value: shift(value, early.width - width) for value in flat.input.columns[width:]}
    tests, inputs = [transform(condition, known.get) for condition in linking], [early, *block.leaves[count:]]
    if on is None:
        join = joined(inputs, tests)
    else:
        join = filtered(SidedJoin("left", early, inputs[1], tuple(transform(c, known.get) for c in on)), tests)
    return rolled_up(flat, join, known, dict(zip(parts, early.columns[len(keys) :], strict=True)))


def _merged(outer: Measure, inner: Measure, can_be_empty: bool, ask: Callable[[Measure], Expr]) -> Expr | None:
    """`outer` of the values of `inner`, as one measure over the rows below both."""
    whole = replace(inner, where=all_of([inner.where, outer.where]))
    if outer.distinct or outer.order or partials(inner) != (inner,):
        return None
    if outer.name == inner.name and inner.ignores_duplicates and outer.type == inner.type:
        return ask(whole)
    if outer.name != "sum" or inner.ignores_duplicates or outer.args[0].type != inner.type:
        return None
    total = cast(ask(whole), outer.type)
    if inner.name in ("count", "count_star") and (can_be_empty or outer.where != TRUE):  # a sum of no counts is NULL
        any_row = test(">", ask(replace(COUNT, where=outer.where)), Literal(types.BIGINT, "0"))
        return call("case", outer.type, any_row, total, Literal(outer.type, None))
    return total


@choice("compose", Aggregate)
def merge_stacked_aggregates(node: Aggregate) -> Iterator[Node]:
    """Compute a sum of sums, or the like, in one pass, after any joins between the two.

    The inner aggregate needs keys: without, it has a row even where its input has none.
    """
    flat = over_leaves_of(block := block_of(node.input), node)
    for position, inner in enumerate(block.leaves):
        if isinstance(inner, Aggregate) and inner.keys and inner.is_plain:
            if merged := _merge(flat, block, position, inner):
                yield merged


def _merge(flat: Aggregate, block: Block, position: int, inner: Aggregate) -> Node | None:
    start = block.offsets[position]
    measured = dict(enumerate(inner.measures, start + len(inner.keys)))
    after = [shift(value, inner.input.width - inner.width) for value in flat.input.columns[start + inner.width :]]
    values = [*flat.input.columns[:start], *(shift(key, start) for key in inner.keys), *[TRUE] * len(measured), *after]

    def below(expr: Expr) -> Expr:
        return substitute(expr, values)

    def value_of(measure: Measure, ask: Callable[[Measure], Expr]) -> Expr | None:
        if columns_in(measure.expressions).isdisjoint(measured):
            return ask(measure.map(below)) if measure.ignores_duplicates else None
        match measure.args:
            case (Column(index),) if index in measured and measure.where.columns.isdisjoint(measured):
                part = measured[index].map(lambda expr: shift(expr, start))
                return _merged(replace(measure, where=below(measure.where)), part, not flat.constant_keys, ask)
        return None

    conditions = [below(condition) for condition in block.conditions]
    if (
        not columns_in([*flat.keys, *block.conditions]).isdisjoint(measured)
        or any(condition.can_raise for condition in conditions)
        or not all(types.equal_means_same(key.type) for key in inner.keys)
        or not all(value_of(measure, lambda asked: column(0, asked.type)) for measure in flat.measures)
    ):
        return None
    join = joined([*block.leaves[:position], inner.input, *block.leaves[position + 1 :]], conditions)
    return regrouped(flat, join, [below(key) for key in flat.keys], lambda measure, ask: value_of(measure, ask) or TRUE)


def in_two_stages(node: Aggregate, keys: Sequence[Expr], early: Callable[[Aggregate], Node]) -> Node | None:
    """`node` as a roll-up of the aggregate by `keys`, which `early` may compute its own way."""
    if (needs := finer_parts(node.measures)) is None:
        return None
    finer = Aggregate(node.input, tuple(dict.fromkeys([*keys, *needs[0]])), tuple(needs[1]))
    if not finer.keys and not finer.measures:
        return None
    known = dict(zip(finer.keys, finer.columns, strict=False))
    return rolled_up(node, early(finer), known, dict(zip(finer.measures, finer.columns[len(known) :], strict=True)))


def _is_grouped(node: Node) -> bool:
    return isinstance(node.input if isinstance(node, Project) else node, Aggregate)


@choice("distribute", Aggregate)
def aggregate_before_union(node: Aggregate) -> Iterator[Node]:
    """Aggregate each input of a UNION ALL first."""
    if (
        isinstance(union := node.input, SetOperation)
        and union.kind == "union all"
        and not all(map(_is_grouped, union.parts))
    ):
        if result := in_two_stages(node, node.keys, lambda finer: union.over([finer.over([p]) for p in union.parts])):
            yield result
