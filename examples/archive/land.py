"""Replaces the call records with those of the next day. They are made up."""

from datetime import date, timedelta
from pathlib import Path

import duckdb

# From the third day on, one region has a burst of calls at 21:00.
_CALLS = """
SELECT i % 8 AS region, $day::DATE + to_hours(i // 8 % 24) + to_seconds(hash(i, $day) % 3600) AS ts
FROM range(20000) AS t(i) WHERE hash($day, i) % 10 > 0
UNION ALL
SELECT [1, 2, 5][1 + day($day::DATE) % 3], $day::DATE + to_hours(21) + to_seconds(i)
FROM range(200) AS t(i) WHERE $day >= DATE '2025-03-03'
"""


def land(data: Path) -> Path:
    """Writes the file under a hidden name first, so that a run never sees half of it."""
    data.mkdir(exist_ok=True)
    path, day = data / "calls.parquet", date(2025, 3, 1)
    if path.exists():
        day = duckdb.read_parquet(str(path)).max("ts").fetchall()[0][0].date() + timedelta(days=1)
    duckdb.sql(_CALLS, params={"day": day}).write_parquet(str(data / ".landing"))
    return (data / ".landing").replace(path)


if __name__ == "__main__":
    print(f"landed {land(Path(__file__).with_name('data'))}")
