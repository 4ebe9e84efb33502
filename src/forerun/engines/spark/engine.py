"""Spark as an engine, a source and a target."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from forerun.engines.protocol import Address, Dialect, Remote, Schema, Speeds
from forerun.engines.spark import blocks, matrices, mllib, operators, transfer, values
from forerun.engines.spark.calls import Calls
from forerun.engines.spark.dialect import SparkDialect
from forerun.engines.spark.jobs import Jobs
from forerun.engines.spark.session import Session
from forerun.engines.spark.sources import Sources
from forerun.engines.spark.targets import Staged, Targets
from forerun.plan.foreign import Apply, Foreign, Linear
from forerun.sql.generate import numbered

if TYPE_CHECKING:
    import duckdb
    from pyspark.sql import SparkSession

    from forerun.engines.python.operators import Body
    from forerun.engines.python.signature import Signature
    from forerun.engines.python.workers import Setting

T = TypeVar("T")


def _speeds(url: str) -> Speeds:
    """For one core: forerun divides by the number that the engine has."""
    is_local = url.startswith("local")
    start = 1.5 if url.startswith("sc:") else 9 if is_local else 15
    return Speeds(start, 0.5, 5e-8, 4e-8, 14, 2e-7, 2e-7, 0, 4e-8 if is_local else 1e-6)


def connect(address: Address) -> SparkEngine:
    name, url, timezone, options, scratch, project = address
    tables = {"spark.sql.warehouse.dir": str(project / "spark-warehouse")} if url.startswith("local") else {}
    return SparkEngine(name, url, timezone, {**tables, **options}, scratch)


class SparkEngine:
    """`url` is `local[n]`, `spark://host:port` or `sc://host:port`, and `options` are Spark's settings.

    Where forerun starts the driver, tables and their catalog are kept under the option `spark.sql.warehouse.dir`,
    or else under `scratch`.
    """

    def __init__(self, name: str, url: str, timezone: str, options: Mapping[str, str], scratch: Path) -> None:
        self.name = name
        self._dialect = SparkDialect(timezone)
        self.dialect: Dialect = self._dialect
        self.speeds = _speeds(url)
        self.session = Session(name, url, timezone, options, scratch)
        self._sources, self._targets = Sources(self.session), Targets(self.session)
        self._jobs = Jobs(self.session)
        self._calls = Calls(self._jobs, self._dialect)

    can_keep, most_sent_rows = True, None

    def describe(self, table: str, columns: Mapping[str, str] | None = None) -> Remote:
        """A table or view of the catalog. Only a table of Parquet or ORC files has a version."""
        return self._sources.table(table)

    def describe_files(self, path: str, format: str | None = None) -> Remote:
        """A Parquet or ORC file, a folder of them or a glob, as the cluster names it."""
        return self._sources.path(path, format)

    def files(self, remote: Remote) -> Mapping[str, str]:
        """The version of each of its files, by path. Empty where they are not known."""
        return self._sources.files(remote)

    def subset(self, remote: Remote, paths: Iterable[str]) -> Remote:
        """The rows of some of its `files`, with the same schema."""
        return self._sources.subset(remote, paths)

    def digest(self, remote: Remote) -> str:
        """JSON cuts times to milliseconds, and plain text does not tell NULL from 'null'. So both are hashed."""
        hashes = "CAST(xxhash64(to_json(struct(*)), CAST(struct(*) AS string)) AS decimal(20, 0))"
        return str(tuple(self.session.rows(f"SELECT count(*), sum({hashes}) FROM {remote.relation}")[0]))

    def sample(self, remote: Remote, rows: int) -> str:
        return self._sources.sample(remote, rows)

    @contextmanager
    def fetch(self, select: str, types: Sequence[str], into: duckdb.DuckDBPyConnection) -> Iterator[str]:
        self._there(types)
        with ExitStack() as stack:
            yield self._running(
                [select], lambda _: stack.enter_context(transfer.fetch(self.session, select, types, into))
            )

    def send(self, select: str, types: Sequence[str], source: duckdb.DuckDBPyConnection) -> str:
        self._there(types)
        return transfer.send(self.session, select, types, source)

    def keep(self, select: str, types: Sequence[str]) -> tuple[str, int]:
        return self._running([select], lambda spark: self.session.kept(spark.sql(self._typed(select, types))))

    def declare(self, signature: Signature, setting: Setting | None) -> None:
        self._calls.declare(signature, setting)

    def takes(self, node: Foreign, body: Body | None, is_pinned: bool) -> bool:
        if isinstance(node, Apply):
            is_spread = body is not None and (operators.takes(node) or mllib.takes(body, is_pinned))
        else:
            is_spread = isinstance(node, Linear) and blocks.layout_of(node) is not None
        return is_spread and all(self._name_of(type) for each in (node, *node.inputs) for type in each.types)

    def run(self, node: Foreign, selects: Sequence[str], body: Body | None, setting: Setting | None) -> tuple[str, int]:
        def attempt(_: SparkSession) -> tuple[str, int]:
            typed = [self._typed(select, child.types) for select, child in zip(selects, node.inputs, strict=True)]
            if isinstance(node, Apply) and body and operators.takes(node):
                return operators.run(self._jobs, node, typed, body, setting)
            if isinstance(node, Apply) and body and mllib.takes(body, is_pinned=True):
                return mllib.run(self._jobs, node, typed[0], body)
            if isinstance(node, Linear) and (layout := blocks.layout_of(node)):
                return matrices.Run(self._jobs, node, layout, typed).kept()
            raise self.session.failed("the node cannot run in parts")

        return self._running(selects, attempt)

    def stage(
        self, table: str, schema: Schema, select: str, source: duckdb.DuckDBPyConnection, replaces: str | None = None
    ) -> Staged:
        types = [type for _, type in schema]
        sent = self.send(f"FROM ({select}) AS t({', '.join(numbered(len(types)))})", types, source)
        return self.stage_there(table, schema, f"SELECT * FROM {sent}")[0]

    def stage_there(self, table: str, schema: Schema, select: str) -> tuple[Staged, int]:
        """Writes the rows of a SELECT on Spark beside `table`. Unless published, they go when the engine closes."""
        types = [type for _, type in schema]
        there = self._there(types)
        staged = self._running(
            [select], lambda _: self._targets.stage(table, schema, there, self._typed(select, types))
        )
        return staged, staged.rows

    def publish(self, staged: Sequence[Staged]) -> list[str]:
        """Each table's new version. Each changes in one step, one after the other. It is safe to repeat."""
        for each in staged:
            self._sources.forget(each.table)
        return self._targets.publish(staged) if staged else []

    def target_version(self, table: str) -> str:
        """Empty if it is missing. It is what `publish` gave only while nothing else has changed the table."""
        return self._targets.version(table)

    def drop(self, table: str) -> None:
        """Drops a target, if it is there, and whatever was staged for it."""
        self._sources.forget(table)
        self._targets.drop(table)

    def interrupt(self) -> None:
        self.session.interrupt()

    def close(self) -> None:
        try:
            self._targets.close()
        finally:
            self.session.close()
            self._sources = Sources(self.session)
            self._calls.forget()

    def _running(self, selects: Sequence[str], work: Callable[[SparkSession], T]) -> T:
        """`work`, with the Python functions that `selects` call. It may be started more than once."""

        def attempt() -> T:
            with self.session.working() as spark:
                self._calls.register(spark, " ".join(selects))
                return work(spark)

        return self._jobs.tracking(attempt)

    def _name_of(self, type: str) -> str:
        flat = self._dialect.type_name
        return flat(type) or values.nested_name(type, flat) or ""

    def _there(self, types: Sequence[str]) -> list[str]:
        there = list(map(self._name_of, types))
        if "" in there:
            raise self.session.failed(f"Spark has no type for {types[there.index('')]}")
        return there

    def _typed(self, select: str, types: Sequence[str]) -> str:
        """`select` as c0, c1 and so on. Where its types are others, a cast could round them unseen."""
        there, columns = self._there(types), numbered(len(types))
        with self.session.working() as spark:
            nothing = ", ".join(f"CAST(NULL AS {type})" for type in there)
            found, wanted = spark.sql(select).schema, spark.sql(f"SELECT {nothing}").schema
        if problem := values.mismatch(found, wanted):
            raise self.session.failed(problem)
        casts = ", ".join(f"CAST({name} AS {type}) AS {name}" for name, type in zip(columns, there, strict=True))
        return f"SELECT {casts} FROM ({select}) AS t({', '.join(columns)})"
