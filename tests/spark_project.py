"""A project that is run on Spark and on this machine, with a record of what Spark did."""

from textwrap import dedent

import duckdb
import pytest

import forerun as fr
from forerun.engines.spark import client
from forerun.engines.spark.engine import SparkEngine
from forerun.plan.foreign import Apply

HEADER = "import numpy as np\nimport pandas as pd\nimport pyarrow as pa\nimport forerun as fr\n"


def approximately(rows, tolerance):
    return [tuple(pytest.approx(v, tolerance, tolerance, True) if isinstance(v, float) else v for v in r) for r in rows]


class Lake:
    def __init__(self, folder, url, monkeypatch):
        self.folder, self.url = folder, url
        self.nodes, self.functions = [], set()
        run, register = SparkEngine.run, client.register

        def running(engine, node, *rest):
            self.nodes.append(node)
            return run(engine, node, *rest)

        def registering(spark, name, *rest):
            self.functions.add(name)
            register(spark, name, *rest)

        monkeypatch.setattr(SparkEngine, "run", running)
        monkeypatch.setattr(client, "register", registering)
        self.toml()

    def toml(self, more=""):
        self.folder.toml(f'timezone = "Europe/Rome"\n[engines.lake]\ntype = "spark"\nurl = "{self.url}"\n{dedent(more)}')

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
        outputs = self.folder.run(engine=engine)
        here = fr.Project(self.folder.root, warehouse=self.folder.root / "here.duckdb")
        here.run(engine="duckdb")
        with duckdb.connect(self.folder.root / "here.duckdb") as expected:
            for name in outputs:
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
