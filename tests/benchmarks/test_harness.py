import json
import sys

import duckdb
import pytest

from benchmarks import harness
from benchmarks.comparison import breaks_ties, difference

TIED = "SELECT k, v FROM (VALUES (1, 'a'), (2, 'b'), (2, 'c'), (2, 'd'), (3, 'e')) t(k, v) ORDER BY k LIMIT 2"


def python(name, code, **more):
    return harness.Contender(name, [sys.executable, "-c", code], **more)


def test_contenders_take_turns_and_start_without_their_leftovers(tmp_path):
    log, made = tmp_path / "log", tmp_path / "made"
    code = f"import os; os.mkdir({str(made)!r}); open({str(log)!r}, 'a').write('%s')"
    harness.race([python(name, code % name, leftovers=[made]) for name in "ab"], runs=2)
    assert log.read_text() == "abab"


def test_peak_memory_is_that_of_the_process_alone():
    ballast = b"x" * 150_000_000
    small, large = harness.race([python("small", "pass"), python("large", "b'x' * 100_000_000")], runs=1)
    assert small.memory < 100_000_000 < large.memory < len(ballast)


def test_a_process_that_fails_stops_the_benchmark():
    with pytest.raises(SystemExit, match="no luck"):
        harness.run_once(python("broken", "raise ValueError('no luck')"))


def test_a_fallback_is_a_fault(tmp_path):
    assert harness.forerun(tmp_path).fault(json.dumps({"fallbacks": ["peaks"], "outputs": []})) == "fell back on peaks"


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        ("SELECT 1 AS k, 0.1::DOUBLE + 0.2::DOUBLE AS v", ""),
        ("SELECT 1 AS k, 0.3001::DOUBLE AS v", "rows"),
        ("SELECT 1 AS k, NULL::DOUBLE AS v", "rows"),
        ("SELECT 1 AS k, 0.3::DOUBLE AS v FROM range(2)", "rows"),
        ("SELECT 1 AS key, 0.3::DOUBLE AS v", "columns"),
        ("SELECT 1::BIGINT AS k, 0.3::DOUBLE AS v", "columns"),
    ],
)
def test_only_rounding_may_differ(ours, expected):
    connection = duckdb.connect().execute(f"CREATE TABLE a AS {ours}; CREATE TABLE b AS SELECT 1 k, 0.3::DOUBLE v")
    assert difference(connection, "a", "b") == expected


def test_a_missing_table_misses_the_target(tmp_path):
    ours, theirs = (harness.bare(name, [f"CREATE TABLE {name} AS SELECT 1"], tmp_path) for name in "ab")
    harness.race([ours, theirs], runs=1)
    assert not harness.equal(ours, theirs).met


@pytest.mark.parametrize(
    ("rows", "valid"),
    [
        ([(1, "a"), (2, "c")], True),
        ([(1, "a"), (2, "d")], True),
        ([(2, "b"), (2, "c")], False),
        ([(1, "a"), (3, "e")], False),
        ([(1, "a"), (2, "z")], False),
        ([(1, "a")], False),
    ],
)
def test_only_rows_that_tie_at_the_limit_may_be_exchanged(rows, valid):
    assert breaks_ties(duckdb.connect(), TIED, rows) == valid
