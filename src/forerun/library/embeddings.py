"""Words and texts as vectors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from forerun.api.operators import operator, step
from forerun.api.session import mistake
from forerun.api.table import Table
from forerun.library import arguments
from forerun.library.features import array_size, as_lists, finished, stacked
from forerun.library.metadata import INTO, SEED, TEXT, described
from forerun.library.text import text_column, words

if TYPE_CHECKING:
    import pyarrow as pa

_WORDS, _MEAN = "forerun words", "forerun mean"
_LONGEST_SENTENCE = 10_000
"""gensim ignores the words after these."""


@operator(columns={"word": "VARCHAR", "count": "BIGINT", "vector": "FLOAT[]"}, order_by=["words"], cost=1e-3)
def fit_word2vec(sentences: pa.Table, settings: dict[str, int]) -> pa.Table:
    import numpy as np
    import pyarrow as pa
    from gensim.models import Word2Vec

    pieces = [
        sentence[start : start + _LONGEST_SENTENCE]
        for sentence in sentences["words"].to_pylist()
        for start in range(0, len(sentence), _LONGEST_SENTENCE)
    ]
    # Sorted sentences would train on like ones in a row. Several workers would race.
    corpus = [pieces[at] for at in np.random.default_rng(settings["seed"]).permutation(len(pieces))]
    model = Word2Vec(workers=1, **settings)
    model.build_vocab(corpus)
    if known := model.wv.index_to_key:
        model.train(corpus, total_examples=model.corpus_count, epochs=model.epochs)
    counts = pa.array([model.wv.get_vecattr(word, "count") for word in known], pa.int64())
    return pa.table({"word": pa.array(known, pa.string()), "count": counts, "vector": as_lists(model.wv.vectors)})


@step(
    category="blocking",
    meta=described(
        "word2vec with negative sampling",
        {"documents": "any table with a text"},
        {"word2vec_train": "word, count and vector"},
        python="gensim",
        spark="MLlib, with hierarchical softmax, for skip_gram when pinned there",
        text=TEXT,
        size="of each vector",
        window="the most words between one and its context",
        min_count="leave out the words that occur less often",
        epochs="the number of passes over the texts",
        skip_gram="predict the context from the word, not the word from its context",
        seed=SEED,
    ),
)
def word2vec_train(
    documents: Table,
    text: str = "text",
    size: int = 100,
    window: int = 5,
    min_count: int = 5,
    epochs: int = 5,
    skip_gram: bool = False,
    seed: int = 0,
) -> Table:
    """Learns a vector for each word.

    ```python
    model = fr.library.word2vec_train(posts, text="body", size=50)
    ```
    """
    settings = {
        "vector_size": arguments.whole("size", size, 1, 10_000),
        "window": arguments.whole("window", window),
        "min_count": arguments.whole("min_count", min_count),
        "epochs": arguments.whole("epochs", epochs),
        "sg": int(arguments.flag("skip_gram", skip_gram)),
        "seed": arguments.seeded(seed),
    }
    arguments.require("gensim", "word2vec_train")
    sentences = documents.select(words=words(text_column(documents, "text", text))).filter("len(words) > 0")
    model: Table = fit_word2vec(sentences, settings)
    return model.with_columns(vector=f"vector::FLOAT[{size}]")


@operator(
    rowwise=True,
    reads=[_WORDS, "forerun word", "forerun vector"],
    generates=[_MEAN],
    columns=lambda rows, model, size: {**rows, _MEAN: "DOUBLE[]"},
    cost=1e-5,
    selectivity=1,
)
def average_vectors(rows: pa.Table, model: pa.Table, size: int) -> pa.Table:
    import numpy as np
    import pyarrow.compute as pc
    from scipy.sparse import csr_array

    lists = rows[_WORDS].combine_chunks()
    places = pc.index_in(lists.flatten(), model["forerun word"].combine_chunks())
    owners = pc.list_parent_indices(lists).filter(places.is_valid()).to_numpy()
    counts = csr_array((np.ones(len(owners)), (owners, places.drop_null().to_numpy())), (len(rows), len(model)))
    totals = counts.sum(axis=1)
    means = counts @ stacked(model["forerun vector"], size) / np.maximum(totals, 1)[:, None]
    return rows.append_column(_MEAN, as_lists(means, totals == 0))


@step(
    category="non-blocking",
    meta=described(
        "the mean of the words' vectors",
        {"documents": "any table with a text", "model": "word and vector, as word2vec_train gives"},
        {"word2vec_vectorize": "the rows, with a fixed-size array"},
        python="SciPy",
        text=TEXT,
        into=INTO,
    ),
)
def word2vec_vectorize(documents: Table, model: Table, text: str = "text", into: str = "vector") -> Table:
    """Gives each row the mean vector of its words, as features.

    A text with no known word has NULL.

    ```python
    fr.library.word2vec_vectorize(posts, model, text="body")
    ```
    """
    arguments.made_by("word2vec_train", model, "model", "word", "vector")
    if not (size := array_size(type := model.schema[model.column("vector")])):
        raise mistake(f"the model's vectors must be arrays of one size, not {type}", "cast them, as in ::FLOAT[100]")
    known = model.filter("vector IS NOT NULL").select('word AS "forerun word"', 'vector::DOUBLE[] AS "forerun vector"')
    rows = documents.with_columns(**{_WORDS: words(text_column(documents, "text", text))})
    mean = {arguments.new_column(into): f'"{_MEAN}"::DOUBLE[{size}]'}
    return finished(average_vectors(rows, known, size), documents, **mean)
