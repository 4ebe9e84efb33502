"""`@fr.function`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, overload

from forerun.api.annotations import annotation_of, is_arrow, is_optional, spelled, sql_type
from forerun.engines.python.signature import ANY, Signature
from forerun.errors import ProjectError
from forerun.frames import definition_of

F = TypeVar("F", bound=Callable[..., Any])
MARK = "__forerun__"
declared: dict[str, Signature] = {}
"""The latest function of each lower-case name, for scripts."""


def _parameters(code: Callable[..., Any]) -> dict[str, Any]:
    """The annotations of those that SQL passes."""
    everything = inspect.signature(code).parameters.values()
    passed = [each for each in everything if each.kind is not each.KEYWORD_ONLY or each.default is each.empty]
    if any(each.kind not in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) for each in passed):
        raise ProjectError(f"SQL passes {code.__name__} a fixed number of arguments, by position", definition_of(code))
    return {each.name: annotation_of(code, each.name) for each in passed}


def _parameter_type(code: Callable[..., Any], name: str, annotation: Any) -> str:
    if is_arrow(annotation) and not sql_type(annotation):
        return ANY
    return spelled(annotation) or _refuse(code, f'the parameter "{name}"')


def _refuse(code: Callable[..., Any], what: str) -> NoReturn:
    hint = "use bool, int, float, str, bytes, a date or time, a list or a TypedDict\n"
    hint += 'or name a DuckDB type: Annotated[Decimal, "DECIMAL(9,2)"]'
    raise ProjectError(f"{what} of {code.__name__} has no type in SQL", definition_of(code), hint)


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
        given = _parameters(code)
        result = annotation_of(code, "return") if returns is None else returns
        signature = Signature(
            name=code.__name__,
            call=code,
            place=definition_of(code),
            parameters=tuple(_parameter_type(code, name, each) for name, each in given.items()),
            result=spelled(result) or _refuse(code, "the result"),
            takes_null=tuple(map(is_optional, given.values())),
            batched=batch or any(map(is_arrow, given.values())),
            pure=pure,
            cost=cost,
        )
        declared[code.__name__.lower()] = signature
        setattr(code, MARK, lambda: signature)
        return code

    return declare(code) if code else declare
