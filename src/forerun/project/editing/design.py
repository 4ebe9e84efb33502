"""The sources and steps of a draft, which may be broken, and what a designer does to them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import msgspec

from forerun.errors import Place, ProjectError
from forerun.project.config import FILE_NAME
from forerun.project.definition import reached_from
from forerun.project.editing import files, settings, sql
from forerun.project.editing.draft import Draft
from forerun.project.editing.files import Change
from forerun.project.editing.secrets import is_secret
from forerun.project.sources import listing
from forerun.project.workflows import MAIN
from forerun.store.ledger import PREVIOUS, ROLES


class Item(msgspec.Struct, frozen=True):
    name: str
    kind: Literal["source", "sql", "operator", "python"]
    path: str
    reads: tuple[str, ...] = ()
    """Lower-case names."""
    owner: str = ""
    """For a further output of an operator, the step that is configured."""


def _texts(value: object) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []


def _reading(value: Any, names: Mapping[str, str]) -> Any:
    """A setting whose subqueries read the tables under their new `names`."""
    if isinstance(value, list):
        return [_reading(each, names) for each in value]
    if isinstance(value, dict):
        return {key: _reading(each, names) for key, each in value.items()}
    if isinstance(value, str):
        with suppress(ProjectError):  # not all text is SQL
            return sql.renamed(FILE_NAME, f"select ({value}\n)", names).removeprefix("select (").removesuffix("\n)")
    return value


def source_of(upload: str) -> str:
    """The name of the source that an upload's path in the project stands for."""
    return PurePosixPath(upload).name.partition(".")[0]


