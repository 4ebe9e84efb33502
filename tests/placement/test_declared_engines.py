"""Engines in forerun.toml, with no server."""

import textwrap

import pytest

SPARK = '[engines.lake]\ntype = "spark"\nurl = "local[2]"\n'


def test_spark_does_not_start_where_the_plan_does_not_use_it(folder, monkeypatch):
    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: pytest.fail("a process was started"))
    folder.toml(SPARK + '[engines.shop]\ntype = "postgres"\nurl = "${NOT_SET}"').steps(
        total="select sum(id) from orders"
    )
    assert folder.project.check().steps == 1
    assert list(folder.run()) == ["total"]
    assert folder.project.explain().placements[0].choice == "all on duckdb"
    assert "lake" in {node.engine for node in folder.project.explain(engine="lake").after.nodes}


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ('[engines.shop]\ntype = "postgres"', "needs a type and a url"),
        (SPARK + '[sources.s]\nengine = "lak"\ntable = "t"', 'did you mean "lake"'),
        (SPARK + '[sources.s]\nengine = "lake"', "does not say in one way where it is"),
        (SPARK + '[sources.orders]\nengine = "lake"\ntable = "t"', 'two things are named "orders"'),
        ('[steps.one]\nengine = "shop"', 'no engine named "shop"'),
        ('[steps.one]\nto = { engine = "duckdb", table = "t" }', "another engine than duckdb"),
        ('[engines.e]\ntype = "postgress"\nurl = "x"\n[steps.one]\nengine = "e"', 'did you mean "postgres"'),
        (
            SPARK + '[sources.s]\nengine = "lake"\ntable = "t"\n[steps.one]\nto = { engine = "lake", table = "T" }',
            "are both the table",
        ),
    ],
)
def test_a_wrong_declaration_is_refused_at_its_line(folder, toml, words):
    assert words in (text := folder.toml(toml).steps(one="select 1").refusal())
    assert "forerun.toml" in text


def test_an_unknown_engine_cannot_be_forced(folder):
    assert 'no engine named "lake"' in folder.steps(one="select 1").refusal("--engine", "lake")


PLUGIN = """
import contextlib, sqlite3
import pyarrow as pa
from forerun.engines.protocol import Remote, Speeds
from forerun.plan.nodes import Project, Scan

class Dialect:
    def holds(self, type):
        return type == "BIGINT"
    def supports(self, node):
        return isinstance(node, Project) and node.only_picks
    def select(self, query):
        node = query.node
        if isinstance(node, Scan):
            values = [f'"{name}" AS c{at}' for at, (name, _) in enumerate(node.schema)]
            return f"SELECT {', '.join(values)} FROM {node.relation}"
        values = [f"c{value.index} AS c{at}" for at, value in enumerate(node.values)]
        return f"SELECT {', '.join(values)} FROM ({self.select(type(query)(node.input, ()))})"

class Lite:
    dialect, speeds, can_keep, most_sent_rows = Dialect(), Speeds(), False, 0
    def __init__(self, address):
        self.name, self._db = address.name, sqlite3.connect(address.url, check_same_thread=False)
    def describe(self, table, columns=None):
        names = [row[0] for row in self._db.execute(f"SELECT * FROM {table}").description]
        return Remote(table, tuple((name, "BIGINT") for name in names), 10)
    def sample(self, remote, rows):
        return f"SELECT * FROM {remote.relation} LIMIT {rows}"
    @contextlib.contextmanager
    def fetch(self, select, types, into):
        columns = zip(*self._db.execute(select))
        into.register("fetched", pa.table({f"c{at}": values for at, values in enumerate(columns)}))
        yield "FROM fetched"
    def interrupt(self):
        self._db.interrupt()
    def close(self):
        self._db.close()

class Squares:
    def version(self, options):
        return str(options["count"])
    def read(self, options):
        numbers = range(options["count"])
        took = pa.array(numbers, pa.duration("us"))
        return pa.table({"n": numbers, "square": [n * n for n in numbers], "took": took}).to_reader()

squares = Squares()
"""


def test_another_package_adds_an_engine_and_a_kind_of_source(folder, tmp_path, monkeypatch):
    import sqlite3
    import subprocess
    import sys

    (package := tmp_path / "package").mkdir()
    (package / "forerun_lite.py").write_text(PLUGIN)
    (package / "pyproject.toml").write_text(
        textwrap.dedent("""
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        [project]
        name = "forerun-lite"
        version = "1"
        entry-points."forerun.engines".lite = "forerun_lite:Lite"
        entry-points."forerun.sources".squares = "forerun_lite:squares"
        [tool.hatch.build]
        include = ["forerun_lite.py"]
        """)
    )
    install = [
        "install",
        "-q",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        tmp_path / "site",
        package,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    with sqlite3.connect(tmp_path / "lite.db") as db:
        db.executescript("CREATE TABLE t (n, unused); INSERT INTO t VALUES (2, 0), (3, 0), (9, 0)")
    toml = f"""
        engines.small = {{ type = "lite", url = "{tmp_path / "lite.db"}" }}
        sources.picked = {{ engine = "small", table = "t" }}
        sources.squares = {{ kind = "squares", options = {{ count = 5 }} }}
    """
    folder.toml(toml).steps(both="select sum(square) from picked join squares using (n)", alone="from squares")
    folder.run()
    assert folder.rows('"both"') == [(13,)]
    assert folder.sql("select max(took) from alone") == [("00:00:00.000004",)]
    assert folder.run() == {"both": "step both runs every time: source picked has no version"}
    folder.toml(toml.replace("count = 5", "count = 10")).run()
    assert folder.rows('"both"') == [(94,)]
    copies = set(folder.root.glob(".forerun/mirrors/*/*.parquet"))
    folder.toml(toml.replace("count = 5", "count = 12"))
    assert folder.json("query", "--sql", "select count(*) from squares")["rows"] == [[12]]
    assert set(folder.root.glob(".forerun/mirrors/*/*.parquet")) == copies
