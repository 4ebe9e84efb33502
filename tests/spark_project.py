"""A project that is run on Spark and on this machine, with a record of what Spark did."""

from textwrap import dedent

import duckdb
import pytest
from spark_server import FEW_ROWS

import forerun as fr
from forerun.engines.spark import client
from forerun.engines.spark.engine import SparkEngine
from forerun.engines.spark.jobs import Jobs
from forerun.plan.foreign import Apply

HEADER = "import numpy as np\nimport pandas as pd\nimport pyarrow as pa\nimport forerun as fr\n"
SETTINGS = """
timezone = "Europe/Rome"
[engines.lake]
type = "spark"
url = "{url}"
[engines.lake.options]
"spark.sql.leafNodeDefaultParallelism" = {parts}
"spark.sql.shuffle.partitions" = {parts}
"""
QUICK = "".join(f'"{key}" = {value!r}\n' for key, value in FEW_ROWS.items())


def approximately(rows, tolerance):
    return [tuple(pytest.approx(v, tolerance, tolerance, True) if isinstance(v, float) else v for v in r) for r in rows]


class Lake:
    def __init__(self, folder, url, monkeypatch):
        self.folder, self.url = folder, url
        self.nodes, self.functions = [], set()
        self.refusals = []
        """What failed on Spark, though the run may then have done it here."""
        run, register, tracking = SparkEngine.run, client.register, Jobs.tracking

        def noting(*arguments):
            try:
                return tracking(*arguments)
            except fr.RunError as error:
                self.refusals.append(str(error))
                raise

        def running(engine, node, *rest):
            self.nodes.append(node)
            return run(engine, node, *rest)

        def registering(spark, name, *rest):
            self.functions.add(name)
            register(spark, name, *rest)

        monkeypatch.setattr(SparkEngine, "run", running)
        monkeypatch.setattr(client, "register", registering)
        monkeypatch.setattr(Jobs, "tracking", noting)
        self.toml()

    def toml(self, more="", parts=1):
        """`more` follows Spark's options. Each of the `parts` of a table costs the start of a Python process."""
        self.folder.toml(SETTINGS.format(url=self.url, parts=parts) + QUICK + dedent(more))

    def data(self, **selects):
        for name, select in selects.items():
            duckdb.sql(select).write_parquet(str(self.folder.root / f"data/{name}.parquet"))

    def python(self, text):
        self.folder.write("steps/code.py", HEADER + dedent(text))

    @property
    def operators(self):
        return {node.name for node in self.nodes if isinstance(node, Apply)}

    @property
    def steps(self):
        return {node.step for node in self.nodes}

    def agrees(self, tolerance=1e-9, engine="lake"):
        """Every output has the columns and the rows that a run without Spark gives."""
        report = self.folder.project.run(engine=engine)
        assert (self.refusals, report.fallbacks) == ([], []), self.refusals
        here = fr.Project(self.folder.root, warehouse=self.folder.root / "here.duckdb")
        here.run(engine="duckdb")
        with duckdb.connect(self.folder.root / "here.duckdb") as expected:
            for name in (output.name for output in report.outputs):
                assert self.folder.sql(f"DESCRIBE {name}") == expected.execute(f"DESCRIBE {name}").fetchall()
                rows = expected.execute(f"FROM {name} ORDER BY ALL").fetchall()
                assert self.folder.rows(name) == approximately(rows, tolerance), name

    def failure(self):
        with pytest.raises(fr.RunFailed) as caught:
            self.folder.project.run(engine="lake")
        return str(caught.value)


@pytest.fixture
def lake(folder, spark_url, monkeypatch):
    return Lake(folder, spark_url, monkeypatch)
