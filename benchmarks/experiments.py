"""The experiments of the PAW optimizer paper's chapter 6, for both searches."""

from __future__ import annotations

import argparse
import json
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import mean

from benchmarks import datasets
from benchmarks.generated import seeds
from benchmarks.harness import Target, print_table, verdict
from benchmarks.pipeline import Pipeline
from benchmarks.trials import SEARCHES, Case, Trial, attempt, grouped
from benchmarks.workflows import SHAPES, Recipe, pair, workflow
from examples.campaign.generate import generate as generate_tweets
from examples.classification.prepare import prepare as prepare_posts
from examples.profiling.generate import generate as generate_calls
from examples.sensors.prepare import prepare as prepare_readings

_MOST_EXCESS = 1.05
_EXAMPLES = Path(__file__).parents[1] / "examples"


@dataclass(frozen=True)
class _Example(Pipeline):
    """A project of examples/, with its Python steps and its forerun.toml."""

    name: str = ""

    @staticmethod
    def over(data: Path, name: str, size: str, make: Callable[[Path], object]) -> _Example:
        # Otherwise the first baseline, which has no untimed run, would pay for the imports.
        for module in ("sklearn.cluster", "sklearn.linear_model") if name in ("profiling", "classification") else ():
            import_module(module)
        made = datasets.made_once(data, f"{name}{size}", f"{name}.done", make)
        return _Example({path.stem: path / "*" if path.is_dir() else path for path in made.iterdir()}, {}, name=name)

    def write_project(self, folder: Path) -> Path:
        shutil.copytree(_EXAMPLES / self.name / "steps", folder / "steps")
        own = [path.read_text() for path in (_EXAMPLES / self.name).glob("forerun.toml")]
        sources = [f"[sources.{name}]\npath = {json.dumps(str(path))}" for name, path in self.sources.items()]
        (folder / "forerun.toml").write_text("\n".join([*own, *sources]), encoding="utf-8")
        return folder


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=list(EXPERIMENTS), default=list(EXPERIMENTS))
    parser.add_argument("--seeds", type=seeds, default=range(1), metavar="N|FROM:TO", help="for each point and shape")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10, 20, 50, 100, 200], help="in vertices")
    parser.add_argument("--shares", type=int, nargs="+", default=[0, 25, 50, 75, 100], help="in percent")
    parser.add_argument("--calls", type=int, nargs="+", default=[10_000, 100_000, 1_000_000, 10_000_000])
    parser.add_argument("--tweets", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="where to draw experiments 3.1 to 3.3")
    datasets.add_data_option(parser)


def _by_calls(arguments: argparse.Namespace) -> Iterator[Case]:
    for calls in arguments.calls:
        pipeline = datasets.peak_detection(arguments.data, calls)
        yield Case(datasets.count_rows(pipeline, "calls"), pipeline, paper="about 20%; 15 and 18 versions")


def _profiling(arguments: argparse.Namespace) -> Iterator[Case]:
    for calls in arguments.calls:
        example = _Example.over(arguments.data, "profiling", str(calls), partial(generate_calls, calls=calls))
        yield Case(calls, example, paper="about 30%; 4 and 4 versions")


def _campaign(arguments: argparse.Namespace) -> Iterator[Case]:
    for tweets in arguments.tweets:
        example = _Example.over(arguments.data, "campaign", str(tweets), partial(generate_tweets, tweets=tweets))
        yield Case(tweets, example, paper="more than 70%")


def _on_real_data(arguments: argparse.Namespace) -> Iterator[Case]:
    for name, prepare in (("classification", prepare_posts), ("sensors", prepare_readings)):
        yield Case(name, _Example.over(arguments.data, name, "", prepare), paper="not measured")


def _without_cost_model(arguments: argparse.Namespace) -> Iterator[Case]:
    """`bit_count` is not among the functions that a plan may hold, so a step that calls it runs as its text."""
    plain = datasets.peak_detection(arguments.data, max(arguments.calls))
    hidden = {
        name: f"SELECT * FROM ({sql}\n) WHERE bit_count(hash(1)) > 0"
        for name, sql in plain.steps.items()
        if "$regions" in sql
    }
    yield Case("known", plain, paper="both searches find the same plan")
    yield Case("opaque", replace(plain, steps={**plain.steps, **hidden}), paper="only the heuristic one improves it")


def _recipes(arguments: argparse.Namespace) -> list[Recipe]:
    return [Recipe.drawn(seed * len(SHAPES) + turn) for seed in arguments.seeds for turn in range(len(SHAPES))]


def _by_size(arguments: argparse.Namespace) -> Iterator[Case]:
    tables = datasets.web_sales(arguments.data, arguments.scale)
    for size in arguments.sizes:
        for recipe in _recipes(arguments):
            yield Case(size, workflow(replace(recipe, vertices=size), tables), recipe.shape)


def _by_share(kind: str) -> Callable[[argparse.Namespace], Iterator[Case]]:
    def cases(arguments: argparse.Namespace) -> Iterator[Case]:
        tables = datasets.web_sales(arguments.data, arguments.scale)
        for percent in arguments.shares:
            for recipe in _recipes(arguments):
                yield Case(percent, workflow(replace(recipe, **{kind: percent / 100}), tables), recipe.shape)

    return cases


def _by_regions(arguments: argparse.Namespace) -> Iterator[Case]:
    """The paper takes 4 and then 8 of 12 regions; these calls have 24."""
    one = datasets.peak_detection(arguments.data, max(arguments.calls))
    for count, paper in ((8, "2.3%"), (16, "6.0%")):
        starts = {"one": 1, "two": 5}
        workflows = {n: {**one.workflows["main"], "regions": [*range(at, at + count)]} for n, at in starts.items()}
        yield Case(f"{count} of 24", replace(one, workflows=workflows), paper=paper)


