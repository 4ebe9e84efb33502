"""The rows that steps read as `previous.<step>`. They cannot be rebuilt, so each generation is stored.

`latest.<step>` holds the step's rows of the last run, and `previous.<step>` what those were made from. A run that
advances reads the first, and renames it to the second in its commit. Any other run replays, and reads the second.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING

from forerun.errors import Place, RunError
from forerun.project.sources import listing
from forerun.project.sources.listing import SourceFile
from forerun.project.workflows import Workflow
from forerun.sql.references import READS_DATE
from forerun.store.cache import key_of
from forerun.store.ledger import GONE, LATEST, PREVIOUS, Published, Seen, Turn

if TYPE_CHECKING:
    from forerun.run.context import Context

_MOST_HASHED_BYTES = 64 << 20


def _arrival(files: tuple[SourceFile, ...]) -> str:
    """Copying or moving the project is no arrival, nor is touching a file of a source that is small enough to read."""
    if sum(file.size for file in files) > _MOST_HASHED_BYTES:
        return key_of([(os.path.basename(file.path), file.size, file.mtime_ns // 10**9) for file in files])
    hashes = []
    for file in files:
        with open(file.path, "rb") as stream:
            hashes.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return key_of(sorted(hashes))


class Generations:
    """Each method takes the key of a `previous` step."""

    def __init__(self, context: Context) -> None:
        self._context, self._project = context, context.project
        self._turns: dict[tuple[str, str], Turn] = {}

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

    def _arrivals(self, workflow: Workflow, key: str, known: Mapping[str, Seen]) -> dict[str, Seen]:
        inputs, found = self._context.inputs, dict[str, Seen]()

        def note(name: str, files: tuple[SourceFile, ...]) -> None:
            version = key_of(files)
            found[name] = (
                known[name] if name in known and known[name].files == version else Seen(_arrival(files), version)
            )

        for each in sorted(self._feeding(key)):
            if (step := self._project.steps.get(each)) is None:
                if files := inputs.files(each):
                    note(each, files)
                else:
                    found[each] = Seen(inputs.source_version(each))
                continue
            for pattern in inputs.patterns(workflow, step):
                if "://" in pattern:
                    found[f"file {pattern}"] = Seen("")
                else:
                    note(f"file {pattern}", listing.match_files(self._project.root, pattern))
            if step.functions & READS_DATE or any(code.clock == "date" for code in step.code):
                found["the date"] = Seen(inputs.clock.date().isoformat())
        return found

    def turn(self, workflow: Workflow, key: str) -> Turn:
        """The generation that this run's rows belong to."""
        if (workflow.name, key) not in self._turns:
            self._turns[workflow.name, key] = self._turn(workflow, key)
        return self._turns[workflow.name, key]

    def _turn(self, workflow: Workflow, key: str) -> Turn:
        options, clock, latest = self._context.options, self._context.inputs.clock, self._record(workflow, key, LATEST)
        if latest and latest.turn and options.replay:
            return latest.turn
        arrivals = self._arrivals(workflow, key, latest.turn.arrivals if latest and latest.turn else {})
        if not (latest and latest.turn):
            return Turn(1, clock.isoformat(), arrivals)
        last, cron = latest.turn, workflow.timing.cron
        # A source that an edit has added is no arrival. One with no version is, unless the run is a rebuild.
        has_arrived = any(
            last.arrivals.get(n, now).rows != now.rows or not (now.rows or options.full) for n, now in arrivals.items()
        )
        begun = cron.latest(clock) if cron else None
        if has_arrived or (begun and begun > datetime.fromisoformat(last.since)):
            return Turn(last.number + 1, clock.isoformat(), arrivals)
        return Turn(last.number, last.since, arrivals)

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
