"""What a project is made of: sources, steps and macros."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from forerun.errors import Place
from forerun.project import dotted
from forerun.project.config import StepSettings
from forerun.project.params import texts_of
from forerun.project.sources.spec import SourceSpec
from forerun.sql import references as known
from forerun.sql.references import MacroDefinition, Mention, References
from forerun.store.ledger import Checksum

if TYPE_CHECKING:
    from forerun.project.python.described import Described
    from forerun.project.python.steps import Use


class Table(NamedTuple):
    """A table beside the outputs, which something else than the plan fills."""

    relation: str
    checksum: Checksum | None
    stand_in: str = ""
    """Where it cannot be read, a SELECT that has its columns and fails."""


@dataclass(frozen=True)
class Source:
    name: str
    path: str
    spec: SourceSpec
    table: Table | None = None

    @property
    def is_outside(self) -> bool:
        """Whether it is something else than files on this machine. Its path is then that of forerun.toml."""
        return bool(self.spec.engine or self.spec.kind or self.table)


@dataclass(frozen=True)
class Macro:
    name: str
    path: str
    definition: MacroDefinition


@dataclass(frozen=True)
class Step:
    name: str
    path: str
    text: str
    settings: StepSettings
    references: References
    macros: tuple[Macro, ...]
    """Those that it reaches, each after the ones that it calls."""
    code: tuple[Described, ...] = ()
    """The Python that it runs: its own, and the functions that its SQL calls."""
    use: Use | None = None
    """Where it is written in Python."""
    line: Place | None = None
    """For a step that forerun has added, what asks for it."""
    passes_on: str = ""
    """For such a step, the input whose columns and order it keeps."""
    table: Table | None = None
    """Its rows, where the plan only reads them."""

    @cached_property
    def edits(self) -> list[dotted.Edit]:
        """What makes `sql` of its text."""
        return list(dotted.edits_of(self.text[: self.references.end], self.references.tables))

    @cached_property
    def sql(self) -> str:
        return dotted.edited(self.text[: self.references.end].rstrip(), self.edits)

    def as_written(self, place: Place) -> Place:
        """The place in its file of one in `sql`."""
        if not (self.edits and place.column):
            return place
        offset = sum(len(line) + 1 for line in self.sql.split("\n")[: place.line - 1]) + place.column - 1
        start, stop = (dotted.offset_before(at, self.edits) for at in (offset, offset + place.width))
        return Place.within(self.path, self.text, start, stop - start)

    @property
    def all_references(self) -> list[References]:
        return [self.references, *(macro.definition.references for macro in self.macros)]

    @cached_property
    def functions(self) -> frozenset[str]:
        return frozenset(name for found in self.all_references for name in found.functions)

    @cached_property
    def volatility(self) -> str:
        """Why the step may give other rows from the same inputs, if it may."""
        builtin = self.functions - {macro.name.lower() for macro in self.macros}
        tables = {name.split()[0] for name in builtin if name.endswith(" as a table")}
        unversioned = sorted((builtin & known.VOLATILE) | (tables & builtin))
        reasons = [*(f"it calls {name}()" for name in unversioned), *(r.unversioned for r in self.all_references)]
        return next(filter(None, [*reasons, *(code.volatility for code in self.code)]), "")

    @property
    def may_read_files(self) -> bool:
        by_name = bool(self.functions & known.READS_TABLE_BY_NAME)
        return by_name or bool(self.code) or any(each.files or each.unversioned for each in self.all_references)

    def given_by_name(self, params: Mapping[str, object]) -> Iterator[str]:
        """What may name a table or a file to a function such as `query_table`, directly or through macros."""
        takers = set(known.READS_TABLE_BY_NAME)
        for macro in self.macros:
            if not takers.isdisjoint(macro.definition.references.functions):
                takers.add(macro.name.lower())
        for references in self.all_references:
            for name in sorted(takers & references.arguments.keys()):
                for word in references.arguments[name]:
                    yield from texts_of(word, params)

    def place(self, mention: Mention) -> Place:
        return self.line or Place.within(self.path, self.text, mention.offset, mention.width)
