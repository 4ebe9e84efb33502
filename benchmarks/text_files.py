"""A first run over CSV and JSON Lines files, against one query on DuckDB's own reader."""

from __future__ import annotations

import argparse
import json
from functools import partial
from pathlib import Path
from typing import NamedTuple

import duckdb

from benchmarks import datasets
from benchmarks.harness import bare, equal, forerun, race, report
from forerun.sql import quoting

_QUERY = "SELECT region, count(*) AS orders, sum(amount) AS amount FROM {} GROUP BY region"
_COLUMNS = """i AS id, hash(i, 1) % 100000 AS customer, DATE '2023-01-01' + (hash(i, 2) % 700)::INTEGER AS day,
    TIMESTAMP '2023-01-01' + to_seconds(hash(i, 3) % 60000000) AS sent, hash(i, 4) % 100000 / 100 AS amount,
    ['north', 'south', 'east', 'west'][1 + (hash(i, 5) % 4)::INTEGER] AS region, 'item ' || hash(i) % 1000000 AS note"""
_MORE = ", hash(i, {0}, 1) % 1000 AS n{0}, hash(i, {0}, 2) % 100000 / 100 AS x{0}, 'c' || hash(i, {0}, 3) % 50 AS t{0}"


class Case(NamedTuple):
    extension: str = "csv"
    files: int = 1
    columns: str = _COLUMNS
    share: float = 1
    """Of the rows asked for."""


_CASES = {
    "narrow": Case(),
    "wide": Case(columns=_COLUMNS + "".join(map(_MORE.format, range(20))), share=1 / 6),
    "many": Case(files=100),
    "packed": Case("csv.gz", share=1 / 3),
    "lines": Case("jsonl", share=1 / 3),
}


def _generate(case: Case, rows: int, into: Path) -> None:
    each = max(1, int(rows * case.share) // case.files)
    for number in range(case.files):
        select = f"SELECT {case.columns} FROM range({number * each}, {(number + 1) * each}) AS t(i)"
        duckdb.execute(f"COPY ({select}) TO {quoting.string(str(into / f'orders{number}.{case.extension}'))}")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--only", nargs="+", choices=list(_CASES), default=list(_CASES))
    datasets.add_data_option(parser)


def _compare(name: str, arguments: argparse.Namespace, work: Path) -> bool:
    case, rows, project = _CASES[name], arguments.rows, work / name
    data = datasets.made_once(
        arguments.data, f"text-{name}{rows}", f"orders0.{case.extension}", partial(_generate, case, rows)
    )
    files = list(data.glob(pattern := f"orders*.{case.extension}"))
    (project / "steps").mkdir(parents=True)
    (project / "steps" / "totals.sql").write_text(_QUERY.format("orders"))
    source = f"[sources.orders]\npath = {json.dumps(str(data / pattern))}\n"
    (project / "forerun.toml").write_text(source, encoding="utf-8")
    ours = forerun(project)
    theirs = bare("DuckDB", [f"CREATE TABLE totals AS {_QUERY.format(quoting.string(str(data / pattern)))}"], work)
    timings = race([ours, theirs], arguments.runs)
    title = f"{name}: {sum(file.stat().st_size for file in files) / 2**20:,.0f} MiB in {len(files)} files, first run"
    return report(title, timings, [equal(ours, theirs)])


def run(arguments: argparse.Namespace, work: Path) -> bool:
    met = [_compare(name, arguments, work) for name in arguments.only]
    return all(met)
