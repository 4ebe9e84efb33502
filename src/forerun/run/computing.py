"""Computing some steps of some workflows, with the steps as written to fall back on."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import duckdb

from forerun.engines.duckdb import disk_full, scratch_table
from forerun.engines.protocol import EngineError
from forerun.errors import ForerunError, Place, ProjectError, RunError
from forerun.frames import CodeFailed, Misguessed
from forerun.plan.foreign import Apply
from forerun.plan.moves import Move
from forerun.plan.nodes import Opaque, Query, Scan
from forerun.plan.traverse import until_shared, walk
from forerun.project.sources.listing import shown
from forerun.project.workflows import Workflow
from forerun.run.context import Context
from forerun.run.execution import Execution, Failed, Outcome
from forerun.run.learning import learn
from forerun.run.lifting import Lifter
from forerun.run.planning import Plan, Target, plan
from forerun.run.progress import Progress
from forerun.run.relations import Relations
from forerun.sql.diagnostics import Complaint
from forerun.store.ledger import FAILING, DeltaFailed, own_name

Finish = Callable[[duckdb.DuckDBPyConnection, Target], None]


@dataclass
class Computed:
    rows: dict[tuple[str, str], int] = field(default_factory=dict)
    """The number of rows of each step built, by workflow and step."""
    errors: dict[str, ForerunError] = field(default_factory=dict)
    """By workflow."""
    failed: set[tuple[str, str]] = field(default_factory=set)
    staged: dict[tuple[str, str], object] = field(default_factory=dict)
    """What waits on another engine to be published."""
    plans: list[tuple[Plan, Outcome]] = field(default_factory=list)


class Computer:
    def __init__(self, context: Context, progress: Progress | None = None) -> None:
        self.context = context
        self.relations = Relations(context)
        self.fallbacks: dict[str, None] = {}
        self._progress = progress or Progress()

    def lifter(self, workflow: Workflow, stored: Collection[str] = (), as_written: bool = False) -> Lifter:
        return Lifter(self.relations, workflow, self._realize, stored, as_written or self.context.options.as_written)

    def _realize(self, lifter: Lifter, query: Query) -> tuple[str, int]:
        table = scratch_table()
        outcome = Execution(self.context.engine, plan([Target(lifter, "", query)]), [table], [0], self._progress).run()
        if failure := outcome.failed.get(0):
            raise Unrealized(failure, self._error(failure, [lifter]))
        return table, outcome.rows[0]

    def compute(
        self,
        lifters: Sequence[Lifter],
        targets_of: Callable[[Lifter], Sequence[Target]],
        table_of: Callable[[Target], str],
        finish: Finish = lambda connection, target: None,
    ) -> Computed:
        """Builds the targets of each workflow into their tables. One workflow's failure does not stop another."""
        computed = Computed()
        again = self._attempt(lifters, targets_of, table_of, finish, computed)
        self._attempt([lifter.as_text() for lifter in again], targets_of, table_of, finish, computed)
        for lifter, steps in again.items():
            if lifter.workflow.name not in computed.errors:
                self.fallbacks |= dict.fromkeys(steps)
        return computed

    def _attempt(
        self,
        lifters: Sequence[Lifter],
        targets_of: Callable[[Lifter], Sequence[Target]],
        table_of: Callable[[Target], str],
        finish: Finish,
        computed: Computed,
    ) -> dict[Lifter, list[str]]:
        """Gives the workflows that are worth running as written, with the steps whose optimized form failed."""
        targets: list[Target] = []
        again: dict[Lifter, list[str]] = {}
        misguessed: set[Lifter] = set()

        def fail(lifter: Lifter, failure: Failed, error: ForerunError) -> None:
            if self._is_final(failure) or lifter.as_written:
                computed.errors.setdefault(lifter.workflow.name, error)
            else:
                steps = (node.step for node in walk([failure.fragment.query.node], until_shared))
                again.setdefault(lifter, []).extend(step for step in steps if step.lower() in lifter.texts)
                misguessed.update([lifter] * isinstance(failure.error, Misguessed))

        for lifter in lifters:
            try:
                targets += targets_of(lifter)
            except Unrealized as unrealized:
                fail(lifter, unrealized.failure, unrealized)
            except ForerunError as error:
                if lifter.has_guessed and isinstance(error, ProjectError):  # a column may have come or gone
                    again[lifter] = []
                else:
                    computed.errors[lifter.workflow.name] = error
        if not targets:
            return again
        self._progress.stage("planning")
        chosen = plan(targets, ahead=True)
        tables, groups = [table_of(target) for target in targets], [target.lifter for target in targets]
        outcome = Execution(
            self.context.engine, chosen, tables, groups, self._progress, lambda c, i: finish(c, targets[i])
        ).run()
        learn(chosen, outcome)
        for position, failure in outcome.failed.items():
            # It can pair rows that were never there together, and raise on those.
            if (
                targets[position].is_delta
                and not disk_full(failure.error)
                and not isinstance(failure.error, EngineError)
            ):
                raise DeltaFailed(Complaint.of(failure.error).message)
        computed.staged |= {
            (targets[i].lifter.workflow.name, targets[i].key): each for i, each in outcome.staged.items()
        }
        computed.plans.append((chosen, outcome))
        computed.rows |= {(targets[i].lifter.workflow.name, targets[i].key): rows for i, rows in outcome.rows.items()}
        for position, failure in outcome.failed.items():
            lifter = targets[position].lifter
            fail(lifter, failure, self._error(failure, lifters))
            if lifter in again:
                again[lifter] += [lifter.texts[key].step for key in [targets[position].key] if key in lifter.texts]
            else:
                computed.failed.add((lifter.workflow.name, targets[position].key))
        again |= {lifter: [] for lifter in misguessed}
        return {lifter: steps for lifter, steps in again.items() if lifter.workflow.name not in computed.errors}

    def _is_final(self, failure: Failed) -> bool:
        node = failure.fragment.query.node
        if isinstance(node, Move) and isinstance(failure.error, EngineError):
            return not self.context.named_engines.isdisjoint((node.source, node.target))
        if isinstance(node, Apply) and isinstance(failure.error, CodeFailed):
            return node.traits.reads is None
        as_written = isinstance(node, Opaque) and all(isinstance(child, Scan) for child in node.inputs)
        return disk_full(failure.error) is not None or (as_written and failure.fragment.result is not None)

    def _error(self, failure: Failed, lifters: Sequence[Lifter]) -> ForerunError:
        if full := disk_full(failure.error):
            return full
        fragment, project = failure.fragment, self.context.project
        name = own_name(fragment.step)
        own = failure.error if isinstance(failure.error, ForerunError) else None
        if own := own or ("python" in vars(self.relations) and self.relations.python.cause_of(failure.error)) or None:
            where = f"in step {name}" * (project.has(name) and f" {name} " not in own.message)
            return RunError(own.message, own.place, "\n".join(filter(None, [own.hint, where])))
        if damaged := self._unreadable_file(failure):
            return damaged
        text = next(filter(None, (lifter.text_at(fragment.query) for lifter in lifters)), None)
        if text is None:
            complaint, step = Complaint.of(failure.error), project.steps.get(fragment.step.lower())
            return RunError(complaint.message, Place(step.path) if step else None, complaint.hint)
        error = text.error(failure.error, failure.prefix, RunError)
        kind = "step" if text.step.lower() in project.steps else "source"
        subject = f"{kind} {text.step}" if project.has(text.step) else "the query"
        if text.step.startswith(FAILING):
            subject = f"a check of step {text.step.removeprefix(FAILING)}"
        if isinstance(failure.error, duckdb.BinderException | duckdb.CatalogException):
            return ProjectError(error.message, error.place, error.hint)
        if isinstance(failure.error, duckdb.OutOfMemoryException):
            return RunError(f"{subject} ran out of memory", error.place, "raise memory_limit in forerun.toml")
        return RunError(f"{subject} failed: {error.message}", error.place, error.hint)

    def _unreadable_file(self, failure: Failed) -> ForerunError | None:
        """A Parquet file whose footer is whole shows its damage only when it is read."""
        if isinstance(failure.error, duckdb.DataError | duckdb.BinderException | duckdb.OutOfMemoryException):
            return None
        scanned = {node.label.lower() for node in walk([failure.fragment.query.node]) if isinstance(node, Scan)}
        for data in (data for key, data in self.relations.loaded.items() if key in scanned):
            for part in (part for part in data.parts if part.rows):
                try:
                    self.relations.connection.execute(f"SELECT max(hash(*COLUMNS(*))) FROM ({data.select([part])})")
                except duckdb.Error as error:
                    place = Place(shown(self.context.project.root, part.parquet))
                    return RunError(f'a file of source "{data.name}" is damaged', place, Complaint.of(error).message)
        return None


class Unrealized(RunError):
    """A step that had to run ahead of the plan, as its columns follow the data, has failed."""

    def __init__(self, failure: Failed, error: ForerunError) -> None:
        super().__init__(error.message, error.place, error.hint)
        self.failure = failure
        self.exit_status = error.exit_status


def step_targets(lifter: Lifter, keys: Sequence[str]) -> list[Target]:
    lifter.lift(keys)
    return [Target(lifter, key, lifter.queries[key]) for key in keys]
