"""Whether an output still is what its steps would give, and if not, why. This loads no engine."""

from __future__ import annotations

import glob
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

from forerun.errors import RunError, did_you_mean
from forerun.project.definition import Definition
from forerun.project.members import Source, Step
from forerun.project.params import texts_of
from forerun.project.sources import listing
from forerun.project.sources.listing import SourceFile
from forerun.project.workflows import Workflow
from forerun.sql.references import READS_DATE, READS_TIME, is_file_name
from forerun.store.cache import key_of
from forerun.store.ledger import (
    FAILING,
    LATEST,
    PREVIOUS,
    UNCHECKED,
    Export,
    Ledger,
    Published,
    Recipe,
    file_version,
    own_name,
)

NEVER_BUILT = "never built"
_MOST_REASONS = 3
_ARRIVING = ("source ", "table ", "file ", "files ", "the date", "the generation ", "something that ")
Outside = Callable[[Source], tuple[SourceFile, ...] | str]
"""The files that stand for a source here, or else its version on its engine, which is empty if it has none."""


class SourceMoved(RunError):
    """A file changed while the run was reading it, so nothing was published."""


def project_zone(project: Definition) -> ZoneInfo:
    name = project.settings.timezone
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        hint = did_you_mean(name, available_timezones()) or 'write it like "Europe/Rome"'
        raise project.config.error(f'no time zone named "{name}"', "timezone", hint=hint) from None


