import os
import sqlite3
import sys
from contextlib import closing

import pandas as pd
import pytest

MODULE = """
    import helpers
    from lib.deep import Scale as Renamed
    OFFSET = 100
    def unrelated(): return 0
    @fr.function
    def f(n: int) -> int:
        from beside import late
        return helpers.bump(n) * Renamed().factor() + OFFSET + late()
    @fr.operator
    def other(orders: pa.Table): return orders
"""
FILES = {
    "helpers.py": "def bump(n): return n + 1\ndef unused(): return 1\n",
    "lib/deep.py": "from .base import BASE\nclass Scale:\n    def factor(self): return BASE\n",
    "lib/base.py": "BASE = 2\n",
    "steps/beside.py": "import sys; sys.path.insert(0, 'vendor')\nimport outer\ndef late(): return outer.VALUE\n",
    "vendor/outer.py": "from inner import VALUE\n",
    "vendor/inner.py": "VALUE = 0\n",
}


def edit(folder, name, old, new):
    """It keeps the file's size and its time of modification."""
    path = folder.root / name
    before, text = path.stat(), path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_any_code_that_is_reached_makes_a_step_stale_and_no_other(code):
    folder = code(MODULE).steps(out="select f(1)")
    for name, text in FILES.items():
        folder.write(name, text)
    search_path = list(sys.path)
    folder.run()
    edit(folder, "helpers.py", "return 1", "return 2  # no step gets here")
    edit(folder, "steps/code.py", "def unrelated(): return 0", "\n# moved\ndef unrelated(): return 1")
    assert folder.run() == {}
    edit(folder, "helpers.py", "n + 1", "n + 2")
    assert (folder.run(), folder.rows("out")) == ({"out": "the code of f changed"}, [(106,)])
    for name, old, new, value in [
        ("lib/base.py", "2", "3", 109),
        ("steps/code.py", "100", "200", 209),
        ("vendor/inner.py", "0", "1", 210),
    ]:
        edit(folder, name, old, new)
        assert "out" in folder.run(select="out")
        assert folder.rows("out") == [(value,)]
    assert sys.path == search_path
    assert {"helpers", "steps", "inner"}.isdisjoint(sys.modules)


READS = {
    "text": "open(at('text.csv')).read().split()[1]",
    "path": "pathlib.Path(at('path.csv')).read_text().split()[1]",
    "imported": "IMPORTED",
    "cached": "cached()",
    "numpy": "np.loadtxt(at('numpy.csv'), skiprows=1)",
    "pandas": "pd.read_csv(at('pandas.csv')).v[0]",
    "pandas_parquet": "pd.read_parquet(at('pandas_parquet.parquet')).v[0]",
    "polars": "pl.read_csv(at('polars.csv')).item()",
    "polars_scan": "pl.scan_parquet(at('polars_scan.parquet')).collect().item()",
    "arrow": "pyarrow.csv.read_csv(at('arrow.csv'))[0][0].as_py()",
    "arrow_parquet": "pyarrow.parquet.read_table(at('arrow_parquet.parquet'))[0][0].as_py()",
    "duck": "duckdb.default_connection().cursor().read_csv('files/duck.csv').fetchall()[0][0]",
    "lite": "sqlite3.connect(at('lite.db')).execute('select max(v) from t').fetchone()[0]",
    "threaded": "ThreadPoolExecutor().submit(pd.read_csv, at('threaded.csv')).result().v[0]",
    "listed": "len(glob.glob(at('listed/*')))",
    "present": "1 + os.path.exists(at('present'))",
    "variable": "os.getenv('FORERUN_TEST_VALUE')",
}
READING = """
import duckdb, functools, glob, os, pathlib, sqlite3, pyarrow.csv, pyarrow.parquet
import forerun as fr, numpy as np, pandas as pd, polars as pl
from concurrent.futures import ThreadPoolExecutor
def at(name): return os.path.join("files", name)
@functools.cache
def cached(): return open(at("cached.csv")).read().split()[1]
"""


def test_what_the_code_reads_makes_it_stale(folder, monkeypatch):
    def put(value):
        files = folder.write(f"files/listed/{value}", "").parent.parent
        for name, read in READS.items():
            if f"{name}.parquet" in read:
                pd.DataFrame({"v": [value]}).to_parquet(files / f"{name}.parquet")
            else:
                folder.write(f"files/{name}.csv", f"v\n{value}\n")
        with closing(sqlite3.connect(files / "lite.db")) as database:
            database.executescript(f"create table if not exists t (v); insert into t values ({value})")
        monkeypatch.setenv("FORERUN_TEST_VALUE", str(value))

    for name, read in READS.items():
        head = READING + "IMPORTED = open(at('imported.csv')).read().split()[1]\n" * (name == "imported")
        folder.write(f"steps/{name}_code.py", f"{head}@fr.function\ndef get_{name}() -> int: return int({read})")
        folder.steps(**{f"by_{name}": f"select get_{name}()"})
    put(1)
    folder.run()
    assert folder.run() == {}
    put(2)
    folder.write("files/present", "")
    assert set(folder.run()) == {f"by_{name}" for name in READS}
    assert folder.sql(" union ".join(f"from by_{name}" for name in READS)) == [(2,)]


@pytest.mark.slow
def test_what_the_code_writes_does_not(code):
    folder = code("""
        import tempfile
        @fr.operator
        def out(orders: pl.DataFrame):
            orders.write_parquet("copy.parquet")
            orders.to_pandas().to_csv("copy.csv")
            with open("log.txt", "a") as log, tempfile.TemporaryDirectory() as scratch:
                print(len(orders), file=log)
                orders.write_csv(f"{scratch}/own.csv")
                return pl.read_csv(f"{scratch}/own.csv")
    """)
    folder.run()
    folder.run(full=True)
    assert folder.run() == {}


