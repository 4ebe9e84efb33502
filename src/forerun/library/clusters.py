"""Rows grouped by the centre that they are nearest to."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from forerun.api.operators import operator, step
from forerun.api.session import mistake
from forerun.api.table import Table, sql
from forerun.library import arguments
from forerun.library.features import (
    GAP,
    POINT,
    as_lists,
    beside,
    complete,
    coordinates,
    entries,
    finished,
    point,
    stacked,
)
from forerun.library.metadata import FEATURES, INTO, SEED, described
from forerun.plan.names import folded
from forerun.sql import quoting

if TYPE_CHECKING:
    import pyarrow as pa

_MOST_SPELLED_CENTRES = 128


def _nearest(rows: Table, values: Collection[str], centres: Table, into: str, within: float | None = None) -> Table:
    """The rows with the `label` of the nearest `centre`. The least label wins a tie."""
    placed = rows.select("*", f"{point(values)} AS {POINT}")
    pairs = rows.filter(complete(values)).select(point=entries(values)).distinct().join(centres, how="cross")
    best = pairs.group_by("point").agg(best="min({distance: list_distance(point, centre), label: label})")
    best = best if within is None else best.filter(f"best.distance <= {within:.17e}")
    labels = best.select(f"point AS {POINT}", 'best.label AS "forerun label"')
    return finished(placed.join(labels, "forerun point", "left"), rows, **{into: '"forerun label"'})


def _nearest_of_few(rows: Table, values: Collection[str], centres: Table, into: str, k: int) -> Table:
    """The same for centres labelled from 0 to at most k - 1, in one pass over the rows."""
    distances = ", ".join(f'list_distance({POINT}, "forerun centres"[{at + 1}])' for at in range(k))
    working = beside(rows, values, centres.agg('list(centre ORDER BY label) AS "forerun centres"'))
    label = f"list_position([{distances}], least({distances})) - 1 + {GAP}"
    return finished(working, rows, **{into: label})


@operator(columns={"label": "INTEGER", "centre": "DOUBLE[]"}, order_by=["point"], cost=1e-5)
def fit_kmeans(points: pa.Table, width: int, k: int, starts: int, seed: int) -> pa.Table:
    import numpy as np
    import pyarrow as pa
    from sklearn.cluster import KMeans

    x = stacked(points["point"], width)
    is_first = np.append(True, (x[1:] != x[:-1]).any(axis=1))[: len(x)]
    centres = (
        x[is_first] if is_first.sum() <= k else KMeans(k, n_init=starts, random_state=seed).fit(x).cluster_centers_
    )
    # Rounding error must not decide between centres that agree in a coordinate.
    rounded = np.round((centres - x[:1]) / (np.ptp(x, axis=0) + 1e-300), 9) if len(x) else centres
    return pa.table({"label": np.arange(len(centres)), "centre": as_lists(centres[np.lexsort(rounded.T[::-1])])})


@step(
    outputs=["clustered", "centres"],
    category="blocking",
    meta=described(
        "k-means with k-means++ starts",
        {"rows": "any table"},
        {"clustered": "the rows, with their cluster", "centres": "the cluster, then its centre in each column"},
        python="scikit-learn",
        spark="MLlib, when pinned there",
        columns=FEATURES,
        k="the number of clusters; fewer if there are fewer different rows",
        starts="how many times to start afresh; the tightest result is kept",
        seed=SEED,
        into=INTO,
    ),
)
def kmeans(
    rows: Table, columns: Sequence[str], k: int = 8, starts: int = 10, seed: int = 0, into: str = "cluster"
) -> tuple[Table, Table]:
    """Groups rows into k clusters.

    Clusters are numbered from 0 in the order of their centres. A row with a missing value has none.

    ```python
    segments, centres = fr.library.kmeans(profiles, columns=["mornings", "nights"], k=5)
    ```
    """
    values, into = coordinates(rows, arguments.names(rows, "columns", columns)), arguments.new_column(into)
    arguments.distinct(list(values), folded(into))
    settings = len(values), arguments.whole("k", k), arguments.whole("starts", starts), arguments.seeded(seed)
    arguments.require("sklearn", "kmeans")
    points = rows.filter(complete(values.values())).select(point=f"[{', '.join(values.values())}]")
    centres = fit_kmeans(points, *settings)
    spread = ", ".join(f"centre[{at}] AS {quoting.name(name)}" for at, name in enumerate(values, 1))
    return (
        _nearest_of_few(rows, values.values(), centres, into, k)
        if k <= _MOST_SPELLED_CENTRES
        else _nearest(rows, values.values(), centres, into),
        sql(f"SELECT label AS {quoting.name(into)}, {spread} FROM centres ORDER BY 1", centres=centres),
    )


@step(
    category="non-blocking",
    meta=described(
        "the nearest neighbour by Euclidean distance",
        {"profiles": "any table", "stereotypes": "a label and the same columns; several rows may share a label"},
        {"stereotype_classification": "the profiles, with a label"},
        columns=f"{FEATURES}; by default all those of the stereotypes but the label",
        label="the stereotypes' column of labels, and the name of the new column",
        within="the greatest distance at which a stereotype still applies",
    ),
)
def stereotype_classification(
    profiles: Table,
    stereotypes: Table,
    columns: Sequence[str] | None = None,
    label: str = "stereotype",
    within: float | None = None,
) -> Table:
    """Labels each row as the stereotype that it is nearest to.

    The label is NULL for a row that has a missing value, or that has no stereotype `within` reach.

    ```python
    fr.library.stereotype_classification(profiles, stereotypes, within=0.5)
    ```
    """
    label = stereotypes.column(arguments.string("label", label))
    columns = [name for name in stereotypes.columns if name != label] if columns is None else columns
    own, theirs = (coordinates(table, arguments.names(table, "columns", columns)) for table in (profiles, stereotypes))
    if len(own) != len(theirs):
        raise mistake(f"a profile has {len(own)} numbers in those columns, but a stereotype has {len(theirs)}")
    centres = stereotypes.filter(complete(theirs.values())).select(label=label, centre=entries(theirs.values()))
    reach = None if within is None else arguments.positive("within", within)
    return _nearest(profiles, own.values(), centres, label, reach)
