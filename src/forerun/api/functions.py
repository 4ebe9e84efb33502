"""`@fr.function`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, overload

from forerun.api.annotations import annotation_of, is_arrow, is_optional, spelled, sql_type
from forerun.engines.python.signature import ANY, Signature
from forerun.errors import ProjectError
from forerun.frames import definition_of

F = TypeVar("F", bound=Callable[..., Any])
MARK = "__forerun__"
declared: dict[str, Signature] = {}
"""The latest function of each lower-case name, for scripts."""


@overload
def function(code: F, /) -> F: ...
@overload
def function(
    *, pure: bool = True, batch: bool = False, returns: Any = None, cost: float | None = None
) -> Callable[[F], F]: ...
def function(
    code: F | None = None, /, *, pure: bool = True, batch: bool = False, returns: Any = None, cost: float | None = None
) -> Any:
    """Makes a function callable from SQL by its name. It stays an ordinary function for Python.

    A NULL argument gives NULL without a call, unless its annotation allows None. With `batch`, or annotations of
    Arrow arrays, it gets and gives whole arrays. `returns` is a DuckDB type, and `cost` the seconds of one call.

    ```python
    @fr.function
    def sentiment(text: str) -> int:
        return text.count("good") - text.count("bad")
    ```
    """

    def declare(code: F) -> F:
        place, parameters = definition_of(code), inspect.signature(code).parameters.values()
        given = {
            p.name: annotation_of(code, p.name)
            for p in parameters
            if p.kind is not p.KEYWORD_ONLY or p.default is p.empty
        }
        if any(p.kind not in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters if p.name in given):
            raise ProjectError(f"SQL passes {code.__name__} a fixed number of arguments, by position", place)
        result = annotation_of(code, "return") if returns is None else returns
        found = {
            name: spelled(each) or (ANY if is_arrow(each) and not sql_type(each) else None)
            for name, each in (*given.items(), ("", result))
        }
        for name in (name for name, type in found.items() if type is None or (type == ANY and not name)):
            what = f'the parameter "{name}"' if name else "the result"
            hint = 'use bool, int, float, str, bytes, a date or time, a list or a TypedDict; or name a DuckDB type: Annotated[Decimal, "DECIMAL(9,2)"]'
            raise ProjectError(f"{what} of {code.__name__} has no type in SQL", place, hint)
        *types, last = (type or "" for type in found.values())
        is_batched = batch or any(map(is_arrow, given.values()))
        takes_null = tuple(map(is_optional, given.values()))
        signature = Signature(code.__name__, code, place, tuple(types), last, takes_null, is_batched, pure, cost)
        declared[code.__name__.lower()] = signature
        setattr(code, MARK, lambda: signature)
        return code

    return declare(code) if code else declare
