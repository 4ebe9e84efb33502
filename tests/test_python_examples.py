"""The example projects that have Python steps or operators of the library."""

import shutil
from collections import Counter
from pathlib import Path

import duckdb
import numpy as np
import pytest
from numpy.testing import assert_allclose

import forerun as fr
from examples.campaign.generate import generate as generate_tweets
from examples.campaign.steps.sentiment import sentiment
from examples.classification.prepare import prepare as prepare_posts
from examples.profiling.generate import HABITS, REGIONS
from examples.profiling.generate import generate as generate_calls
from examples.sensors.prepare import prepare as prepare_readings

EXAMPLES = Path(__file__).parents[1] / "examples"


def verified(name, tmp_path, make, *size):
    """The example, run and found equal to its steps as written."""
    made = shutil.ignore_patterns("data", ".forerun", "warehouse.duckdb*", "__pycache__")
    make((folder := shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=made)) / "data", *size)
    report = (project := fr.Project(folder)).run()
    assert not report.fallbacks
    assert {output.verdict for output in project.verify().outputs} == {"equal"}
    return project


def test_the_campaign_scores_a_twentieth_of_the_tweets(tmp_path):
    project = verified("campaign", tmp_path, generate_tweets, 20_000)
    joined = f"'{project.path}/data/tweets/*.parquet' JOIN '{project.path}/data/campaigns.parquet'"
    scores = [
        sentiment(text)
        for (text,) in duckdb.execute(f"SELECT text FROM {joined} USING (product_id, region_id)").fetchall()
    ]
    days = [row[3:] for row in project.table("campaign_report").to_list() if row[3]]
    assert sum(mentions for mentions, _ in days) == len(scores) == pytest.approx(1000, rel=0.1)
    assert sum(mentions * mean for mentions, mean in days) == pytest.approx(sum(scores))


@pytest.mark.slow
def test_profiling_finds_the_habits_that_made_the_calls(tmp_path):
    project = verified("profiling", tmp_path, generate_calls, 30_000)
    right = Counter(
        category == (HABITS[user % 4] if user // 4 % REGIONS == region else "occasional")
        for user, region, category in project.table("user_categories").to_list()
    )
    assert right[True] > 100 * right[False]
    assert {row[:2] for row in project.table("population").to_list()} == {(r, h) for r in (1, 2, 5) for h in HABITS}


@pytest.mark.slow
def test_classification_gets_most_unseen_posts_right(tmp_path):
    confusion = verified("classification", tmp_path, prepare_posts).table("confusion").to_list()
    right = sum(posts for topic, predicted, posts in confusion if topic == predicted)
    assert right > 0.85 * sum(posts for *_, posts in confusion) > 20


def test_the_sensors_covariance_and_components_equal_numpys(tmp_path):
    project = verified("sensors", tmp_path, prepare_readings)
    reduced = np.array([row[1:] for row in project.table("reduced").to_list()])
    expected = np.cov(reduced[:, :6].T)
    covariance = project.table("covariance").to_arrow()
    rows = {name: values for name, *values in zip(*covariance.to_pydict().values(), strict=True)}
    assert_allclose([rows[name] for name in covariance.column_names[1:]], expected)
    assert_allclose(reduced[:, 6:].var(axis=0, ddof=1), np.linalg.eigvalsh(expected)[::-1][:2])
