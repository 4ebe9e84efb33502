"""Through any changes, under any strategy, the outputs are the oracle's. FORERUN_SEEDS=from:to hunts longer."""

import os
import random

import duckdb
import pytest
from oracle import assert_same, contents
from pipelines import SOURCES, Generator, assert_no_second_attempt, random_rows
from reading import opened

from forerun.run.options import Options
from forerun.run.runner import run

SEEDS = range(*map(int, os.environ.get("FORERUN_SEEDS", "0:6").split(":")))
STRATEGIES = ["eager", "hold back", "views"]


class Changing:
    """A generated pipeline whose sources are folders of files."""

    def __init__(self, seed, root):
        self.rng, self.root, self.pipeline = random.Random(seed), root, Generator(seed).pipeline()
        self.files = {name: {} for name in SOURCES}
        for name, select in self.pipeline.sources.items():
            self.put(name, 0, select)
        self.steps = dict(self.pipeline.steps)

    def put(self, source, number, select):
        path = self.root / "data" / source / f"{number}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        duckdb.sql(select).write_parquet(str(path))
        self.files[source][number] = f"({select})"

    def change_a_source(self, only_adding):
        rng = self.rng
        files = self.files[source := rng.choice(["facts", *SOURCES])]
        number, rows = rng.choice(list(files)), random_rows(rng, source, rng.randint(0, 4))
        match "add" if only_adding else rng.choice(["add", "update", "delete", "remove"]):
            case "add":
                self.put(source, max(files) + 1, rows)
            case "update":
                self.put(
                    source, number, f"FROM {files[number]} WHERE hash(k, {rng.random()}) % 3 > 0 UNION ALL ({rows})"
                )
            case "remove" if len(files) > 1:
                del files[number]
                (self.root / "data" / source / f"{number}.parquet").unlink()
            case _:
                self.put(source, number, f"FROM {files[number]} WHERE k IS DISTINCT FROM {rng.randint(0, 3)}")

    def change_the_code(self):
        if self.rng.random() < 0.5:
            self.rng.choice(list(self.pipeline.workflows.values()))["p"] = str(self.rng.randint(0, 3))
        else:
            name = self.rng.choice(list(self.steps))
            self.pipeline.steps[name] = (
                f"from ({self.steps[name]}) where #1 is distinct from null or {self.rng.random() < 0.5}"
            )

    def write(self):
        self.pipeline.sources = {}
        self.pipeline.write(self.root)
        self.pipeline.sources = {name: " UNION ALL ".join(files.values()) for name, files in self.files.items()}

    def run(self, **options):
        self.write()
        return self.pipeline.assert_runs(self.root, full=False, **options)

    def run_early(self, **options):
        self.write()
        report = run(self.root, Options(early=True, **options))
        assert not report.errors, report.errors[0].text
        assert_no_second_attempt(report)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_pipeline_equals_the_oracle_after_every_change(seed, tmp_path):
    project, strategy = Changing(seed, tmp_path), STRATEGIES[seed % len(STRATEGIES)]
    rng = project.rng
    project.run(incremental=True, strategy=strategy)
    for _ in range(5):
        only_adding = rng.random() < 0.4
        for _ in range(rng.randint(1, 3)):
            project.change_a_source(only_adding)
        if rng.random() < 0.2:
            project.change_the_code()
        project.run(incremental=rng.random() < 0.9, strategy=strategy, cost_noise=rng.choice([None, None, seed]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS if "FORERUN_SEEDS" in os.environ else [6])
def test_early_runs_publish_nothing_and_leave_the_next_run_right(seed, tmp_path):
    project, strategy = Changing(seed, tmp_path), STRATEGIES[seed % len(STRATEGIES)]
    rng, outputs, published = project.rng, project.pipeline.outputs, {}
    for _ in range(3):
        for _ in range(rng.randint(1, 2)):
            project.change_a_source(only_adding=rng.random() < 0.4)
            if rng.random() < 0.15:
                project.change_the_code()
            select = [rng.choice(outputs)] if rng.random() < 0.3 else []
            project.run_early(incremental=rng.random() < 0.9, strategy=strategy, select=select)
        with opened(tmp_path / "warehouse.duckdb") as connection:
            for (workflow, name), rows in published.items():
                assert_same(contents(connection, f'warehouse."{workflow}"."{name}"'), rows)
        if rng.random() < 0.6:
            project.change_a_source(only_adding=False)
        project.run(incremental=True, strategy=strategy)
        published = project.pipeline.expected()
        with opened(tmp_path / "warehouse.duckdb") as connection:
            assert not connection.execute("FROM duckdb_tables() WHERE table_name LIKE '%early%'").fetchall()
