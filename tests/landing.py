"""A project whose sources are folders into which files land, held to the oracle after every run."""

import duckdb
from oracle import assert_same, contents, run_steps
from pipelines import assert_no_second_attempt
from reading import opened

from forerun.run.options import Options
from forerun.run.runner import run


class Landing:
    def __init__(self, folder):
        self.folder, self.texts = folder, {}
        self.sources = {}
        """What the oracle reads for each source."""
        self.setup = []
        """Statements that the oracle runs before the steps."""

    def steps(self, **steps):
        """In dependency order."""
        self.texts |= steps
        self.folder.steps(**steps)
        return self

    def put(self, name, select):
        """Adds or replaces the Parquet file `name`, such as sales/1."""
        path = self.folder.write(f"data/{name}.parquet", b"")
        duckdb.sql(select).write_parquet(str(path))
        self.sources.setdefault(path.parent.name, f"FROM '{path.parent}/*.parquet'")
        return self

    def remove(self, name):
        (self.folder.root / f"data/{name}.parquet").unlink()
        return self

    def oracle(self):
        return run_steps(self.sources, self.texts, self.setup)

    def run(self, **options):
        """The result of each output by its name, once all are known to be right."""
        report = run(self.folder.root, Options(**options))
        assert report.errors == []
        assert_no_second_attempt(report)
        with self.oracle() as expected, opened(self.folder.warehouse) as warehouse:
            for output in report.outputs:
                found = contents(warehouse, f"{output.workflow}.{output.name}")
                wanted = contents(expected, output.name)
                assert_same(found, wanted, ordered="\norder by" in self.texts[output.name])
                assert output.rows == len(wanted[1])
        return {output.name: output for output in report.outputs}

    def how(self, **options):
        """How the only output was brought up to date."""
        (output,) = self.run(**options).values()
        return output.how

    def states(self):
        return self.folder.json("status")["states"]

    def state_tables(self):
        found = self.folder.sql("SELECT table_name FROM duckdb_tables() WHERE schema_name = '_forerun'")
        return {f'_forerun."{name}"' for (name,) in found if name != "ledger"}

    def next_run(self, *arguments):
        """What `explain` says of each stale output and state, and the rows of each table that the delta plan scans."""
        report = self.folder.json("explain", "--stage", "delta", *arguments)
        nodes = report["delta"]["nodes"] if report["delta"] else []
        scans = {node["operator"][5:]: node["rows"] for node in nodes if node["operator"].startswith("scan ")}
        return report["increments"], scans
