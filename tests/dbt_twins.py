"""Two copies of a dbt project, one built by dbt and one by forerun, and whether they agree."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import duckdb

QUIET = {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}


def contents(path, skipped_columns=()):
    """The kind, columns and rows of each relation. Floats are cut to nine digits."""
    path = Path(path)
    found = {}
    with duckdb.connect(path, read_only=True) as connection:
        connection.execute("SET file_search_path = ?", [str(path.parent)])
        relations = connection.execute(
            "SELECT table_schema, table_name, (table_type, table_comment) FROM information_schema.tables "
            "WHERE table_schema != '_forerun'"
        ).fetchall()
        for schema, name, kind in relations:
            try:
                table = connection.sql(f'FROM "{schema}"."{name}"')
                columns = list(zip(table.columns, map(str, table.types), strict=True))
                comments = connection.execute(
                    "SELECT column_name, comment FROM duckdb_columns() WHERE (schema_name, table_name) = (?, ?)",
                    [schema, name],
                ).fetchall()
                kind = kind, sorted(comments)
                values = [
                    f"printf('%.8e', #{at} + 0)" if type in ("DOUBLE", "FLOAT") else f"#{at}::VARCHAR"
                    for at, (column, type) in enumerate(columns, 1)
                    if column not in skipped_columns
                ]
                found[f"{schema}.{name}"] = kind, columns, Counter(table.project(", ".join(values)).fetchall())
            except duckdb.Error as error:
                found[f"{schema}.{name}"] = kind, type(error).__name__
    return found


def statuses(folder):
    results = json.loads((Path(folder) / "target" / "run_results.json").read_text())["results"]
    return {each["unique_id"]: (each["status"], each["failures"] or 0) for each in results}


def dbt_build(folder, *arguments, env=None):
    command = [sys.executable, "-m", "dbt.cli.main", "build", "--log-level-file", "none", *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | QUIET | (env or {}), capture_output=True, text=True)


def forerun_run(folder, *arguments, env=None):
    """The exit status and the report, to which is added whether dbt was imported."""
    program = (
        "import atexit, sys; from forerun.cli import main; "
        "atexit.register(lambda: print('dbt.cli' in sys.modules or 'dbt.cli.main' in sys.modules)); main()"
    )
    command = [sys.executable, "-c", program, "run", str(folder), "--json", *arguments]
    done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True)
    assert "Traceback" not in done.stderr or "Python model failed" in done.stderr, done.stderr
    report, imported = done.stdout.splitlines()
    return done.returncode, json.loads(report) | {"imported_dbt": imported == "True"}


class Twins:
    def __init__(self, original, scratch, database, skipped_columns=()):
        self.theirs, self.ours = (
            shutil.copytree(original, scratch / side, symlinks=True) for side in ("dbt", "forerun")
        )
        self.database, self.skipped_columns = database, skipped_columns

    def write(self, path, text):
        for folder in (self.theirs, self.ours):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)

    def replace(self, path, old, new):
        text = (self.ours / path).read_text()
        assert old in text
        self.write(path, text.replace(old, new))

    def sql(self, statements):
        """As a loader would, in each project's folder."""
        for folder in (self.theirs, self.ours):
            with duckdb.connect(folder / self.database) as connection:
                connection.execute(statements.replace("{folder}", str(folder)))

    def build(self, *arguments, env=None, by_dbt=False):
        """Gives forerun's report, once all is seen to agree. `by_dbt` lets dbt take a turn on forerun's database."""
        theirs = dbt_build(self.theirs, *arguments, env=env)
        assert theirs.returncode < 2, theirs.stdout + theirs.stderr
        if by_dbt:
            status, report = dbt_build(self.ours, *arguments, env=env).returncode, {"fallbacks": []}
        else:
            status, report = forerun_run(self.ours, *arguments, env=env)
        assert status == theirs.returncode, (report, theirs.stdout)
        assert statuses(self.ours) == statuses(self.theirs)
        ours, theirs = (contents(each / self.database, self.skipped_columns) for each in (self.ours, self.theirs))
        assert sorted(ours) == sorted(theirs)
        for name, relation in theirs.items():
            assert ours[name] == relation, name
        assert report["fallbacks"] == []
        return report | {"how": {output["name"]: output["how"] for output in report.get("outputs", ())}}
