"""Expressions, aggregate calls and window calls of DuckDB's serialized plan."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from forerun.plan import functions, types
from forerun.plan.expressions import TRUE, Call, Expr, Literal, call, cast, test
from forerun.plan.measures import Bound, Frame, Measure, Order, SortKey, WindowCall
from forerun.sql.decode_values import Json, Unsupported, decode_type, decode_value, only_known

Row = Sequence[Expr | None]
"""What each column of a DuckDB operator is in the node that stands for it; None for a row id."""

COMPARISONS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "!=",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
    "COMPARE_NOT_DISTINCT_FROM": functions.SAME,
    "COMPARE_DISTINCT_FROM": functions.DIFFERENT,
}
_OPERATORS = COMPARISONS | {
    "CONJUNCTION_AND": "and",
    "CONJUNCTION_OR": "or",
    "OPERATOR_NOT": "not",
    "OPERATOR_IS_NULL": "is null",
    "OPERATOR_IS_NOT_NULL": "is not null",
    "OPERATOR_COALESCE": "coalesce",
    "OPERATOR_TRY": "try",
    "COMPARE_IN": "in",
}
_ANY = {"expression_class", "type", "alias", "query_location", "query_location_length", "return_type"}
_CALL = _ANY | {"children", "arguments", "qname", "has_serialize", "positional_arguments", "function_data"}
_SCALAR = _CALL | {"is_operator", "named_arguments"}
_AGGREGATE = _CALL | {"aggregate_type", "filter", "order_bys", "state_export"}
_WINDOW = (
    _CALL
    | {"partitions", "orders", "filters", "ignore_nulls", "start", "end", "start_expr", "end_expr", "exclude_clause"}
    | {"distinct", "arg_orders", "sql_range_start", "sql_range_end", "sql_range_order_type", "sql_range_order_casts"}
    | {"sql_range_start_boundary", "sql_range_end_boundary"}
)
# Binding data that only repeats what the arguments and the result's type say.
_ECHOES = {"check_overflow", "return_type", "arguments", "variable_return_type", "separator"}
_OWN_ECHOES = {
    **dict.fromkeys(("list_aggr", "list_aggregate", "list_distinct", "list_unique"), frozenset({"bind_data"})),
    **dict.fromkeys(
        ("list_sort", "list_reverse_sort", "array_sort"),
        frozenset({"order_type", "null_order", "child_type", "is_grade_up", "sort_key"}),
    ),
}


_VERSIONS = ContextVar[Mapping[str, str]]("versions")


@contextmanager
def python_functions(versions: Mapping[str, str]) -> Iterator[None]:
    """Meanwhile, calls of the functions with these lower-case names are decoded too."""
    token = _VERSIONS.set(versions)
    try:
        yield
    finally:
        _VERSIONS.reset(token)


def _function_name(item: Json, allowed: frozenset[str]) -> str:
    *schema, name = item["qname"]["path"]
    if schema not in ([], ["system", "main"]) or name not in allowed:
        raise Unsupported(f"the function {name}")
    return str(name)


def decode_expression(item: Json, row: Row) -> Expr:
    kind = item["type"]
    if kind == "BOUND_REF":
        if (value := row[item.get("index", 0)]) is None:
            raise Unsupported("rowid")
        return value
    if kind == "VALUE_CONSTANT":
        return decode_value(item["value"])
    if kind == "CASE_EXPR":
        only_known(item, _ANY | {"case_checks", "else_expr"})
        checks = [check[part] for check in item["case_checks"] for part in ("when_expr", "then_expr")]
        return call("case", decode_type(item["return_type"]), *decode_all([*checks, item["else_expr"]], row))
    only_known(item, _SCALAR)
    args = decode_all(item.get("children", ()), row)
    type = decode_type(item["return_type"]) if "return_type" in item else types.BOOLEAN
    data = item.get("function_data") or {}
    if kind == "OPERATOR_CAST":
        only_known(data, {"try_cast", "is_default_cast"})
        return call("try_cast", type, args[0]) if data.get("try_cast") else cast(args[0], type)
    if kind in _OPERATORS:
        only_known(data, frozenset())
        return call(_OPERATORS[kind], type, *args)
    if kind == "COMPARE_NOT_IN":
        return test("not", test("in", *args))
    if kind == "COMPARE_BETWEEN":
        lower, upper = ">=" if data["lower_inclusive"] else ">", "<=" if data["upper_inclusive"] else "<"
        return test("and", test(lower, args[0], args[1]), test(upper, args[0], args[2]))
    if kind != "BOUND_FUNCTION":
        raise Unsupported(kind.removeprefix("BOUND_").lower())
    if version := _VERSIONS.get({}).get(name := item["qname"]["path"][-1].lower()):
        return call(name, type, *args, labels=(version,))
    name = "%" if item["qname"]["path"] == ["system", "main", "mod"] else _function_name(item, functions.SCALAR)
    only_known(data, _ECHOES.union(_OWN_ECHOES.get(name, ())))
    labels = tuple(item.get("named_arguments", ()))
    if len(labels) != (len(args) if name == "struct_pack" else 0):
        raise Unsupported(f"named arguments of {name}")
    match name, args:
        case "contains" | "list_contains", (Call("list_value", items), value) if items and all(
            isinstance(i, Literal) and i.text is not None and i.type == value.type for i in items
        ):
            return test("in", value, *items)
        case "-", (Literal(str(text)),) if type in types.INTEGERS and text.isdigit() and not type.startswith("U"):
            return Literal(type, str(-int(text)))
    return call(name, type, *args, labels=labels)


def decode_all(items: Sequence[Json], row: Row) -> tuple[Expr, ...]:
    return tuple([decode_expression(item, row) for item in items])


def decode_order(items: Sequence[Json], row: Row) -> Order:
    keys = []
    for item in items:
        only_known(item, {"type", "null_order", "expression"})
        descending = {"ASCENDING": False, "DESCENDING": True}[item["type"]]
        nulls_first = {"NULLS LAST": False, "NULLS FIRST": True}[item["null_order"]]
        keys.append(SortKey(decode_expression(item["expression"], row), descending, nulls_first))
    return tuple(keys)


def _measure(item: Json, name: str, row: Row, distinct: bool, where: Json | None, order: Sequence[Json]) -> Measure:
    args, type = decode_all(item.get("children", ()), row), decode_type(item["return_type"])
    data = item.get("function_data") or {}
    only_known(data, _ECHOES | {"quantiles", "order"})
    if "quantiles" in data and name.startswith("quantile"):
        # The argument was cast to DOUBLE after DuckDB took its exact value.
        exact = tuple(decode_value(quantile) for quantile in data["quantiles"])
        args = (args[0], Call(exact[0].type + "[]", "list_value", exact) if args[1].type.endswith("]") else exact[0])
    return Measure(
        name, type, args, distinct, decode_expression(where, row) if where else TRUE, decode_order(order, row)
    )


def decode_measure(item: Json, row: Row) -> Measure:
    only_known(item, _AGGREGATE)
    if item.get("state_export", "NONE") != "NONE":
        raise Unsupported("an exported aggregate state")
    order = (item.get("order_bys") or {}).get("orders", ())
    name = _function_name(item, functions.AGGREGATE)
    return _measure(item, name, row, item["aggregate_type"] == "DISTINCT", item.get("filter"), order)


def _bound(item: Json, end: str, order: Order, row: Row) -> tuple[str, Bound]:
    """The unit, if this end of the frame tells it, and the end."""
    words = item[end].split("_")
    if words[0] == "UNBOUNDED":
        return "", Bound(" ".join(words))
    if words[0] == "CURRENT":
        return words[2], Bound("CURRENT ROW")
    offset = decode_expression(item[f"{end}_expr"], row)
    if words[2] == "RANGE":  # the binder has turned the offset into the sort key plus or minus it
        key = offset.args[0] if isinstance(offset, Call) and offset.name in "+-" else TRUE
        key = cast(key, types.TIMESTAMP) if (key.type, offset.type) == (types.DATE, types.TIMESTAMP) else key
        if not (isinstance(offset, Call) and key == order[0].expr):
            raise Unsupported("a RANGE frame over a cast")
        offset = offset.args[1]
    if offset.columns:
        raise Unsupported("a frame whose size varies by row")
    return words[2], Bound(words[1], offset)


def decode_window(item: Json, row: Row) -> WindowCall:
    only_known(item, _WINDOW)
    if item["type"] == "WINDOW_AGGREGATE":
        name = _function_name(item, functions.AGGREGATE)
    elif (name := item["type"].removeprefix("WINDOW_").lower().replace("rank_dense", "dense_rank")) not in (
        functions.WINDOW
    ):
        raise Unsupported(f"the function {name}")
    function = _measure(item, name, row, item.get("distinct", False), item.get("filters"), item.get("arg_orders", ()))
    order = decode_order(item.get("orders", ()), row)
    (start_unit, start), (end_unit, end) = _bound(item, "start", order, row), _bound(item, "end", order, row)
    if start_unit and end_unit and start_unit != end_unit:
        raise Unsupported("a frame of mixed units")
    exclude = {"NO_OTHER": "", "CURRENT_ROW": "CURRENT ROW", "GROUP": "GROUP", "TIES": "TIES"}[item["exclude_clause"]]
    frame = Frame(start_unit or end_unit or "ROWS", start, end, exclude)
    return WindowCall(
        function, decode_all(item.get("partitions", ()), row), order, frame, bool(item.get("ignore_nulls"))
    )
