"""Through any changes, under any strategy, the outputs are the oracle's. FORERUN_SEEDS=from:to hunts longer."""

import os

import pytest
from changing import Changing

SEEDS = range(*map(int, os.environ.get("FORERUN_SEEDS", "0:6").split(":")))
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
