"""Within the limits a project runs. Past them it is refused in seconds, and in little memory."""

import io
import json
import resource
import zipfile

import pytest

from forerun.limits import MOST_COLUMNS, MOST_NESTING, MOST_SQL_BYTES, MOST_STEPS

NAMES = [f"c{number}" for number in range(MOST_COLUMNS + 1)]
TOO_WIDE = "has 10,001 columns, more than the limit of 10,000"


def vast_workbook():
    with zipfile.ZipFile(contents := io.BytesIO(), "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "")
        archive.filelist[0].file_size = 3 << 30
    return contents.getvalue()


PAST = {
    "workbook": (lambda: {"steps/x.sql": "from w", "data/w.xlsx": vast_workbook()}, "more than 2 GB\n  data/w.xlsx"),
    "steps": (lambda: {f"steps/s{n}.sql": "select 1" for n in range(MOST_STEPS + 1)}, "has 10,001 steps"),
    "size": (lambda: {"steps/x.sql": "select 1" + ",1" * MOST_SQL_BYTES}, "limit of 1,000,000\n  steps/x.sql"),
    "nesting": (lambda: {"steps/x.sql": "select " + "1 + " * 9 * MOST_NESTING + "1"}, "nested deeper than the limit"),
    "csv": (lambda: {"steps/x.sql": "from w", "data/w.csv": ",".join(NAMES)}, f"{TOO_WIDE}\n  data/w.csv"),
    "json": (lambda: {"steps/x.sql": "from w", "data/w.json": json.dumps(dict.fromkeys(NAMES, 1))}, TOO_WIDE),
    "pivot": (lambda: {"steps/x.sql": "pivot (from range(50000)) on range"}, "PIVOT has more columns than the limit"),
    "json nesting": (
        lambda: {"steps/x.sql": "from w", "data/w.json": '{"a":' * 200 + "1" + "}" * 200},
        "nested more than 128 deep\n  data/w.json",
    ),
}


def capped():
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))


@pytest.mark.parametrize(("files", "message"), PAST.values(), ids=PAST)
def test_past_a_limit_the_refusal_is_quick_and_clear(folder, files, message):
    for name, contents in files().items():
        folder.write(name, contents)
    with folder.toml("threads = 2").process("run", preexec_fn=capped) as process:
        printed = process.communicate()[1]
    assert process.returncode in (1, 2)
    assert message in printed


def test_sql_nested_deeper_than_python_recurses_runs(folder):
    folder.steps(added="select " + "id + " * 900 + "0 as n from orders").run()
    assert folder.rows("added") == [(900,), (1800,), (2700,)]


def test_a_wide_file_keeps_its_values(folder):
    folder.write("data/wide.csv", f"{','.join(NAMES[:400])}\n{','.join(map(str, range(1, 401)))}\n")
    folder.steps(copied="from wide").run()
    assert folder.rows("copied") == [tuple(range(1, 401))]


def test_very_long_sql_runs_as_its_text(folder):
    folder.steps(chosen=f"select id from orders where region in ('north', '{'x' * 200_000}')").run()
    assert folder.rows("chosen") == [(1,), (3,)]
    assert "more than 200,000 characters" in folder.cli("explain").stdout
