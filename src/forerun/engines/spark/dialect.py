"""Plans as Spark's SQL."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from forerun.engines.dialects import measures
from forerun.engines.dialects.allowlist import Entry, Unsupported
from forerun.engines.dialects.dialect import AllowlistDialect
from forerun.engines.dialects.expressions import Site, Writer
from forerun.engines.dialects.statements import Statements
from forerun.engines.spark.functions import MEASURES, SCALARS
from forerun.engines.spark.guards import guarded
from forerun.plan import types
from forerun.plan.expressions import FALSE, TRUE, Call, Expr, Literal, column, digest, test
from forerun.plan.measures import COUNT
from forerun.plan.nodes import Aggregate, Filter, Node, Project, SetOperation, SidedJoin, Values
from forerun.sql.generate import Select

CALLED = "forerun_function_"
"""How the name of each Python function starts there."""
_SPECIAL = re.compile(r"['\\$\x00-\x1f]")
"""What these mean depends on settings, and Spark puts a variable's value for `${name}` even inside quotes."""
_PYTHON = Entry("", "any ...", "{name}({all})")
_LIST = Entry("list_value", "any ...", "array({all})")
_BLIND = ("case", "is null", "is not null")
"""Lists are only made and carried, for Python to read. These do not look inside one."""


def _is_list(type: str) -> bool:
    return type.endswith("[]")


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

    def __init__(self, timezone: str) -> None:
        super().__init__(timezone)
        self.declared: set[str] = set()
        self.calls: dict[str, Call] = {}

    def _named(self, call: Call) -> str:
        if call.name.lower() not in self.declared or not call.columns:
            raise Unsupported(f"the Python function {call.name}")
        name = CALLED + digest(f"{call.name}{call.version}{[arg.type for arg in call.args]}")
        self.calls[name] = call
        return name

    def type_name(self, type: str) -> str | None:
        item = super().type_name(type.removesuffix("[]"))
        return f"array<{item}>" if item and _is_list(type) else item

    def literal(self, value: Literal) -> str:
        if _is_list(value.type) and value.text is not None:
            raise Unsupported("a constant list")
        return super().literal(value)

    def render(self, expr: Expr, columns: Sequence[str]) -> str:
        return super().render(guarded(expr, self._named), columns)

    def condition(self, expr: Expr, columns: Sequence[str]) -> str:
        return self.render(guarded(expr, self._named, is_test=True), columns)

    def entry(self, site: Site, is_scalar: bool) -> Entry:
        if site.name in self.calls:
            return _PYTHON
        if site.name == "list_value" and {f"{arg.type}[]" for arg in site.args} == {site.type}:
            return _LIST
        if site.name not in _BLIND and any(map(_is_list, (site.type, *(arg.type for arg in site.args)))):
            raise Unsupported(f"{site.name} of a list")
        return super().entry(site, is_scalar)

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


def _calls_first(node: Aggregate) -> Aggregate:
    """Over a projection that makes its calls of Python functions, as Spark takes none in a measure."""
    values = list(node.input.columns)

    def computed(value: Expr) -> Expr:
        if not value.calls_python:
            return value
        values.append(value)
        return column(len(values) - 1, value.type)

    keys = tuple(map(computed, node.keys))
    measures = []
    for measure in node.measures:
        if measure.order:
            raise Unsupported(f"ORDER BY in {measure.name}")
        args = tuple(map(computed, measure.args))
        measures.append(replace(measure, args=args, where=computed(measure.where)))
    return Aggregate(Project(node.input, tuple(values)), keys, tuple(measures), node.sets, node.groupings)


class _Statements(Statements):
    most_keys_of_sets = 62  # Spark takes 64, and `aggregate` keeps a bit for each in a signed number

    def select(self, node: Node) -> Select:
        if any(expr.calls_python for expr in node.expressions):
            if isinstance(node, Aggregate):
                return self.select(_calls_first(node))
            if not isinstance(node, Project | Filter):
                raise Unsupported(f"a Python function in a {type(node).__name__}")
        is_compared = isinstance(node, SetOperation) and node.kind != "union all"
        compared = node.columns if is_compared else () if isinstance(node, Project | Values) else node.expressions
        if any(_is_list(expr.type) for expr in compared):
            raise Unsupported(f"a list in a {type(node).__name__}")
        return super().select(node)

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
    writer: _Writer

    @property
    def calls(self) -> dict[str, Call]:
        """The calls of Python functions that it has written, by their names there."""
        return self.writer.calls

    def declare(self, name: str, is_supported: bool) -> None:
        """Whether it supports calls of a Python function from now on."""
        (self.writer.declared.add if is_supported else self.writer.declared.discard)(name.lower())
        self._supported.clear()
