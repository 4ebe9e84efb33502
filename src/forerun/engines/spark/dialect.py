"""Plans as Spark's SQL."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import ClassVar

from forerun.engines.dialects import measures
from forerun.engines.dialects.allowlist import Unsupported
from forerun.engines.dialects.dialect import AllowlistDialect
from forerun.engines.dialects.expressions import Writer
from forerun.engines.dialects.statements import Statements
from forerun.engines.spark.functions import MEASURES, SCALARS
from forerun.plan import types
from forerun.plan.expressions import FALSE, TRUE, Literal, test
from forerun.plan.measures import COUNT
from forerun.plan.nodes import Aggregate, Project, SetOperation, SidedJoin, Values
from forerun.sql.generate import Select

_SPECIAL = re.compile(r"['\\$\x00-\x1f]")
"""What these mean depends on settings, and Spark puts a variable's value for `${name}` even inside quotes."""


class _Writer(Writer):
    type_names: ClassVar = {
        types.BOOLEAN: "boolean",
        "TINYINT": "tinyint",
        "SMALLINT": "smallint",
        types.INTEGER: "int",
        types.BIGINT: "bigint",
        types.HUGEINT: "decimal(38,0)",
        "DECIMAL": "decimal",
        "FLOAT": "float",
        types.DOUBLE: "double",
        types.VARCHAR: "string",
        types.DATE: "date",
        types.TIMESTAMP: "timestamp_ntz",
        types.TIMESTAMPTZ: "timestamp",
        "BLOB": "binary",
    }
    scalars, measures, windows = SCALARS, MEASURES, measures.WINDOWS
    features = frozenset({"IGNORE NULLS"})

    def name(self, text: str) -> str:
        if "${" in text:
            raise Unsupported("a column's name that Spark would take for a variable")
        return "`" + text.replace("`", "``") + "`"

    def string(self, text: str) -> str:
        return f"CAST({self.blob(text.encode().hex())} AS string)" if _SPECIAL.search(text) else f"'{text}'"

    def blob(self, digits: str) -> str:
        return f"X'{digits}'"

    def failure(self, message: str, type: str) -> str:
        return f"CAST(raise_error({self.string(message)}) AS {self.spell(type)})"


class _Statements(Statements):
    def fenced(self, select: Select) -> Select:
        # Spark moves nothing past a condition that it takes to be random.
        return self.subquery(replace(self.subquery(select), where=("spark_partition_id() >= 0",)))

    def aggregate(self, node: Aggregate) -> Select:
        """Over no rows, Spark gives no row for the empty grouping set. So it gets one more, which no measure counts."""
        if () not in node.sets:
            return super().aggregate(node)
        real = Project(node.input, (*node.input.columns, *node.keys, TRUE))
        extra = Values((tuple(Literal(type, None) for type in real.types),), real.types)
        *keys, is_real = real.columns[node.input.width :]
        measures = [replace(m, where=test("case", is_real, m.where, FALSE)) for m in (*node.measures, COUNT)]
        groupings = (*node.groupings, tuple(range(len(keys))))
        padded = Aggregate(SetOperation("union all", (real, extra)), tuple(keys), tuple(measures), node.sets, groupings)
        groups = self.subquery(super().aggregate(padded))
        *columns, rolled_up = groups.columns
        rows = columns.pop(len(keys) + len(node.measures))
        return replace(groups, columns=columns, where=(f"({rows} > 0 OR {rolled_up} = {2 ** len(keys) - 1})",))

    def semi_join(self, node: SidedJoin, left: Select, right: Select) -> Select:
        return self.join(node, f"LEFT {node.kind.upper()}", left, right)


class SparkDialect(AllowlistDialect):
    """The session must be in ANSI mode and in the project's time zone."""

    title = "Spark"
    writer_class = _Writer
    statements_class = _Statements
