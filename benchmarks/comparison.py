"""Whether two DuckDB files hold the same tables. It does not rely on forerun's own `verify`."""

from __future__ import annotations

import math
from collections import Counter
from pathlib import Path
from typing import Any

import duckdb

from forerun.sql import quoting

_TOLERANCE = {"DOUBLE": 1e-9, "FLOAT": 1e-5}
_MOST_TIES = 10_000
_BOOKKEEPING = "_forerun"


def _close(a: Any, b: Any, type: str) -> bool:
    if type not in _TOLERANCE or a is None or b is None:
        return bool(a == b)
    return math.isclose(a, b, rel_tol=_TOLERANCE[type], abs_tol=1e-9) or (math.isnan(a) and math.isnan(b))


def difference(connection: duckdb.DuckDBPyConnection, ours: str, theirs: str) -> str:
    """What two tables differ in: "columns", "rows" or nothing. Floats may be rounded another way."""
    mine, columns = ([row[:2] for row in connection.execute(f"DESCRIBE {t}").fetchall()] for t in (ours, theirs))
    if mine != columns:
        return "columns"
    types = [type for _, type in columns]
    # Floats sort last, so that rounding does not change which rows are paired.
    order = ", ".join(str(i + 1) for i in sorted(range(len(types)), key=lambda i: types[i] in _TOLERANCE))
    extra, missing = (
        connection.execute(f"FROM (FROM {a} EXCEPT ALL FROM {b}) ORDER BY {order}").fetchall()
        for a, b in ((ours, theirs), (theirs, ours))
    )
    same = len(extra) == len(missing) and all(
        all(map(_close, a, b, types)) for a, b in zip(extra, missing, strict=True)
    )
    return "" if same else "rows"


def differences(ours: Path, theirs: Path) -> dict[str, str]:
    """The tables of `theirs` that `ours` does not match, as `schema.table`, and what they differ in."""
    with duckdb.connect() as connection:
        tables = {}
        for name, path in (("ours", ours), ("theirs", theirs)):
            connection.execute(f"ATTACH {quoting.string(str(path))} AS {name} (READ_ONLY)")
            listing = "SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = ? ORDER BY ALL"
            tables[name] = [t for t in connection.execute(listing, [name]).fetchall() if t[0] != _BOOKKEEPING]
        if not tables["theirs"]:
            raise SystemExit(f"{theirs} has no table to compare with")
        found = {}
        for table in tables["theirs"]:
            name = ".".join(map(quoting.name, table))
            what = difference(connection, f"ours.{name}", f"theirs.{name}") if table in tables["ours"] else "tables"
            found[".".join(table)] = what
    return {table: what for table, what in found.items() if what}


def _rounded(rows: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    return [tuple(f"{value + 0.0:.8e}" if isinstance(value, float) else value for value in row) for row in rows]


def breaks_ties(connection: duckdb.DuckDBPyConnection, sql: str, rows: list[tuple[Any, ...]]) -> bool:
    """Whether `rows` answer `sql`, which ends in ORDER BY and LIMIT, for some order of the rows that tie.

    With ties broken upwards and then downwards, the two results have the same prefixes except inside a run of ties.
    """
    body, _, limit = sql.replace("LIMIT", "limit").rpartition("limit")
    if not limit.strip().isdigit() or len(rows) != int(limit):
        return False
    positions = range(1, len(rows[0]) + 1)
    try:
        up, down = (
            _rounded(connection.execute(f"{body}\n{keys} LIMIT {len(rows) + _MOST_TIES}").fetchall())
            for keys in ("".join(f", {i} {way}" for i in positions) for way in ("NULLS FIRST", "DESC NULLS LAST"))
        )
    except duckdb.ParserException:
        return False
    cuts, balance = [0], Counter[tuple[Any, ...]]()
    for length, (a, b) in enumerate(zip(up, down, strict=True), 1):
        for row, weight in ((a, 1), (b, -1)):
            balance[row] += weight
            if not balance[row]:
                del balance[row]
        if not balance:
            cuts.append(length)
    certain = max(cut for cut in cuts if cut <= len(rows))
    possible = min((cut for cut in cuts if cut >= len(rows)), default=len(up))
    return Counter(up[:certain]) <= Counter(_rounded(rows)) <= Counter(up[:possible])
