"""Checks and `keep`. The expected rows come from `judged`, which applies checks row by row in Python."""

import fnmatch
import random
from collections import Counter

import pytest
from extent import seeds

from forerun.run.options import Options
from forerun.run.runner import run

SEEDS = seeds(0)
SALES = "id,shop,net\n1,a,10\n2,a,-5\n2,b,7\n3,,4\n4,c,\n"
TOTAL = "select sum(net) as net from clean where net > 0"


def checked(folder, *checks, clean="from sales", more=""):
    folder.write("data/sales.csv", SALES)
    lines = ",\n".join(checks)
    return folder.steps(clean=clean).toml(f"[steps.clean]\nchecks = [\n{lines}\n]\n{more}")


def counts(report):
    return {each.check: each.rows for each in report.checks}


def repeated(rows):
    ids = Counter(row[0] for row in rows)
    return [row[0] is not None and ids[row[0]] > 1 for row in rows]


CHECKS = {
    "unique(id)": ("unique = 'id'", repeated, None),
    "not_null(shop)": ("not_null = ['shop']", lambda rows: [row[1] is None for row in rows], ("shop", 1, 9)),
    "net >= 0": ("holds = 'net >= 0'", lambda rows: [(row[2] or 0) < 0 for row in rows], ("net", 2, 0)),
}
"""By label: its TOML, which rows fail it, and the name, position and new value of the column that mends it."""


def judged(rows, on_fails):
    """The rows that go on, and how many fail each check."""
    found = {}
    for label, on_fail in on_fails.items():
        _, fails, mend = CHECKS[label]
        marked = list(zip(rows, fails(rows), strict=True))
        found[label] = sum(failed for _, failed in marked)
        if on_fail == "drop":
            rows = [row for row, failed in marked if not failed]
        elif on_fail == "mend":
            rows = [(*row[: mend[1]], mend[2], *row[mend[1] + 1 :]) if failed else row for row, failed in marked]
    return rows, {label: count for label, count in found.items() if count}


def toml_of(on_fails):
    for label, on_fail in on_fails.items():
        text, _, mend = CHECKS[label]
        values = f", set = {{ {mend[0]} = {mend[2]} }}" if on_fail == "mend" else ""
        yield f"{{ {text}, on_fail = '{on_fail}'{values} }}"


def random_checks(rng):
    labels = rng.sample(list(CHECKS), rng.randint(1, 3))
    return {label: rng.choice(["warn", "drop", "mend" if CHECKS[label][2] else "drop"]) for label in labels}


@pytest.mark.parametrize("seed", SEEDS)
def test_rows_and_counts_stay_right_as_sources_and_checks_change(seed, landing):
    rng, folder, files = random.Random(seed), landing.folder, {}
    folder.steps(clean="from sales", low="select id, net from clean where shop < 2 and net < 3")
    more = rng.choice(["", "output = true", "keep = 'disk'", "keep = 'memory'"])
    on_fails = random_checks(rng)
    for _ in range(5):
        values = [*range(12), None], [0, 1, 2, None], [-2, -1, 0, 2, 5, None]
        rows = files[name := rng.randrange(3)] = [tuple(map(rng.choice, values)) for _ in range(rng.randint(1, 6))]
        table = f"(values {str(rows)[1:-1].replace('None', 'null')}) t(id, shop, net)"
        landing.put(f"sales/{name}", f"select columns(*)::int from {table}")
        on_fails = random_checks(rng) if rng.random() < 0.2 else on_fails
        folder.toml(f"[steps.clean]\nchecks = [{', '.join(toml_of(on_fails))}]\n{more}")
        options = rng.choice([{}, {}, {}, {"cost_noise": seed}, {"as_written": True}, {"select": ["low"]}])
        report = run(folder.root, Options(incremental=True, **options))
        assert (report.errors, report.fallbacks) == ([], [])
        passed, failed = judged([row for rows in files.values() for row in rows], on_fails)
        assert counts(report) == failed
        low = [(id, net) for id, shop, net in passed if shop in (0, 1) and net is not None and net < 3]
        assert Counter(folder.rows("low")) == Counter(low)


