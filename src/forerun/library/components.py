"""Principal components, as a matrix program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from forerun.api.operators import step
from forerun.api.table import Table
from forerun.library import arguments
from forerun.library.features import GAP, POINT, beside, complete, coordinates, finished
from forerun.library.metadata import FEATURES, described
from forerun.sql import quoting

_TIE = 1e-9


def _oriented(vectors: Any) -> Any:
    """Each column with its largest entry positive. Among entries that differ only by rounding, the first counts."""
    import numpy as np

    sizes = np.abs(vectors)
    first = np.argmax(sizes >= sizes.max(axis=0) - _TIE, axis=0)
    is_first = first == np.arange(vectors.shape[0])[:, None]
    return vectors * np.sign((vectors * is_first).sum(axis=0))


def _decomposed(x: Any, k: int) -> Any:
    """A row for each component: its variance, its share, its loadings, and the columns' means."""
    import numpy as np

    centred = x - (means := x.mean(axis=0))
    covariance = centred.T @ centred / (x.shape[0] - 1)
    values, vectors = np.linalg.eigh(np.where(x.shape[0] > 1, covariance, 0))
    variances = np.where(x.shape[0] > 1, np.maximum(values[::-1], 0), np.nan)
    shares = (variances / variances.sum()).fill_missing(0)
    loadings = _oriented(vectors[:, ::-1][:, :k]).T
    return np.column_stack([variances[:k], shares[:k], loadings, np.ones((k, 1)) * means])


@step(
    outputs=["scores", "components"],
    category="blocking",
    meta=described(
        "the eigenvectors of the covariance matrix",
        {"rows": "any table"},
        {"scores": "the rows, with pc1, pc2 and so on", "components": "component, variance, share, then the loadings"},
        python="NumPy",
        columns=FEATURES,
        k="the number of components; by default, of the columns",
    ),
)
def pca(rows: Table, columns: Sequence[str], k: int | None = None) -> tuple[Table, Table]:
    """Projects rows onto their principal components.

    A component's largest loading is positive. A row with a missing value takes no part, and has NULL scores.

    ```python
    scores, components = fr.library.pca(readings, columns=["heat", "pressure", "speed"], k=2)
    ```
    """
    values = coordinates(rows, arguments.names(rows, "columns", columns))
    arguments.distinct(list(values), "component", "variance", "share")
    k = len(values) if k is None else arguments.whole("k", k, 1, len(values))
    loadings, means = ([f"{kind}{at}" for at in range(len(values))] for kind in ("loading", "mean"))
    x = rows.filter(complete(values.values())).to_matrix(list(values.values()))
    found = _decomposed(x, k).to_table(["variance", "share", *loadings, *means]).filter("isfinite(variance)")
    model = found.agg(
        f'list([{", ".join(loadings)}] ORDER BY "row") AS "forerun loadings"',
        f'min([{", ".join(means)}]) AS "forerun means"',
    )
    # Centring before multiplying keeps the digits of a column whose mean dwarfs its spread.
    centred = [f'{value} - "forerun means"[{at}]' for at, value in enumerate(values.values(), 1)]
    working = beside(rows, centred, model)
    scores = {f"pc{at}": f'list_dot_product({POINT}, "forerun loadings"[{at}]) + {GAP}' for at in range(1, k + 1)}
    named = [f"{loading} AS {quoting.name(name)}" for loading, name in zip(loadings, values, strict=True)]
    components = found.select('("row" + 1)::INTEGER AS component', "variance", "share", named)
    return finished(working, rows, **scores), components.sort("component")
