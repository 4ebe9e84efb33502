"""The benchmarks run and find equal results. Their times mean nothing at these sizes."""

import os

import pytest

from benchmarks.__main__ import main


@pytest.mark.parametrize("name", ["peaks", "peaks8"])
def test_peak_detection_equals_its_baselines(name, tmp_path, capsys):
    main([name, "--calls", "50000", "--runs", "1", "--data", str(tmp_path)])
    assert "| the same outputs as DuckDB, CTEs | equal | yes |" in capsys.readouterr().out


def test_both_idle_projects_are_timed(capsys):
    main(["nothing", "--steps", "12", "--runs", "1"])
    assert capsys.readouterr().out.count("at most 3x the import") == 2


@pytest.mark.skipif(not (os.getenv("FORERUN_TPC") or os.getenv("CI")), reason="FORERUN_TPC names no TPC queries")
def test_regenerated_queries_equal_their_originals(tmp_path, capsys):
    main(["regenerated", "--scale", "0.01", "--runs", "1", "--only", "h15", "ds01", "--data", str(tmp_path)])
    printed = capsys.readouterr().out
    assert "| 2 of 2 | yes |" in printed
    assert "| the same results | equal | yes |" in printed
