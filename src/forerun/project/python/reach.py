"""The code that a function may run, read from the source. In doubt, it counts."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import resolve_name

from forerun.project.python.modules import Modules, module_name

WHOLE = "<module>"
_BY_NAME = {"getattr", "getmembers", "attrgetter", "methodcaller", "globals", "vars", "locals", "__dict__"}
_BY_NAME |= {"eval", "exec"}
_IMPORTS_BY_NAME = {"import_module", "__import__", "run_path", "spec_from_file_location"}
_INERT_DECORATORS = {"function", "operator", "step", "cache", "lru_cache"}
_TIME = re.compile(r"(.*\.(utc)?now|(time\.)?time(_ns)?|time\.(local|gm|strf|c)time|.*(datetime|Timestamp)\.today)")
_PARSES_TIME = (".Timestamp", ".to_datetime", ".datetime64")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def last_name(node: ast.AST) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _stands_alone(statement: ast.stmt) -> bool:
    """Whether it defines a function that nothing can call without naming it."""
    return isinstance(statement, _FUNCTIONS) and _INERT_DECORATORS.issuperset(map(last_name, statement.decorator_list))


def _variables(nodes: Iterable[ast.AST]) -> set[str]:
    return {part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)}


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
    def variables(self) -> set[str]:
        """Without a function's own parameters, which are often named after other steps."""
        function = self.statements[0] if self.name != WHOLE else None
        if not isinstance(function, _FUNCTIONS) or any(isinstance(node, ast.Global) for node in self.nodes):
            return _variables(self.statements)
        parameters = {each.arg for each in (*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs)}
        header = [function.args, *function.decorator_list, *filter(None, [function.returns])]
        return (_variables(function.body) - parameters) | _variables(header)

    @cached_property
    def names(self) -> set[str]:
        return self.variables | {node.attr for node in self.nodes if isinstance(node, ast.Attribute)}

    @cached_property
    def texts(self) -> list[str]:
        """Its string constants, without docstrings."""
        alone = {id(node.value) for node in self.nodes if isinstance(node, ast.Expr)}
        constants = [node.value for node in self.nodes if isinstance(node, ast.Constant) and id(node) not in alone]
        return [value for value in constants if isinstance(value, str)]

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

    @property
    def calls(self) -> set[str]:
        return {call for unit in self.units for call in unit.calls}

    @property
    def used(self) -> set[str]:
        """The names that it calls or passes on. A column such as `frame.total` is neither."""
        called = {call.rpartition(".")[2] for call in self.calls}
        return called.union(*(unit.variables for unit in self.units))

    def words(self, pattern: str) -> list[str]:
        return sorted({word for unit in self.units for text in unit.texts for word in re.findall(pattern, text)})

    @property
    def clock(self) -> str:
        calls = self.calls
        parses_now = self.words(r"\A(?:now|today)\Z") and any(f".{call}".endswith(_PARSES_TIME) for call in calls)
        if parses_now or any(map(_TIME.fullmatch, calls)):
            return "time"
        return "date" if any(call.endswith(".today") for call in calls) else ""


class Sources:
    """The project's files, each parsed once."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._names: dict[str, str] = {}
        """The module that each file is imported as."""
        self.files: dict[str, list[Unit]] = {}

    def _units(self, path: str) -> list[Unit]:
        if path not in self.files:
            try:
                body = ast.parse((self._modules.root / path).read_bytes()).body
            except (OSError, SyntaxError, ValueError):  # importing it will say so
                body = []
            functions = [Unit(path, s.name, [s]) for s in body if isinstance(s, _FUNCTIONS) and _stands_alone(s)]
            self.files[path] = [Unit(path, WHOLE, [s for s in body if not _stands_alone(s)]), *functions]
        return self.files[path]

    def _imports(self, unit: Unit) -> Iterator[str]:
        name = self._names.get(unit.path) or module_name(unit.path)
        package = name if unit.path.endswith("__init__.py") else name.rpartition(".")[0]
        for node in unit.nodes:
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)

    def _files_of(self, name: str) -> Iterator[str]:
        """Those of a module and of the packages above it."""
        parts = name.split(".")
        for count in range(1, len(parts) + 1):
            if (found := self._modules.locate(".".join(parts[:count]))) and found[1].is_file():
                self._names[path := self._modules.shown(found[1])] = found[0]
                yield path

    def _all_files(self) -> Iterator[str]:
        yield from map(self._modules.shown, self._modules.loaded)
        for path in self._modules.root.rglob("*.py"):
            own = path.relative_to(self._modules.root)
            if not any(part.startswith(".") or part == "site-packages" for part in own.parts):
                yield own.as_posix()

    def reached(self, module: str, name: str) -> Reached:
        """A module's statements always count, and a function where its name stands in code that counts."""
        found, names, paths = Reached(), {name}, set(self._files_of(module))
        known = 0
        while known < len(names) + len(paths):
            known = len(names) + len(paths)
            is_dynamic = not names.isdisjoint(_BY_NAME | _IMPORTS_BY_NAME)
            units = [unit for path in sorted(paths) for unit in self._units(path)]
            found.units = [unit for unit in units if is_dynamic or unit.name in names or unit.name == WHOLE]
            aliases = [node for unit in found.units for node in unit.nodes if isinstance(node, ast.alias)]
            names.update(*(unit.names for unit in found.units))
            names.update([alias.name for alias in aliases if alias.asname in names])
            found.imports = {each for unit in found.units for each in self._imports(unit)}
            paths.update(*map(self._files_of, found.imports), self._all_files() if names & _IMPORTS_BY_NAME else ())
        tops = {imported.partition(".")[0] for imported in found.imports} - sys.stdlib_module_names
        found.packages = {top for top in tops if not self._modules.locate(top)}
        return found
