"""What a step or a macro names, from DuckDB's parser. Nothing is bound, so no table has to exist."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import duckdb
import msgspec
from msgspec import structs

from forerun import limits
from forerun.errors import Place, ProjectError
from forerun.sql import quoting
from forerun.sql.diagnostics import Complaint, characters
from forerun.sql.references import (
    PURE_TABLE_FUNCTIONS,
    READS_FILES,
    READS_TABLE_BY_NAME,
    MacroDefinition,
    Mention,
    References,
    is_file_name,
    with_params,
)
from forerun.sql.tokens import Token, arguments_in, cte_starts, params_in, tokens

Json = dict[str, Any]
_CLOCK_KEYWORDS = {"current_date", "current_timestamp", "current_time", "localtime", "localtimestamp"}
_READ_ONLY_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_PIVOTS = {"pivot", "pivot_wider", "unpivot", "pivot_longer"}
_OPENS_QUERY = _PIVOTS | {"select", "from", "with", "summarize", "describe"}
_BEFORE_TABLE = _PIVOTS | {"from", "join", "table", ",", "("}
_WRITES = {("insert", "into"), ("delete", "from"), ("merge", "into")}


def syntax_tree(connection: duckdb.DuckDBPyConnection, text: str) -> Json:
    rows = connection.execute(f"SELECT json_serialize_sql({quoting.string(text)})").fetchall()
    tree: Json = msgspec.json.decode(rows[0][0])
    return tree


@dataclass
class _Found:
    tables: list[Mention] = field(default_factory=list)
    functions: set[str] = field(default_factory=set)
    files: list[str] = field(default_factory=list)
    unversioned: str = ""
    writes: bool = False

    def table(self, mention: Mention) -> None:
        if is_file_name(mention.name):
            self.files.append(mention.name)
        else:
            self.tables.append(mention)

    def table_function(self, name: str, paths: list[str] | None) -> None:
        if name in READS_FILES and paths is not None:
            self.files.extend(paths)
        elif name in READS_FILES:
            self.unversioned = f"the name of the file that {name} reads is computed"
        elif name == "query":
            self.unversioned = "it runs SQL that is given as text"
        elif name == "histogram":
            self.functions.add("histogram_table")
        elif name not in PURE_TABLE_FUNCTIONS | READS_TABLE_BY_NAME:
            self.functions.add(f"{name} as a table")

    def references(self, text: str, stream: list[Token], data_shaped: bool = False) -> References:
        spelled = [token.text.lower() for token in stream]
        if "tablesample" in spelled or ("using", "sample") in pairwise(spelled):
            self.unversioned = "it draws a sample"
        arguments = {name: words for name, words in arguments_in(stream).items() if name in self.functions}
        if "histogram_table" in self.functions:
            arguments["histogram_table"] = arguments["histogram"]
        if "query" in arguments:
            inner = [token for sql in arguments["query"] for token in tokens(sql)]
            self.functions |= {a.word.lower() for a, b in pairwise(inner) if b.text == "("}
            self.functions |= _CLOCK_KEYWORDS.intersection(token.text.lower() for token in inner)
            arguments["query"] += [b.word for a, b in pairwise(inner) if b.is_word and a.text.lower() in _BEFORE_TABLE]
        last = max(token.offset for token in stream if token.text != ";")
        return References(
            end=next((token.offset for token in stream if token.offset > last), len(text)),
            tables=tuple(sorted(self.tables, key=lambda mention: mention.offset)),
            params=params_in(stream),
            functions=tuple(sorted(self.functions)),
            files=tuple(self.files),
            arguments=arguments,
            reads_rowid=any(token.word.lower() == "rowid" for token in stream),
            unversioned=self.unversioned,
            data_shaped=data_shaped,
            is_ordered=_is_ordered(spelled),
        )


def _is_ordered(words: list[str]) -> bool:
    depth = 0
    for word, following in pairwise(words):
        depth += (word == "(") - (word == ")")
        if depth == 0 and (word, following) == ("order", "by"):
            return True
    return False


def _paths(argument: Json) -> list[str] | None:
    """The files that a reader's first argument names; a param stands as `$name`."""
    argument = argument.get("expression", argument)
    if argument.get("class") == "CONSTANT":
        return [argument["literal"].get("text", "")]
    if argument.get("class") == "PARAMETER":
        return [f"${argument['identifier']}"]
    if argument.get("function_name") == "list_value":
        items = [_paths(item) for item in argument["arguments"]]
        return None if None in items else [path for item in items for path in item or ()]
    return None


