"""The benchmarks of other engines run, and the docs hold what the cost model predicts."""

from pathlib import Path

import pytest
from postgres_server import postgres_url  # noqa: F401

from benchmarks.__main__ import main
from benchmarks.prediction import predictions


def test_the_docs_hold_the_prediction():
    """To renew it, paste in what `python -m benchmarks.prediction` prints."""
    lines = (Path(__file__).parents[2] / "docs/scale.md").read_text().splitlines()
    for name, *figures in predictions():
        (shown,) = (line.strip("| ").split(" | ")[1:] for line in lines if line.startswith(f"| {name} |"))
        numbers = [[float(text.replace(",", "")) for text in row] for row in (shown, figures)]
        assert numbers[0] == pytest.approx(numbers[1], rel=0.1), name


@pytest.mark.server
@pytest.mark.usefixtures("postgres_url")
def test_each_placement_of_a_mixed_pipeline_gives_the_same(tmp_path, capsys):
    main(["mixed", "--rows", "20000", "--runs", "1", "--only", "one_week", "--data", str(tmp_path)])
    assert capsys.readouterr().out.count("| equal | yes |") == 2
