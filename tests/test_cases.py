"""Small inputs that break tools of this kind, from the folder that FORERUN_CASES names."""

import os
import tomllib
from pathlib import Path

import duckdb
import pytest
from oracle import assert_same, contents, run_steps
from pipelines import select_of

from forerun.errors import ForerunError
from forerun.run.options import Options
from forerun.run.runner import run

if not (os.getenv("FORERUN_CASES") or os.getenv("CI")):
    pytest.skip("FORERUN_CASES names no folder of cases", allow_module_level=True)

REWRITES, INCREMENTS, FILES = (
    tomllib.loads(Path(os.environ["FORERUN_CASES"], f"{name}.toml").read_text())
    for name in ("rewrites", "increments", "files")
)
REPEATS = 30_000


def printed(folder):
    rows = folder.sql("SELECT coalesce(COLUMNS(*)::VARCHAR, 'NULL') FROM out")
    return sorted(map(list, rows))


def play(case, folder, *runs):
    """Makes each of `runs` after each moment, and gives how `out` was built by the last."""
    files, hows = {}, []
    columns = {source: [c.strip().split(" ", 1) for c in text.split(", ")] for source, text in case["columns"].items()}
    folder.steps(**case["steps"])
    for moment in case["moments"]:
        for file, rows in moment.items():
            path = folder.write(f"data/{file}", b"")
            if rows == "remove":
                files.pop(path)
                path.unlink()
            else:
                files[path] = select_of(columns[path.parent.name], rows)
                duckdb.sql(files[path]).write_parquet(str(path))
        sources = {path.parent.name: f"FROM '{path.parent}/*.parquet'" for path in files}
        with run_steps(sources, case["steps"]) as connection:
            expected = contents(connection, "out")
        for options in runs:
            report = run(folder.root, options)
            assert (report.errors, report.fallbacks) == ([], [])
            assert_same(folder.contents("out"), expected)
        hows.append(report.outputs[-1].how)
    assert printed(folder) == sorted(case["expect"])
    return hows


@pytest.mark.parametrize("name", REWRITES)
def test_a_tempting_rewrite_changes_no_result(name, folder):
    play(REWRITES[name], folder, Options(), *(Options(full=True, cost_noise=noise) for noise in (0, 1)))


@pytest.mark.parametrize("name", INCREMENTS)
def test_an_awkward_change_is_right_by_default(name, folder):
    play(INCREMENTS[name], folder, Options())


@pytest.mark.parametrize("name", INCREMENTS)
def test_an_awkward_change_is_maintained_when_that_is_asked_for(name, folder):
    later = ["incremental" if moment else "unchanged" for moment in INCREMENTS[name]["moments"][1:]]
    assert play(INCREMENTS[name], folder, Options(incremental=True)) == ["full", *later]


def with_file(folder, case):
    folder.write("data/t.csv", case["head"] + case.get("repeat", "") * REPEATS + case.get("tail", ""))
    return folder.steps(out=case["query"])


@pytest.mark.parametrize("name", [name for name, case in FILES.items() if "expect" in case])
def test_an_awkward_file_is_read_right(name, folder):
    with_file(folder, FILES[name]).run()
    assert printed(folder) == sorted(FILES[name]["expect"])


@pytest.mark.parametrize("name", [name for name, case in FILES.items() if "expect" not in case])
def test_a_doubtful_file_is_refused_and_changes_nothing(name, folder):
    folder.steps(out="select 1 as earlier").run()
    with pytest.raises(ForerunError) as refusal:
        with_file(folder, FILES[name]).run()
    message = folder.refusal(status=refusal.value.exit_status)
    assert [word for word in FILES[name]["names"] if word not in message] == []
    assert printed(folder) == [["1"]]
