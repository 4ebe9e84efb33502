import json
import shutil

import pytest
from conftest import Folder

SETTINGS = """
timezone = "Europe/Rome"

[params]
since = 2015-06-01
least = 5.0
most = inf
pattern = "o"

[sources.orders]
columns = { amount = "decimal(9, 2)" }

[steps.clean]
checks = [{ holds = "amount > 5", on_fail = "mend", set = { amount = "6" } }]
meta = { owner = "finance", "$toml" = "mine" }

[steps.found]
operator = "grep"
inputs = ["taxed"]
args = { pattern = "$pattern", columns = ["region"] }

[steps.history]
initial = "from found limit 0"

[workflows.night]
outputs = ["found", "history"]
schedule = "0 2 * * *"
deadline = "4h"

[workflows.day]
outputs = ["dated"]
params = { least = 10.0 }
"""
PYTHON = """
import forerun as fr

@fr.function
def fee(amount: float) -> float:
    from rates import FEE
    return amount + FEE

@fr.step
def taxed(clean: fr.Table) -> fr.Table:
    return clean.select("id", "region", gross="fee(with_tax(amount))")
"""


@pytest.fixture
def shop(folder):
    folder.toml(SETTINGS).steps(history="from previous.history union all from found")
    folder.write("steps/core/clean.sql", b"\xef\xbb\xbf-- caf\xc3\xa9\r\nfrom orders\r\n")
    folder.write("steps/dated.sql", "select $since d, $least l, id from orders where amount between $least and $most")
    folder.write("macros/tax.sql", "create macro with_tax(a) as a * 1.2;")
    folder.write("steps/taxes.py", PYTHON)
    folder.write("rates.py", "FEE = 2")
    return folder


@pytest.fixture
def other(tmp_path):
    return Folder(tmp_path / "other")


def imported(folder, tree, status=0):
    (file := folder.root.with_name("tree.json")).write_text(tree if isinstance(tree, str) else json.dumps(tree))
    return (
        folder.refusal("--from", str(file), command="import") if status else folder.json("import", "--from", str(file))
    )


def code_of(folder):
    files = (path for path in folder.root.rglob("*") if path.is_file() and ".forerun" not in path.parts)
    return {str(path.relative_to(folder.root)): path.read_bytes() for path in files}


def test_a_round_trip_gives_the_same_code_settings_and_results(shop, other):
    tree = shop.cli("export").stdout
    imported(other, tree)
    assert code_of(other) | {"forerun.toml": b""} == code_of(shop) | {"forerun.toml": b""}
    assert json.loads(other.cli("export").stdout) == json.loads(tree)
    assert imported(other, tree)["files"] == []
    assert shop.run() == other.run()
    for table in ("night.found", "night.history", "day.dated"):
        assert other.contents(table) == shop.contents(table) and other.rows(table)
    tree = json.loads(tree)
    assert {"from": "clean", "to": "taxed"} in tree["edges"]
    assert {"gross": {"type": "DOUBLE"}} in tree["vertices"]["found"]["constraints"]["input1"]["data_info"][
        "attributes"
    ]


def test_one_workflow_imports_into_a_new_folder_and_runs_once_its_data_is_there(shop, other):
    shutil.rmtree(other.root)
    assert imported(other, shop.cli("export", "--workflow", "day").stdout)["missing"] == {"orders": "data/orders.csv"}
    assert not (other.root / "steps/history.sql").exists()
    shutil.copytree(shop.root / "data", other.root / "data")
    assert other.run().keys() == {"day.dated"}


def test_an_output_that_has_gained_a_reader_stays_one(folder, other):
    folder.steps(a="from orders").run()
    imported(other, folder.steps(b="from a").cli("export").stdout)
    assert other.run().keys() == {"a", "b"}


def test_no_secret_is_exported(folder):
    folder.steps(a="from orders").toml(
        """
        on_failure = "notify hunter2"
        params = { api_key = "hunter2", k = 1 }
        [engines.shop]
        type = "postgres"
        url = "dbname=shop password='my hunter2'"
        options = { "ssl.key" = "hunter2", sslmode = "${MODE}" }
        [engines.lake]
        type = "postgres"
        url = "postgresql://me:hunter2@/lake"
        [steps.a.meta]
        login = { password = "hunter2" }
        """
    )
    result = folder.cli("export")
    assert "hunter2" not in result.output
    assert json.loads(result.stdout)["settings"]["engines"]["shop"] == {
        "type": "postgres",
        "url": "${SHOP_URL}",
        "options": {"ssl.key": "${SHOP_SSL_KEY}", "sslmode": "${MODE}"},
    }
    assert result.stderr.count("note:") == 6
    folder.write("operators/mine.py", "\nURL = 'postgresql://me:hunter2@/lake'")
    assert (refusal := folder.refusal(command="export")).startswith("this line holds a password\n  operators/mine.py:2")
    assert "hunter2" not in refusal
    folder.write("operators/mine.py", "API_TOKEN = 'hunter2'")
    assert folder.refusal(command="export").startswith("this line holds a password")


