"""Outputs and states that go to a table on another engine: staged there, then published after the commit."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping

import duckdb
from msgspec import structs

from forerun.engines.protocol import Updatable, Writable
from forerun.errors import ForerunError
from forerun.plan.moves import LOCAL
from forerun.run.computing import Computed
from forerun.run.context import Context
from forerun.run.elsewhere.engines import blaming
from forerun.run.planning import STATE, Target
from forerun.sql.binder import schema_of
from forerun.store.cache import key_of
from forerun.store.ledger import Elsewhere, Published

At = tuple[str, str]
"""A workflow, and the key of one of its targets."""


class Targets:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.tables: dict[At, Elsewhere] = {}
        self._staged: dict[At, object] = {}

    def expect(self, target: Target) -> None:
        """Notes where the target goes, if anywhere but the warehouse."""
        workflow, columns = target.lifter.workflow, target.query.schema if target.home != LOCAL else ()
        if not target.key.startswith(STATE):
            if to := self._context.target(workflow, target.key):
                self.tables[workflow.name, target.key] = Elsewhere(to.engine, to.table, columns=columns)
        elif columns:
            name = f"forerun_state_{key_of(os.path.realpath(self._context.path), target.key)}"
            self.tables[workflow.name, target.key] = Elsewhere(target.home, name, columns=columns)

    def stage(self, connection: duckdb.DuckDBPyConnection, target: Target, table: str, is_change: bool) -> None:
        """From the table in which the output, or the change to it, was built here."""
        workflow = target.lifter.workflow
        if (to := self.tables.get((workflow.name, target.key))) is None:
            return
        record = self._context.published(workflow).get(target.key)
        was = record.elsewhere if record and record.elsewhere and str(record.elsewhere) == str(to) else None
        keys = ("steps", self._context.project.name_of(target.key), "to")
        with self._context.engines.using(to.engine) as engine, blaming(self._context.project, *keys):
            if is_change and record and was and isinstance(engine, Updatable):
                schema = schema_of(connection, self._context.table_at(record.place))
                staged = engine.stage_changes(to.table, schema, f"FROM {table}", connection, was.version)
            else:
                assert isinstance(engine, Writable)
                staged = engine.stage(
                    to.table, schema_of(connection, table), f"FROM {table}", connection, was.version if was else None
                )
        self._staged[workflow.name, target.key] = staged

    def publish(self, records: Mapping[At, Published], computed: Computed) -> Iterator[Published]:
        """Gives the records with their tables' versions. A workflow's tables on one engine move together."""
        staged, groups = self._staged | computed.staged, defaultdict[tuple[str, str], list[At]](list)
        for at in (at for at in records if at in staged and at in self.tables):
            groups[at[0], self.tables[at].engine].append(at)
        for (workflow, name), group in groups.items():
            engine = self._context.engines[name]
            assert isinstance(engine, Writable)
            try:
                versions = engine.publish([staged[at] for at in group])
            except ForerunError as error:
                error.hint = f"{error.hint}\nthe warehouse is up to date; the next run writes the tables".strip()
                computed.errors.setdefault(workflow, error)
                continue
            for at, version in zip(group, versions, strict=True):
                yield structs.replace(records[at], elsewhere=structs.replace(self.tables[at], version=version))
