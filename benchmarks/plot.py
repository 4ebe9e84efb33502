"""Draws the experiments on generated workflows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import mean

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.trials import SEARCHES, Found, Trial, grouped

_MEASURES: dict[str, Callable[[Found], float]] = {
    "time saved, %": lambda found: 100 * found.gain,
    "versions visited": lambda found: found.versions,
    "planning, seconds": lambda found: found.planning,
}


def draw(experiments: Mapping[str, Sequence[Trial]], path: Path) -> None:
    """A column for each experiment, named for what it varies. A dot is one workflow, and a line their mean."""
    figure = Figure(figsize=(1 + 3.2 * len(experiments), 7.5), layout="constrained")
    grid = figure.subplots(len(_MEASURES), len(experiments), sharex="col", sharey="row", squeeze=False)
    for row, (label, measure) in zip(grid, _MEASURES.items(), strict=True):
        row[0].set_ylabel(label)
        for axes, trials in zip(row, experiments.values(), strict=True):
            points = dict(sorted(grouped(trials, lambda case: case.point).items()))
            for search, colour, dashes in zip(SEARCHES, ("#0072b2", "#d55e00"), ("-", "--"), strict=True):
                means = [mean(measure(trial.found[search]) for trial in group) for group in points.values()]
                axes.plot(list(points), means, dashes, color=colour, label=search)
                values = [measure(trial.found[search]) for trial in trials]
                axes.scatter([trial.case.point for trial in trials], values, s=9, color=colour, alpha=0.4)
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(axis="y", alpha=0.25)
    for axes, varied in zip(grid[-1], experiments, strict=True):
        axes.set_xlabel(varied)
    grid[1][0].set_yscale("symlog", linthresh=10)
    grid[1][0].set_ylim(bottom=0)
    grid[2][0].set_yscale("log")
    figure.legend(*grid[0][0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "forerun"}):
        figure.savefig(path, format="svg", metadata={"Date": None})
