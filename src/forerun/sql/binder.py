"""DuckDB binds a step over empty tables; what it bound becomes nodes, and what cannot stays text."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import duckdb
import msgspec

from forerun.errors import ForerunError, Place, ProjectError, did_you_mean
from forerun.plan.names import folded
from forerun.plan.nodes import Node, Opaque, Query, Scan
from forerun.plan.traverse import everything, replaced, stamp
from forerun.sql import quoting
from forerun.sql.decode import decode
from forerun.sql.decode_expressions import python_functions
from forerun.sql.decode_values import Json, Unsupported
from forerun.sql.diagnostics import Complaint
from forerun.sql.parse import find_in_tree, syntax_tree

Schema = tuple[tuple[str, str], ...]
_BOUND = quoting.name("forerun bound")
_MOST_COLUMNS_SHOWN = 40
_REFUSES_TEXT = re.compile(r"(No function matches|Cannot compare|Cannot mix).*\bVARCHAR\b")
_TEXT_HINT = """{} is text. In a source, one value such as NA among numbers or dates makes a column so:
list such values under nulls, or declare the type under columns to be shown the first"""
_LONGEST_LIFTED = 200_000
"""Longer SQL is a list of values, which takes ten times as long to lift and to plan as to run."""


@dataclass(frozen=True)
class Text:
    """A SELECT and all that its meaning depends on, apart from its inputs' rows."""

    step: str
    path: str
    sql: str
    setup: tuple[str, ...]
    """Statements that set its params, the clock and its macros."""
    inputs: tuple[tuple[str, Schema], ...]
    identity: str = ""
    """Given to a volatile step, whose result no other may share."""
    sealed: bool = False
    written: bool = True
    """Whether the file at `path` holds this text, so that an error can point into it."""
    functions: tuple[tuple[str, str], ...] = ()
    """The Python functions that it calls, each with its version."""
    line: Place | None = field(default=None, compare=False, repr=False)
    """The Python that made it."""
    reword: Callable[[ForerunError], None] = field(default=lambda error: None, compare=False, repr=False)
    """Changes an error about `sql` into one about what the user wrote."""

    @property
    def placeholders(self) -> dict[str, Node]:
        return {name.lower(): Scan(f"placeholder {name}", name, schema) for name, schema in self.inputs}

    def opaque(self, schema: Schema) -> Query:
        """The step as it is written, over placeholders."""
        names = tuple((name, tuple(column for column, _ in columns)) for name, columns in self.inputs)
        sources, types = tuple(self.placeholders.values()), tuple(type for _, type in schema)
        node = Opaque(
            self.sql, self.setup, names, sources, types, self.identity, self.sealed, self.functions, step=self.step
        )
        return Query(node, tuple(name for name, _ in schema))

    def graft(self, query: Query, inputs: Mapping[str, Node]) -> Query:
        """`query` with each placeholder replaced by the node of its lower-case name."""
        replacements = {placeholder: inputs[name] for name, placeholder in self.placeholders.items()}
        return replace(query, node=replaced(query.node, replacements, everything))

    def error(self, error: Exception, prefix: str, kind: type[ForerunError]) -> ForerunError:
        """DuckDB's error about `prefix + sql`, at its place in the step's file."""
        self.reword(found := self._error(error, prefix, kind))
        return found

    def _error(self, error: Exception, prefix: str, kind: type[ForerunError]) -> ForerunError:
        complaint = Complaint.of(error)
        place = (self.written and complaint.place(self.path, self.sql, prefix)) or self.line or Place(self.path)
        if (column := complaint.unknown_column) is None:
            return kind(complaint.message, place, self._unexpected_text(complaint, place) or complaint.hint)
        hints = [did_you_mean(column, (name for _, schema in self.inputs for name, _ in schema))]
        for name, schema in self.inputs:
            more = ", …" * (len(schema) > _MOST_COLUMNS_SHOWN)
            hints.append(f"{name} has: {', '.join(column for column, _ in schema[:_MOST_COLUMNS_SHOWN])}{more}")
        return kind(f'no column named "{column}"', place, "\n".join(filter(None, hints)))

    def _unexpected_text(self, complaint: Complaint, place: Place) -> str:
        """A hint for a column of text that is used as a number or a date."""
        if not _REFUSES_TEXT.match(complaint.message):
            return ""
        words = set(re.findall(r"\w+", place.excerpt[place.column - 1 :][: place.width].lower()))
        found = (name for _, schema in self.inputs for name, type in schema if type == "VARCHAR")
        return next((_TEXT_HINT.format(name) for name in found if name.lower() in words), "")


