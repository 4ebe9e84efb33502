"""Rows go to Spark and come back as they were."""

# ruff: noqa: F811

import threading
import time

import pytest
from spark_server import rows, spark, spark_url, stage  # noqa: F401

from forerun.engines.duckdb import connect
from forerun.engines.protocol import QueryFailed
from forerun.engines.spark import transfer

pytestmark = pytest.mark.server

TIMES = ["0001-01-01 00:00:00", "1582-10-10 12:00:00", "2024-03-31 02:30:00.000001", "290000-01-01 00:00:00"]
HARD = {
    "BOOLEAN": ["true", "false"],
    "TINYINT": ["-128", "127"],
    "SMALLINT": ["-32768", "32767"],
    "INTEGER": ["-2147483648", "2147483647"],
    "BIGINT": ["-9223372036854775808", "9223372036854775807"],
    "HUGEINT": [f"'{'9' * 38}'", f"'-{'9' * 38}'"],
    "DECIMAL(4,2)": ["-99.99", "0.01"],
    "DECIMAL(38,30)": ["'12345678.123456789012345678901234567891'"],
    "FLOAT": ["'nan'", "'-inf'", "'-0.0'", "'1e-45'"],
    "DOUBLE": ["'nan'", "'inf'", "'-0.0'", "'5e-324'"],
    "VARCHAR": ["''", "'a' || chr(0) || 'b'", "'ß 東京 🙂 '", r"'${x} \n'"],
    "BLOB": ["''", r"'\x00\xff'"],
    "DATE": ["'0001-01-01'", "'1582-10-10'", "'0044-03-15 (BC)'", "'5000000-01-01'"],
    "TIMESTAMP": [f"'{text}'" for text in TIMES],
    "TIMESTAMP WITH TIME ZONE": [f"'{text}+00'" for text in TIMES],
    "DOUBLE[]": ["[]", "['nan'::DOUBLE, NULL]"],
    "HUGEINT[][]": ["[[1, NULL], NULL, []]"],
    'STRUCT("a `b" TIMESTAMP, c VARCHAR[])': ["{'a `b': '1500-01-01', c: ['é']}", "{'a `b': NULL, c: NULL}"],
    "STRUCT(t TIMESTAMP WITH TIME ZONE)[]": ["[{t: '2024-10-27 00:30:00+00'}, NULL]"],
}
TYPES = ["INTEGER", *HARD]
SELECT = " UNION ALL ".join(
    f"SELECT {row}, " + ", ".join(f"({[*found, *['NULL'] * 5][row]})::{type}" for type, found in HARD.items())
    for row in range(5)
)


def printed(connection, select):
    types = [row[1] for row in connection.execute(f"DESCRIBE {select}").fetchall()]
    return types, connection.execute(f"SELECT COLUMNS(*)::VARCHAR FROM ({select}) ORDER BY 1").fetchall()


@pytest.mark.parametrize("by_file", [False, True])
def test_every_type_survives_being_sent_kept_stored_and_fetched(spark, by_file, monkeypatch):
    monkeypatch.setattr(type(spark.session), "shares_files", by_file)
    duck, table = connect(), f"every_type_{by_file}"
    kept, count = spark.keep(f"SELECT * FROM {spark.send(SELECT, TYPES, duck)}", TYPES)
    schema = tuple((f"n{index}", type) for index, type in enumerate(TYPES))
    spark.publish([stage(spark, table, schema, f"SELECT * FROM {kept}")])
    stored = spark.describe(table)
    with spark.fetch(f"SELECT * FROM {stored.relation}", TYPES, duck) as back:
        assert printed(duck, back) == printed(duck, SELECT)
    assert count == 5
    assert [type for _, type in stored.schema] == [type.replace("HUGEINT", "DECIMAL(38,0)") for type in TYPES]


