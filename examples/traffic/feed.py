"""Lands made-up positions of phones along one road, five minutes of them in each file."""

import argparse
import time
from pathlib import Path

import duckdb

# Each phone pings every 20 seconds for four minutes. In every second file, the cars crawl from metre 2,000 on.
_PINGS = """
WITH trips AS (
    SELECT $batch * 100 + i AS phone, step, i % 10 = 0 AS walks, 1000 + i * 5 AS start, start + step * 280 AS free
    FROM range(100) AS phones(i), range(12) AS steps(step)
)
SELECT phone, TIMESTAMP '2025-03-03 08:00' + to_seconds($batch * 300 + step * 20) AS ts,
    CASE
        WHEN phone % 100 = 7 AND step = 1 THEN 3900
        WHEN walks THEN start + step * 25
        WHEN $batch % 2 = 1 AND free > 2000 THEN 2000 + (free - 2000) // 4
        ELSE free
    END AS metres
FROM trips
"""


def land(data: Path) -> Path:
    """Writes the file under a hidden name first, so that a run never sees half of it."""
    (folder := data / "pings").mkdir(parents=True, exist_ok=True)
    batch = len(list(folder.glob("*.csv")))
    duckdb.sql(_PINGS, params={"batch": batch}).write_csv(str(folder / ".landing"))
    return (folder / ".landing").replace(folder / f"{batch:05}.csv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1)
    parser.add_argument("--every", type=float, default=3, help="seconds between files")
    arguments = parser.parse_args()
    for number in range(arguments.files):
        time.sleep(arguments.every if number else 0)
        print(f"landed {land(Path(__file__).with_name('data'))}")
