"""Whatever plan the search picks, the outputs are the oracle's. Set FORERUN_SEEDS=from:to for a longer hunt."""

import os

import pytest
from pipelines import Generator

SEEDS = range(*map(int, os.environ.get("FORERUN_SEEDS", "0:12").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_pipeline_equals_the_oracle_under_random_costs(seed, tmp_path):
    pipeline = Generator(seed).pipeline()
    pipeline.write(tmp_path)
    expected = pipeline.expected()
    for noise in (None, 2 * seed, 2 * seed + 1):
        pipeline.assert_runs(tmp_path, expected, cost_noise=noise)
