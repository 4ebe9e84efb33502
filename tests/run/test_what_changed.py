"""No stale output counts as unchanged, and what has not changed is skipped."""

import os
import shutil
from datetime import UTC, datetime, timedelta

import duckdb
import pytest

from forerun.project.definition import Definition
from forerun.project.workflows import workflows_of
from forerun.run.options import Options
from forerun.run.progress import Progress
from forerun.run.runner import run
from forerun.run.staleness import Inputs
from forerun.sql.references import READS_DATE, READS_TIME, VOLATILE

TOTAL = "select sum(amount) from orders"


def disguised_edit(path, old, new):
    """Leaves the size, the modification time and the inode as they were."""
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_an_edit_rebuilds_only_the_outputs_that_it_reaches_and_status_says_why(folder):
    folder.steps(
        kept="from orders where amount > $least",
        total="select sum(twice(amount)) from kept",
        hour="select hour(timestamptz '2024-01-01 00:00:00Z')",
    )
    folder.write("macros/m.sql", "create macro twice(x) as plus(x, x); create macro plus(a, b) as a + b")
    assert folder.toml("params.least = 0").run() == {"total": "never built", "hour": "never built"}
    for name, text, reason, total in [
        ("steps/kept.sql", "from orders where amount > $least + 5", "step kept changed", 60),
        ("macros/m.sql", "create macro twice(x) as plus(x, x); create macro plus(a, b) as a", "macro plus changed", 30),
        ("forerun.toml", "params.least = 5", "param $least changed", 20),
        ("forerun.toml", "params.least = 5\nsources.orders.nulls = ['20']", "source orders changed", None),
    ]:
        assert folder.run() == {}
        folder.write(name, text)
        assert {o.name: o.reason for o in folder.project.status().outputs if o.stale} == {"total": reason}
        assert folder.run() == {"total": reason}
        assert folder.rows("total") == [(total,)]
    assert folder.toml("timezone = 'Asia/Tokyo'\nparams.least = 5").run()["hour"] == "the time zone changed"
    assert folder.rows("hour") == [(9,)]


def test_what_no_output_depends_on_rebuilds_nothing(folder):
    folder.steps(total=TOTAL).run()
    folder.steps(total=f"{TOTAL};\n").toml("threads = 1\nparams.unused = 1\nsteps.total.meta.owner = 'sales'")
    folder.write("macros/m.sql", "create macro unused() as 1")
    folder.write("data/other.csv", "a\n1\n")
    (folder.root / "data/orders.csv").touch()
    assert folder.run() == {}


@pytest.mark.parametrize("files", [1, 70], ids=["hashed", "listed"])
def test_added_replaced_and_removed_files_count_but_hidden_ones_do_not(folder, files):
    for number in range(files):
        folder.write(f"data/parts/{number}.csv", "n\n0\n")
    folder.steps(total="select sum(n) from parts").run()
    added = folder.write("data/parts/new.csv", "n\n1\n")
    for change, total in [(lambda: None, 1), (lambda: disguised_edit(added, b"1", b"2"), 2), (added.unlink, 0)]:
        change()
        assert folder.run() == {"total": "source parts changed"}
        assert folder.rows("total") == [(total,)]
    folder.write("data/parts/.hidden.csv", "n\n9\n")
    folder.write("data/parts/next.csv.tmp", "n\n9\n")
    assert folder.run() == {}


def test_a_file_that_a_step_reads_by_itself_is_found_from_the_project_and_watched(folder, tmp_path, monkeypatch):
    steps = {
        "called": "from read_csv('extra/n.csv')",
        "named": "from 'extra/n.csv'",
        "listed": "from read_csv(['extra/n.csv'], header = true)",
        "globbed": "from 'extra/*.csv'",
        "by_macro": "from numbers()",
        "by_param": "from read_csv($file)",
        "by_name": "from query_table('extra/n.csv')",
        "by_name_and_param": "from table_of($file)",
        "pivoted": "select #1 from (pivot 'extra/n.csv' on n > 0 using sum(n))",
    }
    folder.write("macros/m.sql", "create macro numbers() as table from read_csv('extra/n.csv');")
    folder.write("macros/n.sql", "create macro table_of(t) as table from query_table(t)")
    path = folder.steps(**steps).toml("params.file = 'extra/n.csv'").write("extra/n.csv", "n\n1\n")
    monkeypatch.chdir(folder.write("../extra/n.csv", "n\n99\n").parent.parent)
    folder.run()
    assert folder.run() == {}
    disguised_edit(path, b"1", b"2")
    assert folder.run().keys() == steps.keys()
    assert folder.sql(" UNION ".join(f"FROM {name}" for name in steps)) == [(2,)]
    assert os.getcwd() == str(tmp_path)


def test_depends_on_names_files_that_need_not_exist_yet(folder):
    folder.steps(total=TOTAL).run()
    assert folder.toml("steps.total.depends_on = ['rates/*.json']").run() == {"total": "files rates/*.json changed"}
    assert folder.run() == {}
    folder.write("rates/a.json", "{}")
    assert folder.run() == {"total": "files rates/*.json changed"}


