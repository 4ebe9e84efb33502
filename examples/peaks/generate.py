"""Writes made-up call records for two months, with a few bursts of calls for the pipeline to find."""

import argparse
from pathlib import Path

import duckdb

ANTENNAS = 1200
REGIONS = 24
CALLS_PER_FILE = 5_000_000


def generate(folder: Path, calls: int) -> None:
    """The same `calls` always give the same rows. Like a switch's log, they are in no particular order."""
    (folder / "calls").mkdir(parents=True, exist_ok=True)
    for old in (folder / "calls").glob("*.parquet"):
        old.unlink()
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        antennas = f"SELECT i::INTEGER AS aid, (i % {REGIONS})::INTEGER AS rid FROM range({ANTENNAS}) AS t(i)"
        connection.sql(antennas).write_parquet(str(folder / "voronoi.parquet"))
        for number, start in enumerate(range(0, calls, CALLS_PER_FILE)):
            records = f"""
                SELECT
                    i AS id,
                    (hash(i * 5 + 1) % 1000000)::INTEGER AS user_id,
                    CASE WHEN i % 500 = 0
                        THEN TIMESTAMP '2015-06-06 21:00' + to_days((hash(i) % 4)::INTEGER * 7)
                            + to_seconds((hash(i * 5 + 2) % 3600)::BIGINT)
                        ELSE TIMESTAMP '2015-05-01' + to_seconds((hash(i * 5 + 3) % (61 * 86400))::BIGINT)
                    END AS ts,
                    (hash(i * 5 + 4) % {ANTENNAS})::INTEGER AS aid
                FROM range({start}, {min(calls, start + CALLS_PER_FILE)}) AS t(i)"""
            connection.sql(records).write_parquet(str(folder / "calls" / f"{number:03}.parquet"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000_000)
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "data")
    arguments = parser.parse_args()
    generate(arguments.into, arguments.calls)
