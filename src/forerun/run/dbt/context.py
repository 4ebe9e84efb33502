"""The context of a command over a dbt project's database, or of one batch of its run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import structs

from forerun.project.dbt.definition import Linked
from forerun.project.dbt.memory import Memory
from forerun.project.dbt.notes import Entry
from forerun.project.dbt.records import Node, key_at
from forerun.project.workflows import MAIN, Workflow
from forerun.run.context import Context
from forerun.run.options import Options
from forerun.store.ledger import GONE, TESTS, Ledger, Published

if TYPE_CHECKING:
    from forerun.engines.duckdb import DuckDB
    from forerun.store.warehouse import Commit, Warehouse


def relation_of(memory: Memory, record: Published) -> str:
    return key_at(memory.graph.profile.database, *record.place)


def ledger_of(memory: Memory) -> Ledger:
    """Checked against the tables, and without those that are no longer forerun's to change or drop."""
    stored = memory.catalog.ledger
    memory.catalog.note_checksums(relation_of(memory, record) for record in (*stored.outputs, *stored.states))
    ledger = stored.checked(lambda record: memory.catalog.checksum(relation_of(memory, record)))
    names = {node.name.lower() for node in memory.graph.nodes if node.is_output}

    def is_own(record: Published) -> bool:
        if node := memory.by_relation.get(relation_of(memory, record)):
            return node.name == record.name and memory.kind_of(node) == "table"
        return not (record.alias and (record.damage or record.name.lower() in names))

    return structs.replace(ledger, outputs=list(filter(is_own, ledger.outputs)))


def stored_code(memory: Memory, ledger: Ledger) -> dict[str, str]:
    """By relation, the latest code of each table that the plan has built."""
    nodes = (memory.by_relation.get(relation_of(memory, record)) for record in ledger.outputs if record.damage != GONE)
    found = ((node, memory.kept.renderings.get(node.id)) for node in nodes if node)
    return {node.relation: each.code for node, each in found if each and not memory.declined(node, each)}


def grouped(memory: Memory, tests: Sequence[Node]) -> Iterator[tuple[str, list[Node]]]:
    """The tests that read the same relations are one step, which has the name given."""
    groups: dict[str, list[Node]] = {}
    for test in tests:
        reads = sorted(memory.by_id[id].name for id in test.reads if id in memory.by_id)
        groups.setdefault(TESTS + "+".join(reads).lower(), []).append(test)
    yield from groups.items()


class DbtContext(Context):
    """Whichever workflow asks for a model, its table is the same, so all are stored as those of `main`."""

    project: Linked

    def __init__(self, memory: Memory, project: Linked, ledger: Ledger, options: Options, stack: ExitStack) -> None:
        super().__init__(project, options, memory.catalog.write, stack)
        self.memory, self.catalog, self.ledger = memory, memory.graph.profile.database, ledger

    @cached_property
    def engine(self) -> DuckDB:
        engine = self.memory.catalog.engine
        engine.use_zone(self.project.settings.timezone)
        self._stack.callback(engine.clear)
        return engine

    @cached_property
    def warehouse(self) -> Warehouse:
        warehouse = self.memory.catalog.warehouse
        if self.is_writing:
            warehouse.sweep()
        return warehouse

    def alias_of(self, key: str) -> tuple[str, str] | None:
        node = self.project.nodes.get(key)
        return node.location[1:] if node and node.location else None

    def published(self, workflow: Workflow) -> dict[str, Published]:
        return self.ledger.owned_by(MAIN)

    def newest(self, workflow: Workflow) -> dict[str, Published]:
        return self.published(workflow)

    def commit(self, ledger: Ledger, tables: Commit) -> None:
        catalog = self.memory.catalog
        replaced = (catalog.relations.get(relation_of(self.memory, record)) for record in tables.built)
        tables.dropped_views += [entry.location[1:] for entry in replaced if entry and entry.kind == "view"]
        super().commit(ledger, tables)
        for record in (*tables.built, *(record for record, _ in tables.changed)):
            catalog.put(Entry((self.catalog, *record.place), "table"), record.checksum)
        for record in tables.dropped:
            catalog.remove(relation_of(self.memory, record))
        catalog.notes.ledger = ledger
