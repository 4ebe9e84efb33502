"""A pipeline as a dbt-duckdb project: steps are view models, and outputs are tables."""

from __future__ import annotations

import json
import re
from pathlib import Path

from benchmarks.harness import Contender
from benchmarks.pipeline import Pipeline
from forerun.sql import quoting


def dbt(executable: Path, pipeline: Pipeline, folder: Path) -> Contender:
    """dbt keeps what it parsed between runs, which favours it."""
    (folder / "models").mkdir(parents=True)
    (params,) = pipeline.workflows.values()
    models = {name: f"select * from {quoting.string(str(path))}" for name, path in pipeline.sources.items()}
    table = re.compile(rf"(?i)\b(from|join)\s+({'|'.join([*pipeline.sources, *pipeline.steps])})\b")
    models |= {step: table.sub(r"\1 {{ ref('\2') }}", pipeline.text(step, params)) for step in pipeline.steps}
    for name, sql in models.items():
        kind = "table" if name in pipeline.outputs else "view"
        (folder / "models" / f"{name}.sql").write_text(f"{{{{ config(materialized='{kind}') }}}}\n{sql}")
    warehouse = folder / "dbt.duckdb"
    files = {
        "dbt_project.yml": {
            "name": "benchmark",
            "profile": "benchmark",
            "flags": {"send_anonymous_usage_stats": False},
        },
        "profiles.yml": {
            "benchmark": {"target": "main", "outputs": {"main": {"type": "duckdb", "path": str(warehouse)}}}
        },
    }
    for name, settings in files.items():
        (folder / name).write_text(json.dumps(settings))  # JSON is YAML
    options: list[str | Path] = ["--no-send-anonymous-usage-stats", "--project-dir", folder, "--profiles-dir", folder]
    return Contender("dbt-duckdb", [executable, "run", *options], warehouse, [warehouse])