def test_a_failed_check_publishes_nothing_of_its_workflow_and_its_rows_can_be_queried(folder):
    more = "[workflows.a]\noutputs = ['total']\n[workflows.b]\noutputs = ['other']\n[steps.total]\nto = 'total.csv'"
    checked(folder, "{ not_null = 'id' }", "{ holds = 'net >= 0' }", more=more).steps(total=TOTAL, other="from sales")
    result = folder.json("run", status=1)
    assert [output["how"] for output in result["outputs"]] == ["failed", "full"]
    assert fnmatch.fnmatch(result["errors"][0]["text"], "step clean fails the check net >= 0 on 1 row*toml:4:*")
    assert folder.tables() == {"b.other"}
    assert not (folder.root / "total.csv").exists()
    assert folder.json("query", "--sql", "from failing.clean")["rows"] == [[2, "a", -5, False, True]]


@pytest.mark.parametrize("early", [False, True])
def test_a_check_that_warned_stops_the_run_once_it_is_to_fail(folder, early):
    checked(folder, "{ unique = 'id', on_fail = 'warn' }")
    assert "warning: 2 rows of main.clean that did not pass unique(id)" in folder.cli("run", "--incremental").stdout
    assert folder.json("status")["checks"][0]["rows"] == 2
    folder.toml("steps.clean.checks = [{ unique = 'id' }]")
    assert not early or not run(folder.root, Options(early=True, incremental=True)).errors
    assert "fails the check unique(id) on 2 rows" in folder.refusal(status=1)


def test_a_mend_that_does_not_help_fails_and_failing_rows_are_as_they_were(folder):
    checked(folder, "{ holds = 'net >= 0', on_fail = 'mend', set = { net = 'net + 1' } }")
    assert "net >= 0 after mending on 1 row" in folder.refusal(status=1)
    assert folder.project.query("from failing.clean").to_list() == [(2, "a", -5, True, True)]


def test_a_check_may_use_params_macros_other_tables_and_odd_names(folder):
    folder.write("macros/m.sql", "create macro above(a, b) as a > b")
    checked(
        folder,
        "{ holds = 'above(\"Net €\", $least) -- why', on_fail = 'mend', set = { 'net €' = '$least + 1' } }",
        "{ holds = 'exists (from orders o where o.id = clean.id)', on_fail = 'drop' }",
        "{ holds = 'known', on_fail = 'drop' }",
        "{ holds = 'id < (select max(id) from clean)', on_fail = 'warn' }",
        clean='select id, net as "Net €", shop is not null as known from sales',
        more="[params]\nleast = 0",
    ).steps(rejects="select clean.id from failing.clean")
    folder.run()
    assert [name for name, _ in folder.contents("clean")[0]] == ["id", "Net €", "known"]
    assert folder.rows("clean") == [(1, 10, True), (2, 1, True), (2, 7, True)]
    assert folder.rows("rejects") == [(2,), (3,), (4,)]


@pytest.mark.parametrize("as_written", [False, True])
def test_an_ordered_output_keeps_its_order(folder, as_written):
    clean = "select i % 900 as id from range(1000) t(i) order by hash(i)"
    checked(folder, "{ unique = 'id', on_fail = 'drop' }", clean=clean, more="keep = 'disk'").run(as_written=as_written)
    assert folder.contents("clean")[1] == folder.sql("select i from range(100, 900) t(i) order by hash(i)")


def test_a_volatile_step_is_checked_on_the_rows_that_go_on(folder):
    clean = "select random() as r from range(200)"
    report = checked(folder, "{ holds = 'r < 0.5', on_fail = 'drop' }", clean=clean).project.run()
    assert report.outputs[0].rows + report.checks[0].rows == 200


def test_checks_run_on_the_delta(landing):
    checks = "{ holds = 'i % 10 > 0', on_fail = 'mend', set = { i = 'i + 1' } }, { not_null = 'i' }"
    landing.folder.steps(clean="from sales").toml(f"steps.clean.checks = [{checks}]")
    landing.put("sales/0", "from range(5000) t(i)").folder.run(incremental=True)
    increments, scans = landing.put("sales/1", "from range(20) t(i)").next_run("--incremental")
    assert {each["how"] for each in increments} == {"incremental"}
    assert max(scans.values()) == 20
    assert counts(landing.folder.project.run(incremental=True)) == {"i % 10 > 0": 502}


