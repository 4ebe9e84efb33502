"""A dialect supports exactly what it can write."""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar

from forerun.engines.dialects.allowlist import Unsupported
from forerun.engines.dialects.expressions import Writer
from forerun.engines.dialects.statements import KNOWN, Statements
from forerun.plan.nodes import Node, Query, Scan, Shared
from forerun.sql.generate import numbered


class AllowlistDialect:
    """`timezone` is the project's."""

    title: ClassVar[str]
    writer_class: ClassVar[type[Writer]]
    statements_class: ClassVar[type[Statements]]

    def __init__(self, timezone: str = "UTC") -> None:
        self.writer = self.writer_class(timezone)
        self._supported: dict[str, bool] = {}

    def type_name(self, type: str) -> str | None:
        """The engine's type for one of DuckDB's, if it has one."""
        return self.writer.type_name(type)

    def holds(self, type: str) -> bool:
        return self.type_name(type) is not None

    def supports(self, node: Node) -> bool:
        if node.fingerprint not in self._supported:
            self._supported[node.fingerprint] = not self.objection(node)
        return self._supported[node.fingerprint]

    def objection(self, node: Node) -> str:
        """What in this one node keeps it off the engine. Empty if nothing does."""
        if type(node) not in (*KNOWN, Shared):
            return type(node).__name__
        try:
            for held in (node, *node.inputs):
                for name in held.types:
                    self.writer.spell(name)
            if not isinstance(node, Shared):
                inputs = [Scan("t", "t", tuple(zip(numbered(n.width), n.types, strict=True))) for n in node.inputs]
                self.statements_class(self.writer).select(node.over(inputs) if inputs else node)
        except Unsupported as reason:
            return str(reason)
        except RecursionError:
            return "too deep an expression"
        return ""

    def select(self, query: Query) -> str:
        select = self.statements_class(self.writer).sorted(query.node, query.order)
        return replace(select, columns=select.columns[: len(query.names) or None]).sql()
