"""Fitting and applying a logistic regression, over rows whose features are packed into two lists."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from forerun.api.operators import operator
from forerun.errors import RunError
from forerun.library.features import stacked

if TYPE_CHECKING:
    import pyarrow as pa

DENSE, MAPS, LABEL, PROBABILITY = (f"forerun {name}" for name in ("point", "maps", "predicted", "probability"))
MODEL = {name: f"forerun {name}" for name in ("label", "rank", "feature", "weight")}


def _design(rows: pa.Table, dense: list[str], maps: list[str]) -> tuple[Any, Any, list[str]]:
    """Which rows are complete, the matrix of those, and its columns' names. The key `k` of a map `m` is `m[k]`."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    from scipy.sparse import csr_array, hstack

    is_complete, columns = np.array(rows[DENSE].is_valid(), bool), []
    for at in range(len(maps)):
        entries = pa.list_(pa.struct({"key": pa.string(), "value": pa.float64()}))
        columns.append(column := pc.list_element(rows[MAPS], at).combine_chunks().cast(entries))
        is_finite = np.isfinite(column.flatten().field("value").to_numpy(zero_copy_only=False))
        is_complete &= np.array(column.is_valid(), bool)
        is_complete[pc.list_parent_indices(column).to_numpy()[~is_finite]] = False
    blocks, names = [stacked(rows[DENSE].filter(is_complete), len(dense))], list(dense)
    for name, column in zip(maps, columns, strict=True):
        keys, values = (column := column.filter(is_complete)).flatten().flatten()
        known = keys.unique().sort()
        places = pc.list_parent_indices(column).to_numpy().astype(np.int32), pc.index_in(keys, known).to_numpy()
        blocks.append(csr_array((values.to_numpy(), places), (len(column), len(known))))
        names += [f"{name}[{key}]" for key in known.to_pylist()]
    return is_complete, hstack([csr_array(block) for block in blocks], "csr") if maps else blocks[0], names


@operator(
    columns=lambda examples, **_: {"label": examples["label"], "feature": "VARCHAR", "weight": "DOUBLE"},
    order_by=["label", DENSE, MAPS],
    cost=2e-5,
)
def fit_logistic(examples: pa.Table, dense: list[str], maps: list[str], c: float, iterations: int) -> pa.Table:
    import numpy as np
    import pyarrow as pa
    from sklearn.linear_model import LogisticRegression

    is_complete, x, names = _design(examples, dense, maps)
    ranks = examples["rank"].to_numpy()[is_complete]
    _, firsts, y = np.unique(ranks, return_index=True, return_inverse=True)
    labels, weights = examples["label"].filter(is_complete).take(firsts), np.zeros((len(firsts), 1 + len(names)))
    if len(labels) == 1 or (len(labels) and not names):
        lack = f"all have the label {labels[0].as_py()!r}" if len(labels) == 1 else "have only empty maps"
        raise RunError(f"logistic_train has nothing to learn from: the complete examples {lack}")
    if len(labels):
        model = LogisticRegression(C=c, max_iter=iterations).fit(x, y)
        # Of two labels, the first keeps weights of 0: the softmax of (0, z) is the sigmoid of z.
        weights[-len(model.coef_) :] = np.column_stack([model.intercept_, model.coef_])
    repeated = labels.take(np.arange(len(labels)).repeat(1 + len(names)))
    features = pa.array([None, *names] * len(labels), pa.string())
    return pa.table({"label": repeated, "feature": features, "weight": weights.ravel()})


@operator(
    rowwise=True,
    reads=[DENSE, MAPS, *MODEL.values()],
    generates=[LABEL, PROBABILITY],
    columns=lambda rows, model, **_: {**rows, LABEL: model[MODEL["label"]], PROBABILITY: "DOUBLE"},
    cost=1e-6,
    selectivity=1,
)
def apply_logistic(rows: pa.Table, model: pa.Table, dense: list[str], maps: list[str]) -> pa.Table:
    import numpy as np
    import pyarrow as pa
    from scipy.special import softmax

    labels, ranks = model[MODEL["label"]], model[MODEL["rank"]].to_numpy()
    features, openings = model[MODEL["feature"]].to_pylist(), tuple(f"{name}[" for name in maps)
    needed = {name for name in features if name is not None and (name in dense or not name.startswith(openings))}
    for name in sorted(needed ^ set(dense)) if len(model) else ():
        fault = "was not trained on" if name in dense else "needs"
        raise RunError(f'the model {fault} the feature "{name}"', hint="classify by the columns that it was trained on")
    is_complete, x, names = _design(rows, dense, maps)
    best, chances = np.zeros(len(rows), int), np.zeros(len(rows))
    if len(model):
        # The last row takes the weights of the keys that these rows lack.
        places = {name: at for at, name in enumerate([None, *names])}
        weights, firsts = np.zeros((len(places) + 1, ranks.max() + 1)), np.unique(ranks, return_index=True)[1]
        weights[[places.get(name, -1) for name in features], ranks] = model[MODEL["weight"]].to_numpy()
        scores = x @ weights[1:-1] + weights[0]
        best[is_complete], chances[is_complete] = firsts[scores.argmax(axis=1)], softmax(scores, axis=1).max(axis=1)
    missing = ~is_complete | (not len(model))
    rows = rows.append_column(LABEL, labels.take(pa.array(best, mask=missing)))
    return rows.append_column(PROBABILITY, pa.array(chances, mask=missing))
