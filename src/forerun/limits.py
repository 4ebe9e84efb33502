"""How large a project may be. Past these, DuckDB would take minutes or all the memory before it failed."""

from __future__ import annotations

from forerun.errors import Place, ProjectError

MOST_STEPS = 10_000
MOST_SQL_BYTES = 1_000_000
MOST_NESTING = 1_000
MOST_COLUMNS = 10_000


def check_steps(count: int) -> None:
    if count > MOST_STEPS:
        message = f"this project has {count:,} steps, more than the limit of {MOST_STEPS:,}"
        raise ProjectError(message, Place("steps"), "split it into several projects")


def check_sql(size: int, place: Place) -> None:
    if size > MOST_SQL_BYTES:
        message = f"this SQL has {size:,} bytes, more than the limit of {MOST_SQL_BYTES:,}"
        raise ProjectError(message, place, "move long lists of values into a file under data/, or split it into steps")


def check_columns(count: int, subject: str, place: Place) -> None:
    if count > MOST_COLUMNS:
        message = f"{subject} has {count:,} columns, more than the limit of {MOST_COLUMNS:,}"
        raise ProjectError(message, place, "keep such values as rows, or in a list")
