import pytest

from forerun.project.sources import parsing

ZONED = "TIMESTAMP WITH TIME ZONE"


def column(source, values, name="a.csv"):
    return source.write(name, "k;v\n" + "".join(f"x;{value}\n" for value in values))


def test_a_clean_file_reads_as_in_duckdb(source):
    source.write(
        "a.csv",
        "i,d,b,day,clock,at,zoned,text,none\n"
        "-1,1e3,yes,2024-01-05,10:00:00,2024-01-05T10:00:00.5,2024-01-05 10:00:00+02,+39,\n"
        "9223372036854775807,.125,no,,23:59:59,2024-01-06,2024-01-05T10:00:00Z,y,\n",
    )
    theirs = f"FROM read_csv('{source.path('a.csv')}', sample_size = -1)"
    data = source.load()
    assert data.columns[:-1] == tuple(row[:2] for row in source.sql(f"DESCRIBE {theirs}"))[:-1]
    assert source.sql(data.select()) == source.sql(theirs)


@pytest.mark.parametrize(
    "values",
    [
        ["1", "007"],
        ["1", "99999999999999999999"],
        ["0.5", "9007199254740993"],
        ["0.5", "0.1234567890123456789012"],
        ["0.5", "1e999"],
        ["1", "0x1F"],
        ["2024-01-01", "2024-02-30"],
        ["192.168.100.200"],
        ["555 123 456", "(1)"],
    ],
)
def test_values_that_a_type_would_change_stay_text(source, values):
    assert column(source, values).table()["v"] == ("VARCHAR", values)


@pytest.mark.parametrize(
    ("values", "type_", "expected"),
    [
        (["1.234,5", "2.000", "1,234"], "DOUBLE", ["1234.5", "2000.0", "1.234"]),
        (["1,234.5", "2,000", "(7.25)", "3.5-"], "DOUBLE", ["1234.5", "2000.0", "-7.25", "-3.5"]),
        (["1\xa0234,5", "\u22122", "\uff11\uff12"], "DOUBLE", ["1234.5", "-2.0", "12.0"]),
        (["07/08/2023", "25/12/2023"], "DATE", ["2023-08-07", "2023-12-25"]),
        (["7/8/23 1:05 PM", "12/25/23"], "TIMESTAMP", ["2023-07-08 13:05:00", "2023-12-25 00:00:00"]),
        (["07.08.2023"], "DATE", ["2023-08-07"]),
        (["7 Aug 2023", "August 8, 2023", "2023/08/09"], "DATE", ["2023-08-07", "2023-08-08", "2023-08-09"]),
        (["2023-08-07 10:00:00.123456789"], "TIMESTAMP_NS", ["2023-08-07 10:00:00.123456789"]),
    ],
)
def test_other_spellings_give_the_same_values(source, values, type_, expected):
    assert column(source, values).table()["v"] == (type_, expected)


@pytest.mark.parametrize(
    ("values", "fix", "options", "expected"),
    [
        (["5", "1,234"], "decimal", {"decimal": "."}, "1234.0"),
        (["5", "1.234"], "decimal", {"decimal": ","}, "1234.0"),
        (["01/01/2023", "07/08/2023"], "date_format", {"date_format": "%m/%d/%Y"}, "2023-07-08"),
        (["25/12/2023", "12/25/2023"], "varchar", {"columns": {"v": "varchar"}}, "12/25/2023"),
        (["1.5", "2,5"], "varchar", {"columns": {"v": "varchar"}}, "2,5"),
    ],
)
def test_a_doubtful_value_is_refused_with_the_option_that_settles_it(source, values, fix, options, expected):
    message = column(source, values).refusal()
    assert [part for part in ("a.csv:3", f'"{values[1]}" in column "v"', fix) if part not in message] == []
    assert source.table(**options)["v"][1][1] == expected


def test_a_sibling_file_settles_the_order_of_a_date_while_it_is_there(source):
    column(column(source, ["07/08/2023"]), ["12/25/2023"], "b.csv")
    assert source.table()["v"] == ("DATE", ["2023-07-08", "2023-12-25"])
    source.path("b.csv").unlink()
    assert "day or the month" in source.refusal()


def test_a_date_format_of_digits_leaves_other_integers_alone(source):
    table = source.write("a.csv", "day,n\n20230807,20230807\n20230808,5\n").table(date_format="%Y%m%d")
    assert table == {"day": ("DATE", ["2023-08-07", "2023-08-08"]), "n": ("BIGINT", ["20230807", "5"])}


@pytest.mark.parametrize(
    ("usual", "late", "type_", "expected"),
    [
        ("7", "8", "BIGINT", "8"),
        ("7", "0.25", "DOUBLE", "0.25"),
        ("7", " 8 ", "BIGINT", "8"),
        ("20121", "00184", "VARCHAR", "00184"),
        ("1.5", "1.5.2", "VARCHAR", "1.5.2"),
        ("1.5", "9007199254740993", "VARCHAR", "9007199254740993"),
        ("1,5", "1.000,5", "DOUBLE", "1000.5"),
        ("", "3", "BIGINT", "3"),
        ("true", "1", "VARCHAR", "1"),
        ("2023-01-01", "2023-02-30", "VARCHAR", "2023-02-30"),
        ("2023-01-01", "2023-01-01 10:00", "TIMESTAMP", "2023-01-01 10:00:00"),
        ("2023-01-01 10:00:00", "2023-01-01 10:00+02", ZONED, "2023-01-01 08:00:00+00"),
        ("07/08/2023", "12/25/2023", "DATE", "2023-12-25"),
        ("25/12/2023", "26/12/2023 10:00", "TIMESTAMP", "2023-12-26 10:00:00"),
    ],
)
def test_the_last_row_of_a_large_file_still_decides_its_type(source, monkeypatch, usual, late, type_, expected):
    monkeypatch.setattr(parsing, "_LARGE_BYTES", 1000)
    found, values = column(source, [usual] * 5000 + [late]).table()["v"]
    assert (found, len(values), values[-1]) == (type_, 5001, expected)


@pytest.mark.parametrize(
    ("declared", "good", "expected", "bad"),
    [
        ("integer", "007.0", "7", "2.5"),
        ("tinyint", "1e2", "100", "300"),
        ("decimal(9, 2)", "1.234,50", "1234.50", "0,125"),
        ("hugeint", "170141183460469231731687303715", "170141183460469231731687303715", "x"),
        ("double", "+1.5", "1.5", "9007199254740993"),
        ("float", "0.1", "0.1", "0.123456789012"),
        ("date", "25/12/2023", "2023-12-25", "2023-01-01 10:00"),
        ("timestamp", "2023-01-01 10:00", "2023-01-01 10:00:00", "2023-01-01 10:00:00+02"),
        ("integer[]", "[1.0]", "[1]", "[1.5]"),
        ("enum('a', 'b')", "a", "a", "c"),
    ],
)
def test_a_declared_type_takes_only_values_that_it_holds_exactly(source, declared, good, expected, bad):
    assert column(source, [good, ""]).table(columns={"V": declared})["v"][1] == [expected, None]
    message = column(source, [good, bad]).refusal(columns={"V": declared})
    assert "a.csv:3" in message
    assert f'"{bad}" in column "v"' in message


def test_a_declaration_must_name_a_column_and_a_type(source):
    source.write("a.csv", "amount\n1\n")
    assert 'did you mean "amount"?' in source.refusal(columns={"amuont": "int"})
    assert "not a type" in source.refusal(columns={"amount": "whole number"})
