"""Sorts, joins, aggregates and Python operators over data five times the memory limit."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import NamedTuple

import duckdb

from benchmarks.datasets import made_once
from benchmarks.harness import Target, forerun, print_table, run_once
from forerun.sql import quoting

_TIMES = 5
_LEAST_ROW_BYTES = 200
"""In either format on disk. In memory a row takes more."""
_OPERATORS = """
import pandas as pd

import forerun as fr


@fr.operator({declared})
def worked(events: pd.DataFrame) -> pd.DataFrame:
    return events.assign(amount=events.amount.abs())
"""
_DIGEST = "select count(*) as events, sum(hash(id, amount, note)) as hashes from {}"


class Work(NamedTuple):
    """A step that gives each event once."""

    name: str
    text: str
    format: str = "parquet"
    is_stored: bool = False
    """Whether it is the output. Otherwise only its digest is, as storing takes most of the time."""


WORKS = [
    Work("sort", "from events order by hash(id)", format="csv", is_stored=True),
    Work("join", "select a.id, a.amount, b.note from events as a join events as b on a.note = b.note"),
    Work("aggregate", "select note, min(id) as id, sum(amount)::bigint as amount from events group by note"),
    Work("operator by row", _OPERATORS.format(declared="rowwise=True")),
    Work("operator by partition", _OPERATORS.format(declared='partition_by=["device"]')),
]


def _generate(into: Path, rows: int) -> None:
    note = " || ".join(f"hex(hash(id, {part}) | {2**63})" for part in range(_LEAST_ROW_BYTES // 16 + 1))
    parquet, csv = (quoting.string(str(into / f"events.{format}")) for format in ("parquet", "csv"))
    with duckdb.connect() as connection:
        connection.execute(f"""
            COPY (SELECT id, id % 500 AS device, id % 1000 AS amount, 'n' || {note} AS note FROM range({rows}) AS t(id))
            TO {parquet} (COMPRESSION uncompressed)""")
        connection.execute(f"COPY (FROM {parquet}) TO {csv}")


def _rows(database: Path | str, query: str) -> object:
    with duckdb.connect(database) as connection:
        return connection.execute(query).fetchall()


def write_project(project: Path, work: Work, source: Path, megabytes: int) -> None:
    (project / "steps").mkdir(parents=True)
    (project / "data").mkdir()
    os.symlink(source, project / "data" / source.name)
    (project / "steps" / ("worked.py" if "import" in work.text else "worked.sql")).write_text(work.text)
    if not work.is_stored:
        (project / "steps" / "digest.sql").write_text(_DIGEST.format("worked"))
    (project / "forerun.toml").write_text(f'memory_limit = "{megabytes}MB"')


def measure(megabytes: int, data: Path, work: Path) -> list[Target]:
    """A CSV file is parsed into Parquet before any step sees it, so one kind of work on it stands for all."""
    limit = megabytes * 10**6
    rows = _TIMES * limit // _LEAST_ROW_BYTES
    folder = made_once(data, f"events{rows}", "events.csv", lambda into: _generate(into, rows))
    expected = _rows(":memory:", _DIGEST.format(quoting.string(str(folder / "events.parquet"))))
    table, peaks, wrong = [], [], []
    for each in WORKS:
        write_project(project := work / "spilling", each, source := folder / f"events.{each.format}", megabytes)
        seconds, peak = run_once(forerun(project, name=each.name))
        found = _rows(project / "warehouse.duckdb", _DIGEST.format("worked") if each.is_stored else "from digest")
        wrong += [each.name] * (found != expected)
        peaks.append(peak)
        size = source.stat().st_size
        table.append([each.name, f"{size / 1e6:,.0f} MB of {each.format}", f"{seconds:.1f}", f"{peak / 1e6:,.0f}"])
        shutil.rmtree(project)
    print(f"{rows:,} rows, with `memory_limit` at {megabytes} MB. One first run each.\n")
    print_table(["work", "source", "seconds", "peak MB"], table)
    return [
        Target(f"{_TIMES}x the memory limit runs within it", f"{max(peaks) / limit:.0%} at most", max(peaks) <= limit),
        Target("and gives every row", f"not {', '.join(wrong)}" if wrong else "equal", not wrong),
    ]
