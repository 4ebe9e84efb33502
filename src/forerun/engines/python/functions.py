"""A Python function as DuckDB calls it: a batch at a time, each distinct argument once, on every core."""

from __future__ import annotations

import inspect
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from forerun.engines.arrow import from_numbers, from_values
from forerun.engines.python.interrupts import Interrupts
from forerun.engines.python.signature import ANY, Signature
from forerun.engines.python.workers import Columns, Workers, apply
from forerun.errors import ForerunError, ProjectError
from forerun.frames import CodeFailed, blamed
from forerun.plan import functions, types
from forerun.sql import quoting
from forerun.sql.diagnostics import Complaint

FAILED = "a Python function failed: "
"""What DuckDB's error says before the function's name."""
_TIMED_SECONDS = 0.02
_TRIAL_ROWS = 100_000
_MOST_REMEMBERED = 1_000_000
_LOOKUP_SECONDS = 3e-7
_KINDS = {"BIGINT": "whole numbers", "DOUBLE": "numbers", "VARCHAR": "text", "BOOLEAN": "True or False"}
_NEVER_INFERRED = ("MAP(", types.INTERVAL)
_free_names: set[str] = set()


def _kind(type: pa.DataType) -> object:
    if pa.types.is_integer(type) or pa.types.is_floating(type) or pa.types.is_decimal(type):
        return "number"
    if pa.types.is_string(type) or pa.types.is_large_string(type) or pa.types.is_string_view(type):
        return "text"
    return "bytes" if pa.types.is_binary(type) or pa.types.is_large_binary(type) else type.id


def _fits(found: pa.DataType, wanted: pa.DataType) -> bool:
    """Whether a cast changes only how the values are held, or else fails."""
    if pa.types.is_dictionary(found):
        return _fits(found.value_type, wanted)
    if pa.types.is_null(found) or (pa.types.is_boolean(found) and _kind(wanted) == "number"):
        return True
    if pa.types.is_struct(found) and pa.types.is_struct(wanted):
        fields = {field.name: field.type for field in wanted}
        return all(field.name in fields and _fits(field.type, fields[field.name]) for field in found)
    if hasattr(found, "value_type") and hasattr(wanted, "value_type"):
        return _fits(found.value_type, wanted.value_type)
    return _kind(found) == _kind(wanted)


def _can_be_key(type: str) -> bool:
    """To Python, the two moments that a clock change gives one reading are equal."""
    return type in ("BLOB", "TIME") or (types.equal_means_same(type) and type != types.TIMESTAMPTZ)


def _array(values: Any) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iuf":
        return from_numbers(values)
    if isinstance(values, list | tuple) and (plain := from_values(values)) is not None:
        return plain
    return pa.array(values)


def _is_taken(connection: duckdb.DuckDBPyConnection, name: str) -> bool:
    """DuckDB would add an overload, of which rules would assume what holds for the others."""
    try:
        connection.execute(f"DESCRIBE SELECT {quoting.name(name)}()")
    except duckdb.Error as error:
        if isinstance(error, duckdb.CatalogException):
            return name.lower() in functions.SCALAR
    return True


