"""`previous.<step>`: nothing loses or doubles a history's rows."""

import fnmatch
import random
import shutil
import time
from datetime import UTC, datetime

import pytest
from extent import seeds
from postgres_shop import shop as shop

import forerun as fr
from forerun.run.options import Options
from forerun.run.runner import run

SEEDS = seeds(0)
APPENDING = "from previous.history union all by name from today"
INITIAL = "[steps.history]\ninitial = 'from today limit 0'\n"


@pytest.fixture
def archive(folder):
    folder.write("data/feed.csv", "n\n1\n")
    return folder.steps(today="from feed", history=APPENDING).toml(INITIAL)


def land(folder, number, **options):
    folder.write("data/feed.csv", f"n\n{number}\n")
    folder.run(**options)


def numbers(folder, table="history"):
    return [row[0] for row in folder.rows(table)]


class Archive:
    """A project, and beside it a model: the rows before the latest generation, and that generation's."""

    def __init__(self, folder, rng):
        self.folder, self.rng = folder, rng
        self.before, self.latest, self.day, self.published_day, self.offset, self.factor = [], [], 0, None, 0, 1
        keep = rng.choice(["", "keep = 'disk'", "checks = [{ holds = 'n != 13', on_fail = 'drop' }]"])
        folder.steps(history=APPENDING, size="select count(*) as n from previous.history", other="from feed")
        folder.toml(f"{INITIAL}{keep}\n[steps.today]\nchecks = [{{ holds = 'n > 0' }}]\n[params]\nfactor = 1")
        self.arrive()
        self.edit()

    def arrive(self):
        self.day += 1
        self.folder.write("data/feed.csv", f"n\n{self.day * 100}\n{self.day * 100}\n")

    def edit(self):
        self.offset += 1
        self.folder.steps(today=f"select n * $factor + {self.offset} as n from feed")

    def change_the_param(self):
        self.factor = 3 - self.factor

    def options(self, **more):
        return Options(params={"factor": self.factor}, **more)

    def advance(self):
        if self.published_day != self.day:
            self.before, self.published_day = self.before + self.latest, self.day
        self.latest = [self.day * 100 * self.factor + self.offset] * 2

    def run(self, **options):
        options = options or self.rng.choice([{}, {"full": True}, {"incremental": True}, {"as_written": True}])
        report = run(self.folder.root, self.options(**options))
        assert (report.errors, report.fallbacks) == ([], [])
        self.advance()
        assert numbers(self.folder, "size") == [len(self.before)]
        if "select" not in options:
            assert numbers(self.folder) == sorted(self.before + self.latest)

    def run_a_reader(self):
        self.run(select=["size"])

    def run_another_output(self):
        assert not run(self.folder.root, self.options(select=["other"])).errors

    def run_early(self):
        assert not run(self.folder.root, self.options(early=True)).errors

    def fail(self):
        assert run(self.folder.root, Options(params={"factor": -1})).errors

    def look(self):
        project = fr.Project(self.folder.root, params={"factor": self.factor})
        self.rng.choice([project.verify, project.status, project.prune, lambda: project.explain(analyze=True)])()
        kept = self.before if self.published_day == self.day else self.before + self.latest
        assert len(project.table("history").to_list()) == len(kept) + 2

    def forget(self):
        shutil.rmtree(self.folder.root / ".forerun", ignore_errors=True)

    def copy(self):
        """Every file gets a new time and inode."""
        aside = self.folder.root.rename(self.folder.root.with_name("aside"))
        shutil.copytree(aside, self.folder.root, copy_function=shutil.copy)
        shutil.rmtree(aside)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_history_equals_its_model_whatever_is_done(seed, folder):
    model = Archive(folder, rng := random.Random(seed))
    changes = [model.arrive] * 3 + [model.edit, model.change_the_param, model.forget, model.copy]
    calls = [model.run_a_reader, model.run_another_output, model.run_early, model.fail, model.look]
    for _ in range(6):
        for action in rng.choices(changes + calls, k=3):
            action()
        model.run()
    assert fr.Project(folder.root, params={"factor": model.factor}).verify().ok


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_kill_at_any_moment_loses_and_doubles_nothing(seed, folder):
    model, kills = Archive(folder, random.Random(seed)), 3
    model.run()
    for kill in range(-1, kills):
        model.arrive()
        with folder.process("run") as process:
            assert process.stderr.readline().startswith("built")
            start = time.perf_counter()
            if kill < 0:
                process.stdout.readline()
                seconds = time.perf_counter() - start
            else:
                time.sleep(seconds * (kill + model.rng.random()) / kills)
                process.kill()
            process.communicate()
        model.run()


def test_a_new_period_advances_once(archive):
    archive.toml(INITIAL + "[workflows.main]\nschedule = '0 2 * * *'")
    for day, hour, full in [(1, 3, False), (2, 1, True), (2, 2, False), (2, 9, True)]:
        run(archive.root, Options(clock=datetime(2030, 1, day, hour, tzinfo=UTC), full=full))
    assert numbers(archive) == [1, 1]


def test_each_workflow_has_its_own_history(archive):
    archive.toml(INITIAL + "[workflows.a]\n[workflows.latest]").run()
    land(archive, 2, workflow="a")
    land(archive, 3)
    assert (numbers(archive, "a.history"), numbers(archive, "latest.history")) == ([1, 2, 3], [1, 3])


def test_another_steps_earlier_rows_need_no_initial(folder):
    new = 'select today.n from "PREVIOUS".today as old right join today using (n) where old.n is null'
    wide = "pivot (select n, $unit as u from previous.today where n > $least) on n using count(u)"
    folder.steps(today="from feed", new=new, wide=f"select 0 as z, * from ({wide})").toml("params = {unit=1, least=0}")
    land(folder, "1\n2", select="new")
    land(folder, "2\n3")
    assert numbers(folder, "new") == [3]
    assert folder.rows("wide") == [(0, 1, 1)]
    assert folder.project.query("select today.n from previous.today order by n").to_list() == [(1,), (2,)]


