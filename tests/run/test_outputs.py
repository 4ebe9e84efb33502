"""Which steps are stored, where, and what a call may narrow or change."""

import gzip
import json

import duckdb
import pytest

import forerun as fr

CHAIN = {"kept": "from orders where amount > 5", "total": "select sum(amount) as n from kept", "other": "select 1"}


def test_the_outputs_are_the_leaves_and_the_marked_steps(folder):
    folder.steps(**CHAIN, scratch="from kept").toml("steps.scratch.output = false").run()
    assert folder.tables() == {"main.total", "main.other"}
    assert folder.toml("[steps]\nscratch.output = false\nkept.output = true").run() == {"kept": "never built"}


def test_an_output_that_gains_a_reader_stays_until_it_is_unmarked_and_pruned(folder):
    folder.steps(kept=CHAIN["kept"]).run()
    assert folder.steps(total=CHAIN["total"]).run() == {"total": "never built"}
    folder.write("data/orders.csv", "amount\n9\n")
    assert folder.run().keys() == {"kept", "total"}
    folder.sql("CREATE TABLE mine AS SELECT 1")
    assert folder.toml("steps.kept.output = false").run() == {}
    assert folder.json("status")["orphans"] == ["main.kept"]
    assert folder.json("prune") == {"dropped": ["main.kept"]}
    assert folder.tables() == {"main.total", "main.mine"}
    assert folder.cli("prune").stdout == "nothing to drop\n"


@pytest.mark.parametrize(
    ("pattern", "built"),
    [
        ("TOTAL", {"total"}),
        ("+total", {"kept", "total"}),
        ("orders+", {"kept", "total"}),
        ("kept, other", {"kept", "other"}),
        ("*t*r", {"other"}),
        ("meta.owner=head office", {"kept"}),
    ],
)
def test_select_builds_only_what_it_names(folder, pattern, built):
    folder.steps(**CHAIN).toml("[steps.kept]\noutput = true\nmeta.owner = 'head office'")
    assert folder.run(select=pattern).keys() == built


def test_a_stale_output_that_is_not_selected_is_not_read(folder):
    folder.steps(**CHAIN).toml("steps.kept.output = true").run()
    folder.write("data/orders.csv", "amount\n9\n")
    folder.run(select="total")
    assert (folder.rows("total"), len(folder.rows("kept"))) == ([(9,)], 2)
    assert folder.run().keys() == {"kept"}


def test_each_workflow_has_its_own_schema_params_and_file(folder):
    folder.steps(total="select sum(amount) as n from orders where region in $regions").toml(
        """params.regions = ['north']
        steps.total.to = 'out/{workflow}.csv'
        workflows.north.outputs = ['total']
        workflows.temp = { outputs = ['total'], params.regions = ['south'] }"""
    )
    assert folder.run(workflow="North").keys() == {"north.total"}
    assert folder.run().keys() == {"temp.total"}
    assert [folder.rows(f"warehouse.{name}.total") for name in ("north", "temp")] == [[(15,)], [(20,)]]
    folder.cli("run", "--workflow", "temp", "--param", "regions=north,south")
    assert (folder.root / "out/temp.csv").read_text() == "n\n35\n"
    assert folder.run() == {"temp.total": "param $regions changed"}


def test_a_trial_warehouse_leaves_the_real_one_and_the_files_alone(folder, tmp_path):
    folder.steps(total="select $n as n").toml("params.n = 1\nsteps.total.to = 'total.csv'").run()
    folder.cli("run", "--warehouse", str(trial := tmp_path / "new" / "trial.duckdb"), "--param", "n=2")
    with duckdb.connect(trial) as connection:
        assert connection.execute("FROM total").fetchall() == [(2,)]
    assert (folder.run(), folder.rows("total"), (folder.root / "total.csv").read_text()) == ({}, [(1,)], "n\n1\n")


def test_full_as_written_and_disable_give_the_same_rows(folder):
    rewrites = folder.steps(kept=CHAIN["kept"], total=f"{CHAIN['total']} where id > 1").project.run().rewrites
    assert rewrites
    assert folder.json("run", "--full", "--as-written")["rewrites"] == []
    report = folder.json("run", "--full", "--disable", rewrites[0].rule)
    assert rewrites[0].rule not in [use["rule"] for use in report["rewrites"]]
    assert report["outputs"][0]["reason"] == "--full was given"
    assert folder.rows("total") == [(20,)]
    assert 'no rule named "nothing"' in folder.refusal("--full", "--disable", "nothing")


def test_a_table_or_file_of_someone_else_is_not_replaced(folder):
    folder.sql("CREATE TABLE total AS SELECT 'mine'")
    assert "main.total that forerun did not make" in folder.steps(total="select 1 as n").refusal()
    assert folder.rows("total") == [("mine",)]
    folder.sql("DROP TABLE total")
    path = folder.toml("steps.total.to = 'total.csv'").write("total.csv", "mine")
    assert "forerun did not write this file" in folder.refusal(status=1)
    assert (path.read_text(), folder.tables(), list(folder.root.glob(".forerun-*"))) == ("mine", set(), [])


def test_a_file_that_an_output_went_to_before_may_be_replaced(folder):
    for number, name in enumerate("aba"):
        folder.steps(total=f"select {number} as n").toml(f"steps.total.to = '{name}.csv'").run()
    assert (folder.root / "a.csv").read_text() == "n\n2\n"


