"""Pipelines whose sources lie on another engine."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from benchmarks.pipeline import Pipeline
from forerun.engines.duckdb import connect
from forerun.sql import quoting


@contextmanager
def postgres() -> Iterator[str]:
    """The URL of a new server on loopback, as the tests start it."""
    from tests.postgres_server import Server, binaries

    if not binaries():
        raise SystemExit("PostgreSQL is not installed: apt-get install postgresql")
    server = Server()
    try:
        yield server.url
    finally:
        server.remove()


def load(url: str, files: Mapping[str, Path]) -> None:
    """Makes a table in PostgreSQL of each Parquet file, with statistics and no index."""
    from forerun.engines.postgres.engine import PostgresEngine

    with closing(PostgresEngine("loading", url, "UTC")) as engine, connect() as connection:
        for name, path in files.items():
            select = f"FROM {quoting.string(str(path))}"
            schema = tuple(row[:2] for row in connection.execute(f"DESCRIBE {select}").fetchall())
            engine.publish([engine.stage(name, schema, select, connection)])


def write_project(pipeline: Pipeline, folder: Path, type: str, url: str, there: Mapping[str, Path]) -> Path:
    """The engine is named after its type. It holds the sources `there`: Spark as files, PostgreSQL as tables."""
    here = {name: path for name, path in pipeline.sources.items() if name not in there}
    replace(pipeline, sources=here).write_project(folder)
    lines = ["", f'[engines.{type}]\ntype = "{type}"\nurl = "{url}"']
    for name, path in there.items():
        place = f'path = "{path}"' if type == "spark" else f'table = "{name}"'
        lines.append(f'[sources.{name}]\nengine = "{type}"\n{place}')
    with (folder / "forerun.toml").open("a") as settings:
        settings.write("\n".join(lines))
    return folder
