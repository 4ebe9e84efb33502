"""Seeing all that dbt's Jinja depends on besides files: the database, the environment and the clock."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, ItemsView, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import duckdb
import jinja2.filters
import jinja2.runtime
from dbt.adapters.duckdb.connections import DuckDBConnectionManager
from dbt.adapters.duckdb.environments.local import DuckDBConnectionWrapper, LocalEnvironment
from dbt.context import base
from dbt_common.clients.jinja import MacroFuzzEnvironment
from dbt_common.context import InvocationContext

from forerun.project.dbt.catalog import Catalog
from forerun.project.dbt.cursors import answer_of, heeding_ctrl_c
from forerun.project.dbt.records import Statement, Trace, key_at
from forerun.project.dbt.secrets import is_secret

_FLEETING = {"run_started_at", "invocation_id", "lipsum", "results", "schemas", "database_schemas"}
_WHOLE_PROJECT = {"graph", "selected_resources", "invocation_args_dict"}
_NAMES_TEMPORARY_TABLES = "macro.dbt.py_current_timestring"
_NEEDS_ITS_OWN_TRANSACTION = re.compile(r"(?i)\.cursor\(|\b(commit|rollback)\b")
_CREATES_FROM_A_QUERY = re.compile(r"(?is)\bcreate\s+(temporary\s+)?table\s[^(]*\sas\s*\(")


def _kinds(sql: str) -> set[str]:
    try:
        return {each.type.name for each in duckdb.extract_statements(sql)}
    except duckdb.Error:
        return set()  # running it will say what is wrong


def only_reads(sql: str) -> bool:
    return _kinds(sql) <= {"SELECT"}


@dataclass
class Seen:
    trace: Trace = field(default_factory=Trace)
    before_query: Callable[[str], None] = lambda sql: None
    before_look: Callable[[str], None] = lambda key: None
    """These two may raise a BaseException, which dbt lets through."""
    is_fleeting: bool = False
    reads_project: bool = False
    is_repeatable: bool = True
    reads_secret: bool = False


def _called_from(macro: str) -> bool:
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "call_macro":
        frame = frame.f_back
    return bool(frame) and getattr(frame.f_locals["self"].macro, "unique_id", "") == macro


class _Clock:
    """Stands for `date` or `datetime`."""

    def __init__(self, kind: type, watcher: Watcher) -> None:
        self._kind, self._watcher = kind, watcher

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._kind(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in ("now", "utcnow", "today") and not _called_from(_NAMES_TEMPORARY_TABLES):
            self._watcher.seen.is_fleeting = True
        return getattr(self._kind, name)


class _Variables(Mapping[str, str]):
    def __init__(self, variables: Mapping[str, str], watcher: Watcher) -> None:
        self._variables, self._watcher = variables, watcher

    def __getitem__(self, name: str) -> str:
        self._watcher.variables.add(name)
        self._watcher.seen.reads_secret |= is_secret(name)
        return self._variables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def items(self) -> ItemsView[str, str]:
        """dbt goes through all of them only to find the secrets to hide."""
        return self._variables.items()


class _Cursor:
    def __init__(self, catalog: Catalog, watcher: Watcher) -> None:
        self._cursor: Any = watcher.rehearsal or catalog.cursor()
        self._watcher, self._last = watcher, Statement("")
        self.cursor = catalog.cursor
        """DuckDB's own would start in the engine's scratch database."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)

    def execute(self, sql: str, bindings: object = None) -> Any:
        seen, self._last = self._watcher.seen, Statement(sql)
        if sql.rpartition("*/")[2].strip().upper() in ("BEGIN", "COMMIT"):
            return self._cursor.execute(sql)
        seen.before_query(sql)
        seen.trace.statements.append(self._last)
        seen.is_repeatable &= not (bindings or "TRANSACTION" in _kinds(sql))
        try:
            return heeding_ctrl_c(self._cursor, lambda: self._cursor.execute(sql, bindings))
        except duckdb.Error as error:
            self._last.error = str(error)
            raise

    def _answered(self, rows: list[Any]) -> list[Any]:
        self._last.answer = answer_of(self._cursor, rows)
        return rows

    def fetchall(self) -> list[Any]:
        return self._answered(self._cursor.fetchall())

    def fetchmany(self, size: int) -> list[Any]:
        return self._answered(self._cursor.fetchmany(size))


