"""The user's functions in Spark's SQL. Each is registered when a statement first calls it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import duckdb
import pyarrow as pa

from forerun.engines.arrow import INCOMING, offer
from forerun.engines.python.functions import Function
from forerun.engines.python.signature import Signature
from forerun.engines.python.workers import Setting, Workers
from forerun.engines.spark import client, values
from forerun.engines.spark.dialect import CALLED, SparkDialect
from forerun.engines.spark.jobs import Jobs, schema_there
from forerun.engines.spark.tasks import Bench
from forerun.sql import quoting
from forerun.sql.generate import numbered

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def _call(types: Sequence[str], bench: Bench, signature: Signature, batches: Iterator[Any]) -> Iterator[pa.Array]:
    """A batch is a tuple of arrays: whether each row counts, then the arguments."""
    connection = bench.connection
    function = Function(signature, connection, Workers(1, None))
    schema = values.arrow_schema([signature.result], connection)
    names = numbered(len(types) + 1)
    args = ", ".join(f"CAST({name} AS {type})" for name, type in zip(names[1:], types, strict=True))
    for columns in batches:
        offer(connection, pa.Table.from_arrays(list(columns), names))
        select = f"SELECT CASE WHEN c0 THEN {quoting.name(signature.name)}({args}) END FROM {INCOMING}"
        try:
            result = connection.execute(select).to_arrow_table()
        except duckdb.Error as error:
            raise function.error or error from None
        yield values.conformed(result, schema).column(0).combine_chunks()


class Calls:
    def __init__(self, jobs: Jobs, dialect: SparkDialect) -> None:
        self._jobs, self._dialect = jobs, dialect
        self._declared: dict[str, tuple[Signature, Setting | None]] = {}
        self._registered: dict[str, tuple[int, Signature]] = {}

    def declare(self, signature: Signature, setting: Setting | None) -> None:
        """Spark may compute a row twice, so it gets only pure functions."""
        self._declared[signature.name.lower()] = signature, setting
        self._dialect.declare(signature.name, signature.pure)

    def forget(self) -> None:
        """The session has ended."""
        self._registered.clear()

    def register(self, spark: SparkSession, select: str) -> None:
        """Those that `select` calls."""
        for name in set(re.findall(rf"{CALLED}\w+", select)) & self._dialect.calls.keys():
            call = self._dialect.calls[name]
            signature, setting = self._declared[call.name.lower()]
            if self._registered.get(name) != (self._jobs.edition, signature):
                parcel = self._jobs.pack(signature, f"function {signature.name}", setting)
                entry = self._jobs.entry(partial(_call, [arg.type for arg in call.args]), parcel)
                client.register(spark, name, entry, schema_there([call.type])[0].dataType)
                self._registered[name] = self._jobs.edition, signature