def find_in_tree(tree: Json, text: str) -> _Found:
    found = _Found()
    stack: list[tuple[Any, frozenset[str]]] = [(tree, frozenset())]
    while stack:
        item, ctes = stack.pop()
        if isinstance(item, list):
            stack.extend((child, ctes) for child in item if isinstance(child, dict | list))
            continue
        kind = item.get("type")
        if "cte_map" in item:
            found.writes |= kind not in _READ_ONLY_NODES
            for cte in item["cte_map"].get("map", ()):
                stack.append((cte["value"], ctes))
                ctes |= {cte["key"].lower()}
            if kind == "RECURSIVE_CTE_NODE":
                stack.extend([(item["left"], ctes), (item["right"], ctes | {item["cte_name"].lower()})])
                item = {key: value for key, value in item.items() if key not in ("left", "right")}
        elif kind == "BASE_TABLE":
            *schema, name = item["qualified_name"]["path"]
            if name.lower() not in ctes or (schema and schema != ["recurring"]):
                start = item.get("query_location", 0)
                offset, stop = characters(text, start), characters(text, start + item.get("query_location_length", 1))
                dotted = ".".join([*schema, name]) if [s.lower() for s in schema] != ["main"] else name
                found.table(Mention(dotted, offset, stop - offset, bool(item.get("alias"))))
        elif kind == "TABLE_FUNCTION":
            function = item["function"]
            arguments = function.get("arguments") or [{}]
            found.table_function(function.get("function_name", "").lower(), _paths(arguments[0]))
        elif kind == "COLUMN_REF" and item["column_names"][0].lower() in _CLOCK_KEYWORDS:
            found.functions.add(item["column_names"][0].lower())
        elif isinstance(item.get("function_name"), str):
            name = item["function_name"].lower()
            found.functions.add("one_argument_age" if name == "age" and len(item["arguments"]) < 2 else name)
        stack.extend((v, ctes) for key, v in item.items() if key != "cte_map" and isinstance(v, dict | list))
    return found


def _find_in_tokens(connection: duckdb.DuckDBPyConnection, text: str, stream: list[Token]) -> _Found:
    """For statements that DuckDB parses but does not serialize. A name is a table where a join could stand in."""

    def could_be_join(start: int, stop: int) -> bool:
        try:
            connection.extract_statements(f"{text[:start]}(a CROSS JOIN b){text[stop:]}")
        except duckdb.Error:
            return False
        return True

    found, ctes = _Found(), cte_starts(stream)
    padded = [Token(0, "", ""), *stream, *[Token(len(text), "", "")] * 3]
    for before, token, after, second, third in zip(*(padded[i:] for i in range(5)), strict=False):
        name = token.word.lower()
        if not token.is_word:
            continue
        if after.text == "(" or name in _CLOCK_KEYWORDS:
            found.functions.add("one_argument_age" if name == "age" else name)
            if name in READS_FILES or name == "query" or name.startswith(("duckdb_", "pragma_")):
                plain = second.kind == "string_const" and third.text in (",", ")")
                found.table_function(name, [second.word] if plain else None)
        elif before.text.lower() in _BEFORE_TABLE and token.offset < ctes.get(name, len(text)):
            last = second if after.text == "." and name == "main" else token
            if after.text == "." and name in ("previous", "failing"):
                width = second.offset + len(second.text) - token.offset
                found.table(Mention(f"{name}.{second.word}", token.offset, width, has_alias=True))
            elif could_be_join(token.offset, last.offset + len(last.text)):
                found.table(Mention(last.word, last.offset, len(last.text)))
    return found


