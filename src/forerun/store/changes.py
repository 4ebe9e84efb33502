"""Changing a stored table in place. A table of changes has its columns, then one that is true for a row to add."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import duckdb

from forerun.plan.expressions import columns_of, telling_apart
from forerun.sql.generate import numbered
from forerun.sql.render import render
from forerun.store.hashing import row_hash
from forerun.store.ledger import DeltaFailed


class Changes(NamedTuple):
    table: str
    types: Sequence[str]
    added: int
    removed: int
    hashes: int
    """What they add to the sum of the rows' hashes."""

    @staticmethod
    def of(connection: duckdb.DuckDBPyConnection, table: str, types: Sequence[str]) -> Changes:
        names = ", ".join(numbered(len(types)))
        ((added, removed, hashes),) = connection.execute(
            f"SELECT count(*) FILTER (adds), count(*) FILTER (NOT adds), "
            f"coalesce(sum({row_hash(types)}::HUGEINT * CASE WHEN adds THEN 1 ELSE -1 END), 0) "
            f"FROM {table} AS t({names}, adds)"
        ).fetchall()
        return Changes(table, types, added, removed, hashes)

    def apply(self, connection: duckdb.DuckDBPyConnection, target: str) -> None:
        """Of several equal rows, as many are deleted as are retracted."""
        names = ", ".join(numbered(len(self.types)))
        if self.removed:
            values = [*(columns := columns_of(self.types)), *telling_apart(columns)]
            mine, theirs = (
                [render(v, [f"{side}.{n}" for n in numbered(len(columns))]) for v in values] for side in "tc"
            )
            keys = ", ".join(f"{value} AS k{index}" for index, value in enumerate(theirs))
            same = " AND ".join(f"{value} IS NOT DISTINCT FROM c.k{index}" for index, value in enumerate(mine))
            ((deleted,),) = connection.execute(
                f"""DELETE FROM {target} WHERE rowid IN (
                    SELECT t.rowid FROM {target} AS t({names}) JOIN (
                        SELECT *, row_number() OVER () AS id FROM (
                            SELECT {keys}, count(*) AS copies FROM {self.table} AS c({names}, adds)
                            WHERE NOT adds GROUP BY ALL)) AS c ON {same}
                    QUALIFY row_number() OVER (PARTITION BY c.id) <= c.copies)"""
            ).fetchall()
            if deleted != self.removed:
                raise DeltaFailed("a table lacks rows that were to be retracted")
        if self.added:
            rows = f"SELECT {names} FROM {self.table} AS c({names}, adds) WHERE adds"
            try:
                connection.execute(f"INSERT INTO {target} {rows}")
            except duckdb.ConstraintException:
                raise DeltaFailed("another program gave a table a constraint") from None
