"""Generated pipelines of SQL steps, functions and operators equal the oracle, which runs their meaning in SQL."""

import os
import random

import pytest
from changing import Changing
from extent import seeds
from python_pipelines import PythonGenerator

SEEDS = seeds(0)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_pipeline_with_python_equals_the_oracle_after_every_change(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "urandom", random.Random(seed).randbytes)  # noise follows versions, which are drawn
    project = Changing(seed, tmp_path, PythonGenerator)
    rng, is_forced = project.rng, seed % 2 == 0
    project.run(incremental=is_forced, cost_noise=seed)
    for _ in range(3):
        only_adding = rng.random() < 0.4
        for _ in range(rng.randint(1, 2)):
            project.change_a_source(only_adding)
        project.run(incremental=is_forced, cost_noise=rng.choice([None, seed]))
    project.run(full=True, cost_noise=seed + 1, as_written=rng.random() < 0.2)
