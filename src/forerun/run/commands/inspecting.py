"""Questions about one source or step. Each takes the project's folder and plain values, so any process can ask."""

from __future__ import annotations

import ast
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, Literal

import msgspec

from forerun.errors import RunError
from forerun.plan.nodes import Query
from forerun.project.config import FILE_NAME, read_text
from forerun.project.definition import Definition
from forerun.project.editing.secrets import masked
from forerun.run.commands import cataloguing, tracing, verifying
from forerun.run.commands.describing import as_written
from forerun.run.commands.querying import query, rows_of
from forerun.run.computing import Computer
from forerun.run.context import Context, opened
from forerun.run.dbt.context import DbtContext
from forerun.run.options import Options
from forerun.run.progress import Progress
from forerun.run.recording import Recorder
from forerun.run.reports import CheckResult, Lineage, Report, Rows, Verification
from forerun.sql import quoting
from forerun.store.ledger import FAILING
from forerun.store.running import path_of

SHOWN_ROWS = 100


class Code(Report):
    text: str
    language: Literal["sql", "python"]
    path: str


def _opened(root: Path, workflow: str) -> AbstractContextManager[Context]:
    return opened(root, Options(workflow=[workflow] if workflow else ()))


def _key(project: Definition, name: str) -> str:
    return name.lower() if name.lower() in project.sources else project.step(name).name.lower()


def _function_at(text: str, line: int) -> str:
    """With its decorators. The whole file, where no function is defined at `line`."""
    with suppress(SyntaxError):
        for node in (node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)):
            first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            if first <= line <= (node.end_lineno or first):
                return "\n".join(text.split("\n")[first - 1 : node.end_lineno])
    return text


def code(root: Path, name: str) -> Code | None:
    """A source has none. A step that forerun.toml makes of an operator is shown as the call that it stands for."""
    with _opened(root, "") as context:
        project = context.project
        if (key := _key(project, name)) in project.sources:
            return None
        step = as_written(project, key)
        if not step.use and (not step.text or step.path.endswith(".py")):  # a model that only dbt can read
            language: Literal["sql", "python"] = "python" if step.path.endswith(".py") else "sql"
            return Code(text=read_text(project.root, step.path), language=language, path=step.path)
        if not step.use:
            return Code(text=step.text, language="sql", path=step.path)
        if step.path == FILE_NAME:
            given = [*step.use.inputs, *(f"{name}={value!r}" for name, value in step.use.arguments.items())]
            call = masked(f"{step.use.code.name}({', '.join(given)})", project.settings)
            return Code(text=call, language="python", path=FILE_NAME)
        text = _function_at(read_text(project.root, step.path), step.use.code.place.line)
        return Code(text=text, language="python", path=step.path)


def _given(value: Any) -> Any:
    """Of settings, those that differ from their defaults."""
    if isinstance(value, msgspec.Struct):
        values = ((each, getattr(value, each.name)) for each in msgspec.structs.fields(value))
        return {field.name: _given(each) for field, each in values if each not in (field.default, [], {})}
    return [_given(each) for each in value] if isinstance(value, list) else value


def metadata(root: Path, name: str) -> dict[str, Any]:
    """The values of a source's `options` are left out, as they may hold a secret."""
    with _opened(root, "") as context:
        project = context.project
        key = _key(project, name)
        tree: dict[str, Any] = {"name": project.name_of(key)}
        if source := project.sources.get(key):
            options = {"options": list(source.spec.options)} if source.spec.options else {}
            return tree | {"path": source.path} | dict(_given(source.spec)) | options
        step = as_written(project, key)
        tree |= {"path": step.path} | _given(step.settings) | _given(project.steps[key].settings)
        called = [*(macro.name for macro in step.macros), *(each.name for each in step.code if each.kind == "function")]
        params = sorted({mention.name for mention in step.references.params})
        tree |= {"calls": called, "params": params, "runs every time": step.volatility}
    if step.use:
        trees = cataloguing.operators(root).operators
        tree["operator"] = next((each for each in trees if each["name"] == step.use.code.name), step.use.code.name)
    shown = {key: each for key, each in tree.items() if each not in ("", [])}
    return masked(dict(msgspec.to_builtins(shown, enc_hook=str)), project.settings)


def _lifted(context: Context, name: str) -> Query:
    key, lifter = _key(context.project, name), Computer(context).lifter(context.workflows[0])
    lifter.lift([key])
    return lifter.queries[key]


def columns(root: Path, workflow: str, name: str) -> tuple[tuple[str, str], ...]:
    """Names and types."""
    with _opened(root, workflow) as context:
        return _lifted(context, name).schema


def preview(root: Path, workflow: str, name: str) -> Rows:
    """The first rows that `forerun query` gives. Only a step with an order has to be computed whole."""
    with _opened(root, workflow) as context:
        key = _key(context.project, name)
        is_ordered = key in context.project.steps and context.project.steps[key].references.is_ordered
        sql = f"FROM {quoting.name(name)}" + f" LIMIT {SHOWN_ROWS}" * (not is_ordered)
        return masked(rows_of(query(context, sql).limit(SHOWN_ROWS)), context.project.settings)


def _rows_of_test(context: DbtContext, name: str) -> Rows:
    memory = context.memory
    ids = (node.id for node in memory.graph.nodes if (node.resource, node.name) == ("test", name))
    rendering = memory.kept.renderings.get(next(ids, ""))
    if not (rendering and rendering.code) or rendering.holds_secret or rendering.writes:
        raise RunError(f"only dbt can show the rows that fail {name}")
    with memory.catalog.connection() as connection:
        return rows_of(connection.sql(f"FROM (\n{rendering.code}\n) LIMIT {SHOWN_ROWS}"))


def failing_rows(root: Path, check: CheckResult) -> Rows:
    with _opened(root, check.workflow) as context:
        if isinstance(context, DbtContext):
            return _rows_of_test(context, check.check)
        own = ", ".join(quoting.name(name) for name, _ in _lifted(context, check.step).schema)
        failing = f"{FAILING}{quoting.name(check.step)} WHERE {quoting.name(check.check)}"
        sql = f"SELECT {own} FROM {failing} LIMIT {SHOWN_ROWS}"
        return masked(rows_of(query(context, sql)), context.project.settings)


def lineage(root: Path, workflow: str, column: str) -> Lineage:
    with _opened(root, workflow) as context:
        return tracing.lineage(context, column)


def verify(root: Path, workflow: str) -> Verification:
    """Of all workflows, if none is named. Its progress can be read meanwhile."""
    recorder = Recorder(Progress())
    with _opened(root, workflow) as context, recorder.telling(path_of(context.project.state, "verify")):
        return verifying.verify(context, recorder)
