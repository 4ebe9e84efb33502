"""Whatever plan the search picks, the outputs are the oracle's."""

import pytest
from extent import seeds
from pipelines import Generator

SEEDS = seeds(*range(4), long=24)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_pipeline_equals_the_oracle_under_random_costs(seed, tmp_path):
    pipeline = Generator(seed).pipeline()
    pipeline.write(tmp_path)
    expected = pipeline.expected()
    for noise in (None, 2 * seed, 2 * seed + 1):
        pipeline.assert_runs(tmp_path, expected, cost_noise=noise)
