"""The marketing campaign, against the same Python function registered in a bare DuckDB process."""

from __future__ import annotations

import argparse
import shutil
from pathlib import Path

from benchmarks import datasets
from benchmarks.harness import bare, equal, faster, forerun, race, report
from benchmarks.pipeline import Pipeline
from examples.campaign.generate import generate

_STEPS = Path(__file__).parents[1] / "examples" / "campaign" / "steps"
_REGISTERED = {
    "row by row": 'connection.create_function("sentiment", sentiment, ["VARCHAR"], "BIGINT")',
    "on Arrow batches": """
import pyarrow
on_batch = lambda texts: pyarrow.array(list(map(sentiment, texts.to_pylist())), pyarrow.int64())
connection.create_function("sentiment", on_batch, ["VARCHAR"], "BIGINT", type="arrow")""",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tweets", type=int, default=4_000_000)
    datasets.add_data_option(parser)


def _plain_function() -> str:
    """The example's own code, without the lines that name forerun."""
    lines = (_STEPS / "sentiment.py").read_text().splitlines()
    return "\n".join(line for line in lines if line not in ("import forerun as fr", "@fr.function"))


def run(arguments: argparse.Namespace, work: Path) -> bool:
    count = arguments.tweets
    data = datasets.made_once(arguments.data, f"tweets{count}", "campaigns.parquet", lambda into: generate(into, count))
    sources = {name: data / name / "*.parquet" for name in ("tweets", "sales")}
    steps = {path.stem: path.read_text() for path in sorted(_STEPS.glob("*.sql"))}
    pipeline = Pipeline({**sources, "campaigns": data / "campaigns.parquet"}, steps)
    ours = forerun(project := pipeline.write_project(work / "project"))
    shutil.copy(_STEPS / "sentiment.py", project / "steps")
    others = [
        bare(f"DuckDB, {way}", pipeline.as_views(), work, python=f"{_plain_function()}\n{registration}")
        for way, registration in _REGISTERED.items()
    ]
    timings = race([ours, *others], arguments.runs)
    best = min(timings[1:], key=lambda timing: timing.time)
    targets = [faster(timings[0], best, 5), *(equal(ours, other) for other in others)]
    return report(f"{datasets.count_rows(pipeline, 'tweets'):,} tweets, first run", timings, targets)
