"""`fr.Project`: the commands, from Python."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from forerun.api.results import Fetchable
from forerun.run import runner
from forerun.run.commands import status
from forerun.run.context import opened
from forerun.run.options import Options, Search
from forerun.run.progress import Progress
from forerun.run.reports import (
    Calibration,
    Checked,
    Explanation,
    Lineage,
    Pruned,
    RunFailed,
    RunReport,
    Status,
    Verification,
)
from forerun.sql import quoting

if TYPE_CHECKING:
    import duckdb

T = TypeVar("T")
Names = str | Sequence[str]


def _several(names: Names) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


class Result(Fetchable):
    """The rows of a query. They are computed when they are asked for, from the sources as they stand then."""

    def __init__(self, root: Path, options: Options, sql: str) -> None:
        self._root, self._options, self._sql = root, options, sql

    def _fetch(self, convert: Callable[[duckdb.DuckDBPyRelation], T]) -> T:
        from forerun.run.commands.querying import query

        with opened(self._root, self._options) as context:
            return convert(query(context, self._sql))

    def __repr__(self) -> str:
        return self._fetch(str)


class Project:
    """A project folder. Each method reads it afresh, and holds nothing open afterwards.

    ```python
    project = fr.Project("shop")
    report = project.run()
    project.table("revenue").to_pandas()
    ```
    """

    def __init__(
        self,
        path: str | os.PathLike[str] = ".",
        *,
        params: Mapping[str, object] | None = None,
        warehouse: str | os.PathLike[str] | None = None,
        vars: Mapping[str, object] | None = None,
        target: str | None = None,
        profiles_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        """The last three are dbt's, for a dbt project."""
        self.path = Path(os.path.abspath(path))
        self._options = Options(
            params=params or {},
            warehouse=Path(os.path.abspath(warehouse)) if warehouse else None,
            vars=json.dumps(dict(vars), default=str) if vars else None,
            target=target,
            profiles_dir=Path(os.path.abspath(profiles_dir)) if profiles_dir else None,
        )

    def __repr__(self) -> str:
        return f"Project({str(self.path)!r})"

    def _with(
        self, workflow: Names, select: Names = (), params: Mapping[str, object] | None = None, **more: Any
    ) -> Options:
        params = {**self._options.params, **(params or {})}
        return replace(self._options, workflow=_several(workflow), select=_several(select), params=params, **more)

    def run(
        self,
        *,
        workflow: Names = (),
        select: Names = (),
        params: Mapping[str, object] | None = None,
        full: bool = False,
        incremental: bool = False,
        as_written: bool = False,
        disable: Names = (),
        search: Search = "heuristic",
        engine: str | None = None,
        exclude: Names = (),
        full_refresh: bool = False,
    ) -> RunReport:
        """Brings the outputs up to date. Raises `RunFailed` if a workflow fails, once the others are published."""
        options = self._with(
            workflow,
            select,
            params,
            full=full,
            incremental=incremental,
            as_written=as_written,
            disable=_several(disable),
            search=search,
            engine=engine,
            exclude=_several(exclude),
            full_refresh=full_refresh,
        )
        report = runner.run(self.path, options)
        if report.errors:
            raise RunFailed.of(report)
        return report

    def table(self, name: str, *, workflow: Names = ()) -> Result:
        """Any source or step."""
        return self.query(f"FROM {quoting.name(name)}", workflow=workflow)

    def query(self, sql: str, *, workflow: Names = (), early: bool = False) -> Result:
        """One SELECT over any sources and steps. `early` reads outputs as far as early runs have brought them."""
        return Result(self.path, self._with(workflow, early=early), sql)

    def explain(
        self,
        *,
        workflow: Names = (),
        select: Names = (),
        analyze: bool = False,
        incremental: bool = False,
        disable: Names = (),
        search: Search = "heuristic",
        engine: str | None = None,
    ) -> Explanation:
        """The plan before and after. `analyze` also runs it, and publishes nothing."""
        from forerun.run.commands.explaining import explain

        options = self._with(
            workflow, select, incremental=incremental, disable=_several(disable), search=search, engine=engine
        )
        with opened(self.path, options) as context:
            return explain(context, analyze)

    def check(self) -> Checked:
        """Raises `ProjectError` for the first thing that is wrong."""
        from forerun.run.commands.checking import check

        with opened(self.path, self._options) as context:
            return check(context)

    def verify(self, *, workflow: Names = (), select: Names = ()) -> Verification:
        """Compares the stored outputs with what their steps give as written."""
        from forerun.run.commands.verifying import verify

        with opened(self.path, self._with(workflow, select)) as context:
            return verify(context)

    def status(self, *, workflow: Names = (), select: Names = ()) -> Status:
        """What is stale and why."""
        with opened(self.path, self._with(workflow, select)) as context:
            return status.status(context)

    def lineage(self, column: str) -> Lineage:
        """Where `step.column` comes from and where it goes."""
        from forerun.run.commands.tracing import lineage

        with opened(self.path, self._options) as context:
            return lineage(context, column)

    def prune(self, *, history: Names = ()) -> Pruned:
        """Drops the tables of outputs that have left the project, and the histories that are named."""
        with opened(self.path, self._options, write=True) as context:
            return status.prune(context, _several(history))

    def calibrate(self) -> Calibration:
        """Measures this machine for the cost model."""
        from forerun.run.commands.calibrating import calibrate

        with opened(self.path, self._options) as context:
            return calibrate(context, Progress())
