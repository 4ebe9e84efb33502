"""From a project to its tree. The tree holds code and settings, and neither data nor secrets."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from forerun.errors import ForerunError, Place, ProjectError
from forerun.project.config import FILE_NAME
from forerun.project.copies import code_files
from forerun.project.editing import files, secrets, settings
from forerun.project.members import Step
from forerun.run.commands.checking import lift_everything
from forerun.run.commands.drafts import reads_of
from forerun.run.context import Context
from forerun.run.exchange.tree import Edge, Tree, Vertex, data_info
from forerun.sql.binder import Schema
from forerun.store.ledger import FAILING, LATEST, PREVIOUS, ROLES, own_name


class Exporter:
    def __init__(self, context: Context) -> None:
        self._context, self._project = context, context.project
        self.notes: list[str] = []
        """What the tree leaves out."""
        text = files.text_of(FILE_NAME, files.read(self._project.root, FILE_NAME))
        self._document: dict[str, Any] = settings.get(text)
        self._withhold_secrets()
        self._tables = {
            name.lower(): table
            for section in ("sources", "steps")
            for name, table in self._document.pop(section, {}).items()
        }
        self._columns = self._find_columns()

    def _withhold_secrets(self) -> None:
        if self._document.pop("on_failure", None):
            self.notes.append("on_failure is left out, as a command that sends alerts tends to hold a secret")
        self._withhold(self._document.get("params", {}), "params")
        for section in ("engines", "sources", "steps", "workflows"):
            for name, table in self._document.get(section, {}).items():
                for part in ("options", "args", "params", "meta"):
                    self._withhold(table.get(part, {}), section, name, part)
                self._withhold(table, section, name, only=("url", "path"))
                for key in ("to", "depends_on", "initial", "checks"):
                    if secrets.line_with_password(str(table.get(key))):
                        raise self._project.config.error("this holds a password", section, name, key)

    def _withhold(self, table: dict[str, Any], *keys: str, only: Collection[str] = ()) -> None:
        """What stands in its place makes a run stop and ask for it, so no result differs in silence."""
        for key in [key for key, value in table.items() if (not only or key in only) and secrets.is_secret(key, value)]:
            name, where = re.sub(r"\W", "_", "_".join([*keys[1:2], key]), flags=re.ASCII), ".".join([*keys, key])
            if (key == "url" and only) or keys[-1] == "options":
                table[key] = f"${{{name.upper()}}}"
                self.notes.append(f"{where} holds a secret, so the tree reads it from the variable {name.upper()}")
            elif keys[-1] == "args":
                table[key] = f"${name}"
                self.notes.append(f"{where} holds a secret, so the tree reads it from the param {name}")
            elif only:
                raise self._project.config.error("this holds a password", *keys, key)
            else:
                del table[key]
                if keys[0] == "workflows" and keys[-1] == "params":  # or the project's value would stand in
                    shared = self._document.get("params", {})
                    shared.pop(settings.key_in(shared, key), None)
                self.notes.append(f"{where} holds a secret, so it is left out")

    def _find_columns(self) -> dict[str, Schema]:
        try:
            lifters = list(lift_everything(self._context))
        except ForerunError as error:
            self.notes.append(f"the attributes are left out: {error.message}")
            return {}
        return {key: query.schema for lifter in lifters for key, query in lifter.queries.items()}

    def _data(self, key: str) -> dict[str, Any]:
        return data_info(self._columns[key]) if key in self._columns else {}

    def _code(self, path: str) -> str:
        files.text_of(path, contents := files.read(self._project.root, path) or b"")  # refuses other encodings
        text = contents.decode()
        if line := secrets.line_with_password(text, is_python=path.endswith(".py")):
            hint = "nothing was exported; read it from the environment"
            raise ProjectError("this line holds a password", Place(path, line), hint)
        return text

    def _algorithm(self, step: Step, table: dict[str, Any]) -> dict[str, Any]:
        if not step.use:
            return {"sql": {"path": step.path, "text": self._code(step.path)}}
        if "operator" in table:
            return {"operator": {key: table.pop(key) for key in ("operator", "inputs", "args") if key in table}}
        return {"defined": {"path": step.path}}

    def _vertex(self, key: str, written: str) -> Vertex:
        """`written` is the step that holds the text which the user wrote."""
        table = self._tables.get(key, {})
        if source := self._project.sources.get(key):
            constraints = self._data(key) | {"engine": {"DB": source.spec.engine or "duckdb"}}
            return Vertex(constraints, source.path if not source.is_outside else FILE_NAME, table)
        reads = reads_of(self._project, written)
        inputs = {f"input{at}": {"name": self._project.name_of(k), **self._data(k)} for at, k in enumerate(reads, 1)}
        algorithm = self._algorithm(self._project.steps[written], table)
        return Vertex(inputs | {"output1": self._data(key), "op_specification": {"algorithm": algorithm}}, None, table)

    def _chosen(self) -> set[str]:
        """With `--workflow`, what its outputs read. Python files go whole, so their steps and inputs do too."""
        project, workflows = self._project, self._context.workflows
        if not self._context.options.workflow:
            for workflow in workflows:  # an output that has gained a reader is one only by the warehouse's word
                if self._document.get("workflows", {}).get(workflow.name, {}).get("outputs") is None:
                    for key in workflow.shown:
                        if not all(each.startswith((FAILING, LATEST, PREVIOUS)) for each in project.readers[key]):
                            self._tables.setdefault(key, {})["output"] = True
            return {*project.sources, *project.steps}
        declared, outputs = self._document.get("workflows", {}), {key for each in workflows for key in each.shown}
        self._document["workflows"] = {
            each.name: declared.get(each.name, {}) | {"outputs": list(map(project.name_of, each.shown))}
            for each in workflows
        }
        for key in self._tables.keys() - outputs:
            self._tables[key] = {name: v for name, v in self._tables[key].items() if name not in ("output", "to")}
        chosen: set[str] = set()
        wanted = {key for each in workflows for key in each.outputs}
        wanted |= {key for key, step in project.steps.items() if step.use and step.path != FILE_NAME}
        while wanted - chosen:
            chosen = project.upstream(wanted | chosen)
            wanted = {each for key in chosen for each in self._companions(key)}
        return chosen

    def _companions(self, key: str) -> Iterator[str]:
        """The steps that come to be along with it: those of its checks and its history, and its operator's."""
        project, own = self._project, own_name(key.removeprefix(FAILING).removeprefix(PREVIOUS))
        yield from project.steps.keys() & {own, FAILING + own, PREVIOUS + own}
        if (step := project.steps.get(key)) and step.use and step.use.output and step.path == FILE_NAME:
            yield own.removesuffix(f"_{step.use.code.outputs[step.use.output].lower()}")

    def _files(self) -> Iterator[str]:
        root = self._project.root
        reached = (Path(path) for path in (self._project.code.files if self._project.code else ()))
        modules = [os.path.relpath(path, root) for path in reached if path.is_relative_to(root) and path.is_file()]
        for path in sorted(map(Path, set(code_files(root, modules)))):
            is_own = "site-packages" not in path.parts and not any(part.startswith(".") for part in path.parts)
            if is_own and (path.suffix.lower() == ".py" or path.parts[0] == "macros"):
                yield path.as_posix()

    def tree(self) -> Tree:
        project, chosen, vertices, edges = self._project, self._chosen(), dict[str, Vertex](), list[Edge]()
        written = {own_name(key): key for key in project.order if not project.steps[key].line}
        for key in (*project.sources, *project.order):
            if key in chosen and not key.startswith(ROLES):
                vertices[name := project.name_of(key)] = self._vertex(key, written.get(key, key))
                reads = reads_of(project, written[key]) if key in written else ()
                edges += [Edge(project.name_of(read), name) for read in reads]
        return Tree(vertices, edges, self._document, {path: self._code(path) for path in self._files()})
