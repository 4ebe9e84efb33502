"""Measuring another engine: its start, its scans, its work against DuckDB's, and moves in each direction."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

from forerun.engines.duckdb import scratch_table
from forerun.engines.protocol import Remote, Speeds
from forerun.optimize.driver import Driver
from forerun.optimize.rules.columns import Pruner
from forerun.plan.nodes import Query
from forerun.plan.traverse import walk
from forerun.plan.types import BIGINT
from forerun.run.elsewhere.placing import pricing_of, select_there
from forerun.run.planning import cost_model
from forerun.run.relations import Relations
from forerun.sql.binder import Text
from forerun.sql.generate import numbered

T = TypeVar("T")
_ROWS = 500_000
_WIDTH = 5
_LEAST = 1e-10
_WORK = (
    "SELECT count(*), sum(n) FROM (SELECT c1, sum(c2) AS n FROM t GROUP BY c1)",
    "SELECT sum(a.c2 + b.c3) FROM t AS a JOIN t AS b ON a.c1 = b.c0 AND b.c0 < 50000",
)


def _timed(work: Callable[[], T]) -> tuple[float, T]:
    start, result = time.perf_counter(), work()
    return time.perf_counter() - start, result


def _line(narrow: float, wide: float, rows: int) -> tuple[float, float]:
    """The seconds of a row and of a word, from those of one column and of all."""
    word = max(_LEAST, (wide - narrow) / (_WIDTH - 1) / rows)
    return max(0, narrow / rows - word), word


def measure(relations: Relations, name: str) -> Speeds:
    """It leaves nothing on the engine. With an account that cannot keep tables, scans and work stay as stated."""
    context, connection = relations.context, relations.connection
    engine = context.engines[name]

    def send(rows: int, width: int) -> str:
        values = ["i", *(f"(hash(i + {at}) % 50000)::BIGINT" for at in range(1, width))]
        columns = ", ".join(f"{value} AS {label}" for value, label in zip(values, numbered(width), strict=True))
        return engine.send(f"SELECT {columns} FROM range({rows}) AS t(i)", [BIGINT] * width, connection)

    def scan(relation: str, rows: int) -> Query:
        remote = Remote(relation, tuple((label, BIGINT) for label in numbered(_WIDTH)), rows)
        return Query(relations.elsewhere(f"probe of {rows} rows on {name}", "t", name, remote), tuple(numbered(_WIDTH)))

    def lifted(sql: str, table: Query) -> Query:
        text = Text("probe", "", sql, (), (("t", table.schema),))
        return text.graft(relations.binder.lift(text).query, {"t": table.node})

    def run(sql: str, table: Query) -> float:
        node = Pruner().whole(lifted(sql, table).node)
        select = select_there(relations, engine, node, lambda shared: ("", ()))

        def fetch() -> None:
            with engine.fetch(select, node.types, connection) as rows:
                connection.execute(f"CREATE TABLE {scratch_table()} AS {rows}").fetchall()

        return min(_timed(fetch)[0] for _ in range(2))

    start, tiny = _timed(lambda: scan(send(1, _WIDTH), 1))
    first, statement = _timed(lambda: run("FROM t", tiny))
    rows = min(_ROWS, engine.most_sent_rows or _ROWS)
    (narrow, _), (wide, relation) = _timed(lambda: send(rows, 1)), _timed(lambda: send(rows, _WIDTH))
    table, sending = scan(relation, rows), _line(narrow, wide, rows)
    scans = [max(0, run(f"SELECT max({sum_of}) FROM t", table) - statement) for sum_of in ("c1", "+".join(table.names))]
    moved = [run(f"SELECT {columns} FROM t", table) - statement for columns in ("c1", "*")]
    fetching = _line(moved[0] - scans[0], moved[1] - scans[1], rows)
    speeds = engine.speeds._replace(start=start + first - 2 * statement, statement=statement)
    speeds = speeds._replace(fetch_row=fetching[0], fetch_word=fetching[1], send_row=sending[0], send_word=sending[1])
    if not engine.can_keep:
        return speeds
    pricing = pricing_of(context, cost_model(relations, sampling=True))
    cores, spent, expected = pricing.tariffs[name].cores, 0.0, 0.0
    for sql in _WORK:
        nodes = list(walk([Driver().simplify(lifted(sql, table).node).node]))
        spent += run(sql, table) - statement - scans[0] * sum(not node.inputs for node in nodes)
        expected += sum(pricing.model.own_core_seconds(node)[0] for node in nodes if node.inputs)
    row, word = _line(scans[0] * cores, scans[1] * cores, rows)
    return speeds._replace(scan_row=row, scan_word=word, slowdown=max(0.1, spent * cores / expected))
