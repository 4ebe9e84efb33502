"""The user's functions and operators on Spark's executors."""

# ruff: noqa: F811

import pickle
import subprocess
import sys

import pytest
from spark_project import lake  # noqa: F401
from spark_server import spark_url  # noqa: F401

from forerun.engines.protocol import QueryFailed
from forerun.engines.spark.engine import SparkEngine
from forerun.project.python.code import Setting

pytestmark = pytest.mark.server

EVENTS = """
SELECT i AS id, nullif(i % 4, 3) AS k, CASE WHEN i % 5 > 0 THEN 'é' || i END AS word, (i / 8)::DECIMAL(6,2) AS amount,
    DATE '2024-03-20' + i::INT AS day, TIMESTAMPTZ '2024-03-31 00:00:00+00' + INTERVAL (i) HOUR AS moment
FROM range(30) AS t(i)
"""


@pytest.fixture
def refusals(monkeypatch):
    """Why Spark gave up work, which the run then did here."""
    found, running = [], SparkEngine._running

    def noting(*arguments):
        try:
            return running(*arguments)
        except QueryFailed as error:
            found.append(str(error))
            raise

    monkeypatch.setattr(SparkEngine, "_running", noting)
    return found


def test_functions_give_what_they_give_here(lake):
    lake.data(events=EVENTS)
    lake.folder.write("suffixes.py", "LATE = '!'")
    lake.python("""
        import datetime
        import pyarrow.compute as pc

        @fr.function
        def shout(word: str, times: int | None) -> str:
            import suffixes
            return word.upper() + suffixes.LATE * (9 if times is None else times)

        @fr.function
        def wall_clock(moment: datetime.datetime, day: datetime.date) -> str:
            return f"{moment} {day}"

        @fr.function(returns="VARCHAR")
        def described(values: pa.Array) -> pa.Array:
            return pc.binary_join_element_wise(values.cast(pa.string()), str(values.type), " ")
    """)
    lake.folder.steps(out="select id, shout(word, k), wall_clock(moment, day), described(moment) from events")
    lake.agrees()
    assert len(lake.functions) == 3


def test_a_function_sees_no_row_that_a_guard_drops(lake):
    lake.data(events=EVENTS)
    lake.python("@fr.function\ndef inverse(n: int) -> float:\n    return 1 / n")
    lake.folder.steps(
        cases="""select id, case when k = 0 then 0 when id > 9 then inverse(60 // k) else inverse(k) end,
            coalesce(nullif(k = 0, false)::int, inverse(k)) from events where k = 0 or inverse(k) > 0.7""",
        sums="""select inverse(id + 1) > 0.1, sum(inverse(k)) filter (k > 0), max(inverse(id)) from events
            where id in (select id from orders) or id > 5 group by 1""",
        top="select inverse(k) from (select k from events order by k desc limit 3)",
    )
    lake.agrees()
    assert lake.functions


def test_an_error_names_the_users_lines(lake):
    lake.python("""
        def divided(n):
            return 1 / (n - 2)

        @fr.function
        def inverse(n: int) -> float:
            return divided(n)
    """)
    lake.folder.steps(out="select inverse(id) from orders")
    text = lake.failure()
    assert "function inverse failed: ZeroDivisionError" in text
    assert "steps/code.py:7\n" in text and "called by inverse, steps/code.py:11: return divided(n)" in text
    assert lake.functions


def test_a_file_that_is_read_there_is_tracked(lake):
    lake.folder.write("rate.txt", "2")
    lake.python("@fr.function\ndef rated(n: int) -> int:\n    return n * int(open('rate' + '.txt').read())")
    lake.folder.steps(out="select rated(id) from orders where id = 3").run(engine="lake")
    assert lake.functions and lake.folder.run(engine="lake") == {}
    lake.folder.write("rate.txt", "10")
    assert "out" in lake.folder.run(engine="duckdb")
    assert lake.folder.rows("out") == [(30,)]


def test_code_that_reads_something_else_there_runs_here(lake, refusals, monkeypatch):
    monkeypatch.setenv("SHOP_RATE", "7")
    lake.python("import os\n@fr.function\ndef rated(n: int) -> int:\n    return n * int(os.environ['SHOP_RATE'])")
    lake.folder.steps(out="select rated(id) from orders where id = 3").project.run(engine="lake")
    assert lake.folder.rows("out") == [(21,)]
    assert "steps/code.py:rated uses variable SHOP_RATE" in refusals[0]


