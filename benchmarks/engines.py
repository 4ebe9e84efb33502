"""A TPC suite under --engine, with its tables on that engine: equal results, and the share of nodes that ran there."""

from __future__ import annotations

import argparse
import re
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import forerun as fr
from benchmarks import datasets, elsewhere
from benchmarks.harness import bare, equal, forerun, race, report
from benchmarks.pipeline import Pipeline
from benchmarks.tpcds import ties_of
from forerun.run.reports import PlanView

_NO_WORK = ("scan", "move", "shared")


class Share(NamedTuple):
    nodes_there: int
    nodes: int
    wholly_there: int
    queries: int

    def __str__(self) -> str:
        nodes = f"{self.nodes_there} of {self.nodes} nodes ({self.nodes_there / self.nodes:.1%})"
        return f"{nodes} and {self.wholly_there} of {self.queries} whole queries ran there"


def share_of(plan: PlanView, engine: str) -> Share:
    """Scans and moves are not counted."""
    is_whole: dict[int, bool] = {}
    for node in plan.nodes:
        is_whole[node.id] = (node.engine == engine or node.operator in _NO_WORK) and all(map(is_whole.get, node.inputs))
    engines = [node.engine for node in plan.nodes if node.operator not in _NO_WORK]
    wholly = sum(is_whole[output.node] for output in plan.outputs)
    return Share(engines.count(engine), len(engines), wholly, len(plan.outputs))


def suite(name: str, data: Path, scale: float, work: Path, only: Collection[str] = ()) -> Pipeline:
    pipeline = datasets.tpc(name, data, scale)
    steps = {step: sql for step, sql in pipeline.steps.items() if step in (only or [step])}
    words = set(re.findall(r"\w+", " ".join(steps.values()).lower()))
    sources = {table: path for table, path in pipeline.sources.items() if table in words}
    if "customer_demographics" in sources:
        sources["customer_demographics"] = datasets.demographics_in_use(pipeline.sources, work)
    return replace(pipeline, sources=sources, steps=steps)


def project_on(type: str, url: str, pipeline: Pipeline, folder: Path) -> Path:
    if type == "postgres":
        elsewhere.load(url, pipeline.sources)
    return elsewhere.write_project(pipeline, folder, type, url, pipeline.sources)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("engine", choices=["postgres", "spark"])
    parser.add_argument("--suite", choices=["h", "ds"], default="ds")
    parser.add_argument("--scale", type=float, default=0.01)
    parser.add_argument("--only", nargs="+", default=(), metavar="QUERY", help="such as ds01")
    parser.set_defaults(runs=1)
    datasets.add_data_option(parser)


def run(arguments: argparse.Namespace, work: Path) -> bool:
    engine = arguments.engine
    pipeline = suite(arguments.suite, arguments.data, arguments.scale, work, arguments.only)
    with elsewhere.postgres() if engine == "postgres" else nullcontext("local[2]") as url:
        project = project_on(engine, url, pipeline, work / "project")
        share = share_of(fr.Project(project).explain(engine=engine).after, engine)
        ours, plain = forerun(project, "--engine", engine, name=engine), bare("DuckDB", pipeline.as_views(), work)
        timings = race([ours, plain], arguments.runs)
    return report(f"On {engine}, {share}", timings, [equal(ours, plain, ties_of(ours, pipeline))])
