"""What is noted of a dbt project's database, so that a run with nothing to do need not open it."""

from __future__ import annotations

import msgspec

from forerun.project.dbt.records import Location
from forerun.sql import quoting
from forerun.store.ledger import Checksum, Ledger


class Entry(msgspec.Struct, frozen=True, array_like=True):
    location: Location
    kind: str
    select: str | None = ""
    """A view's query as DuckDB prints it, if it is no more than that. None until that has been read."""
    code: str = ""
    """The text that forerun made the view from."""

    @property
    def table(self) -> str:
        return ".".join(map(quoting.name, self.location))


class Listing(msgspec.Struct):
    relations: dict[str, Entry]
    schemas: set[str]
    files: dict[str, str]
    """By database, its file; nothing for one whose tables can change unseen."""


class Manners(msgspec.Struct, frozen=True):
    """What changes the meaning of SQL in this database."""

    zone: str
    settings: list[str]
    macros: set[str]
    has_search_path: bool
    types: str
    """A hash of those that users have made."""


class Notes(msgspec.Struct):
    """They hold while the files are as they were."""

    surroundings: str = ""
    hooks: str = ""
    """A hash of what runs every time. That may attach databases and change settings."""
    versions: dict[str, str] = {}
    listing: Listing | None = None
    manners: Manners | None = None
    checksums: dict[str, Checksum] = {}
    columns: dict[str, list[tuple[str, str]]] = {}
    """Of the tables that the plan has read but not built."""
    orders: dict[str, str] = {}
    """A hash of the order of a table's rows. It holds as long as the checksum does."""
    ledger: Ledger | None = None
