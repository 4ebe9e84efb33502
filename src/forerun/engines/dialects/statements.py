"""Nodes in another engine's SQL, where that is not DuckDB's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import ClassVar

from forerun.engines.dialects.allowlist import Unsupported
from forerun.engines.dialects.expressions import Writer
from forerun.engines.dialects.subqueries import as_left_joins
from forerun.plan import functions, types
from forerun.plan.expressions import FALSE, Call, Column, Expr, all_of, rejects_nulls, test
from forerun.plan.nodes import (
    Aggregate,
    Filter,
    Join,
    Limit,
    Node,
    Project,
    Scan,
    SetOperation,
    Shared,
    SidedJoin,
    Values,
    Window,
)
from forerun.plan.properties import is_restrictive
from forerun.plan.traverse import walk
from forerun.sql.generate import Generator, Select, numbered

KNOWN = (Scan, Values, Filter, Project, Join, SidedJoin, Aggregate, Window, SetOperation, Limit)
_MOST_ROWS = 2**31 - 1


def _not_stored(node: Shared) -> tuple[str, Sequence[str]]:
    raise Unsupported("a shared node")


def _plain_equalities(conditions: Sequence[Expr]) -> list[Expr]:
    """With `=` for IS NOT DISTINCT FROM where another condition turns NULLs away, as indexes and statistics know it."""

    def is_tested(value: Expr) -> bool:
        return isinstance(value, Column) and any(rejects_nulls(c, value.columns) for c in conditions)

    return [
        test("=", *c.args) if isinstance(c, Call) and c.name == functions.SAME and any(map(is_tested, c.args)) else c
        for c in conditions
    ]


def _in_turn(conditions: Sequence[Expr]) -> list[Expr]:
    """A condition that can raise is tried only where those before it hold."""
    return [
        Call(types.BOOLEAN, "case", (all_of(conditions[:position]), c, FALSE)) if position and c.can_raise else c
        for position, c in enumerate(conditions)
    ]


class Statements(Generator, ABC):
    """Writes one SELECT. Raises `Unsupported` for whatever the engine might compute another way."""

    most_columns: ClassVar[float] = inf
    most_sets: ClassVar[float] = inf
    most_keys_of_sets: ClassVar[float] = inf

    def __init__(self, writer: Writer) -> None:
        super().__init__(_not_stored)
        self.writer = writer
        self.render = lambda expr, columns: writer.render(expr, columns)
        self.render_order, self.render_window = writer.order, writer.window

    @abstractmethod
    def fenced(self, select: Select) -> Select:
        """`select` as a subquery that the engine moves no condition into."""

    @abstractmethod
    def semi_join(self, node: SidedJoin, left: Select, right: Select) -> Select:
        """A semi or an anti join."""

    def select(self, node: Node) -> Select:
        if type(node) not in KNOWN:
            raise Unsupported(type(node).__name__)
        if node.width > self.most_columns:
            raise Unsupported("so many columns")
        match node:
            case Aggregate(keys=keys, sets=sets) if sets and (
                len(sets) > self.most_sets or len(keys) > self.most_keys_of_sets
            ):
                raise Unsupported("so many grouping sets, or keys in them")
            case Scan(relation, _, schema):
                scan = self.table(relation, [self.writer.name(name) for name, _ in schema])
                suffixes = [self.writer.bytewise * (type == types.VARCHAR) for type in node.types]
                columns = [f"({c}{suffix})" if suffix else c for c, suffix in zip(scan.columns, suffixes, strict=True)]
                return replace(scan, columns=columns)
            case Values():
                return self.values(node)
            case Filter(input, conditions):
                below = self.tested(input, conditions)
                return replace(below, where=(*below.where, *self.conditions(_in_turn(conditions), below.columns)))
            case Join(parts, conditions):
                # With commas: PostgreSQL keeps the written order of more than eight JOINs.
                sides = [self.tested(part, conditions) for part in parts]
                columns = [name for side in sides for name in side.columns]
                where = (*(c for side in sides for c in side.where), *self.conditions(conditions, columns))
                return Select(columns, ",\n".join(side.source for side in sides), where, joins=True)
            case SidedJoin("mark" | "single"):
                return self.select(as_left_joins(node))
            case SidedJoin("semi" | "anti", left, right, conditions):
                return self.semi_join(node, self.tested(left, conditions), self.tested(right, conditions))
            case SidedJoin("left" | "full" as kind, left, right, conditions):
                return self.join(node, kind.upper(), self.tested(left, conditions), self.tested(right, conditions))
            case SidedJoin(kind):
                raise Unsupported(f"an {kind} join")
            case Limit(_, _, rows, offset) if (rows or 0) + offset > _MOST_ROWS:
                raise Unsupported("so large a limit")
        return super().select(node)

    def conditions(self, conditions: Sequence[Expr], columns: Sequence[str]) -> list[str]:
        return [self.writer.condition(condition, columns) for condition in _plain_equalities(conditions)]

    def tested(self, node: Node, conditions: Sequence[Expr]) -> Select:
        """`node`, ready for `conditions`. What can raise in those, or in the values they read, sees only its rows."""
        computed = node.values if isinstance(node, Project) else node.keys if isinstance(node, Aggregate) else ()
        if any(expr.can_raise for expr in (*conditions, *computed)) and any(
            is_restrictive(below) or isinstance(below, SetOperation) for below in walk([node])
        ):
            return self.fenced(self.select(node))
        return self.open(node)

    def join(self, node: SidedJoin, words: str, left: Select, right: Select) -> Select:
        if left.joins or (left.where and node.kind == "full"):
            left = self.subquery(left)
        if right.joins or right.where:
            right = self.subquery(right)
        columns = [*left.columns, *right.columns]
        on = " AND ".join(self.conditions(node.conditions, columns)) or "true"
        return Select(columns[: node.width], f"({left.source}\n{words} JOIN {right.source} ON {on})", left.where)

    def values(self, node: Values) -> Select:
        rows = [[self.render(value, ()) for value in row] for row in node.rows]
        rows = rows or [[f"CAST(NULL AS {self.writer.spell(type)})" for type in node.types]]
        text = ", ".join(f"({', '.join(row) or 'true'})" for row in rows)
        table = self.table(f"(VALUES {text})", numbered(max(node.width, 1)), rename=True)
        return replace(table, columns=table.columns[: node.width], where=() if node.rows else ("false",))

    def keyed(self, node: Aggregate) -> tuple[Select, Sequence[str]]:
        """The input, and a column for each key. A constant in GROUP BY would be taken for a position."""
        below = self.open(node.input)
        keys = [self.render(key, below.columns) for key in node.keys]
        if node.is_plain and all(isinstance(key, Column) for key in node.keys):
            return below, keys
        below = replace(below, columns=[*below.columns, *keys])
        # Equal or constant keys must stay apart in grouping sets.
        apart = node.is_plain or len({key for key in keys if key in below.columns[: node.input.width]}) == len(keys)
        below = self.subquery(below) if apart else self.fenced(below)
        return below, below.columns[node.input.width :]

    def aggregate(self, node: Aggregate) -> Select:
        below, keys = self.keyed(node)
        measures = [self.writer.measure(measure, below.columns) for measure in node.measures]
        groupings = []
        for chosen in node.groupings:
            bits = [f"{2**bit} * CAST(GROUPING({keys[i]}) AS bigint)" for bit, i in enumerate(reversed(chosen))]
            groupings.append(f"({' + '.join(bits)})" if node.sets else "CAST(0 AS bigint)")
        columns = [*keys, *measures, *groupings]
        if node.sets:
            sets = [f"({', '.join(keys[i] for i in chosen)})" for chosen in node.sets]
            if not keys or len({i for chosen in node.sets for i in chosen}) < len(keys):
                raise Unsupported("grouping sets without their keys")
            return replace(below, columns=columns, tail=f"\nGROUP BY GROUPING SETS ({', '.join(sets)})", open=False)
        if keys:
            return replace(below, columns=columns, tail=f"\nGROUP BY {', '.join(keys)}", open=False)
        # Only its measures make this one row, so a reader must not drop them from the same SELECT.
        row = self.subquery(replace(below, columns=columns or ["count(*)"]))
        return replace(row, columns=row.columns[: node.width])
