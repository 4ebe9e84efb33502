"""A dbt project as one command sees it: from what earlier commands kept, and from dbt only where that is outdated."""

from __future__ import annotations

import glob
import importlib.util
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from forerun.errors import Place, ProjectError
from forerun.project.config import Config
from forerun.project.dbt import PROJECT_FILE, settings
from forerun.project.dbt.catalog import Catalog
from forerun.project.dbt.notes import Notes
from forerun.project.dbt.records import Built, Call, Graph, Node, Outcome, Rendering
from forerun.project.dbt.secrets import holds_secret
from forerun.project.dbt.versions import Versions
from forerun.project.definition import STATE_FOLDER
from forerun.project.parsed import Parsed
from forerun.store.cache import CacheFile, key_of
from forerun.store.ledger import Checksum, file_version

if TYPE_CHECKING:
    from forerun.project.dbt.session import Session

_ENDINGS = (".sql", ".py", ".yml", ".yaml", ".md", ".csv", ".jinja", ".jinja2", ".j2")
_COMPARES_RUNS = ("state:", "result:", "source_status:")
_KEPT_SELECTIONS = 50


class Kept(msgspec.Struct):
    graph: Graph | None = None
    signature: str = ""
    variables: dict[str, str] = {}
    """A hash of each environment variable that dbt has read."""
    selections: dict[str, set[str]] = {}
    renderings: dict[str, Rendering] = {}
    built: dict[str, Built] = {}
    commented: dict[str, str] = {}
    """A hash of the comments that each relation was given."""
    notes: Notes = msgspec.field(default_factory=Notes)
    failing: dict[str, Outcome] = {}
    """The tests that failed or warned when they last ran."""
    unrepeatable: set[str] = set()
    """The keys of the nodes whose statements failed when they were repeated, though dbt could build them."""
    read_as_text: set[str] = set()
    """The external sources that forerun's own reader would read in another way than DuckDB."""
    after_sorted_views: set[str] = set()
    """The ids of the tables that were seen to read a view with an ORDER BY."""
    secret: set[str] = set()
    """The ids of the nodes whose last rendering held a secret."""
    sketched: str = ""
    """The signature under which every model was last rendered."""
    columns: dict[str, list[tuple[str, str]]] = {}
    """Of the relations that were not built then."""
    problem: tuple[str, str] | None = None
    """The id of the first node that could not be rendered then, and why."""
    manifest: str = ""
    """The version of manifest.json as forerun left it."""


