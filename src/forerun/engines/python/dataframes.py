"""Arrow tables as the data frames that an operator asks for, and back."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, Literal

import pyarrow as pa

from forerun.frames import CodeFailed
from forerun.plan import types

Kind = Literal["pandas", "polars", "pyarrow"]
_FLOAT_DIGITS = 15
FRAMES = "a pandas or Polars DataFrame, or an Arrow table"
_IN_ARROW = {
    types.HUGEINT: types.BIGINT,
    "UHUGEINT": types.BIGINT,
    "TIME WITH TIME ZONE": types.VARCHAR,
    "BIT": types.VARCHAR,
    "BIGNUM": types.VARCHAR,
    "VARIANT": "JSON",
}
"""DuckDB would drop a time's offset, and hand over the last three as the bytes that it stores."""
_COME_BACK = {(types.TIMESTAMP, types.DATE), ("TIME_NS", "TIME")} | {
    (types.VARCHAR, was) for was in ("UUID", "TIME WITH TIME ZONE", "BIT", "BIGNUM")
}


def as_given(column: str, type: str, kind: Kind) -> str:
    """SQL for a column in a type that the library computes with."""
    if (held := types.exchanged(type, _IN_ARROW)) != type:
        return f"{column}::{held}"
    if kind != "pyarrow" and type == "TIME":
        return f"CASE WHEN {column} = '24:00' THEN error('a data frame cannot hold the time 24:00') ELSE {column} END"
    if kind == "pandas" and type == types.DATE:
        return f"{column}::{types.TIMESTAMP}"
    if kind == "pandas" and (digits := types.decimal(type)):
        if digits[0] - digits[1] <= _FLOAT_DIGITS:
            return f"{column}::DOUBLE"
        complaint = "' is too large for the floats that pandas gets: cast its column to BIGINT, VARCHAR or DOUBLE'"
        return f"CASE WHEN abs({column}) > {2**53} THEN error({column} || {complaint}) ELSE {column}::DOUBLE END"
    return column


def may_have_been(type: str, was: str) -> bool:
    """Whether a column that comes back as `type` may only have been converted on its way."""
    return (type, was) in _COME_BACK


def _needs_mask(column: pa.ChunkedArray) -> bool:
    """As floats, large whole numbers would change."""
    return bool(column.null_count) and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type))


def to_frame(rows: pa.Table, kind: Kind) -> Any:
    if kind == "polars":
        import polars

        try:
            return polars.from_arrow(rows)
        except polars.exceptions.PolarsError as error:
            raise CodeFailed("Polars cannot hold a column of an operator's input", hint=str(error)[:300]) from None
    if kind == "pyarrow":
        return rows
    import pandas

    frame = rows.to_pandas(types_mapper=lambda type: pandas.ArrowDtype(type) if pa.types.is_map(type) else None)
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        if _needs_mask(column):
            masked = str(column.type).replace("uint", "UInt").replace("int", "Int").replace("bool", "boolean")
            frame[name] = pandas.api.types.pandas_dtype(masked).__from_arrow__(column)
        elif pa.types.is_nested(column.type) and not pa.types.is_map(column.type) and "int" in str(column.type):
            frame[name] = column.to_pandas(integer_object_nulls=True)
    return frame


class Cutter:
    """Frames of parts of `rows`. One conversion serves them all, unless a part's dtypes would then follow the rest."""

    def __init__(self, rows: pa.Table, kind: Kind) -> None:
        self.rows, self._kind = rows, kind

    @cached_property
    def _frame(self) -> Any:
        return to_frame(self.rows, self._kind)

    @cached_property
    def _is_uniform(self) -> bool:
        return not any(_needs_mask(column) or pa.types.is_nested(column.type) for column in self.rows.columns)

    def whole(self) -> Any:
        """One that its receiver may change."""
        if self._kind == "pandas":
            return self._frame.reset_index(drop=True)
        return self._frame.clone() if self._kind == "polars" else self.rows

    def frame(self, start: int, stop: int) -> Any:
        if self._kind != "pandas":
            return self._frame.slice(start, stop - start)
        if self._is_uniform:
            return self._frame.iloc[start:stop].reset_index(drop=True)
        return to_frame(self.rows[start:stop], self._kind)


def _is(value: object, library: str, kind: str = "DataFrame") -> bool:
    """Imports nothing."""
    return library in sys.modules and isinstance(value, getattr(sys.modules[library], kind))


def _held(value: Any) -> Any:
    """A pandas frame or an Arrow table, or None for what is no data frame. An index counts only where it has a name."""
    if _is(value, "pandas"):
        named = [name for name in value.index.names if name is not None and name not in value.columns]
        return value.reset_index(level=named) if named else value.copy(deep=False)
    if _is(value, "polars") or _is(value, "polars", "LazyFrame"):
        return (value if _is(value, "polars") else value.collect()).to_arrow()
    if isinstance(value, pa.Table):
        return value
    return pa.table(value) if hasattr(value, "schema") and hasattr(value, "__arrow_c_stream__") else None


def _column(values: Any) -> pa.Array:
    """Periods and the bins of `cut` become their text: Arrow would give numbers that mean nothing in SQL."""
    dtype = values.dtype.categories.dtype if values.dtype.name == "category" else values.dtype
    if dtype.name.startswith(("period", "interval")):
        values = values.astype(str).where(values.notna())
    return pa.array(values, from_pandas=True)


def _to_arrow(held: Any) -> pa.Table:
    if isinstance(held, pa.Table):
        return held
    names = ["_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in held.columns]
    columns = []
    for name, (_, values) in zip(names, held.items(), strict=True):
        try:
            columns.append(_column(values))
        except (pa.ArrowException, OverflowError) as error:
            raise ValueError(f'the column "{name}" has values that no one SQL type holds: {error}') from None
    return pa.Table.from_arrays(columns, names)


def to_table(frame: Any) -> pa.Table | None:
    """None for what is no data frame."""
    return None if (held := _held(frame)) is None else _to_arrow(held)


def to_tables(frames: Sequence[Any]) -> Iterator[pa.Table]:
    """The rows of what `outputs_of` gave, in order. Like pandas frames are converted together, which is far quicker."""

    def shape(frame: Any) -> object:
        return None if isinstance(frame, pa.Table) else (frame.columns.tolist(), frame.dtypes.tolist())

    for found, alike in groupby(frames, shape):
        if found is None:
            yield from alike
        else:
            yield _to_arrow(sys.modules["pandas"].concat(list(alike), ignore_index=True))


def outputs_of(result: Any, outputs: Sequence[str], subject: str) -> list[Any]:
    """A pandas frame or an Arrow table for each of an operator's outputs."""
    if len(outputs) < 2:
        result = [result]
    elif isinstance(result, Mapping) and result.keys() == set(outputs):
        result = [result[name] for name in outputs]
    elif not isinstance(result, tuple | list) or len(result) != len(outputs):
        hint = "return a tuple in that order, or a dict with those keys"
        raise CodeFailed(f"{subject} declares the outputs {', '.join(outputs)}, but does not give those", hint=hint)
    frames = []
    for value in result:
        if (frame := _held(value)) is None:
            what = "None" if value is None else f"a {type(value).__name__}"
            raise CodeFailed(f"{subject} gives {what}, not a table", hint=f"return {FRAMES}")
        frames.append(frame)
    return frames
