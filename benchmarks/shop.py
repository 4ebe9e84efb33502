"""A project whose rows, files, columns, steps and past runs can each be set."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

import duckdb

from benchmarks.datasets import made_once
from forerun.sql import quoting

_CUSTOMERS = 10_000
_OWN_COLUMNS = 4
_REPORT = {
    "chosen": "select * replace (amount * (1 + {n} / 100) as amount) from sales where id % 97 <> {n} % 97",
    "placed": "select s.*, c.region from chosen{n} as s join customers as c using (customer)",
    "daily": "select day, region, sum(amount) as amount, max(columns('^m[0-9]+$')) from placed{n} group by all",
    "ranked": "select *, rank() over (partition by day order by amount desc) as place from daily{n}",
    "report": "select * from ranked{n} where place <= 3 + {n} % 5 order by day, place",
}


class Size(NamedTuple):
    rows: int = 200_000
    files: int = 50
    columns: int = 20
    steps: int = 25
    runs: int = 1_000

    def times_ten(self, field: str) -> Size:
        return self._replace(**{field: 10 * getattr(self, field)})


TINY = Size(rows=100, files=1, columns=5, steps=len(_REPORT), runs=1)


def _generate(into: Path, size: Size) -> None:
    """One more file than the size says, to arrive later."""
    each = size.rows // size.files
    measures = "".join(f", (hash(id, {n}) % 1000)::integer as m{n}" for n in range(size.columns - _OWN_COLUMNS))
    with duckdb.connect() as connection:
        for file in range(size.files + 1):
            connection.execute(f"""
                COPY (SELECT id, (hash(id) % {_CUSTOMERS})::integer AS customer, date '2025-01-01' + {file % 50} AS day,
                          (hash(id, -1) % 10000 / 100)::decimal(9, 2) AS amount {measures}
                      FROM range({file * each}, {(file + 1) * each}) AS t(id))
                TO {quoting.string(str(into / f"{file}.parquet"))}""")
    customers = (f"{number},region {number % 20}\n" for number in range(_CUSTOMERS))
    (into / "customers.csv").write_text("".join(["customer,region\n", *customers]))


class Shop:
    """Sales in Parquet files, customers in a CSV file, and reports of five steps each."""

    def __init__(self, folder: Path, size: Size, data: Path) -> None:
        self.folder, self.size = folder, size
        name = f"shop{size.rows}x{size.columns}in{size.files}"
        self._data = made_once(data, name, f"{name}.parquet", lambda into: _generate(into, size))
        (folder / "data" / "sales").mkdir(parents=True)
        (folder / "steps").mkdir()
        os.symlink(self._data / "customers.csv", folder / "data" / "customers.csv")
        for file in range(size.files):
            self._add(file)
        for number in range(size.steps // len(_REPORT)):
            for step, sql in _REPORT.items():
                (folder / "steps" / f"{step}{number}.sql").write_text(sql.format(n=number))

    def _add(self, file: int) -> None:
        os.symlink(self._data / f"{file}.parquet", self.folder / "data" / "sales" / f"{file}.parquet")

    def add_file(self) -> None:
        self._add(self.size.files)

    def edit_step(self) -> None:
        path = self.folder / "steps" / "report0.sql"
        path.write_text(path.read_text().replace("place <= ", "place <= 1 + "))
