"""Each mistake gets its cause, its place and the right exit status, and leaves the outputs as they were."""

import pytest

import forerun as fr

TOTAL = "select sum(amount) from orders"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"steps/bad.sql": "select 'é',\n  from from"}, "syntax error*steps/bad.sql:2:8"),
        ({"steps/bad.sql": "from ordrs"}, 'no source or step named "ordrs"*bad.sql:1:6*did you mean "orders"'),
        ({"steps/bad.sql": "from bad"}, "cycle: bad → bad"),
        ({"steps/a.sql": "from b", "steps/b.sql": "from a"}, "cycle: *steps/*.sql:1:6"),
        ({"steps/more/TOTAL.sql": "select 1"}, 'two things are named "TOTAL"*steps/total.sql'),
        ({"steps/orders.sql": "select 1"}, 'two things are named "orders"*data/orders.csv'),
        ({"data/orders.jsonl": "{}"}, 'two things are named "orders"'),
        ({"steps/bad.sql": "drop table orders"}, "not a SELECT*bad.sql:1:1"),
        ({"steps/bad.sql": "select $size"}, "no value for the param $size*bad.sql:1:8*--param size="),
        ({"steps/bad.sql": "select nope(1)"}, "nope does not exist*bad.sql:1:8"),
        ({"steps/bad.sql": "pivot orders on regoin"}, 'no column named "regoin"*bad.sql'),
        ({"steps/bad.sql": "select sum(net) as net from orders"}, 'no column named "net"*bad.sql:1:12*orders has'),
        ({"steps/bad.sql": "from 'gone.csv'"}, "gone.csv*bad.sql"),
        ({"steps/bad.sql": "from previous.orders"}, "previous.orders*bad.sql:1:6*orders is a source"),
        ({"steps/bad.sql": "select 1".encode("utf-16")}, "not UTF-8*bad.sql"),
        ({"steps/bad.py": "def f(:"}, "importing steps/bad.py failed*bad.py:1:7"),
        ({"macros/m.sql": "create table t (a int)"}, "only CREATE MACRO*m.sql:1:1"),
        (
            {"macros/m.sql": "create macro a() as b(); create macro b() as a()", "steps/x.sql": "select a()"},
            "call each",
        ),
        ({"forerun.toml": "sources.orders.path = 'data/gone.csv'"}, "does not exist*data/gone.csv"),
        ({"data/orders.csv": ""}, "empty file*data/orders.csv"),
        ({"data/p.parquet": "PAR1 cut short", "steps/x.sql": "from p"}, "data/p.parquet"),
        ({"data/z.xlsx": "no workbook", "steps/x.sql": "from z"}, "cannot read this workbook*data/z.xlsx"),
        ({"steps/paid_sales.sql": "from sales"}, 'no source or step named "sales"*there are: orders, total*data/'),
        ({"forerun.toml": "threads\u00a0= 1"}, "invalid TOML*forerun.toml:1:8*no-break space"),
        ({"forerun.toml": "steps.total.to = ''"}, 'cannot tell the format of ""*forerun.toml:1'),
        ({"forerun.toml": "memory_limit = '1KB'"}, "refuses a setting*forerun.toml"),
        ({"forerun.toml": "timezone = 'localtime'"}, "localtime*forerun.toml"),
    ],
)
def test_an_invalid_project_is_refused_by_run_and_check(folder, files, message):
    folder.steps(total=TOTAL).run()
    for name, contents in {"steps/total.sql": "select 0 from orders", **files}.items():
        folder.write(name, contents)
    for command in ("run", "check"):
        rest = folder.refusal(command=command)
        for part in message.split("*"):
            assert part in rest
            rest = rest.partition(part)[2]
    assert (folder.tables(), folder.rows("total")) == ({"main.total"}, [(35,)])


@pytest.mark.parametrize("files", [{"steps/middle.sql": "select nope from more"}, {"data/more/a.csv": b"\xff\xfe"}])
def test_only_the_outputs_that_a_mistake_reaches_are_called_failed(folder, files):
    folder.steps(total=TOTAL, middle="from more", last="from middle").write("data/more/a.csv", "n\n1\n")
    for name, contents in files.items():
        folder.write(name, contents)
    outputs = folder.json("run", status=2)["outputs"]
    assert {output["name"]: output["how"] for output in outputs} == {"total": "skipped", "last": "failed"}


