import fcntl
import gc
import json
import subprocess
import sys

import oracle
import pytest
from click.testing import CliRunner
from landing import Landing
from reading import opened

import forerun as fr
from benchmarks.datasets import tpc_tables
from forerun.cli import main

ORDERS = "id,region,amount\n1,north,10\n2,south,20\n3,north,5\n"


class Folder:
    """A scratch project, which starts with the source `orders`."""

    def __init__(self, root):
        self.root, self.warehouse, self.project = root, root / "warehouse.duckdb", fr.Project(root)
        self.write("data/orders.csv", ORDERS)

    def write(self, name, contents):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    def steps(self, **steps):
        for name, sql in steps.items():
            self.write(f"steps/{name}.sql", sql)
        return self

    def toml(self, text):
        self.write("forerun.toml", text)
        return self

    def run(self, **options):
        """The reason for each output that was built. A fallback counts as a failure."""
        report = self.project.run(**options)
        assert report.fallbacks == []
        return {
            output.name if output.workflow == "main" else f"{output.workflow}.{output.name}": output.reason
            for output in report.outputs
            if output.how != "unchanged"
        }

    def sql(self, statement):
        """Runs a statement on the warehouse, as another program would."""
        with opened(self.warehouse, read_only=False) as connection:
            return connection.execute(statement).fetchall()

    def rows(self, table):
        return self.sql(f"FROM {table} ORDER BY ALL")

    def contents(self, table):
        with opened(self.warehouse) as connection:
            return oracle.contents(connection, table)

    def tables(self):
        found = self.sql("SELECT schema_name, table_name FROM duckdb_tables() WHERE schema_name != '_forerun'")
        return {".".join(row) for row in found}

    def cli(self, command, *arguments, status=0):
        result = CliRunner().invoke(main, [command, str(self.root), *arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, command, *arguments, status=0):
        return json.loads(self.cli(command, *arguments, "--json", status=status).stdout)

    def refusal(self, *arguments, command="run", status=2):
        """The message of a call that fails, which is the same on standard error and in the JSON."""
        result = self.cli(command, *arguments, "--json", status=status)
        (problem,) = json.loads(result.stdout)["errors"]
        assert f"error: {problem['message']}" in result.stderr
        return problem["text"]

    def process(self, command, *arguments, **options):
        call = [sys.executable, "-m", "forerun", command, str(self.root), *arguments]
        return subprocess.Popen(call, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "shop")


@pytest.fixture
def landing(folder):
    return Landing(folder)


@pytest.fixture(scope="session")
def generated(tmp_path_factory, worker_id):
    """A data folder that all workers share, with the TPC-DS tables at scale 0.01."""
    base = tmp_path_factory.getbasetemp()
    data = base if worker_id == "master" else base.parent
    with (data / "generating").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        tpc_tables("ds", data, 0.01)
    return data


def pytest_collection_modifyitems(items):
    """Those that need a server take longest. They come first, so that the workers end together."""
    items.sort(key=lambda item: (not item.get_closest_marker("server"), item.path.name != "test_tpc.py"))
    gc.freeze()  # or each collection of garbage walks all the libraries that the tests have imported