def test_spark_sees_the_values_that_were_sent(spark):
    types = ["DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE", "DOUBLE"]
    sent = spark.send("SELECT '1500-01-01', '2024-03-31 02:30:00', '2024-07-01 00:00:00+00', 'nan'", types, connect())
    select = f"SELECT string(c0), string(c1), string(c2), string(c3), '${{spark.master}}' FROM {sent}"
    assert rows(spark, select, *["VARCHAR"] * 5) == [
        ("1500-01-01", "2024-03-31 02:30:00", "2024-07-01 02:00:00", "NaN", "${spark.master}")
    ]


def test_no_rows_keep_their_types(spark):
    duck = connect()
    with spark.fetch(f"SELECT * FROM {spark.send(f'FROM ({SELECT}) LIMIT 0', TYPES, duck)}", TYPES, duck) as back:
        assert printed(duck, back) == (TYPES, [])


@pytest.mark.parametrize(
    ("value", "type", "why"),
    [
        ("'infinity'", "DATE", "no infinite"),
        ("[{t: '-infinity'}]", "STRUCT(t TIMESTAMP)[]", "no infinite"),
        (f"'1{'0' * 38}'", "HUGEINT", "column 1"),
        ("'1 day'", "INTERVAL", "no type for INTERVAL"),
    ],
)
def test_a_value_that_spark_lacks_is_not_sent(spark, value, type, why):
    with pytest.raises(QueryFailed, match=why):
        spark.send(f"SELECT {value}", [type], connect())


@pytest.mark.parametrize(
    ("value", "type", "why"),
    [
        ("string(x'ff')", "VARCHAR", "UTF8"),
        ("timestamp_micros(9223372036854775807)", "TIMESTAMP WITH TIME ZONE", "no infinite"),
        ("2.5D", "INTEGER", "double where int32 was expected"),
        ("2.5", "INTEGER", "column 1"),
        ("1, 2", "INTEGER", "2 columns where 1"),
    ],
)
def test_a_value_that_would_change_is_not_fetched(spark, value, type, why):
    with pytest.raises(QueryFailed, match=why):
        rows(spark, f"SELECT {value}", type)


def test_a_column_of_another_type_is_not_rounded_to_be_kept(spark):
    with pytest.raises(QueryFailed, match="double where int was expected"):
        spark.keep("SELECT 2.5D", ["INTEGER"])


def test_many_pieces_arrive_whole_and_in_order(spark, monkeypatch):
    monkeypatch.setattr(transfer, "PIECE_BYTES", 1)
    sent = spark.send("FROM range(150000)", ["BIGINT"], connect())
    assert rows(spark, f"SELECT * FROM {sent} ORDER BY 1 DESC", "BIGINT") == [(n,) for n in range(149999, -1, -1)]


def test_kept_rows_are_computed_once(spark):
    kept, count = spark.keep("SELECT reflect('java.lang.System', 'nanoTime') FROM range(3)", ["VARCHAR"])
    first, second = (rows(spark, f"SELECT c0 FROM {kept} ORDER BY 1", "VARCHAR") for _ in range(2))
    assert (count, first) == (3, second)


def test_a_failure_is_one_line_and_the_engine_goes_on(spark, capfd):
    with pytest.raises(QueryFailed) as failure:
        rows(spark, "SELECT int(id * 2147483647) FROM range(3)", "INTEGER")
    assert str(failure.value).startswith('engine "lake": [CAST_OVERFLOW]')
    assert "\n" not in str(failure.value)
    assert rows(spark, "SELECT 1", "INTEGER") == [(1,)]
    assert capfd.readouterr() == ("", "")


def test_another_thread_interrupts_a_statement(spark):
    rows(spark, "SELECT 1", "INTEGER")
    threading.Timer(0.5, spark.interrupt).start()
    start = time.monotonic()
    with pytest.raises(QueryFailed, match="interrupted"):
        rows(spark, "SELECT max(hash(id)) FROM range(100000000000)", "INTEGER")
    assert time.monotonic() - start < 20
    assert rows(spark, "SELECT 1", "INTEGER") == [(1,)]
