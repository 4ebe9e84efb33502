"""A Python function as DuckDB calls it: a batch at a time, each distinct argument once, on every core."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from forerun.engines.arrow import from_numbers
from forerun.engines.python.signature import ANY, Signature
from forerun.engines.python.workers import Workers, apply
from forerun.errors import ForerunError, ProjectError
from forerun.frames import CodeFailed, blamed
from forerun.plan import types

FAILED = "a Python function failed: "
"""What DuckDB's error says before the function's name."""
_TIMED_SECONDS = 0.02
_TRIAL_ROWS = 100_000
_MOST_REMEMBERED = 1_000_000
_LOOKUP_SECONDS = 3e-7
_KINDS = {"BIGINT": "whole numbers", "DOUBLE": "numbers", "VARCHAR": "text", "BOOLEAN": "True or False"}


def _kind(type: pa.DataType) -> object:
    """Values of one kind convert into each other."""
    if pa.types.is_integer(type) or pa.types.is_floating(type) or pa.types.is_decimal(type):
        return "number"
    if pa.types.is_string(type) or pa.types.is_large_string(type) or pa.types.is_string_view(type):
        return "text"
    return (_kind(type.value_type),) if hasattr(type, "value_type") else type.id


class Function:
    """After DuckDB reports that it failed, `error` says why."""

    def __init__(self, signature: Signature, connection: duckdb.DuckDBPyConnection, workers: Workers) -> None:
        self.signature, self.seconds = signature, signature.cost
        self.error: ForerunError | None = None
        self._workers = workers
        self._calls = self._rows = 0
        self._spent = 0.0
        self._known: dict[object, object] = {}
        self._remembers = signature.pure and all(map(types.equal_means_same, signature.parameters))
        given = signature.parameters

        def on_batch(*columns: Any) -> Any:
            return self._guarded(columns)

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
            taken = f'DuckDB has a function "{signature.name}" already' * ("already exists" in str(error))
            raise ProjectError(taken or str(error), signature.place, "rename it" * bool(taken)) from None

    def time(self, rows: Sequence[tuple[Any, ...]]) -> None:
        """The rows may be ones that the steps would never pass, so an error is no one's fault."""
        start, count = time.perf_counter(), 0
        with suppress(Exception):
            if self.signature.batched and rows:
                self.signature.call(*map(pa.array, zip(*rows, strict=True)))
                count = len(rows)
            while count < len(rows) and time.perf_counter() - start < _TIMED_SECONDS:
                self._each([[value] for value in rows[count]])
                count += 1
        if count:
            self.seconds = (time.perf_counter() - start) / count

    def _guarded(self, columns: Sequence[pa.ChunkedArray]) -> pa.Array:
        try:
            if not self.signature.parameters:
                return self._checked([self.signature.call()], 1)
            if self.signature.batched:
                return self._checked(self.signature.call(*(c.combine_chunks() for c in columns)), len(columns[0]))
            return self._checked(self._each([column.to_pylist() for column in columns]), len(columns[0]))
        except (Exception, SystemExit) as error:
            self.error = blamed(error, f"function {self.signature.name}", self.signature.place)
            raise RuntimeError(f"{FAILED}{self.signature.name};") from None

    def _each(self, columns: list[list[Any]]) -> list[Any]:
        self._rows += len(columns[0])
        if not self._remembers:
            return self._computed(columns)
        keys = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
        known = self._known
        new = [key for key in dict.fromkeys(keys) if key not in known]
        if new:
            known.update(
                zip(new, self._computed([new] if len(columns) == 1 else list(zip(*new, strict=True))), strict=True)
            )
        saved = (self._rows - self._calls) * self._spent / max(1, self._calls)
        if self._rows > _TRIAL_ROWS and saved < self._rows * _LOOKUP_SECONDS:
            self._remembers, self._known = False, {}
        elif len(known) > _MOST_REMEMBERED:
            self._known = {}
        return [known[key] for key in keys]

    def _computed(self, columns: Sequence[Sequence[Any]]) -> list[Any]:
        signature, count = self.signature, len(columns[0])
        each = self._spent / max(1, self._calls)
        if signature.pure and (shared := self._workers.apply(signature.call, signature.takes_null, columns, each)):
            self._spent += each * count
        else:
            start, shared = time.thread_time(), apply(signature.call, signature.takes_null, columns)
            self._spent += (seconds := time.thread_time() - start)
            self._workers.note(seconds)
        self._calls += count
        return shared

    def _checked(self, values: Any, count: int) -> pa.Array:
        """Arrow would cut 1.5 to 1 if it were told the type."""
        if isinstance(values, list) and len(values) == count:
            with suppress(OverflowError):
                if (kinds := set(map(type, values))) == {int} and self._type == pa.int64():
                    return from_numbers(np.array(values, np.int64))
                if kinds == {float} and self._type == pa.float64():
                    return from_numbers(np.array(values, np.float64))
        name, result = self.signature.name, self.signature.result
        try:
            array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
            if len(array) != count:
                raise CodeFailed(f"function {name} gave {len(array):,} values for {count:,} rows")
            if array.null_count == count:
                return pa.nulls(count, self._type)
            fits = _kind(array.type) == _kind(self._type) or (pa.types.is_boolean(array.type) and result == "BIGINT")
            if fits or "null" in str(array.type):
                return array.cast(self._type, safe=not pa.types.is_floating(self._type))
            cause = f"it gave {array.drop_null()[0].as_py()!r}"
        except (pa.ArrowException, TypeError, OverflowError) as error:
            cause = str(error)
        raise CodeFailed(
            f"function {name} is declared to give {_KINDS.get(result, result)}, but does not", hint=cause[:300]
        )
