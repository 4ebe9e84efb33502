"""The steps of a workflow as one graph of nodes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from datetime import datetime

from forerun.cost.cardinality import Recorded
from forerun.cost.statistics import Relation, Statistics
from forerun.plan import functions
from forerun.plan.nodes import Node, Query, Scan
from forerun.plan.properties import properties
from forerun.plan.traverse import stamp, walk
from forerun.project.change_log import latest_rows
from forerun.project.config import FILE_NAME
from forerun.project.definition import Step
from forerun.project.sources.load import SourceData, load
from forerun.project.workflows import Workflow
from forerun.run.ahead import Ahead
from forerun.run.context import Context
from forerun.run.scope import setup_of
from forerun.sql import quoting
from forerun.sql.binder import Binder, Lifted, Schema, Text, schema_of
from forerun.sql.references import READS_TABLE_BY_NAME, with_params
from forerun.store.cache import key_of
from forerun.store.shelf import Shelf
from forerun.store.warehouse import table_of

_KEPT_PLANS = 16
_KEPT_STEPS = 10_000
_PIVOTED = quoting.name("forerun pivoted")
Realize = Callable[["Lifter", Query], tuple[str, int]]
"""Runs a query now, and gives the table that holds it and its number of rows."""


def _pivoted_ahead(text: Text, step: Step) -> Text:
    """DuckDB makes several statements of a PIVOT whose columns follow the data, and takes no param in them."""
    sql = with_params(text.sql, step.references.params, lambda param: f"getvariable({quoting.string(param.name)})")
    setup = (*text.setup, f"CREATE OR REPLACE TEMP TABLE {_PIVOTED} AS {sql}")
    return replace(text, sql=f"FROM {_PIVOTED}", setup=setup, written=False)


class Relations:
    """The stored relations that plans scan, and the binder, which all workflows of a call share."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.connection = context.engine.cursor()
        self.binder = Binder(context.engine.cursor())
        self.statistics = Statistics(context.engine.cursor())
        self.ahead = context.enter(Ahead(context.engine))
        self.plans = Shelf(context.project.state, "plans", _KEPT_PLANS)
        self.recorded = {a.fingerprint: Recorded(a.rows, a.seconds, a.source_rows) for a in context.history.actuals()}
        self._lifted = Shelf(context.project.state, "lifted", _KEPT_STEPS)
        self.loaded: dict[str, SourceData] = {}
        self.by_relation: dict[str, SourceData] = {}
        self._sources: dict[str, Query] = {}

    def lift(self, text: Text) -> Lifted:
        """A step that stays text is bound each time, as its columns may follow a file that it reads."""
        key = key_of(text, self.context.project.settings.timezone)
        lifted: Lifted | None = None if self.binder.knows(text) else self._lifted.get(key)
        if lifted is None:
            is_new, lifted = not self.binder.knows(text), self.binder.lift(text)
            if is_new and not lifted.declined:
                self._lifted.put(key, lifted, walk([lifted.query.node]))
        return lifted

    def save_lifted(self) -> None:
        self._lifted.save()

    def source(self, key: str) -> Query:
        if key not in self._sources:
            project, files = self.context.project, self.context.inputs.files(key)
            source = project.sources[key]
            data = load(self.connection, project.root, source.name, source.spec, files, project.state / "sources")
            self.loaded[key] = data
            relation = f"memory.main.{quoting.name(f'source {key}')}"
            self.by_relation[relation] = data
            self.connection.execute(f"CREATE VIEW {relation} AS {data.select()}")
            query = self._scan(relation, source.name, data.columns, Relation(data.rows, data.sample))
            if source.spec.key:
                sql = latest_rows(project, source, query.names)
                text = Text(source.name, FILE_NAME, sql, (), ((source.name, query.schema),), written=False)
                query = text.graft(self.binder.lift(text).query, {key: query.node})
            self._sources[key] = query
        return self._sources[key]

    def table(self, table: str, label: str, rows: int) -> Query:
        scan = self.stored(table, label, rows, schema_of(self.connection, table))
        return Query(scan, tuple(name for name, _ in scan.schema))

    def stored(self, table: str, label: str, rows: int, schema: Schema) -> Scan:
        def sample(count: int) -> str:
            return f"FROM {table} USING SAMPLE {min(100, 200 * count / max(1, rows)):f} PERCENT (system, 1)"

        self.statistics.relations[table] = Relation(rows, sample)
        return Scan(table, label, schema, step=label)

    def _scan(self, relation: str, label: str, schema: Schema, facts: Relation) -> Query:
        self.statistics.relations[relation] = facts
        return Query(Scan(relation, label, schema, step=label), tuple(name for name, _ in schema))


