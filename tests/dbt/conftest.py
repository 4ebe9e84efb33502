from pathlib import Path

import pytest
from dbt_twins import Twins

RAW = """
CREATE SCHEMA raw;
CREATE TABLE raw.orders AS
SELECT i::INT AS id, (i % 7)::INT AS customer, ['paid', 'open'][1 + i % 2] AS status,
    (i * 37 % 101)::DECIMAL(9, 2) AS amount, DATE '2024-01-01' + (i // 50)::INT AS day
FROM range(500) t(i);
CREATE TABLE raw."Clients" AS
SELECT i::INT AS id, ['north', 'south', NULL][1 + i % 3] AS region, i || '@example.org' AS email,
    TIMESTAMP '2024-01-01' AS changed
FROM range(7) t(i);
COPY (SELECT 'page ' || i % 3 AS page FROM range(10) t(i)) TO '{folder}/files/visits/1.parquet'
"""


@pytest.fixture
def shop(tmp_path):
    """A project that uses each feature once."""
    twins = Twins(Path(__file__).with_name("shop"), tmp_path, "shop.duckdb")
    for folder in (twins.ours, twins.theirs):
        (folder / "files" / "visits").mkdir()
    twins.sql(RAW)
    return twins
