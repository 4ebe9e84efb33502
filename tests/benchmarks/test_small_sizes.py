"""The benchmarks run and find equal results. Their times mean nothing at these sizes."""

import os
import re

import pytest
from extent import only_long

from benchmarks.__main__ import main
from benchmarks.workflows import SHAPES


@pytest.mark.parametrize("name", ["peaks", pytest.param("peaks8", marks=only_long)])
def test_peak_detection_equals_its_baselines(name, tmp_path, capsys):
    main([name, "--calls", "20000", "--runs", "1", "--data", str(tmp_path)])
    assert "| the same outputs as DuckDB, CTEs | equal | yes |" in capsys.readouterr().out


@pytest.mark.slow
def test_the_campaign_equals_its_baselines(tmp_path, capsys):
    main(["campaign", "--tweets", "20000", "--runs", "1", "--data", str(tmp_path)])
    assert capsys.readouterr().out.count("| equal | yes |") == 2


def test_both_idle_projects_are_timed(capsys):
    main(["nothing", "--steps", "12", "--runs", "1"])
    assert capsys.readouterr().out.count("at most 3x the import") == 2


@pytest.mark.slow
def test_the_extreme_projects_are_timed(tmp_path, capsys):
    sizes = ["--chain", "2", "--diamonds", "2", "--small-files", "3"]
    main(["everything", "--only", "extremes", *sizes, "--runs", "1", "--data", str(tmp_path)])
    assert "| 20 steps take at most 12x as long as 2 |" in capsys.readouterr().out


@pytest.fixture(scope="module")
def tiny(generated):
    return ["--scale", "0.01", "--runs", "1", "--data", str(generated)]


@only_long
def test_a_generated_workflow_equals_its_baselines(tiny, capsys):
    main(["generated", "--seeds", "3:4", "--vertices", "12", "12", *tiny])
    printed = capsys.readouterr().out
    assert "| 3 | butterfly | 12 |" in printed
    assert "| the same outputs | equal | yes |" in printed


@only_long
def test_an_experiment_gives_both_searches_for_every_shape(tiny, capsys):
    main(["experiments", "--only", "3.1", "--sizes", "10", *tiny])
    printed = capsys.readouterr().out
    assert all(re.search(rf"\| {shape} \|.*% / -?\d+% \|", printed) for shape in SHAPES)
    assert "| the same outputs | equal | yes |" in printed


@pytest.mark.skipif(not (os.getenv("FORERUN_TPC") or os.getenv("CI")), reason="FORERUN_TPC names no TPC queries")
def test_regenerated_queries_equal_their_originals(tiny, capsys):
    main(["regenerated", "--only", "h15", "ds01", *tiny])
    printed = capsys.readouterr().out
    assert "| 2 of 2 | yes |" in printed
    assert "| the same results | equal | yes |" in printed
