"""DuckDB's bound, unoptimized plan as nodes. Strict: whatever is not understood in full is `Unsupported`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple
from typing import cast as typed

from forerun.plan import functions
from forerun.plan.expressions import Call, Expr, Literal, column, columns_of, shift, test
from forerun.plan.measures import COUNT, Measure, Order, WindowCall, map_order
from forerun.plan.nodes import (
    Aggregate,
    Join,
    JoinKind,
    Limit,
    Node,
    Project,
    Query,
    SetKind,
    SetOperation,
    SidedJoin,
    Unnest,
    Values,
    Window,
    filtered,
    projected,
)
from forerun.plan.properties import depends_on_order
from forerun.plan.traverse import walk
from forerun.plan.types import BIGINT
from forerun.sql.decode_expressions import (
    COMPARISONS,
    Row,
    decode_all,
    decode_expression,
    decode_measure,
    decode_order,
    decode_window,
)
from forerun.sql.decode_values import NO_INDEX, Json, Unsupported, decode_type, only_known

_JOIN_FIELDS = "join_type mark_index left_projection_map right_projection_map conditions condition mark_types"
_SET_FIELDS = "column_count setop_all allow_out_of_order"
_FIELDS = {
    f"LOGICAL_{name}": frozenset(["type", "children", "table_index", *fields.split()])
    for name, fields in {
        "GET": "returned_types names table_filters qname has_serialize function_data column_indexes extra_info "
        "source_ordinality table_filters_by_projection parameters arguments positional_arguments named_parameters",
        "DUMMY_SCAN": "",
        "EXPRESSION_GET": "expr_types expressions",
        "EMPTY_RESULT": "return_types bindings",
        "PROJECTION": "expressions",
        "FILTER": "expressions",
        "CROSS_PRODUCT": "",
        "COMPARISON_JOIN": _JOIN_FIELDS,
        "ANY_JOIN": _JOIN_FIELDS,
        "ASOF_JOIN": _JOIN_FIELDS,
        "AGGREGATE_AND_GROUP_BY": "expressions group_index aggregate_index groupings_index groups grouping_sets "
        "grouping_functions distinct_validity",
        "DISTINCT": "distinct_type distinct_targets order_by",
        "WINDOW": "window_index expressions",
        "UNNEST": "unnest_index expressions",
        "UNION": _SET_FIELDS,
        "EXCEPT": _SET_FIELDS,
        "INTERSECT": _SET_FIELDS,
        "ORDER_BY": "orders",
        "LIMIT": "limit_val offset_val",
        "MATERIALIZED_CTE": "column_count ctename materialize",
        "CTE_REF": "cte_index chunk_types bound_columns",
    }.items()
}
_KINDS: dict[str, JoinKind] = {
    "LEFT": "left",
    "RIGHT": "left",
    "FULL": "full",
    "SEMI": "semi",
    "ANTI": "anti",
    "MARK": "mark",
    "SINGLE": "single",
}


class _Decoded(NamedTuple):
    """A node; what each of the DuckDB operator's columns is in it; and the order that its rows were sorted in."""

    node: Node
    row: Row
    order: Order = ()

    @staticmethod
    def of(node: Node) -> _Decoded:
        return _Decoded(node, node.columns)

    @property
    def values(self) -> list[Expr]:
        return [value or Literal(BIGINT, None) for value in self.row]


def _moved(row: Row, by: int) -> list[Expr | None]:
    return [value and shift(value, by) for value in row]


