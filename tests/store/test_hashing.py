import duckdb
import pytest

from forerun.store.warehouse import checksum

ALIKE = {
    "INT[]": ["NULL", "[]", "[NULL]"],
    "INT[][]": ["[[1], [2]]", "[[1, 2]]"],
    "STRUCT(a INT)": ["NULL", "{a: NULL}"],
    "MAP(INT, INT)": ["NULL", "map()"],
    "HUGEINT": ["0", "-1", "5", "-6"],
    "DECIMAL(38, 2)": ["0", "-0.01"],
    "INTERVAL": ["'1 day'", "'24 hours'"],
    "DOUBLE": ["0", "'-0.0'"],
    "VARCHAR COLLATE NOCASE": ["'a'", "'A'"],
}


@pytest.mark.parametrize("type", ALIKE)
def test_values_that_duckdb_hashes_alike_have_checksums_of_their_own(type):
    with duckdb.connect() as connection:
        found = set()
        for value in ALIKE[type]:
            connection.execute(f"CREATE OR REPLACE TABLE t (x {type}); INSERT INTO t VALUES ({value})")
            found.add(checksum(connection, "t"))
    assert len(found) == len(ALIKE[type])