class Rehearsal:
    """A cursor that answers queries and changes nothing. It makes tables with no rows, in a transaction left open."""

    rowcount = -1

    def __init__(self, cursor: duckdb.DuckDBPyConnection) -> None:
        self._cursor, self._put_off = cursor, ""
        cursor.execute("BEGIN")

    def execute(self, sql: str, bindings: object = None) -> Rehearsal:
        self._put_off = sql
        for each in duckdb.extract_statements(sql):
            if each.type.name == "CREATE" and _CREATES_FROM_A_QUERY.search(each.query):
                self._cursor.execute(f"{each.query.rstrip().rstrip(';')} WITH NO DATA")
        return self

    def __getattr__(self, name: str) -> Any:
        if sql := self._put_off:
            if not only_reads(sql):
                raise duckdb.InvalidInputException("the answer to a statement that writes is not known")
            self._put_off = ""
            self._cursor.execute(sql)
        return getattr(self._cursor, name)

    def rollback(self) -> None:
        """Its owner does that."""

    close = rollback


class Hosted(LocalEnvironment):  # type: ignore[misc]
    """Gives dbt connections to the database as forerun has opened it."""

    def __init__(self, credentials: Any, catalog: Catalog, watcher: Watcher) -> None:
        super().__init__(credentials)
        self._catalog, self._watcher = catalog, watcher

    def handle(self) -> Any:
        return DuckDBConnectionWrapper(_Cursor(self._catalog, self._watcher), self)

    def notify_closed(self) -> None:
        pass

    def submit_python_job(self, handle: Any, parsed_model: dict[Any, Any], compiled_code: str) -> Any:
        self._watcher.seen.trace.statements.append(Statement(compiled_code, is_python=True))
        self._watcher.seen.is_repeatable &= not _NEEDS_ITS_OWN_TRANSACTION.search(compiled_code)
        if self._watcher.rehearsal:
            return DuckDBConnectionManager.get_response(None)
        with self._watcher.watching(Seen()):
            return super().submit_python_job(handle, parsed_model, compiled_code)


class Watcher:
    """`stack` undoes what is changed in dbt and Jinja."""

    def __init__(self, stack: ExitStack) -> None:
        self.seen, self.variables, self._stack = Seen(), set[str](), stack
        self.rehearsal: Rehearsal | None = None
        """While it is set, dbt gets no other cursor."""
        watcher, dates, pick = self, base.get_datetime_module_context(), jinja2.filters.FILTERS["random"]

        class Names(jinja2.runtime.Context):
            def resolve_or_missing(self, key: str) -> Any:
                if key in self.parent:
                    watcher.seen.is_fleeting |= key in _FLEETING
                    watcher.seen.reads_project |= key in _WHOLE_PROJECT
                return super().resolve_or_missing(key)

        @jinja2.pass_context
        def random(*args: Any) -> Any:
            self.seen.is_fleeting = True
            return pick(*args)

        clocks = {name: _Clock(dates[name], self) for name in ("date", "datetime")}
        self._set(base, "get_datetime_module_context", lambda: dates | clocks)
        self._set(MacroFuzzEnvironment, "context_class", Names)
        self._set(InvocationContext, "env", property(lambda context: _Variables(context._env, self)))
        jinja2.filters.FILTERS["random"] = random
        stack.callback(jinja2.filters.FILTERS.update, random=pick)

    def _set(self, owner: object, name: str, value: object) -> None:
        self._stack.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    @contextmanager
    def watching(self, seen: Seen) -> Iterator[Seen]:
        before, self.seen = self.seen, seen
        try:
            yield seen
        finally:
            self.seen = before

    def watch_lookups(self, adapter: Any, catalog: Catalog) -> None:
        """dbt answers these from its own list of relations, with no query."""

        def watched(method: Callable[..., Any], parts: tuple[str, ...]) -> Callable[..., Any]:
            def look(*args: Any, **kwargs: Any) -> Any:
                given = dict(zip(parts, args, strict=False)) | kwargs
                if location := [str(given.get(part) or "") for part in parts] if given.get("schema") else None:
                    key = key_at(location[0] or catalog.profile.database, *location[1:])
                    self.seen.before_look(key)
                    self.seen.trace.looked.setdefault(key, catalog.look(key))
                with self.watching(Seen()):
                    return method(*args, **kwargs)

            return look

        adapter.get_relation = watched(adapter.get_relation, ("database", "schema", "identifier"))
        adapter.list_relations = watched(adapter.list_relations, ("database", "schema"))