def test_what_has_no_version_runs_every_time_with_all_that_reads_it(folder):
    steps = {
        "marked": "select 1",
        "drawn": "select random() as r",
        "by_macro": "select fresh()",
        "timed": "select current_timestamp",
        "sampled": "from orders using /* half */ sample 50%",
        "computed": "from read_csv('data/' || 'orders.csv')",
        "as_text": "from query('select random()')",
        "catalog": "select count(*) from duckdb_settings()",
    }
    folder.write("macros/m.sql", "create macro fresh() as uuid()")
    folder.steps(**steps, steady=TOTAL, reader="from drawn").toml("[steps]\nmarked.always = true\ndrawn.output = true")
    folder.run()
    before, again = folder.rows("drawn"), folder.run()
    assert again.keys() == {*steps, "reader"}
    assert again["reader"] == "step drawn runs every time: it calls random()"
    assert before != folder.rows("drawn") == folder.rows("reader")


def test_every_function_that_duckdb_calls_volatile_is_known():
    found = duckdb.connect().execute("SELECT function_name FROM duckdb_functions() WHERE stability = 'VOLATILE'")
    assert {name for (name,) in found.fetchall()} - VOLATILE - READS_TIME - READS_DATE == {"error"}


def test_the_clock_is_read_once_and_in_the_projects_zone(folder):
    sql = """select now() as a, current_timestamp as b, ago(interval 0 day) as c, localtimestamp as local,
        current_date as d, today() as e, age(timestamp '2000-01-01') as since, localtime as t"""
    folder.steps(one=sql, two=f"{sql} from orders limit 1").toml("timezone = 'Pacific/Kiritimati'").run()
    assert folder.rows("one") == folder.rows("two")
    ((a, b, c, local, d, e, _, t),) = folder.rows("one")
    assert a == b == c == datetime.fromisoformat(folder.project.status().outputs[0].built)
    assert local == a.astimezone(UTC).replace(tzinfo=None) + timedelta(hours=14)
    assert (d, e, t) == (local.date(), local.date(), local.time())
    assert folder.sql("SELECT timestamp '2000-01-01' + since = d FROM one") == [(True,)]
    assert folder.project.verify().ok


@pytest.mark.parametrize(
    ("value", "daily"),
    [("current_date", True), ("today()", True), ("age(date '2000-01-01')", True), ("age(null, null)", False)],
)
def test_the_date_changes_at_the_projects_midnight(folder, value, daily):
    project = Definition(folder.steps(day=f"select {value}").toml("timezone = 'Asia/Tokyo'").root)
    (workflow,) = workflows_of(project, {}, {})
    runs = [Inputs(project, datetime(2024, 5, 1, hour, tzinfo=UTC)) for hour in (1, 14, 15)]
    morning, evening, after_midnight = (inputs.recipe(workflow, "day") for inputs in runs)
    assert morning == evening
    assert (evening != after_midnight) == daily
    assert not runs[0].unversioned(workflow, "day")


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("DROP TABLE copy", "its table is gone"),
        ("UPDATE copy SET amount = 6 WHERE id = 3", "its table was changed by another program"),
        ("ALTER TABLE copy RENAME amount TO total", "its table was changed by another program"),
    ],
)
def test_a_table_that_another_program_changed_is_rebuilt(folder, statement, reason):
    folder.steps(copy="from orders", total=TOTAL).run()
    before = folder.contents("copy")
    folder.sql(statement)
    assert [output.reason for output in folder.project.status().outputs if output.stale] == [reason]
    assert folder.run() == {"copy": reason}
    assert folder.contents("copy") == before


def test_deleting_the_caches_loses_nothing_and_deleting_the_warehouse_rebuilds(folder):
    folder.steps(total=TOTAL).toml("steps.total.to = 'out/total.csv'").run()
    shutil.rmtree(folder.root / ".forerun")
    assert folder.run() == {}
    for path in (folder.root / ".forerun").rglob("*"):
        if path.is_file() and path.suffix != ".lock":
            path.write_bytes(b"not what was written here" * 50)
    assert folder.run() == {}
    folder.warehouse.unlink()
    folder.write("data/orders.csv", "amount\n1\n")
    assert folder.run() == {"total": "never built"}
    assert folder.rows("total") == [(1,)]


def test_a_deleted_or_edited_file_of_an_output_is_written_again(folder):
    folder.steps(total=f"select ({TOTAL}) as n").toml("steps.total.to = 'out/total.csv'").run()
    path = folder.root / "out/total.csv"
    for change, reason in [(path.unlink, "is missing"), (lambda: disguised_edit(path, b"35", b"36"), "was changed")]:
        assert folder.run() == {}
        change()
        assert folder.run() == {"total": f"out/total.csv {reason}"}
        assert path.read_text() == "n\n35\n"


class Rewriter(Progress):
    """Another program, which rewrites the source whenever a fragment starts."""

    def __init__(self, folder, amounts):
        self.folder, self.amounts = folder, iter(amounts)

    def started(self, label):
        if amount := next(self.amounts, None):
            self.folder.write("data/orders.csv", f"amount\n{amount}\n")


def test_a_file_that_changes_during_the_run_is_read_again(folder):
    assert not run(folder.steps(total=TOTAL).root, Options(), Rewriter(folder, [7])).errors
    assert folder.rows("total") == [(7,)]
    assert folder.run() == {}


def test_a_file_that_keeps_changing_fails_only_its_readers(folder):
    folder.steps(total=TOTAL, one="select 1").toml("[workflows]\na.outputs = ['total']\nb.outputs = ['one']")
    (problem,) = run(folder.root, Options(), Rewriter(folder, range(1, 99))).errors
    assert (problem.message, problem.path) == ("a file keeps changing as it is read", "data/orders.csv")
    assert folder.tables() == {"b.one"}
