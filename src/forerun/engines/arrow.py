"""Rows into DuckDB and out of it. Arrow's own conversions import pandas, which takes longer than most runs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from types import NoneType
from typing import Any

import duckdb
import numpy as np
import numpy.typing as npt
import pyarrow as pa

from forerun.sql import quoting

INCOMING = quoting.name("forerun incoming")
_PLAIN = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), str: pa.large_string()}


def from_numbers(values: npt.NDArray[Any]) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def _bits(flags: Sequence[bool]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.array(flags, bool), bitorder="little"))


def from_values(values: Sequence[Any]) -> pa.Array | None:
    """None unless, NULLs apart, they are all whole numbers, all floats, all booleans or all text."""
    kinds = set(map(type, values))
    has_nulls = NoneType in kinds
    kinds.discard(NoneType)
    if not kinds:
        return pa.nulls(len(values))
    if len(kinds) > 1 or (kind := kinds.pop()) not in _PLAIN:
        return None
    valid = _bits([value is not None for value in values]) if has_nulls else None
    values = [kind() if value is None else value for value in values] if has_nulls else values
    if kind is str:
        encoded = list(map(str.encode, values))
        offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int64, len(values) + 1)
        buffers = [pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    else:
        buffers = [_bits(values) if kind is bool else pa.py_buffer(np.array(values, np.int64 if kind is int else kind))]
    return pa.Array.from_buffers(_PLAIN[kind], len(values), [valid, *buffers])


def to_numbers(column: pa.Array, missing: float, dtype: type = np.float64) -> npt.NDArray[Any]:
    """A column of that type, with `missing` for NULL."""
    valid, data = column.buffers()
    start, stop = column.offset, column.offset + len(column)
    values: npt.NDArray[Any] = np.frombuffer(data or b"", dtype, stop)[start:]
    if column.null_count:
        return np.where(
            np.unpackbits(np.frombuffer(valid, np.uint8), count=stop, bitorder="little")[start:], values, missing
        )
    return values


def offer(connection: duckdb.DuckDBPyConnection, rows: pa.Table) -> None:
    """Lets `connection` read `rows` once, as `INCOMING`."""
    connection.register(INCOMING[1:-1], rows.__arrow_c_stream__())
