import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
from click.testing import CliRunner

from forerun.cli import main

STEPS = {"kept": "select id, amount * 2 as twice from orders", "total": "select sum(twice) as n from kept"}


def test_init_makes_a_project_that_runs_and_replaces_nothing(folder):
    assert "already holds a project" in folder.refusal(command="init")
    folder.root = folder.root / "new one"
    assert "steps/revenue.sql" in folder.json("init")["files"]
    assert "main.revenue  full  5 rows  never built" in folder.cli("run").stdout
    assert (folder.root / "out/revenue.csv").read_text().splitlines()[1] == "2025-03-01,DE,1,75.5"


def test_a_folder_without_a_project_is_refused(folder):
    root = folder.steps(**STEPS).root
    messages = {"data": "holds no project", "steps": "did you mean the folder", "nothing": "no such folder"}
    for path, message in {**messages, "steps/kept.sql": "this is a file"}.items():
        folder.root = root / path
        assert message in folder.refusal()


@pytest.mark.parametrize("command", ["run", "operators", "serve"])
def test_a_name_in_place_of_the_folder_is_explained(folder, command, monkeypatch):
    monkeypatch.chdir(folder.steps(**STEPS).root)
    result = CliRunner().invoke(main, [command, "total"])
    assert (result.exit_code, "first argument is the project's folder" in result.stderr) == (2, True)


def test_run_reports_each_output_and_gives_plain_progress_lines(folder):
    result = folder.steps(**STEPS).cli("run", "--json")
    report = json.loads(result.stdout)
    assert report["outputs"] == [
        {"workflow": "main", "name": "total", "rows": 1, "how": "full", "reason": "never built"}
    ]
    assert (report["fallbacks"], report["seconds"] > 0) == ([], True)
    assert result.stderr.startswith("built main.total: 1 row in ")


