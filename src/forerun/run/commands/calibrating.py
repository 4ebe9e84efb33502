"""Measuring what each kind of work costs on this machine."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

from forerun.cost.model import DEFAULT_PRICES
from forerun.cost.statistics import Relation
from forerun.engines.duckdb import scratch_table
from forerun.plan.moves import LOCAL
from forerun.plan.nodes import Scan
from forerun.run.commands.engine_speeds import measure
from forerun.run.computing import Computer
from forerun.run.context import Context
from forerun.run.execution import Execution
from forerun.run.learning import PROBE, actual_of, refit
from forerun.run.planning import Plan, Target, choose
from forerun.run.progress import Progress
from forerun.run.reports import Calibration, Price
from forerun.sql import quoting
from forerun.sql.binder import Text, schema_of
from forerun.store.cache import make_folder

_ROWS = 4_000_000
_MADE_UP = f"""
    SELECT i AS id, (hash(i) % 100)::INTEGER AS few, (hash(i + 1) % 50000)::INTEGER AS medium,
        (hash(i + 2) % 1000000)::INTEGER AS many, hash(i + 3) % 10000 / 100 AS amount,
        TIMESTAMP '2020-01-01' + to_seconds((hash(i + 4) % 90000000)::BIGINT) AS moment
    FROM range({_ROWS}) AS t(i)"""
_PROBES = (
    "SELECT sum(amount), sum(medium + many), sum(hash(moment)) FROM {}",
    "SELECT sum(year(moment) + dayofweek(moment) + hour(moment) + month(moment) + medium % 7 + many % 5) FROM {}",
    "SELECT id, medium, amount, moment FROM {}",
    "SELECT few, count(*), sum(amount), min(id), max(medium) FROM {} GROUP BY few",
    "SELECT medium, sum(amount) FROM {} GROUP BY medium",
    "SELECT many, count(*), sum(amount) FROM {} GROUP BY many",
    "SELECT sum(a.amount * b.amount) FROM {0} AS a JOIN {0} AS b ON a.medium = b.id AND b.id < 1000",
    "SELECT sum(a.amount * b.amount) FROM {0} AS a JOIN {0} AS b ON a.many = b.id AND b.id < 1000000",
    "SELECT max(n) FROM (SELECT rank() OVER (PARTITION BY medium ORDER BY amount) AS n FROM {})",
)


def calibrate(context: Context, progress: Progress) -> Calibration:
    """Runs each probe twice over a Parquet file, and refits the prices to those and the recorded runs."""
    make_folder(context.project.state)
    computer = Computer(context)
    relations, lifter = computer.relations, computer.lifter(context.all_workflows[0])
    actuals = []
    with tempfile.TemporaryDirectory(dir=context.project.state) as folder:
        progress.stage("making up data")
        file, table = quoting.string(str(Path(folder, "probe.parquet"))), scratch_table()
        relations.connection.execute(f"COPY ({_MADE_UP}) TO {file}; CREATE TABLE {table} AS FROM read_parquet({file})")
        schema = schema_of(relations.connection, table)
        relation = f"read_parquet({file})"
        relations.statistics.relations[relation] = Relation(_ROWS, lambda rows: f"FROM {table} LIMIT {rows}")
        for number, probe in enumerate(_PROBES * 2):
            text = Text(f"probe {number % len(_PROBES) + 1}", "", probe.format("t"), (), (("t", schema),))
            query = text.graft(relations.binder.lift(text).query, {"t": Scan(relation, "t", schema)})
            chosen = Plan([Target(lifter, "", query)], choose(relations, [query]))
            for done in Execution(context.engine, chosen, [scratch_table()], [0], progress).run().done.values():
                estimate = replace(done.estimate, fingerprint=f"{PROBE}{number}")
                actuals.append(actual_of(estimate, done, context.engine.threads))
    prices = refit(context.history, actuals)
    relations.plans.clear()
    found = [Price(engine=LOCAL, work=kind, seconds=prices[kind], default=v) for kind, v in DEFAULT_PRICES.items()]
    for name in sorted(context.project.settings.engines.keys() - {LOCAL}):
        progress.stage(f"measuring {name}")
        measured, stated = measure(relations, name)._asdict(), context.engines[name].speeds._asdict()
        context.history.set_prices({f"{name}.{kind}": seconds for kind, seconds in measured.items()})
        found += [Price(engine=name, work=kind, seconds=measured[kind], default=stated[kind]) for kind in measured]
    return Calibration(prices=found)
