"""A plan as SQL. Each region of joins, filters and projections becomes one flat FROM and WHERE."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

from forerun.plan import functions
from forerun.plan.expressions import TRUE, Call, Expr, Literal, call
from forerun.plan.measures import Measure, Order
from forerun.plan.nodes import (
    Aggregate,
    Filter,
    Join,
    Limit,
    Node,
    Opaque,
    Project,
    Query,
    Scan,
    SetOperation,
    Shared,
    SidedJoin,
    Unnest,
    Values,
    Window,
)
from forerun.plan.traverse import until_shared, walk
from forerun.plan.types import FLOATS, has_floats
from forerun.sql import quoting
from forerun.sql.render import by_value, render, render_measure, render_order, render_window

Stored = Callable[[Shared], tuple[str, Sequence[str]]]
"""The table that holds a shared node, and its columns' names."""
_MOST_FILTERS = 10
_SKIP_NULLS = functions.SUMS | {"count_star", "count", "min", "max", "bool_and", "bool_or"}


class Statement(NamedTuple):
    """A query, and the statements that must come before it on its connection."""

    setup: tuple[str, ...]
    query: str


@dataclass(frozen=True)
class Select:
    """A SELECT being built. An `open` one has no clause after WHERE and computes nothing, so it can join another."""

    columns: Sequence[str]
    source: str
    where: tuple[str, ...] = ()
    tail: str = ""
    open: bool = True
    joins: bool = False

    def sql(self, names: Sequence[str] = ()) -> str:
        labels = [quoting.name(name) for name in names] or numbered(len(self.columns))
        values = ", ".join(f"{value} AS {label}" for value, label in zip(self.columns, labels, strict=False))
        where = f"\nWHERE {' AND '.join(self.where)}" if self.where else ""
        return f"SELECT {values or 'true AS c0'}\nFROM {self.source}{where}{self.tail}"

    @property
    def operand(self) -> str:
        return f"({self.source})" if self.joins else self.source


def numbered(width: int) -> list[str]:
    """The names of a shared node's columns in its table."""
    return [f"c{index}" for index in range(width)]


def _may_hide_nan(node: Opaque) -> bool:
    """A later step's filter must not go by the bounds of a Parquet file's floats, which may leave NaN out."""
    return any(map(has_floats, node.types)) and any("parquet" in sql.lower() for sql in (node.text, *node.setup))


def _unbounded(select: Select, node: Node) -> Select:
    """The same values. DuckDB carries bounds through every function, unless an argument is volatile."""
    one = "sign(random() + 1)"
    columns = [
        f"{value} * {one}" if type in FLOATS else f"list_resize([{value}], {one})[1]" if has_floats(type) else value
        for value, type in zip(select.columns, node.types, strict=True)
    ]
    return replace(select, columns=columns)


def _raises(exprs: Sequence[Expr]) -> bool:
    return any(expr.can_raise for expr in exprs)


def _can_test_its_value(measure: Measure) -> bool:
    is_simple = len(measure.args) < 2 and not measure.order and not any("[" in arg.type for arg in measure.args)
    return measure.where != TRUE and measure.name in _SKIP_NULLS and is_simple


def _with_few_filters(node: Aggregate) -> Aggregate:
    """For each FILTER DuckDB copies the arguments of all measures: a thousand take minutes, and gigabytes."""
    chosen = dict.fromkeys(filter(_can_test_its_value, node.measures))
    if len(chosen) <= _MOST_FILTERS:
        return node
    # Within a CASE, a part that several measures have would be computed for each.
    values = dict.fromkeys([*node.input.columns, *(each for m in chosen for each in (m.where, *m.args))])
    below = Project(node.input, tuple(values))
    columns = dict(zip(values, below.columns, strict=True))

    def tested(measure: Measure) -> Measure:
        value = columns[measure.args[0] if measure.args else measure.where]
        value = call("case", value.type, columns[measure.where], value, Literal(value.type, None))
        return replace(measure, name=measure.name.removesuffix("_star"), args=(value,), where=TRUE)

    return replace(node, input=below, measures=tuple(tested(m) if m in chosen else m for m in node.measures))


