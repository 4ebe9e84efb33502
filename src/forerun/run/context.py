"""What every command starts from: the project, its workflows, and what the warehouse holds."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec import structs

from forerun.errors import ProjectError, RunError, did_you_mean
from forerun.project import workflows
from forerun.project.config import TableTarget
from forerun.project.dbt import is_dbt_project
from forerun.project.definition import Definition
from forerun.project.elsewhere import LOCAL
from forerun.project.members import Source, Step
from forerun.project.sources.listing import SourceFile
from forerun.project.workflows import Workflow
from forerun.run import selecting
from forerun.run.elsewhere.engines import Engines, blaming
from forerun.run.generations import Generations
from forerun.run.options import Options
from forerun.run.reports import CheckResult
from forerun.run.staleness import Inputs, export_changes
from forerun.store.cache import key_of, make_folder
from forerun.store.history import History
from forerun.store.ledger import EARLY, STATES, Ledger, LedgerCopy, Published
from forerun.store.lock import PATIENCE_SECONDS, run_lock

if TYPE_CHECKING:
    from forerun.engines.duckdb import DuckDB
    from forerun.engines.protocol import Engine
    from forerun.store.cold import ColdFolder
    from forerun.store.warehouse import Commit, Warehouse

T = TypeVar("T")


class Context:
    """DuckDB is loaded, and the warehouse opened, only when something asks for them."""

    catalog = "forerun warehouse"
    """What SQL calls the warehouse."""

    def __init__(self, project: Definition, options: Options, write: bool, stack: ExitStack) -> None:
        self.options, self.project = options, project
        self.engines = Engines(project, self._adopt)
        self.inputs = Inputs(project, options.clock, self._outside, lambda *at: self.generations.turn(*at).number)
        if options.engine and options.engine not in (names := [LOCAL, *project.settings.engines]):
            raise ProjectError(
                f'no engine named "{options.engine}"',
                hint=did_you_mean(options.engine, names) or f"there are: {', '.join(names)}",
            )
        if options.disable:
            from forerun.optimize.names import check_rule_names

            check_rule_names(options.disable)
        self.history = History(project.state)
        own = project.warehouse
        self.is_trial = os.path.realpath(options.warehouse or own) != os.path.realpath(own)
        self.path = Path(os.path.abspath(options.warehouse)) if options.warehouse and self.is_trial else own
        self.is_writing, self._stack, self._in_root = write, stack, False
        self._copy = LedgerCopy(project.state, self.path)
        for step in project.steps.values():
            self.read_files_from_root(step)

    def enter(self, resource: AbstractContextManager[T]) -> T:
        """Holds `resource` until the command ends."""
        return self._stack.enter_context(resource)

    def _adopt(self, engine: Engine) -> None:
        self.engine.on_interrupt.append(engine.interrupt)
        self._stack.callback(engine.close)

    def _outside(self, source: Source) -> tuple[SourceFile, ...] | str:
        if source.table:
            return key_of(source.table)
        from forerun.run.elsewhere.mirroring import mirrored

        if (files := mirrored(self, source)) is not None:
            return files
        remote = self.engines.describe(source)
        return remote.version and key_of(remote.version, remote.schema)

    @cached_property
    def named_engines(self) -> set[str]:
        """Those that the project or the call asks for. Any other is used only where that is cheaper."""
        steps = [step.settings for step in self.project.steps.values()]
        targets = [each.to.engine for each in steps if isinstance(each.to, TableTarget)]
        holders = [source.spec.engine for source in self.project.sources.values()]
        return set(filter(None, [self.options.engine, *(each.engine for each in steps), *targets, *holders]))

    def read_files_from_root(self, step: Step) -> None:
        """DuckDB looks for a relative path in the working directory first, whatever its settings."""
        if not self._in_root and step.may_read_files:
            self._stack.enter_context(chdir(self.project.root))
            self._in_root = True

    @cached_property
    def engine(self) -> DuckDB:
        from forerun.engines.duckdb import DuckDB

        settings = self.project.settings
        with suppress(OSError):  # a command that only reads works in a folder that it cannot write
            make_folder(self.project.state)
        engine = DuckDB(settings.timezone, settings.memory_limit, settings.threads, self.project.state / "spill")
        self._stack.push(lambda kind, error, trace: engine.close(error))
        return engine

    @cached_property
    def warehouse(self) -> Warehouse:
        from forerun.store.warehouse import Warehouse

        if self.is_writing:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        warehouse = Warehouse(
            self.engine.connection,
            self.path,
            self.catalog,
            self.is_writing,
            PATIENCE_SECONDS if self.is_writing else 0,
        )
        self._stack.push(lambda kind, *_: self._close(warehouse, settled=kind is None))
        self.ledger = self._copy.current() or warehouse.read_ledger()
        if self.is_writing:
            if not self._copy.latest():  # readers have nothing else to go by until this run ends
                self._copy.note(self.ledger)
            warehouse.sweep()
        return warehouse

    def table_at(self, place: tuple[str, str]) -> str:
        from forerun.store.warehouse import table_at

        return table_at(self.catalog, place)

    def alias_of(self, key: str) -> tuple[str, str] | None:
        """The schema and the name of an output's table, where those are not its workflow's and its own."""
        return None

    def rows_of(self, key: str) -> int | None:
        """Of one of a workflow's `others`, where they are stored."""
        table = self.project.tables.get(key)
        return table.checksum.rows if table and table.checksum else None

    def is_wanted(self, record: Published) -> bool:
        """Whether a table that is no workflow's output must stay all the same."""
        return False

    def failing_tests(self, workflow: Workflow) -> list[CheckResult]:
        """Those that are not among the checks of forerun.toml."""
        return []

    def refuse_unrendered(self) -> None:
        """Raises where the project has a step whose SQL could not be made."""

    def open_warehouse(self) -> None:
        """From here on no other program can write to it, so `ledger` is final."""
        _ = self.warehouse

    def commit(self, ledger: Ledger, tables: Commit) -> None:
        """The states that `ledger` no longer holds are dropped too."""
        kept = {state.name for state in ledger.states}
        written = (*tables.built, *(record for record, _ in tables.changed))
        tables.dropped += [s for s in (*self.ledger.states, *written) if s.workflow == STATES and s.name not in kept]
        self.warehouse.commit(ledger, tables)
        self.ledger = ledger
        for table in (state.away for state in tables.dropped if state.workflow == STATES and state.name not in kept):
            if table:
                self.engines.drop(table)
        self.cold_folder.sweep({state.export.path for state in ledger.states if state.export})

    def drop(self, outputs: list[Published]) -> None:
        """With the states that only they needed."""
        from forerun.store.warehouse import Commit

        self.open_warehouse()
        gone = Ledger(outputs).by_key()
        kept = [output for key, output in self.ledger.by_key().items() if key not in gone]
        self.commit(self.ledger.updated(kept, {}), Commit(dropped=[output for output in outputs if not output.away]))

    @cached_property
    def cold_folder(self) -> ColdFolder:
        from forerun.store.cold import ColdFolder

        folder = self.project.root / os.path.expanduser(self.project.settings.state_folder)
        return ColdFolder(Path(os.path.abspath(folder)), key_of(os.path.realpath(self.path))[:12])

    def _close(self, warehouse: Warehouse, settled: bool) -> None:
        warehouse.close()
        if settled and self.is_writing:
            self._copy.note(self.ledger)

    @cached_property
    def ledger(self) -> Ledger:
        """While a run holds the warehouse, a reader gets the ledger from before that run."""
        if (ledger := self._copy.current()) is not None:
            return ledger
        if self.is_writing or self.can_read_warehouse:
            self.open_warehouse()
            return self.ledger
        return self._copy.latest() or Ledger()

    @cached_property
    def can_read_warehouse(self) -> bool:
        from forerun.store.warehouse import Busy

        try:
            return self.path.exists() and bool(self.warehouse)
        except Busy:
            return False

    @cached_property
    def earlier_exports(self) -> set[str]:
        """The files that forerun is known to have written."""
        return {*self.ledger.files, *(self._copy.latest() or Ledger()).files}

    @cached_property
    def generations(self) -> Generations:
        return Generations(self)

    @cached_property
    def all_workflows(self) -> list[Workflow]:
        return workflows.workflows_of(self.project, self.options.params, self.ledger.names())

    @cached_property
    def workflows(self) -> list[Workflow]:
        """The selected workflows, with their selected outputs."""
        chosen = workflows.select(self.project, self.all_workflows, self.options.workflow, self.options.select)
        if self.options.due:
            return selecting.still_due(self, chosen)
        if self.options.early and self.is_writing:
            return [selecting.ahead_of_time(self, workflow) for workflow in chosen]
        return chosen

    def published(self, workflow: Workflow) -> dict[str, Published]:
        """The outputs that the warehouse holds for `workflow`, by key. With `early`, the newest version of each."""
        return self.newest(workflow) if self.options.early else self.ledger.owned_by(workflow.name)

    def newest(self, workflow: Workflow) -> dict[str, Published]:
        """What an early run has built, where there is that."""
        early = {key: each for key, each in self.ledger.owned_by(EARLY + workflow.name).items() if not each.damage}
        return self.ledger.owned_by(workflow.name) | early

    @property
    def _writes_elsewhere(self) -> bool:
        return not (self.is_trial or self.options.early)

    def checked(self, record: Published) -> Published:
        """With what has happened to its table, where that is on another engine."""
        return structs.replace(record, damage=self.engines.damage(record.away)) if record.away else record

    def target(self, workflow: Workflow, key: str) -> TableTarget | None:
        return workflow.target(self.project.steps[key]) if self._writes_elsewhere else None

    def home(self, workflow: Workflow, key: str) -> str:
        """The engine that holds an output: a cluster where its sources and its target are all there, else DuckDB."""
        from forerun.engines.protocol import Cluster

        sources, target = self.project.sources, self.target(workflow, key)
        if not target:
            return LOCAL
        holders = {sources[each].spec.engine for each in self.project.upstream([key]) if each in sources}
        is_there = holders == {target.engine} and isinstance(self.engines[target.engine], Cluster)
        return target.engine if is_there else LOCAL

    def target_changes(self, workflow: Workflow, key: str) -> str:
        """Why an output's table on another engine has to be written again, if it has."""
        target, record = self.target(workflow, key), self.published(workflow).get(key)
        written = record.elsewhere if record else None
        if not target:
            return f"it no longer goes to {written}" if record and record.away else ""
        if not written or (written.engine, written.table) != (target.engine, target.table):
            return f"{target.table} on {target.engine} is not written yet"
        with blaming(self.project, "steps", self.project.name_of(key), "to"):
            return self.engines.damage(written)

    def export_path(self, workflow: Workflow, key: str) -> Path | None:
        """An early run, and a trial into another warehouse, leave the project's files alone."""
        return workflow.export_path(self.project.root, self.project.steps[key]) if self._writes_elsewhere else None

    def reasons(self, workflow: Workflow) -> dict[str, str]:
        """Why each stale output of `workflow` is stale."""
        published = self.published(workflow)
        found = {
            key: self.inputs.changes(workflow, key, published.get(key), self.ledger)
            or self.inputs.unversioned(workflow, key)
            or export_changes(self.export_path(workflow, key), published.get(key), self.project.root)
            or (
                self.target_changes(workflow, key)
                if self.project.steps[key].settings.to or (key in published and published[key].away)
                else ""
            )
            for key in workflow.outputs
        }
        return {key: reason for key, reason in found.items() if reason}


@contextmanager
def opened(root: Path, options: Options, write: bool = False) -> Iterator[Context]:
    try:
        with ExitStack() as stack:
            if is_dbt_project(root):
                from forerun.run.dbt.reading import whole_project

                yield whole_project(root, options, write, stack)
                return
            options.refuse_those_of_dbt()
            project = Definition(root, options.params, options.is_script, options.code, options.state)
            stack.callback(project.close)
            context = Context(project, options, write, stack)
            if write:
                stack.enter_context(run_lock(project.state, context.path))
            yield context
    except OSError as error:
        raise RunError.of_system(error) from None