class Lifted(NamedTuple):
    query: Query
    """Over placeholders."""
    declined: str = ""
    """Why the step, or a CTE of it, stays text."""


def schema_of(connection: duckdb.DuckDBPyConnection, table: str) -> Schema:
    """The columns of a table. A collation, which DESCRIBE hides, is part of a column's type."""
    relation = connection.sql(f"FROM {table}")
    schema = list(zip(relation.columns, map(str, relation.types), strict=True))
    if any(type == "VARCHAR" for _, type in schema):
        scan = _bound_plan(connection, f"FROM {table}")["plans"][0]["children"][0]
        for index, type in enumerate(scan.get("returned_types", ())):
            if collation := (type.get("type_info") or {}).get("collation"):
                schema[index] = (schema[index][0], f"VARCHAR COLLATE {collation}")
    return tuple(schema)


def _bound_plan(connection: duckdb.DuckDBPyConnection, sql: str) -> Json:
    options = "optimize := false, skip_default := true, skip_null := true"
    rows = connection.execute(f"SELECT json_serialize_plan({quoting.string(sql)}, {options})").fetchall()
    plan: Json = msgspec.json.decode(rows[0][0])
    return plan


def _collates(plan: Json) -> bool:
    """`x COLLATE nocase` changes only the type of `x`, in a way that DESCRIBE hides and later steps depend on."""
    return b'"collation":"' in msgspec.json.encode(plan).replace(b'"collation":""', b"")


