"""Columns as the coordinates of a point."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from forerun.api.session import mistake
from forerun.api.table import Table, sql
from forerun.plan.names import folded
from forerun.sql import quoting

if TYPE_CHECKING:
    import pyarrow as pa

NUMBERS = (
    *(sign + size for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")),
    *("BOOLEAN", "FLOAT", "DOUBLE", "DECIMAL"),
)
_NUMBER = rf"(?:{'|'.join(NUMBERS)})(?:\(\d+, ?\d+\))?"
POINT = '"forerun point"'
GAP = '"forerun gap"'
"""0, or NULL where the point is not complete. Adding it leaves DuckDB free to share terms, which CASE does not."""


def is_sparse(table: Table, column: str) -> bool:
    """Whether it maps texts to numbers."""
    return bool(re.fullmatch(rf"MAP\(VARCHAR, {_NUMBER}\)", table.schema[column]))


def array_size(type: str) -> int | None:
    return int(found[1]) if (found := re.fullmatch(rf"{_NUMBER}\[(\d+)\]", type)) else None


def coordinates(table: Table, columns: Sequence[str]) -> dict[str, str]:
    """The name and the SQL of each. An array `v` gives `v_1`, `v_2` and so on."""
    found: list[tuple[str, str]] = []
    for column in columns:
        type, quoted = table.schema[column], quoting.name(column)
        if size := array_size(type):
            found += [(f"{column}_{at}", f"{quoted}[{at}]::DOUBLE") for at in range(1, size + 1)]
        elif re.fullmatch(_NUMBER, type):
            found.append((column, f"{quoted}::DOUBLE"))
        else:
            hint = "give it a size, as in ::DOUBLE[3]" if type.endswith("[]") else "leave it out, or make it a number"
            raise mistake(f'columns must hold numbers, but "{column}" is {type}', hint)
    if len({folded(name) for name, _ in found}) < len(found):
        raise mistake("a column has the name that an entry of an array would get", "rename it in an earlier step")
    return dict(found)


def complete(values: Iterable[str]) -> str:
    """SQL for whether none is NULL, NaN or infinite."""
    return " AND ".join(f"isfinite({value})" for value in values) or "true"


def entries(values: Iterable[str]) -> str:
    """SQL for a list of the values, with 0 for NULL, which `list_distance` refuses."""
    return f"[{', '.join(f'coalesce({value}, 0)' for value in values)}]::DOUBLE[]"


def point(values: Collection[str]) -> str:
    """SQL for a list of the values, which is NULL unless they are complete."""
    return f"CASE WHEN {complete(values)} THEN {entries(values)} END"


def beside(rows: Table, values: Collection[str], model: Table) -> Table:
    """Each row with the columns of the one row of `model`, `values` as its `POINT`, and `GAP`."""
    own = f"{entries(values)} AS {POINT}, CASE WHEN {complete(values)} THEN 0 END AS {GAP}"
    return sql(f"SELECT *, {own} FROM t CROSS JOIN m", t=rows, m=model)


def finished(working: Table, rows: Table, **added: str) -> Table:
    """The columns of `rows` and the `added` ones, which replace any of their names."""
    replaced = {folded(name) for name in added}
    values = [quoting.name(name) for name in rows.columns if folded(name) not in replaced]
    values += [f"{value} AS {quoting.name(name)}" for name, value in added.items()]
    return sql(f"SELECT {', '.join(values)} FROM t", t=working)


def stacked(lists: pa.ChunkedArray, width: int) -> Any:
    """Lists of one length, none of them NULL, as the rows of a NumPy array."""
    import numpy as np

    return np.array(lists.combine_chunks().flatten().to_numpy(zero_copy_only=False), float).reshape(len(lists), width)


def as_lists(array: Any, missing: Any = None) -> pa.Array:
    """The reverse of `stacked`, with NULL for the `missing` rows."""
    import numpy as np
    import pyarrow as pa

    starts = pa.array(np.arange(len(array) + 1) * array.shape[1], pa.int32())
    return pa.ListArray.from_arrays(starts, array.ravel(), mask=None if missing is None else pa.array(missing))
