"""An operator on the executors. Rows of one key meet in one task, which runs its partitions as a local run would."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING

import pyarrow as pa

from forerun.engines.duckdb import scratch_table
from forerun.engines.python.operators import Application, Body
from forerun.engines.python.workers import Setting
from forerun.engines.spark.jobs import Jobs, detached
from forerun.engines.spark.tasks import Bench
from forerun.plan.foreign import Apply
from forerun.sql.generate import numbered

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def takes(node: Apply) -> bool:
    return bool(node.outputs and (node.traits.partition or node.traits.rowwise))


def _spread(node: Apply) -> list[int]:
    """The inputs of which each task gets a part."""
    return [0] if node.traits.rowwise else [at for at in range(len(node.inputs)) if node.keys(at)]


def _apply(
    node: Apply, shared: Mapping[int, pa.Table], bench: Bench, body: Body, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    tables = [bench.table(child.types, [shared[at]] if at in shared else []) for at, child in enumerate(node.inputs)]
    spread = _spread(node)
    for batch in batches:
        if len(spread) == 1:
            bench.add(tables[spread[0]], batch)
            continue
        for at in spread:
            bench.add(tables[at], pa.RecordBatch.from_struct_array(batch.column(f"input{at}").drop_null()))
    selects = [f"SELECT * FROM {table}" for table in tables]
    Application(bench.engine, node, body, selects, bench.stack).run(result := scratch_table())
    yield from bench.batches(f"FROM {result}", node.types)


def _parted(spark: SparkSession, node: Apply, selects: Sequence[str]) -> DataFrame:
    """Of several inputs, each is a column of structs that is NULL in the rows of the others."""
    frames = {at: spark.sql(selects[at]) for at in _spread(node)}
    if node.traits.rowwise:
        return frames[0]
    if len(frames) == 1:
        return frames[0].repartition(*(f"c{index}" for index in node.keys(0)))
    keys = [f"key{name}" for name in numbered(len(node.traits.partition))]
    tagged = [
        frame.selectExpr(
            *(f"c{i} AS {key}" for i, key in zip(node.keys(at), keys, strict=True)), f"struct(*) AS input{at}"
        )
        for at, frame in frames.items()
    ]
    return reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), tagged).repartition(*keys).drop(*keys)


def run(jobs: Jobs, node: Apply, selects: Sequence[str], body: Body, setting: Setting | None) -> tuple[str, int]:
    parcel = jobs.pack(body, f"operator {node.name}", setting)
    with jobs.session.working() as spark, jobs.bench() as bench:
        shared = jobs.shared(node, selects, [at for at in range(len(selects)) if at not in _spread(node)], bench)
        work = partial(_apply, detached(node), shared)
        return jobs.session.kept(jobs.mapped(_parted(spark, node, selects), work, node.types, parcel))