@pytest.mark.parametrize(
    ("check", "message", "status"),
    [
        ("{ not_null = ['id', 'nett'] }", 'no column named "nett"*toml:4:22*\n  clean has: id', 2),
        ("{ unique = 'nett', on_fail = 'drop' }", "nett*toml:4:13", 2),
        ("{ holds = 'net > 0', on_fail = 'mend', set = { nett = 1 } }", "nett*toml:4:48", 2),
        ("{ holds = 'net >' }", "syntax error*toml:2:", 2),
        ("{ holds = 'count(*) > 0' }", "needs a subquery*toml:2:", 2),
        ("{ holds = 'id in (from gone)' }", 'no source or step named "gone"*toml:2:', 2),
        ("{ holds = 'shop::int > 0' }", "a check of step clean failed*toml:2:", 1),
        ("{ holds = 'net > 0', on_fail = 'mend' }", "set and mend go together*toml:4:", 2),
    ],
)
def test_a_wrong_check_is_refused_at_its_line(folder, check, message, status):
    text = checked(folder, "{ not_null = 'id' }", check).refusal(status=status)
    assert fnmatch.fnmatchcase(text, f"*{message}*")
    assert "unchecked." not in text


PYTHON = """
import pandas as pd
import forerun as fr

@fr.operator
def clean(sales: pd.DataFrame) -> pd.DataFrame:
    return sales.assign(net=sales.net {})
"""


@pytest.mark.parametrize("language", ["sql", pytest.param("py", marks=pytest.mark.slow)])
def test_users_meet_only_their_own_names(folder, language):
    def write(change):
        sql = f"select id, shop, net {change} as net from sales"
        folder.write(f"steps/clean.{language}", sql if language == "sql" else PYTHON.format(change))

    checked(folder, "{ holds = 'net > 0', on_fail = 'drop' }", more="keep = 'disk'").steps(total=TOTAL)
    (folder.root / "steps/clean.sql").unlink()
    write("* 1")
    shown = [folder.cli("run").stdout, folder.cli("check").stdout]
    assert folder.rows("total") == [(21,)]
    assert folder.tables() == {"main.total"}
    write("* 2")
    assert folder.json("status")["outputs"][0]["reason"] in ("step clean changed", "the code of clean changed")
    shown.append(folder.cli("lineage", "--column", "total.net").stdout)
    assert "clean.net" in shown[-1]
    write("+ nett" if language == "sql" else "+ sales.nett")
    shown.append(folder.refusal(status=2 if language == "sql" else 1))
    assert [text for text in shown if "unchecked." in text or "kept." in text] == []


def test_a_python_step_that_cannot_be_built_is_blamed_by_its_own_name(folder):
    folder.write("steps/c.py", "import forerun as fr\n@fr.step\ndef one(orders: fr.Table) -> fr.Table: return 1 / 0")
    assert "step one " in folder.toml("steps.one.keep = 'disk'").refusal(status=1)


def test_an_edited_reader_starts_from_a_step_kept_on_disk(folder):
    checked(folder, more="keep = 'disk'").steps(total=TOTAL).run()
    built = folder.steps(total=TOTAL + " and id > 1").cli("run").stderr
    assert "total" in built and "clean" not in built
    assert folder.rows("total") == [(11,)]


def test_the_analysed_workflow_shows_the_associative_tasks(folder):
    more = "keep = 'memory'\n[workflows.main]\nschedule = 'continuous'"
    checked(folder, "{ unique = 'id' }", "{ holds = 'net > 0', on_fail = 'drop' }", more=more).steps(total=TOTAL)
    report = folder.json("explain", "--stage", "analyse")
    assert {"buffer", "check", "drop", "copy"} <= {node["operator"] for node in report["analysed"]["nodes"]}
    assert "shared part of clean" in [fragment["label"] for fragment in report["fragments"]]
    assert "check: unique(id), else fail" in folder.cli("explain", "--stage", "analyse").stdout
    assert "Analysed" in folder.cli("explain", "--stage", "analyse", "--format", "svg").stdout