def test_the_same_file_in_another_partition_is_an_arrival(folder):
    folder.steps(today="select day from feed", history=APPENDING).toml(INITIAL)
    first = folder.write("data/feed/day=1/part.csv", "n\n7\n").parent
    folder.run()
    first.rename(first.with_name("day=2"))
    folder.run()
    assert numbers(folder) == [1, 2]


MODEL = """
import pandas as pd
import forerun as fr

@fr.operator
def learn(before: pd.DataFrame, batch: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"mean": [(before["mean"][0] + batch.n.mean()) / 2]})
"""


def test_a_python_model_feeds_back(folder):
    folder.write("operators/learning.py", MODEL)
    inputs = "inputs = ['previous.model', 'feed']"
    folder.toml(f"[steps.model]\noperator = 'learn'\n{inputs}\ninitial = 'select 0::double as mean'")
    land(folder, 8)
    land(folder, 2)
    folder.run(full=True)
    assert numbers(folder, "model") == [3]


def test_a_file_that_python_reads_is_an_arrival_but_not_one_that_it_keeps_for_itself(archive, tmp_path):
    code = """import forerun as fr, pathlib
@fr.function
def rate() -> int:
    own = pathlib.Path("cal" + "ls")
    own.write_text(own.read_text() + "x")
    return int(pathlib.Path("ra" + "te").read_text())
"""
    archive.steps(today="select n * rate() as n from feed").write("steps/code.py", code)
    archive.write("calls", "")
    for rate in (1, 2, 2, 3):
        archive.write("rate", str(rate))
        archive.run()
        assert archive.project.verify().ok
    assert numbers(archive) == [1, 2, 3]
    moved = type(archive)(tmp_path / "moved")
    shutil.copytree(archive.root, moved.root, ignore=shutil.ignore_patterns(".forerun"), dirs_exist_ok=True)
    moved.run()
    assert numbers(moved) == [1, 2, 3]
    moved.write("rate", "4")
    moved.run()
    assert numbers(moved) == [1, 2, 3, 4]


def test_a_step_that_fetches_its_own_rows_advances_in_every_run_but_a_rebuild(archive):
    archive.steps(today="select random() as n")
    for full in (False, False, True):
        archive.run(full=full)
    assert len(numbers(archive)) == 2


@pytest.mark.server
@pytest.mark.parametrize("log", ["", "key = ['n']\norder_by = 'n'"])
def test_a_database_table_advances_a_history_only_when_its_rows_change(folder, shop, log):
    shop.sql("CREATE TABLE feed AS SELECT 1 AS n")
    source = f"[sources.feed]\nengine = 'shop'\ntable = 'public.feed'\n{log}\n"
    folder.steps(today="from feed", history=APPENDING)
    folder.toml(f"{INITIAL}{source}[engines.shop]\ntype = 'postgres'\nurl = '{shop.url}'").run()
    shop.sql("INSERT INTO feed VALUES (2)")
    folder.run()
    shutil.rmtree(folder.root / ".forerun")
    folder.run()
    assert numbers(folder) == [1, 1, 2]


@pytest.mark.server
def test_a_commit_elsewhere_on_the_server_advances_no_history(folder, shop):
    shop.sql("CREATE TABLE feed AS SELECT generate_series(1, 60000) AS n; ANALYZE feed")
    source = f"[sources.feed]\nengine = 'shop'\ntable = 'feed'\n[engines.shop]\ntype = 'postgres'\nurl = '{shop.url}'"
    folder.steps(today="select max(n) as n from feed", history=APPENDING).toml(INITIAL + source).run()
    shop.sql("CREATE TABLE other AS SELECT 1")
    folder.run()
    shop.sql("INSERT INTO feed VALUES (70000)")
    assert run(folder.root, Options(early=True)).outputs == []
    folder.run()
    assert numbers(folder) == [60000, 70000]


def test_only_naming_a_history_drops_it(archive):
    archive.run()
    land(archive, 2)
    archive.steps(history="from today").toml("").run()
    assert archive.json("status")["histories"] == ["main.history"]
    assert archive.project.prune().dropped == []
    archive.steps(history=APPENDING).toml(INITIAL).run()
    assert numbers(archive) == [1, 2]
    assert archive.project.prune(history="history").dropped == ["the history of main.history"]
    archive.run()
    assert numbers(archive) == [2]


def test_lost_rows_stop_the_run(archive):
    archive.run()
    archive.sql('DROP TABLE _forerun."main.latest.history"')
    archive.write("data/feed.csv", "n\n2\n")
    assert "the earlier rows of history are gone" in archive.refusal(status=1)
    assert numbers(archive) == [1]


@pytest.mark.parametrize(
    ("history", "toml", "message"),
    [
        (APPENDING, "", "nothing says what previous.history holds*history.sql:1:6*set initial"),
        (APPENDING, "[steps.history]\ninitial = 'select m from today'", 'no column named "m"*toml:2:19'),
        (APPENDING, "[steps.history]\ninitial = 'drop table x'", '"initial" is not a SELECT*toml:2:'),
        ("from previous.history where m", INITIAL, "history.sql:1:29*1 | from previous.history where m\n"),
        ("from previous.histry", INITIAL, '"previous.histry"*history.sql:1:6'),
    ],
)
def test_a_wrong_history_is_refused_at_its_line(archive, history, toml, message):
    assert fnmatch.fnmatchcase(archive.steps(history=history).toml(toml).refusal(), f"*{message}*")
