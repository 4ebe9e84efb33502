"""Logistic regression. A model is a table of `label`, `feature` and `weight`; the intercept's feature is NULL."""

from __future__ import annotations

from collections.abc import Sequence

from forerun.api.operators import step
from forerun.api.session import mistake
from forerun.api.table import Table
from forerun.library import arguments
from forerun.library.features import coordinates, finished, is_sparse, point
from forerun.library.logistic_model import DENSE, LABEL, MAPS, MODEL, PROBABILITY, apply_logistic, fit_logistic
from forerun.library.metadata import FEATURES, INTO, described
from forerun.sql import quoting

_COLUMNS = f"{FEATURES}, or maps from text to numbers"


def _features(table: Table, columns: object) -> tuple[list[str], list[str], dict[str, str]]:
    """The names of the coordinates and of the maps, and SQL for the two lists that hold them."""
    chosen = arguments.names(table, "columns", columns)
    maps = [name for name in chosen if is_sparse(table, name)]
    dense = coordinates(table, [name for name in chosen if name not in maps])
    listed = f"[{', '.join(map(quoting.name, maps))}]::MAP(VARCHAR, DOUBLE)[]" if maps else "NULL::BOOLEAN"
    return list(dense), maps, {DENSE: point(dense.values()), MAPS: listed}


def _ranked(table: Table) -> Table:
    """Labels of any type as numbers from 0, in SQL's order."""
    return table.filter("label IS NOT NULL").with_columns(rank="dense_rank() OVER (ORDER BY label) - 1")


@step(
    category="blocking",
    meta=described(
        "multinomial logistic regression with an L2 penalty, by L-BFGS",
        {"examples": "features and a label"},
        {"logistic_train": "label, feature and weight; the intercept's feature is NULL"},
        python="scikit-learn",
        spark="MLlib, without maps, when pinned there",
        columns=_COLUMNS,
        label="the column to predict",
        c="the inverse of the penalty's strength",
        iterations="the most steps of the solver",
    ),
)
def logistic_train(
    examples: Table, columns: Sequence[str], label: str = "label", c: float = 1.0, iterations: int = 1000
) -> Table:
    """Fits a logistic regression to labelled rows.

    A row with a missing feature or label takes no part. With no rows, the model is empty.

    ```python
    model = fr.library.logistic_train(customers, columns=["age", "income"], label="bought")
    ```
    """
    (dense, maps, lists), label = _features(examples, columns), examples.column(arguments.string("label", label))
    if label in arguments.names(examples, "columns", columns):
        raise mistake(f'"{label}" is the label, so it cannot be among the columns')
    settings = arguments.positive("c", c), arguments.whole("iterations", iterations)
    arguments.require("sklearn", "logistic_train")
    model: Table = fit_logistic(_ranked(examples.select(label=label, **lists)), dense, maps, *settings)
    return model


@step(
    category="non-blocking",
    meta=described(
        "the softmax of linear scores",
        {"rows": "any table with the features", "model": "what logistic_train gives"},
        {"logistic_classify": "the rows, with the likeliest label and its probability"},
        python="SciPy",
        columns=f"those that the model was trained on: {_COLUMNS}",
        into=INTO,
    ),
)
def logistic_classify(rows: Table, model: Table, columns: Sequence[str], into: str = "predicted") -> Table:
    """Gives each row its likeliest label, and the probability of that.

    Both are NULL for a row with a missing feature.

    ```python
    fr.library.logistic_classify(visitors, model, columns=["age", "income"])
    ```
    """
    arguments.made_by("logistic_train", model, "model", "label", "feature", "weight")
    arguments.distinct([arguments.new_column(into)], "probability")
    dense, maps, lists = _features(rows, columns)
    weights = _ranked(model.select("label", feature="feature::VARCHAR", weight="weight::DOUBLE")).rename(MODEL)
    classified = apply_logistic(rows.with_columns(**lists), weights, dense, maps)
    return finished(classified, rows, **{into: quoting.name(LABEL), "probability": quoting.name(PROBABILITY)})