def test_a_terminal_gets_a_live_display_that_ends_with_the_cursor_shown(folder):
    screen, terminal = pty.openpty()
    call = [sys.executable, "-m", "forerun", "run", folder.steps(**STEPS).root]
    shown = b""
    with subprocess.Popen(call, stdout=terminal, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(terminal)
        with suppress(OSError), open(screen, "rb", buffering=0) as stream:
            while piece := stream.read(4096):
                shown += piece
    during, _, after = shown.decode().rpartition("\x1b[?25h")
    assert (process.returncode, "1/1" in during, "main.total  full" in after) == (0, True, True)


def test_a_run_with_nothing_to_do_loads_no_engine(folder):
    folder.steps(**STEPS).toml("steps.total.to = 'total.csv'").run()
    output, imports = folder.process("run", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).communicate()
    assert "1 unchanged" in output
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "click" in loaded
    assert loaded.isdisjoint({"duckdb", "rich", "numpy", "pyarrow", "pandas", "psutil"})


def test_the_work_of_a_run_with_nothing_to_do_grows_with_the_steps_alone(folder):
    def calls(steps):
        folder.steps(**{f"s{n}": "from orders" for n in range(steps)})
        folder.run(as_written=True)
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            assert folder.run() == {}
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(20) * 4 > calls(80)


def test_status_lists_the_outputs_and_the_last_runs(folder):
    assert folder.steps(**STEPS).cli("status").stdout == "main.total  stale    never built\n"
    assert not folder.warehouse.exists()
    folder.run()
    folder.run()
    assert [run["summary"] for run in folder.json("status")["runs"]] == ["1 unchanged", "1 full"]
    assert folder.cli("status").stdout.startswith("main.total  up to date  1 row\n")
    folder.write("data/orders.csv", "")
    assert "empty file" in folder.json("status")["outputs"][0]["reason"]


def test_check_binds_every_step_and_macro_and_writes_no_warehouse(folder):
    assert folder.steps(**STEPS).cli("check").stdout == "ok: 1 source, 2 steps, 1 output\n"
    assert not folder.warehouse.exists()
    folder.write("macros/m.sql", "create macro unused(x) as nope(x)")
    assert "macros/m.sql" in folder.refusal(command="check")


def test_query_shows_any_source_or_step_as_it_now_stands(folder):
    def rows(sql, *arguments):
        return folder.json("query", "--sql", sql, *arguments)["rows"]

    assert folder.steps(**STEPS).cli("query", "--sql", "from total").stdout == " n\n--\n70\n(1 row)\n"
    folder.run()
    folder.write("data/orders.csv", "id,amount\n1,1\n2,2\n")
    assert rows("from total") == rows("from main.total") == [[6]]
    assert rows("from kept join orders using (id) order by id desc", "--limit", "1") == [[2, 4, 2]]
    assert rows("pivot (from kept where id > $n) on id using sum(twice)", "--param", "n=1") == [[4]]
    assert rows("select count(*) from 'data/orders.csv'") == [[2]]
    assert rows("select column_name from (describe kept)") == [["id"], ["twice"]]
    assert folder.json("query", "--sql", "from total t(renamed)")["columns"] == ["renamed"]
    assert rows("show tables;") == [["orders", "source"], ["kept", "step"], ["total", "step"]]
    assert folder.rows("total") == [(70,)]


def test_query_refuses_a_param_that_nothing_reads(folder):
    folder.steps(later="from orders where id > $least").toml("params.least = 1")
    assert 'did you mean "least"' in folder.refusal("--sql", "from later", "-p", "laest=2", command="query")


def test_query_reads_the_tables_of_workflows_and_asks_which_params_to_use(folder):
    folder.steps(value="select $n as n").toml("[workflows]\na.params.n = 1\nb.params.n = 2").run()
    assert folder.json("query", "--sql", "from a.value x, B.value y, orders select x.n, y.n")["rows"] == [[1, 2]] * 3
    assert folder.json("query", "--sql", "from value", "--workflow", "b")["rows"] == [[2]]
    assert "choose one with --workflow" in folder.refusal("--sql", "from value", command="query")


def test_query_loses_no_value_on_the_way_out(folder):
    sql = "select 'nan'::double, [1.5::double, 'inf'], 1.10, 2 ** 0, 'a'::blob, date '2024-01-02', {a: null}, chr(27)"
    assert folder.json("query", "--sql", sql)["rows"] == [
        ["nan", [1.5, "inf"], 1.1, 1.0, "a", "2024-01-02", {"a": None}, "\x1b"]
    ]
    assert folder.cli("query", "--sql", sql).stdout.splitlines()[2].split()[-3:] == ["{'a':", "NULL}", "\\x1b"]


@pytest.mark.parametrize(
    ("sql", "status", "message"),
    [
        ("select amont from orders", 2, 'did you mean "amount"'),
        ("from ordrs", 2, 'did you mean "orders"'),
        ("delete from orders", 2, "the query is not a SELECT"),
        ("select region::int from orders", 1, "the query failed: Could not convert"),
    ],
)
def test_a_wrong_query_is_refused(folder, sql, status, message):
    assert message in folder.refusal("--sql", sql, command="query", status=status)


def test_verify_shows_the_rows_that_differ(folder):
    folder.steps(kept=STEPS["kept"], drawn="select random()").run()
    assert [output["verdict"] for output in folder.json("verify")["outputs"]] == ["not compared", "equal"]
    folder.sql("UPDATE kept SET twice = 0 WHERE id = 2; INSERT INTO kept VALUES (1, 20)")
    found = folder.json("verify", status=1)["outputs"][1]
    assert (found["missing"], found["extra"]) == (1, 2)
    assert sorted(found["examples"]["rows"]) == [["extra", 1, 20], ["extra", 2, 0], ["missing", 2, 40]]
    assert "main.kept: differs, 1 row missing and 2 extra" in folder.cli("verify", status=1).stdout


@pytest.mark.parametrize(
    ("change", "equal"),
    [
        ("x = x * (1 + 1e-13) WHERE y = 1", True),
        ("nested = {xs: [nested.xs[1] * (1 + 1e-13)], m: map {'k': x * (1 + 1e-13)}}", True),
        ("x = x * (1 + 1e-6)", False),
        ("nested = {xs: [0.31], m: nested.m}", False),
        ("x = NULL", False),
        ("word = 'A'", False),
        ("exact = exact + 0.000000000001", False),
    ],
)
def test_verify_forgives_the_rounding_of_floats_and_nothing_else(folder, change, equal):
    folder.steps(
        t="""select 0.3::double as x, y::double as y, {xs: [x], m: map {'k': x}} as nested,
        'a' collate nocase as word, 1::decimal(20, 12) as exact from range(1, 3) r(y)"""
    ).run()
    folder.sql(f"UPDATE t SET {change}")
    assert folder.project.verify().ok == equal


def test_lineage_follows_a_column_both_ways(folder):
    assert folder.steps(**STEPS).cli("lineage", "--column", "KEPT.twice").stdout.splitlines() == [
        "kept.twice comes from:",
        "  orders.amount",
        "kept.twice goes to:",
        "  total.n",
    ]
    assert folder.json("lineage", "--column", "orders.region")["downstream"] == []
    assert 'did you mean "kept.twice"' in folder.refusal("--column", "kept.twise", command="lineage")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ex", ["explain", "export"]),
        ("run --as", ["--as-written"]),
        ("run FOLDER --select k", ["kept"]),
        ("status FOLDER -w n", ["north"]),
        ("run FOLDER --full -p l", ["least"]),
        ("run FOLDER --engine d", ["duckdb"]),
        ("explain --disable fuse_filters", ["fuse_filters"]),
        ("run FOLDER/nothing -s k", []),
    ],
)
def test_a_shell_is_offered_commands_options_and_the_projects_names(folder, typed, offered):
    folder.steps(**STEPS).toml("workflows.north.params.least = 1")
    words = f"forerun {typed}".replace("FOLDER", str(folder.root))
    asking = {"_FORERUN_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(len(typed.split()))}
    answer = CliRunner().invoke(main, prog_name="forerun", env=asking).stdout
    assert answer.split() == [f"plain,{name}" for name in offered]
