"""What the generated programs do not reach."""

import numpy as np
import pytest
import scipy.sparse
import scipy.special

import forerun as fr

ROWS = "SELECT 'k' || i AS k, i * 7 % 5 AS a, i * i % 11 AS b, i % 3 AS c FROM range(9) AS t(i) ORDER BY hash(i)"
CELLS = np.array([[i * 7 % 5, i * i % 11, i % 3] for i in range(9)], float)
NAMES = {"np": np, "scipy": scipy}
TRUTH = [
    *("x[np.where(x[:, 0] > 1, x[:, 1] > 2, x[:, 0] > 0)]", "x[np.maximum(x[:, 0] > 1, x[:, 1] > 2)]"),
    *("np.hstack([x > 1, x > 2]).ravel()", "(x > 1).T @ (x > 8)", "np.isclose(x, 1).max(axis=0)"),
]
SHAPES = [
    *("x[:, []]", "x[2:7:2]", "x.T[:, 2:5]", "x[: x.shape[0] // 2]", "x[np.argsort(x[:, 1] + x[:, 0] / 10)]"),
    *("x[:, 0].reshape(-1, 1)", "x.transpose(1, 0)", "np.diag(x[:, 0])", "np.triu(x @ x.T)", "np.diff(x, axis=0)"),
]
NUMBERS = [
    *("x.sum(axis=(0, 1))", "x.argmax()", "np.percentile(x, 30, axis=0)", "np.average(x, 0, x[:, 0])", "np.ptp(x)"),
    *("np.corrcoef(x.T)", "np.linalg.lstsq(x, x[:, 0] + 1)[0]", "np.linalg.pinv(x)", "np.linalg.det(x.T @ x)"),
    *("np.linalg.qr(x).R", "np.linalg.norm(x, 2)", "scipy.special.expit(x)", "x @ scipy.sparse.eye_array(3)"),
]


@pytest.fixture
def table(script):
    script(chunk_rows=4)
    return fr.sql(ROWS).distinct()


@pytest.fixture
def x(table):
    return table.to_matrix(key="k")


@pytest.mark.parametrize("lines", [TRUTH, SHAPES, NUMBERS], ids=["truth values", "shapes", "numbers"])
def test_a_matrix_gives_what_an_array_gives(lines, x):
    for line in lines:
        found, wanted = (np.asarray(eval(line, {**NAMES, "x": each})) for each in (x, CELLS))
        assert (found.shape, found.dtype == bool) == (wanted.shape, wanted.dtype == bool), line
        np.testing.assert_allclose(found, wanted, atol=1e-12, err_msg=line)


def test_rows_are_labelled_by_key_or_name_and_else_by_position(x):
    def labels(matrix):
        return sorted(row[0] for row in matrix.to_table().to_list())

    assert labels(x[1:3]) == ["k1", "k2"]
    assert labels(x.T @ x) == ["a", "b", "c"]
    assert labels(x[:, [0, 0]].sum(axis=0)) == [0, 1]
    assert x[:, ["b", "A"]].to_table().columns == ["row", "b", "a"]
    assert x[:, [0, 0]].to_table().columns == ["row", "c0", "c1"]
    assert x.sum(axis=1).to_table().columns == ["row", "value"]


@pytest.mark.parametrize("key", ["'12:00:00+02'::TIMETZ", "'101'::BIT", "{'a': [2.5]}"])
def test_a_key_keeps_its_value_and_type(key, script):
    script()
    table = fr.sql(f"SELECT {key} AS row, 1::DOUBLE AS a")
    result = np.sqrt(table.to_matrix(key="row")).to_table()
    assert (result.schema, result.to_list()) == (table.schema, table.to_list())


def test_a_table_of_one_row_is_broadcast_from_either_side(table, x):
    means = table.agg("avg(a)", "avg(b)", "avg(c)").to_matrix()
    np.testing.assert_allclose(sorted((means - x).to_table().to_list())[1][1:], CELLS.mean(axis=0) - CELLS[1])
    assert (means - table.drop("k").to_matrix()).to_table().count() == 9


def test_nan_fails_every_comparison_in_sql_too(script):
    script()
    x = fr.sql("FROM (VALUES (1, 'nan'), (2, NULL), (3, '1')) AS t(k, text)").to_matrix("text::DOUBLE", key="k")
    assert sorted((x > 0).to_table().to_list()) == [(1, 0), (2, 0), (3, 1)]


def test_a_table_of_cells_is_a_sparse_matrix(script):
    script(chunk_rows=2)
    cells = fr.sql("FROM (VALUES (1, 10, 2), (1, 10, 3), (2, 9, 1), (3, 9, NULL), (3, NULL, 7)) AS t(doc, word, n)")
    x = cells.to_sparse("doc", "word", "n")
    assert x.to_table().columns == ["row", "9", "10"]
    np.testing.assert_equal(x.to_numpy(), [[0, 5], [1, 0], [np.nan, 0]])
    np.testing.assert_equal((x.T @ x).to_numpy(), [[np.nan, np.nan], [np.nan, 25]])


@pytest.mark.parametrize("as_written", [False, True])
def test_a_loop_may_use_an_earlier_loop_of_another_shape(as_written, script):
    script(as_written=as_written)
    first = fr.iterate(lambda k: 2 * k, np.ones((2, 1)), times=3)
    assert fr.iterate(lambda r: first.sum() + r, np.arange(3), times=2).tolist() == [32, 33, 34]


def test_an_infinity_under_a_rewrite_gives_the_result_as_written(script):
    fallbacks = script()
    x = fr.sql("FROM (VALUES (1, 'inf'::DOUBLE), (2, 1)) AS t(a, b)").to_matrix()
    assert (x.T @ x).tolist() == [[5, np.inf], [np.inf, np.inf]]
    assert fallbacks


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x + np.ones(4)", "cannot broadcast the shapes (n, 3) and (4,)"),
        ("x @ np.ones((2, 2))", "cannot multiply the shapes (n, 3) and (2, 2)"),
        ("table.to_matrix()", 'the column "k" is text'),
        ("x[:, 'd']", 'no column named "d"'),
        ("x[1.5]", "there is no index 1.5"),
        ("x.max(initial=0)", "does not work with max called this way"),
        ("np.unique(x)", "does not work with numpy's unique"),
        ("fr.iterate(lambda w: x @ w, np.ones(3), times=1)", "between the shapes (1, 3) and (1, 9)"),
        ("fr.iterate(lambda w: w.T, np.ones((3, 1)), times=1)", "cannot iterate between the shapes (3, 1) and (1, 3)"),
        ("x + np.ones((8, 1))", "one matrix has 9 rows and the other 8"),
        ("x[x[:, 0] / 2]", "an index must be a whole number"),
        ("np.linalg.inv(x.T @ x * 0)", "Singular matrix"),
        ("np.linalg.svd(x[:2]).S.mean()", "fewer rows than the matrix has columns"),
        ("np.linalg.qr(x[:2]).R", "fewer rows than the matrix has columns"),
    ],
)
def test_a_mistake_names_the_users_line(line, message, table, x, tmp_path):
    (path := tmp_path / "mine.py").write_text(text := f"\nresult = {line}\nresult.to_numpy()\n")
    with pytest.raises(fr.ForerunError) as raised:
        exec(compile(text, path, "exec"), {"np": np, "fr": fr, "x": x, "table": table})
    assert message in raised.value.message
    assert (raised.value.place.path, raised.value.place.line) == (str(path), 2)