def test_an_unknown_column_is_shown_in_its_line_and_changes_no_output(folder):
    folder.steps(total=TOTAL).run()
    folder.steps(total="select 0", peaks="select *\nfrom orders\nwhere regoin = 'x'")
    assert folder.cli("run", status=2).stderr.splitlines() == [
        'error: no column named "regoin"',
        "  steps/peaks.sql:3:7",
        "  3 | where regoin = 'x'",
        "    |       ^^^^^^",
        '  did you mean "region"?',
        "  orders has: id, region, amount",
    ]
    assert folder.rows("total") == [(35,)]
    with pytest.raises(fr.ProjectError, match="regoin"):
        folder.run()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--workflow", "mian"], 'did you mean "main"'),
        (["--select", "totl"], 'did you mean "total"'),
        (["--param", "x"], "has no value"),
        (["--param", "x=1"], "no step reads the param $x"),
        (["--incremental", "--full"], "exclude each other"),
    ],
)
def test_an_invalid_call_is_refused(folder, arguments, message):
    assert message in folder.steps(total=TOTAL).refusal(*arguments)


def test_a_wrong_name_is_refused_also_where_it_would_change_nothing(folder):
    folder.steps(total=TOTAL).run()
    assert 'no rule named "nope"' in folder.refusal("--disable", "nope")
    assert "the param $x" in folder.refusal("--column", "orders.id", "--param", "x=1", command="lineage")


def test_a_readers_error_shows_the_line_and_nothing_of_duckdbs_wrapping(folder):
    folder.steps(total=TOTAL).write("data/orders.csv", "id,amount\n1,2\n3,4,5\n6,7\n")
    assert folder.refusal().splitlines()[1:3] == ["  data/orders.csv:3", "  3 | 3,4,5"]
    folder.steps(total="from cut").write("data/cut.parquet", "PAR1 cut")
    assert folder.refusal().startswith("cannot read this Parquet file: File '")


def test_an_error_in_a_fused_step_names_that_step_and_publishes_nothing(folder):
    folder.steps(parsed="select id,\n  region::int as code from orders", total="select sum(code) from parsed")
    report = folder.steps(fine="select 1").json("run", status=1)
    (problem,) = report["errors"]
    assert problem["message"].startswith("step parsed failed: Could not convert string 'north'")
    assert (problem["path"], problem["line"]) == ("steps/parsed.sql", 2)
    assert {output["name"]: output["how"] for output in report["outputs"]} == {"total": "failed", "fine": "skipped"}
    assert (report["fallbacks"], folder.tables()) == ([], set())


@pytest.mark.parametrize(
    ("sql", "settings", "status"),
    [
        ("select error('no')", "", 1),
        ("select nope from orders", "", 2),
        ("select $nope", "", 2),
        ("from gone", "sources.gone.path = 'gone.csv'", 2),
        ("select 1", "steps.bad.to = 'forerun.toml/bad.csv'", 1),
    ],
)
def test_a_failed_workflow_does_not_hold_back_another(folder, sql, settings, status):
    folder.steps(total=TOTAL, bad=sql)
    folder.toml(f"{settings}\n[workflows]\na.outputs = ['total', 'bad']\nb.outputs = ['total']").refusal(status=status)
    assert folder.tables() == {"b.total"}


def test_damage_within_a_parquet_file_names_the_file(folder):
    path = folder.root / "data/p.parquet"
    folder.sql(f"COPY (SELECT md5(i::VARCHAR) AS h FROM range(5000) t(i)) TO '{path}'")
    data = path.read_bytes()
    path.write_bytes(data[:4] + b"\xff" * 200 + data[204:])
    assert "is damaged\n  data/p.parquet" in folder.steps(longest="select max(reverse(h)) from p").refusal(status=1)


def test_too_little_memory_names_the_setting(folder):
    folder.steps(all="select len(list(i::varchar)) from range(2000000) t(i)").toml("memory_limit = '5MB'")
    result = folder.cli("run", "--json", status=1)
    assert "raise memory_limit" in result.stderr


@pytest.mark.parametrize("sql", ["select sum(amount) from orders", "from orders where amount > 5"])
def test_a_stray_word_among_numbers_is_hinted_at(folder, sql):
    folder.steps(total=sql).write("data/orders.csv", "id,amount\n1,2\n3,n/a\n")
    assert "amount is text. In a source, one value such as NA" in folder.refusal()
    assert "data/orders.csv:3" in folder.toml('sources.orders.columns = { amount = "int" }').refusal()
