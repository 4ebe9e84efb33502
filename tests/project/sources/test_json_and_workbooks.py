import datetime as dt

import openpyxl
import pytest


def workbook(source, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(source.path("a.xlsx"))
    return source


def test_clean_json_reads_as_in_duckdb(source):
    source.write(
        "a.ndjson",
        '{"n": 1, "zip": "10", "pad": " x", "day": "2024-01-05", "mixed": 1, "big": 18446744073709551615,'
        ' "geo": {"at": ["2024-01-05T10:00:00Z"], "x": 1.5}}\n{"n": 2.5, "mixed": "x", "big": -1, "ok": true}\n{}\n',
    )
    theirs = f"FROM read_json('{source.path('a.ndjson')}')"
    data = source.load()
    assert data.columns == tuple(row[:2] for row in source.sql(f"DESCRIBE {theirs}"))
    assert source.sql(data.select()) == source.sql(theirs)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '\ufeff[\n {"k": 1},\n {"k": 2}\n]'),
        ("a.json.gz", '{"k": 1}\n{"k": 2}\n'),
        ("a.jsonl", '{"k": 1}\r\n\r\n{"K": 2}'),
    ],
)
def test_json_in_any_layout_gives_the_same_rows(source, name, text):
    assert source.write(name, text).write("none.json", "[]").table() == {"k": ("BIGINT", ["1", "2"])}


def test_json_with_many_sparse_keys_still_has_columns(source):
    data = source.write("a.jsonl", "".join(f'{{"k{n}": {n}}}\n' for n in range(250))).load()
    assert data.columns == tuple((f"k{n}", "BIGINT") for n in range(250))


def test_nested_values_are_neither_rounded_nor_guessed(source):
    source.write("a.jsonl", '{"s": {"n": [0.5, 9007199254740993], "day": "03-04-2024"}}\n')
    assert source.sql(source.load().select()) == [({"n": ["0.5", "9007199254740993"], "day": "03-04-2024"},)]


def test_a_column_declared_as_json_or_text_keeps_its_json(source):
    source.write("a.jsonl", '{"a": "x", "b": {"c": 1}}\n')
    assert source.sql(source.load(columns={"a": "json", "b": "varchar"}).select()) == [('"x"', '{"c":1}')]


def test_nested_values_widen_across_files(source):
    source.write("a.jsonl", '{"s": {"a": 1}, "l": [], "m": null}\n')
    source.write("b.jsonl", '{"s": {"b": "x"}, "l": [{"c": 1}], "m": [1]}\n')
    source.write("c.jsonl", '{"s": {"a": 0.5}, "l": [{"d": 2}]}\n')
    assert source.sql(source.load().select()) == [
        ({"a": 1, "b": None}, [], None),
        ({"a": None, "b": "x"}, [{"c": 1, "d": None}], [1]),
        ({"a": 0.5, "b": None}, [{"c": None, "d": 2}], None),
    ]


@pytest.mark.parametrize(
    ("text", "options", "says"),
    [
        ('{"k": 1}\n\n{"k": \n', {}, "a.jsonl:3"),
        ("1\n2\n", {}, "JSON objects"),
        ('{"k": 1, "K": 2}\n', {}, "twice"),
        ('{"k": 1}\n{"k": 2.5}\n', {"columns": {"k": "int"}}, "a.jsonl:2:7"),
        ('{"k": [2.5]}\n', {"columns": {"k": "int[]"}}, "[2.5]"),
        ('{"k": "03/04/2024"}\n', {}, "date_format"),
    ],
)
def test_bad_json_is_refused(source, text, options, says):
    assert says in source.write("a.jsonl", text).refusal(**options)


def test_cells_keep_their_values(source):
    header = [None, "n", "zip", "day", "at", "clock", "ok"]
    first = [None, 1e-12, "00184", dt.date(2024, 3, 4), dt.datetime(2024, 3, 4), dt.time(10, 5), True]
    second = [None, 0.1234567890123, 20121, None, dt.datetime(2024, 3, 4, 1, 2, 3), None, False]
    workbook(source, notes=[["From the till"]], data=[["Sales"], [], header, first, [], second])
    assert source.table() == {
        "n": ("DOUBLE", ["1e-12", "0.1234567890123"]),
        "zip": ("VARCHAR", ["00184", "20121"]),
        "day": ("DATE", ["2024-03-04", None]),
        "at": ("TIMESTAMP", ["2024-03-04 00:00:00", "2024-03-04 01:02:03"]),
        "clock": ("TIME", ["10:05:00", None]),
        "ok": ("BOOLEAN", ["true", "false"]),
    }
    assert source.sql("FROM duckdb_views() WHERE NOT internal") == []


def test_a_decimal_comma_applies_to_typed_text_and_not_to_numbers(source):
    workbook(source, data=[["v"], [1.234], ["1.234"], ["2,5"]])
    assert source.table(decimal=",")["v"] == ("DOUBLE", ["1.234", "1234.0", "2.5"])


def test_one_of_several_tables_must_be_named(source):
    workbook(source, north=[["k", "v"], [1, 2]], south=[["k", "v"], [3, 4]])
    assert 'sheet = "north" or sheet = "south"' in source.refusal()
    assert 'did you mean "south"?' in source.refusal(sheet="suoth")
    assert source.table(sheet="South")["k"] == ("BIGINT", ["3"])


def test_a_cell_without_a_value_is_refused_unless_it_is_named_as_null(source):
    assert "B2" in workbook(source, data=[["k", "v"], [1, "=1+1"]]).refusal()
    assert 'B3 of sheet "data" holds #N/A' in workbook(source, data=[["k", "v"], [1, 2], [3, "#N/A"]]).refusal()
    assert source.table(nulls=["#N/A"])["v"] == ("BIGINT", ["2", None])


def test_a_stray_far_cell_is_refused_before_it_takes_all_memory(source):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = "k", 1
    book.save(source.path("a.xlsx"))
    assert "stray cells" in source.refusal()


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_a_corrupt_file_is_named(source, name):
    assert f"data/t/{name}" in source.parquet("0.parquet", "SELECT 1 AS k").write(name, "not what it says").refusal()


@pytest.mark.parametrize("before", [0, 5000])
def test_a_json_line_may_be_longer_than_the_usual_buffer(source, before):
    source.write("a.jsonl", '{"v": "x"}\n' * before + f'{{"v": "{"y" * 20_000_000}"}}\n{{"v": "z"}}\n')
    lengths = source.sql(f"SELECT strlen(v) FROM ({source.load().select()})")
    assert lengths == [(1,)] * before + [(20_000_000,), (1,)]
