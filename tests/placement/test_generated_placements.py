"""Wherever the nodes are placed, the outputs are the oracle's."""

import random

import pytest
from extent import seeds
from pipelines import Generator
from postgres_shop import shop  # noqa: F401

from benchmarks.elsewhere import load

pytestmark = pytest.mark.server

SEEDS = seeds(0, 1, 2)
READ_ONLY = "GRANT SELECT ON ALL TABLES IN SCHEMA public TO {0}; ALTER USER {0} SET default_transaction_read_only = on"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_pipeline_equals_the_oracle_with_sources_in_postgres(seed, shop, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr("forerun.optimize.placement.trees._WORTH_VARYING_SECONDS", 0)
    rng, pipeline, settings = random.Random(seed), Generator(seed).pipeline(), tmp_path / "forerun.toml"
    pipeline.write(tmp_path)
    expected = pipeline.expected()
    files = {name: tmp_path / f"data/{name}.parquet" for name in rng.sample(list(pipeline.sources), rng.randint(1, 3))}
    load(shop.url, files)
    url = shop.account(READ_ONLY) if rng.random() < 0.3 else shop.url
    toml = settings.read_text() + f'[engines.shop]\ntype = "postgres"\nurl = "{url}"\n'
    for name, file in files.items():
        file.unlink()
        toml += f'[sources.{name}]\nengine = "shop"\ntable = "{name}"\n'
    settings.write_text(toml)
    for options in ({"cost_noise": 2 * seed}, {"engine": "shop"}, {"engine": "duckdb"}):
        pipeline.assert_runs(tmp_path, expected, **options)
    pinned = rng.sample(list(pipeline.steps), len(pipeline.steps) // 2)
    pins = [f'[steps.{step}]\nengine = "{rng.choice(["shop", "duckdb"])}"\n' for step in pinned]
    settings.write_text(toml + "".join(pins))
    pipeline.assert_runs(tmp_path, expected, cost_noise=2 * seed + 1)
