"""Plans as Spark's SQL."""

from __future__ import annotations

from forerun.plan import types
from forerun.plan.nodes import Node, Query

_TYPES = {
    "BOOLEAN": "boolean",
    "TINYINT": "tinyint",
    "SMALLINT": "smallint",
    "INTEGER": "int",
    "BIGINT": "bigint",
    "HUGEINT": "decimal(38,0)",
    "FLOAT": "float",
    "DOUBLE": "double",
    "VARCHAR": "string",
    "DATE": "date",
    "TIMESTAMP": "timestamp_ntz",
    "TIMESTAMP WITH TIME ZONE": "timestamp",
    "BLOB": "binary",
}


class SparkDialect:
    def __init__(self, timezone: str = "UTC") -> None:
        self.timezone = timezone

    def type_name(self, type: str) -> str | None:
        digits = types.decimal(type)
        return f"decimal({digits[0]},{digits[1]})" if digits else _TYPES.get(type)

    def holds(self, type: str) -> bool:
        return self.type_name(type) is not None

    def supports(self, node: Node) -> bool:
        return False

    def select(self, query: Query) -> str:
        raise NotImplementedError