class Lifter:
    """`stored` are the outputs whose tables are up to date and are read in place of their steps."""

    def __init__(
        self,
        relations: Relations,
        workflow: Workflow,
        realize: Realize,
        stored: Collection[str] = (),
        as_written: bool = False,
    ) -> None:
        self.relations = relations
        self.workflow = workflow
        self.as_written = as_written
        self.texts: dict[str, Text] = {}
        self.lifted: dict[str, Lifted] = {}
        self.queries: dict[str, Query] = {}
        self._context = relations.context
        self._project = relations.context.project
        self._realize = realize
        self._clock = relations.context.inputs.clock
        self._earlier: dict[datetime, Lifter] = {}
        self.stored = set(stored)
        pivots = [key for key, step in self._project.steps.items() if step.references.data_shaped]
        self._feed_pivots = self._project.upstream(pivots)

    def lift(self, keys: Iterable[str]) -> None:
        """Makes sure that `queries` holds `keys`."""
        needed = self._project.upstream(keys, stop=self.stored) - self.queries.keys()
        self.queries |= {key: self.relations.source(key) for key in sorted(needed & self._project.sources.keys())}
        published = self._context.published(self.workflow) if self.stored else {}
        for key in (key for key in self._project.order if key in needed):
            if key in self.stored:
                table = table_of(published[key].workflow, published[key].name)
                self.queries[key] = self.relations.table(table, published[key].name, published[key].rows)
            else:
                self.queries[key] = self.query_of(self._project.steps[key], self._project.inputs[key], key)

    def query_of(self, step: Step, reads: Iterable[str], key: str) -> Query:
        """The query of a step whose inputs are lifted."""
        text = self.texts[key] = self.text_of(step, reads)
        if step.references.data_shaped:
            return self.run_now(self.written(text, ()), step.name)
        lifted = self.lifted[key] = self.relations.lift(text)
        query = (
            self.written(text, lifted.query.schema) if self.as_written else text.graft(lifted.query, self._rows(text))
        )
        # What a PIVOT reads is computed ahead of the plan, so other readers must find the same rows.
        others = len(self._project.readers.get(key, ())) > 1 or key in self.workflow.outputs
        if key in self._feed_pivots and others and not properties(query.node).repeatable:
            return self.run_now(query, step.name)
        return query

    def text_of(self, step: Step, reads: Iterable[str]) -> Text:
        inputs = tuple((self._project.name_of(read), self.queries[read].schema) for read in reads)
        setup = setup_of(step, self.workflow, self._clock)
        files = list(self._context.inputs.patterns(self.workflow, step))
        volatile = step.volatility or any("://" in path for path in files)
        sealed = (
            step.references.data_shaped
            or step.references.reads_rowid
            or bool(step.functions & READS_TABLE_BY_NAME)
            or any(
                m.definition.references.tables or m.name.lower() in functions.SCALAR | functions.AGGREGATE
                for m in step.macros
            )
        )
        identity = key_of(self.workflow.name, step.name) if volatile else ""
        text = Text(step.name, step.path, step.sql, setup, inputs, identity, sealed)
        return _pivoted_ahead(text, step) if step.references.data_shaped else text

    def written(self, text: Text, schema: Schema) -> Query:
        """The step as its text, over the plans of its inputs."""
        return text.graft(text.opaque(schema), self._rows(text))

    def _rows(self, text: Text) -> Mapping[str, Node]:
        return {name.lower(): stamp(self.queries[name.lower()].rows, name) for name, _ in text.inputs}

    def run_now(self, query: Query, name: str) -> Query:
        table, rows = self._realize(self, query)
        return self.relations.table(table, name, rows)

    def text_at(self, query: Query) -> Text | None:
        """The step that `query` is the text of."""
        found = getattr(query.node, "text", None)
        return next((text for text in self.texts.values() if text.sql == found and text.step == query.node.step), None)

    def as_text(self) -> Lifter:
        """A lifter of the same workflow that leaves every step as it is written."""
        return Lifter(self.relations, self.workflow, self._realize, self.stored, as_written=True)

    def at(self, clock: datetime, key: str) -> Lifter | None:
        """A lifter that has lifted `key` as it was at another time; None where that would run steps."""
        if not self._feed_pivots.isdisjoint(self._project.upstream([key])):
            return None
        if clock not in self._earlier:
            self._earlier[clock] = Lifter(self.relations, self.workflow, self._realize, self.stored)
            self._earlier[clock]._clock = clock
        self._earlier[clock].lift([key])
        return self._earlier[clock]

    def forget_tables(self, keys: Collection[str]) -> None:
        """Has the outputs `keys` computed after all, for themselves and for all that reads them."""
        for key in self._project.downstream(self.stored.intersection(keys)):
            self.queries.pop(key, None)
        self.stored.difference_update(keys)

    def declined(self) -> dict[str, str]:
        """The steps that stay text, in whole or in part, and what in them the plan has no node for."""
        pivot = "a PIVOT whose columns follow the data"
        found = {
            text.step: self.lifted[key].declined if key in self.lifted else pivot for key, text in self.texts.items()
        }
        return {name: why for name, why in found.items() if why}
