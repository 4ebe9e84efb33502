"""Building a Python step: what its tables ask for becomes nodes of the plan."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb
import msgspec

from forerun.api.operators import Operator
from forerun.api.session import Forms, Others, mistake, using
from forerun.api.table import Table
from forerun.engines.duckdb import scratch_table
from forerun.errors import Place, ProjectError, did_you_mean
from forerun.frames import blamed, caller
from forerun.optimize.matrices.lowering import lower
from forerun.optimize.rule import Rewrite
from forerun.plan.nodes import Query, Scan
from forerun.plan.terms import Term
from forerun.plan.traverse import stamp
from forerun.project.members import Step
from forerun.project.sources.spec import SourceSpec
from forerun.sql.binder import Text
from forerun.sql.diagnostics import Complaint
from forerun.sql.references import READS_DATE, READS_TIME, VOLATILE
from forerun.store.ledger import own_name

if TYPE_CHECKING:
    from forerun.run.lifting import Lifter

T = TypeVar("T")


class StepSession:
    """`version` covers the code that uses it."""

    is_script = False
    depth = 0
    """How many operators are running around it. An operator that uses tables is a script of its own."""

    def __init__(self, lifter: Lifter, step: Step, version: str) -> None:
        self.lifter, self.step, self.version = lifter, step, version
        self._relations, self._project = lifter.relations, lifter.relations.context.project
        self._numbers = count()
        self.given: dict[str, Forms] = {}

    def chosen(self, forms: Forms) -> Query:
        return forms.written if self.lifter.as_written else forms.query

    def _note(self, kind: str, name: str) -> None:
        """Makes the step depend on what its source did not show."""
        if self._project.code and self.step.use:
            self._project.code.setting.watcher.record(self.step.use.code.reader, kind, name)

    def _text(self, part: Step, inputs: Mapping[str, Forms]) -> Text:
        special = {*VOLATILE, *READS_DATE, *READS_TIME, *self._project.macros, *self._project.functions}
        params = {m.name.lower() for m in part.references.params} - {
            m.name.lower() for m in self.step.references.params
        }
        if params or (part.functions - self.step.functions) & special or part.volatility:
            self._note("other", "SQL that is put together as it runs")
        for pattern in self._relations.context.inputs.patterns(self.lifter.workflow, part):
            self._note("file", pattern)
        return self.lifter.text_over(part, tuple((name, forms.query.schema) for name, forms in inputs.items()))

    def _inputs(self, part: Step, inputs: Mapping[str, Forms], others: Others | None) -> dict[str, Forms]:
        """The tables that `part` names, by their lower-case names."""
        passed, read = {name.lower(): forms for name, forms in inputs.items()}, dict[str, Forms]()
        for name in dict.fromkeys(m.name for references in part.all_references for m in references.tables):
            key = name.lower()
            if found := passed.get(key) or (others and others(name)) or self.given.get(key):
                read[key] = found
            elif name in (mention.name for mention in part.references.tables):
                advice = f"pass it as {name}=…" + ("" if self.is_script else ", or make it a parameter of the step")
                raise ProjectError(f'no table named "{name}"', hint=did_you_mean(name, self.given | passed) or advice)
        return read

    def select(self, sql: str, inputs: Mapping[str, Forms], others: Others | None = None) -> Forms:
        try:
            part = self._project.make_step(self.step.name, self.step.path, sql)
            read = self._inputs(part, inputs, others)
            text = replace(self._text(part, read), written=False, line=caller())
            if text.identity:
                text = replace(text, identity=f"{text.identity}{self.version}{next(self._numbers)}")
            lifted = None if part.references.data_shaped else self._relations.lift(text).query
        except ProjectError as error:
            raise mistake(error.message.replace("the step ", "the SQL ", 1), error.hint) from None
        self.lifter.parts.append(text)
        queries, written = ({name: forms[at].rows for name, forms in read.items()} for at in (0, 1))
        as_text = text.opaque(lifted.schema if lifted else ())
        forms = Forms(text.graft(lifted or as_text, queries), text.graft(as_text, written))
        return forms if lifted else self.compute([forms])[0]

    def _frame(self, frame: Any) -> Query:
        from forerun.engines.arrow import INCOMING, offer
        from forerun.engines.python.dataframes import FRAMES, to_table

        try:
            if (rows := to_table(frame)) is None:
                raise mistake(f"a {type(frame).__name__} is no table", f"give a path, {FRAMES}")
            offer(connection := self._relations.connection, rows)
            connection.execute(f"CREATE TABLE {(table := scratch_table())} AS FROM {INCOMING}")
        except (ValueError, duckdb.Error) as error:
            raise mistake("this data frame cannot be a table", Complaint.of(error).message) from None
        return self._relations.table(table, "a data frame", len(rows))

    def _file(self, path: str, options: Mapping[str, Any]) -> Query:
        try:
            spec = msgspec.convert({**options, "path": path}, SourceSpec)
        except msgspec.ValidationError as error:
            raise mistake(f"fr.read cannot use its options: {error}") from None
        self._note("file", path)
        if not (glob.has_magic(path) or os.path.lexists(path)):
            raise mistake("no such file or folder", path)
        return self._relations.file(spec)

    def read(self, source: Any, options: Mapping[str, Any]) -> Forms:
        if isinstance(source, str | os.PathLike):
            query = self._file(os.path.abspath(os.path.expanduser(source)), options)
        elif options:
            raise mistake("fr.read takes options only for files")
        else:
            query = self._frame(source)
        return Forms(query, query)

    def apply(self, operator: Operator, inputs: Sequence[Forms], arguments: Mapping[str, Any]) -> list[Forms]:
        from forerun.run.python.applying import applied

        if not operator.pure:
            self._note("other", "an operator that is declared pure=False")
        return applied(self, operator, inputs, arguments)

    def lower(self, term: Term, names: tuple[str, ...]) -> Forms:
        lowered, written = (lower(term, way, self._relations.context.options.disable) for way in (False, True))
        self.lifter.rewrites += [Rewrite(rule, self.step.name) for rule in lowered.rules if not self.lifter.as_written]
        return Forms(*(Query(stamp(each.node, self.step.name), names) for each in (lowered, written)))

    def compute(self, relations: Sequence[Forms]) -> list[Forms]:
        return [Forms(query := self.lifter.run_now(self.chosen(forms), self.step.name), query) for forms in relations]

    def fetch(self, relation: Forms, convert: Callable[[duckdb.DuckDBPyRelation], T]) -> T:
        scan = self.compute([relation])[0].query.node
        assert isinstance(scan, Scan)
        table = scan.relation
        try:
            return convert(self._relations.connection.sql(f"FROM {table}"))
        finally:
            self._relations.connection.execute(f"DROP TABLE {table}")


def build(lifter: Lifter, step: Step) -> list[Query]:
    """All the outputs of the code that `step` is one of."""
    code, use, params = lifter.relations.context.project.code, step.use, lifter.workflow.params
    assert code and use
    lifter.workflow.params_of(step)
    session, operator = StepSession(lifter, step, lifter.version_of(use.code, step)), code.load(use.code)
    for key in lifter.relations.context.project.inputs[step.name.lower()]:
        query = Query(stamp(lifter.queries[key].rows, key), lifter.queries[key].names)
        session.given[key] = Forms(query, query)
    inputs = [
        Table(session, session.given[name.lower()], own) for name, own in zip(use.inputs, use.code.inputs, strict=True)
    ]
    arguments = {**use.arguments, **{name: params[p.lower()] for name, p in use.params.items() if p.lower() in params}}
    try:
        with using(session):
            return [session.chosen(table.forms) for table in operator.build(inputs, arguments)]
    except (Exception, SystemExit) as error:
        place = Place.within(step.path, step.text, len(step.text))._replace(column=0)
        name = own_name(step.name)
        failure = blamed(error, f"step {name}", place)
        if not re.search(rf"\b(step|operator) {re.escape(name)}\b", f"{failure.message} {failure.hint}"):
            failure.hint = f"{failure.hint}\nin step {name}".strip()
        raise failure from None