@pytest.mark.slow
def test_a_lazy_step_depends_on_what_its_sql_names(code):
    folder = code("""
        @fr.function
        def f(n: int) -> int: return n + 1
        @fr.step
        def out(orders: fr.Table):
            rates, name = fr.read("rates." + "csv"), "bonus"
            return fr.sql(f"select m(f(id)) + rate + bonus from orders, rates, '{name}.csv' where id = 1")
    """)
    for name, text in {
        "rates.csv": "rate\n10\n",
        "bonus.csv": "bonus\n100\n",
        "macros/m.sql": "create macro m(x) as x",
    }.items():
        folder.write(name, text)
    folder.run()
    assert folder.run() == {}
    for name, old, new, value in [
        ("rates.csv", "10", "20", 122),
        ("bonus.csv", "100", "200", 222),
        ("macros/m.sql", "as x", "as -x", 218),
        ("steps/code.py", "n + 1", "n + 2", 217),
    ]:
        edit(folder, name, old, new)
        folder.run(incremental=True)
        assert folder.rows("out") == [(value,)]


@pytest.mark.slow
def test_what_has_no_version_runs_every_time(code):
    folder = code("""
        import datetime
        @fr.operator
        def alone(): return pa.table({"n": [len(seen)]})
        @fr.operator
        def timed(orders: pa.Table): return pa.table({"at": [datetime.datetime.now()]})
        @fr.operator(pure=False, columns={"n": int})
        def draw(rows: pa.Table): return pa.table({"n": [len(seen)]})
        @fr.step
        def drawn(orders: fr.Table): return draw(orders)
        @fr.step
        def built(orders: fr.Table): return orders.select(x="ran" + "dom" + "()")
        @fr.step
        def steady(orders: fr.Table): return orders
    """)
    folder.run()
    assert set(folder.run()) == {"alone", "timed", "drawn", "built"}


def test_what_native_code_may_read_unseen_runs_every_time(folder):
    folder.write("files/1.csv", "v\n1\n")
    bodies = {
        "in_sql": "db().sql(f\"from 'files/{n}.csv'\").fetchall()[0][0]",
        "by_call": "db().read_csv(f'files/{n}.csv').fetchall()[0][0]",
        "served": "n or adbc_driver_postgresql.connect('')",
        "written_out": "db().sql(\"from read_csv('files/1.csv')\").fetchall()[0][0]",
        "no_file": "db().sql(f'select {n}').fetchall()[0][0]",
    }
    functions = "".join(
        f"@fr.function\ndef get_{name}(n: int) -> int: return {body}\n" for name, body in bodies.items()
    )
    head = "import adbc_driver_postgresql, forerun as fr\nfrom duckdb import connect as db\n"
    folder.write("steps/code.py", head + functions)
    folder.steps(**{name: f"select get_{name}(1)" for name in bodies}).run()
    folder.write("files/1.csv", "v\n2\n")
    folder.run()
    assert folder.sql("from in_sql union from by_call union from written_out") == [(2,)]
    assert set(folder.run()) == {"in_sql", "by_call", "served"}


def test_a_package_that_an_imported_one_requires_counts_and_no_other(folder, tmp_path, monkeypatch):
    site = type(folder)(tmp_path / "site-packages")

    def install(name, version, requires=""):
        for old in site.root.glob(f"{name}-*"):
            old.rename(old.with_name(f"{name}-{version}.dist-info"))
        site.write(f"{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n{requires}")

    install("upper", 1, "Requires-Dist: lower>=1\nRequires-Dist: beside; extra == 'test'\n")
    install("lower", 1)
    site.write("upper.py", "")
    monkeypatch.syspath_prepend(site.root)
    folder.write("steps/code.py", "import forerun as fr, upper\n@fr.function\ndef f() -> int: return 1")
    folder.steps(out="select f()").run()
    install("beside", 1)
    assert folder.run() == {}
    install("lower", 2)
    assert folder.run() == {"out": "the code of f changed"}


def test_what_a_step_is_said_to_depend_on_reaches_its_stored_results(code, seen):
    folder = code("""
        @fr.function
        def f(n: int) -> int: return seen[-1]
        @fr.operator(partition_by="id", columns={"n": int})
        def b(orders: pa.Table): return pa.table({"n": seen[-1:]})
        @fr.step
        def c(orders: fr.Table): return fr.read(pa.table({"n": seen[-1:]})).join(orders, how="cross").agg("max(n)")
    """).steps(a="select max(f(id)) from orders")
    folder.toml("[steps]\na.depends_on = ['rate']\nb.always = true\nc.always = true")
    for value in (1, 2):
        seen.append(value)
        folder.write("rate", str(value))
        folder.run(incremental=True)
        assert folder.sql("from a union from b union from c") == [(value,)]


def test_projects_with_equal_module_names_stay_apart(folder, tmp_path):
    folders = [folder, type(folder)(tmp_path / "other")]
    for number, each in enumerate(folders):
        each.write("helpers.py", f"VALUE = {number}")
        each.write("steps/code.py", "import forerun as fr, helpers\n@fr.function\ndef f() -> int: return helpers.VALUE")
        each.steps(out="select f()").run()
    assert [each.rows("out") for each in folders] == [[(0,)], [(1,)]]