class Function:
    """After DuckDB reports that it failed, `error` says why."""

    def __init__(
        self, signature: Signature, connection: duckdb.DuckDBPyConnection, workers: Workers, interrupts: Interrupts
    ) -> None:
        self.signature, self.seconds = signature, signature.cost
        self.error: ForerunError | None = None
        self._workers, self._interrupts = workers, interrupts
        self.forget()
        self._register(connection)

    def forget(self) -> None:
        self._calls = self._rows = 0
        self._spent = 0.0
        self._known: dict[object, object] = {}
        self._remembers = self.signature.pure and all(map(_can_be_key, self.signature.parameters))

    def _register(self, connection: duckdb.DuckDBPyConnection) -> None:
        signature = self.signature
        given = signature.parameters
        if signature.name not in _free_names and _is_taken(connection, signature.name):
            raise ProjectError(f'DuckDB has a function "{signature.name}" already', signature.place, "rename it")
        _free_names.add(signature.name)

        def on_batch(*columns: Any) -> Any:
            return self._guarded(columns)

        counted = [inspect.Parameter(f"c{at}", inspect.Parameter.POSITIONAL_ONLY) for at in range(len(given))]
        vars(on_batch)["__signature__"] = inspect.Signature(counted)  # DuckDB matches it with the types

        def alone() -> Any:
            return self._guarded([pa.nulls(1)])[0].as_py()

        try:
            self._type = connection.sql(f"SELECT NULL::{signature.result}").to_arrow_table().schema.types[0]
            connection.create_function(  # type: ignore[call-overload]
                signature.name,
                on_batch if given else alone,
                None if ANY in given else [connection.sqltype(type) for type in given],
                connection.sqltype(signature.result),
                type="arrow" if given else "native",
                null_handling="special",
                side_effects=True,  # or the binder would call it on constants
            )
        except duckdb.Error as error:
            raise ProjectError(Complaint.of(error).message, signature.place) from None

    def time(self, rows: Sequence[tuple[Any, ...]]) -> None:
        """The rows may be ones that the steps would never pass, so an error is no one's fault."""
        start, count = time.perf_counter(), 0
        with suppress(Exception, SystemExit):
            if self.signature.batched and rows:
                self.signature.call(*map(_array, zip(*rows, strict=True)))
                count = len(rows)
            while count < len(rows) and time.perf_counter() - start < _TIMED_SECONDS:
                self._each([[value] for value in rows[count]])
                count += 1
        if count:
            self.seconds = (time.perf_counter() - start) / count

    def _guarded(self, columns: Sequence[pa.ChunkedArray]) -> pa.Array:
        try:
            with self._interrupts.reaching():
                return self._checked(self._values(columns), len(columns[0]))
        except (Exception, SystemExit) as error:
            self.error = blamed(error, f"function {self.signature.name}", self.signature.place)
            raise RuntimeError(f"{FAILED}{self.signature.name};") from None

    def _values(self, columns: Sequence[pa.ChunkedArray]) -> Any:
        if not self.signature.parameters:
            return [self.signature.call()]
        if self.signature.batched:
            return self.signature.call(*(column.combine_chunks() for column in columns))
        return self._each([column.to_pylist() for column in columns])

    def _each(self, columns: Columns) -> list[Any]:
        self._rows += len(columns[0])
        if not self._remembers:
            return self._computed(columns)
        is_single, known = len(columns) == 1, self._known
        keys = columns[0] if is_single else list(zip(*columns, strict=True))
        if new := [key for key in dict.fromkeys(keys) if key not in known]:
            values = self._computed([new] if is_single else list(zip(*new, strict=True)))
            known.update(zip(new, values, strict=True))
        saved = (self._rows - self._calls) * self._call_seconds
        if self._rows > _TRIAL_ROWS and saved < self._rows * _LOOKUP_SECONDS:
            self._remembers, self._known = False, {}
        elif len(known) > _MOST_REMEMBERED:
            self._known = {}
        return [known[key] for key in keys]

    @property
    def _call_seconds(self) -> float:
        return self._spent / max(1, self._calls)

    def _computed(self, columns: Columns) -> list[Any]:
        signature, count, each = self.signature, len(columns[0]), self._call_seconds
        if signature.pure and (values := self._workers.apply(signature.call, signature.takes_null, columns, each)):
            self._spent += each * count
        else:
            start, worked = time.perf_counter(), time.thread_time()
            values = apply(signature.call, signature.takes_null, columns)
            self._spent += time.thread_time() - worked
            self._workers.note(time.perf_counter() - start)  # a function that waits gains from workers too
        self._calls += count
        return values

    def _checked(self, values: Any, count: int) -> pa.Array:
        """Arrow would cut 1.5 to 1 if it were told the type."""
        name, result = self.signature.name, self.signature.result
        try:
            array = pa.array(values, self._type) if result.startswith(_NEVER_INFERRED) else _array(values)
            if len(array) != count:
                raise CodeFailed(f"function {name} gave {len(array):,} values for {count:,} rows")
            if array.type == self._type:
                return array
            if array.null_count == count:
                return pa.nulls(count, self._type)
            if _fits(array.type, self._type):
                return array.cast(self._type, safe=not pa.types.is_floating(self._type))
            cause = f"it gave {array.drop_null()[0].as_py()!r}"
        except (pa.ArrowException, TypeError, OverflowError) as error:
            cause = str(error)
        message = f"function {name} is declared to give {_KINDS.get(result, result)}, but does not"
        raise CodeFailed(message, hint=cause[:300])
