"""Each entry of an allowlist, and each operator, gives on the real server what it gives on DuckDB."""

import math
from dataclasses import replace
from functools import cache

import allowlist_examples as examples
import duckdb
import pytest
from allowlist_servers import Postgres, Spark
from postgres_server import postgres_url  # noqa: F401
from spark_server import spark_url  # noqa: F401

from forerun.engines.dialects.allowlist import families, family
from forerun.engines.postgres.dialect import PostgresDialect
from forerun.engines.spark.dialect import SparkDialect
from forerun.optimize.driver import Driver
from forerun.plan import types
from forerun.plan.nodes import Scan
from forerun.plan.traverse import walk
from forerun.sql import quoting
from forerun.sql.binder import Binder, Text, schema_of

DIALECTS = {"postgres": PostgresDialect, "spark": SparkDialect}
# The calls of each kind, the query that holds some of them, and how many it holds.
KINDS = {
    "scalars": (examples.SCALARS, "SELECT id, {} FROM t", 120),
    "constants": (examples.CONSTANTS, "SELECT 0, {}", 200),
    "measures": (examples.MEASURES, "SELECT i, {} FROM t WHERE j <= i GROUP BY i", 50),
    "measures of no rows": (examples.MEASURES[::7], "SELECT 0, {} FROM t WHERE j < 0", 50),
    "windows": (examples.WINDOWS, "SELECT id, {} FROM t", 60),
    "subqueries": (examples.SUBQUERIES, "SELECT 0, {}", 50),
}


class Trial:
    """The examples as one engine takes them."""

    def __init__(self, engine):
        self.dialect, self.database = DIALECTS[engine](), duckdb.connect()
        self.database.execute("SET GLOBAL TimeZone = 'UTC'; SET threads = 1")
        size, columns = examples.POSITIONS, []
        for type in examples.VALUES:
            values = [None if v == "infinity" and engine == "spark" else v for v in examples.values(type)]
            listed = ", ".join("NULL" if value is None else quoting.string(value) for value in values)
            for side, position in ("ai", "bj"):
                value = f"CAST([{listed}][{position} % {len(values)} + 1] AS {type})"
                columns.append(f"{value} AS {examples.column(type, side)}")
        self.database.execute(
            f"""CREATE TABLE t AS SELECT id, i, j, i AS "odd ""name"" `x`.é; --", {", ".join(columns)} FROM (
                SELECT n::INTEGER AS id, id // {size} AS i, id % {size} AS j FROM range({size**2}) AS r(n))"""
        )
        self._schema, self._binder = schema_of(self.database, "t"), Binder(self.database.cursor())
        self._driver, self.batches = Driver(), cache(self._batches)

    def plan(self, sql):
        text = Text("step", "step.sql", sql, (), (("t", self._schema),))
        lifted = self._binder.lift(text)
        assert not lifted.declined, sql
        query = text.graft(lifted.query, {"t": Scan("t", "t", self._schema)})
        return replace(query, node=self._driver.simplify(query.node).node)

    def objections(self, sql):
        return [reason for node in walk([self.plan(sql).node]) if (reason := self.dialect.objection(node))]

    def _where_defined(self, example):
        call, _, condition = example.partition(" ONLY ")
        raises = f"TRY(coalesce(CAST(({call}) AS VARCHAR), '')) IS NULL" if "error(" not in call else "false"
        left_out = self.database.execute(f"SELECT id FROM t WHERE {raises} OR NOT ({condition or True})").fetchall()
        assert len(left_out) < examples.POSITIONS**2 * 0.75, example
        return f"CASE WHEN id NOT IN ({', '.join(str(id) for (id,) in left_out)}) THEN {call} END" if left_out else call

    def _batches(self, kind):
        """Pairs of some examples that the engine supports, and their query."""
        calls, query, size = KINDS[kind]
        calls = [call for call in calls if not self.objections(query.format(call.partition(" ONLY ")[0]))]
        batches = [calls[start : start + size] for start in range(0, len(calls), size)]
        written = self._where_defined if kind == "scalars" else str
        return [(batch, query.format(", ".join(map(written, batch)))) for batch in batches]

    def both(self, server, sql):
        """The rows from the server and those from DuckDB, in one order."""
        query = self.plan(sql)
        row_types = query.node.types[: len(query.names)]
        found = _rows(server.fetch(self.database, self.dialect.select(query), row_types), row_types)
        expected = _rows(self.database.sql(sql), row_types)
        return [rows if query.order else sorted(rows, key=repr) for rows in (found, expected)]


