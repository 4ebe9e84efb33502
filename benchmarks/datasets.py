"""The benchmarks' data, generated once, and the pipelines over it."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path

import duckdb

from benchmarks.pipeline import Pipeline
from benchmarks.workflows import Tables
from examples.peaks.generate import generate

_DEFAULT = Path(__file__).with_name("data")
_PEAKS = Path(__file__).parents[1] / "examples" / "peaks"


def add_data_option(parser: argparse.ArgumentParser) -> None:
    words = "where data is generated once (default: benchmarks/data), or a folder that holds the data itself"
    parser.add_argument("--data", type=Path, default=_DEFAULT, metavar="DIR", help=words)


def made_once(data: Path, name: str, landmark: str, make: Callable[[Path], object]) -> Path:
    """`data` if the file `landmark` is in it, else its folder `name`, which appears only once it is complete."""
    data = data.resolve()
    if (data / landmark).exists():
        return data
    if not (data / name).exists():
        print(f"generating {data / name}", file=sys.stderr)
        unfinished = data / f"{name}.unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        make(unfinished)
        unfinished.rename(data / name)
    return data / name


def count_rows(pipeline: Pipeline, source: str) -> int:
    """Reports give this, not the size that was asked for, since `--data` may hold data of any size."""
    with duckdb.connect() as connection:
        return len(connection.read_parquet(str(pipeline.sources[source])))


def peak_detection(data: Path, calls: int) -> Pipeline:
    folder = made_once(data, f"calls{calls}", "voronoi.parquet", lambda into: generate(into, calls))
    return Pipeline(
        {"calls": folder / "calls" / "*.parquet", "voronoi": folder / "voronoi.parquet"},
        {path.stem: path.read_text() for path in sorted((_PEAKS / "steps").glob("*.sql"))},
        {"main": tomllib.loads((_PEAKS / "forerun.toml").read_text())["params"]},
    )


def tpc_tables(suite: str, data: Path, scale: float) -> dict[str, Path]:
    """The tables of TPC-H ("h") or TPC-DS ("ds")."""

    def make(into: Path) -> None:
        command = [str(Path(sys.executable).with_name("tpcgen-cli")), f"tpc{suite}", "parquet", "-s", f"{scale:g}"]
        subprocess.run([*command, "--output-dir", str(into)], check=True, stdout=subprocess.DEVNULL)

    folder = made_once(data, f"{suite}{scale:g}", "lineitem.parquet" if suite == "h" else "store_sales.parquet", make)
    return {path.stem: path for path in sorted(folder.glob("*.parquet"))}


def tpc(suite: str, data: Path, scale: float) -> Pipeline:
    """The queries of TPC-H ("h") or TPC-DS ("ds") as steps, named like ds01."""
    queries = sorted(Path(os.environ.get("FORERUN_TPC", os.devnull), suite).glob("*.sql"))
    if not queries:
        sys.exit("set FORERUN_TPC to a folder that has the TPC queries as h/*.sql and ds/*.sql")
    return Pipeline(
        tpc_tables(suite, data, scale),
        {f"{suite}{path.stem.lstrip('q')}": path.read_text().rstrip().removesuffix(";") for path in queries},
    )


def demographics_in_use(tables: Mapping[str, Path], folder: Path) -> Path:
    """This table has 1.9 million rows at any scale. The queries reach only those that another table names."""
    naming = [f"{channel}_{kind}" for channel in ("store", "catalog", "web") for kind in ("sales", "returns")]
    keys = " UNION ".join(f"SELECT unnest([*COLUMNS('_cdemo_sk')]) FROM '{tables[t]}'" for t in (*naming, "customer"))
    path = folder / "customer_demographics.parquet"
    duckdb.sql(f"FROM '{tables['customer_demographics']}' WHERE cd_demo_sk IN ({keys})").write_parquet(str(path))
    return path


def web_sales(data: Path, scale: float) -> Tables:
    """What generated workflows read."""
    tables = tpc_tables("ds", data, scale)
    with duckdb.connect() as connection:
        rows = len(connection.read_parquet(str(tables["web_sales"])))
    return Tables(tables["web_sales"], tables["customer"], rows)


SALES_PER_FILE = 2_000_000
LATEST_RETURN = 12


def sales_and_returns(data: Path, files: int, per_file: int = SALES_PER_FILE) -> Path:
    """A folder of `sales` and one of `returns`. A tenth of the sales come back, 0 to 12 files after their own."""

    def make(into: Path) -> None:
        for name in ("sales", "returns"):
            (into / name).mkdir()
        for number in range(files):
            first, end = number * per_file, (number + 1) * per_file
            category, price = "'c' || hash(i) % 50", "(1 + hash(i + 1) % 500)::INTEGER"
            sales = f"SELECT i AS o_id, {category} AS category, {price} AS price FROM range({first}, {end}) AS t(i)"
            returns = f"""
                SELECT i AS o_id, (1 + hash(i + 2) % 30)::INTEGER AS cost
                FROM range({max(0, first - LATEST_RETURN * per_file)}, {end}, 10) AS t(i)
                WHERE i // {per_file} + hash(i + 3) % {LATEST_RETURN + 1} = {number}"""
            for name, select in (("sales", sales), ("returns", returns)):
                duckdb.sql(select).write_parquet(str(into / name / f"{number:04}.parquet"))

    return made_once(data, f"sales{files}x{per_file}", "sales", make)
