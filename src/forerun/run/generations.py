"""The rows that steps read as `previous.<step>`. They cannot be rebuilt, so each generation is stored.

`latest.<step>` holds the step's rows of the last run, and `previous.<step>` what those were made from. A run that
advances reads the first, and renames it to the second in its commit. Any other run replays, and reads the second.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import chain
from typing import TYPE_CHECKING

from msgspec import structs

from forerun.errors import Place, RunError
from forerun.project.members import Step
from forerun.project.python.watching import version_of
from forerun.project.sources import listing
from forerun.project.sources.listing import SourceFile
from forerun.project.workflows import Workflow
from forerun.run import digests
from forerun.sql.references import READS_DATE
from forerun.store.cache import key_of
from forerun.store.ledger import GONE, LATEST, PREVIOUS, Published, Seen, Turn, own_name

if TYPE_CHECKING:
    from forerun.run.context import Context

_BY_PYTHON = "Python's "
Feed = tuple[str, tuple[SourceFile, ...] | str]


def previous_of(latest: str) -> str:
    return PREVIOUS + latest.removeprefix(LATEST)


class Generations:
    """Each method takes the key of a `previous` step."""

    def __init__(self, context: Context) -> None:
        self._context, self._project = context, context.project
        self._turns: dict[tuple[str, str], Turn] = {}
        self._tables: dict[str, str] = {}

    def _record(self, workflow: Workflow, key: str, role: str) -> Published | None:
        return self._context.published(workflow).get(role + key.removeprefix(PREVIOUS))

    def _feeding(self, key: str) -> set[str]:
        """What the step reads, also through other steps' earlier rows, but not through what those start from."""
        stop = {each for each in self._project.steps if each.startswith(PREVIOUS)}
        found, waiting = set[str](), {key}
        while waiting:
            reached = self._project.upstream([each.removeprefix(PREVIOUS) for each in waiting], stop)
            found, waiting = found | reached, (reached & stop) - found
        return found - stop

    def _feeds(self, workflow: Workflow, key: str) -> Iterator[Feed]:
        """Each thing whose change begins a generation, with its files or its version, which is empty if it has none.

        A source that stays on its engine has no files.
        """
        inputs = self._context.inputs
        for each in sorted(self._feeding(key)):
            if (step := self._project.steps.get(each)) is None:
                yield each, inputs.files(each)
                continue
            patterns = list(inputs.patterns(workflow, step))
            for pattern in patterns:
                files = "" if "://" in pattern else listing.match_files(self._project.root, pattern) or "no file"
                yield f"file {pattern}", files
            if step.functions & READS_DATE or any(code.clock == "date" for code in step.code):
                yield "the date", inputs.clock.date().isoformat()
            if step.settings.always or (not patterns and self._is_own_source(step)):
                yield f"step {own_name(each)}", ""

    def _read_by_python(self, key: str) -> Iterator[str]:
        """The names of the feeds that only running the code shows. A variable is like a param, and is none."""
        project = self._project
        steps = [project.steps[each] for each in self._feeding(key) & project.steps.keys()]
        codes = {code.reader: code for step in steps for code in step.code}
        for thing in (thing for code in codes.values() if project.code for thing in project.code.read_by(code)):
            kind, _, path = thing.partition(" ")
            if kind in ("file", "folder", "presence"):
                yield f"{_BY_PYTHON}{kind} {listing.shown(project.root, path)}"

    def _python_feeds(self, names: Iterable[str]) -> Iterator[Feed]:
        for name in (name for name in names if name.startswith(_BY_PYTHON)):
            kind, _, path = name.removeprefix(_BY_PYTHON).partition(" ")
            if kind == "file":
                files = listing.match_files(self._project.root, path)
                yield name, tuple(file for file in files if os.access(file.path, os.R_OK)) or "no file"
            else:
                yield name, version_of(f"{kind} {self._project.root / path}")

    def _table(self, workflow: Workflow, source: str) -> str:
        if source not in self._tables:
            self._tables[source] = digests.of_table(self._context, workflow, source)
        return self._tables[source]

    def _is_own_source(self, step: Step) -> bool:
        """Whether new rows come from the step itself, as from Python code that fetches them."""
        reads = self._project.inputs[step.name.lower()]
        return bool(step.volatility) and all(read.startswith(PREVIOUS) for read in reads)

    def _arrivals(self, workflow: Workflow, feeds: Iterable[Feed], known: Mapping[str, Seen]) -> dict[str, Seen]:
        found = {}
        for name, files in feeds:
            if isinstance(files, str):
                found[name] = Seen(files)
            elif not files:  # its version may change while its rows do not
                version = self._context.inputs.source_version(name)
                is_known = version and name in known and known[name].files == version
                found[name] = known[name] if is_known else Seen(self._table(workflow, name), version)
            elif name in known and known[name].files == key_of(files):
                found[name] = known[name]
            elif name in self._project.sources and self._project.sources[name].is_outside:
                found[name] = Seen(digests.of_mirror(self._context, files), key_of(files))
            else:
                found[name] = Seen(digests.of_files(self._context, name, files), key_of(files))
        return found

    def turn(self, workflow: Workflow, key: str) -> Turn:
        """The generation that this run's rows belong to."""
        if (workflow.name, key) not in self._turns:
            self._turns[workflow.name, key] = self._turn(workflow, key)
        return self._turns[workflow.name, key]

    def _turn(self, workflow: Workflow, key: str) -> Turn:
        context, latest = self._context, self._record(workflow, key, LATEST)
        clock, last = context.inputs.clock, latest.turn if latest else None
        if last is None:
            return Turn(1, clock.isoformat(), self._arrivals(workflow, self._feeds(workflow, key), {}))
        if context.options.replay:
            return last
        feeds = chain(self._feeds(workflow, key), self._python_feeds(last.arrivals))
        now = self._arrivals(workflow, feeds, last.arrivals)
        # A source that an edit has added is no arrival. One with no version is, in any run but a rebuild.
        has_changed = any(last.arrivals.get(name, seen).rows != seen.rows for name, seen in now.items())
        may_have_changed = context.is_writing and not context.options.full and not all(s.rows for s in now.values())
        period = workflow.timing.cron.latest(clock) if workflow.timing.cron else None
        if has_changed or may_have_changed or (period and period > datetime.fromisoformat(last.since)):
            return Turn(last.number + 1, clock.isoformat(), now)
        return Turn(last.number, last.since, last.arrivals | now)  # an edit that drops a source may be undone

    def completed(self, workflow: Workflow, key: str) -> Turn:
        """`turn` once the code has run, with the files that it was seen to read."""
        turn = self.turn(workflow, key)
        read = self._arrivals(workflow, self._python_feeds(self._read_by_python(key)), turn.arrivals)
        others = {name: seen for name, seen in turn.arrivals.items() if not name.startswith(_BY_PYTHON)}
        return structs.replace(turn, arrivals=others | read)

    def advances(self, workflow: Workflow, key: str) -> bool:
        latest = self._record(workflow, key, LATEST)
        return bool(latest and latest.turn and latest.turn.number < self.turn(workflow, key).number)

    def rows(self, workflow: Workflow, key: str) -> Published | None:
        """The table that the step stands for in this run. None in the first generation, which reads `initial`."""
        if self.turn(workflow, key).number == 1:
            return None
        self._context.open_warehouse()
        record = self._record(workflow, key, LATEST if self.advances(workflow, key) else PREVIOUS)
        if record is None or record.damage == GONE:
            name = self._project.name_of(key.removeprefix(PREVIOUS))
            hint = f"restore the warehouse, or start the history anew with: forerun prune --history {name}"
            raise RunError(
                f"the earlier rows of {name} are gone from the warehouse", Place(self._context.path.name), hint
            )
        return record
