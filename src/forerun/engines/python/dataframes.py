"""Arrow tables as the data frames that an operator asks for, and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pyarrow as pa

from forerun.frames import CodeFailed
from forerun.plan import types

Kind = Literal["pandas", "polars", "pyarrow"]


def as_given(column: str, type: str, kind: Kind) -> str:
    """SQL for a column in a type that the library computes with."""
    if type.endswith(types.HUGEINT):
        return f"{column}::BIGINT"
    if kind == "pandas" and (types.decimal(type) or type == types.DATE):
        return f"{column}::{types.TIMESTAMP if type == types.DATE else types.DOUBLE}"
    return column


def may_have_been(type: str, was: str) -> bool:
    """Whether a column that comes back as `type` may only have been converted on its way."""
    return (type, was) in ((types.TIMESTAMP, types.DATE), (types.VARCHAR, "UUID"))


def to_frame(rows: pa.Table, kind: Kind) -> Any:
    if kind == "polars":
        import polars

        return polars.from_arrow(rows)
    if kind == "pyarrow":
        return rows
    import pandas

    frame = rows.to_pandas()
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        # As floats, large whole numbers would change.
        if column.null_count and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
            frame[name] = pandas.array(column.to_pylist())
    return frame


def to_table(frame: Any) -> pa.Table | None:
    """None for what is no data frame. A pandas index counts only where it has a name."""
    library = next((kind.__module__.partition(".")[0] for kind in type(frame).__mro__ if "Frame" in kind.__name__), "")
    if library == "pandas":
        frame = frame.reset_index(
            level=[name for name in frame.index.names if name is not None and name not in frame.columns]
        )
        return pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False).replace_schema_metadata()
    if library == "polars":
        return frame.lazy().collect().to_arrow()
    return pa.table(frame) if isinstance(frame, pa.Table | pa.RecordBatch | pa.RecordBatchReader) else None


def to_tables(result: Any, outputs: Sequence[str], subject: str) -> list[pa.Table]:
    """One for each of an operator's outputs."""
    if len(outputs) < 2:
        result = [result]
    elif isinstance(result, Mapping) and result.keys() == set(outputs):
        result = [result[name] for name in outputs]
    elif not isinstance(result, tuple | list) or len(result) != len(outputs):
        hint = "return a tuple in that order, or a dict with those keys"
        raise CodeFailed(f"{subject} declares the outputs {', '.join(outputs)}, but does not give those", hint=hint)
    tables = []
    for frame in result:
        if (table := to_table(frame)) is None:
            hint = "return a pandas or Polars DataFrame, or an Arrow table"
            raise CodeFailed(
                f"{subject} gives {'None' if frame is None else f'a {type(frame).__name__}'}, not a table", hint=hint
            )
        if len({name.lower() for name in table.column_names}) < table.num_columns:
            raise CodeFailed(
                f"{subject} gives two columns of one name", hint=f"it gives: {', '.join(table.column_names)}"
            )
        tables.append(table)
    return tables