class _Decoder:
    def __init__(self, tables: Mapping[str, Node]) -> None:
        self._tables = tables
        self._ctes: dict[int, _Decoded] = {}
        self.dropped_order = False

    def decode(self, item: Json) -> _Decoded:
        while item["type"] == "LOGICAL_MATERIALIZED_CTE":
            only_known(item, _FIELDS[item["type"]])
            definition, body = item["children"]
            self._ctes[item.get("table_index", 0)] = self.decode(definition)
            item = body
        name = item["type"].removeprefix("LOGICAL_").lower()
        if item["type"] not in _FIELDS:
            raise Unsupported(name.replace("_", " ").replace("cte", "CTE"))
        method: Callable[..., _Decoded] = getattr(self, f"_{name}")
        children = [self.decode(child) for child in item.get("children", ())]
        decoded = method(item, *children)
        only_known(item, _FIELDS[item["type"]])
        if not decoded.order and any(child.order and not _ends_in_limit(child.node) for child in children):
            self.dropped_order = True
        return decoded

    def _get(self, item: Json, *children: _Decoded) -> _Decoded:
        if item["qname"]["path"] != ["seq_scan"] or children:
            raise Unsupported(f"the table function {item['qname']['path'][-1]}")
        only_known(item.get("table_filters", {}), frozenset())
        only_known(item.get("extra_info", {}), frozenset())
        node = self._tables[item["function_data"]["table"].lower()]
        row: list[Expr | None] = []
        for entry in item.get("column_indexes") or [{"index": NO_INDEX}]:
            only_known(entry, {"index"})
            index = entry.get("index", 0)
            if index < node.width and " COLLATE " in node.types[index]:
                raise Unsupported("a collation")
            row.append(column(index, node.types[index]) if index < node.width else None)
        return _Decoded(node, row)

    def _dummy_scan(self, item: Json) -> _Decoded:
        return _Decoded(Values(((),), ()), [None])

    def _expression_get(self, item: Json, child: _Decoded) -> _Decoded:
        if child.node != Values(((),), ()):
            raise Unsupported("VALUES that read a subquery")
        rows = tuple(decode_all(row, child.row) for row in item["expressions"])
        return _Decoded.of(Values(rows, tuple(map(decode_type, item["expr_types"]))))

    def _empty_result(self, item: Json) -> _Decoded:
        return _Decoded.of(Values((), tuple(map(decode_type, item["return_types"]))))

    def _cte_ref(self, item: Json) -> _Decoded:
        return self._ctes[item.get("cte_index", 0)]

    def _projection(self, item: Json, child: _Decoded) -> _Decoded:
        # A subquery's plan may pass on a row id that nothing reads.
        picks_row_id = [e["type"] == "BOUND_REF" and child.row[e.get("index", 0)] is None for e in item["expressions"]]
        values = decode_all(
            [e for e, skip in zip(item["expressions"], picks_row_id, strict=True) if not skip], child.row
        )
        node = Project(_scalar_subquery(child.node, values), (*values, *(key.expr for key in child.order)))
        columns = iter(node.columns)
        row = [None if skip else next(columns) for skip in picks_row_id]
        return _Decoded(node, row, map_order(child.order, lambda _: next(columns)))

    def _filter(self, item: Json, child: _Decoded) -> _Decoded:
        conditions = decode_all(item.get("expressions", ()), child.row)
        if isinstance(child.node, Join):  # one FROM and its WHERE
            return child._replace(node=Join(child.node.parts, child.node.conditions + conditions))
        return child._replace(node=filtered(child.node, conditions))

    def _cross_product(self, item: Json, left: _Decoded, right: _Decoded) -> _Decoded:
        parts: list[Node] = []
        conditions: list[Expr] = []
        for side, start in ((left.node, 0), (right.node, left.node.width)):
            parts.extend(side.parts if isinstance(side, Join) else [side])
            conditions.extend(shift(c, start) for c in (side.conditions if isinstance(side, Join) else ()))
        return _Decoded(Join(tuple(parts), tuple(conditions)), [*left.row, *_moved(right.row, left.node.width)])

    def _comparison_join(self, item: Json, left: _Decoded, right: _Decoded) -> _Decoded:
        type, asof = item["join_type"], item["type"] == "LOGICAL_ASOF_JOIN"
        first, second = (right, left) if type == "RIGHT" else (left, right)
        rows = list(first.row), _moved(second.row, first.node.width)
        left_row, right_row = rows[::-1] if type == "RIGHT" else rows
        conditions = [decode_expression(item["condition"], left_row + right_row)] if "condition" in item else []
        for entry in item.get("conditions", ()):
            only_known(entry, {"left", "right", "comparison"})
            if entry.get("right") is None:
                conditions.append(decode_expression(entry["left"], left_row + right_row))
            else:
                sides = decode_expression(entry["left"], left_row), decode_expression(entry["right"], right_row)
                conditions.append(test(COMPARISONS[entry["comparison"]], *sides))
        left_row = [left_row[i] for i in item.get("left_projection_map") or range(len(left_row))]
        right_row = [right_row[i] for i in item.get("right_projection_map") or range(len(right_row))]
        if type == "INNER" and not asof:
            product = self._cross_product(item, left, right).node
            assert isinstance(product, Join)
            return _Decoded(Join(product.parts, (*product.conditions, *conditions)), left_row + right_row)
        kind = typed(JoinKind, {"INNER": "asof", "LEFT": "asof left"}[type]) if asof else _KINDS[type]
        tests = _mark_tests(item, conditions, left.node.width) if kind == "mark" else ()
        node = SidedJoin(kind, first.node, second.node, tuple(conditions[: len(conditions) - len(tests)]), tests)
        added = [] if kind in ("semi", "anti") else [node.columns[-1]] if kind == "mark" else right_row
        return _Decoded(node, [*left_row, *added])

    _any_join = _asof_join = _comparison_join

    def _aggregate_and_group_by(self, item: Json, child: _Decoded) -> _Decoded:
        keys = decode_all(item.get("groups", ()), child.row)
        measures = tuple(decode_measure(entry, child.row) for entry in item.get("expressions", ()))
        sets = tuple(tuple(entry) for entry in item.get("grouping_sets", ()))
        groupings = tuple(tuple(entry) for entry in item.get("grouping_functions", ()))
        if sets == (tuple(range(len(keys))),):
            sets = ()
        return _Decoded.of(Aggregate(child.node, keys, measures, sets, groupings))

    def _distinct(self, item: Json, child: _Decoded) -> _Decoded:
        targets = decode_all(item["distinct_targets"], child.row)
        if set(targets) == set(child.values):
            return _Decoded.of(Aggregate(child.node, tuple(child.values)))
        order = decode_order((item.get("order_by") or {}).get("orders", ()), child.row)
        if item["distinct_type"] != "DISTINCT_ON" or not order:
            raise Unsupported("DISTINCT that picks any row")
        ranked = Window(child.node, (WindowCall(Measure("row_number", BIGINT), targets, order),))
        return _Decoded(filtered(ranked, [test("=", ranked.columns[-1], Literal(BIGINT, "1"))]), child.row)

    def _window(self, item: Json, child: _Decoded) -> _Decoded:
        node = Window(child.node, tuple(decode_window(entry, child.row) for entry in item["expressions"]))
        return _Decoded(node, [*child.row, *node.columns[child.node.width :]])

    def _unnest(self, item: Json, child: _Decoded) -> _Decoded:
        lists = decode_all([entry["child"] for entry in item["expressions"]], child.row)
        if not all(value.type.endswith("[]") for value in lists):
            raise Unsupported("unnest of what is not a list")
        node = Unnest(child.node, lists)
        return _Decoded(node, [*child.row, *node.columns[child.node.width :]])

    def _union(self, item: Json, *children: _Decoded) -> _Decoded:
        word, keep_all = item["type"].removeprefix("LOGICAL_").lower(), item.get("setop_all", True)
        kind = typed(SetKind, word + " all" * (keep_all or word == "union"))
        node = SetOperation(kind, tuple(projected(child.node, child.values) for child in children))
        if any(part.types != node.types for part in node.parts) or node.width != item["column_count"]:
            raise Unsupported("a set operation over differing types")
        return _Decoded.of(Aggregate(node, node.columns) if word == "union" and not keep_all else node)

    _except = _intersect = _union

    def _order_by(self, item: Json, child: _Decoded) -> _Decoded:
        return child._replace(order=decode_order(item["orders"], child.row))

    def _limit(self, item: Json, child: _Decoded) -> _Decoded:
        count, offset = item["limit_val"], item["offset_val"]
        if not {count["type"], offset["type"]} <= {"UNSET", "CONSTANT_VALUE"}:
            raise Unsupported("a LIMIT that is not a constant number of rows")
        rows = None if count["type"] == "UNSET" else count.get("constant_integer", 0)
        return child._replace(node=Limit(child.node, child.order, rows, offset.get("constant_integer", 0)))


