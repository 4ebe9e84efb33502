"""The benchmarks' workflows, on a few rows."""

from dataclasses import replace

import duckdb
import pytest
from extent import seeds
from oracle import assert_same, contents, run_steps

from benchmarks.workflows import SHAPES, Recipe, Tables, pair, workflow
from forerun.run.options import Options
from forerun.run.runner import run

SEEDS = seeds(*range(4))
ROWS = 600


def column(name, low, high, type="INTEGER"):
    value = f"({low} + (hash(i, '{name}') % {high - low + 1})::INTEGER)::{type}"
    return f"CASE WHEN hash('{name}', i) % 40 > 0 THEN {value} END AS {name}"


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    amounts = ("ws_list_price", "ws_net_paid", "ws_ext_sales_price", "ws_net_paid_inc_tax", "ws_net_profit")
    sales = [
        column("ws_sold_date_sk", 2450816, 2452642),
        *(column(name, 1, 60) for name in ("ws_item_sk", "ws_bill_customer_sk", "ws_ship_customer_sk")),
        column("ws_quantity", 1, 100),
        *(column(name, 1, 300, "DECIMAL(7,2)") for name in amounts),
    ]
    customers = ["i::INTEGER AS c_customer_sk", column("c_birth_year", 1924, 1992), column("c_birth_month", 1, 12)]
    found = Tables(folder / "web_sales.parquet", folder / "customer.parquet", ROWS)
    twice = f"(SELECT range % {ROWS - 50} AS i FROM range({ROWS}))"
    duckdb.sql(f"SELECT {', '.join(sales)} FROM {twice}").write_parquet(str(found.web_sales))
    duckdb.sql(f"SELECT {', '.join(customers)} FROM range(1, 58) AS t(i)").write_parquet(str(found.customer))
    return found


def expected_of(pipeline):
    with run_steps({name: f"FROM '{path}'" for name, path in pipeline.sources.items()}, pipeline.steps) as connection:
        return {
            f"{w}.{name}": contents(connection, name) for w in pipeline.workflows for name in pipeline.outputs_of(w)
        }


def assert_equals_oracle(pipeline, root, noises):
    expected = expected_of(pipeline)
    pipeline.write_project(root)
    for noise in noises:
        report = run(root, Options(full=True, cost_noise=noise))
        assert (report.errors, report.fallbacks) == ([], [])
        with duckdb.connect(root / "warehouse.duckdb", read_only=True) as connection:
            for table, wanted in expected.items():
                assert_same(contents(connection, table), wanted)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_workflow_equals_the_oracle_under_random_costs(seed, tables, tmp_path):
    assert_equals_oracle(workflow(Recipe.drawn(seed, (10, 25)), tables), tmp_path, [None, seed])


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_two_workflows_with_a_common_part_equal_the_oracle_under_random_costs(seed, tables, tmp_path):
    assert_equals_oracle(pair(Recipe.drawn(seed, (10, 14)), tables, 0.6), tmp_path, [None, seed])


@pytest.mark.parametrize("vertices", [10, 200])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_workflow_has_its_shape_and_size(shape, vertices, tables):
    pipeline = workflow(Recipe(shape, vertices, 0.5, 0.5, seed=1), tables)
    assert len(pipeline.steps) == vertices
    assert any(len(pipeline.reads(step)) > 1 for step in pipeline.steps) == (shape in ("tree", "butterfly"))
    assert (len(pipeline.outputs) > 1) == (shape in ("fork", "butterfly"))


@pytest.mark.parametrize("share", [0, 0.25, 1])
def test_the_shares_of_operators_are_as_asked(share, tables):
    def count(recipe, *signs):
        return sum(any(sign in sql for sign in signs) for sql in workflow(recipe, tables).steps.values())

    assert count(Recipe("line", 102, share, 0.5, seed=2), "OVER", "GROUP BY", "ORDER BY") == 100 * share
    assert count(Recipe("line", 102, 0.5, share, seed=2), "WHERE", "GROUP BY", "QUALIFY", "LIMIT") == 100 * share


def test_the_seed_decides_the_workflow(tables):
    recipe = Recipe.drawn(3)
    assert workflow(recipe, tables) == workflow(recipe, tables) != workflow(replace(recipe, seed=4), tables)


def test_a_pair_is_alike_up_to_its_common_share(tables):
    steps = pair(Recipe("line", 20, 0.5, 0.5, seed=5), tables, 0.5).steps
    alike = [steps[f"one{n:03}"].replace("one", "two") == steps[f"two{n:03}"] for n in range(20)]
    assert all(alike[:10]) and sum(alike[10:]) < 3


def test_rows_are_left_after_a_long_line_of_filters(tables):
    ((_, rows),) = expected_of(workflow(Recipe("line", 100, 0, 1, seed=6), tables)).values()
    assert ROWS / 20 < len(rows) < ROWS