trial_of = cache(Trial)


def _rows(relation, row_types):
    values = [f"#{i}" if type in types.FLOATS else f"CAST(#{i} AS VARCHAR)" for i, type in enumerate(row_types, 1)]
    return relation.project(", ".join(values)).fetchall()


def _same(call, a, b):
    """The sign of a zero counts, except where the choice among equal values is open."""
    if isinstance(a, float) and isinstance(b, float):
        return repr(a) == repr(b) or ((a != 0 or call.startswith(("min", "max"))) and math.isclose(a, b, rel_tol=1e-13))
    return a == b


@pytest.fixture(scope="module", params=DIALECTS)
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def server(engine, request, tmp_path_factory):
    url = request.getfixturevalue(f"{engine}_url")
    server = Postgres(url) if engine == "postgres" else Spark(url, tmp_path_factory.mktemp("allowlist"))
    server.load(trial_of(engine).database, "t")
    yield server
    server.close()


@pytest.mark.server
@pytest.mark.parametrize("kind", KINDS)
def test_calls_give_what_duckdb_gives(kind, engine, server):
    trial, wrong = trial_of(engine), {}
    for calls, sql in trial.batches(kind):
        for found, expected in zip(*trial.both(server, sql), strict=True):
            for call, mine, theirs in zip(["row", *calls], found, expected, strict=True):
                if not _same(call, mine, theirs):
                    wrong.setdefault(call, f"{call} is {mine!r} and not {theirs!r} in row {expected[0]}")
    assert not wrong, "\n".join(wrong.values())


@pytest.mark.server
@pytest.mark.parametrize("name", examples.OPERATORS)
def test_an_operator_gives_what_duckdb_gives(name, engine, server):
    trial, sql = trial_of(engine), examples.OPERATORS[name]
    assert trial.objections(sql) == []
    found, expected = trial.both(server, sql)
    assert repr(found) == repr(expected)


@pytest.mark.server
@pytest.mark.parametrize("sql", examples.RAISING)
def test_the_engine_raises_where_duckdb_does(sql, engine, server):
    trial = trial_of(engine)
    assert trial.objections(sql) == []
    with pytest.raises(duckdb.Error):
        trial.database.execute(sql).fetchall()
    query = trial.plan(sql)
    with pytest.raises(server.error, match=r"(?i)more than one row|out.of.range|overflow|by.zero"):
        server.fetch(trial.database, trial.dialect.select(query), query.node.types)


def _claims(entry):
    """Each name of an entry, each family of each of its arguments, and each of its results."""
    words = [word.rstrip("'") for word in entry.takes.split() if word != "..."]
    yield from entry.functions
    for position, word in (*enumerate(words), ("result", entry.gives)):
        yield from ((position, member) for member in families(word) if member != "any")


def test_every_entry_has_a_proof(engine, monkeypatch):
    trial, proved = trial_of(engine), set()
    queries = [sql for kind in KINDS for _, sql in trial.batches(kind)]
    writer, choose = trial.dialect.writer, trial.dialect.writer.entry

    def noting(site, is_scalar):
        entry = choose(site, is_scalar)
        shown = [*enumerate(arg.type for arg in site.args), ("result", site.type)]
        proved.update((entry, claim) for claim in (site.name, *((at, family(type)) for at, type in shown)))
        return entry

    monkeypatch.setattr(writer, "entry", noting)
    for sql in queries:
        trial.dialect.select(trial.plan(sql))
    entries = (*writer.scalars, *writer.measures, *writer.windows)
    unproved = [f"{e.names}({e.takes}): {claim}" for e in entries for claim in _claims(e) if (e, claim) not in proved]
    assert not unproved, "\n".join(unproved)
