"""The shape of the tree, and its JSON."""

from __future__ import annotations

import datetime
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from forerun.errors import Place, ProjectError
from forerun.project.editing import settings

_TOML = "$toml"
"""Marks a value that JSON has no form for, such as a date."""


class Edge(msgspec.Struct, rename={"start": "from", "end": "to"}):
    start: str
    end: str


class Vertex(msgspec.Struct, omit_defaults=True):
    constraints: dict[str, Any] = {}
    location: str | None = None
    """Of a source's files."""
    settings: dict[str, Any] = {}
    """Its table in forerun.toml."""

    @property
    def algorithm(self) -> Any:
        """None for data."""
        specification = self.constraints.get("op_specification")
        return specification.get("algorithm", {}) if isinstance(specification, dict) else specification


class Tree(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    vertices: dict[str, Vertex]
    edges: list[Edge] | None = None
    settings: dict[str, Any] = {}
    """The rest of forerun.toml."""
    files: dict[str, str] = {}
    """Macros and Python, by path."""


def data_info(columns: Iterable[tuple[str, str]]) -> dict[str, Any]:
    return {"data_info": {"attributes": [{name: {"type": type}} for name, type in columns]}}


def attributes_of(constraints: Mapping[str, Any]) -> dict[str, str]:
    """Each with its type, or with none. They come as a table, a list of tables or a list of names."""
    info = constraints.get("data_info")
    listed = info.get("attributes", []) if isinstance(info, dict) else []
    found = {}
    for entry in listed if isinstance(listed, list) else [listed]:
        for name, own in entry.items() if isinstance(entry, dict) else [(str(entry), None)]:
            found[name] = str(own.get("type", "")) if isinstance(own, dict) else ""
    return found


def _for_json(value: Any) -> Any:
    is_odd = isinstance(value, float) and not math.isfinite(value)
    if is_odd or isinstance(value, datetime.date | datetime.time) or (isinstance(value, dict) and _TOML in value):
        return {_TOML: settings.spelled(value)}
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    return [_for_json(item) for item in value] if isinstance(value, list) else value


def encode(tree: Tree) -> str:
    plain = msgspec.to_builtins(tree, builtin_types=(datetime.date, datetime.time, datetime.datetime))
    return json.dumps(_for_json(plain), indent=2, ensure_ascii=False) + "\n"


def _table(pairs: list[tuple[str, Any]]) -> Any:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ProjectError(f'an object has the key "{key}" twice', hint="give each its own object, in a list")
        if isinstance(value, list) and None in value:
            raise ProjectError(f'the list "{key}" holds a null')
        if value is not None:
            table[key] = value
    return settings.value_of(str(table[_TOML])) if table.keys() == {_TOML} else table


def _vertices(document: Any) -> Any:
    """Each vertex may stand in an object of its own, as it does in a processor's definition."""
    if isinstance(document, list) and all(isinstance(each, dict) for each in document):
        return _table([pair for each in document for pair in each.items()])
    return document


def _with_subtrees(vertex: Any) -> Any:
    """A user's own subtrees become the vertex's `meta`."""
    own = {k: v for k, v in vertex.items() if k not in Vertex.__struct_fields__} if isinstance(vertex, dict) else {}
    if not own:
        return vertex
    given = msgspec.convert(vertex, Vertex).settings
    return vertex | {"settings": given | {"meta": own | msgspec.convert(given.get("meta", {}), dict)}}


def decode(contents: bytes, path: str) -> Tree:
    """It also takes the vertices alone."""
    try:
        document = json.loads(contents, object_pairs_hook=_table)
        json.dumps(document, ensure_ascii=False, default=str).encode()  # half a surrogate pair is no text
        if not (isinstance(document, dict) and "vertices" in document):
            document = {"vertices": document}
        if isinstance(vertices := _vertices(document["vertices"]), dict):
            vertices = {name: _with_subtrees(each) for name, each in vertices.items()}
        return msgspec.convert(document | {"vertices": vertices}, Tree)
    except json.JSONDecodeError as error:
        raise ProjectError(f"invalid JSON: {error.msg}", Place(path, error.lineno, error.colno)) from None
    except UnicodeError:
        raise ProjectError("this file is not UTF-8", Place(path), "save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ProjectError(f"this is not a workflow's tree: {error}", Place(path)) from None
    except ProjectError as error:
        raise ProjectError(error.message, Place(path), error.hint) from None
