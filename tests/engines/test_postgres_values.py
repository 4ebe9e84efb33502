"""No value changes on its way to or from PostgreSQL."""

import pytest
from postgres_shop import shop as shop

from forerun.engines.postgres import engine as engine_module
from forerun.engines.postgres.mirror import reading
from forerun.engines.protocol import EngineError, QueryFailed

pytestmark = pytest.mark.server

AS_TEXT = "COLUMNS(*)::VARCHAR"
MOMENTS = ["infinity", "-infinity", "0044-03-15 (BC) 12:00:00", "1500-02-03 04:05:06.000007", "294246-12-31 00:00:00"]
HELD = {
    "BOOLEAN": ["true", "false"],
    "TINYINT": ["-128", "127"],
    "SMALLINT": ["-32768", "32767"],
    "INTEGER": [str(-(2**31)), str(2**31 - 1)],
    "BIGINT": [str(-(2**63)), str(2**63 - 1)],
    "HUGEINT": [str(-(2**127)), str(2**127 - 1), "0", "10000"],
    "DECIMAL(4,2)": ["-99.99", "0.01", "0", "10.10"],
    "DECIMAL(38,0)": ["9" * 38, "-1" + "0" * 37],
    "DECIMAL(38,37)": ["-9." + "9" * 37, "0." + "0" * 36 + "1", "-1.8446744073709551616"],
    "FLOAT": ["nan", "inf", "-inf", "-0.0", "0.1", "1e-45", "3.4028235e38"],
    "DOUBLE": ["nan", "inf", "-inf", "-0.0", "0.1", "5e-324", "1.7976931348623157e308"],
    "VARCHAR": ["", "NULL", " a ", "it's", '"{,}"\\', "\\N\n\t", "ß😀", "'); DROP TABLE t; --", "$1 %s"],
    "DATE": ["infinity", "-infinity", "0044-03-15 (BC)", "1582-10-10", "5874897-12-31"],
    "TIME": ["00:00:00", "24:00:00", "23:59:59.999999"],
    "TIMESTAMP": MOMENTS,
    "TIMESTAMP WITH TIME ZONE": [*MOMENTS, "2024-10-27 00:30:00+00", "2024-10-27 01:30:00+00"],
    "UUID": ["00000000-0000-0000-0000-000000000001", "ffffffff-0000-4000-8000-0123456789ab"],
    "BLOB": ["", "\\x00\\xFF\\x5C"],
}
SOURCES = [
    ("numeric", "1.50", "DECIMAL(38,9)", "1.500000000"),
    ("numeric(5,-2)", "1234500", "DECIMAL(7,0)", "1234500"),
    ("numeric(2,4)", "0.0012", "DECIMAL(4,4)", ".0012"),
    ("numeric(50)", "1" * 50, "VARCHAR", "1" * 50),
    ("money", "12.34", "DECIMAL(38,9)", "12.340000000"),
    ("char(4)", "ab", "VARCHAR", "ab"),
    ("varchar(4)", "ab ", "VARCHAR", "ab "),
    ("text COLLATE loose", "Ab", "VARCHAR", "Ab"),
    ("name", "ab", "VARCHAR", "ab"),
    ("oid", "4294967295", "BIGINT", "4294967295"),
    ("mood", "glad", "VARCHAR", "glad"),
    ("price", "1.5", "DECIMAL(6,2)", "1.50"),
    ("dear", "1.5", "DECIMAL(6,2)", "1.50"),
    ("pair", "(1,x)", "VARCHAR", "(1,x)"),
    ("public.date", "odd", "VARCHAR", "odd"),
    ("json", '{"a":  1}', "VARCHAR", '{"a":  1}'),
    ("jsonb", '{"a":  1}', "VARCHAR", '{"a": 1}'),
    ("int4range", "[1,3)", "VARCHAR", "[1,3)"),
    ("point", "(1,0.1)", "VARCHAR", "(1,0.1)"),
    ("timetz", "01:00+02", "VARCHAR", "01:00:00+02"),
    ("time", "24:00", "TIME", "24:00:00"),
    ("interval", "-1 month 2 days -0.000001 s", "INTERVAL", "-1 month 2 days -00:00:00.000001"),
    ("date", "infinity", "DATE", "infinity"),
    ("timestamp(0)", "-infinity", "TIMESTAMP", "-infinity"),
    ("timestamptz", "2024-01-01 00:00+00", "TIMESTAMP WITH TIME ZONE", "2024-01-01 01:00:00+01"),
    ("int[]", "{1,NULL}", "INTEGER[]", "[1, NULL]"),
    ("text[]", "{}", "VARCHAR[]", "[]"),
    ("date[]", "{infinity,2024-01-01}", "DATE[]", "[infinity, 2024-01-01]"),
    ("interval[]", "{1 day}", "INTERVAL[]", "[1 day]"),
    ("price[]", "{1.5}", "DECIMAL(6,2)[]", "[1.50]"),
    ("mood[]", "{glad}", "VARCHAR[]", "[glad]"),
    ("int[][]", "{{1},{2}}", "VARCHAR", "{{1},{2}}"),
]


