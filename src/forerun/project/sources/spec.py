"""What forerun.toml may say about a source."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta


class SourceSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """One `[sources.x]` table. An option left at None is worked out from each file."""

    path: Annotated[
        str | None,
        Meta(description="a file, folder or glob, from the project's folder or absolute; by default in `data/`"),
    ] = None
    engine: Annotated[str | None, Meta(description="the engine that holds it")] = None
    table: Annotated[str | None, Meta(description="its table or view on that engine, written as in SQL")] = None
    kind: Annotated[str | None, Meta(description="a kind of source that another package adds")] = None
    options: Annotated[dict[str, Any], Meta(description="for that kind; `${NAME}` is taken from the environment")] = {}
    columns: Annotated[
        dict[str, str], Meta(description='types for some or all columns, such as `{ zip = "varchar" }`')
    ] = {}
    key: Annotated[
        list[str], Meta(description="makes it a change log, in which the latest row of each key counts")
    ] = []
    order_by: Annotated[str | None, Meta(description="what tells the latest row of a change log")] = None
    deleted: Annotated[
        str | None, Meta(description="a condition in SQL; a latest row that matches it removes its key")
    ] = None
    meta: Annotated[dict[str, Any], Meta(description="any table of your own")] = {}

    separator: Annotated[str | None, Meta(description="one character")] = None
    encoding: Annotated[str, Meta(description='any that Python knows, such as `"cp1252"` or `"utf-16"`')] = "utf-8"
    header: Annotated[
        bool | int | None, Meta(description="the header's line number; `true` for the first row, `false` for none")
    ] = None
    sheet: Annotated[str | None, Meta(description="the name of a workbook's sheet")] = None
    decimal: Annotated[
        Literal[".", ","] | None, Meta(description="the decimal mark; the other is then the thousands separator")
    ] = None
    date_format: Annotated[str | None, Meta(description="a `strptime` format; ISO dates are read as well")] = None
    nulls: Annotated[list[str], Meta(description='values to read as NULL, such as `"NA"`')] = []
    trim: Annotated[bool | None, Meta(description="whether to trim spaces around text")] = None
    totals: Annotated[
        Literal["drop", "keep"] | None,
        Meta(description="what to do with rows that start with `Total`; by default a last one is an error"),
    ] = None

    def parsing(self) -> "SourceSpec":
        """Only the options that decide what is read from a file."""
        return msgspec.structs.replace(self, path=None, key=[], order_by=None, deleted=None, meta={}, options={})
