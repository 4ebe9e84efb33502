"""What has become of a table that is read as a source. Only its checksum is kept, and that tells an append."""

from __future__ import annotations

from dataclasses import replace

from forerun.engines.duckdb import scratch_table
from forerun.incremental.deltas import Change, Delta
from forerun.plan.nodes import Scan
from forerun.run.relations import Relations
from forerun.sql import quoting
from forerun.sql.binder import schema_of
from forerun.store.cache import key_of
from forerun.store.ledger import Checksum
from forerun.store.warehouse import checksum

_MOST_ADDED_SHARE = 0.5


def version_of(table: Checksum) -> str:
    return f"{table.rows} {table.hashes} {table.columns}"


def since(relations: Relations, scan: Scan, version: str, deltas: set[str]) -> Change | str:
    """The change, or why it is not known. The relation that holds the new rows is added to `deltas`."""
    connection, table, now = relations.connection, scan.relation, relations.tables[scan.relation]
    new = replace(scan, schema=schema_of(connection, table))
    names = [name for name, _ in new.schema]
    if version == version_of(now):
        return Change(names, new, new)
    if not version.endswith(f" {now.columns}"):
        return f"the columns of {scan.label} changed"
    rows, hashes = map(int, version.split()[:2])
    rewritten, count = f"rows of {scan.label} were changed or deleted", now.rows - rows
    if count <= 0 or "rowid" in map(str.lower, names):
        return rewritten
    if count > _MOST_ADDED_SHARE * now.rows and not relations.context.options.incremental:
        return f"much of {scan.label} changed"
    ((first,),) = connection.execute(f"SELECT max(rowid) + 1 - {count} FROM {table}").fetchall()
    added = scratch_table()
    connection.execute(f"CREATE TABLE {added} AS FROM {table} WHERE rowid >= {first}")
    tail = checksum(connection, added)
    if (tail.rows, int(tail.hashes)) != (count, int(now.hashes) - hashes):
        return rewritten
    before = f"memory.main.{quoting.name(f'before {key_of(table, first)}')}"
    connection.execute(f"CREATE VIEW IF NOT EXISTS {before} AS FROM {table} WHERE rowid < {first}")
    old = relations.stored(before, f"{scan.label} (before)", rows, new.schema)
    deltas.add(added)
    plus = relations.stored(added, f"{scan.label} (added)", count, new.schema)
    return Change(names, old, new, Delta(plus), count / now.rows)