def extremes(shop):
    columns = ", ".join(f"unnest(${at + 1}::VARCHAR[])::{type} AS c{at}" for at, type in enumerate(HELD))
    shop.duck.execute(f"CREATE TABLE extremes AS SELECT {columns}", [[*values, None] for values in HELD.values()])
    return shop.duck.execute(f"SELECT {AS_TEXT} FROM extremes").fetchall()


@pytest.mark.parametrize("inlined", [True, False])
def test_extremes_go_there_and_back(shop, monkeypatch, inlined):
    monkeypatch.setattr(engine_module, "_ALWAYS_INLINED_ROWS", 100 if inlined else -1)
    expected, engine = extremes(shop), shop.engine()
    sent = engine.send("FROM extremes", list(HELD), shop.duck)
    assert sent.startswith("pg_temp") != inlined
    kept, rows = engine.keep(f"SELECT * FROM {sent} t", list(HELD))
    assert rows == len(expected)
    assert shop.fetch(engine, f"SELECT * FROM {kept} t", list(HELD), AS_TEXT) == expected
    empty = engine.send("FROM extremes LIMIT 0", list(HELD), shop.duck)
    assert shop.fetch(engine, f"SELECT * FROM {empty} t", list(HELD)) == []


def test_every_type_of_a_source_is_read_and_mirrored_unchanged(shop, tmp_path):
    shop.sql(
        f"""CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN price numeric(6,2); CREATE DOMAIN dear price;
        CREATE TYPE pair AS (a int, b text); CREATE TYPE public.date AS ENUM ('odd');
        CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE t ({", ".join(f"v{at} {case[0]}" for at, case in enumerate(SOURCES))});
        INSERT INTO t VALUES ({", ".join(f"'{case[1]}'" for case in SOURCES)}); INSERT INTO t DEFAULT VALUES"""
    )
    engine = shop.engine()
    remote = engine.describe("t")
    assert [type for _, type in remote.schema] == [case[2] for case in SOURCES]
    expected = [tuple(case[3] for case in SOURCES), (None,) * len(SOURCES)]
    assert shop.read(engine, "t", AS_TEXT) == expected
    mirrored = reading(engine.mirror("t", tmp_path, shop.duck), remote.schema)
    assert shop.duck.execute(f"SELECT {AS_TEXT} FROM ({mirrored}) ORDER BY 1").fetchall() == expected
    assert shop.fetch(engine, f"SELECT count(*) FROM {remote.relation} t WHERE v7 = 'ab'", ["BIGINT"]) == [(0,)]


