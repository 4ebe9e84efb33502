"""Whether a rendering still holds: does the database give the answers that Jinja got?"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from forerun.project.dbt.cursors import answer_of
from forerun.project.dbt.memory import Memory
from forerun.project.dbt.records import Node, Rendering, Statement

_ASKS_FOR_COLUMNS = re.compile(r"(?s).*\sfrom \(describe [^()]*\)\s*")


class Wait(BaseException):
    """The database does not yet hold what a node needs of it. It passes through dbt and Jinja."""


class Renderings:
    """`coming` holds the code of the relations that are still to be made, and `take_for_granted` may raise `Wait`."""

    def __init__(self, memory: Memory, coming: Mapping[str, str], take_for_granted: Callable[[str], None]) -> None:
        self._memory, self._coming, self._take_for_granted = memory, coming, take_for_granted

    def version(self, sql: str, is_behind: bool, shape: bool = False) -> str | None:
        """`is_behind` says that a relation before the node is still to be made."""
        version = self._memory.versions.of(sql, reached := set[str](), shape)
        coming = reached & self._coming.keys()
        if (version is None and is_behind) or (coming and not shape):
            raise Wait
        for relation in coming:
            self._take_for_granted(relation)
        return version

    def _gives(self, query: Statement, is_behind: bool) -> bool:
        basis = self.version(query.sql, is_behind, shape=bool(_ASKS_FOR_COLUMNS.fullmatch(query.sql)))
        if basis is None or basis != query.basis:
            import duckdb

            try:
                with self._memory.catalog.connection() as connection:
                    if query.answer not in ("", answer_of(connection, connection.execute(query.sql).fetchall())):
                        return False
            except duckdb.Error:
                return False
        query.basis = basis
        return True

    def _finds(self, key: str, kind: str, is_behind: bool) -> bool:
        memory = self._memory
        if key in self._coming:
            return kind == memory.kind_of(memory.by_relation[key])
        if is_behind and key in memory.catalog.listing.schemas:
            raise Wait
        return memory.catalog.look(key) == kind

    def kept(self, node: Node, is_behind: bool) -> Rendering | None:
        """The last rendering, if dbt would now make the same."""
        found = self._memory.rendering(node)
        if found is None or found.writes or found.holds_secret:
            return None
        holds = all(self._finds(key, kind, is_behind) for key, kind in found.asked.looked.items())
        return found if holds and all(self._gives(query, is_behind) for query in found.asked.statements) else None

    def made(self, node: Node, is_behind: bool) -> Rendering | str:
        """A new one, or why dbt has to render the node as it builds it."""

        def before(key: str) -> None:
            if is_behind and (not key or key in self._coming or key in self._memory.catalog.listing.schemas):
                raise Wait

        found = self._memory.dbt().render(node, self._memory.scope, before)
        if isinstance(found, Rendering):
            self.stamp(found)
            self._memory.remember(node, found)
        return found

    def stamp(self, rendering: Rendering) -> None:
        """Notes the versions under which its queries were just answered."""
        for query in () if rendering.holds_secret else rendering.asked.statements:
            query.basis = self._memory.versions.of(query.sql, set(), bool(_ASKS_FOR_COLUMNS.fullmatch(query.sql)))
