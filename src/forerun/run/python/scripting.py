"""`fr.read`, `fr.sql` and `fr.collect` outside a project. One engine serves the process, in a temporary folder."""

from __future__ import annotations

import atexit
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path

from forerun.api import functions
from forerun.api.session import Forms
from forerun.engines.duckdb import scratch_table
from forerun.project.definition import Definition
from forerun.project.members import Step
from forerun.project.python import watching
from forerun.run.computing import Computer
from forerun.run.context import Context
from forerun.run.lifting import Lifter
from forerun.run.options import Options
from forerun.run.planning import Target
from forerun.run.python.sessions import StepSession
from forerun.sql.binder import Text
from forerun.store.cache import key_of


class ScriptSession(StepSession):
    is_script = True

    def __init__(self, depth: int) -> None:
        self.depth = depth
        atexit.register((stack := ExitStack()).close)
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="forerun-")))
        context = Context(Definition(root, may_be_empty=True), Options(is_script=True), False, stack)
        self._computer = Computer(context)
        step = context.project.make_step("script", "script", "SELECT 1")
        super().__init__(self._computer.lifter(context.all_workflows[0]), step, "")

    def _note(self, kind: str, name: str) -> None:
        """A project's code is a script too, outside its lazy steps."""
        watching.note_for_caller(kind, name)

    def _text(self, part: Step, inputs: Mapping[str, Forms]) -> Text:
        self.lifter.clock = datetime.now(self.lifter.clock.tzinfo)
        text = super()._text(part, inputs)
        called = {name: functions.declared[name] for name in sorted(part.functions & functions.declared.keys())}
        for signature in called.values():
            self.lifter.relations.python.declare(signature)
        versions = tuple((name, key_of(name, id(signature))) for name, signature in called.items())
        is_pure = all(signature.pure for signature in called.values())
        return replace(text, functions=versions, identity=text.identity or ("" if is_pure else "impure"))

    def compute(self, relations: Sequence[Forms]) -> list[Forms]:
        tables = [scratch_table() for _ in relations]
        self.lifter.relations.python.forget_results()

        def targets(lifter: Lifter) -> list[Target]:
            lifter.parts = self.lifter.parts
            return [Target(lifter, str(at), forms[lifter.as_written]) for at, forms in enumerate(relations)]

        computed = self._computer.compute([self.lifter], targets, lambda target: tables[int(target.key)])
        for error in computed.errors.values():
            raise error
        rows = [computed.rows[self.lifter.workflow.name, str(at)] for at in range(len(tables))]
        queries = map(self.lifter.relations.table, tables, ["computed rows"] * len(tables), rows)
        return [Forms(query, query) for query in queries]


script_session = cache(ScriptSession)