def test_a_value_that_would_change_is_an_error_until_its_type_is_declared(shop):
    cases = [
        ("numeric", "0.1234567891", r'column "v" of public.t0 .* DECIMAL\(38,9\)', "DECIMAL(12,10)", "0.1234567891"),
        ("numeric", "1e30", "does not fit", "DOUBLE", "1e+30"),
        ("numeric", "Infinity", "does not fit", "DOUBLE", "inf"),
        ("numeric(4,2)", "NaN", "holds NaN", "DOUBLE", "nan"),
        ("int[]", "{{1},{2}}", "several dimensions", "VARCHAR", "{{1},{2}}"),
        ("date[]", "[0:0]={2024-01-01}", "does not start at 1", "VARCHAR", "[0:0]={2024-01-01}"),
        ("timestamp", "294276-01-01", "later than DuckDB", "VARCHAR", "294276-01-01 00:00:00"),
        ("interval", "3000000 hours", "overflow", "VARCHAR", "3000000:00:00"),
    ]
    shop.sql(";".join(f"CREATE TABLE t{at} AS SELECT '{c[1]}'::{c[0]} v" for at, c in enumerate(cases)))
    engine = shop.engine()
    for at, (_, _, complaint, declared, text) in enumerate(cases):
        with pytest.raises(QueryFailed, match=f'engine "shop".*{complaint}'):
            shop.read(engine, f"t{at}")
        assert shop.read(engine, f"t{at}", AS_TEXT, {"V": declared}) == [(text,)]
    with pytest.raises(QueryFailed, match="does not fit"):
        shop.read(engine, "t0", declared={"v": "BIGINT"})
    with pytest.raises(EngineError, match="cannot be read as DATE"):
        engine.describe("t0", {"v": "DATE"})
    with pytest.raises(EngineError, match='no column named "w"'):
        engine.describe("t0", {"w": "DATE"})


@pytest.mark.parametrize("inlined", [True, False])
def test_what_postgres_cannot_hold_is_refused(shop, monkeypatch, inlined):
    monkeypatch.setattr(engine_module, "_ALWAYS_INLINED_ROWS", 100 if inlined else -1)
    engine = shop.engine()
    for value, type in [("'a' || chr(0)", "VARCHAR"), ("DATE '5000-01-01 (BC)'", "DATE")]:
        with pytest.raises(QueryFailed, match='engine "shop"'):
            shop.fetch(engine, f"SELECT * FROM {engine.send(f'SELECT {value}', [type], shop.duck)} t", [type])


def test_a_target_takes_the_types_of_any_output(shop):
    cases = [
        ("18446744073709551615::UBIGINT", "numeric", "18446744073709551615"),
        ("255::UTINYINT", "smallint", "255"),
        ("'a'::ENUM('a')", "text", "a"),
        ("INTERVAL '-14 months 2 days -1 microsecond'", "interval", "-1 years -2 mons +2 days -00:00:00.000001"),
        ("'[1,  2]'::JSON", "json", "[1,  2]"),
        ("['a\"b', NULL, '']", "text[]", '{"a\\"b",NULL,""}'),
        ("[]::DATE[]", "date[]", "{}"),
        ("NULL::INT[]", "integer[]", ""),
        ("[1.5, 2]::DOUBLE[2]", "double precision[]", "{1.5,2}"),
        ("[[1], [2, 3]]", "jsonb", "[[1], [2, 3]]"),
        ("{a: 1}", "jsonb", '{"a": 1}'),
        ("TIMESTAMP_MS '2024-01-01 00:00:00.001'", "timestamp without time zone", "2024-01-01 00:00:00.001"),
    ]
    select = f"SELECT {', '.join(f'{case[0]} AS v{at}' for at, case in enumerate(cases))}"
    schema = tuple(row[:2] for row in shop.duck.execute(f"DESCRIBE {select}").fetchall())
    engine = shop.engine()
    engine.publish([engine.stage("t", schema, select, shop.duck)])
    found = shop.sql(";".join(f"SELECT pg_typeof(v{at}), v{at} FROM t" for at in range(len(cases))))
    assert found == [f"{type}|{text}" for _, type, text in cases]
    with pytest.raises(QueryFailed, match='no type for column "at", a TIMESTAMP_NS'):
        engine.stage("u", (("at", "TIMESTAMP_NS"),), "SELECT NULL::TIMESTAMP_NS", shop.duck)
