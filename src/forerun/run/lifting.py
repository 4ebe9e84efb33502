"""The steps of a workflow as one graph of nodes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

from msgspec import structs

from forerun import limits
from forerun.errors import ForerunError, Place
from forerun.optimize.rule import Rewrite
from forerun.plan import functions
from forerun.plan.nodes import Node, Query
from forerun.plan.properties import depends_on_order
from forerun.plan.traverse import everything, replaced, stamp, walk
from forerun.project import dotted
from forerun.project.associative import reword
from forerun.project.members import Step
from forerun.project.sources import listing
from forerun.project.workflows import Workflow
from forerun.run.relations import Relations, query_of
from forerun.run.scope import setup_of
from forerun.sql import quoting
from forerun.sql.binder import Lifted, Schema, Text
from forerun.sql.generate import numbered
from forerun.sql.references import READS_TABLE_BY_NAME, with_params
from forerun.store.cache import key_of
from forerun.store.ledger import PREVIOUS, Published, own_name

if TYPE_CHECKING:
    from forerun.project.python.described import Described

_PIVOTED = quoting.name("forerun pivoted")
Realize = Callable[["Lifter", Query], tuple[str, int]]
"""Runs a query now, and gives the table that holds it and its number of rows."""


def _pivoted_ahead(text: Text, step: Step) -> Text:
    """DuckDB makes several statements of a PIVOT whose columns follow the data, and takes no param in them."""
    params = [structs.replace(p, offset=dotted.offset_after(p.offset, step.edits)) for p in step.references.params]
    sql = with_params(text.sql, params, lambda param: f"getvariable({quoting.string(param.name)})")
    setup = (*text.setup, f"CREATE OR REPLACE TEMP TABLE {_PIVOTED} AS {sql}")
    return replace(text, sql=f"FROM {_PIVOTED}", setup=setup, written=False)


def _in_stored_order(text: Text, read: str) -> Text:
    """Gives its rows in the order in which `read` has them."""
    table, position = quoting.name(read), quoting.name("forerun position")
    numbering = f"WITH {table} AS (SELECT *, row_number() OVER () AS {position} FROM {table})"
    return replace(text, sql=f"{numbering} SELECT * EXCLUDE ({position}) FROM ({text.sql}) ORDER BY {position}")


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
        self.clock = relations.context.inputs.clock
        self._earlier: dict[datetime, Lifter] = {}
        self.stored = set(stored)
        self.parts: list[Text] = []
        """The SQL that Python steps were built from."""
        self.rewrites: list[Rewrite] = []
        """Those made while lifting, of linear algebra."""
        self.has_guessed = False
        """Whether an operator is taken to give the columns that it gave before."""
        self._built: dict[str, list[Query]] = {}
        self._settled: dict[Node, Node] = {}
        self._ran_ahead: set[str] = set()

    def lift(self, keys: Iterable[str]) -> None:
        """Makes sure that `queries` holds `keys`."""
        keys, earlier = list(keys), dict[str, Published]()
        for key in self._project.upstream(keys, stop=self.stored) if self._project.has_added_steps else ():
            if key.startswith(PREVIOUS) and (record := self._context.generations.rows(self.workflow, key)):
                earlier[key] = record
        needed = self._project.upstream(keys, stop={*self.stored, *earlier, *self._project.tables})
        needed -= self.queries.keys()
        given = needed & {*self._project.sources, *self._project.tables}
        self.queries |= {key: self.relations.source(key) for key in sorted(given)}
        published = (self._context.published(self.workflow) if self.stored else {}) | earlier
        for key in (key for key in self._project.order if key in needed and key not in given):
            if key in self.stored or key in earlier:
                name = own_name(self._project.name_of(key))
                self.queries[key] = query_of(self.relations.published(published[key], name))
            else:
                step = self._project.steps[key]
                self.queries[key] = query = self.query_of(step, self._project.inputs[key], key)
                limits.check_columns(len(query.names), f"step {own_name(step.name)}", Place(step.path))

    def query_of(self, step: Step, reads: Iterable[str], key: str) -> Query:
        """The query of a step whose inputs are lifted."""
        text = self.texts[key] = self.text_of(step, reads)
        if step.use:
            return self._python_step(step, text, key)
        if step.passes_on:
            return self._stage(step, text, key)
        if step.references.data_shaped:
            return self.run_now(self.written(text, ()), step.name)
        return self._sql_step(text, key)

    def _sql_step(self, text: Text, key: str) -> Query:
        lifted = self.lifted[key] = self.relations.lift(text)
        return (
            self.written(text, lifted.query.schema) if self.as_written else text.graft(lifted.query, self._rows(text))
        )

    def _stage(self, step: Step, text: Text, key: str) -> Query:
        """A step that drops, mends or reads back the rows of another, and keeps their order and column names."""
        below = self.queries[step.passes_on.lower()]
        query = self._sql_step(text, key)
        if below.order:
            return self._in_order(text, step.passes_on, below)
        if step.references.is_ordered:  # by its text or its table, which no node tells of
            text = self.texts[key] = _in_stored_order(text, step.passes_on)
            query = self.written(text, query.schema)
        return replace(query, names=below.names)

    def _in_order(self, text: Text, name: str, below: Query) -> Query:
        """The step passes on all columns, so it passes on those that its input is sorted by."""
        hidden = [f"forerun order {at}" for at in range(len(below.names), below.node.width)]
        wider = replace(below, names=(*below.names, *hidden))
        text = replace(text, inputs=tuple((read, wider.schema if read == name else own) for read, own in text.inputs))
        query = text.graft(self.relations.lift(text).query, {**self._rows(text), name.lower(): below.node})
        return replace(below, node=query.node)

    def _python_step(self, step: Step, text: Text, key: str) -> Query:
        from forerun.run.python.sessions import build

        assert step.use
        if (call := key_of(replace(step.use, output=0))) not in self._built:
            try:
                self._built[call] = build(self, step)
            except ForerunError as error:
                text.reword(error)
                raise
        query = self._over_settled(self._built[call][step.use.output])
        placeholders = {rows: text.placeholders[name] for name, rows in self._rows(text).items()}
        self.lifted[key] = Lifted(replace(query, node=replaced(query.node, placeholders, everything)))
        return query

    def text_of(self, step: Step, reads: Iterable[str]) -> Text:
        return self.text_over(step, tuple((self._project.name_of(read), self.queries[read].schema) for read in reads))

    def text_over(self, step: Step, inputs: tuple[tuple[str, Schema], ...]) -> Text:
        """The functions that it calls are declared to DuckDB meanwhile."""
        code, called = self._project.code, [each for each in step.code if each.kind == "function" and not step.use]
        for signature in map(code.load, called) if code else ():
            self.relations.python.declare(signature)
        versions = tuple((function.name.lower(), self.version_of(function, step)) for function in called)
        setup = setup_of(step, self.workflow, self.clock)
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
        name = own_name(step.name)
        text = Text(name, step.path, step.sql, setup, inputs, identity, sealed, not step.line, versions, step.line)
        text = replace(text, reword=partial(reword, self._project.config, step))
        return _pivoted_ahead(text, step) if step.references.data_shaped else text

    def version_of(self, code: Described, step: Step) -> str:
        """Also of what `step` is said to depend on, so that no stored result of the code outlives that."""
        project = self._project
        assert project.code
        said = [listing.version(listing.match_files(project.root, each)) for each in step.settings.depends_on]
        is_unversioned = step.settings.always or any("://" in each for each in step.settings.depends_on)
        return key_of(project.code.version(code, is_unversioned), said)

    def written(self, text: Text, schema: Schema) -> Query:
        """The step as its text, over the plans of its inputs."""
        return text.graft(text.opaque(schema), self._rows(text))

    def _rows(self, text: Text) -> Mapping[str, Node]:
        return {name.lower(): stamp(self.queries[name.lower()].rows, own_name(name)) for name, _ in text.inputs}

    def sample_now(self, query: Query, name: str) -> Query:
        """Runs a query that nothing else in the plan shares choices with."""
        table, rows = self._realize(self, self._over_settled(query))
        return self.relations.table(table, name, rows)

    def run_now(self, query: Query, name: str) -> Query:
        """Runs a query ahead of the plan. Where that leaves choices, the steps' later readers get the same ones."""
        self._ran_ahead.add(name.lower())
        earlier = set(walk(each.node for each in self.queries.values()))
        query = self._over_settled(query)
        choosing = [node for node in walk([query.node]) if node.width and depends_on_order(node)]
        for node in (node for node in choosing if node in earlier or node != query.node):
            stored = self.sample_now(Query(node, tuple(numbered(node.width))), node.step).node
            self._settled[node] = stored
        self.queries = {key: self._over_settled(each) for key, each in self.queries.items()}
        return self.sample_now(query, name)

    def _over_settled(self, query: Query) -> Query:
        return replace(query, node=replaced(query.node, self._settled, everything)) if self._settled else query

    def text_at(self, query: Query) -> Text | None:
        """The step that `query` is the text of."""
        found, texts = getattr(query.node, "text", None), (*self.texts.values(), *self.parts)
        return next((text for text in texts if text.sql == found and text.step == query.node.step), None)

    def as_text(self) -> Lifter:
        """A lifter of the same workflow that leaves every step as it is written."""
        return Lifter(self.relations, self.workflow, self._realize, self.stored, as_written=True)

    def at(self, clock: datetime, key: str) -> Lifter | None:
        """A lifter that has lifted `key` as it was at another time; None where that would run steps."""
        if not self._ran_ahead.isdisjoint(self._project.upstream([key])):
            return None
        if clock not in self._earlier:
            self._earlier[clock] = Lifter(self.relations, self.workflow, self._realize, self.stored)
            self._earlier[clock].clock = clock
        self._earlier[clock].lift([key])
        return self._earlier[clock]

    def forget_tables(self, keys: Collection[str]) -> None:
        """Has the outputs `keys` computed after all, for themselves and for all that reads them."""
        for key in self._project.downstream(self.stored.intersection(keys)):
            self.queries.pop(key, None)
        self.stored.difference_update(keys)
        self._built.clear()

    def declined(self) -> dict[str, str]:
        """The steps that stay text, in whole or in part, and what in them the plan has no node for."""
        pivot = "a PIVOT whose columns follow the data"
        found = {
            text.step: self.lifted[key].declined if key in self.lifted else pivot for key, text in self.texts.items()
        }
        return {name: why for name, why in found.items() if why}