def processor(algorithm, inputs=("input",)):
    return {"constraints": {**{each: {} for each in inputs}, "op_specification": {"algorithm": algorithm}}}


def data(**types):
    return {"constraints": {"data_info": {"attributes": [{name: {"type": type}} for name, type in types.items()]}}}


def test_a_tree_of_basic_processors_becomes_steps(folder):
    folder.write("data/bosses.csv", "region,boss\nnorth,Ann\nsouth,Bo\n")
    vertices = [
        {"orders": data(id="Integer", region="Varchar(15)", amount="(Integer, Integer)")},
        {"SELECT": processor({"select": {"select_condition": ["lb < input.amount <= 20", "id != 9"]}})},
        {"bosses": data(region="Varchar", boss="Varchar")},
        {"JOIN": processor({"join": {"join_condition": "region"}}, ["input1", "input2"]) | {"owner": "me"}},
        {"CALC": processor({"calc": [{"calc_attr": "amount", "calc_expression": "amount * 2"}]})},
        {"MOVE": processor({"convert": [{"from": "a", "to": "b"}]})},
        {"my-grep": processor({"grep": {"pattern": "Ann|Bo"}})},
        {"SORT": processor({"sort": {"sortingOrder": ["amount desc"]}})},
    ]
    assert len(imported(folder, {"vertices": vertices, "settings": {"params": {"lb": 5}}})["notes"]) == 1
    folder.run(select="meta.owner=me+")
    assert folder.sql("FROM sort") == [(2, "south", "Bo", 40), (1, "north", "Ann", 20)]


def with_step(algorithm, name="new", **more):
    return {"vertices": {"calls": data(id="Integer"), name: processor(algorithm)}, **more}


@pytest.mark.parametrize(
    ("tree", "refusal"),
    [
        ('{"a": 1,\n}', "invalid JSON"),
        ("[1]", "not a workflow's tree"),
        ("[" * 100_000, "not a workflow's tree"),
        ('{"a": {}, "a": {}}', 'the key "a" twice'),
        ({"a": {"b": 1}}, "no constraints"),
        (with_step({"clustering": {"criteria": "x"}}), 'vertex "new": forerun has no processor for clustering'),
        (with_step({"select": {"where": "x"}}), "unknown field `where`"),
        (with_step({"select": {"select_condition": "idd > 1"}}), 'no column named "idd"'),
        (with_step({"join": {"join_condition": "id"}}), "at least two inputs"),
        (with_step({"sql": "select nope from orders"}), 'no column named "nope"'),
        (with_step({"sql": "select 1"}, edges=[{"from": "x", "to": "new"}]), "no vertex"),
        (with_step({"sql": "select 1"}, name="../../new"), "cannot be a file"),
        (with_step({"sql": "select 1"}, files={"/tmp/a.py": ""}), "cannot be a file"),
        (with_step({"sql": "select 1"}, files={".git/hooks/a.py": ""}), "cannot be a file"),
        (with_step({"sql": "select 1"}, name="mine"), "there already"),
        (with_step({"sql": {"text": "select 1", "path": "steps/x/MINE.sql"}}), "two things are named"),
        (with_step({"sql": "select 1"}, settings={"params": {"k": 2}}), "params.k is set to something else"),
        (with_step({"sql": "select 1"}, settings={"params": {"z": [None]}}), "null"),
        (with_step({"sql": "select 1"}, settings={"timezone": "Asia/Tokyo"}), "timezone is set to something else"),
        (with_step({"sql": "select 1"}, settings={"workflows": {"w": {"schedule": "x"}}}), "not a schedule"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_tree_that_is_wrong_or_clashes_writes_nothing(folder, tree, refusal):
    before = code_of(folder.steps(mine="from orders").toml("[params]\nk = 1\n"))
    assert refusal in imported(folder, tree, status=2)
    assert code_of(folder) == before


def test_an_import_adds_to_a_project_and_keeps_its_comments_and_outputs(folder):
    folder.steps(mine="from orders").toml("# mine\n[params]\nk = 1  # one\n")
    step = {"new": processor({"sql": "select $j j"}, [])}
    imported(folder, {"vertices": step, "settings": {"params": {"j": 2}, "workflows": {"w": {"outputs": ["new"]}}}})
    assert (folder.root / "forerun.toml").read_text().startswith("# mine\n[params]\nk = 1  # one\nj = 2\n")
    assert {"mine", "w.new"} <= folder.run().keys()
