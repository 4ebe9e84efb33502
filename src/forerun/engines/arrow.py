"""Rows into DuckDB and out of it. Arrow's own conversions import pandas, which takes longer than most runs."""

from __future__ import annotations

from typing import Any

import duckdb
import numpy as np
import numpy.typing as npt
import pyarrow as pa

from forerun.sql import quoting

INCOMING = quoting.name("forerun incoming")


def from_numbers(values: npt.NDArray[Any]) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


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
