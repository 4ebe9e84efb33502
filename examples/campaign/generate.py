"""Writes made-up tweets and sales for one month, and a campaign in each region for one product in twenty."""

import argparse
from pathlib import Path

import duckdb

PRODUCTS = 20
REGIONS = 10
ROWS_PER_FILE = 1_000_000
WORDS_PER_TWEET = 20
WORDS = """
    I just bought the new one today and it is really quite so very still always this that my our with after before
    week month battery screen price delivery shop support colour size box friend works looks feels arrived again but
    not never Love great good happy best amazing! fine nice, bad slow broken. awful hate worst poor refund!
"""


def _tweets(rows: str) -> str:
    words = ", ".join(
        f"getvariable('words')[1 + (hash(i * 32 + {at}) % {len(WORDS.split())})::INTEGER]"
        for at in range(WORDS_PER_TWEET)
    )
    return f"""
        SELECT
            i AS id,
            TIMESTAMP '2016-03-01' + to_seconds((hash(i * 32 + 29) % (31 * 86400))::BIGINT) AS ts,
            (hash(i * 32 + 30) % {PRODUCTS})::INTEGER AS product_id,
            (hash(i * 32 + 31) % {REGIONS})::INTEGER AS region_id,
            concat_ws(' ', {words}) AS text
        FROM {rows}"""


def _sales(rows: str) -> str:
    return f"""
        SELECT
            i AS id,
            TIMESTAMP '2016-03-01' + to_seconds((hash(-i * 4 - 1) % (31 * 86400))::BIGINT) AS ts,
            (hash(-i * 4 - 2) % {PRODUCTS})::INTEGER AS product_id,
            (hash(-i * 4 - 3) % {REGIONS})::INTEGER AS region_id,
            ((500 + hash(-i * 4 - 4) % 9500) / 100)::DECIMAL(9, 2) AS amount
        FROM {rows}"""


def generate(folder: Path, tweets: int) -> None:
    """The same `tweets` always give the same rows, and a quarter as many sales. Nearly every text is different."""
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute("SET VARIABLE words = ?", [WORDS.split()])
        for name, select, count in (("tweets", _tweets, tweets), ("sales", _sales, tweets // 4)):
            (folder / name).mkdir(parents=True, exist_ok=True)
            for old in (folder / name).glob("*.parquet"):
                old.unlink()
            for number, start in enumerate(range(0, count, ROWS_PER_FILE)):
                rows = f"range({start}, {min(count, start + ROWS_PER_FILE)}) AS t(i)"
                connection.sql(select(rows)).write_parquet(str(folder / name / f"{number:03}.parquet"))
        campaigns = f"""
            SELECT 'spring ' || i AS campaign, (i * 7 % {PRODUCTS})::INTEGER AS product_id, i::INTEGER AS region_id
            FROM range({REGIONS}) AS t(i)"""
        connection.sql(campaigns).write_parquet(str(folder / "campaigns.parquet"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tweets", type=int, default=1_000_000)
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "data")
    arguments = parser.parse_args()
    generate(arguments.into, arguments.tweets)