def _files(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    for path in paths:
        if path.endswith("*"):
            yield from ((each, "") for each in sorted(glob.glob(glob.escape(path[:-1]) + "*")))
        elif os.path.isdir(path):
            for base, folders, names in os.walk(path, followlinks=True):
                folders.sort()
                found = (os.path.join(base, name) for name in sorted(names) if name.lower().endswith(_ENDINGS))
                yield from ((each, file_version(each)) for each in found)
        else:
            yield path, file_version(path)


def _variable(name: str) -> str:
    return key_of(name, os.environ.get(name))


def version_of_files(root: Path) -> str:
    """Changes with any edit that dbt would see."""
    return key_of(*_files(CacheFile(root / STATE_FOLDER, "dbt-files", list[str]).read() or [str(root / PROJECT_FILE)]))


class Memory:
    """The working directory is `root`, as it is for dbt. `stack` saves what was learned, unless the command fails."""

    def __init__(self, root: Path, call: Call, clock: datetime, write: bool, stack: ExitStack) -> None:
        self.root, self.state, self.call, self.clock, self._write = root, root / STATE_FOLDER, call, clock, write
        self.config, self.parsed, self._stack = Config(root), Parsed(self.state), stack
        settings.refuse_others(self.config)
        self._file = CacheFile(self.state, f"dbt-{key_of(call.target)[:8]}", Kept)
        self._version = file_version(self._file.path)
        self.kept = kept = self._file.read() or Kept()
        self._before = msgspec.msgpack.encode(kept)
        stack.push(lambda kind, *_: self._save() if kind is None else None)
        self._early = stack.enter_context(ExitStack())
        if any(_variable(name) != value for name, value in kept.variables.items()):
            kept.signature, kept.variables, kept.renderings, kept.sketched = "", {}, {}, ""
        if not kept.graph or kept.signature != self._signature(kept.graph.files):
            self._load()
        assert kept.graph
        self.graph: Graph = kept.graph
        self.by_id = {node.id: node for node in self.graph.nodes}
        self.by_relation = {node.relation: node for node in self.graph.nodes if node.resource == "source"}
        self.by_relation |= {node.relation: node for node in self.graph.nodes if node.resource != "source"}
        self.by_relation.pop("", None)
        self.scope = key_of(kept.signature or os.urandom(8), call)
        self.fresh: set[str] = set()
        """The nodes that this command has rendered."""

    @cached_property
    def _surroundings(self) -> str:
        found = importlib.util.find_spec("dbt")
        if not found:
            hint = "install it from forerun's folder: pip install '.[dbt]'"
            raise ProjectError("a dbt project needs the dbt extra", Place(PROJECT_FILE), hint)
        folders = list(found.submodule_search_locations or ())
        installed = [
            file_version(Path(f, n)) for f in folders for n in ("version.py", "adapters/duckdb/__version__.py")
        ]
        variables = sorted((name, value) for name, value in os.environ.items() if name.startswith("DBT_"))
        return key_of(installed, variables, Path.home(), self.root, self.call._replace(select=(), exclude=()))

    def _signature(self, files: list[str]) -> str:
        return key_of(self._surroundings, *_files(files))

    @cached_property
    def session(self) -> Session:
        _ = self._surroundings
        from forerun.project.dbt.session import Session

        def before_parsing(files: list[str]) -> None:
            self._parsed_signature = self._signature(files)
            CacheFile(self.state, "dbt-files", list[str]).write(files)

        return Session(self.call, self._early, before_parsing)

    @property
    def has_session(self) -> bool:
        return "session" in vars(self)

    def _load(self) -> None:
        kept, session = self.kept, self.session
        kept.graph, kept.selections = session.graph(self._surroundings), {}
        kept.signature = "" if session.is_fleeting else self._parsed_signature
        keys = {node.id: node.key for node in (*kept.graph.nodes, *kept.graph.hooks.values())}
        kept.renderings = {id: each for id, each in kept.renderings.items() if keys.get(id) == each.key}
        kept.built = {id: each for id, each in kept.built.items() if id in keys}

    def dbt(self) -> Session:
        """Ready to work on the database as it now is."""
        self.session.use(self.catalog)
        return self.session

    @cached_property
    def selected(self) -> set[str]:
        """The ids that `--select` and `--exclude` leave, as dbt reads them."""
        key, kept = key_of(self.call.select, self.call.exclude), self.kept
        compares = any(method in each for each in (*self.call.select, *self.call.exclude) for method in _COMPARES_RUNS)
        if key not in kept.selections or compares:
            kept.selections = dict(list(kept.selections.items())[-_KEPT_SELECTIONS:]) | {key: self.session.selected}
        return kept.selections[key]

    @cached_property
    def catalog(self) -> Catalog:
        profile, notes = self.graph.profile, self.kept.notes
        catalog = Catalog(
            profile, lambda: self.session.profile(), notes, self.config.settings, self.state, self._write, self._hides
        )
        catalog.expect(key_of([node.key for node in (*self.graph.hooks.values(), *self.graph.nodes) if node.always]))
        self.kept.notes = catalog.notes
        self._stack.push(lambda kind, error, trace: catalog.close(error))
        return catalog

    @property
    def variables(self) -> list[str]:
        """The names of the environment variables that dbt has read."""
        return [*self.kept.variables, *(self.session.watcher.variables if self.has_session else ())]

    def _is_secret(self, sql: str) -> bool:
        return holds_secret(sql, self.variables)

    def _hides(self, relation: str, select: str) -> bool:
        node = self.by_relation.get(relation)
        return bool(node and node.id in self.kept.secret) or self._is_secret(select)

    @cached_property
    def versions(self) -> Versions:
        return Versions(self.root, self.catalog, self.parsed, self.clock, self._is_secret, self.checksum)

    @cached_property
    def _unstored(self) -> set[str]:
        return settings.unstored(self.config, self.graph.nodes)

    def kind_of(self, node: Node) -> str:
        """What forerun makes of a node by itself: a table, a view, a test, or nothing."""
        if node.handed or node.materialized not in ("table", "view", "test"):
            return ""
        return "view" if node.id in self._unstored else node.materialized

    @cached_property
    def _read_by_models(self) -> set[str]:
        return {id for node in self.graph.nodes if node.is_output for id in node.reads}

    def declined(self, node: Node, rendering: Rendering) -> str:
        """Why the plan is not to hold the node."""
        if rendering.holds_secret:
            return "its SQL holds a secret"
        if rendering.writes:
            return "its Jinja writes to the database"
        is_read_in_order = rendering.sorts and node.id in self._read_by_models and self.kind_of(node) == "table"
        return rendering.declined or "the models that read it may rely on its ORDER BY" * is_read_in_order

    def _has_order(self, node: Node) -> bool:
        rendering = self.kept.renderings.get(node.id)
        is_sorted = node.resource == "seed" or node.path.endswith(".py") or bool(rendering and rendering.sorts)
        return is_sorted or node.id in self.kept.after_sorted_views

    def checksum(self, relation: str) -> Checksum | None:
        """Of a table as its readers see it. Where its rows were put in an order, that counts as one of its columns."""
        found, node = self.catalog.checksum(relation), self.by_relation.get(relation)
        if found and node and not node.accumulates and self._has_order(node):
            return found._replace(columns=key_of(found.columns, self.catalog.order(relation)))
        return found

    def rendering(self, node: Node) -> Rendering | None:
        """The last one, if no file, variable or clock speaks against it. The database still may."""
        found = self.kept.renderings.get(node.id)
        is_outdated = found and (found.is_fleeting or found.scope not in ("", self.scope))
        return None if is_outdated and node.id not in self.fresh else found

    def remember(self, node: Node, rendering: Rendering) -> None:
        if (before := self.kept.renderings.get(node.id)) and before.code == rendering.code:
            rendering.declined, rendering.is_confirmed = before.declined, before.is_confirmed
        self.kept.renderings[node.id] = rendering
        self.fresh.add(node.id)
        (self.kept.secret.add if rendering.holds_secret else self.kept.secret.discard)(node.id)

    def _save(self) -> None:
        kept = self.kept
        if self.has_session:
            kept.variables |= {name: _variable(name) for name in self.session.watcher.variables}
        kept.renderings = {id: each for id, each in kept.renderings.items() if not each.holds_secret}
        is_overtaken = not self._write and file_version(self._file.path) != self._version  # by a run
        is_overtaken |= "catalog" in vars(self) and self.catalog.is_busy
        if msgspec.msgpack.encode(kept) != self._before and not is_overtaken:
            self._file.write(kept)
        self.parsed.save()
