"""Targets move together or not at all, and only forerun's own tables are replaced."""

import duckdb
import pytest
from postgres_shop import shop as shop

from forerun.engines.postgres.targets import TargetChanged
from forerun.engines.protocol import EngineError, QueryFailed

pytestmark = pytest.mark.server

N = (("n", "INTEGER"),)
TABLES = "SELECT relname FROM pg_class WHERE oid >= 16384 AND relkind = 'r' ORDER BY 1"


def write(shop, table, select, schema=N, replaces=None, engine=None):
    engine = engine or shop.engine()
    return engine.publish([engine.stage(table, schema, select, shop.duck, replaces)])[0]


def test_a_new_target_gets_its_schema_and_its_order(shop):
    engine, table = shop.engine(), '''"a.b"."it's ""x""; --"'''
    assert engine.target_version(table) == ""
    schema = (('{0} "Ü"', "BIGINT"),)
    staged = engine.stage(table, schema, "FROM range(300000) ORDER BY 1 DESC", shop.duck)
    assert shop.sql("""SELECT to_regnamespace('"a.b"')""") == [""]
    assert engine.publish([staged]) == [engine.target_version(table)]
    assert shop.sql(f'SELECT "{{0}} ""Ü""" FROM {table}') == [str(n) for n in reversed(range(300000))]
    assert shop.sql(TABLES) == ['it\'s "x"; --']


def test_replacing_keeps_what_was_built_on_it_and_an_old_snapshot_whole(shop):
    write(shop, "t", "VALUES (1), (2)")
    guest = shop.account("GRANT SELECT ON t TO {0}; CREATE UNIQUE INDEX kept ON t (n); CREATE VIEW v AS TABLE t")
    reader = shop.begin("DO $$ BEGIN END $$")
    write(shop, "t", "VALUES (2), (3)")
    assert reader("", "sum(n) FROM t") == "3"
    reader("COMMIT")
    write(shop, "t", "VALUES (4, 'a')", (*N, ("note", "VARCHAR")))
    assert shop.sql("TABLE v; SELECT to_regclass('kept')") == ["4", "kept"]
    with pytest.raises(QueryFailed, match="view v depends on column n"):
        write(shop, "t", "VALUES ('a')", (("n", "VARCHAR"),))
    shop.sql("DROP VIEW v")
    write(shop, "t", "VALUES ('a')", (("n", "VARCHAR"),))
    assert shop.read(shop.engine(guest), "t") == [("a",)]


def test_one_failure_publishes_nothing(shop):
    engine = shop.engine()
    write(shop, "a", "VALUES (1)", engine=engine), write(shop, "b", "VALUES (1)", engine=engine)
    shop.sql("CREATE UNIQUE INDEX ON b (n)")
    staged = [engine.stage(table, N, "VALUES (2), (2)", shop.duck) for table in ("a", "mart.c", "b")]
    with pytest.raises(QueryFailed, match=r'on engine "shop": duplicate key'):
        engine.publish(staged)
    with pytest.raises(duckdb.Error, match="midway"):
        engine.stage("a", N, "SELECT if(range < 1500000, 1, error('midway')) FROM range(2000000)", shop.duck)
    with pytest.raises(EngineError, match="two outputs"):
        engine.publish([staged[0], engine.stage("public.A", N, "VALUES (3)", shop.duck)])
    engine.close()
    assert shop.sql(f"TABLE a; TABLE b; {TABLES}") == ["1", "1", "a", "b"]


def test_a_lost_connection_publishes_nothing(shop):
    engine = shop.engine()
    staged = engine.stage("t", N, "VALUES (1)", shop.duck)
    shop.sql("SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE application_name = 'forerun'")
    with pytest.raises(EngineError, match='lost the connection to engine "shop"'):
        engine.publish([staged])
    assert shop.sql(TABLES) == []