class _Statement(NamedTuple):
    offset: int
    kind: str
    text: str


def _statements(connection: duckdb.DuckDBPyConnection, path: str, text: str, parsed: str) -> Iterator[_Statement]:
    """The statements of `parsed`, which is `text` or has all things in the same places."""
    try:
        statements = connection.extract_statements(parsed)
    except duckdb.Error as error:
        complaint = Complaint.of(error)
        raise ProjectError(complaint.message, complaint.place(path, text) or Place(path), complaint.hint) from None
    offset = 0
    for statement in statements:
        offset = max(offset, parsed.find(statement.query, offset))
        yield _Statement(offset, statement.type.name, statement.query)
        offset += len(statement.query)


def _first_word(path: str, text: str, offset: int) -> Place:
    first = tokens(text[offset:])[0]
    return Place.within(path, text, offset + first.offset, len(first.text))


def parse_step(connection: duckdb.DuckDBPyConnection, path: str, text: str) -> References:
    """What the one SELECT in `text` names."""
    if "\0" in text:
        raise ProjectError("this file is not UTF-8", Place(path), "save it as UTF-8")
    limits.check_sql(len(text.encode()), Place(path))
    stream = tokens(text)
    # DuckDB's parser refuses a param under a PIVOT whose columns follow the data. A name as wide keeps the places.
    plain = with_params(text, params_in(stream), lambda param: "_" * param.width)
    statements = list(_statements(connection, path, text, plain))
    rule = "a step is one SELECT"
    if not statements:
        raise ProjectError("the step is empty", Place(path), rule)
    if len(statements) > 1:
        raise ProjectError("the step has a second statement", _first_word(path, text, statements[1].offset), rule)
    try:
        tree = syntax_tree(connection, text)
    except RecursionError:  # Python's limit is lower than DuckDB's
        tree = {"error": True}
    kind = statements[0].kind
    spelled = [token.text.lower() for token in stream if token.text not in "(;"]
    pivots = kind == "MULTI" and spelled[0] in _OPENS_QUERY and _WRITES.isdisjoint(pairwise(spelled))
    found = _find_in_tokens(connection, plain, stream) if tree["error"] else find_in_tree(tree["statements"], text)
    if found.writes or not (kind == "SELECT" or pivots):
        hint = f"{rule}; forerun creates its table" + (". Macros go in macros/" if "macro" in spelled else "")
        raise ProjectError("the step is not a SELECT", _first_word(path, text, 0), hint)
    return found.references(text, stream, data_shaped=pivots)


def parse_macros(connection: duckdb.DuckDBPyConnection, path: str, text: str) -> list[MacroDefinition]:
    """The CREATE MACRO statements in `text`."""
    limits.check_sql(len(text.encode()), Place(path))
    macros = []
    for offset, _, statement in _statements(connection, path, text, text):
        stream = tokens(statement)
        opening = next((position for position, token in enumerate(stream) if token.text == "("), 0)
        head = " ".join(token.text.lower() for token in stream[: max(0, opening - 1)])
        if not re.fullmatch(
            r"create (or replace )?(temp |temporary )?(macro|function)( if not exists)?( main \.)?", head
        ):
            raise ProjectError("only CREATE MACRO statements belong in macros/", _first_word(path, text, offset))
        name = stream[opening - 1]
        references = _find_in_tokens(connection, statement, stream[opening:]).references(statement, stream)
        defaults = [b.word for a, b in pairwise(stream) if a.text == ":="]
        references = structs.replace(references, arguments={**references.arguments, name.word.lower(): defaults})
        definition = f"CREATE OR REPLACE TEMP MACRO {statement[name.offset : references.end].strip()}"
        macros.append(MacroDefinition(name.word, offset + name.offset, definition, references))
    return macros
