"""The operators on text agree with scikit-learn and gensim."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import forerun as fr
from forerun import library

TEXTS = [
    "The cat sat on the mat.",
    "a dog, a DOG; the café_2",
    "Dog bites cat",
    "",
    None,
    "Dog bites cat",
    "it's 5.0 $x",
]
FILLED = [text or "" for text in TEXTS]
LABELS = [0, 1, 1, 0, None, 1, 0]
POSTS = pa.table({"id": range(7), "text": TEXTS, "label": LABELS, "size": [len(text) / 10 for text in FILLED]})


@pytest.mark.parametrize(
    ("pattern", "options", "ids"),
    [
        ("^Dog|mat", {}, [0, 2, 5]),
        ("dog", {"ignore_case": True, "invert": True}, [0, 3, 4, 6]),
        ("'S 5.0 $x", {"fixed": True, "ignore_case": True}, [6]),
        (".", {"fixed": True, "columns": "TEXT"}, [0, 6]),
    ],
)
def test_grep(pattern, options, ids):
    assert sorted(row[0] for row in library.grep(POSTS, pattern, **options).to_list()) == ids


@pytest.mark.parametrize(("least", "sublinear"), [(1, False), (2, True)])
def test_tfidf_equals_scikit_learn(least, sublinear):
    from sklearn.feature_extraction.text import TfidfVectorizer

    expected = TfidfVectorizer(min_df=least, sublinear_tf=sublinear)
    cells, names = expected.fit_transform(FILLED).todok(), expected.get_feature_names_out()
    weights, terms = fr.collect(*library.tfidf(POSTS, min_documents=least, sublinear=sublinear))
    found = {(id, term): weight for id, term, weight in weights.to_list()}
    assert found == pytest.approx({(id, names[at]): weight for (id, at), weight in cells.items()})
    assert {term: idf for term, _, idf in terms.to_list()} == pytest.approx(
        dict(zip(names, expected.idf_, strict=True))
    )


def test_a_classifier_on_tfidf_and_a_number_equals_scikit_learn():
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    weigher, known, new = TfidfVectorizer().fit(FILLED), [0, 1, 2, 3, 5, 6], ["cat and dog", "unheard of", None]
    x = np.column_stack([weigher.transform(FILLED).toarray(), POSTS["size"]])
    expected = LogisticRegression().fit(x[known], [LABELS[at] for at in known])
    chances = expected.predict_proba(np.column_stack([weigher.transform(new[:2]).toarray(), [1, 1]]))

    _, terms = library.tfidf(POSTS)
    model = library.logistic_train(library.tfidf_vectorize(POSTS, terms), ["vector", "size"])
    rows = library.tfidf_vectorize(pa.table({"id": range(3), "text": new, "size": [1] * 3}), terms)
    found = library.logistic_classify(rows, model, ["vector", "size"]).to_arrow().sort_by("id").to_pydict()
    assert found["predicted"] == [*chances.argmax(axis=1), None]
    assert_allclose(found["probability"][:2], chances.max(axis=1), atol=1e-6)


def test_word2vec_equals_gensim_whatever_the_order_of_the_rows():
    from gensim.models import Word2Vec

    random = np.random.default_rng(0)
    sentences = [[f"w{at}" for at in random.integers(300, size=12)] for _ in range(100)]
    corpus = [sorted(sentences)[at] for at in np.random.default_rng(3).permutation(100)]
    expected = Word2Vec(corpus, vector_size=4, min_count=2, sg=1, seed=3, workers=1).wv
    texts = pa.table({"text": [None, *map(" ".join, sentences)]})
    (model,) = fr.collect(library.word2vec_train(texts, size=4, min_count=2, skip_gram=True, seed=3))
    vectors = {word: vector for word, _, vector in model.to_list()}
    assert vectors.keys() == set(expected.index_to_key)
    assert_allclose([vectors[word] for word in expected.index_to_key], expected.vectors, atol=1e-7)

    first, second = expected.index_to_key[:2]
    text = f"{first} unknown {second} {first}"
    found = dict(library.word2vec_vectorize(pa.table({"text": [None, text, "unknown"]}), model).to_list())
    assert_allclose(found.pop(text), expected.get_mean_vector(text.split(), pre_normalize=False), atol=1e-7)
    assert found == {None: None, "unknown": None}


def test_no_words_give_empty_models():
    blank = POSTS.slice(3, 2)
    model = library.word2vec_train(blank, size=2)
    assert [each.to_list() for each in fr.collect(model, *library.tfidf(blank))] == [[]] * 3
    assert library.word2vec_vectorize(POSTS, model).filter("vector is null").count() == len(POSTS)
    assert library.word2vec_vectorize(POSTS.slice(0, 0), model).count() == 0
