import shutil
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from forerun.errors import RunError
from forerun.project.sources import parsing
from forerun.project.sources.listing import list_files
from forerun.project.sources.load import load, sweep
from forerun.project.sources.spec import SourceSpec


@pytest.fixture
def opened(monkeypatch):
    """The names of the delimited files that were opened."""
    names, real = [], parsing.open_delimited

    def spy(job, path):
        names.append(path.rpartition("/")[2])
        return real(job, path)

    monkeypatch.setattr(parsing, "open_delimited", spy)
    return names


def test_files_of_any_format_are_matched_by_name(source):
    source.write("a.csv", "id,net\n1,5\n").write("b.jsonl", '{"NET": 2.5, "Id": 2, "note": "x"}\n')
    source.parquet("c.parquet", "SELECT 7::SMALLINT AS net, 3 AS id")
    assert source.table() == {
        "id": ("BIGINT", ["1", "2", "3"]),
        "net": ("DOUBLE", ["5.0", "2.5", "7.0"]),
        "note": ("VARCHAR", [None, "x", None]),
    }


def test_files_without_rows_or_values_force_no_type(source):
    source.parquet("a.parquet", "SELECT 'x' AS v, DATE '2024-01-01' AS day LIMIT 0").write("b.csv", "v\n")
    assert source.table() == {"v": ("VARCHAR", []), "day": ("DATE", [])}
    source.write("c.csv", "v,day\n1,\n")
    assert source.table() == {"v": ("BIGINT", ["1"]), "day": ("DATE", [None])}
    source.write("d.csv", "v,day\n2,true\n")
    assert source.table()["day"] == ("BOOLEAN", [None, "true"])


@pytest.mark.parametrize(
    ("first", "second", "type_", "values"),
    [
        ("2", "2.5::DOUBLE", "DOUBLE", ["2.0", "2.5"]),
        ("-1", "4000000000::UINTEGER", "BIGINT", ["-1", "4000000000"]),
        ("100.5", "0.125", "DECIMAL(6,3)", ["100.500", "0.125"]),
        (
            "DATE '2024-01-01'",
            "TIMESTAMP '2024-01-01 10:00'",
            "TIMESTAMP",
            ["2024-01-01 00:00:00", "2024-01-01 10:00:00"],
        ),
        ("2", "'x'", "VARCHAR", ["2", "x"]),
        ("'x'", "[1]", "JSON", ['"x"', "[1]"]),
    ],
)
def test_parquet_types_widen(source, first, second, type_, values):
    source.parquet("a.parquet", f"SELECT {first} AS v").parquet("b.parquet", f"SELECT {second} AS v")
    assert source.table() == {"v": (type_, values)}


def test_parquet_values_are_never_rounded(source):
    source.parquet("a.parquet", "SELECT 9007199254740993 AS v").load()
    source.parquet("b.parquet", "SELECT 2.5::DOUBLE AS v")
    assert '"9007199254740993" in column "v"' in source.refusal()
    assert "b.parquet" in source.refusal(columns={"v": "bigint"})
    assert source.table(columns={"v": "decimal(20, 1)"})["v"][1] == ["9007199254740993.0", "2.5"]


def test_parquet_files_that_agree_are_one_scan_with_the_filter_in_it(source):
    for name in ("a[1].parquet", "a1.parquet"):
        source.parquet(name, "SELECT range AS k, 'x' AS v FROM range(10)")
    data = source.load()
    assert [part.parquet for part in data.parts] == [part.file.path for part in data.parts]
    plan = source.sql(f"EXPLAIN (FORMAT json) SELECT v FROM ({data.select()}) WHERE k = 3")[0][1]
    assert plan.count('"Filters"') == 1
    assert '"FILTER"' not in plan


@pytest.mark.parametrize("column", ["v", "file_index"])
def test_folder_keys_are_columns_whose_type_does_not_depend_on_the_parts_read(source, column):
    source.parquet("year=2024/shop=01/a.parquet", f"SELECT 1 AS {column}")
    source.parquet("year=2025/shop=a%2Fb/a.parquet", f"SELECT 2 AS {column}")
    source.write("year=NULL/a.csv", f"{column}\n3\n")
    data = source.load()
    assert data.columns == ((column, "BIGINT"), ("shop", "VARCHAR"), ("year", "BIGINT"))
    assert source.sql(data.select()) == [(1, "01", 2024), (2, "a/b", 2025), (3, None, None)]
    assert source.sql(data.select(data.parts[:1])) == [(1, "01", 2024)]
    assert source.sql(data.select([])) == []
    assert "shop=a%2Fb" in source.refusal(columns={"shop": "int"})


