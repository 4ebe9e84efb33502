"""From a tree to the files of a project. They are checked first, and nothing that is there is replaced."""

from __future__ import annotations

import glob
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from forerun import library
from forerun.errors import ForerunError, Place, ProjectError
from forerun.project.config import FILE_NAME, Settings
from forerun.project.copies import code_files
from forerun.project.editing import files, settings, sql
from forerun.project.editing.files import Change
from forerun.project.sources import listing
from forerun.project.timing import refuse_overlap
from forerun.project.workflows import MAIN
from forerun.run.commands.drafts import opened_with
from forerun.run.computing import Computer
from forerun.run.context import Context
from forerun.run.exchange.processors import PROCESSORS, as_sql
from forerun.run.exchange.tree import Tree, Vertex, attributes_of
from forerun.run.reports import Report
from forerun.sql import quoting
from forerun.store.ledger import ROLES

_SECTIONS = ("params", "engines", "sources", "steps", "workflows")


class Imported(Report):
    files: list[str]
    missing: dict[str, str]
    """The path of each source that has no data yet."""
    notes: list[str]


class _Sql(msgspec.Struct, forbid_unknown_fields=True):
    text: str
    path: str = ""


class _Operator(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    operator: str
    inputs: list[str] = []
    args: dict[str, Any] = {}


def _inputs(tree: Tree) -> dict[str, list[str]]:
    """In a tree with no edges, a processor of n inputs reads the last n vertices that nothing reads yet."""
    found: dict[str, list[str]] = {name: [] for name in tree.vertices}
    for edge in tree.edges or ():
        for name in {edge.start, edge.end} - found.keys():
            raise ProjectError(f'an edge names "{name}", which is no vertex')
        found[edge.end].append(edge.start)
    unread: list[str] = []
    for name, vertex in tree.vertices.items() if tree.edges is None else ():
        count = sum(bool(re.fullmatch(r"input\d*", key)) for key in vertex.constraints)
        if count > len(unread):
            raise ProjectError(f'nothing tells which vertices "{name}" reads', hint='list them under "edges"')
        unread[len(unread) - count :], found[name] = [name], unread[len(unread) - count :]
    return found


class Importer:
    def __init__(self, root: Path, tree: Tree) -> None:
        self._root, self._tree = root, tree
        self._document: dict[str, Any] = dict(tree.settings)
        self._texts: dict[str, str] = {}
        self._notes: list[str] = []
        self._missing: dict[str, str] = {}
        self._stand_ins: dict[str, dict[str, str]] = {}
        """The columns of the missing sources that are described well enough to check their readers."""
        self._present = {name.lower(): path for name, path in listing.discover(root)}

    def _add_file(self, path: str, text: str) -> None:
        own = PurePosixPath(path)
        is_code = own.suffix == ".py" or (own.suffix.lower() == ".sql" and own.parts[0] in ("steps", "macros"))
        if not (is_code and all(map(files.is_plain, path.split("/")))):
            hint = "a tree holds Python files, and SQL files in steps/ and macros/, by plain paths within the project"
            raise ProjectError(f'"{path}" cannot be a file of the project', hint=hint)
        if self._texts.setdefault(path, text) != text:
            raise ProjectError(f'the tree has two files named "{path}"')

    def _section(self, name: str) -> dict[str, Any]:
        self._document[name] = section = dict(msgspec.convert(self._document.get(name, {}), dict[str, Any]))
        return section

    def _add_source(self, name: str, vertex: Vertex) -> None:
        table, attributes = dict(vertex.settings), attributes_of(vertex.constraints)
        types = {column: type for column, type in attributes.items() if sql.is_type(type)}
        if vertex.location is None and types:
            table.setdefault("columns", types)
        for column in (column for column, type in attributes.items() if type and column not in types):
            self._notes.append(f"{name}.{column} takes its type from the data, as DuckDB has no {attributes[column]}")
        if not table.keys() & {"engine", "kind"}:
            path = str(table.get("path") or vertex.location or f"data/{name}")
            is_found = name.lower() in self._present and (vertex.location is None or path.startswith("data/"))
            if not is_found:
                table["path"] = path
            if not (glob.glob(str(table["path"]), root_dir=self._root, recursive=True) if "path" in table else True):
                self._missing[name] = path
                if vertex.location is None and types and types == attributes:
                    self._stand_ins[name] = types
        if table:
            self._section("sources")[name] = table

    def _add_step(self, name: str, vertex: Vertex, inputs: list[str]) -> None:
        table, algorithm = dict(vertex.settings), msgspec.convert(vertex.algorithm, dict[str, Any])
        known = [*PROCESSORS, "sql", "operator", "defined", *library.__all__]
        if len(algorithm) != 1 or not algorithm.keys() <= set(known):
            hint = f"a vertex has one of: {', '.join(known)}"
            raise ProjectError(f"forerun has no processor for {' with '.join(algorithm) or 'it'}", hint=hint)
        ((processor, spec),) = algorithm.items()
        if processor in PROCESSORS:
            params = {key.lower() for key in self._section("params")}
            self._add_file(f"steps/{name}.sql", as_sql(processor, spec, inputs, params))
        elif processor == "sql":
            step = msgspec.convert({"text": spec} if isinstance(spec, str) else spec, _Sql)
            self._add_file(step.path or f"steps/{name}.sql", step.text)
        elif processor != "defined":
            spec = spec if processor == "operator" else {"operator": processor, "inputs": inputs, "args": spec}
            msgspec.convert(spec, _Operator)
            table = spec | table
        if table:
            self._section("steps")[name] = table

    def _translate(self) -> None:
        inputs = _inputs(self._tree)
        for path, text in self._tree.files.items():
            self._add_file(path, text)
        for name, vertex in self._tree.vertices.items():
            try:
                if "constraints" not in msgspec.to_builtins(vertex) and not vertex.location:
                    raise ProjectError("it has no constraints")
                if vertex.algorithm is None:
                    self._add_source(name, vertex)
                else:
                    self._add_step(name, vertex, inputs[name])
            except msgspec.ValidationError as error:
                raise ProjectError(f'vertex "{name}": {error}') from None
            except ProjectError as error:
                raise ProjectError(f'vertex "{name}": {error.message}', hint=error.hint) from None

    def _entries(self) -> Iterator[tuple[tuple[str, ...], str, Any]]:
        for key, value in self._document.items():
            if key in _SECTIONS and isinstance(value, dict):
                yield from (((key,), name, each) for name, each in value.items())
            else:
                yield (), key, value

    def _with_defaults(self, text: str) -> str:
        """Spells out the defaults that the project's own steps rely on, where the tree would change them."""
        if "timezone" in self._document and not settings.get(text, "timezone"):
            text = settings.update(text, (), {"timezone": Settings().timezone})
        if self._document.get("workflows") and not settings.get(text, "workflows"):
            text = settings.update(text, ("workflows", MAIN), {})
        return text

    def _settings(self, text: str) -> str:
        """The tree's settings are added to the project's own."""
        if set(code_files(self._root)) - {FILE_NAME, *self._texts}:
            text = self._with_defaults(text)
        if not text.strip():
            return settings.written(self._document)
        for keys, key, value in self._entries():
            if (own := settings.get(text, *keys, key)) is None:
                is_table = isinstance(value, dict) and keys != ("params",)
                text = settings.update(text, *(((*keys, key), value) if is_table else (keys, {key: value})))
            elif settings.spelled(own) != settings.spelled(value):
                hint = "nothing was written; import into a new folder, or make the two agree"
                raise ProjectError(f"{'.'.join([*keys, key])} is set to something else already", Place(FILE_NAME), hint)
        return text

    def _changes(self) -> dict[str, Change]:
        before = files.read(self._root, FILE_NAME)
        text = self._settings(own := files.text_of(FILE_NAME, before))
        changes = {FILE_NAME: Change(before, files.like(FILE_NAME, before, text))} if text != own else {}
        for path, text in self._texts.items():
            files.inside(self._root, path)
            if (before := files.read(self._root, path)) is None:
                changes[path] = Change(None, text.encode())
            elif before != text.encode():
                hint = "nothing was written; import into a new folder, or move this file away"
                raise ProjectError("another file of this name is there already", Place(path), hint)
        return changes

    def _stood_in(self, text: str, scratch: Path) -> str:
        """The settings, with a file of no rows in place of each source that is only described."""
        from forerun.engines.duckdb import connect

        for at, (name, types) in enumerate(self._stand_ins.items()):
            columns = ", ".join(f"NULL::{connect().sqltype(type)} AS {quoting.name(n)}" for n, type in types.items())
            connect().sql(f"SELECT {columns} LIMIT 0").to_parquet(path := str(scratch / f"{at}.parquet"))
            text = settings.update(text, ("sources", name), {"path": path})
        return text

    def _bind(self, context: Context) -> None:
        """A step is bound if all that it reads is at hand, and binding it runs no code and opens no connection."""
        project, absent = context.project, {name.lower() for name in self._missing.keys() - self._stand_ins.keys()}
        absent |= {key for key, source in project.sources.items() if source.is_outside}
        absent |= {key for key, step in project.steps.items() if step.may_read_files or step.references.data_shaped}
        for name in self._tree.vertices:
            project.has(name) or project.step(name)
        unbound, wanted = project.downstream(absent), {name.lower() for name in self._tree.vertices}
        computer = Computer(context)
        for workflow in context.all_workflows:
            refuse_overlap(project.config, workflow.name, workflow.timing)
            steps = {key: project.steps[key] for key in project.upstream(workflow.outputs) if key in project.steps}
            unset = (
                k for k, s in steps.items() if any(m.name.lower() not in workflow.params for m in s.references.params)
            )
            keys = {key for key in steps if key in wanted or key.startswith(ROLES)}
            computer.lifter(workflow).lift(keys - unbound - project.downstream(unset))

    def _check(self, changes: Mapping[str, Change]) -> None:
        changed = {path: change.after for path, change in changes.items() if isinstance(change.after, bytes)}
        with tempfile.TemporaryDirectory(prefix="forerun-") as folder:
            (empty := Path(folder, "project")).mkdir()
            if self._stand_ins:
                text = files.text_of(FILE_NAME, changed.get(FILE_NAME) or files.read(self._root, FILE_NAME))
                changed[FILE_NAME] = self._stood_in(text, Path(folder)).encode()
            try:
                with opened_with(self._root if self._root.exists() else empty, changed, Path(folder)) as context:
                    self._bind(context)
            except ForerunError as error:
                hint = f"{error.hint}\nthis is the project as the tree would make it; nothing was written".strip()
                raise ProjectError(error.message, error.place, hint) from None

    def write(self) -> Imported:
        self._translate()
        self._check(changes := self._changes())
        files.write(self._root, changes)
        return Imported(files=sorted(changes), missing=self._missing, notes=self._notes)
