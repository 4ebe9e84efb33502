"""The meaning of a project: each step as CREATE TABLE AS on plain DuckDB. It shares no code with forerun."""

import itertools
import math
import weakref

import duckdb

_DUCKDB, _NUMBERS = duckdb.connect(), itertools.count()


def _empty_database():
    """It lasts as long as the connection. Attaching one is far quicker than starting DuckDB again."""
    connection, name = _DUCKDB.cursor(), f"oracle_{next(_NUMBERS)}"
    weakref.finalize(connection, _DUCKDB.execute, f"DETACH {name}")
    return connection.execute(f"ATTACH ':memory:' AS {name}; USE {name}; SET TimeZone = 'UTC'")


def run_steps(sources, steps, setup=()):
    """A connection that holds every source and step as a table. `steps` come in dependency order."""
    connection = _empty_database()
    for name, select in sources.items():
        connection.execute(f'CREATE TABLE "{name}" AS {select}')
    for statement in setup:
        connection.execute(statement)
    for name, sql in steps.items():
        connection.execute(f'CREATE TABLE "{name}" AS {sql}')
    return connection


def contents(connection, table):
    """A table's columns with their types, and its rows in their stored order."""
    columns = [row[:2] for row in connection.execute(f"DESCRIBE {table}").fetchall()]
    return columns, connection.execute(f"FROM {table}").fetchall()


def _close(a, b):
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9) or (math.isnan(a) and math.isnan(b))
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(_close, a, b))
    return a == b


def _sorted(rows):
    def key(row):
        exact = [repr(value) for value in row if not isinstance(value, float | None)]
        return [value is None for value in row], exact, [f"{v + 0.0:.6e}" for v in row if isinstance(v, float)]

    return sorted(rows, key=key)


def assert_same(found, expected, ordered=False):
    """Both are results of `contents`. Only the rounding of floats may differ."""
    assert found[0] == expected[0]
    mine, theirs = (rows if ordered else _sorted(rows) for rows in (found[1], expected[1]))
    assert _close(mine, theirs), f"{len(mine)} rows {mine[:8]} are not the {len(theirs)} rows {theirs[:8]}"
