"""What has become of each source since some run, as relations that a delta plan scans."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from forerun.cost.statistics import Relation
from forerun.engines.duckdb import scratch_table
from forerun.incremental.deltas import Change, Delta, Recompute, union, without
from forerun.incremental.narrowing import Bound, Extent
from forerun.plan.nodes import Node, Query, Scan, Values
from forerun.project.sources.data import Part, SourceData
from forerun.project.sources.ranges import Ranges, as_number
from forerun.project.sources.versions import Difference, Versions, version_of
from forerun.run.increments import table_changes
from forerun.run.increments.remote_changes import RemoteChanges
from forerun.run.relations import Relations
from forerun.sql import quoting
from forerun.sql.generate import standalone
from forerun.store.cache import key_of
from forerun.store.hashing import row_hash

_SMALL_BYTES = 16 << 20
_SMALL_BYTES_IF_FORCED = 512 << 20
_QUICKLY_COMPARED_ROWS = 200_000
_MOST_COMPARED_SHARE = 0.1


def _known(change: Change | str) -> Change:
    if isinstance(change, str):
        raise Recompute(change)
    return change


class SourceChanges:
    """`forced` asks for a delta whatever it costs."""

    def __init__(self, relations: Relations, forced: bool) -> None:
        self._relations, self._forced = relations, forced
        self.versions = Versions(relations.context.project.state)
        self.remote = RemoteChanges(relations)
        self._current: dict[str, str] = {}
        self._changes: dict[tuple[str, str], Change | str] = {}
        self._parts: dict[str, tuple[SourceData, Sequence[Part]]] = {}
        self._deltas: set[str] = set()
        self._extents: dict[tuple[str, str], Extent | None] = {}
        self._ranges: dict[tuple[str, int], Ranges] = {}

    def current(self, scan: Scan) -> tuple[str, str] | None:
        """The name and the version of the source that `scan` reads, if it reads one."""
        if data := self._relations.by_relation.get(scan.relation):
            return data.name, self._version(data)
        if checksum := self._relations.tables.get(scan.relation):
            return scan.label, table_changes.version_of(checksum)
        return (scan.label, self.remote.version(scan)) if scan.relation.startswith("source ") else None

    def _version(self, data: SourceData) -> str:
        if data.name not in self._current:
            self._current[data.name] = version_of(data)
        return self._current[data.name]

    def remember(self) -> None:
        """Notes the versions that have been asked for, so that a later run can tell what changed."""
        self.remote.remember()
        for name, version in self._current.items():
            data = self._relations.loaded[name.lower()]
            self.versions.remember(data, version, _SMALL_BYTES_IF_FORCED if self._forced else _SMALL_BYTES)

    def since(self, scan: Scan, version: str | None) -> Change:
        """Raises `Recompute` where the earlier rows are not known."""
        if version is None:
            raise Recompute(f"source {scan.label} was not read before")
        if scan.relation in self._relations.tables:
            if (scan.relation, version) not in self._changes:
                self._changes[scan.relation, version] = table_changes.since(
                    self._relations, scan, version, self._deltas
                )
            return _known(self._changes[scan.relation, version])
        if (data := self._relations.by_relation.get(scan.relation)) is None:
            return self.remote.since(scan, version)
        if (data.name, version) not in self._changes:
            new = replace(scan, schema=data.columns)
            self._parts[new.relation] = data, data.parts
            found = None if version == self._version(data) else self.versions.difference(version, data)
            self._changes[data.name, version] = found if isinstance(found, str) else self._change(data, new, found)
        return _known(self._changes[data.name, version])

    def _change(self, data: SourceData, new: Scan, found: Difference | None) -> Change | str:
        names = [name for name, _ in data.columns]
        if found is None:
            return Change(names, new, new)
        kept, added, removed = found
        old, tails = self._scan(data, [*kept, *removed], "before"), self._tails(data, added, removed)
        added = [part for part in added if part.file.path not in tails]
        removed = [part for part in removed if part.file.path not in tails]
        plus = self._scan(data, added, "added")
        self._deltas.update([plus.relation] if isinstance(plus, Scan) else [])
        delta = Delta(union([plus]))
        if removed:
            compared = sum(part.rows for part in (*added, *removed))
            if compared > max(_QUICKLY_COMPARED_ROWS, _MOST_COMPARED_SHARE * data.rows) and not self._forced:
                return f"too much of source {data.name} was rewritten to compare it"
            delta = self.compared(plus, self._scan(data, removed, "removed"), data.name)
        delta = replace(delta, plus=union([delta.plus, *tails.values()]))
        changed = sum(map(self.rows, delta.sides))
        return Change(names, old, new, delta, changed / max(1, data.rows, changed))

    def rows(self, node: Node) -> int:
        return (
            self._relations.statistics.relations[node.relation].rows
            if isinstance(node, Scan)
            else sum(map(self.rows, node.inputs))
        )

    def bulk(self, scan: Scan) -> int:
        """Nothing, unless it reads a source's files."""
        return data.bulk if (data := self._relations.by_relation.get(scan.relation)) else 0

    def compared(self, new: Node, old: Node, label: str) -> Delta:
        """Finds the rows that differ now, so that the plan knows how many there are, and whether any went."""

        def kept(rows: Node) -> Node | None:
            table = scratch_table()
            statement = f"CREATE TABLE {table} AS {standalone(Query(rows, ()))}"
            ((count,),) = self._relations.connection.execute(statement).fetchall()
            self._deltas.add(table)
            return self._relations.table(table, f"changes to {label}", count).node if count else None

        return Delta(kept(without(new, old)), kept(without(old, new)))

    def _tails(self, data: SourceData, added: Sequence[Part], removed: Sequence[Part]) -> dict[str, Node]:
        """The new rows of each large file that has only grown at its end."""
        earlier = {part.file.path: part for part in removed if part.rows * 2 > _QUICKLY_COMPARED_ROWS}
        hashed = row_hash(type for _, type in data.columns)
        found: dict[str, Node] = {}
        for part in added:
            if (old := earlier.get(part.file.path)) and old.rows < part.rows:
                sums = (f"(SELECT sum({hashed}) FROM ({data.select([p])} LIMIT {old.rows}))" for p in (old, part))
                if self._relations.connection.execute(f"SELECT {' = '.join(sums)}").fetchall()[0][0]:
                    table, rows = scratch_table(), part.rows - old.rows
                    self._relations.connection.execute(
                        f"CREATE TABLE {table} AS {data.select([part])} OFFSET {old.rows}"
                    )
                    self._deltas.add(table)
                    found[part.file.path] = self._relations.table(table, f"{data.name} (added)", rows).node
        return found

    def _scan(self, data: SourceData, parts: Sequence[Part], words: str, rows: int | None = None) -> Node:
        if not parts:
            return Values((), tuple(type for _, type in data.columns))
        rows = sum(part.rows for part in parts) if rows is None else rows
        identity = key_of(data.name, words, rows, [(part.file, part.parquet, part.access) for part in parts])
        relation = f'memory.main."files {identity}"'
        if relation not in self._parts:
            self._relations.connection.execute(f"CREATE VIEW IF NOT EXISTS {relation} AS {data.select(parts)}")
            sample = partial(SourceData.sample, replace(data, parts=tuple(parts)))
            facts = Relation(rows, sample, files=len(parts), is_delta=words == "added")
            self._relations.statistics.relations[relation] = facts
            self._parts[relation] = data, parts
        return Scan(relation, f"{data.name} ({words})", data.columns, step=data.name)

    def extent(self, scan: Scan, index: int) -> Extent | None:
        name, type = scan.schema[index]
        if scan.relation not in self._deltas or as_number(name, type) is None:
            return None
        if (scan.relation, name) not in self._extents:
            value = quoting.name(name)
            ends = ", ".join(f"{as_number(f'{end}({value})', type)}, {end}({value})::VARCHAR" for end in ("min", "max"))
            query = f"SELECT {ends}, count({value}) < count(*) FROM {scan.relation}"
            (row,) = self._relations.connection.execute(query).fetchall()
            self._extents[scan.relation, name] = (
                None if None in row else Extent(Bound(*row[:2]), Bound(*row[2:4]), row[4])
            )
        return self._extents[scan.relation, name]

    def within(self, scan: Scan, index: int, extent: Extent) -> Node:
        if scan.relation not in self._parts or scan.relation in self._deltas:
            return scan
        data, parts = self._parts[scan.relation]
        if data.rows < _QUICKLY_COMPARED_ROWS and not self._forced:
            return scan
        column = data.columns.index(scan.schema[index])
        if (data.name, column) not in self._ranges:
            state = self._relations.context.project.state
            self._ranges[data.name, column] = Ranges(self._relations.connection, state, data, column)
        rows = {p: self._ranges[data.name, column].rows_within(p, extent.low.number, extent.high.number) for p in parts}
        if (total := sum(rows.values())) >= self.rows(scan):
            return scan
        found = self._scan(data, [part for part, count in rows.items() if count], "near the delta", total)
        return replace(found, schema=scan.schema) if isinstance(found, Scan) else Values((), scan.types)