def test_only_its_own_tables_are_replaced(shop):
    engine = shop.engine()
    staged = engine.stage("later", N, "VALUES (1)", shop.duck)
    shop.sql("CREATE TABLE theirs (n int); CREATE VIEW seen AS SELECT 1; CREATE TABLE later (n int)")
    for attempt in (
        lambda: engine.stage("theirs", N, "VALUES (1)", shop.duck, "another version"),
        lambda: engine.stage("seen", N, "VALUES (1)", shop.duck),
        lambda: engine.publish([staged]),
    ):
        with pytest.raises(EngineError, match="that forerun did not make"):
            attempt()
    version = write(shop, "t", "VALUES (1)", engine=engine)
    shop.sql("COMMENT ON TABLE t IS 'For finance.'")
    write(shop, "t", "VALUES (2)", replaces=version, engine=engine)
    assert shop.sql("SELECT obj_description('t'::regclass)") == ["For finance.", "Written by forerun."]


def test_what_would_stop_publishing_is_found_when_staging(shop):
    write(shop, "t", "VALUES (1)")
    guest = shop.engine(shop.account("REVOKE CREATE ON SCHEMA public FROM PUBLIC"))
    for table, needed in [("t", "ownership"), ("u", "CREATE on the schema"), ("mart.u", "CREATE on the database")]:
        with pytest.raises(EngineError, match=needed):
            guest.stage(table, N, "VALUES (1)", shop.duck)
    with pytest.raises(EngineError, match="63 bytes"):
        write(shop, "u", "VALUES (1)", (("ü" * 32, "INTEGER"),))
    with pytest.raises(QueryFailed, match="system column"):
        write(shop, "u", "VALUES (1)", (("xmin", "INTEGER"),))


def test_a_version_shows_any_other_change(shop):
    engine = shop.engine()
    versions = [write(shop, "t", "VALUES (1), (2), (3)", engine=engine)]
    shop.sql("VACUUM (FULL, FREEZE) t; CREATE INDEX ON t (n)")
    assert engine.target_version("t") == versions[0]
    for change in [
        "UPDATE t SET n = 4 WHERE n = 1",
        "DELETE FROM t WHERE n = 2",
        "INSERT INTO t VALUES (2)",
        "ALTER TABLE t RENAME n TO m",
        "ALTER TABLE t DROP m, ADD m int",
        "TRUNCATE t",
        "DROP TABLE t; CREATE TABLE t (m int)",
    ]:
        shop.sql(change)
        versions.append(engine.target_version("t"))
    assert len(set(versions)) == len(versions)


def test_changes_remove_one_equal_row_each(shop):
    engine, schema = shop.engine(), (("adds", "VARCHAR"), ("whole", "DOUBLE"))
    rows = "VALUES ('a', 1::DOUBLE), ('a', 1), ('a', 1), (NULL, 'nan'), ('', 'nan'), ('z', '-0.0'), ('z', 0)"
    first = write(shop, "t", rows, schema, engine=engine)
    changes = "VALUES ('a', 1::DOUBLE, false), ('a', 1, false), (NULL, 'nan', false), ('z', 0, false), ('b', 2, true)"
    (second,) = engine.publish([engine.stage_changes("t", schema, changes, shop.duck, first)])
    expected = ["|NaN", "a|1", "b|2", "z|-0"]
    assert shop.sql("SELECT * FROM t ORDER BY 1") == expected and engine.target_version("t") == second
    with pytest.raises(TargetChanged, match="another program"):
        engine.stage_changes("t", schema, changes, shop.duck, first)
    with pytest.raises(TargetChanged, match="lacks rows"):
        engine.publish([engine.stage_changes("t", schema, changes, shop.duck, second)])
    staged = engine.stage_changes("t", schema, "VALUES ('c', 3, true)", shop.duck, second)
    shop.sql("UPDATE t SET whole = whole")
    with pytest.raises(TargetChanged, match="another program"):
        engine.publish([staged])
    assert shop.sql("SELECT * FROM t ORDER BY 1") == expected


def test_a_target_that_is_a_source_too_does_not_wait_for_itself(shop):
    write(shop, "t", "VALUES (1)")
    engine = shop.engine()
    engine.describe("t")
    write(shop, "t", "VALUES (2)", engine=engine)
    assert shop.read(engine, "t") == [(1,)]
    write(shop, "t", "VALUES ('a')", (("n", "VARCHAR"),), engine=engine)
    assert shop.sql("TABLE t") == ["a"]
