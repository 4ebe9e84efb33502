"""Projects whose sources get more files between two runs."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import Contender, forerun, run_once
from benchmarks.pipeline import Pipeline

Files = Mapping[str, Sequence[Path]]


def _link(files: Files, folder: Path) -> None:
    for source, paths in files.items():
        (folder / source).mkdir(parents=True, exist_ok=True)
        for path in paths:
            (folder / source / path.name).symlink_to(path)


def after_arrival(
    pipeline: Pipeline, before: Files, arriving: Files, work: Path, name: str, *options: str
) -> tuple[Contender, Pipeline]:
    """The run after `arriving` has joined the files `before`, which an untimed first run has seen.

    Also the pipeline over all those files.
    """
    landing = work / "landing"
    pipeline = replace(pipeline, sources={**pipeline.sources, **{s: landing / s / "*.parquet" for s in before}})
    project = pipeline.write_project(work / "project")

    def prepare() -> None:
        shutil.rmtree(landing, ignore_errors=True)
        _link(before, landing)
        run_once(forerun(project))
        _link(arriving, landing)

    timed = forerun(project, *options, name=name, first=False, expected=["incremental", "full", "unchanged"])
    return replace(timed, prepare=prepare), pipeline
