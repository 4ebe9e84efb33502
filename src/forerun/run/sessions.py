"""Building a Python step: what its tables ask for becomes nodes of the plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb
import msgspec

from forerun.api.operators import Operator
from forerun.api.session import Forms, mistake, using
from forerun.api.table import Table
from forerun.engines.duckdb import scratch_table
from forerun.errors import Place, ProjectError, did_you_mean
from forerun.frames import blamed, caller
from forerun.optimize.matrices.lowering import lower
from forerun.optimize.rule import Rewrite
from forerun.plan.nodes import Query
from forerun.plan.terms import Term
from forerun.plan.traverse import stamp
from forerun.project.definition import Step
from forerun.project.sources.spec import SourceSpec
from forerun.run.applying import applied
from forerun.sql.binder import Text
from forerun.sql.references import READS_DATE, READS_TIME, VOLATILE

if TYPE_CHECKING:
    from forerun.run.lifting import Lifter

T = TypeVar("T")


class StepSession:
    """`version` covers the code that uses it."""

    is_script = False

    def __init__(self, lifter: Lifter, step: Step, version: str) -> None:
        self.lifter, self.step, self.version = lifter, step, version
        self._relations, self._project = lifter.relations, lifter.relations.context.project
        self._numbers = count()
        self.given: dict[str, Forms] = {}

    def chosen(self, forms: Forms) -> Query:
        return forms.written if self.lifter.as_written else forms.query

    def _text(self, part: Step, inputs: Mapping[str, Forms]) -> Text:
        foreseen, special = (
            self.step.functions,
            {*VOLATILE, *READS_DATE, *READS_TIME, *self._project.macros, *self._project.functions},
        )
        params = {m.name.lower() for m in part.references.params} - {
            m.name.lower() for m in self.step.references.params
        }
        files = set(part.references.files) - set(self.step.references.files)
        if self._project.code and (params or (part.functions - foreseen) & special or part.references.unversioned):
            self._project.code.setting.watcher.note(
                "other", "SQL that is put together as it runs", through_forerun=True
            )
        for path in files:
            self._note_file(path)
        return self.lifter.text_over(part, tuple((name, forms.query.schema) for name, forms in inputs.items()))

    def _note_file(self, path: str) -> None:
        if self._project.code:
            self._project.code.setting.watcher.note("file", path, through_forerun=True)

    def select(
        self, sql: str, inputs: Mapping[str, Forms], others: Callable[[str], Forms | None] | None = None
    ) -> Forms:
        try:
            part, given = self._project.make_step(self.step.name, self.step.path, sql), {**self.given}
            given |= {name.lower(): forms for name, forms in inputs.items()}
            read: dict[str, Forms] = {}
            for name in (mention.name for references in part.all_references for mention in references.tables):
                own = next((forms for given_as, forms in inputs.items() if given_as.lower() == name.lower()), None)
                if found := own or (others and others(name)) or given.get(name.lower()):
                    read[name.lower()] = found
                elif name in (mention.name for mention in part.references.tables):
                    hint = did_you_mean(name, given) or f"pass it as {name}=…, or make it a parameter of the step"
                    raise ProjectError(f'no table named "{name}"', hint=hint)
            text = replace(self._text(part, read), written=False, line=caller())
            text = (
                replace(text, identity=f"{text.identity}{self.version}{next(self._numbers)}") if text.identity else text
            )
            self.lifter.parts.append(text)
            queries, written = ({name: forms[at].rows for name, forms in read.items()} for at in (0, 1))
            if part.references.data_shaped:
                return self.compute(
                    [Forms(text.graft(text.opaque(()), queries), text.graft(text.opaque(()), written))]
                )[0]
            lifted = self._relations.lift(text)
        except ProjectError as error:
            raise mistake(error.message.replace("the step ", "the SQL ", 1), error.hint) from None
        return Forms(text.graft(lifted.query, queries), text.graft(text.opaque(lifted.query.schema), written))

    def read(self, source: Any, options: Mapping[str, Any]) -> Forms:
        if not isinstance(source, str | os.PathLike):
            from forerun.engines.arrow import INCOMING, offer
            from forerun.engines.python.dataframes import to_table

            if (rows := to_table(source)) is None:
                raise mistake(
                    f"a {type(source).__name__} is no table",
                    "give a path, a pandas or Polars DataFrame, or an Arrow table",
                )
            offer(connection := self._relations.connection, rows)
            connection.execute(f"CREATE TABLE {(table := scratch_table())} AS FROM {INCOMING}")
            return Forms(query := self._relations.table(table, "a data frame", len(rows)), query)
        try:
            spec = msgspec.convert({**options, "path": os.path.abspath(os.path.expanduser(source))}, SourceSpec)
        except msgspec.ValidationError as error:
            raise mistake(f"fr.read cannot use its options: {error}") from None
        self._note_file(spec.path or "")
        return Forms(query := self._relations.file(spec), query)

    def apply(self, operator: Operator, inputs: Sequence[Forms], arguments: Mapping[str, Any]) -> list[Forms]:
        return applied(self, operator, inputs, arguments)

    def lower(self, term: Term, names: tuple[str, ...]) -> Forms:
        lowered, written = (lower(term, way, self._relations.context.options.disable) for way in (False, True))
        self.lifter.rewrites += [Rewrite(rule, self.step.name) for rule in lowered.rules if not self.lifter.as_written]
        return Forms(*(Query(stamp(each.node, self.step.name), names) for each in (lowered, written)))

    def compute(self, relations: Sequence[Forms]) -> list[Forms]:
        return [Forms(query := self.lifter.run_now(self.chosen(forms), self.step.name), query) for forms in relations]

    def fetch(self, relation: Forms, convert: Callable[[duckdb.DuckDBPyRelation], T]) -> T:
        table = self.compute([relation])[0].query.node.relation  # type: ignore[attr-defined]
        try:
            return convert(self._relations.connection.sql(f"FROM {table}"))
        finally:
            self._relations.connection.execute(f"DROP TABLE {table}")


def build(lifter: Lifter, step: Step) -> list[Query]:
    """All the outputs of the code that `step` is one of."""
    code, use, params = lifter.relations.context.project.code, step.use, lifter.workflow.params
    assert code and use
    lifter.workflow.params_of(step)
    session, operator = StepSession(lifter, step, code.version(use.code)), code.load(use.code)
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
        raise blamed(error, f"step {step.name}", place) from None