def test_files_keep_the_stored_order_and_exact_sums(folder):
    sql = "select i, sum(9007199254740993 + i) as n from range(130000) t(i) group by i order by i desc"
    endings = {"a": "parquet", "b": "csv", "c": "jsonl", "d": "tsv.gz"}
    folder.steps(**dict.fromkeys(endings, sql))
    folder.toml("".join(f"steps.{name}.to = 'out/{name}.{ending}'\n" for name, ending in endings.items())).run()
    expected = [(i, 9007199254740993 + i) for i in reversed(range(130000))]
    assert folder.sql("FROM a") == expected
    for path in (folder.root / "out").iterdir():
        assert folder.sql(f"SELECT i, n::BIGINT FROM '{path}'") == expected
    assert gzip.decompress((folder.root / "out/d.tsv.gz").read_bytes()).startswith(b"i\tn\n")


def test_a_parquet_file_keeps_intervals_and_offsets_whole(folder):
    sql = "select to_microseconds(1000123), [interval '-1 day'], '10:00:00+02'::timetz"
    folder.steps(spans=sql).toml("steps.spans.to = 'out/spans.parquet'").run()
    assert folder.sql(f"FROM '{folder.root}/out/spans.parquet'") == [("00:00:01.000123", ["-1 day"], "10:00:00+02")]


def test_a_change_log_gives_the_latest_row_of_each_key(folder):
    folder.write("data/log/1.csv", "id,version,op,n\n1,1,I,10\n2,1,I,20\n3,1,I,30\n")
    folder.write("data/log/2.csv", "id,version,op,n\n1,2,U,11\n1,2,U,11\n2,2,D,\n3,0,D,\n4,1,,40\n")
    folder.toml("[sources.log]\nkey = ['id']\norder_by = 'version'\ndeleted = \"op = 'D'\"")
    folder.steps(latest="select id, n from log where n != 12").run()
    assert folder.rows("latest") == [(1, 11), (3, 30), (4, 40)]
    folder.write("data/log/3.csv", "id,version,op,n\n1,2,U,12\n")
    assert 'two different rows of source "log" have the same version for the key 1' in folder.refusal(status=1)


@pytest.mark.parametrize("name", ['it\'s "odd"; --', "a.b [1]*", "select", "Ünï çödé+", "report.json", "memory"])
def test_odd_names_stay_text(folder, name):
    def quoted(text):
        return '"' + text.replace('"', '""') + '"'

    folder.root = folder.root.rename(folder.root.with_name(name))
    folder.warehouse, folder.project, key = folder.root / "warehouse.duckdb", fr.Project(folder.root), json.dumps(name)
    folder.write(f"data/x{name}.csv", "n\n1\n")
    folder.steps(**{name: f"select n, ${quoted(name)} as {quoted(name)} from {quoted('X' + name)}"})
    folder.steps(reader=f"from {quoted(name)}").toml(
        f"params.{key} = {key}\nsteps.{key}.to = {json.dumps(f'out/{name}.csv')}\n"
        f"workflows.{key}.outputs = [{key}, 'READER']"
    )
    assert folder.run(workflow=name, select=name).keys() == {f"{name}.{name}"}
    assert folder.run().keys() == {f"{name}.reader"}
    assert folder.rows(f"{quoted(name)}.reader" if name != "memory" else "warehouse.memory.reader") == [(1, name)]
    assert folder.project.table(name).to_list() == [(1, name)]
    assert folder.project.verify().ok
    assert [path.name for path in (folder.root / "out").iterdir()] == [f"{name}.csv"]


def test_a_sort_with_too_little_memory_for_its_threads_runs_on_fewer(folder):
    rows = "select range as id, md5(range::text) as note from range(1000000)"
    folder.sql(f"COPY ({rows}) TO '{folder.root}/data/notes.parquet' (ROW_GROUP_SIZE 30000)")
    folder.steps(sorted="from notes order by note").toml("memory_limit = '50MB'\nthreads = 16").run()
    assert folder.sql("SELECT count(*), min(note) = min(note) FILTER (rowid = 0) FROM sorted") == [(1000000, True)]


@pytest.mark.parametrize(("settings", "threads"), [("", 1), ("threads = 3", 3)])
def test_unless_they_are_set_the_threads_follow_the_memory_limit(folder, settings, threads):
    folder.steps(used="select current_setting('threads')").toml(f"memory_limit = '300MB'\n{settings}").run()
    assert folder.rows("used") == [(threads,)]


def test_a_sort_and_a_join_larger_than_memory_spill(folder):
    rows = "select i, repeat(i::varchar, 16) as pad from range(600000) t(i)"
    folder.steps(wide=rows, sorted="select a.i, b.pad from wide a join wide b using (pad) order by pad desc")
    folder.toml("memory_limit = '100MB'\nthreads = 1").run()
    assert folder.sql("SELECT pad FROM sorted LIMIT 1") == [("99999" * 16,)]
    assert folder.sql("SELECT count(*), min(i) FILTER (rowid = 599999) FROM sorted") == [(600000, 0)]
    assert list((folder.root / ".forerun/spill").iterdir()) == []
