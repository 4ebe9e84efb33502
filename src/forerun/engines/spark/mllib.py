"""MLlib in place of the library's code that fits a model, which needs all its rows on one machine."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from forerun.engines.duckdb import scratch_table
from forerun.engines.python.operators import Application, Body
from forerun.engines.spark import models
from forerun.engines.spark.jobs import Jobs
from forerun.plan.foreign import Apply

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_KMEANS_ROUNDS = 300
_LONGEST_SENTENCE = 10_000


class _Fitting(NamedTuple):
    """`rows` are the operator's input, under its own column names."""

    jobs: Jobs
    node: Apply
    body: Body
    rows: DataFrame

    def given(self, result: pa.Table) -> tuple[str, int]:
        with self.jobs.bench() as bench:
            return self.jobs.sent(bench, bench.table(self.node.types, [result]), self.node.types)

    def by_own_code(self, few: pa.Table) -> tuple[str, int]:
        """What the operator itself gives for a few rows."""
        with self.jobs.bench() as bench:
            select = f"SELECT * FROM {bench.table(self.node.inputs[0].types, [few])}"
            Application(bench.engine, self.node, self.body, [select], bench.stack).run(table := scratch_table())
            return self.jobs.sent(bench, table, self.node.types)


def _logistic(fitting: _Fitting, dense: list[str], c: float, iterations: int, **_: object) -> tuple[str, int]:
    """The same loss and penalty, which have one minimum."""
    session = fitting.jobs.session
    examples = session.computed(fitting.rows.where("`forerun point` IS NOT NULL"))
    firsts = examples.dropDuplicates(["rank"]).orderBy("rank").toArrow()
    if len(firsts) < 2:
        return fitting.by_own_code(firsts)
    # A label whose rows are all incomplete leaves a gap in the ranks.
    ranks = ", ".join(f"{rank}L" for rank in firsts["rank"].to_pylist())
    frame = examples.selectExpr(
        f"double(array_position(array({ranks}), rank) - 1) AS label", "`forerun point` AS point"
    )
    settings = {"regParam": 1 / (c * examples.count()), "standardization": False, "maxIter": iterations, "tol": 1e-9}
    weights = np.zeros((len(firsts), 1 + len(dense)))
    with models.fitted("classification.LogisticRegression", models.with_vector(frame, "point"), **settings) as model:
        found = np.column_stack([model.get(name).toArray() for name in ("interceptVector", "coefficientMatrix")])
    weights[-len(found) :] = found
    labels = firsts["label"].take(np.arange(len(firsts)).repeat(1 + len(dense)))
    features = pa.array([None, *dense] * len(firsts), pa.string())
    return fitting.given(pa.table({"label": labels, "feature": features, "weight": weights.ravel()}))


def _kmeans(fitting: _Fitting, k: int, starts: int, seed: int, **_: object) -> tuple[str, int]:
    """Of no more than k different points, the operator's own code makes each a centre, and numbers them."""
    points = fitting.jobs.session.computed(fitting.rows)
    if len(few := points.distinct().limit(k + 1).toArrow()) <= k:
        return fitting.by_own_code(few)
    if k == 1:  # which MLlib refuses
        cells = points.selectExpr("posexplode(point) AS (place, cell)").groupBy("place").avg("cell").orderBy("place")
        return fitting.by_own_code(pa.table({"point": [[mean for _, mean in cells.collect()]]}))
    tries = []
    for start in range(starts):
        settings = {"k": k, "seed": seed * starts + start, "maxIter": _KMEANS_ROUNDS}
        # It stops when no centre moves further than `tol`, whatever the points' scale.
        with models.fitted("clustering.KMeans", models.with_vector(points, "point"), tol=0.0, **settings) as model:
            tries.append((model.get("summary", "trainingCost"), model.centres().tolist()))
    return fitting.by_own_code(pa.table({"point": min(tries)[1]}))


def _word2vec(fitting: _Fitting, settings: Mapping[str, int]) -> tuple[str, int]:
    session = fitting.jobs.session
    sentences = session.computed(fitting.rows)
    counts = sentences.selectExpr("explode(words) AS word").groupBy("word").count()
    if counts.where(f"count >= {settings['min_count']}").isEmpty():
        return fitting.by_own_code(sentences.limit(0).toArrow())
    names = {"vector_size": "vectorSize", "window": "windowSize", "min_count": "minCount", "epochs": "maxIter"}
    theirs = {name: settings[own] for own, name in {**names, "seed": "seed"}.items()}
    theirs |= {"maxSentenceLength": _LONGEST_SENTENCE, "numPartitions": max(1, sentences.count() // 1_000_000)}
    with models.fitted("feature.Word2Vec", sentences, inputCol="words", outputCol="vector", **theirs) as model:
        vectors = models.as_floats(model.table("getVectors"), "vector")
        return session.kept(counts.join(vectors, "word").select("word", "count", "vector").toDF("c0", "c1", "c2"))


class _Implementation(NamedTuple):
    fit: Callable[..., tuple[str, int]]
    fits: Callable[[Mapping[str, Any]], object]
    """Whether it takes those arguments."""


_IMPLEMENTATIONS = {
    "forerun.library.logistic_model.fit_logistic": _Implementation(_logistic, lambda given: not given["maps"]),
    "forerun.library.clusters.fit_kmeans": _Implementation(_kmeans, lambda _: True),
    "forerun.library.embeddings.fit_word2vec": _Implementation(_word2vec, lambda given: given["settings"]["sg"]),
}


def takes(body: Body, is_pinned: bool) -> bool:
    """Its random choices and its stopping rules give another model, so it runs only where it is asked for."""
    found = _IMPLEMENTATIONS.get(body.operator)
    return bool(found and is_pinned and found.fits(body.arguments))


def run(jobs: Jobs, node: Apply, select: str, body: Body) -> tuple[str, int]:
    with jobs.session.working() as spark:
        fitting = _Fitting(jobs, node, body, spark.sql(select).toDF(*node.names[0]))
        return _IMPLEMENTATIONS[body.operator].fit(fitting, **body.arguments)
