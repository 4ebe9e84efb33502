"""The code that a function may run, read from the source. In doubt, it counts."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import resolve_name
from pathlib import Path

from forerun.project.python.modules import Modules, module_name

WHOLE = "<module>"
_BY_NAME = {
    "getattr",
    "globals",
    "vars",
    "locals",
    "eval",
    "exec",
    "__dict__",
    "getmembers",
    "attrgetter",
    "methodcaller",
}
_IMPORTS_BY_NAME = {"import_module", "__import__", "run_path", "spec_from_file_location"}
_INERT_DECORATORS = {"function", "operator", "step", "cache", "lru_cache"}
_TIME = {"now", "utcnow", "time.time", "time.time_ns", "time.localtime", "time.gmtime"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def _last_name(node: ast.AST) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


@dataclass
class Unit:
    """One of a file's functions, or all the rest of the file."""

    path: str
    name: str
    statements: list[ast.stmt]

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return [node for statement in self.statements for node in ast.walk(statement)]

    @cached_property
    def names(self) -> set[str]:
        return {
            name for node in self.nodes if isinstance(node, ast.Name | ast.Attribute) and (name := _last_name(node))
        }

    @cached_property
    def texts(self) -> list[str]:
        """Its string constants, without docstrings."""
        alone = {id(node.value) for node in self.nodes if isinstance(node, ast.Expr)}
        return [
            n.value
            for n in self.nodes
            if isinstance(n, ast.Constant) and isinstance(n.value, str) and id(n) not in alone
        ]

    @cached_property
    def calls(self) -> set[str]:
        return {ast.unparse(node.func)[-100:] for node in self.nodes if isinstance(node, ast.Call)}


@dataclass
class Reached:
    units: list[Unit] = field(default_factory=list)
    packages: set[str] = field(default_factory=set)
    """What it imports from outside the project and Python itself."""
    imports: set[str] = field(default_factory=set)

    @property
    def source(self) -> list[tuple[str, list[str]]]:
        """Blind to comments and layout."""
        return sorted((unit.path, list(map(ast.dump, unit.statements))) for unit in self.units)

    def words(self, pattern: str) -> list[str]:
        return sorted({word for unit in self.units for text in unit.texts for word in re.findall(pattern, text)})

    @property
    def clock(self) -> str:
        calls = {call for unit in self.units for call in unit.calls}
        ends = {call.rpartition(".")[2] for call in calls if "." in call}
        is_time = "time" in calls or "time_ns" in calls or not _TIME.isdisjoint(calls | ends)
        is_time |= bool(self.words(r"\A(?:now|today)\Z")) and not ends.isdisjoint(
            {"Timestamp", "to_datetime", "datetime64"}
        )
        is_time |= any(call.endswith(("datetime.today", "Timestamp.today")) for call in calls)
        return "time" if is_time else "date" if "today" in ends else ""


class Sources:
    """The project's files, each parsed once."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self.files: dict[str, list[Unit]] = {}

    def _units(self, path: str) -> list[Unit]:
        if path not in self.files:
            try:
                body = ast.parse((self._modules.root / path).read_bytes()).body
            except (OSError, SyntaxError, ValueError):  # importing it will say so
                body = []
            own = [
                s
                for s in body
                if isinstance(s, _FUNCTIONS) and _INERT_DECORATORS.issuperset(map(_last_name, s.decorator_list))
            ]
            rest = Unit(path, WHOLE, [statement for statement in body if statement not in own])
            self.files[path] = [rest, *(Unit(path, function.name, [function]) for function in own)]
        return self.files[path]

    def _imports(self, unit: Unit) -> Iterator[str]:
        package = (
            module_name(unit.path) if unit.path.endswith("__init__.py") else module_name(unit.path).rpartition(".")[0]
        )
        for node in unit.nodes:
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)

    def _files_of(self, name: str) -> Iterator[str]:
        parts = name.split(".")
        for count in range(1, len(parts) + 1):
            if (found := self._modules.locate(".".join(parts[:count]))) and found[1].is_file():
                yield found[1].relative_to(self._modules.root).as_posix()

    def _all_files(self) -> Iterator[str]:
        for path in self._modules.root.rglob("*.py"):
            parts = (own := path.relative_to(self._modules.root)).parts
            if not any(part.startswith(".") or part == "site-packages" for part in parts):
                yield own.as_posix()

    def reached(self, path: str, name: str) -> Reached:
        """A module's statements always count, and a function where its name stands in code that counts."""
        found, names, paths = Reached(), {name}, {path, *self._files_of(module_name(path))}
        while True:
            is_dynamic = not names.isdisjoint(_BY_NAME | _IMPORTS_BY_NAME)
            units = [
                u for p in sorted(paths) for u in self._units(p) if is_dynamic or u.name in names or u.name == WHOLE
            ]
            aliases = {n.name for u in units for n in u.nodes if isinstance(n, ast.alias) and n.asname in names}
            if len(units) == len(found.units) and aliases <= names:
                return found
            found.units = units
            names = names.union(aliases, *(unit.names for unit in units))
            paths.update(self._all_files() if names & _IMPORTS_BY_NAME else ())
            found.imports = {each for unit in units for each in self._imports(unit)}
            for imported in found.imports:
                paths.update(self._files_of(imported))
                if (top := imported.partition(".")[0]) not in sys.stdlib_module_names and not self._modules.locate(top):
                    found.packages.add(top)


def files_of_package(name: str) -> list[str]:
    """Files that change when it does: one of an installed package, and all of one that is edited in place."""
    from importlib.util import find_spec

    try:
        origin = spec.origin if (spec := find_spec(name)) else None
    except (ImportError, ValueError):
        return []
    if not origin or name == "forerun":
        return []
    is_edited = "site-packages" not in origin and origin.endswith("__init__.py")
    return sorted(map(str, Path(origin).parent.rglob("*.py"))) if is_edited else [origin]
