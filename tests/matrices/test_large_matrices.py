import duckdb
import numpy as np
import pytest

import forerun as fr
from forerun.engines.arrays import spaces

CELLS = f"SELECT i, {', '.join(f'sin(i * {at + 1}) + {at} AS c{at}' for at in range(20))} FROM range(500000) AS t(i)"
STEPS = """
import numpy as np
import forerun as fr

@fr.step
def direction(cells: fr.Table) -> fr.Table:
    x = cells.to_matrix(key="i")
    return fr.iterate(lambda w: np.tanh(x @ w) @ x / x.shape[0] / 99, np.full(20, 0.01), times=2).to_table()

@fr.step
def singular(cells: fr.Table) -> fr.Table:
    return np.linalg.svd(cells.drop("i").to_matrix(), full_matrices=False).S.to_table()

@fr.step
def centred(cells: fr.Table) -> fr.Table:
    x = cells.to_matrix(key="i")
    return np.tanh(x - x.mean(axis=0)).to_table().agg("max(c3)")
"""


@pytest.fixture
def small_memory(landing):
    """80 MB of cells."""
    return landing.put("cells/1", CELLS).folder.toml('memory_limit = "60MB"\nthreads = 2')


@pytest.mark.slow
def test_a_matrix_may_be_larger_than_the_memory_limit(small_memory):
    small_memory.write("steps/large.py", STEPS)
    small_memory.run()
    x, w = np.array(list(duckdb.sql(CELLS).fetchnumpy().values())[1:]).T, np.full(20, 0.01)
    for _ in range(2):
        w = np.tanh(x @ w) @ x / len(x) / 99
    np.testing.assert_allclose(
        [value for _, value in small_memory.rows("direction")], [w[at] for at in sorted(range(20), key=str)]
    )
    np.testing.assert_allclose([value for _, value in small_memory.rows("singular")], np.linalg.svdvals(x))
    np.testing.assert_allclose(small_memory.rows("centred"), [[np.tanh(x[:, 3] - x[:, 3].mean()).max()]])


@pytest.mark.slow
def test_an_operation_that_needs_all_the_rows_says_so(small_memory):
    small_memory.write("steps/large.py", STEPS.replace("np.tanh(x - x.mean(axis=0))", "(np.quantile(x, 0.1, 0) + x)"))
    message = small_memory.refusal("--select", "centred", status=1)
    assert "500,000 by 20 does not fit in memory" in message
    assert "np.quantile(x, 0.1, 0)" in message


def test_rows_that_were_spilled_come_back_with_their_keys(script, monkeypatch):
    monkeypatch.setattr(spaces, "_CACHE_SHARE", 0)
    script(chunk_rows=4)
    x = fr.sql("SELECT 'k' || i AS k, i AS a FROM range(10) AS t(i)").to_matrix(key="k")
    shares = np.floor(x) / np.floor(x).max(axis=0)
    assert sorted(shares[shares[:, 0] > 0.7].to_table().to_list()) == [(f"k{i}", i / 9) for i in (7, 8, 9)]


def test_a_long_chain_of_operations_takes_no_deep_stack(script):
    fallbacks = script()
    x, cells = fr.sql("FROM range(5)").to_matrix(key="range", columns="range"), np.arange(5.0)[:, None]
    for _ in range(300):
        x, cells = np.cos(x) + 0.1, np.cos(cells) + 0.1
    np.testing.assert_allclose([row[1:] for row in sorted(x.to_table().to_list())], cells)
    assert not fallbacks


@pytest.mark.slow
def test_the_rows_of_a_parallel_join_pair_up_between_a_loop_and_its_reader(landing, script):
    landing.put("facts/1", "SELECT i % 1000 AS k, sin(i) AS a FROM range(1000000) AS t(i)")
    landing.put("kinds/1", "SELECT k, cos(k) AS b, sin(k) AS c FROM range(1000) AS t(k)")
    script()
    facts, kinds = (fr.read(landing.folder.root / "data" / name) for name in ("facts", "kinds"))
    x = facts.join(kinds, on="k").distinct().to_matrix(["a", "b", "c"])
    assert abs(fr.iterate(lambda m: m + x, x, times=1) - 2 * x).max().item() == 0
