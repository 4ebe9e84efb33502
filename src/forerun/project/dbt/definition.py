"""A dbt project's rendered models as ordinary sources and steps."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from forerun.errors import ForerunError
from forerun.project import dotted
from forerun.project.config import StepSettings
from forerun.project.dbt import counting
from forerun.project.dbt.memory import Memory
from forerun.project.dbt.ordering import sorts
from forerun.project.dbt.records import Node, key_at
from forerun.project.dbt.versions import Unknown
from forerun.project.definition import Definition
from forerun.project.members import Source, Step, Table
from forerun.project.sources import listing
from forerun.project.sources.spec import SourceSpec
from forerun.sql import quoting
from forerun.sql.references import Mention, References

_PARQUET = re.compile(r"(?i)(?:read_parquet\(\s*'([^']+)'\s*\)|'([^']+\.parquet)')")
_ASKS_WHERE_IT_RUNS = re.compile(r"(?i)\bcurrent_(database|catalog|schemas?)\b")
_UNKNOWN = [("unknown", "VARCHAR")]
_FILES = "forerun files "


class Declined(Exception):
    """A model or a test that the plan cannot hold."""

    def __init__(self, nodes: Sequence[Node], reason: str) -> None:
        self.nodes, self.reason = nodes, reason


def _missing(name: str, columns: Sequence[tuple[str, str]], why: str) -> Table:
    fails = f"error({quoting.string(f'{name} {why}')})"
    values = ", ".join(f"{fails}::{type} AS {quoting.name(column)}" for column, type in columns)
    return Table("", None, f"SELECT {values} FROM range(1) WHERE {fails}")


class Linked(Definition):
    """It starts empty, and takes in what each model that is added reads.

    `coming` holds the code of the relations that are about to be made. `stored` holds that of the tables which
    forerun built earlier, and which it may read as outputs; any other table is read as it stands.
    """

    def __init__(self, memory: Memory, coming: Mapping[str, str], stored: Mapping[str, str]) -> None:
        self.root, self.state, self.config, self._parsed = memory.root, memory.state, memory.config, memory.parsed
        self.warehouse = memory.catalog.path
        self.settings = structs.replace(self.config.settings, timezone=memory.catalog.manners.zone)
        self.sources, self.steps, self.inputs, self.macros, self.functions = {}, {}, {}, {}, {}
        self.code, self.has_added_steps, self._overrides = None, False, {}
        self._memory, self._coming, self._stored = memory, coming, stored
        self._names: dict[str, str] = {}
        self._sorted_views: set[str] = set()
        self.nodes: dict[str, Node] = {}
        """By the key of a source or a step."""
        self.tests: dict[str, list[Node]] = {}
        """By the key of their step."""

    def finish(self) -> None:
        self._connect(self.inputs)

    def add(self, relation: str) -> str:
        """Gives the name of the relation's source or step. Raises `Unknown`, or for a coming table `Declined`."""
        if relation not in self._names:
            node = self._memory.by_relation.get(relation)
            name = node.name if node else relation
            try:
                self._add(relation, name, node)
            except (Unknown, RecursionError) as reason:
                if node and relation in self._coming and self._memory.kind_of(node) == "table":
                    raise Declined([node], str(reason)) from None
                raise
            self._names[relation] = name
            self.nodes |= {name.lower(): node} if node else {}
        return self._names[relation]

    def _add(self, relation: str, name: str, node: Node | None) -> None:
        catalog, path = self._memory.catalog, node.path if node else relation
        if relation in self._coming:
            return self.add_step(name, path, self._coming[relation], node)
        if relation in self._stored:
            with suppress(Unknown):
                return self.add_step(name, path, self._stored[relation], node)
        if (entry := catalog.relations.get(relation)) and entry.kind == "view":
            return self.add_step(name, path, entry.code or entry.select or "", node, key_at(*entry.location[:2]))
        if entry and (checksum := self._memory.checksum(relation)):
            held = _missing(name, catalog.columns(relation) or _UNKNOWN, "cannot be read until the run ends")
            return self.add_table(name, path, Table(entry.table, checksum, held.stand_in * catalog.is_busy), node)
        if not entry and (columns := self._memory.kept.columns.get(relation)) and not catalog.write:
            return self.add_table(name, path, _missing(name, columns, "is not built yet"), node)
        raise Unknown(f"it reads {name}, which has no version")

    def add_unknown(self, node: Node) -> None:
        """So that it can be listed. Nothing can read it."""
        self.add_table(node.name, node.path, _missing(node.name, _UNKNOWN, "can be read only by dbt"), node)
        self.nodes[node.name.lower()] = node

    def show_code(self, codes: Mapping[str, str]) -> None:
        """Gives the steps that are read from their tables their code and their inputs, for people to follow."""
        keys = {node.id: key for key, node in self.nodes.items()}
        for key, node in list(self.nodes.items()):
            if (step := self.steps.get(key)) and step.table:
                self.steps[key] = replace(step, text=codes.get(node.id, ""))
                self.inputs[key] = tuple(sorted(keys[id] for id in node.reads if id in keys))
                with suppress(Unknown, Declined):
                    self.steps[key] = replace(
                        self.step_of(node.name, node.path, codes.get(node.id, ""), [node]), table=step.table
                    )

    def add_table(self, name: str, path: str, table: Table, node: Node | None) -> None:
        if node and node.resource in ("model", "snapshot"):
            settings = StepSettings(meta=node.meta)
            self.steps[name.lower()] = Step(name, path, "", settings, References(), (), table=table)
            self.inputs[name.lower()] = ()
        else:
            self.sources[name.lower()] = Source(name, path, SourceSpec(), table)

    def add_step(self, name: str, path: str, code: str, node: Node | None, schema: str = "") -> None:
        step = self.step_of(name, path, code, [node] if node else [], schema)
        reads_sorted = not self._sorted_views.isdisjoint(self.reads(step))
        if node and self._memory.kind_of(node) == "table" and reads_sorted:
            self._memory.kept.after_sorted_views.add(node.id)
            raise Unknown("it may rely on the ORDER BY of a view")
        if (reads_sorted or sorts(code)) and not (node and self._memory.kind_of(node) == "table"):
            self._sorted_views.add(name.lower())
        self.steps[name.lower()], self.inputs[name.lower()] = step, self.reads(step)

    def add_tests(self, name: str, tests: Sequence[tuple[Node, str]]) -> None:
        nodes = [test for test, _ in tests]
        try:
            step = self.step_of(name, name, counting.query_of(tests), nodes)
        except (Unknown, RecursionError) as reason:
            raise Declined(nodes, str(reason)) from None
        self.steps[name], self.inputs[name], self.tests[name] = step, self.reads(step), nodes

    def step_of(self, name: str, path: str, code: str, nodes: Collection[Node], schema: str = "") -> Step:
        """`code` with each relation that it reads named as a source or a step, in a way that no CTE can capture."""
        memory = self._memory
        files = {
            read.id: read for node in nodes for read in map(memory.by_id.get, node.reads) if read and read.external
        }
        for id, source in files.items():
            stand_in = quoting.name(_FILES + id).replace("\\", r"\\")
            code = re.sub(rf"((?i:\bfrom|\bjoin)\s+){re.escape(source.external)}", rf"\1{stand_in}", code)
        found = memory.versions.references(code)
        if found.data_shaped or found.reads_rowid or code[found.end :].strip() or _ASKS_WHERE_IT_RUNS.search(code):
            raise Unknown("its SQL means something else outside dbt")
        edits, mentions = list[dotted.Edit](), []
        for mention in found.tables:
            if source_id := mention.name.removeprefix(_FILES) * mention.name.startswith(_FILES):
                read, alias = self.add_files(files[source_id]), ""
            else:
                relation = memory.versions.resolve(mention.name, schema, self._exists)
                read, alias = self.add(relation), mention.name.rpartition(".")[2]
            written = re.compile(r'(?:(?:"[^"]*")+|\w+)(?:\s*\.\s*(?:(?:"[^"]*")+|\w+))*').match(code, mention.offset)
            if not written:
                raise Unknown(f"it reads {mention.name}")
            needs_alias = alias and not mention.has_alias and alias.lower() != read.lower()
            text = f"main.{quoting.name(read)}" + (f" AS {quoting.name(alias)}" if needs_alias else "")
            mentions.append(Mention(read, dotted.offset_after(mention.offset, edits), len(text), True))
            edits.append(dotted.Edit(written.start(), written.end(), text))
        code = dotted.edited(code[: found.end], edits)
        if f"{quoting.name(memory.graph.profile.database)}." in re.sub(r"(?s)--[^\n]*|/\*.*?\*/", "", code):
            raise Unknown("it names a relation in a column")
        references = structs.replace(found, tables=tuple(mentions), end=len(code))
        meta = next((node.meta for node in nodes), {})
        return Step(name, path, code, StepSettings(meta=meta), references, ())

    def _exists(self, relation: str) -> bool:
        memory = self._memory
        is_sketched = not memory.catalog.write and relation in memory.kept.columns
        return relation in self._coming or relation in memory.catalog.relations or is_sketched

    def add_files(self, source: Node) -> str:
        """Parquet files are an ordinary source, so that a new file is a delta. DuckDB reads all else."""
        if (key := source.name.lower()) not in self.nodes:
            if path := self._parquet(source):
                self.sources[key] = Source(source.name, path, SourceSpec())
            else:
                self.add_step(source.name, f"{source.path}: {source.name}", f"SELECT * FROM {source.external}", None)
            self.nodes[key] = source
        return source.name

    def _parquet(self, source: Node) -> str:
        found = _PARQUET.fullmatch(source.external)
        if not found or source.key in self._memory.kept.read_as_text or "://" in (path := found[1] or found[2]):
            return ""
        try:
            files = listing.list_files(self.root, source.name, path)
        except ForerunError:
            return ""
        is_plain = all(file.path.endswith(".parquet") and "=" not in file.path for file in files)
        return path if is_plain and files == listing.match_files(self.root, path) else ""