class Generator:
    """Writes DuckDB's SQL. The dialects of other engines replace what they spell another way."""

    def __init__(self, stored: Stored) -> None:
        self._stored = stored
        self._aliases = count(1)
        self.setup: list[str] = []
        self.render, self.render_order, self.render_window = render, render_order, render_window

    def table(self, relation: str, names: Sequence[str], rename: bool = False) -> Select:
        alias = f"t{next(self._aliases)}"
        source = f"{relation} AS {alias}" + (f"({', '.join(names)})" if rename and names else "")
        return Select([f"{alias}.{name}" for name in names], source)

    def subquery(self, select: Select) -> Select:
        return self.table(f"({select.sql()})", numbered(len(select.columns)))

    def open(self, node: Node, guarded: bool = False) -> Select:
        """`node`, ready for more clauses. DuckDB moves nothing that can raise into a `guarded` one."""
        select = self.select(node)
        if guarded and any(isinstance(n, SetOperation) and n.kind != "union all" for n in walk([node], until_shared)):
            select = replace(self.subquery(select), tail="\nOFFSET 0", open=False)  # or it tests both their inputs
        return select if select.open and not (guarded and (select.where or select.joins)) else self.subquery(select)

    def alone(self, node: Node) -> Select:
        """`node` with no WHERE left to apply, as the optional side of a join must be."""
        select = self.select(node)
        return select if select.open and not select.where else self.subquery(select)

    def select(self, node: Node) -> Select:
        match node:
            case Scan(relation, _, schema):
                return self.table(relation, [quoting.name(name) for name, _ in schema])
            case Shared():
                relation, names = self._stored(node)
                return self.table(relation, [quoting.name(name) for name in names])
            case Values(rows):
                body = [[by_value(value, ()) for value in row] for row in rows]
                body = body or [[f"CAST(NULL AS {type})" for type in node.types]]
                text = ", ".join(f"({', '.join(row) or 'true'})" for row in body)
                return self.table(f"(FROM (VALUES {text}){' LIMIT 0' * (not rows)})", numbered(node.width), True)
            case Opaque():
                whole = self.table(f"(\n{self.opaque(node)}\n)", numbered(node.width), rename=True)
                return self.subquery(_unbounded(whole, node)) if _may_hide_nan(node) else whole
            case Filter(input, conditions):
                below = self.open(input, _raises(conditions))
                return replace(below, where=(*below.where, *(render(c, below.columns) for c in conditions)))
            case Project(input, values):
                below = self.select(input) if node.only_picks else self.open(input)
                columns = [self.render(value, below.columns) for value in values]
                return replace(below, columns=columns, open=below.open and node.only_picks)
            case Join(parts, conditions):
                sides = [self.open(part, _raises(conditions)) for part in parts]
                columns = [name for side in sides for name in side.columns]
                where = (*(c for side in sides for c in side.where), *(render(c, columns) for c in conditions))
                return Select(columns, "\nCROSS JOIN ".join(side.operand for side in sides), where, joins=True)
            case SidedJoin("mark" | "single"):
                return self.correlated(node)
            case SidedJoin(kind, left, right, conditions):
                first = self.alone(left) if kind == "full" else self.open(left, _raises(conditions))
                second = self.open(right, True) if _raises(conditions) else self.alone(right)
                columns = [*first.columns, *second.columns]
                on = " AND ".join(render(c, columns) for c in conditions) or "true"
                source = f"{first.source}\n{kind.upper()} JOIN {second.operand} ON {on}"
                return Select(columns[: node.width], source, first.where, joins=True)
            case Aggregate():
                return self.aggregate(node)
            case Window(input, calls):
                below = self.open(input)
                added = [self.render_window(call, below.columns) for call in calls]
                return replace(below, columns=[*below.columns, *added], open=False)
            case Unnest(input, lists):
                below = self.open(input)
                added = [f"unnest({render(value, below.columns)})" for value in lists]
                return self.subquery(replace(below, columns=[*below.columns, *added]))
            case SetOperation(kind, parts):
                text = f"\n{kind.upper()}\n".join(f"({self.select(part).sql()})" for part in parts)
                return self.table(f"({text})", numbered(node.width))
            case Limit(input, order, rows, offset):
                below = self.open(input)
                limit = f" LIMIT {rows}" * (rows is not None) + f" OFFSET {offset}" * bool(offset)
                return replace(below, tail=f"\n{self.render_order(order, below.columns)}{limit}", open=False)
        raise AssertionError(node)

    def aggregate(self, node: Aggregate) -> Select:
        node = _with_few_filters(node)
        if node.is_plain:
            below = self.open(node.input)
            keys = [by_value(key, below.columns) for key in node.keys]
            group = ", ".join(keys) or "()"
        else:  # equal or constant keys must stay apart in grouping sets, so each gets a column of its own
            inner = self.open(node.input)
            below = self.subquery(
                replace(inner, columns=[*inner.columns, *(render(k, inner.columns) for k in node.keys)])
            )
            keys = list(below.columns[node.input.width :])
            sets = [f"({', '.join(keys[i] for i in chosen)})" for chosen in node.sets or [range(len(keys))]]
            group = f"GROUPING SETS ({', '.join(sets)})"
        measures = [render_measure(measure, below.columns) for measure in node.measures]
        groupings = [f"GROUPING({', '.join(keys[i] for i in chosen)})" for chosen in node.groupings]
        return replace(below, columns=[*keys, *measures, *groupings], tail=f"\nGROUP BY {group}", open=False)

    def correlated(self, node: SidedJoin) -> Select:
        left = self.open(node.left, _raises(node.expressions))
        right = self.open(node.right, _raises(node.expressions))
        columns = [*left.columns, *right.columns]
        matches = replace(right, where=(*right.where, *(render(c, columns) for c in node.conditions)))
        if node.kind == "single":
            added = [f"({replace(matches, columns=[name]).sql()})" for name in right.columns]
        elif not node.tests:
            added = [f"EXISTS ({replace(matches, columns=[]).sql()})"]
        else:
            mine, theirs, name = [], [], ""
            for test in node.tests:
                assert isinstance(test, Call)
                swapped = not test.args[0].columns.isdisjoint(node.right_columns)
                name = functions.MIRRORED[test.name] if swapped else test.name
                mine.append(by_value(test.args[swapped], columns))
                theirs.append(render(test.args[not swapped], columns))
            added = [f"(({', '.join(mine)}) {name} ANY ({replace(matches, columns=theirs).sql()}))"]
        return replace(left, columns=[*left.columns, *added], open=False)

    def opaque(self, node: Opaque) -> str:
        kind = "TABLE" if node.sealed and "rowid" in node.text.lower() else "VIEW"
        for (name, columns), source in zip(node.names, node.sources, strict=True):
            rows = self.select(source).sql(columns)
            self.setup.append(f"CREATE OR REPLACE TEMP {kind} {quoting.name(name)} AS {rows}")
        self.setup.extend(node.setup)
        return node.text

    def sorted(self, node: Node, order: Order) -> Select:
        if not order:
            return self.select(node)
        below = self.open(node)
        return replace(below, tail=f"\n{self.render_order(order, below.columns)}")


def generate(query: Query, stored: Stored) -> Statement:
    """The statement that gives `query`. A query with no names has numbered columns, except an opaque one."""
    generator = Generator(stored)
    if isinstance(query.node, Opaque) and not query.order:
        text = generator.opaque(query.node)
    else:
        text = generator.sorted(query.node, query.order).sql(query.names)
    return Statement(tuple(generator.setup), text)


def standalone(query: Query) -> str:
    """The SELECT of a query that reads no shared or opaque node."""
    return generate(query, dict[Shared, tuple[str, Sequence[str]]]().__getitem__).query
