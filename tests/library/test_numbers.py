"""The operators on numbers agree with scikit-learn."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import forerun as fr
from forerun import library

NAMES = ["a", "b c", 'd"']
RANDOM = np.random.default_rng(0)
Y = np.arange(60) % 3
X = RANDOM.normal(size=(60, 3)) + np.array([[0, 0, 0], [3, 1, 0], [1, 4, 2]])[Y]


def table(x=X, **more):
    return pa.table({"id": range(len(x)), **dict(zip(NAMES, x.T, strict=True)), **more})


def untidy(rows):
    """In another order, and with two rows that lack a value."""
    lacking = pa.table({"id": [100, 101], "a": [None, np.nan], "b c": [1.0, 1.0], 'd"': [1.0, 1.0]})
    return pa.concat_tables([lacking, rows.take(RANDOM.permutation(len(rows)))], promote_options="default")


def cells(rows, names):
    rows = rows.to_arrow()
    rows = rows.sort_by("id") if "id" in rows.column_names else rows
    return np.array([rows[name].to_pylist() for name in names], float).T


def test_kmeans_equals_scikit_learn_on_the_sorted_rows():
    from sklearn.cluster import KMeans

    expected = KMeans(5, n_init=1, random_state=7).fit(X[np.argsort(X[:, 0])])
    order = np.argsort(expected.cluster_centers_[:, 0])
    rows, centres = fr.collect(*library.kmeans(untidy(table()), NAMES, k=5, starts=1, seed=7))
    assert rows.columns == ["id", *NAMES, "cluster"]
    assert_allclose(cells(centres, NAMES), expected.cluster_centers_[order])
    assert_allclose(cells(rows, ["cluster"])[:, 0], [*np.argsort(order)[expected.predict(X)], np.nan, np.nan])


@pytest.mark.parametrize("k", [8, 1000])
def test_kmeans_has_no_more_clusters_than_different_rows(k):
    rows, centres = library.kmeans(fr.sql("from (values ([5, 1]::int[2]), ([2, 1]), ([5, 1])) as t(v)"), "v", k)
    assert centres.columns == ["cluster", "v_1", "v_2"]
    assert sorted(rows.to_list()) == [((2, 1), 0), ((5, 1), 1), ((5, 1), 1)]


def test_pca_equals_scikit_learn_even_far_from_the_origin():
    from sklearn.decomposition import PCA

    expected = PCA(2).fit(X)
    scores, components = fr.collect(*library.pca(untidy(table(X + 1e8)), NAMES, k=2))
    assert_allclose(cells(scores, ["pc1", "pc2"]), [*expected.transform(X), *[[np.nan] * 2] * 2], atol=1e-6)
    assert_allclose(cells(components, NAMES), expected.components_, atol=1e-6)
    spread = [[1, 2], expected.explained_variance_, expected.explained_variance_ratio_]
    assert_allclose(cells(components, ["component", "variance", "share"]).T, spread, atol=1e-6)


def test_of_two_equal_loadings_the_first_is_positive():
    _, components = library.pca(pa.table({"a": [1, 2, 4], "b": [-1, -2, -4]}), ["a", "b"])
    assert_allclose(cells(components, ["a", "b"]), np.array([[1, -1], [1, 1]]) / 2**0.5)


@pytest.mark.parametrize("labels", [Y == 1, np.array(["z", "x", "y"])[Y]], ids=["two", "three"])
def test_logistic_regression_equals_scikit_learn(labels):
    from sklearn.linear_model import LogisticRegression

    expected, rows = LogisticRegression(C=0.5).fit(X, labels), untidy(table(label=labels))
    model = library.logistic_train(rows, NAMES, c=0.5)
    found = library.logistic_classify(rows, model, NAMES[::-1]).to_arrow().sort_by("id").to_pydict()
    assert found["predicted"] == [*expected.predict(X), None, None]
    assert_allclose(found["probability"][:60], expected.predict_proba(X).max(axis=1), atol=1e-6)


def test_a_model_refuses_other_columns_than_it_was_trained_on():
    model = library.logistic_train(table(label=Y), NAMES[:2])
    with pytest.raises(fr.ForerunError, match='the model needs the feature "b c"'):
        library.logistic_classify(table(), model, ["a"]).to_list()


def test_one_label_is_too_few():
    with pytest.raises(fr.ForerunError, match="all have the label 'x'"):
        library.logistic_train(table(label=["x"] * 60), NAMES).to_list()


def test_a_row_gets_the_nearest_stereotype_within_reach():
    stereotypes = pa.table({"stereotype": ["low", "high", "high", "blank"], "x": [0, 4, 20, None]})
    profiles = pa.table({"x": [1, 2, 10, 19, None]})
    found = dict(library.stereotype_classification(profiles, stereotypes, within=2).to_list())
    assert found == {1: "low", 2: "high", 10: None, 19: "high", None: None}


def test_no_rows_give_empty_models_and_those_give_nulls():
    nothing = table(label=Y).slice(0, 0)
    model = library.logistic_train(nothing, NAMES)
    results = fr.collect(model, *library.kmeans(nothing, NAMES), *library.pca(nothing, NAMES))
    assert [each.to_list() for each in results] == [[]] * 5
    assert library.logistic_classify(table(X[:1]), model, NAMES).to_list()[0][-2:] == (None, None)
    assert library.pca(table(X[:1]), NAMES, k=1)[0].to_list()[0][-1] is None
