"""Plans as PostgreSQL's SQL."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from forerun.engines.dialects import measures
from forerun.engines.dialects.allowlist import Entry, Unsupported
from forerun.engines.dialects.dialect import AllowlistDialect
from forerun.engines.dialects.expressions import Site, Writer
from forerun.engines.dialects.statements import Statements
from forerun.engines.postgres.functions import MEASURES, SCALARS
from forerun.engines.protocol import QueryFailed
from forerun.plan import functions, types
from forerun.plan.expressions import Call, Column, Expr, parts_of
from forerun.plan.nodes import Aggregate, Join, Node, Project, Query, SetOperation, SidedJoin, Window
from forerun.plan.properties import equated
from forerun.plan.traverse import walk
from forerun.sql import quoting
from forerun.sql.generate import Select

HASH_JOINS = "/* no nested loops */ "
"""Starts a SELECT that is to be run with `enable_nestloop` off."""
MOST_COLUMNS = 1600
_MOST_ARGUMENTS = 100


class _Writer(Writer):
    type_names: ClassVar = {
        types.BOOLEAN: "boolean",
        "TINYINT": "smallint",
        "SMALLINT": "smallint",
        types.INTEGER: "integer",
        types.BIGINT: "bigint",
        types.HUGEINT: "numeric",
        "DECIMAL": "numeric",
        "FLOAT": "real",
        types.DOUBLE: "double precision",
        types.VARCHAR: "text",
        types.DATE: "date",
        "TIME": "time",
        types.TIMESTAMP: "timestamp",
        types.TIMESTAMPTZ: "timestamptz",
        "UUID": "uuid",
        "BLOB": "bytea",
    }
    scalars, measures, windows = SCALARS, MEASURES, measures.WINDOWS
    features = frozenset({"GROUPS", "EXCLUDE"})
    bytewise = ' COLLATE "C"'

    def name(self, text: str) -> str:
        return quoting.name(text)

    def string(self, text: str) -> str:
        if "\0" in text:
            raise Unsupported("a NUL in text")
        # Only after E does a backslash mean the same under every setting.
        quoted = quoting.string(text.replace("\\", "\\\\"))
        return "CAST(" + "E" * ("\\" in text) + f"{quoted} AS text)"

    def blob(self, digits: str) -> str:
        return f"decode('{digits}', 'hex')"

    def failure(self, message: str, type: str) -> str:
        # The subquery keeps the planner from computing it ahead.
        return f"CAST(CAST(CAST((SELECT {self.string(f'error: {message}')}) AS integer) AS text) AS {self.spell(type)})"

    def entry(self, site: Site, is_scalar: bool) -> Entry:
        if site.name.startswith("concat") and len(site.args) >= _MOST_ARGUMENTS:
            raise Unsupported("so many arguments")
        return super().entry(site, is_scalar)

    def condition(self, expr: Expr, columns: Sequence[str]) -> str:
        """No hash or merge join takes IS NOT DISTINCT FROM. Both take arrays, in which NULLs are equal."""
        if isinstance(expr, Call) and expr.name == functions.SAME and all(arg.columns for arg in expr.args):
            arrays = [f"ARRAY[CAST({self.render(arg, columns)} AS {self.spell(arg.type)})]" for arg in expr.args]
            return f"({' = '.join(arrays)})"
        if isinstance(expr, Call) and expr.name == functions.DIFFERENT:
            # The planner expects a semi join on the bare test to keep no rows, and puts nested loops over it.
            return f"CASE WHEN {self.render(expr, columns)} THEN true ELSE false END"
        return super().condition(expr, columns)


class _Statements(Statements):
    most_columns, most_sets = MOST_COLUMNS, 4096

    def fenced(self, select: Select) -> Select:
        return self.subquery(replace(self.subquery(select), tail="\nOFFSET 0"))

    def semi_join(self, node: SidedJoin, left: Select, right: Select) -> Select:
        conditions = self.conditions(node.conditions, [*left.columns, *right.columns])
        matches = replace(right, columns=[], where=(*right.where, *conditions))
        return replace(left, where=(*left.where, f"{'NOT ' * (node.kind == 'anti')}EXISTS ({matches.sql()})"))

    def join(self, node: SidedJoin, words: str, left: Select, right: Select) -> Select:
        if node.kind == "full" and not any(o.columns for _, o, _ in equated(node.conditions, node.left_columns)):
            raise Unsupported("a full join without an equality")
        return super().join(node, words, left, right)


def _computes_on_text(node: Node) -> bool:
    """Passing it on means the same in any encoding."""
    passed = node.values if isinstance(node, Project) else ()
    computed = [expr for expr in node.expressions if not (isinstance(expr, Column) and expr in passed)]
    return any(part.type == types.VARCHAR for expr in computed for part in parts_of(expr))


class PostgresDialect(AllowlistDialect):
    """Text may have any collation there, and the session any time zone."""

    title = "PostgreSQL"
    writer_class = _Writer
    statements_class = _Statements
    is_utf8 = True
    """Known once the engine connects. In another encoding, text has other bytes, lengths and order."""

    def supports(self, node: Node) -> bool:
        return (self.is_utf8 or not _computes_on_text(node)) and super().supports(node)

    def select(self, query: Query) -> str:
        """PostgreSQL can take a computed input of a join for one row, and then loops over it for each other row."""
        if not self.is_utf8 and any(map(_computes_on_text, walk([query.node]))):
            raise QueryFailed("a database whose encoding is not UTF8 cannot compute on text as DuckDB does")
        joins = (node for node in walk([query.node]) if isinstance(node, Join | SidedJoin))
        computed = (below for join in joins for below in walk(join.inputs))
        is_risky = any(
            isinstance(n, Window | SetOperation) or (isinstance(n, Aggregate) and n.keys and n.measures)
            for n in computed
        )
        return HASH_JOINS * is_risky + super().select(query)
