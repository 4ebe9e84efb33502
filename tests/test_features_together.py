"""Python, matrices, checks and histories, under increments, sharing and each engine, through edits and kills."""

# ruff: noqa: F811

import pickle
import re
import shutil
import signal
import subprocess
import sys
from typing import NamedTuple

import duckdb
import pytest
from changing import Changing
from extent import seeds
from mixed_pipelines import Meaning, MixedGenerator
from oracle import assert_same, contents
from pipelines import SOURCES, assert_no_second_attempt
from postgres_shop import shop  # noqa: F401
from reading import opened
from spark_project import QUICK
from spark_server import spark_url  # noqa: F401

import forerun as fr
from benchmarks.elsewhere import load
from forerun.run.options import Options
from forerun.run.runner import run

KILLED_AT_THE_COMMIT = """
import os, pickle, sys
from forerun.run.runner import run
from forerun.store.warehouse import Warehouse
root, options, commits = pickle.load(sys.stdin.buffer)
commit = Warehouse.commit
Warehouse.commit = lambda *arguments: (commits and commit(*arguments), os.kill(os.getpid(), 9))
run(root, options)
"""


class Generation(NamedTuple):
    sources: dict
    made: Meaning
    is_first: bool


class Life(Changing):
    """A generated project, and beside it what each of its workflows should have published."""

    FOLDER = "landing"

    def __init__(self, seed, root):
        super().__init__(seed, root, MixedGenerator)
        self.seed, self.published, self.generations = seed, {}, {}
        self.settings = {step: {} for step in self.steps}
        self.places = {source: f'path = "landing/{source}"' for source in SOURCES}
        self.engine, self.engine_toml, self.away = None, "", []
        self.exported = self.rng.choice(self.pipeline.outputs)
        self.settings[self.exported]["to"] = '"out/{workflow}.parquet"'
        for _ in range(self.rng.randint(0, 2)):
            self.keep_a_step()

    def keep_a_step(self):
        self.settings[self.rng.choice(list(self.steps))]["keep"] = self.rng.choice(['"memory"', '"disk"'])

    def edit(self):
        pipeline, rng = self.pipeline, self.rng
        match rng.choice(["sql", "sql", "function", "keep", "checks", "caches"]):
            case "sql":
                python = {step: pipeline.steps[step] for step in self.steps if f"def {step}(" in pipeline.python}
                self.change_the_code()
                pipeline.steps |= python
            case "function":
                factor = f"* {rng.randint(1, 9)} + 1"
                pipeline.python = re.sub(r"(?<=int\(n\) )\* \d \+ 1", factor, pipeline.python)
                pipeline.macros = [re.sub(r"\* \d \+ 1", factor, macro) for macro in pipeline.macros]
            case "keep":
                self.keep_a_step()
            case "checks" if pipeline.checks:
                pipeline.checks[rng.choice(list(pipeline.checks))].sort(
                    key=lambda c: c.on_fail != "fail" and rng.random()
                )
            case "caches":
                shutil.rmtree(self.root / ".forerun", ignore_errors=True)

    def write(self):
        super().write()
        lines = [self.engine_toml, *(f"[sources.{source}]\n{place}" for source, place in self.places.items())]
        for step, settings in self.settings.items():
            checks = [f'{{ {c.toml}, on_fail = "{c.on_fail}" }}' for c in self.pipeline.checks.get(step, [])]
            lines += [f"[steps.{step}]\nchecks = [{', '.join(checks)}]", *map(" = ".join, settings.items())]
            lines += [f'initial = "{self.pipeline.initials[step]}"'] if step in self.pipeline.initials else []
        with (self.root / "forerun.toml").open("a") as toml:
            toml.write("\n".join(lines))

    def version(self, source):
        if source in self.away:
            return duckdb.sql(f"FROM ({self.pipeline.sources[source]}) ORDER BY ALL").fetchall()
        return sorted(path.read_bytes() for path in (self.root / self.FOLDER / source).iterdir())

    def expect(self, workflow, outputs):
        """Does to the model what a run should do to the workflow. Gives its meaning, or None if a check stops it."""
        pipeline, earlier, versions = self.pipeline, {}, {}
        reached, everything = pipeline.reached(outputs), pipeline.reached(self.steps)
        for step in (step for step in self.steps if step in reached and f"previous.{step}" in everything):
            versions[step] = {source: self.version(source) for source in pipeline.reached([step]) & SOURCES.keys()}
            if (last := self.generations.get((workflow, step))) and last.sources != versions[step]:
                earlier[step] = last.made.table(f"main.{step}")
            elif last and not last.is_first:
                earlier[step] = last.made.table(f"previous.{step}")
        meaning = pipeline.meaning(workflow, earlier)
        if any(on_fail == "fail" for step in reached for on_fail, _ in meaning.counts.get(step, [])):
            return None
        for step, seen in versions.items():
            self.generations[workflow, step] = Generation(seen, meaning, is_first=step not in earlier)
        self.published |= {(workflow, name): contents(meaning.connection, name) for name in outputs}
        return meaning

    def assert_published(self):
        if self.published:
            with opened(self.root / "warehouse.duckdb") as connection:
                for (workflow, name), wanted in self.published.items():
                    assert_same(contents(connection, f"warehouse.{workflow}.{name}"), wanted)

    def options(self):
        rng = self.rng
        chosen = {
            "strategy": ["eager", "hold back", "views"][self.seed % 3],
            "cost_noise": rng.choice([None, self.seed]),
            "select": [rng.choice(self.pipeline.outputs)] * (rng.random() < 0.15),
            "engine": rng.choice([self.engine, self.engine, None]),
        }
        return Options(**chosen | rng.choice([{"incremental": True}] * 7 + [{}, {"full": True}, {"as_written": True}]))

    def run(self, options):
        self.write()
        outputs = options.select or self.pipeline.outputs
        meanings = {workflow: self.expect(workflow, outputs) for workflow in self.pipeline.workflows}
        report = run(self.root, options)
        print(options, *report.outputs, sep="\n  ")
        assert [error.text for error in report.errors if "fails the check" not in error.message] == []
        assert set(report.failed) == {workflow for workflow, meaning in meanings.items() if not meaning}
        assert_no_second_attempt(report)
        self.assert_published()
        for workflow, meaning in meanings.items():
            if meaning:
                checks = [check for check in report.checks if check.workflow == workflow]
                for step in {check.step for check in checks}:
                    assert [(c.on_fail, c.rows) for c in checks if c.step == step] == meaning.counts[step]
                if self.exported in outputs:
                    assert_same(([], self.export(workflow)), ([], self.published[workflow, self.exported][1]))
        return meanings

    def export(self, workflow):
        return duckdb.sql(f"FROM '{self.root}/out/{workflow}.parquet'").fetchall()

    def kill(self, options):
        self.write()
        commits = self.rng.random() < 0.5
        call, given = [sys.executable, "-c", KILLED_AT_THE_COMMIT], pickle.dumps((self.root, options, commits))
        status = subprocess.run(call, input=given, timeout=200).returncode
        assert status in (0, -signal.SIGKILL)
        for workflow in self.pipeline.workflows if commits else ():
            self.expect(workflow, options.select or self.pipeline.outputs)
        self.assert_published()

    def live(self, rounds):
        rng = self.rng
        self.run(self.options())
        for _ in range(rounds):
            only_adding = rng.random() < 0.4
            for _ in range(rng.choice([0, 1, 1, 2, 3])):
                self.change_a_source(only_adding)
            if rng.random() < 0.35:
                self.edit()
            print(event := rng.choice(["run"] * 7 + ["early", "kill"]))
            match event:
                case "run":
                    self.run(self.options())
                case "early":
                    self.run_early(incremental=True)
                    self.assert_published()
                case "kill":
                    self.kill(self.options())
        if all((meanings := self.run(Options(incremental=True))).values()):
            project, step, workflow = fr.Project(self.root), rng.choice(list(self.steps)), rng.choice(list(meanings))
            assert [output.reason for output in project.status().outputs if output.stale] == []
            assert project.verify().ok
            wanted = contents(meanings[workflow].connection, step)[1]
            assert_same(([], project.table(step, workflow=workflow).to_list()), ([], wanted))

    def move_to(self, engine, toml, place):
        """Declares the engine, with some of the sources on it and some steps pinned."""
        self.engine, self.engine_toml = engine, toml
        self.away = self.rng.sample(list(SOURCES), self.rng.randint(1, 3))
        self.places |= {source: f'engine = "{engine}"\n{place.format(source)}' for source in self.away}
        for step in self.rng.sample(list(self.steps), self.rng.randint(0, 2)):
            self.settings[step]["engine"] = f'"{self.rng.choice([engine, "duckdb"])}"'


