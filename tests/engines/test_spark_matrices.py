"""Matrix programs in blocks of rows on Spark, and the library's models by MLlib."""

# ruff: noqa: F811

import shutil
from pathlib import Path

import numpy as np
import pytest
from extent import only_long
from spark_project import Lake, lake  # noqa: F401
from spark_server import LIGHT, spark_cluster, spark_url  # noqa: F401

from examples.sensors.prepare import prepare
from forerun.optimize.matrices import lookups

pytestmark = pytest.mark.server

POINTS = """
SELECT i AS id, i % 7 AS shop, sin(i) + 1e6 AS far, cos(3 * i) AS a, i % 11 / 5 AS b,
    (sin(5 * i) + a > 0)::INT AS bought
FROM range(600) AS t(i)
"""


def test_sums_and_rows_are_computed_in_blocks(lake):
    lake.data(points=POINTS)
    lake.toml(parts=2)
    lake.python("""
        @fr.step
        def whitened(points: fr.Table):
            x = points.to_matrix(["far", "a", "b"], key="id")
            centred = x - x.mean(axis=0)
            return centred @ np.linalg.inv(np.linalg.cholesky(centred.T @ centred)).T

        @fr.step
        def extremes(points: fr.Table):
            x = points.to_matrix(["a", "b"], key="id")
            y = x @ np.eye(2) / x.max(axis=0)
            return y[y[:, 0] > 0.99999].min(axis=0, keepdims=True)

        @fr.step
        def totals(points: fr.Table):
            return points.to_sparse("id", "shop", "b").sum(axis=0)

        @fr.step
        def in_order(points: fr.Table):
            return points.to_matrix(["a", "b"], key="id")[:3]

        @fr.step
        def middle(points: fr.Table):
            return np.median(points.to_matrix(["a", "b"]), axis=0)
    """)
    lake.agrees(1e-7)
    assert lake.steps == {"whitened", "extremes", "totals"}
    assert any(node.is_sum for node in lake.nodes) and any(node.streams for node in lake.nodes)


def test_a_loop_runs_on_the_inputs_of_a_join(lake, monkeypatch):
    monkeypatch.setattr(lookups._Search, "pays", lambda search, child, width: width > 1)
    lake.data(points=POINTS, shops="SELECT i AS shop, sqrt(i) AS size, i / 7 AS age FROM range(6) AS t(i)")
    lake.python("""
        @fr.step
        def weights(points: fr.Table, shops: fr.Table):
            rows = points.join(shops, "shop")
            x, y = rows.to_matrix(["a", "size", "age"]), rows.to_matrix(["bought"])
            return fr.iterate(lambda w: w - x.T @ (1 / (1 + np.exp(-(x @ w))) - y) / 600, np.zeros((3, 1)), times=3)
    """)
    lake.agrees()
    assert any(feed.lookups for node in lake.nodes for feed in node.feeds)


def test_a_table_with_no_rows_gives_what_it_gives_here(lake):
    lake.data(points=f"{POINTS} LIMIT 0")
    lake.python("@fr.step\ndef means(points: fr.Table):\n    return points.to_matrix(['a', 'b']).mean(axis=0)")
    lake.agrees()
    assert lake.steps == {"means"}


@pytest.mark.parametrize("label", ["bought = 1", "if(id = 0, 'lost', 'shop ' || (shop + bought) % 3)"])
def test_mllib_finds_the_same_logistic_regression(lake, label):
    lake.data(points=f"SELECT if(id > 0, a, NULL) AS a, b, {label} AS label FROM ({POINTS})")
    lake.toml("""
        [steps.model]
        operator = "logistic_train"
        inputs = ["points"]
        args = { columns = ["a", "b"], c = 0.05 }
    """)
    lake.agrees(2e-3)
    assert lake.operators == {"fit_logistic"}


def test_mllib_clusters_and_embeds_where_a_step_is_pinned(lake):
    texts = "SELECT if(i % 2 = 0, 'red green blue', 'one two six') || ' word' || i AS text FROM range(50) AS t(i)"
    lake.data(points=f"SELECT id, a + 50 * (id % 3) AS a, b FROM ({POINTS})", texts=texts)
    settings = """
        [steps.segments]
        operator = "kmeans"
        inputs = ["points"]
        args = { columns = ["a", "b"], k = 3, starts = 2 }
        engine = "lake"
    """
    lake.toml(settings)
    lake.agrees(engine=None)
    lake.toml("""
        [steps.vectors]
        operator = "word2vec_train"
        inputs = ["texts"]
        args = { size = 4, skip_gram = true, epochs = 1 }
        engine = "lake"
    """)
    lake.folder.run()
    rows = lake.folder.rows("vectors")
    assert [row[:2] for row in rows] == [(word, 25) for word in ("blue", "green", "one", "red", "six", "two")]
    assert np.isfinite([row[2] for row in rows]).all()
    assert lake.operators == {"fit_kmeans", "fit_word2vec"}


@only_long
def test_the_sensors_principal_components_on_a_standalone_cluster(folder, spark_cluster, monkeypatch):
    example = Path(__file__).parents[2] / "examples/sensors"
    shutil.copytree(example / "steps", folder.root / "steps")
    prepare(folder.root / "data")
    (lake := Lake(folder, spark_cluster, monkeypatch)).toml(
        f"""
"spark.executor.memory" = "512m"
"spark.executor.extraJavaOptions" = "{LIGHT}"
"spark.driver.extraJavaOptions" = "{LIGHT}"
{(example / "forerun.toml").read_text()}
""",
        parts=2,
    )
    lake.agrees(1e-7)
    assert any(node.is_sum for node in lake.nodes)
