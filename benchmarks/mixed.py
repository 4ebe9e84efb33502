"""Pipelines over PostgreSQL and files: the placement chosen by cost, against each forced one."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import NamedTuple

import duckdb

from benchmarks import datasets, elsewhere
from benchmarks.harness import Target, Timing, at_most, equal, faster, forerun, print_table, race, verdict
from benchmarks.pipeline import Pipeline

_IN_POSTGRES = ("sales", "stores")


class Case(NamedTuple):
    steps: dict[str, str]
    is_selective: bool = False


CASES = {
    "few_customers": Case(
        {
            "bought": "select * from sales join campaign using (customer)",
            "report": """select wave, channel, count(*) as n, sum(amount) as total, max(day) as latest,
                count(distinct product) as products from bought group by all""",
        },
        is_selective=True,
    ),
    "few_customers_regex": Case(
        {
            "report": r"""select id, day, product, amount, regexp_replace(channel, '(.)', '\1' || wave) as code
                from sales join campaign using (customer)"""
        },
        is_selective=True,
    ),
    "one_week": Case(
        {
            "week": "from sales where day between '2024-03-04' and '2024-03-10'",
            "report": """select segment, region, channel, sum(amount) as total, median(amount) as typical
                from week join customers using (customer) join stores using (store) group by all""",
        },
        is_selective=True,
    ),
    "all_customers": Case(
        {
            "report": """select segment, count(distinct product) as products, sum(amount) as total
                from sales join customers using (customer) group by all"""
        }
    ),
    "by_region": Case(
        {
            "daily": "select store, channel, sum(amount) as total, count(*) as n from sales group by all",
            "report": "select region, channel, sum(total) as total, sum(n) as n from daily join stores using (store) "
            "group by all",
        }
    ),
    "ranking": Case(
        {
            "ranked": """select customer, amount, rank() over (partition by customer order by amount desc) as place
                from sales""",
            "report": """select segment, sum(amount) as best from ranked join customers using (customer)
                where place = 1 group by all""",
        }
    ),
    "large_file": Case(
        {
            "report": """select region, count(*) as visits, avg(seconds) as seconds
                from visits join stores using (store) group by all"""
        }
    ),
}


def _tables(rows: int) -> dict[str, str]:
    customers = max(rows // 10, 1)
    return {
        "sales": f"""
            SELECT i AS id, (hash(i) % {customers})::INTEGER AS customer, (hash(i + 1) % 200)::INTEGER AS store,
                (hash(i + 2) % 5000)::INTEGER AS product, DATE '2024-01-01' + (hash(i + 3) % 366)::INTEGER AS day,
                ['web', 'shop', 'phone'][1 + (hash(i + 4) % 3)::INTEGER] AS channel,
                (hash(i + 5) % 50000 / 100)::DECIMAL(9, 2) AS amount
            FROM range(0, {rows * 8}, 8) AS t(i)""",
        "stores": "SELECT i::INTEGER AS store, 'region ' || i % 12 AS region FROM range(200) AS t(i)",
        "customers": f"SELECT i::INTEGER AS customer, 's' || hash(i) % 20 AS segment FROM range({customers}) AS t(i)",
        "campaign": f"SELECT i::INTEGER AS customer, 'w' || i % 3 AS wave FROM range(0, {customers}, 1000) AS t(i)",
        "visits": f"""
            SELECT (hash(i) % 200)::INTEGER AS store, (hash(i + 1) % 600)::INTEGER AS seconds
            FROM range({rows // 2}) AS t(i)""",
    }


def _files(data: Path, rows: int) -> dict[str, Path]:
    def make(into: Path) -> None:
        for name, select in _tables(rows).items():
            duckdb.sql(select).write_parquet(str(into / f"{name}.parquet"))

    folder = datasets.made_once(data, f"mixed{rows}", "campaign.parquet", make)
    return {name: folder / f"{name}.parquet" for name in _tables(rows)}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=5_000_000, help="of the large table in PostgreSQL")
    parser.add_argument("--only", nargs="+", default=list(CASES), choices=CASES)
    datasets.add_data_option(parser)


def _measure(name: str, files: dict[str, Path], url: str, work: Path, runs: int) -> tuple[list[Timing], list[Target]]:
    case, there = CASES[name], {table: files[table] for table in _IN_POSTGRES}
    ways = {"chosen": [], "copying out first": ["--engine", "duckdb"], "all on PostgreSQL": ["--engine", "postgres"]}
    contenders = []
    for way, options in ways.items():
        project = elsewhere.write_project(Pipeline(files, case.steps), work / name / way, "postgres", url, there)
        contenders.append(forerun(project, *options, name=way))
    chosen, copying, pushing = timings = race(contenders, runs)
    targets = [
        at_most(chosen, min(copying, pushing, key=lambda timing: timing.time), 1.15),
        *[faster(chosen, copying, 3)] * case.is_selective,
        *(equal(contenders[0], other) for other in contenders[1:]),
    ]
    return timings, [target._replace(words=f"{name}: {target.words}") for target in targets]


def run(arguments: argparse.Namespace, work: Path) -> bool:
    from tests.postgres_server import psql

    files = _files(arguments.data, arguments.rows)
    with elsewhere.postgres() as url:
        elsewhere.load(url, {table: files[table] for table in _IN_POSTGRES})
        psql(url, "VACUUM ANALYZE; CHECKPOINT")
        results = {name: _measure(name, files, url, work, arguments.runs) for name in arguments.only}
    rows = datasets.count_rows(Pipeline(files, {}), "sales")
    print(f"{rows:,} sales in PostgreSQL, no index, first run. Seconds, median of {arguments.runs} whole processes.\n")
    header = ["pipeline", *(timing.name for timing in results[arguments.only[0]][0])]
    print_table(header, ([name, *(f"{t.time:.2f}" for t in timings)] for name, (timings, _) in results.items()))
    return verdict([target for _, targets in results.values() for target in targets])