class Design:
    def __init__(self, root: Path) -> None:
        self.draft = Draft(root)
        self.coded: Sequence[Item] = ()
        """The steps that only running Python tells of, as last seen."""
        self._reads: dict[str, tuple[str, ...]] = {}
        """Of each file when it last parsed, so that a half-typed step keeps its edges."""

    def _declared(self, section: str) -> dict[str, Any]:
        """Nothing while forerun.toml cannot be read, so that the SQL steps stay within reach."""
        with suppress(ProjectError):
            return self.draft.section(section)
        return {}

    def _sources(self) -> Iterator[Item]:
        yield from (Item(name, "source", path) for name, path in listing.discover(self.draft.root))
        uploads = (path for path, change in self.draft.changes.items() if isinstance(change.after, Path))
        yield from (Item(source_of(path), "source", path) for path in uploads)
        for name, spec in self._declared("sources").items():
            if isinstance(spec, dict) and spec.keys() & {"path", "engine", "kind"}:
                yield Item(name, "source", FILE_NAME)

    def _sql_steps(self) -> Iterator[Item]:
        for path in map(PurePosixPath, self.draft.paths):
            is_hidden = any(part.startswith((".", "~$")) for part in path.parts)
            if path.parts[0] == "steps" and path.suffix.lower() == ".sql" and not is_hidden:
                with suppress(ProjectError):
                    named = (each.name.lower() for each in sql.tables_of(str(path), self.draft.text(str(path))))
                    reads = (sql.parts_of(name)[1] for name in named if not name.startswith(PREVIOUS))
                    self._reads[str(path)] = tuple(dict.fromkeys(reads))
                yield Item(path.stem, "sql", str(path), self._reads.get(str(path), ()))

    def _operators(self) -> Iterator[Item]:
        for name, step in self._declared("steps").items():
            if isinstance(step, dict) and "operator" in step:
                reads = tuple(sql.parts_of(each)[1] for each in _texts(step.get("inputs")) if each)
                yield Item(name, "operator", FILE_NAME, reads)
                owned = (each for each in self.coded if each.owner.lower() == name.lower())
                yield from (msgspec.structs.replace(each, reads=reads) for each in owned)

    def items(self) -> dict[str, Item]:
        """By lower-case name."""
        python = (each for each in self.coded if not each.owner)
        return {each.name.lower(): each for each in (*python, *self._sources(), *self._sql_steps(), *self._operators())}

    def changed(self, items: Mapping[str, Item]) -> set[str]:
        """The keys of those with an unsaved change."""
        found = {key for key, each in items.items() if each.path in self.draft.changes and each.path != FILE_NAME}
        if change := self.draft.changes.get(FILE_NAME):
            for section in ("sources", "steps"):
                old = settings.section(files.text_of(FILE_NAME, change.before), section)
                new = self.draft.section(section)
                found |= {name.lower() for name in {*old, *new} if old.get(name) != new.get(name)}
        return found

    def name_at(self, items: Mapping[str, Item], path: str | None, line: int) -> str:
        """Of the source or step that a place in a file belongs to, if any."""
        if path != FILE_NAME:
            return next((each.name for each in items.values() if each.path == path), "")
        match settings.table_at(self.draft.text(FILE_NAME), line):
            case ["sources" | "steps", name] if name.lower() in items:
                return items[name.lower()].name
        return ""

    def item(self, name: str) -> Item:
        if found := self.items().get(name.lower()):
            return found
        raise ProjectError(f'no source or step named "{name}"')

    def _refuse_name(self, name: str) -> None:
        if not files.is_plain(name):
            hint = 'a name starts with no dot or space, and has none of / \\ : * ? " < > |'
            raise ProjectError(f'"{name}" cannot be a name' if name else "give it a name", hint=hint)
        if name.lower().startswith((*ROLES, "_forerun")) or "." in name:
            raise ProjectError(f'"{name}" cannot be a name', hint='leave out the dot, and do not start with "_forerun"')
        if other := self.items().get(name.lower()):
            raise ProjectError(f'there is a {"source" if other.kind == "source" else "step"} named "{other.name}"')

    def add_source(self, name: str, path: str) -> None:
        self._refuse_name(name)
        if not path or is_secret("path", path):
            raise ProjectError("give the path of a file, a folder or a glob")
        listing.list_files(self.draft.root, name, path)
        self.draft.update(("sources", name), {"path": path})

    def add_table(self, name: str, engine: str, table: str) -> None:
        self._refuse_name(name)
        if not table:
            raise ProjectError(f"give the name of a table on {engine}")
        self.draft.update(("sources", name), {"engine": engine, "table": table})

    def place_for_upload(self, file_name: str) -> Path:
        """Where to put its bytes before `add_upload`. Of the name that the browser gave, only the format is used."""
        if not (format := listing.file_format(file_name)):
            hint = "upload csv, tsv, jsonl or json (also as .gz), parquet or xlsx"
            raise ProjectError(f'forerun cannot read "{file_name}"', hint=hint)
        return self.draft.scratch / f"{os.urandom(4).hex()}.{format}{'.gz' * file_name.lower().endswith('.gz')}"

    def add_upload(self, name: str, upload: Path) -> None:
        """Saving puts it in `data/`."""
        self._refuse_name(name)
        if name.startswith("_"):
            raise ProjectError('forerun skips the files whose names start with "_"', hint="choose another name")
        files.inside(self.draft.root, path := f"data/{name}{''.join(upload.suffixes)}")
        self.draft.changes[path] = Change(None, upload)

    def add_sql(self, name: str, reads: str = "") -> None:
        self._refuse_name(name)
        self.draft.create(f"steps/{name}.sql", f"select *\nfrom {sql.name(reads)}\n" if reads else "select 1 as one\n")

    def add_operator(self, name: str, tree: Mapping[str, Any], reads: str = "") -> None:
        """`tree` is the operator's metadata."""
        self._refuse_name(name)
        inputs = [reads] if reads and tree["inputs"] else None
        self.draft.update(("steps", name), {"operator": tree["name"], "inputs": inputs})

    def connect(self, source: str, step: str, shared: Sequence[str] = (), places: int = 1) -> None:
        """Has `step` read `source`: SQL joins it on the `shared` columns; an operator has `places` for inputs."""
        items, read, reader = self.items(), self.item(source), self.item(step)
        if reader.kind in ("source", "python"):
            hint = "a Python step names its inputs as parameters" * (reader.kind == "python")
            raise ProjectError(f"{reader.name} cannot be given an input here", hint=hint)
        if source.lower() in reader.reads:
            raise ProjectError(f"{reader.name} reads {read.name} already")
        if step.lower() in reached_from([source.lower()], {key: item.reads for key, item in items.items()}, set()):
            hint = "a step reads earlier rows as previous.<step>"
            raise ProjectError(f"{reader.name} would come to read itself", hint=hint)
        if reader.kind == "sql":
            self.draft.write(reader.path, sql.joined(reader.path, self.draft.text(reader.path), read.name, shared))
            return
        if not (inputs := self.inputs_of(step := reader.owner or reader.name, places)):
            raise ProjectError(f"{reader.name} takes no input")
        self.set_input(step, inputs.index("") if "" in inputs else places - 1, read.name, places)

    def inputs_of(self, step: str, places: int) -> list[str]:
        """An operator's, with nothing in the places that are open."""
        return [*_texts(self.draft.setting("steps", step, "inputs")), *[""] * places][:places]

    def set_input(self, step: str, at: int, name: str, places: int) -> None:
        (inputs := self.inputs_of(step, places))[at] = name
        self.draft.update(("steps", step), {"inputs": inputs})

    def add_workflow(self, name: str) -> None:
        """The workflow that a project has by default is spelled out first, or it would end."""
        if not name or self.draft.setting("workflows", name) is not None:
            raise ProjectError(f'there is a workflow named "{name}"' if name else "give it a name")
        if not files.is_plain(name):
            raise ProjectError(f'"{name}" cannot be a name', hint="it may become part of a file's name")
        if not self.draft.section("workflows"):
            self.draft.update(("workflows", MAIN), {})
        self.draft.update(("workflows", name), {"outputs": []} if name.lower() != MAIN else {})

    def add_param(self, name: str) -> None:
        if not name.isidentifier() or self.draft.setting("params", name) is not None:
            raise ProjectError("a param needs a name of its own, of letters, digits and underscores")
        self.draft.update(["params"], {name: 0})

    def _outputs_of(self, item: Item) -> list[Item]:
        return [item, *(each for each in self.coded if each.owner.lower() == item.name.lower())]

    def _in_workflows(self, names: Mapping[str, str | None]) -> None:
        """Renames outputs, and takes out those whose new name is None."""
        for name in self.draft.section("workflows"):
            keys = ("workflows", name)
            if outputs := _texts(self.draft.setting(*keys, "outputs")):
                kept = (names.get(each.lower(), each) for each in outputs)
                self.draft.update(keys, {"outputs": list(filter(None, kept))})
            if milestones := self.draft.section(*keys, "milestones"):
                moved = ((names.get(each.lower(), each), limit) for each, limit in milestones.items())
                self.draft.update(keys, {"milestones": {each: limit for each, limit in moved if each} or None})

    def remove(self, name: str) -> None:
        """No data is deleted: neither a source's files nor an output's table."""
        item = self.item(name)
        gone = {each.name.lower(): None for each in self._outputs_of(item)}
        readers = [each.name for key, each in self.items().items() if key not in gone and gone.keys() & set(each.reads)]
        if readers:
            raise ProjectError(f"{item.name} is read by {', '.join(readers)}", hint="change or remove those first")
        is_data = item.kind == "source" and item.path != FILE_NAME and item.path not in self.draft.changes
        if is_data or item.kind == "python" or item.owner:
            raise ProjectError(f"{item.name} cannot be removed here", Place(item.path), "delete it there")
        with self.draft.all_or_nothing():
            section = "sources" if item.kind == "source" else "steps"
            self.draft.update([section], {settings.key_in(self.draft.section(section), name): None})
            self._in_workflows(gone)
            if item.kind == "sql":
                self.draft.delete(item.path)
            elif item.path != FILE_NAME:
                self.draft.undo(item.path)

    def rename(self, name: str, new: str) -> None:
        """Also in the SQL steps, the operators, the checks and the workflows that name it."""
        items, item = self.items(), self.item(name)
        if item.kind not in ("sql", "operator") or item.owner:
            raise ProjectError(f"{item.name} cannot be renamed here", Place(item.path), "rename it there")
        names = {each.name.lower(): new + each.name[len(item.name) :] for each in self._outputs_of(item)}
        for each in names.values():
            self._refuse_name(each)
        steps = [each.path for each in items.values() if each.kind == "sql"]
        named = {each.name.lower() for path in steps for each in sql.tables_of(path, self.draft.text(path))}
        for step in self.draft.section("steps"):
            named.update(each.lower() for each in _texts(self.draft.setting("steps", step, "inputs")))
        if any(PREVIOUS + key in named or self.draft.setting("steps", key, "initial") for key in names):
            raise ProjectError(f"{item.name} keeps a history, which a step of another name would start again")
        with self.draft.all_or_nothing():
            for path in steps:
                if (text := sql.renamed(path, self.draft.text(path), names)) != self.draft.text(path):
                    self.draft.write(path, text)
            if item.kind == "sql":
                self.draft.move(item.path, str(PurePosixPath(item.path).with_stem(new)))
            self._rename_in_settings(names)
        owned = [each for each in self.coded if each.name.lower() in names]
        renamed = (msgspec.structs.replace(each, name=names[each.name.lower()], owner=new) for each in owned)
        self.coded = [*(each for each in self.coded if each not in owned), *renamed]

    def _rename_in_settings(self, names: Mapping[str, str]) -> None:
        for old, new in names.items():
            if self.draft.setting("steps", old) is not None:
                self.draft.write(FILE_NAME, settings.rename(self.draft.text(FILE_NAME), "steps", old, new))
        for step, table in self.draft.section("steps").items():
            parts = {each: sql.parts_of(each) for each in _texts(self.draft.section("steps", step).get("inputs"))}
            if any(key in names for _, key in parts.values()):
                spelled = {each: role + names[key] for each, (role, key) in parts.items() if key in names}
                self.draft.update(("steps", step), {"inputs": [spelled.get(each, each) for each in table["inputs"]]})
            if isinstance(table, dict):
                own = {key: _reading(table[key], names) for key in ("checks", "initial") if key in table}
                self.draft.update(("steps", step), {key: each for key, each in own.items() if each != table[key]})
        self._in_workflows(names)
