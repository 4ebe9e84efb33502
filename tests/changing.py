"""Seeded changes to a generated project."""

import random

import duckdb
from pipelines import SOURCES, Generator, assert_no_second_attempt, random_rows

from forerun.run.options import Options
from forerun.run.runner import run


class Changing:
    """A generated pipeline whose sources are folders of files."""

    FOLDER = "data"

    def __init__(self, seed, root, generator=Generator):
        self.rng, self.root, self.pipeline = random.Random(seed), root, generator(seed).pipeline()
        self.files = {name: {} for name in SOURCES}
        for name, select in self.pipeline.sources.items():
            self.put(name, 0, select)
        self.steps = dict(self.pipeline.steps)

    def put(self, source, number, select):
        path = self.root / self.FOLDER / source / f"{number}.parquet"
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
                (self.root / self.FOLDER / source / f"{number}.parquet").unlink()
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
        return self.pipeline.assert_runs(self.root, **{"full": False} | options)

    def run_early(self, **options):
        self.write()
        report = run(self.root, Options(early=True, **options))
        assert not report.errors, report.errors[0].text
        assert_no_second_attempt(report)