def test_workers_without_forerun_are_reported(lake, refusals, tmp_path):
    (tmp_path / "forerun.py").write_text("raise ModuleNotFoundError(\"No module named 'forerun'\")")
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path}:$PYTHONPATH exec {sys.executable} "$@"')
    python.chmod(0o755)
    lake.toml(f'options = {{ "spark.sql.execution.pyspark.python" = "{python}" }}')
    lake.python("@fr.function\ndef twice(n: int) -> int:\n    return 2 * n")
    lake.folder.steps(out="select twice(id) from orders").project.run(engine="lake")
    assert "a worker cannot import forerun: No module named 'forerun'" in refusals[0]
    assert "install the same version of forerun" in refusals[0]


@pytest.mark.parametrize("extra", ["WORDS = open(__file__[:-7] + 'words.txt').read()", "WORDS = LOCK and 'good'"])
def test_code_runs_where_the_projects_folder_is_not(folder, extra):
    folder.write("steps/words.txt", "good")
    folder.write("steps/beside.py", "from tools import marks")
    folder.write("tools/marks.py", "MARK = '!'")
    call = "def call():\n    import beside\n    return LOCK and WORDS + beside.marks.MARK"
    lock = "__import__('threading').Lock()" if "LOCK" in extra else "True"
    folder.write("steps/code.py", f"LOCK = {lock}\n{extra}\n{call}")
    (setting := Setting(folder.root, ["steps/code.py", "steps/beside.py"])).open()
    try:
        parcel = pickle.dumps(setting.pack(__import__("steps.code").code.call))
    finally:
        setting.close()
    folder.root.rename(folder.root.with_name("gone"))
    worker = "import pickle, sys\nwith pickle.load(sys.stdin.buffer).opened() as call: print(call())"
    assert subprocess.check_output([sys.executable, "-c", worker], input=parcel) == b"good!\n"


def test_operators_give_what_they_give_here(lake):
    lake.data(events=EVENTS, limits="SELECT nullif(i, 3) AS k, i * 1.5 AS most FROM range(1, 6) AS t(i)")
    lake.python("""
        @fr.operator(partition_by=["k"], order_by=["day"])
        def running(events: pd.DataFrame) -> pd.DataFrame:
            return events.assign(total=events["amount"].cumsum(), hour=events["moment"].dt.hour)

        @fr.operator(partition_by=["k"], outputs=["sizes", "lasts"], order_by=["id"])
        def paired(events: pa.Table, limits: pa.Table, orders: pa.Table):
            return pa.table({"sizes": [[len(events), len(limits), len(orders)]]}), events.slice(0, 1)

        @fr.operator(rowwise=True, columns={"id": int, "known": bool})
        def known(events: pd.DataFrame, orders: pd.DataFrame) -> pd.DataFrame:
            return pd.DataFrame({"id": events["id"], "known": events["id"].isin(orders["id"])})

        @fr.operator(columns={"n": int})
        def counted(events: pd.DataFrame) -> pd.DataFrame:
            return pd.DataFrame({"n": [len(events)]})
    """)
    lake.agrees()
    assert lake.operators == {"running", "paired", "known"}


def test_an_operators_results_are_checked_there(lake):
    code = """
        @fr.operator(partition_by=["region"]{})
        def odd(orders: pd.DataFrame) -> pd.DataFrame:
            return orders.assign(amount=orders["amount"] / 2 if len(orders) == 1 else orders["amount"]{})
    """
    lake.python(code.format("", ""))
    lake.folder.write("data/orders.csv", "id,region,amount\n1,north,10\n3,north,5\n")
    lake.folder.run(engine="duckdb")
    lake.folder.write("data/orders.csv", "id,region,amount\n1,north,10\n2,south,21\n3,north,5\n")
    lake.folder.run(engine="lake", full=True)
    assert lake.operators and lake.folder.rows("odd") == [(1, "north", 10), (2, "south", 10.5), (3, "north", 5)]

    lake.python(code.format(', columns={"id": int, "region": str, "amount": float}', ", region='east'"))
    assert 'operator odd changes "region", which it is partitioned by' in lake.failure()
