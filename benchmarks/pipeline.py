"""One set of steps over Parquet files, in each of the forms that are compared."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path

from forerun.project.params import as_sql
from forerun.sql import quoting

Params = Mapping[str, object]


def _toml(value: object) -> str:
    return str(value) if isinstance(value, datetime.date) else json.dumps(value)


def _constant(value: object) -> str:
    """A list is spelled as a person would write it after IN."""
    return f"({', '.join(map(as_sql, value))})" if isinstance(value, list) else as_sql(value)


@dataclass(frozen=True)
class Pipeline:
    sources: Mapping[str, Path]
    """Absolute paths or globs."""
    steps: Mapping[str, str]
    """A step reads another if that one's name is a word of its text."""
    workflows: Mapping[str, Params] = field(default_factory=lambda: {"main": {}})
    chosen: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The outputs of each workflow that does not have them all."""

    def reads(self, step: str) -> list[str]:
        words = dict.fromkeys(re.findall(r"\w+", re.sub(r"--.*", "", self.steps[step])))
        return [word for word in words if word in self.steps and word != step]

    @property
    def outputs(self) -> list[str]:
        read = {name for step in self.steps for name in self.reads(step)}
        return [step for step in self.steps if step not in read]

    def outputs_of(self, workflow: str) -> list[str]:
        return list(self.chosen.get(workflow) or self.outputs)

    def upstream(self, *steps: str) -> list[str]:
        """The steps that `steps` need, each after those that it reads."""
        graph, waiting = {}, list(steps)
        while waiting:
            if (step := waiting.pop()) not in graph:
                graph[step] = self.reads(step)
                waiting += graph[step]
        return [step for step in TopologicalSorter(graph).static_order() if step not in steps]

    def text(self, step: str, params: Params) -> str:
        return re.sub(r"\$(\w+)", lambda found: _constant(params[found[1]]), self.steps[step])

    def write_project(self, folder: Path) -> Path:
        """As a forerun project."""
        (folder / "steps").mkdir(parents=True)
        for name, sql in self.steps.items():
            (folder / "steps" / f"{name}.sql").write_text(sql, encoding="utf-8")
        lines = [f"[sources.{name}]\npath = {_toml(str(path))}" for name, path in self.sources.items()]
        for name, params in self.workflows.items():
            lines += [f"[workflows.{name}]\noutputs = {_toml(self.outputs_of(name))}\n[workflows.{name}.params]"]
            lines += [f"{param} = {_toml(value)}" for param, value in params.items()]
        (folder / "forerun.toml").write_text("\n".join(lines), encoding="utf-8")
        return folder

    def source_views(self) -> list[str]:
        return [f"CREATE TEMP VIEW {name} AS FROM {quoting.string(str(path))}" for name, path in self.sources.items()]

    def _opening(self) -> list[str]:
        return [*self.source_views(), *(f"CREATE SCHEMA IF NOT EXISTS {name}" for name in self.workflows)]

    def as_views(self) -> list[str]:
        """Statements that make each step a view, and each output a table."""
        statements = self._opening()
        for workflow, params in self.workflows.items():
            outputs = self.outputs_of(workflow)
            statements += [
                f"CREATE OR REPLACE TEMP VIEW {s} AS {self.text(s, params)}" for s in self.upstream(*outputs)
            ]
            statements += [f"CREATE TABLE {workflow}.{output} AS {self.text(output, params)}" for output in outputs]
        return statements

    def as_ctes(self) -> list[str]:
        """Statements that make each output from one query, with the steps that it needs as CTEs."""
        statements = self._opening()
        for workflow, params in self.workflows.items():
            for output in self.outputs_of(workflow):
                ctes = ",\n".join(f"{step} AS ({self.text(step, params)}\n)" for step in self.upstream(output))
                query = f"WITH {ctes}\nFROM ({self.text(output, params)}\n)" if ctes else self.text(output, params)
                statements.append(f"CREATE TABLE {workflow}.{output} AS {query}")
        return statements