class OnPostgres(Life):
    def __init__(self, seed, root, shop):
        super().__init__(seed, root)
        self.shop = shop
        self.move_to("shop", f'[engines.shop]\ntype = "postgres"\nurl = "{shop.url}"', 'table = "{}"')
        self.settings[self.exported]["to"] = '{ engine = "shop", table = "out_{workflow}" }'

    def write(self):
        super().write()
        load(self.shop.url, {source: self.root / self.FOLDER / source / "*.parquet" for source in self.away})

    def export(self, workflow):
        return self.shop.read(self.shop.engine(), f"out_{workflow}")


class OnSpark(Life):
    def __init__(self, seed, root, url):
        super().__init__(seed, root)
        toml = f'[engines.lake]\ntype = "spark"\nurl = "{url}"\n[engines.lake.options]\n{QUICK}'
        self.move_to("lake", toml, f'path = "{root / self.FOLDER}/{{}}"')


@pytest.mark.parametrize("seed", seeds(0, 1))
def test_a_mixed_project_equals_the_oracle_all_its_life(seed, tmp_path):
    Life(seed, tmp_path).live(rounds=5)


@pytest.mark.server
@pytest.mark.parametrize("seed", seeds(0))
def test_a_mixed_project_equals_the_oracle_on_postgres(seed, tmp_path, shop):
    OnPostgres(seed, tmp_path, shop).live(rounds=3)


@pytest.mark.server
@pytest.mark.parametrize("seed", seeds(0))
def test_a_mixed_project_equals_the_oracle_on_spark(seed, tmp_path, spark_url):
    OnSpark(seed, tmp_path, spark_url).live(rounds=2)
