"""The version of all that a query reads in the database and in files."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from forerun.errors import ForerunError
from forerun.project.config import StepSettings
from forerun.project.dbt.catalog import Catalog
from forerun.project.dbt.records import key_at
from forerun.project.members import Step
from forerun.project.parsed import Parsed
from forerun.project.sources import listing
from forerun.sql.references import READS_DATE, READS_TABLE_BY_NAME, READS_TIME, References
from forerun.store.cache import key_of
from forerun.store.ledger import Checksum


class Unknown(Exception):
    """SQL that forerun cannot see through. The argument says why."""


class Versions:
    def __init__(
        self,
        root: Path,
        catalog: Catalog,
        parsed: Parsed,
        clock: datetime,
        is_secret: Callable[[str], bool],
        checksum: Callable[[str], Checksum | None],
    ) -> None:
        self._is_secret, self._checksum = is_secret, checksum
        self._root, self._catalog, self._parsed, self._clock = root, catalog, parsed, clock
        self._known: dict[tuple[str, bool], tuple[str | None, set[str]]] = {}
        self._generation = catalog.generation

    def references(self, sql: str) -> References:
        if self._is_secret(sql):
            raise Unknown("its SQL holds a secret")
        try:
            found = self._parsed.step("", sql)
        except ForerunError as error:
            raise Unknown(error.message) from None
        if found.params or not READS_TABLE_BY_NAME.isdisjoint(found.functions):
            raise Unknown("it names a table by a value")
        if macros := sorted(self._catalog.manners.macros & {name.split()[0] for name in found.functions}):
            raise Unknown(f"it calls {macros[0]}(), a macro in the database")
        return found

    def resolve(self, name: str, schema: str, exists: Callable[[str], bool]) -> str:
        """The key of the one relation that `name` can mean in a view of `schema`."""
        database = self._catalog.profile.database
        first, _, rest = name.partition(".")
        if self._catalog.manners.has_search_path and "." not in rest:
            raise Unknown(f"it reads {name}, which depends on the search path")
        spellings = [(name,), (database, name), (database, "main", name), (schema, name), (first, "main", rest)]
        if len(found := set(filter(exists, (key_at(*each) for each in spellings)))) != 1:
            raise Unknown(f"it reads {name}, which has no version")
        return found.pop()

    def of(self, sql: str, reached: set[str], shape: bool = False, schema: str = "") -> str | None:
        """None where there is none. With `shape`, only of the columns. The relations read are added to `reached`."""
        relations = self._catalog.relations
        try:
            found = self.references(sql)
            if found.data_shaped:  # DuckDB does not say what such a statement reads
                words = set(re.findall(r"\w+", sql.lower()))
                keys = [
                    k for k, each in relations.items() if words >= set(re.findall(r"\w+", each.location[2].lower()))
                ]
                shape = False
            else:
                keys = [self.resolve(each.name, schema, relations.__contains__) for each in found.tables]
        except Unknown:
            return None
        step = Step("", "", sql, StepSettings(), found, ())
        parts = [self.at(key, reached, shape) for key in sorted(set(keys))]
        if (
            None in parts
            or any("://" in path for path in found.files)
            or (found.files and self._catalog.manners.settings)
        ):
            return None
        if found.unversioned or (not shape and (step.volatility or step.functions & READS_TIME)):
            return None
        files = [listing.version(listing.match_files(self._root, path)) for path in found.files]
        zone = self._catalog.manners.zone
        today = self._clock.astimezone(ZoneInfo(zone)).date() if step.functions & READS_DATE and not shape else None
        return key_of(sql, parts, files, today, zone, self._catalog.manners.types)

    def at(self, key: str, reached: set[str], shape: bool = False) -> str | None:
        """Of a relation."""
        catalog = self._catalog
        if self._generation != catalog.generation:
            self._known, self._generation = {}, catalog.generation
        if (key, shape) not in self._known:
            self._known[key, shape] = None, (below := {key})  # in case a view reads itself
            if (entry := catalog.relations.get(key)) is None:
                version: str | None = ""
            elif entry.kind == "view":
                version = self.of(entry.code or entry.select or "", below, shape, key_at(*entry.location[:2]))
            else:
                checksum = catalog.checksum(key) if shape else self._checksum(key)
                version = checksum and key_of(checksum.columns if shape else checksum)
            self._known[key, shape] = version, below
        version, below = self._known.get((key, shape), (None, {key}))
        reached |= below
        return version
