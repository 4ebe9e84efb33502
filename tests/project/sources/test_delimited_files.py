import gzip

import pytest

CLEAN = {"id": ("BIGINT", ["1", "2"]), "shop": ("VARCHAR", ["Café", "b"]), "net": ("DOUBLE", ["1.5", "-20.0"])}


@pytest.mark.parametrize(
    "text",
    [
        "id,shop,net\n1,Café,1.5\n2,b,-20",
        "\ufeffid,shop,net\r\n1,Café,1.5\r\n2,b,-20\r\n",
        "id,shop,net\r1,Café,1.5\r2,b,-20\r",
        "id,shop,net\n1,Café,1.5\r\n   \n2,b,-20\n",
        "id;shop;net\n1;Café;1,5\n2;b;-20\n",
        "id\tshop\tnet\n1\tCafé\t1.5\n2\tb\t-20\n",
        "sep=|\nid|shop|net\n1|Café|1.5\n2|b|-20\n",
        "id , shop , net\n1 , Café , 1.5\n2 , b , -20\n",
        "id,shop,net,\n1,Café,1.5,\n2,b,-20,\n",
        '"Sales, by\nshop"\n\n\nid,shop,net\n\n1,Café,1.5\n,,\n2,b,-20\n\n',
        "Sales,,\nExported,today,\nid,shop,net\n1,Café,1.5\n2,b,-20\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(source, text):
    assert source.write("a.csv", text).table() == CLEAN


@pytest.mark.parametrize("name", ["a.TSV", "a.tsv.GZ", "it's [1] *?.tsv"])
def test_any_file_name_works(source, name):
    assert source.write(name, "id\tshop\tnet\n1\tCafé\t1.5\n2\tb\t-20\n").table() == CLEAN


@pytest.mark.parametrize(
    ("text", "header", "rows"),
    [
        (",a\nx,y\nz,w\n", ["column0", "a"], 2),
        ("a,A,a\n1,2,3\n", ["a", "A_1", "a_2"], 1),
        ("1,x\n2,y\n", ["column0", "column1"], 2),
        ("country,2020,2021\nit,5,6\n", ["country", "2020", "2021"], 1),
        ("id,1,2\n7,5,6\n", ["id", "1", "2"], 1),
        ("tags\na|b\nc|d\n", ["tags"], 2),
        ("a,b\n", ["a", "b"], 0),
    ],
)
def test_the_header_is_found_without_losing_a_row(source, text, header, rows):
    data = source.write("a.csv", text).load()
    assert ([name for name, _ in data.columns], data.rows) == (header, rows)


def test_the_header_can_be_stated(source):
    source.write("a.csv", "a,b\nc,d\ne,g\n")
    assert source.table(header=2) == {"c": ("VARCHAR", ["e"]), "d": ("VARCHAR", ["g"])}
    assert source.load(header=False).rows == 3


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("k,v\n1,2\n3,4,x\n5,6,y\n7,8,z\n", ["a.csv:3", "more fields"]),
        ("name,city\nann,rome,x\nbob,oslo,y\n", ["a.csv:2", "more fields"]),
        ('k,v\n1,"two\nlines"\n3\n', ["a.csv:4", "fewer fields"]),
        ('k,v\n1,"open\n2,x\n', ["a.csv:2", "quote"]),
        ("k,v\n,kg\n1,2\n", ["a.csv:2", "units"]),
        ("k,v\n1,2\n3,4\nTotal,6\n", ["a.csv:4", 'totals = "drop"']),
        ("\n\n", ["a.csv", "no header"]),
        ("k,v\n1,é\n".encode("cp1252"), ["a.csv", "encoding"]),
        ("k,v\n1,é\n".encode("utf-16"), ["a.csv", "encoding"]),
        (("k,v\n" + "1,x\n" * 9000 + "1,é\n").encode("cp1252"), ["a.csv:9002", "encoding"]),
    ],
    ids=lambda value: None if isinstance(value, list) else ascii(value[:20]),
)
def test_a_broken_file_is_refused_at_its_place(source, text, says):
    message = source.write("0.csv", "k,v\n1,2\n").write("a.csv", text).refusal()
    assert [part for part in says if part not in message] == []


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz"])
def test_a_cut_off_archive_is_refused(source, name):
    source.path(name).write_bytes(gzip.compress("".join(f'{{"k":{n}}}\n' for n in range(9000)).encode())[:-200])
    assert "damaged" in source.refusal()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_read_when_named(source, encoding):
    source.write("a.csv", "id,shop,net\n1,Café,1.5\n2,b,-20\n".encode(encoding))
    assert source.table(encoding=encoding) == CLEAN


def test_a_row_of_totals_is_dropped_or_kept_as_asked(source):
    source.write("a.csv", "k,v\n1,2\n3,4\nTotal,6\n")
    assert source.table(totals="drop")["k"] == ("BIGINT", ["1", "3"])
    assert source.table(totals="keep")["k"] == ("VARCHAR", ["1", "3", "Total"])


def test_quotes_keep_empty_text_and_padding(source):
    source.write("a.csv", 'k,v\n1,""\n2,\n3," x "\n')
    assert source.table()["v"] == ("VARCHAR", ["", None, " x "])
    assert source.write("a.csv", "k,v\n1, x \n").table(trim=False)["v"] == ("VARCHAR", [" x "])


def test_spellings_of_null_are_text_until_named(source):
    source.write("a.csv", "v\n1\nNA\n")
    assert source.table()["v"] == ("VARCHAR", ["1", "NA"])
    assert source.table(nulls=["NA"])["v"] == ("BIGINT", ["1", None])


@pytest.mark.parametrize(
    "options", [{"separator": "ab"}, {"header": 0}, {"encoding": "klingon"}, {"date_format": "dd/mm"}]
)
def test_an_unusable_option_is_named(source, options):
    assert f"has {next(iter(options))} =" in source.write("a.csv", "v\n1\n").refusal(**options)


@pytest.mark.parametrize("other", ['"a"', "a b c d e f g"])
@pytest.mark.parametrize(("cell", "expected"), [('" x"', " y "), ('"x "', " y "), ('"x x"', "y")])
def test_quoted_padding_is_found_among_many_quotes_or_many_spaces(source, other, cell, expected):
    source.write("a.csv", f"k,v\n1, y \n2,{cell}\n" + f"3,{other}\n" * 9)
    assert source.table()["v"][1][0] == expected