def _ends_in_limit(node: Node) -> bool:
    while isinstance(node, Project):
        node = node.input
    return isinstance(node, Limit)


def _mark_tests(item: Json, conditions: list[Expr], left_width: int) -> tuple[Expr, ...]:
    """The three-valued comparisons of a mark join. They follow the null-safe ones that correlate it."""
    null_safe = (functions.SAME, functions.DIFFERENT)
    names = [condition.name if isinstance(condition, Call) else "" for condition in conditions]
    correlated = len(item.get("mark_types", ()))
    if "condition" in item or any(entry.get("right") is None for entry in item["conditions"]):
        raise Unsupported("a subquery test with a general condition")
    if all(name in null_safe for name in names):
        return ()
    tests = conditions[correlated:]
    one_each_side = all(
        isinstance(t, Call) and sum(max(arg.columns, default=0) >= left_width for arg in t.args) == 1 for t in tests
    )
    several = len(tests) > 1 and (correlated or set(names) != {"="})
    if several or not one_each_side or not set(names[:correlated]) <= set(null_safe):
        raise Unsupported("a subquery test over several columns")
    return tuple(tests)


def _scalar_subquery(node: Node, values: tuple[Expr, ...]) -> Node:
    """`node`, knowing that its `first` is no choice where the reader raises unless there is just one row."""
    match node, values:
        case Aggregate(_, (), (Measure("first") as first, count)), (Call("case", (check, Call("error"), _)),) if (
            count == COUNT and check == test(">", column(1, BIGINT), Literal(BIGINT, "1"))
        ):
            return replace(node, measures=(replace(first, name="only"), count))
    return node


def decode(plan: Json, tables: Mapping[str, Node], names: tuple[str, ...]) -> Query:
    """The query that `plan` computes over `tables`, which are keyed by lower-case name."""
    decoder = _Decoder(tables)
    node, row, order = decoder.decode(plan)
    if None in row or len(row) != len(names):
        raise Unsupported("rowid")
    # SQL promises no order from a subquery, but DuckDB keeps it and people count on that.
    if decoder.dropped_order and (not order or any(map(_takes_rows_as_they_come, walk([node])))):
        raise Unsupported("ORDER BY in a subquery")
    values = [*_Decoded(node, row).values]
    values += dict.fromkeys(key.expr for key in order if key.expr not in values)
    result = columns_of(value.type for value in values)
    return Query(projected(node, values), names, map_order(order, lambda expr: result[values.index(expr)]))


def _takes_rows_as_they_come(node: Node) -> bool:
    return depends_on_order(node) and not (isinstance(node, Limit) and node.order)
