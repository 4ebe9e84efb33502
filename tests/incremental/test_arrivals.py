"""Change logs, and text files that grow."""

import pytest

import forerun as fr

LOG = '[sources.log]\nkey = ["id"]\norder_by = "version"\ndeleted = "op = \'D\'"\n'
TOTALS = "select region, sum(amount) as total from {} group by region"
BATCHES = [
    ("late", "4,1,I,south,7\n", [("north", 15), ("south", 27)]),
    ("corrected", "1,3,U,south,100\n", [("north", 5), ("south", 127)]),
    ("out of order", "1,2,U,north,999\n", [("north", 5), ("south", 127)]),
    ("repeated", "1,3,U,south,100\n4,1,I,south,7\n", [("north", 5), ("south", 127)]),
    ("deleted", "3,2,D,,\n", [("south", 127)]),
    ("deleted before it came", "5,2,D,,\n", [("south", 127)]),
    ("came after it was deleted", "5,1,I,north,50\n", [("south", 127)]),
    ("back again", "3,3,I,west,1\n", [("south", 127), ("west", 1)]),
]


def how(folder, **options):
    report = folder.project.run(**{"incremental": True} | options)
    assert report.fallbacks == []
    return report.outputs[0].how


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.fixture
def log(folder):
    header = "id,version,op,region,amount\n"
    folder.toml(LOG).steps(totals=TOTALS.format("log"))
    first = folder.write("data/log/0.csv", header + "1,1,I,north,10\n2,1,I,south,20\n3,1,I,north,5\n")
    assert how(folder) == "full"
    return header, first


@pytest.mark.parametrize("one_file", [False, True], ids=["new files", "one growing file"])
def test_a_change_log_counts_only_the_latest_row_of_each_key(one_file, folder, log):
    header, first = log
    for number, (name, rows, expected) in enumerate(BATCHES, 1):
        if one_file:
            append(first, rows)
        else:
            folder.write(f"data/log/{number}.csv", header + rows)
        assert (how(folder), folder.rows("totals")) == ("incremental", expected), name


def test_removing_a_file_of_a_change_log_brings_the_earlier_rows_back(folder, log):
    second = folder.write("data/log/1.csv", log[0] + "1,2,U,south,1\n3,2,D,,\n")
    assert (how(folder), folder.rows("totals")) == ("incremental", [("south", 21)])
    second.unlink()
    assert (how(folder), folder.rows("totals")) == ("incremental", [("north", 15), ("south", 20)])


def test_a_new_row_that_ties_with_an_old_one_is_refused(folder, log):
    folder.write("data/log/1.csv", log[0] + "2,1,U,south,21\n")
    with pytest.raises(fr.ForerunError, match="version"):
        how(folder)
    assert folder.rows("totals") == [("north", 15), ("south", 20)]


def test_rows_appended_to_a_csv_file_are_added(folder):
    how(folder.steps(totals=TOTALS.format("orders")))
    append(folder.root / "data/orders.csv", "3,north,5\n4,west,1\n")
    assert (how(folder), folder.rows("totals")) == ("incremental", [("north", 20), ("south", 20), ("west", 1)])


def test_a_large_csv_file_gives_its_appended_rows_as_the_delta(landing):
    folder, lines = landing.folder, "".join(f"{i},r{i % 3},{i % 100}\n" for i in range(250_000))
    path = folder.write("data/orders.csv", "id,region,amount\n" + lines)
    landing.sources["orders"] = f"FROM '{path}'"
    landing.steps(totals="select region, count(distinct amount) as n, sum(amount) as total from orders group by all")
    landing.run(incremental=True)
    append(path, "1,r1,1000\n2,r9,2\n")
    scans = landing.next_run("--incremental")[1]
    assert {name: rows for name, rows in scans.items() if name.startswith("orders")} == {"orders (added)": 2}
    assert landing.how(incremental=True) == "incremental"


def test_a_line_that_is_cut_between_fields_stops_the_run_until_it_is_whole(folder):
    how(folder.steps(totals=TOTALS.format("orders")))
    append(path := folder.root / "data/orders.csv", "4,south,1\n5,no")
    with pytest.raises(fr.ForerunError, match=r"orders\.csv:6"):
        how(folder)
    assert folder.rows("totals") == [("north", 15), ("south", 20)]
    append(path, "rth,300\n")
    assert (how(folder), folder.rows("totals")) == ("incremental", [("north", 315), ("south", 21)])


def test_a_line_that_is_cut_in_its_last_field_counts_once_when_it_is_whole(folder):
    how(folder.steps(totals=TOTALS.format("orders")))
    append(path := folder.root / "data/orders.csv", "4,north,3")
    how(folder)
    append(path, "00\n")
    assert (how(folder), folder.rows("totals")) == ("incremental", [("north", 315), ("south", 20)])


def test_a_line_that_its_writer_is_still_on_is_not_counted(folder):
    folder.steps(totals=TOTALS.format("orders")).run()
    with (folder.root / "data" / "orders.csv").open("a") as file:
        print("4,west,3", end="", file=file, flush=True)
        assert "is writing it" in folder.refusal(status=1)
        assert folder.rows("totals") == [("north", 15), ("south", 20)]
        file.write("00")
    folder.run()
    assert folder.rows("totals") == [("north", 15), ("south", 20), ("west", 300)]


def test_one_more_of_many_small_files_is_a_delta(folder):
    for number in range(301):
        if number == 300:
            assert how(folder.steps(totals=TOTALS.format("log")), incremental=False) == "full"
        folder.write(f"data/log/{number}.csv", f"region,amount\nnorth,{number}\n")
    assert (how(folder, incremental=False), folder.rows("totals")) == ("incremental", [("north", sum(range(301)))])