class Inputs:
    """The clock and the files as one run sees them: each is looked at once."""

    def __init__(
        self,
        project: Definition,
        clock: datetime | None = None,
        outside: Outside | None = None,
        generation: Callable[[Workflow, str], int] = lambda workflow, key: 1,
    ) -> None:
        self.project, self.outside, self.generation = project, outside, generation
        self.clock = (clock or datetime.now(UTC)).astimezone(project_zone(project))
        self.recipes: dict[str, Recipe] = {}
        self._files: dict[str, tuple[tuple[SourceFile, ...], str]] = {}
        self._patterns: dict[str, str] = {}
        self._steps: dict[tuple[str, str], tuple[str, str]] = {}

    def files(self, source: str) -> tuple[SourceFile, ...]:
        """None at all for a source that stays on its engine."""
        if source not in self._files:
            found = self.project.sources[source]
            files = (
                self.outside(found)
                if self.outside and found.is_outside
                else listing.list_files(self.project.root, found.name, found.path)
            )
            self._files[source] = ((), files) if isinstance(files, str) else (files, listing.version(files))
        return self._files[source][0]

    def source_version(self, source: str) -> str:
        """Empty where it has none."""
        self.files(source)
        return self._files[source][1]

    def moved(self, workflow: Workflow, keys: Iterable[str]) -> str | None:
        """A file under the steps `keys` that has changed since it was listed. A source's new file is no such change."""
        upstream = sorted(self.project.upstream(keys))
        for file in (file for key in upstream if key in self.project.sources for file in self.files(key)):
            if file_version(file.path) != f"{file.size}:{file.mtime_ns}:{file.inode}:{file.ctime_ns}":
                return listing.shown(self.project.root, file.path)
        steps = [self.project.steps[key] for key in upstream if key in self.project.steps]
        patterns = {pattern for step in steps for pattern in self.patterns(workflow, step)} & self._patterns.keys()
        return next((pattern for pattern in patterns if self._version(pattern) != self._patterns[pattern]), None)

    def patterns(self, workflow: Workflow, step: Step) -> Iterator[str]:
        """The files that `step` reads by itself or is said to depend on."""
        for path in (path for references in step.all_references for path in references.files):
            yield from texts_of(path, workflow.params)
        yield from filter(is_file_name, step.given_by_name(workflow.params))
        yield from step.settings.depends_on

    def _version(self, pattern: str) -> str:
        return listing.version(listing.match_files(self.project.root, pattern))

    def recipe(self, workflow: Workflow, key: str) -> str:
        """The id of a step's recipe."""
        return self._described(workflow, key)[0]

    def unversioned(self, workflow: Workflow, key: str) -> str:
        """Why the step has to run every time, if it has."""
        return self._described(workflow, key)[1]

    def _described(self, workflow: Workflow, key: str) -> tuple[str, str]:
        stack = [key]
        while stack:
            inputs = () if stack[-1] in self.project.tables else self.project.inputs[stack[-1]]
            reads = [read for read in inputs if read in self.project.steps]
            if missing := [read for read in reads if (workflow.name, read) not in self._steps]:
                stack += missing
            elif (workflow.name, top := stack.pop()) not in self._steps:
                self._steps[workflow.name, top] = self._describe(workflow, self.project.steps[top], reads)
        return self._steps[workflow.name, key]

    def _text_part(self, step: Step) -> str:
        """What the user has edited if the step's text changes."""
        if step.name.startswith(PREVIOUS):
            return f"the initial rows of {step.name.removeprefix(PREVIOUS)}"
        if step.name.startswith(FAILING) or step.passes_on.startswith(UNCHECKED):
            return f"the checks of {own_name(step.name.removeprefix(FAILING))}"
        return f"step {own_name(step.name.removeprefix(LATEST))}"

    def _describe(self, workflow: Workflow, step: Step, reads: list[str]) -> tuple[str, str]:
        if step.table:
            recipe = Recipe({f"table {step.name}": key_of(step.table)})
            self.recipes[id := key_of(recipe)] = recipe
            return id, ""
        itself = f"step {own_name(step.name)}"
        parts = {self._text_part(step): key_of(step.sql), "the time zone": self.project.settings.timezone}
        if use := step.use:
            parts[itself] = key_of(use.inputs, use.output, use.arguments, use.params)
        for code in step.code:
            parts |= self.project.code.versions(code) if self.project.code else {}
        if step.name.startswith(FAILING):  # a check that is to stop the run has the SQL of one that warns
            parts[self._text_part(step)] = key_of(self.project.step(step.name.removeprefix(FAILING)).settings.checks)
        if step.name.startswith((PREVIOUS, LATEST)):
            history = step.name.partition(".")[2]
            parts[f"the generation of {history}"] = str(self.generation(workflow, PREVIOUS + history.lower()))
        parts |= {f"macro {macro.name}": key_of(macro.definition.statement) for macro in step.macros}
        parts |= {f"param ${name}": key_of(value) for name, value in workflow.params_of(step).items()}
        always = step.volatility or "it is marked always" * step.settings.always
        for source in (self.project.sources[k] for k in self.project.inputs[step.name.lower()] if k not in reads):
            self.files(key := source.name.lower())
            spec = source.spec
            parts[f"source {source.name}"] = key_of(
                self._files[key][1], spec.parsing(), spec.key, spec.order_by, spec.deleted
            )
            always = always or f"source {source.name} has no version" * (not self._files[key][1])
        for pattern in self.patterns(workflow, step):
            if "://" in pattern:
                always = always or "it reads a URL"
                continue
            if pattern not in self._patterns:
                self._patterns[pattern] = self._version(pattern)
            parts[f"{'files' if glob.has_magic(pattern) else 'file'} {pattern}"] = self._patterns[pattern]
        if step.functions & READS_DATE:
            parts["the date"] = self.clock.date().isoformat()
        always = always or "it reads the time" * bool(step.functions & READS_TIME)
        below = {read: self._steps[workflow.name, read] for read in reads}
        recipe = Recipe(parts, {read: id for read, (id, _) in below.items()})
        self.recipes[id := key_of(recipe)] = recipe
        reasons = [f"{itself} runs every time: {always}" * bool(always), *(why for _, why in below.values())]
        return id, next(filter(None, reasons), "")

    def changes(self, workflow: Workflow, key: str, published: Published | None, ledger: Ledger) -> str:
        """What has happened since the output was built. Empty if nothing has."""
        current = self.recipe(workflow, key)
        if published is None:
            return NEVER_BUILT
        if published.damage or published.recipe == current:
            return published.damage
        found = list(dict.fromkeys(self._differences(published.recipe, current, ledger)))
        more = f" and {len(found) - _MOST_REASONS} more" if len(found) > _MOST_REASONS else ""
        return f"{', '.join(found[:_MOST_REASONS]) or 'a step'}{more} changed"

    def awaits_data(self, workflow: Workflow, key: str, published: Published, ledger: Ledger) -> bool:
        """Whether the output is stale only by what has arrived, if at all, and not by an edit."""
        found = self._differences(published.recipe, self.recipe(workflow, key), ledger)
        return not published.damage and all(part.startswith(_ARRIVING) for part in found)

    def _differences(self, old: str, new: str, ledger: Ledger) -> Iterable[str]:
        stack, seen = [(old, new)], set()
        while stack:
            was, now = ledger.recipes[(pair := stack.pop())[0]], self.recipes[pair[1]]
            edited = [part for part, version in now.parts.items() if was.parts.get(part, version) != version]
            yield from edited or (part for part in now.parts if part not in was.parts)
            for pair in ((was.inputs[name], id) for name, id in now.inputs.items() if was.inputs.get(name, id) != id):
                stack += [pair] * (pair not in seen)
                seen.add(pair)


def export_changes(path: Path | None, published: Published | None, root: Path) -> str:
    """Why an output's file has to be written again, if it has."""
    if path is None:
        return ""
    name, version = listing.shown(root, str(path)), file_version(path)
    if not version:
        return f"{name} is missing"
    return "" if published and published.export == Export(name, version) else f"{name} was changed"
