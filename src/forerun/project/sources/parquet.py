"""Parquet files, which are read where they are: their schemas, and whether their values survive a change of type."""

from __future__ import annotations

from collections.abc import Sequence

import duckdb

from forerun.errors import ProjectError
from forerun.plan.names import folded
from forerun.project.sources import raw, readings, widening
from forerun.project.sources.manifest import Column, Shape
from forerun.project.sources.raw import Job
from forerun.project.sources.readings import Reading
from forerun.sql import quoting


def inspect(job: Job, paths: Sequence[str]) -> dict[str, tuple[Shape, int]]:
    """The columns and number of rows of each file, from its footer."""
    try:
        return _inspect(job, paths) if paths else {}
    except (duckdb.OutOfMemoryException, duckdb.InterruptException):
        raise
    except duckdb.Error as error:
        if len(paths) > 1:
            half = len(paths) // 2
            return inspect(job, paths[:half]) | inspect(job, paths[half:])
        raise _damaged(job, paths[0], error) from None


def check_cast(job: Job, files: dict[str, str], column: str, inner: str, have: str, want: str) -> None:
    """Raise if a value of `column` would change as `want`. `files` maps Parquet to the file that the user knows."""
    if have in (want, widening.UNKNOWN) or want in ("VARCHAR", "JSON"):
        return
    value = f"CAST(part.{quoting.name(inner)} AS {have})"
    if have == "VARCHAR":
        changed = f"({readings.convert_declared(value, Reading(want), job.spec)}) IS NULL"
    else:
        there = widening.cast(job.connection, value, have, want)
        back = widening.cast(job.connection, there, want, have)
        # A member that became JSON holds its value whole, but does not cast back.
        changed = f"try({there}) IS NULL" if "JSON" in want else f"try({back}) IS DISTINCT FROM {value}"

    def first_changed(paths: Sequence[str]) -> list[tuple[str]]:
        reader = f"{raw.parquet_reader(paths)} AS part"
        try:
            query = f"SELECT {value}::VARCHAR FROM {reader} WHERE {value} IS NOT NULL AND {changed} LIMIT 1"
            return job.connection.execute(query).fetchall()
        except duckdb.BinderException:
            message = f'column "{column}" is {have}, which cannot be read as {want}'
            raise ProjectError(message, job.place(files[paths[0]])) from None
        except (duckdb.InvalidInputException, duckdb.IOException) as error:
            raise _damaged(job, files[paths[0]] if len(paths) == 1 else job.name, error) from None

    if first_changed(list(files)):
        path, [(text,)] = next((path, found) for path in files if (found := first_changed([path])))
        why = "its declared type" if folded(column) in job.declared else "the type that other files give it,"
        hint = job.setting(f'a type that holds every value, such as columns = {{ "{column}" = "varchar" }},')
        raise ProjectError(f'"{text}" in column "{column}" does not fit {why} {want}', job.place(files[path]), hint)


def _inspect(job: Job, paths: Sequence[str]) -> dict[str, tuple[Shape, int]]:
    footers = job.connection.execute(f"""
        SELECT file_name, num_rows, signature, coalesce(created_by, '') NOT LIKE 'DuckDB version v2.%'
        FROM parquet_file_metadata({raw.file_list(paths)}) JOIN (
            SELECT file_name, md5(list((name, duckdb_type, repetition_type, num_children, converted_type, logical_type)
                ORDER BY column_id)::VARCHAR) AS signature
            FROM parquet_schema({raw.file_list(paths)}) GROUP BY file_name
        ) USING (file_name)""").fetchall()
    shapes: dict[tuple[str, bool], Shape] = {}
    for path, _, signature, hides_nan in footers:
        if (signature, hides_nan) not in shapes:
            describe = f"DESCRIBE FROM read_parquet({raw.file_list([path])}, hive_partitioning = false)"
            columns = tuple(Column(*row[:2]) for row in job.connection.execute(describe).fetchall())
            shapes[signature, hides_nan] = Shape(columns, hides_nan=hides_nan)
    return {path: (shapes[signature, hides_nan], rows) for path, rows, signature, hides_nan in footers}


def _damaged(job: Job, path: str, error: duckdb.Error) -> ProjectError:
    hint = "copy or export it again; a file that is still being written needs a name such as x.parquet.tmp"
    return ProjectError(f"cannot read this Parquet file: {raw.reason(error)}", job.place(path), hint)
