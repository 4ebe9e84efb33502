"""What a Python annotation means in SQL."""

from __future__ import annotations

import datetime
import inspect
import re
import types as python_types
import typing
from collections.abc import Callable
from typing import Any

from forerun.errors import ProjectError
from forerun.frames import definition_of
from forerun.plan import types
from forerun.sql import quoting

_SCALARS = {
    bool: types.BOOLEAN,
    int: types.BIGINT,
    float: types.DOUBLE,
    str: types.VARCHAR,
    bytes: "BLOB",
    datetime.date: types.DATE,
    datetime.datetime: types.TIMESTAMP,
    datetime.time: "TIME",
}
_ARROW = {
    "BooleanArray": types.BOOLEAN,
    "Int32Array": types.INTEGER,
    "Int64Array": types.BIGINT,
    "FloatArray": "FLOAT",
    "DoubleArray": types.DOUBLE,
    "StringArray": types.VARCHAR,
    "BinaryArray": "BLOB",
    "Date32Array": types.DATE,
    "TimestampArray": types.TIMESTAMP,
}
_UNIONS = (typing.Union, python_types.UnionType)
_FRAMES = {"pd": "pandas", "pl": "polars", "pa": "pyarrow", "fr": "forerun"}


def annotation_of(function: Callable[..., Any], name: str) -> Any:
    """Of a parameter, or of "return". One that names what is imported only for type checkers stays text."""
    found = inspect.get_annotations(function).get(name, inspect.Parameter.empty)
    if found is inspect.Parameter.empty:
        what = "its result" if name == "return" else f'the parameter "{name}"'
        hint = "forerun reads from it what to pass and what to expect"
        raise ProjectError(f"{function.__name__} has no annotation for {what}", definition_of(function), hint)
    try:
        return eval(found, inspect.unwrap(function).__globals__) if isinstance(found, str) else found
    except (NameError, SyntaxError, AttributeError):
        return found


def frame_kind(annotation: Any) -> str | None:
    """The library whose table it is."""
    if isinstance(annotation, str):
        found = re.fullmatch(r"(\w+)\.(?:DataFrame|Table)", annotation)
        return _FRAMES.get(found[1], found[1]) if found else None
    library = getattr(annotation, "__module__", "").partition(".")[0]
    is_table = getattr(annotation, "__name__", "") in ("DataFrame", "Table")
    return library if is_table and library in _FRAMES.values() else None


def is_arrow(annotation: Any) -> bool:
    if typing.get_origin(annotation) is typing.Annotated:
        return is_arrow(typing.get_args(annotation)[0])
    return str(getattr(annotation, "__module__", "")).startswith("pyarrow")


def is_optional(annotation: Any) -> bool:
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return is_optional(args[0])
    return origin in _UNIONS and type(None) in args


def _struct(annotation: Any) -> str | None:
    fields = {name: sql_type(each) for name, each in typing.get_type_hints(annotation, include_extras=True).items()}
    listed = ", ".join(f"{quoting.name(name)} {type}" for name, type in fields.items())
    return None if None in fields.values() else f"STRUCT({listed})"


def sql_type(annotation: Any) -> str | None:
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return next((arg for arg in args[1:] if isinstance(arg, str)), None) or sql_type(args[0])
    if origin in _UNIONS:
        found = {sql_type(arg) for arg in args if arg is not type(None)}
        return types.DOUBLE if found == {types.DOUBLE, types.BIGINT} else found.pop() if len(found) == 1 else None
    if origin is typing.Literal:
        return sql_type(type(args[0]))
    if origin in (typing.Required, typing.NotRequired):
        return sql_type(args[0])
    if origin is list:
        return (item := sql_type(args[0])) and f"{item}[]"
    if typing.is_typeddict(annotation):
        return _struct(annotation)
    return _ARROW.get(annotation.__name__) if is_arrow(annotation) else _SCALARS.get(annotation)


def spelled(type: Any) -> str | None:
    """A DuckDB type as DuckDB prints it, from any spelling or from a Python type. None where there is no such type."""
    text = type if isinstance(type, str) else sql_type(type)
    if not text or text in _SCALARS.values():
        return text or None
    import duckdb

    try:
        return str(duckdb.sqltype(text))
    except duckdb.Error:
        return None
