"""A mirror holds exactly the table's rows, and keeps the files whose rows are unchanged."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from postgres_server import Server, psql
from postgres_shop import shop as shop

from forerun.engines.postgres import generations, mirror

pytestmark = pytest.mark.server


@pytest.fixture
def mirrored(shop, tmp_path):
    shop.sql("CREATE TABLE log AS SELECT n, 'first' note FROM generate_series(1, 1000) n")

    def refresh(table="log", url=None):
        engine = shop.engine(url)
        files = engine.mirror(table, refresh.folder, shop.duck)
        rows = shop.duck.execute(mirror.reading(files, engine.describe(table).schema)).fetchall()
        assert sorted(rows, key=repr) == sorted(shop.read(engine, table), key=repr)
        engine.close()
        return {(file, file.stat().st_mtime_ns) for file in files}

    refresh.folder = tmp_path / "it's [a]=copy"
    return refresh


def test_new_rows_and_late_commits_arrive_as_new_files(shop, mirrored):
    first = mirrored()
    assert mirrored() == first
    late = shop.begin("INSERT INTO log VALUES (-1); SAVEPOINT s; INSERT INTO log VALUES (-2); RELEASE s")
    shop.sql("INSERT INTO log VALUES (0)")
    second = mirrored()
    late("COMMIT")
    third = mirrored()
    assert first < second < third
    shop.sql("VACUUM FREEZE log; CREATE TABLE other ()")
    assert mirrored() == third
    shop.sql("VACUUM FULL log")
    assert mirrored() == third
    assert set(mirrored.folder.glob("*.parquet")) == {file for file, _ in third}


def test_no_change_is_missed(shop, mirrored):
    for change in [
        "UPDATE log SET note = 'second' WHERE n = 5",
        "DELETE FROM log WHERE n = 6",
        "DELETE FROM log WHERE n = 7; VACUUM log; INSERT INTO log VALUES (7, 'in its place')",
        "DELETE FROM log WHERE n = 8; VACUUM FULL log",
        "ALTER TABLE log ADD extra int DEFAULT 1",
        "ALTER TABLE log DROP extra, ADD extra int DEFAULT 2",
        "ALTER TABLE log ALTER n TYPE int USING -n",
        "CREATE TYPE mood AS ENUM ('glad'); ALTER TABLE log ADD mood mood DEFAULT 'glad'",
        "ALTER TYPE mood RENAME VALUE 'glad' TO 'sad'",
        "TRUNCATE log",
        "DROP TABLE log; CREATE TABLE log (n float8) PARTITION BY LIST (n); CREATE TABLE a PARTITION OF log DEFAULT",
        "CREATE TABLE b PARTITION OF log FOR VALUES IN (1); INSERT INTO log VALUES (0), (1)",
        "ALTER TABLE log DETACH PARTITION b",
    ]:
        shop.sql(change)
        mirrored()


def test_a_view_is_fetched_whole_and_compared(shop, mirrored):
    shop.sql("CREATE VIEW seen AS SELECT n FROM log")
    first = mirrored("seen")
    assert mirrored("seen") == first
    shop.sql("UPDATE log SET n = 2 WHERE n = 1")
    assert mirrored("seen") != first


def test_a_changed_row_costs_only_its_slice(shop, mirrored, monkeypatch):
    monkeypatch.setattr(generations, "_SLICE_PAGES", 1)
    first = mirrored()
    shop.sql("DELETE FROM log WHERE n = 500")
    assert len(first) > 3 and len(first - mirrored()) == 1


def test_files_stay_few_under_random_changes(shop, mirrored, monkeypatch):
    monkeypatch.setattr(generations, "_MOST_PARTS", 3)
    monkeypatch.setattr(generations, "_MOST_CELLS", 2)
    chance, first = random.Random(0), mirrored()
    writers = [shop.begin("") for _ in range(3)]
    for step in range(16):
        for at, writer in enumerate(writers):
            own = f"{10_000 * (at + 1)} + {chance.randrange(step + 1)}"
            writer(chance.choice([f"INSERT INTO log VALUES ({own})"] * 3 + [f"DELETE FROM log WHERE n = {own}"]))
            writer(chance.choice(["COMMIT; BEGIN", "COMMIT; BEGIN", "ROLLBACK; BEGIN", "SAVEPOINT s"]))
        files = mirrored()
        assert first <= files and len(files) <= 3


def test_damage_and_the_remains_of_a_kill_are_mended(shop, mirrored):
    ((file, _),) = mirrored()
    file.write_bytes(b"cut short")
    (mirrored.folder / ".scratch/part=0").mkdir(parents=True)
    (mirrored.folder / "rows-orphan.parquet").touch()
    mirrored()
    (mirrored.folder / ".manifest.json").write_text("{")
    assert {file for file, _ in mirrored()} == set(mirrored.folder.glob("**/*.parquet"))


def test_runs_with_different_snapshots_share_a_folder(shop, mirrored):
    engines = []
    for _ in range(3):
        engines.append(shop.engine())
        schema = engines[-1].describe("log").schema
        shop.sql("DELETE FROM log WHERE n = (SELECT min(n) FROM log); INSERT INTO log VALUES (5000), (5000)")
    mirrored()
    with ThreadPoolExecutor(3) as pool:
        lists = list(pool.map(lambda engine: engine.mirror("log", mirrored.folder, shop.duck.cursor()), engines))
    mirrored()
    assert [len(shop.duck.execute(mirror.reading(files, schema)).fetchall()) for files in lists] == [1000, 1001, 1002]


def test_a_restart_and_the_wraparound_of_transaction_numbers_keep_the_files(shop, mirrored):
    server = Server()
    try:
        psql(server.url, "VACUUM FREEZE")
        server.renumber(2**32 - 2**20)
        psql(server.url, "CREATE TABLE log AS SELECT 1 n")
        first = mirrored(url=server.url)
        server.renumber(2**32 + 2**20)
        psql(server.url, "INSERT INTO log VALUES (2)")
        assert first < mirrored(url=server.url)
    finally:
        server.remove()
