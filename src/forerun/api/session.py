"""What lazy tables ask of whatever runs them: a step's run, or a script."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from forerun.errors import ProjectError
from forerun.frames import caller
from forerun.plan.nodes import Query
from forerun.plan.terms import Term

if TYPE_CHECKING:
    import duckdb

    from forerun.api.operators import Operator

T = TypeVar("T")


class Forms(NamedTuple):
    """One relation: for the optimizer, and with each operation as it was written."""

    query: Query
    written: Query


Others = Callable[[str], Forms | None]


class Session(Protocol):
    is_script: bool

    def select(self, sql: str, inputs: Mapping[str, Forms], others: Others | None = None) -> Forms:
        """`others` is asked for any other table that `sql` names."""

    def read(self, source: Any, options: Mapping[str, Any]) -> Forms:
        """A path, or a data frame."""

    def apply(self, operator: Operator, inputs: Sequence[Forms], arguments: Mapping[str, Any]) -> list[Forms]: ...

    def lower(self, term: Term, names: tuple[str, ...]) -> Forms: ...

    def compute(self, relations: Sequence[Forms]) -> list[Forms]:
        """Runs them now, as one plan."""

    def fetch(self, relation: Forms, convert: Callable[[duckdb.DuckDBPyRelation], T]) -> T: ...


_CURRENT = ContextVar["Session | int"]("session", default=0)
"""A step's session, or the number of operators that are running around the code at hand."""


def current() -> Session:
    """That of the step being built, or else a script's, which is started when it is first needed."""
    found = _CURRENT.get()
    session: Session = (
        import_module("forerun.run.python.scripting").script_session(found) if isinstance(found, int) else found
    )
    return session


@contextmanager
def using(session: Session | int) -> Iterator[None]:
    token = _CURRENT.set(session)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def mistake(message: str, hint: str = "") -> ProjectError:
    """At the user's line that is running."""
    return ProjectError(message, caller(), hint)
