"""What forerun.toml may say about a source."""

from typing import Any, Literal

import msgspec


class SourceSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """One `[sources.x]` table. An option left at None is worked out from each file."""

    path: str | None = None
    engine: str | None = None
    table: str | None = None
    kind: str | None = None
    options: dict[str, Any] = {}
    columns: dict[str, str] = {}
    key: list[str] = []
    order_by: str | None = None
    deleted: str | None = None
    meta: dict[str, Any] = {}

    separator: str | None = None
    encoding: str = "utf-8"
    header: bool | int | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    nulls: list[str] = []
    trim: bool | None = None
    totals: Literal["drop", "keep"] | None = None

    def parsing(self) -> "SourceSpec":
        """Only the options that decide what is read from a file."""
        return msgspec.structs.replace(self, path=None, key=[], order_by=None, deleted=None, meta={}, options={})