class Binder:
    """Binds texts on one connection, each once."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._tables: dict[str, Schema] = {}
        self._lifted: dict[Text, Lifted] = {}

    def knows(self, text: Text) -> bool:
        return text in self._lifted

    def lift(self, text: Text) -> Lifted:
        """Raises `ProjectError` where DuckDB does not accept the text."""
        if text not in self._lifted:
            lifted = self._lift(text)
            if lifted.declined and not (text.identity or text.sealed or len(text.sql) > _LONGEST_LIFTED):
                lifted = self._lift_by_cte(text, lifted)
            self._lifted[text] = lifted._replace(query=replace(lifted.query, node=stamp(lifted.query.node, text.step)))
        return self._lifted[text]

    def _prepare(self, text: Text) -> None:
        for name, schema in text.inputs:
            if self._tables.get(name.lower()) != schema:
                columns = ", ".join(f"{quoting.name(column)} {type}" for column, type in schema)
                self._connection.execute(f"CREATE OR REPLACE TEMP TABLE {quoting.name(name)} ({columns})")
                self._tables[name.lower()] = schema
        for statement in text.setup:
            try:
                self._connection.execute(statement)
            except duckdb.Error as error:
                complaint = Complaint.of(error)
                hint = f"in this, which the step uses: {statement.removeprefix('CREATE OR REPLACE TEMP ')[:200]}"
                raise ProjectError(complaint.message, Place(text.path), f"{complaint.hint}\n{hint}".strip()) from None

    def _lift(self, text: Text) -> Lifted:
        self._prepare(text)
        try:
            if text.identity:
                raise Unsupported("a function or input whose value may change at any time")
            if len(text.sql) > _LONGEST_LIFTED:
                raise Unsupported(f"more than {_LONGEST_LIFTED:,} characters")
            plan = _bound_plan(self._connection, text.sql)
            if plan["error"]:
                raise Unsupported(plan["error_message"])
            if _collates(plan):
                raise Unsupported("a collation")
            described = self._connection.execute(f"DESCRIBE {text.sql}").fetchall()
            names = _distinct([row[0] for row in described])
            with python_functions(dict(text.functions)):
                query = decode(plan["plans"][0], text.placeholders, names)
            if query.node.types[: len(described)] != tuple(row[1] for row in described):
                raise Unsupported("a type that is spelled another way")
            return Lifted(query)
        except Unsupported as reason:
            declined = str(reason)
        except (duckdb.Error, msgspec.DecodeError, LookupError, TypeError, OverflowError, RecursionError):
            declined = "a form that is not decoded"
        prefix = f"CREATE OR REPLACE TEMP TABLE {_BOUND} AS FROM ("
        try:
            self._connection.execute(f"{prefix}{text.sql}\n) LIMIT 0")
        except duckdb.Error as error:
            raise text.error(error, prefix, ProjectError) from None
        return Lifted(text.opaque(schema_of(self._connection, _BOUND)), declined)

    def _lift_by_cte(self, text: Text, whole: Lifted) -> Lifted:
        """The step with only the CTEs that need it left as text; `whole` where it cannot be taken apart."""
        try:
            pieces = self._pieces(text.sql)
            schemas = {name.lower(): (name, schema) for name, schema in text.inputs}
            nodes, lifted, any_lifted = text.placeholders, whole, False
            for name, sql, reads in pieces:
                piece = replace(text, sql=sql, inputs=tuple(schemas[read] for read in reads))
                lifted = self._lift(piece)
                any_lifted |= not lifted.declined
                lifted = lifted._replace(query=piece.graft(lifted.query, nodes))
                nodes[name.lower()], schemas[name.lower()] = lifted.query.rows, (name, lifted.query.schema)
        except (duckdb.Error, ProjectError, Unsupported, LookupError, RecursionError, msgspec.DecodeError):
            return whole
        if not any_lifted or lifted.query.schema != whole.query.schema:
            return whole
        return Lifted(lifted.query, whole.declined)

    def _pieces(self, sql: str) -> list[tuple[str, str, list[str]]]:
        """Each top-level CTE and then the rest, as a name, a query of its own, and the tables that it reads."""
        tree = syntax_tree(self._connection, sql)
        ctes = tree["statements"][0]["node"]["cte_map"]["map"]
        if not ctes or any(m["type"] == "ORDER_MODIFIER" for c in ctes for m in c["value"]["query_node"]["modifiers"]):
            raise Unsupported("no CTE to take apart, or one whose order its reader may count on")
        trees = []
        for cte in ctes:
            piece = syntax_tree(self._connection, f"FROM {quoting.name(cte['key'])}")
            piece["statements"][0]["node"]["cte_map"]["map"] = [cte]
            trees.append((cte["key"], piece))
        rest = copy.deepcopy(tree)
        rest["statements"][0]["node"]["cte_map"]["map"] = []
        pieces = []
        for name, piece in [*trees, ("", rest)]:
            serialized = quoting.string(msgspec.json.encode(piece).decode())
            text = self._connection.execute(f"SELECT json_deserialize_sql({serialized})").fetchall()[0][0]
            if _meaning(syntax_tree(self._connection, text)) != _meaning(piece):
                raise Unsupported("a CTE that DuckDB prints differently")
            reads = {mention.name.lower() for mention in find_in_tree(piece, sql).tables}
            pieces.append((name, text, sorted(reads)))
        return pieces


def _meaning(tree: object) -> object:
    if isinstance(tree, dict):
        return {
            k: _meaning(v) for k, v in tree.items() if not k.startswith("query_location") and k != "named_param_map"
        }
    return [_meaning(item) for item in tree] if isinstance(tree, list) else tree


def _distinct(names: list[str]) -> tuple[str, ...]:
    """Column names as a table has them: a repeated one gets a number."""
    next_number: dict[str, int] = {}
    result = []
    for name in names:
        chosen = name
        while folded(chosen) in next_number:
            chosen = f"{name}_{next_number[folded(name)]}"
            next_number[folded(name)] += folded(chosen) in next_number
        next_number[folded(name)] = next_number.get(folded(name), 0) + 1
        next_number.setdefault(folded(chosen), 1)
        result.append(chosen)
    return tuple(result)
