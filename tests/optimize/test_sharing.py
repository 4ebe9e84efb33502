import duckdb
import pytest
from oracle import assert_same, contents, run_steps

from forerun.optimize.sharing.selection import best_set
from forerun.run.options import Options
from forerun.run.reports import RunFailed
from forerun.run.runner import run

CALLS = "SELECT i AS id, i % 10 AS region, i % 1000 AS antenna, i % 97 AS seconds FROM range(300000) AS t(i)"
COSTLY = "select region, median(hash(md5(id::varchar)) % 1000) as usual from calls {} group by region"
NOISES = [None, 0, 1, 2]


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    path = tmp_path_factory.mktemp("calls") / "calls.parquet"
    duckdb.sql(CALLS).write_parquet(str(path))
    return path.read_bytes()


@pytest.fixture
def folder(folder, calls):
    folder.write("data/calls.parquet", calls)
    return folder


def workflows(**settings):
    return "".join(f"[workflows.{name}]\n{text}\n" for name, text in settings.items())


def times_computed(folder, function):
    return sum(
        fragment.sql.count(f"{function}(") + fragment.sql.count(f'"{function}"(')
        for fragment in folder.project.explain().fragments
    )


def assert_equals_oracle(folder, steps, *outputs):
    with run_steps({"calls": CALLS}, steps) as connection:
        for output in outputs:
            assert_same(folder.contents(output), contents(connection, output))


def run_with(folder, noise):
    report = run(folder.root, Options(full=True, cost_noise=noise))
    assert (report.errors, report.fallbacks) == ([], [])


def test_a_part_is_computed_once_however_it_was_named_and_written(folder):
    steps = {
        "usual": COSTLY.format("where seconds > 3 and antenna < 200"),
        "high": "select * from usual where usual > 500",
        "long_calls": "select id as call, region as area, antenna as mast from calls as c where c.seconds > 3",
        "typical": """select area, median(hash(md5(call::varchar)) % 1000) as middle
            from long_calls where mast < 200 group by 1""",
        "spread": "select max(middle) - min(middle) as spread from typical",
    }
    folder.steps(**steps)
    assert times_computed(folder, "md5") == 1
    folder.run()
    assert_equals_oracle(folder, steps, "high", "spread")


def test_workflows_with_equal_params_share_a_step(folder):
    same = "outputs = ['usual']\nparams = { least = 90 }"
    folder.steps(usual=COSTLY.format("where seconds > $least")).toml(workflows(one=same, two=same))
    assert times_computed(folder, "md5") == 1
    folder.run()
    assert folder.rows("one.usual") == folder.rows("two.usual") != []


def test_workflows_with_different_params_get_their_own_rows(folder):
    values = {"one": (1, 2), "two": (2, 2), "three": (2, 3)}
    settings = {n: f"outputs = ['total']\nparams = {{ region = {r}, rate = {k} }}" for n, (r, k) in values.items()}
    folder.toml(workflows(**settings)).steps(
        billed="select region, seconds * $rate as cents from calls where region <= $region",
        total="select sum(cents) as cents from billed",
    )
    expected = {n: sum(i % 97 * k for i in range(300_000) if i % 10 <= r) for n, (r, k) in values.items()}
    for noise in NOISES:
        run_with(folder, noise)
        assert {name: folder.rows(f"{name}.total")[0][0] for name in values} == expected


def test_steps_of_the_same_volatile_text_draw_apart_and_the_readers_of_one_agree(folder):
    draw = "select id, random() as drawn from calls where antenna = 0"
    top = "select max(drawn) as top from {}"
    folder.steps(draw=draw, redraw=draw, one=top.format("draw"), same=top.format("draw"), other=top.format("redraw"))
    for noise in NOISES:
        run_with(folder, noise)
        assert folder.rows("one") == folder.rows("same") != folder.rows("other")


def test_a_failed_workflow_leaves_those_that_share_its_work_published(folder):
    steps = {"usual": COSTLY.format("where antenna < 100"), "fine": "select max(usual) as most from usual"}
    folder.steps(**steps, broken="select (usual || ' or so')::integer as n from usual", beside="from usual")
    folder.toml(workflows(bad="outputs = ['broken', 'beside']", main="outputs = ['fine']"))
    assert times_computed(folder, "md5") == 1
    with pytest.raises(RunFailed, match="step broken failed"):
        folder.run()
    assert folder.tables() == {"main.fine"}
    assert_equals_oracle(folder, steps, "fine")


def test_a_plan_is_improved_on_both_sides_of_an_opaque_step(folder):
    steps = {
        "by_antenna": "select region, antenna, sum(seconds) as seconds from calls group by all",
        "near": "select * from by_antenna where region < 3",
        "bits": "select region, bit_count(antenna) as bits, seconds from near",
        "by_bits": "select bits, sum(seconds) as seconds from bits group by bits",
        "few": "select * from by_bits where bits < 4",
    }
    plan = folder.steps(**steps).project.explain()
    assert list(plan.as_text) == ["bits"]
    (pushed,) = (use for use in plan.rewrites if use.rule == "push_filter_below_aggregate")
    assert set(pushed.steps) == {"near", "few"}
    folder.run()
    assert_equals_oracle(folder, steps, "few")


@pytest.mark.parametrize(("large", "chosen"), [(5, [1, 2, 3]), (7, [0, 3])])
def test_two_small_savings_are_chosen_over_a_large_one_that_excludes_them_if_they_save_more(large, chosen):
    conflicts = [frozenset(others) for others in ({1, 2}, {0}, {0}, ())]
    assert sorted(best_set([large, 3, 3, 1], conflicts)) == chosen


def test_readers_and_checks_of_a_small_output_read_its_table(folder):
    folder.steps(hashed="select id, md5(region) as code from orders", late="from hashed where id > 1")
    folder.toml('[steps.hashed]\noutput = true\nchecks = [{ unique = ["id"] }]')
    assert times_computed(folder, "md5") == 1
    folder.run()
    assert folder.rows("late") == folder.rows("hashed")[1:]
