"""Lands the next day's file of made-up changes to orders."""

from __future__ import annotations

import argparse
from pathlib import Path

import duckdb

# What becomes of an order follows from its id, so a batch needs no memory of the earlier ones.
_BATCH = """
WITH placed AS (
    SELECT i AS id, i // $orders AS day, hash(i) % 100 AS fate, hash(i, 1) % 500 AS customer,
        (500 + hash(i, 2) % 20000) / 100 AS amount
    FROM range(greatest(0, $day - 3) * $orders, ($day + 1) * $orders) AS t(i)
), changes AS (
    -- On time, or two days late. A few of the punctual ones are sent again the day after.
    SELECT *, 1 AS version, 'insert' AS change FROM placed
    WHERE $day - day = if(fate < 6, 2, 0) OR (fate = 99 AND $day - day = 1)
    UNION ALL
    -- Corrected a day later, which for a late order is before its first version comes.
    SELECT * REPLACE (amount + 5 AS amount), 2, 'update' FROM placed WHERE fate BETWEEN 4 AND 8 AND $day - day = 1
    UNION ALL
    SELECT *, 3, 'delete' FROM placed WHERE fate BETWEEN 8 AND 10 AND $day - day = 3
)
SELECT id, version, change, TIMESTAMP '2025-03-01' + to_days(day) + to_seconds(hash(id, 3) % 86400) AS placed,
    'c' || customer AS customer, ['DE', 'FR', 'IT'][1 + customer::INTEGER % 3] AS country,
    amount::DECIMAL(9, 2) AS amount, if(fate BETWEEN 90 AND 94, 'cancelled', 'paid') AS status
FROM changes
ORDER BY id, version
"""


def land(data: Path, orders: int = 1000) -> Path:
    """Writes the file under a hidden name first, so that a run never sees half of it."""
    (folder := data / "orders").mkdir(parents=True, exist_ok=True)
    day = len(list(folder.glob("day*.csv")))
    unfinished = folder / ".landing"
    duckdb.sql(_BATCH, params={"day": day, "orders": orders}).write_csv(str(unfinished))
    return unfinished.replace(folder / f"day{day + 1:04}.csv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, default=1000, help="new orders a day; keep it the same for every day")
    print(f"landed {land(Path(__file__).with_name('data'), parser.parse_args().orders)}")
