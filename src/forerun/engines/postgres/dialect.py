"""Plans as PostgreSQL's SQL."""

from __future__ import annotations

from forerun.plan import types
from forerun.plan.nodes import Node, Query

_TYPES = {
    "BOOLEAN": "boolean",
    "TINYINT": "smallint",
    "SMALLINT": "smallint",
    "INTEGER": "integer",
    "BIGINT": "bigint",
    "HUGEINT": "numeric",
    "FLOAT": "real",
    "DOUBLE": "double precision",
    "VARCHAR": "text",
    "DATE": "date",
    "TIME": "time",
    "TIMESTAMP": "timestamp",
    "TIMESTAMP WITH TIME ZONE": "timestamptz",
    "UUID": "uuid",
    "BLOB": "bytea",
}


class PostgresDialect:
    def __init__(self, timezone: str = "UTC") -> None:
        self.timezone = timezone

    def type_name(self, type: str) -> str | None:
        digits = types.decimal(type)
        return f"numeric({digits[0]},{digits[1]})" if digits else _TYPES.get(type)

    def holds(self, type: str) -> bool:
        return self.type_name(type) is not None

    def supports(self, node: Node) -> bool:
        return False

    def select(self, query: Query) -> str:
        raise NotImplementedError
