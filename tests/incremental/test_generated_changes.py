"""Through any changes, under any strategy, the outputs are the oracle's."""

import pytest
from changing import Changing
from extent import seeds
from oracle import assert_same, contents
from reading import opened

SEEDS = seeds(0, 1, 2)
STRATEGIES = ["eager", "hold back", "views"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_pipeline_equals_the_oracle_after_every_change(seed, tmp_path):
    project, strategy = Changing(seed, tmp_path), STRATEGIES[seed % len(STRATEGIES)]
    rng = project.rng
    project.run(incremental=True, strategy=strategy)
    for _ in range(5):
        only_adding = rng.random() < 0.4
        for _ in range(rng.randint(1, 3)):
            project.change_a_source(only_adding)
        if rng.random() < 0.2:
            project.change_the_code()
        project.run(incremental=rng.random() < 0.9, strategy=strategy, cost_noise=rng.choice([None, None, seed]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", seeds(6))
def test_early_runs_publish_nothing_and_leave_the_next_run_right(seed, tmp_path):
    project, strategy = Changing(seed, tmp_path), STRATEGIES[seed % len(STRATEGIES)]
    rng, outputs, published = project.rng, project.pipeline.outputs, {}
    for _ in range(3):
        for _ in range(rng.randint(1, 2)):
            project.change_a_source(only_adding=rng.random() < 0.4)
            if rng.random() < 0.15:
                project.change_the_code()
            select = [rng.choice(outputs)] if rng.random() < 0.3 else []
            project.run_early(incremental=rng.random() < 0.9, strategy=strategy, select=select)
        with opened(tmp_path / "warehouse.duckdb") as connection:
            for (workflow, name), rows in published.items():
                assert_same(contents(connection, f'warehouse."{workflow}"."{name}"'), rows)
        if rng.random() < 0.6:
            project.change_a_source(only_adding=False)
        project.run(incremental=True, strategy=strategy)
        published = project.pipeline.expected()
        with opened(tmp_path / "warehouse.duckdb") as connection:
            assert not connection.execute("FROM duckdb_tables() WHERE table_name LIKE '%early%'").fetchall()
