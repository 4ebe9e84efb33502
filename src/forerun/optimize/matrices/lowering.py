"""A term as nodes of the plan. Sums over a table and loops become nodes of their own, to be shared and kept."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from forerun.optimize.matrices import moments, products, pushing
from forerun.optimize.matrices.in_sql import NAN, InSql, number
from forerun.plan.expressions import Expr, Literal, call
from forerun.plan.foreign import PACKED, Feed, Linear
from forerun.plan.measures import Measure, SortKey, WindowCall
from forerun.plan.nodes import Node, Project, Window
from forerun.plan.terms import ONE, Axis, Origin, Term, rewritten, terms_in
from forerun.plan.types import BIGINT, DOUBLE, VARCHAR

_RULES = (
    pushing.choose_columns_in_table,
    pushing.filter_rows_in_table,
    pushing.aggregate_rows_in_sql,
    moments.sum_columns_in_one_pass,
    products.reorder_products,
)
_LEAVES = ("cells", "sparse")


class Lowered(NamedTuple):
    node: Node
    """A label, then the cells of each row."""
    rules: list[str]


def _origin(rows: Term) -> Origin:
    while rows.args:
        rows = rows.args[0]
    origin: Origin = rows.options[0]
    return origin


def _positional(term: Term) -> Iterator[Axis]:
    """The axes whose entries `term` tells apart, or pairs with others, by their positions."""
    shapes = [arg.shape for arg in term.args]
    together: list[list[Axis]] = []
    match term.operation, *term.options:
        case "map", _:
            together = [[shape[at] for shape in shapes if shape[at].size != 1] for at in (0, 1)]
        case ("hstack" | "mask",):
            together = [[shape[0] for shape in shapes]]
            yield from (shape[1] for shape in shapes)
        case ("matmul",):
            together = [[shapes[0][1], shapes[1][0]]]
        case "reduce", "argmin" | "argmax", axis:
            yield shapes[0][axis]
        case ("take" | "columns",):
            yield from (shapes[0][term.operation == "columns"], *shapes[1])
        case "among" | "call", *_:
            yield from (axis for shape in shapes for axis in shape)
        case "iterate", _, count, *_:
            yield from (axis for shape in shapes[: 2 * count] for axis in shape)
    for axes in together:
        yield from axes if len({axis.rows for axis in axes}) > 1 else ()


def _numbered(origin: Origin, key: Expr | None) -> Origin:
    """With each row's position as a last column: by the table's order, else by its key, else as the rows come."""
    order = origin.order or ((SortKey(key),) if key else ())
    node = Window(origin.node, (WindowCall(Measure("row_number", BIGINT), order=order),))
    return Origin(node, node, (SortKey(node.columns[-1]),))


class _Lowering:
    def __init__(self, as_written: bool, disabled: Collection[str]) -> None:
        self._as_written, self._disabled = as_written, disabled
        self.rules: list[str] = []

    def _allows(self, rule: object) -> bool:
        return not self._as_written and getattr(rule, "__name__", "") not in self._disabled

    def node(self, term: Term) -> Node:
        along, terms = term.shape[0], list(terms_in([term]))
        axes = [term.shape[1], *(axis for each in terms for axis in _positional(each))]
        is_table = bool(along.rows and not along.rows.args and along.size is None)
        axes += [along] if not along.key and not is_table else []
        ordered = {_origin(axis.rows) for axis in axes if axis.rows}
        keys = {_origin(axis.rows): axis.key for each in terms for axis in each.shape if axis.rows and axis.key}
        key, origins = along.key, dict[Origin, Origin]()
        for origin in {each.options[0] for each in terms if each.operation in _LEAVES}:
            own = Origin(origin.written, origin.written) if self._as_written else origin
            if is_counted := along.rows and is_table and not key and origin == _origin(along.rows):
                position = _numbered(own, keys.get(origin)).order[0].expr
                key = call("-", BIGINT, position, Literal(BIGINT, "1"))
            own = _numbered(own, keys.get(origin)) if is_counted or origin in ordered else own
            origins[origin] = own if origin in ordered else replace(own, order=())
        root = Term("several", (term, along.rows) if key and along.rows else (term,), (), (ONE, ONE))
        root = rewritten(
            root,
            lambda t: replace(t, options=(origins[t.options[0]], *t.options[1:])) if t.operation in _LEAVES else None,
        )
        for rule in filter(self._allows, _RULES):
            before, root = root, rule(root)
            self.rules += [rule.__name__] * (root != before)
        body, *labels = root.args
        row = InSql().row(body) if key and self._allows(pushing.aggregate_rows_in_sql) else None
        if key and row and row.origin and labels[0].operation == "cells" and labels[0].options[0] == row.origin:
            self.rules.append(pushing.aggregate_rows_in_sql.__name__)
            return Project(row.origin.node, (key, *(call("coalesce", DOUBLE, number(v), NAN) for v in row.values)))
        body = body if self._as_written else rewritten(body, self._cut)
        label = key.type if key else VARCHAR if along.names else BIGINT
        return self._linear(
            body, (label, *[DOUBLE] * (term.width or 0)), (labels[0], key) if key else None, along.names
        )

    def _cut(self, term: Term) -> Term | None:
        if term.operation not in ("moments", "iterate") or term.depths:
            return None
        node = self._linear(term, (PACKED,) * (4 if term.operation == "moments" else term.options[1]), None, None)
        return Term("stored", (), (node,), term.shape)

    def _linear(
        self, term: Term, types: tuple[str, ...], label: tuple[Term, Expr] | None, names: tuple[str, ...] | None
    ) -> Linear:
        streams = bool(label and _streams(term, label[0]))
        if not streams and self._allows(rule := products.compute_once_outside_loop):
            before, term = term, rule(term)
            self.rules += [rule.__name__] * (term != before)
        roots = [label[0], term] if label else [term]
        inputs: dict[Origin | Node, dict[Expr, None]] = {}
        widths: dict[Origin | Node, int] = {}
        for leaf in (each for each in terms_in(roots) if each.operation in (*_LEAVES, "stored")):
            inputs.setdefault(leaf.options[0], {}).update(dict.fromkeys(leaf.options[1] if leaf.options[1:] else ()))
            widths |= {leaf.options[0]: leaf.options[2]} if leaf.operation == "sparse" else {}
        places = {origin: at for at, origin in enumerate(inputs)}

        def fed(leaf: Term) -> Term | None:
            if leaf.operation not in (*_LEAVES, "stored"):
                return None
            values = list(inputs[origin := leaf.options[0]])
            columns = [tuple(map(values.index, leaf.options[1]))] if leaf.operation in _LEAVES else []
            return replace(leaf, options=(places[origin], *columns))

        sources, feeds = list[Node](), list[Feed]()
        for origin, values in inputs.items():
            source, feed = (
                (origin, Feed())
                if isinstance(origin, Node)
                else _feed(
                    origin, list(values), label[1] if label and not sources else None, term.operation != "moments"
                )
            )
            sources.append(source)
            feeds.append(feed._replace(sparse_width=widths.get(origin)))
        program, rows = (_bare(rewritten(root, fed)) for root in (term, roots[0]))
        return Linear(tuple(sources), program, tuple(feeds), types, rows if label else names, streams)


def _feed(origin: Origin, values: Sequence[Expr], key: Expr | None, may_sort: bool) -> tuple[Node, Feed]:
    added = [*([key] if key else []), *([origin.order[0].expr] if origin.order and may_sort else [])]
    position = len(values) + len(added) - 1 if origin.order and may_sort else None
    columns = (*values, *added) or (Literal(BIGINT, "0"),)
    return Project(origin.node, columns), Feed(tuple(range(len(values))), len(values) if key else None, position)


def _bare(root: Term) -> Term:
    """Without the tables that its shapes refer to, which a node would otherwise hold on to."""
    return rewritten(root, lambda term: replace(term, shape=(Axis(term.shape[0].size), Axis(term.width))))


def _streams(term: Term, rows: Term) -> bool:
    """Whether each row follows from one row of the table and from other tables."""
    if rows.args or not (tall := pushing.tall_below(term)):
        return False
    origin, own = rows.options[0], set(tall)
    if any(each.operation in _LEAVES and each.options[0] != origin for each in tall):
        return False
    others = [
        arg
        for each in tall
        for at, arg in enumerate(each.args)
        if arg not in own or (at and each.operation in ("matmul", "columns"))
    ]
    return not any(each.operation in _LEAVES and each.options[0] == origin for each in terms_in(others))


def lower(term: Term, as_written: bool, disabled: Collection[str] = ()) -> Lowered:
    """`term` has a known number of columns."""
    lowering = _Lowering(as_written, disabled)
    return Lowered(lowering.node(term), lowering.rules)
