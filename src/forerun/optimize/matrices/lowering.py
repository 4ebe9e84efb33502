"""A term as nodes of the plan. Sums over a table and loops become nodes of their own, to be shared and kept."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from forerun.optimize.matrices import moments, products, pushing
from forerun.optimize.matrices.in_sql import NAN, InSql, number
from forerun.optimize.matrices.row_order import with_order_fixed
from forerun.plan.expressions import Expr, Literal, call
from forerun.plan.foreign import PACKED, Feed, Linear
from forerun.plan.nodes import Node, Project
from forerun.plan.terms import LEAVES, Axis, Origin, Term, rewritten, terms_in
from forerun.plan.types import BIGINT, DOUBLE, VARCHAR

_RULES = (
    pushing.choose_columns_in_table,
    pushing.filter_rows_in_table,
    pushing.aggregate_rows_in_sql,
    moments.sum_columns_in_one_pass,
    products.reorder_products,
)
_READERS = (*LEAVES, "stored")


class Lowered(NamedTuple):
    node: Node
    """A label, then the cells of each row."""
    rules: list[str]


def _feed(origin: Origin, values: Sequence[Expr], key: Expr | None, is_sorted: bool) -> tuple[Node, Feed]:
    columns = (*values, *([key] if key else []), *([origin.order[0].expr] if is_sorted else []))
    feed = Feed(tuple(range(len(values))), len(values) if key else None, len(columns) - 1 if is_sorted else None)
    return Project(origin.node, columns or (Literal(BIGINT, "0"),)), feed


def _fed(roots: Sequence[Term], key: Expr | None, may_sort: bool) -> tuple[list[Term], list[tuple[Node, Feed]]]:
    """`roots` over feeds, and each feed with its input. The first table that they read gives `key`."""
    leaves = [term for term in terms_in(roots) if term.operation in _READERS]
    widths = {leaf.options[0]: leaf.options[2] for leaf in leaves if leaf.operation == "sparse"}
    read: dict[Origin | Node, dict[Expr, int]] = {}
    for leaf in leaves:
        places = read.setdefault(leaf.options[0], {})
        for value in leaf.options[1] if leaf.operation in LEAVES else ():
            places.setdefault(value, len(places))

    def over_feed(term: Term) -> Term:
        """Without the tables that its shape refers to, which the node would otherwise hold on to."""
        options = term.options
        if term.operation in _READERS:
            values = options[1] if term.operation in LEAVES else ()
            options = list(read).index(options[0]), tuple(read[options[0]][value] for value in values)
        return replace(term, options=options, shape=(Axis(term.shape[0].size), Axis(term.width)))

    inputs = []
    for at, (origin, places) in enumerate(read.items()):
        if isinstance(origin, Node):
            inputs.append((origin, Feed()))
        else:
            source, feed = _feed(origin, list(places), None if at else key, may_sort and bool(origin.order))
            inputs.append((source, feed._replace(sparse_width=widths.get(origin))))
    return [rewritten(root, over_feed) for root in roots], inputs


def _streams(term: Term, rows: Term) -> bool:
    """Whether each row follows from one row of the table and from other tables."""
    if rows.args or not (tall := pushing.tall_below(term)):
        return False
    origin = rows.options[0]
    if any(each.operation in LEAVES and each.options[0] != origin for each in tall):
        return False
    others = [arg for each in tall for at, arg in enumerate(each.args) if at not in pushing.row_by_row(each)]
    return not any(each.operation in LEAVES and each.options[0] == origin for each in terms_in(others))


def _in_sql(body: Term, rows: Term, key: Expr) -> Node | None:
    """Where SQL can do all of it."""
    row = InSql().row(body)
    if not (row and row.origin and rows.operation == "cells" and rows.options[0] == row.origin):
        return None
    return Project(row.origin.node, (key, *(call("coalesce", DOUBLE, number(value), NAN) for value in row.values)))


class _Lowering:
    def __init__(self, as_written: bool, disabled: Collection[str]) -> None:
        self._as_written, self._disabled = as_written, disabled
        self.rules: list[str] = []

    def _allows(self, rule: Callable[[Term], Term]) -> bool:
        return not self._as_written and rule.__name__ not in self._disabled

    def _applied(self, rule: Callable[[Term], Term], root: Term) -> Term:
        result = rule(root) if self._allows(rule) else root
        self.rules += [rule.__name__] * (result != root)
        return result

    def node(self, term: Term) -> Node:
        root, key = with_order_fixed(term, self._as_written)
        for rule in _RULES:
            root = self._applied(rule, root)
        if key and self._allows(pushing.aggregate_rows_in_sql) and (node := _in_sql(root.args[0], root.args[1], key)):
            self.rules.append(pushing.aggregate_rows_in_sql.__name__)
            return node
        root, cells = root if self._as_written else rewritten(root, self._cut), [DOUBLE] * (term.width or 0)
        if key:
            return self._linear(root, (key.type, *cells), key)
        names = term.shape[0].names
        if names and len(set(names)) == len(names):
            return replace(self._linear(root, (VARCHAR, *cells)), labels=names)
        return self._linear(root, (BIGINT, *cells))

    def _cut(self, term: Term) -> Term | None:
        if term.operation not in ("moments", "iterate") or term.depths:
            return None
        results = moments.RESULTS if term.operation == "moments" else term.options[1]
        node = self._linear(Term("several", (term,), (), term.shape), (PACKED,) * results)
        return Term("stored", (), (node,), term.shape)

    def _linear(self, root: Term, types: tuple[str, ...], key: Expr | None = None) -> Linear:
        """`root` holds the program, and with a `key`, the rows that have it."""
        streams = bool(key) and _streams(*root.args)
        root = root if streams else self._applied(products.compute_once_outside_loop, root)
        (*rows, program), inputs = _fed(root.args[::-1], key, may_sort=root.args[0].operation != "moments")
        sources, feeds = tuple(source for source, _ in inputs), tuple(feed for _, feed in inputs)
        return Linear(sources, program, feeds, types, rows[0] if key else None, streams)


def lower(term: Term, as_written: bool, disabled: Collection[str] = ()) -> Lowered:
    """`term` has a known number of columns."""
    lowering = _Lowering(as_written, disabled)
    return Lowered(lowering.node(term), lowering.rules)