def _by_common_share(arguments: argparse.Namespace) -> Iterator[Case]:
    tables = datasets.web_sales(arguments.data, arguments.scale)
    for percent in arguments.shares:
        for recipe in _recipes(arguments):
            yield Case(percent, pair(recipe, tables, percent / 100), recipe.shape)


EXPERIMENTS: dict[str, tuple[str, str, Callable[[argparse.Namespace], Iterator[Case]], str]] = {
    "1.1": ("Peak detection", "calls", _by_calls, "The number of versions does not depend on the size of the data."),
    "1.1b": ("User profiling", "calls", _profiling, ""),
    "1.2": ("Peak detection with no cost model for the region filter", "filter", _without_cost_model, ""),
    "2.1": ("Marketing campaign", "tweets", _campaign, ""),
    "3.1": (
        "Size of the workflow",
        "vertices",
        _by_size,
        "Versions and planning time grow with the size, and lines have the most versions.",
    ),
    "3.2": (
        "Restrictive operators",
        "% restrictive",
        _by_share("restrictive"),
        "The gain peaks near 80% and is substantial from 30%; the number of versions shows no trend.",
    ),
    "3.3": (
        "Blocking operators",
        "% blocking",
        _by_share("blocking"),
        "More blocking operators mean fewer versions and quicker planning; the gain depends on the shape.",
    ),
    "4.1": ("Two peak detections, against each optimized alone", "regions", _by_regions, ""),
    "pairs": ("Two generated workflows, against each optimized alone", "% common", _by_common_share, ""),
    "examples": ("Text classification and sensor PCA, on small real data", "example", _on_real_data, ""),
}
"""By the paper's number: a title, what varies, the cases, and what the paper found.

"1.1b" is the second workflow of its 1.1. It has no "pairs" or "examples".
"""


def _row(label: object, trials: list[Trial]) -> list[str]:
    found = [[trial.found[search] for trial in trials] for search in SEARCHES]
    finished = [trial.excess for trial in trials if trial.excess is not None]
    return [
        f"{label:,}" if isinstance(label, int) else str(label),
        f"{mean(trial.baseline for trial in trials):.2f}",
        " / ".join(f"{mean(each.gain for each in search):.0%}" for search in found),
        " / ".join(f"{mean(each.versions for each in search):,.0f}" for search in found),
        " / ".join(f"{mean(each.planning for each in search):.2f}" for search in found),
        f"{len(finished)} of {len(trials)}",
        f"{max(finished):.3f}" if finished else "",
    ]


def _print(number: str, trials: list[Trial]) -> None:
    title, varied, _, finding = EXPERIMENTS[number]
    print(f"### {title}" + f" (experiment {number})" * number[0].isdigit(), end="\n\n")
    header = ["baseline s", "gain", "versions", "planning s", "exhaustive finished", "worst cost ratio"]
    points = grouped(trials, lambda case: case.point)
    if trials[0].case.paper:
        print_table([varied, *header, "the paper"], ([*_row(p, t), t[0].case.paper] for p, t in points.items()))
    else:
        print_table([varied, *header], (_row(*item) for item in points.items()))
        print_table(["shape", *header], (_row(*item) for item in grouped(trials, lambda case: case.shape).items()))
    if finding:
        print(f"In the paper: {finding}\n")


def run(arguments: argparse.Namespace, work: Path) -> bool:
    if arguments.plot and not find_spec("matplotlib"):
        sys.exit("--plot needs matplotlib: pip install --group benchmark")
    if arguments.plot and not any(number.startswith("3.") for number in arguments.only):
        sys.exit("--plot draws experiments 3.1 to 3.3, and --only names none of them")
    print(
        "A pair of figures is heuristic / exhaustive, and a row is the mean of its workflows. The gain is the share of "
        f"the baseline's time that is saved, planning aside, best of {arguments.runs}. The baseline is the steps as "
        "written unless the title names another. The cost ratio is the heuristic plan's estimate over the best one.\n"
    )
    results: dict[str, list[Trial]] = {}
    named: dict[str, Trial] = {}
    for number in arguments.only:
        for case in EXPERIMENTS[number][2](arguments):
            name = f"{number} at {case.point} {case.shape}".strip()
            print(f"experiment {name}", file=sys.stderr)
            results.setdefault(number, []).append(trial := attempt(case, arguments.runs, work / "trial"))
            named[f"{name} (case {len(results[number])})"] = trial
            shutil.rmtree(work / "trial")
        _print(number, results[number])
    if arguments.plot:
        from benchmarks.plot import draw

        draw({EXPERIMENTS[n][1]: trials for n, trials in results.items() if n.startswith("3.")}, arguments.plot)

    ratios = {name: trial.excess for name, trial in named.items() if trial.excess is not None}
    costly = "; ".join(f"{name}: {ratio:.3f}x" for name, ratio in ratios.items() if ratio > _MOST_EXCESS)
    worst = f"{max(ratios.values()):.3f}x at worst, of {len(ratios)}" if ratios else "it never finished"
    wrong = "; ".join(f"{name} differs" for name, trial in named.items() if trial.differs)
    words = f"where the exhaustive search finishes, the heuristic plan costs at most {_MOST_EXCESS}x its best"
    return verdict(
        [
            Target(words, costly or worst, bool(ratios) and not costly),
            Target("the same outputs", wrong or "equal", not wrong),
        ]
    )
