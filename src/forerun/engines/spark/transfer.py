"""Rows to and from Spark, in pieces, with no disk in common."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from forerun.engines.spark import client, values
from forerun.engines.spark.session import Session
from forerun.sql import quoting
from forerun.sql.generate import numbered

if TYPE_CHECKING:
    import duckdb
    from pyspark.sql import DataFrame

_BATCH_ROWS = 65_536
PIECE_BYTES = 16 << 20


@contextmanager
def fetch(session: Session, select: str, types: Sequence[str], into: duckdb.DuckDBPyConnection) -> Iterator[str]:
    """The rows wait in a local file, so a failure midway comes before DuckDB has read any."""
    schema, file = values.arrow_schema(types, into), None
    try:
        with session.working() as spark, _moving(session, "from"):
            frame, file = spark.sql(select), session.folder() / f"{session.new_name()}.parquet"
            try:
                _write(session, client.tables(frame), schema, file)
            except Exception as error:
                if not _too_large(error):
                    raise
                _write(session, _pages(session, frame), schema, file)
        path = "".join(f"[{letter}]" if letter in "*?[" else letter for letter in str(file))
        yield values.typed(f"FROM read_parquet({quoting.string(path)}, hive_partitioning = false)", types)
    finally:
        if file:
            file.unlink(missing_ok=True)


def _too_large(error: Exception) -> bool:
    return client.is_sparks(error) and "spark.driver.maxResultSize" in str(error)


def _pages(session: Session, frame: DataFrame) -> Iterator[pa.Table]:
    """A result that the driver cannot hold, in order: kept on the executors, and halved until its parts fit."""
    names = numbered(len(frame.columns))
    kept = session.computed(frame.toDF(*names).selectExpr("*", "monotonically_increasing_id() AS id"))
    # An id is the partition's number times 2^33, plus the row's place there.
    spans = session.rows(f"SELECT min(id), count(*) FROM {session.view(kept)} GROUP BY shiftright(id, 33) ORDER BY 1")

    def id_at(row: int) -> int:
        for first, rows in spans:
            if row < rows:
                return int(first + row)
            row -= rows
        return 2**63 - 1

    total = sum(rows for _, rows in spans)
    done, size = 0, max(1, total // 4)
    while done < total:
        try:
            page = list(client.tables(kept.where(f"id >= {id_at(done)} AND id < {id_at(done + size)}").drop("id")))
        except Exception as error:
            if size == 1 or not _too_large(error):
                raise
            size //= 2
        else:
            yield from page
            done += size


def send(session: Session, select: str, types: Sequence[str], source: duckdb.DuckDBPyConnection) -> str:
    schema = values.arrow_schema(types, source)
    with session.working() as spark, _moving(session, "to"):
        from pyspark.sql.pandas.types import from_arrow_schema

        there = from_arrow_schema(schema, prefer_timestamp_ntz=True)
        batches = source.sql(values.typed(select, types)).to_arrow_reader(_BATCH_ROWS)
        tables = (pa.Table.from_batches([batch]) for batch in batches)
        if session.shares_files:
            _write(session, tables, schema, file := session.folder() / f"{session.new_name()}.parquet")
            path = "".join(f"\\{letter}" if letter in "*?[]{}\\" else letter for letter in str(file))
            return session.view(spark.read.schema(there).parquet(f"file:{path}"))
        # Each piece leaves the driver for the executors before the next is read.
        frames = [session.computed(spark.createDataFrame(piece, there)) for piece in _pieces(session, tables, schema)]
        while len(frames) > 1:  # a chain of unions would nest deeper than a plan may
            frames = [reduce(lambda a, b: a.union(b), frames[at : at + 2]) for at in range(0, len(frames), 2)]
        return session.view(frames[0] if frames else spark.createDataFrame([], there))


def _pieces(session: Session, tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    waiting, size = [], 0
    for table in filter(len, tables):  # Spark 4.1 sends an empty batch whose nested arrays are malformed
        session.check()
        waiting.append(values.conformed(table, schema))
        size += table.nbytes + table.num_rows  # a column of NULLs has no bytes
        if size >= PIECE_BYTES:
            yield pa.concat_tables(waiting)
            waiting, size = [], 0
    if size:
        yield pa.concat_tables(waiting)


def _write(session: Session, tables: Iterable[pa.Table], schema: pa.Schema, file: Path) -> None:
    # Statistics leave NaN out, so a reader that trusted them would skip rows.
    with (
        file.open("wb") as sink,
        pq.ParquetWriter(sink, schema, write_statistics=False, use_dictionary=False) as writer,
    ):
        for piece in _pieces(session, tables, schema):
            writer.write_table(piece)


@contextmanager
def _moving(session: Session, direction: str) -> Iterator[None]:
    try:
        yield
    except values.Unmovable as error:
        raise session.failed(f"cannot move rows {direction} Spark: {error}") from None
