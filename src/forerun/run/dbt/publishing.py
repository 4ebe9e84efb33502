"""Building a batch of table models and tests aside, and publishing it only if dbt would have built all of it."""

from __future__ import annotations

from collections.abc import Callable

import duckdb

from forerun.project.dbt.counting import counts_of
from forerun.project.workflows import Workflow
from forerun.run.building import Build
from forerun.run.computing import Computed
from forerun.run.dbt.context import DbtContext
from forerun.run.increments.maintaining import Maintenance
from forerun.run.planning import Target
from forerun.run.progress import Progress
from forerun.run.publishing import Publisher
from forerun.store.ledger import TESTS, Published

Gate = Callable[[dict[str, Published]], None]
"""Sees what is about to be published, by key, and may raise."""


class _Gated(Publisher):
    def __init__(self, context: DbtContext, maintenance: Maintenance, gate: Gate) -> None:
        super().__init__(context, maintenance)
        self._own_gate = gate

    def finish(self, connection: duckdb.DuckDBPyConnection, target: Target) -> None:
        super().finish(connection, target)
        if target.key.startswith(TESTS):
            at = target.lifter.workflow.name, target.key
            self._counts[at] = counts_of(connection.execute(f"FROM {self._tables[at]}").fetchall())

    def _gate(self, workflow: Workflow, records: dict[str, Published], computed: Computed) -> None:
        self._own_gate(records)


class DbtBuild(Build):
    def __init__(self, context: DbtContext, stale: dict[str, dict[str, str]], progress: Progress, gate: Gate) -> None:
        super().__init__(context, stale, progress)
        self.publisher = _Gated(context, self.maintenance, gate)

    def _prepare(self, workflow: Workflow, key: str) -> None:
        """A model replaces whatever has its name, as it does under dbt."""