def test_many_small_files_keep_their_rows_in_order(source):
    for file in range(20):
        source.write(f"{file:02}.csv", "n\n" + "".join(f"{file * 5000 + row}\n" for row in range(5000)))
    assert source.sql(source.load().select()) == [(n,) for n in range(100_000)]


def test_only_new_files_are_parsed_until_a_type_widens(source, opened):
    source.write("a.csv", "v\n1\n").write("b.csv", "v\n2\n").load()
    opened.clear()
    source.load(meta={"owner": "finance"})
    source.write("c.csv", "v,more\n3,x\n").load()
    assert opened == ["c.csv"]
    assert source.write("d.csv", "v\n04\n").table()["v"] == ("VARCHAR", ["1", "2", "3", "04"])
    source.path("d.csv").unlink()
    assert source.table()["v"] == ("BIGINT", ["1", "2", "3"])


def test_a_copy_follows_the_time_zone(source):
    source.write("a.csv", "at\n2024-01-01 10:00:00\n2024-01-01 10:00:00Z\n").load()
    source.connection.execute("SET TimeZone = 'Europe/Rome'")
    assert source.table()["at"][1] == ["2024-01-01 10:00:00+01", "2024-01-01 11:00:00+01"]


@pytest.mark.parametrize("lost", ["copy", "manifest", "everything"])
def test_a_damaged_cache_loses_nothing(source, lost):
    data = source.write("a.csv", "v\n1\n").load()
    if lost == "everything":
        shutil.rmtree(source.cache)
    elif lost == "copy":
        next(source.cache.glob("*/*.parquet")).unlink()
    else:
        next(source.cache.glob("*/manifest.json")).write_text('{"sett')
    assert source.load() == data


def test_loads_at_the_same_time_agree(source):
    source.write("a.csv", "v\n1\n").write("b.csv", "v\n2\n")
    files = list_files(source.root, "t", "data/t")

    def read(_):
        with duckdb.connect() as connection:
            data = load(connection, source.root, "t", SourceSpec(), files, source.cache)
            return connection.execute(data.select()).fetchall()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, range(4))) == [[(1,), (2,)]] * 4


def test_a_cache_that_cannot_be_written_fails_the_run(source):
    source.cache.parent.write_text("a file in the way")
    with pytest.raises(RunError, match="cannot keep a parsed copy"):
        source.write("a.csv", "v\n1\n").load()


def test_sweeping_keeps_only_the_copies_in_use(source):
    source.write("a.csv", "v\n1\n").load()
    data = source.write("a.csv", "v\n2\n").load()
    sweep(source.cache, ["t"], [data])
    assert [str(path) for path in source.cache.glob("*/*.parquet")] == [data.parts[0].parquet]
    sweep(source.cache, [], [])
    assert list(source.cache.iterdir()) == []


@pytest.mark.parametrize("column", ["n", "file_row_number"])
def test_a_sample_is_spread_over_files_and_rows(source, column):
    for file, (start, stop) in enumerate([(0, 50), (50, 70_000), (70_000, 120_000)]):
        source.parquet(f"{file}.parquet", f"SELECT range AS {column} FROM range({start}, {stop})")
    data = source.load()
    assert source.sql(f"SELECT {column} // 10000, count(*) FROM ({data.sample(1200)}) GROUP BY 1 ORDER BY 1") == [
        (spot, 100) for spot in range(12)
    ]
    assert data.sample(120_000) == data.select()


def test_files_written_side_by_side_share_a_late_type_and_the_time_zone(source, monkeypatch):
    monkeypatch.setattr(parsing, "_LARGE_BYTES", 1000)
    source.sql("SET threads = 3; SET TimeZone = 'Asia/Tokyo'")
    for number in range(5):
        last = "2.5,2024-01-01 10:00:00+00\n" if number == 2 else ""
        source.write(f"{number}.csv", "n,at\n" + f"{number},2024-01-01 10:00:00\n" * 5000 + last)
    table = source.table()
    assert table["n"] == (
        "DOUBLE",
        [n for n in ("0.0", "1.0", "2.0", "2.5", "3.0", "4.0") for _ in range(1 if n == "2.5" else 5000)],
    )
    assert set(table["at"][1]) == {"2024-01-01 10:00:00+09", "2024-01-01 19:00:00+09"}


def test_of_files_written_side_by_side_the_first_broken_one_is_named(source, monkeypatch):
    monkeypatch.setattr(parsing, "_LARGE_BYTES", 1000)
    for number in range(4):
        source.write(f"{number}.csv", "a,b\n" + "1,2\n" * 9000 + "1,2,3\n" * (number > 0))
    message = source.refusal()
    assert "1.csv:9002" in message
    assert "more fields" in message
