"""The stored relations that plans scan, here and on other engines."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from forerun.cost.cardinality import Recorded
from forerun.cost.statistics import Relation, Statistics
from forerun.engines.duckdb import scratch_table
from forerun.engines.protocol import QueryFailed, Remote
from forerun.plan.moves import LOCAL
from forerun.plan.names import folded
from forerun.plan.nodes import Query, Scan
from forerun.plan.traverse import walk
from forerun.project.change_log import latest_rows
from forerun.project.config import FILE_NAME
from forerun.project.declared import as_declared
from forerun.project.members import Source, Table
from forerun.project.sources import listing
from forerun.project.sources.load import SourceData, load
from forerun.project.sources.spec import SourceSpec
from forerun.run.ahead import Ahead
from forerun.run.context import Context
from forerun.run.elsewhere.engines import declared_types
from forerun.sql import quoting
from forerun.sql.binder import Binder, Lifted, Schema, Text, schema_of
from forerun.store.cache import key_of
from forerun.store.ledger import Checksum, Published
from forerun.store.shelf import Shelf

if TYPE_CHECKING:
    from forerun.run.python.foreign import Python

_KEPT_PLANS = 16
_KEPT_STEPS = 10_000


def query_of(scan: Scan) -> Query:
    return Query(scan, tuple(name for name, _ in scan.schema))


class Relations:
    """All workflows of a call share them, and the binder."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.connection = context.engine.cursor()
        self.binder = Binder(context.engine.cursor())
        self.statistics = Statistics(context.engine.cursor())
        self.ahead = context.enter(Ahead(context.engine))
        self.plans = Shelf(context.project.state, "plans", _KEPT_PLANS)
        self.recorded = {a.fingerprint: Recorded(a.rows, a.seconds, a.source_rows) for a in context.history.actuals()}
        self._lifted = Shelf(context.project.state, "lifted", _KEPT_STEPS)
        self.columns = Shelf(context.project.state, "columns", _KEPT_STEPS)
        """Those that each operator gave when it last ran."""
        self.loaded: dict[str, SourceData] = {}
        self.by_relation: dict[str, SourceData] = {}
        self.tables: dict[str, Checksum] = {}
        """The warehouse's tables that are read as sources."""
        self.remote: dict[str, tuple[str, Remote]] = {}
        """The relations on other engines, each with its engine."""
        self._sources: dict[str, Query] = {}

    @cached_property
    def python(self) -> Python:
        from forerun.run.python.foreign import Python

        return Python(self.context, self.statistics)

    def lift(self, text: Text) -> Lifted:
        """A step that stays text is bound each time, as its columns may follow a file that it reads."""
        key = key_of(text, self.context.project.settings.timezone)
        lifted: Lifted | None = None if self.binder.knows(text) else self._lifted.get(key)
        if lifted is None:
            is_new, lifted = not self.binder.knows(text), self.binder.lift(text)
            if is_new and not lifted.declined:
                self._lifted.put(key, lifted, walk([lifted.query.node]))
        return lifted

    def save_lifted(self) -> None:
        self._lifted.save()

    def source(self, key: str) -> Query:
        if key not in self._sources and (table := self.context.project.tables.get(key)):
            self._sources[key] = self._beside(key, table)
        if key not in self._sources:
            project, files = self.context.project, self.context.inputs.files(key)
            source = project.sources[key]
            if source.spec.engine and not files:
                return self._sources.setdefault(key, self._on_its_engine(source, source.spec.engine))
            data = load(self.connection, project.root, source.name, source.spec, files, project.state / "sources")
            self.loaded[key] = data
            self.by_relation[relation := f"memory.main.{quoting.name(f'source {key}')}"] = data
            self._sources[key] = self._view(relation, data, source)
        return self._sources[key]

    def _beside(self, key: str, table: Table) -> Query:
        name = self.context.project.name_of(key)
        if table.checksum and not table.stand_in:
            self.context.open_warehouse()
            self.tables[table.relation] = table.checksum
            return self.table(table.relation, name, table.checksum.rows)
        relation = f"memory.main.{quoting.name(f'source {key}')}"
        self.connection.execute(f"CREATE VIEW IF NOT EXISTS {relation} AS {table.stand_in}")
        return self.table(relation, name, 0)

    def file(self, spec: SourceSpec) -> Query:
        """Files that Python code reads as a table, as they stand now."""
        project, path = self.context.project, spec.path or ""
        name, files = Path(path).stem, listing.list_files(project.root, Path(path).stem, path)
        data = load(self.connection, project.root, name, spec, files, project.state / "read" / key_of(spec))
        return self._view(f'memory.main."file {key_of(spec, files)}"', data, Source(name, path, spec))

    def _view(self, relation: str, data: SourceData, source: Source) -> Query:
        self.connection.execute(f"CREATE VIEW IF NOT EXISTS {relation} AS {data.select()}")
        query = self._scan(relation, source.name, data.columns, Relation(data.rows, data.sample, files=len(data.parts)))
        if source.spec.engine:  # a mirror holds as text what Parquet would round
            query = self._cast(query, dict(self.context.engines.describe(source).schema), source)
        return self._declared(query, source)

    def _declared(self, query: Query, source: Source) -> Query:
        return (
            self._through(latest_rows(self.context.project, source, query.names), query, source)
            if source.spec.key
            else query
        )

    def _through(self, sql: str, query: Query, source: Source) -> Query:
        text = Text(source.name, FILE_NAME, sql, (), ((source.name, query.schema),), written=False)
        return text.graft(self.binder.lift(text).query, {source.name.lower(): query.node})

    def _on_its_engine(self, source: Source, engine: str) -> Query:
        remote = self.context.engines.describe(source)
        query = query_of(self.elsewhere(f"source {source.name.lower()} on {engine}", source.name, engine, remote))
        return self._declared(self._cast(query, declared_types(source), source), source)

    def _cast(self, query: Query, types: Mapping[str, str], source: Source) -> Query:
        found = {folded(name): type for name, type in query.schema}
        if unknown := next((name for name in types if folded(name) not in found), None):
            message, hint = f'source {source.name} has no column named "{unknown}"', f"it has: {', '.join(query.names)}"
            raise self.context.project.config.error(message, "sources", source.name, "columns", hint=hint)
        casts = ", ".join(
            f"{as_declared(source, name, found[folded(name)], type)} AS {quoting.name(name)}"
            for name, type in types.items()
            if found[folded(name)] != type
        )
        if not casts:
            return query
        return self._through(f"SELECT * REPLACE ({casts}) FROM {quoting.name(source.name)}", query, source)

    def elsewhere(self, relation: str, label: str, name: str, remote: Remote) -> Scan:
        """`relation` names it in plans, so it is the same in each run and holds no secret."""

        @cache
        def sample(count: int) -> str:
            table, columns = scratch_table(), ", ".join(quoting.name(column) for column, _ in remote.schema)
            types = [type for _, type in remote.schema]
            try:
                with (
                    self.context.engines.using(name) as engine,
                    self.context.engine.working() as connection,
                    engine.fetch(engine.sample(remote, count), types, connection) as rows,
                ):
                    connection.execute(f"CREATE TABLE {table}({columns}) AS {rows}").fetchall()
            except QueryFailed:  # an estimate is never worth a failed run
                return "FROM nothing"
            return f"FROM {table}"

        self.remote[relation] = name, remote
        self.statistics.relations[relation] = Relation(remote.rows, sample, is_remote=True)
        return Scan(relation, label, remote.schema, step=label)

    def holder(self, scan: Scan) -> str:
        return self.remote[scan.relation][0] if scan.relation in self.remote else LOCAL

    def published(self, record: Published, label: str, schema: Schema | None = None) -> Scan:
        """The table of an output or a state, wherever it is."""
        if away := record.away:
            remote = (
                self.context.engines[away.engine].describe(away.table)._replace(schema=away.columns, rows=record.rows)
            )
            return self.elsewhere(str(away), label, away.engine, remote)
        table = self.context.table_at(record.place)
        return self.stored(table, label, record.rows, schema or schema_of(self.connection, table))

    def table(self, table: str, label: str, rows: int) -> Query:
        return query_of(self.stored(table, label, rows, schema_of(self.connection, table)))

    def stored(self, table: str, label: str, rows: int, schema: Schema) -> Scan:
        def sample(count: int) -> str:
            return f"FROM {table} USING SAMPLE {min(100, 200 * count / max(1, rows)):f} PERCENT (system, 1)"

        self.statistics.relations[table] = Relation(rows, sample)
        return Scan(table, label, schema, step=label)

    def _scan(self, relation: str, label: str, schema: Schema, facts: Relation) -> Query:
        self.statistics.relations[relation] = facts
        return query_of(Scan(relation, label, schema, step=label))
