"""What Spark knows of a table, and the files under a path."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from forerun.engines.spark import client
from forerun.engines.spark.session import Session


class File(NamedTuple):
    uri: str
    """As `_metadata.file_path` spells it."""
    size: int
    version: str
    """Empty while the file could still change and keep it."""


def plain(uri: str) -> str:
    """The path that a URI stands for, however Spark spelled it."""
    return re.sub(r"^(\w+):///", r"\1:/", unquote(uri))


def details(session: Session, table: str) -> dict[str, Any] | None:
    """None if there is no such table, and empty if its catalog does not tell. `table` is quoted."""
    with session.working():
        from pyspark.errors import AnalysisException

        session.claim_catalog()
        try:
            return dict(json.loads(session.rows(f"DESCRIBE TABLE EXTENDED {table} AS JSON")[0][0]))
        except AnalysisException as error:
            condition = error.getCondition() or ""
            if condition in ("TABLE_OR_VIEW_NOT_FOUND", "SCHEMA_NOT_FOUND"):
                return None
            if "NOT_SUPPORTED" in condition or "UNSUPPORTED" in condition:
                return {}
            raise


def files(session: Session, pattern: str) -> dict[str, File]:
    """By path. Hidden and empty files are left out, and none is opened."""
    with session.working() as spark:
        found = spark.read.format("binaryFile").option("recursiveFileLookup", True).load(pattern)
        clocks = ("unix_millis(modificationTime) AS modified", "unix_millis(now()) AS now")
        listing = found.selectExpr("_metadata.file_path", "length", *clocks)
        rows = [tuple(row.values()) for table in client.tables(listing) for row in table.to_pylist()]
    return {plain(uri): File(uri, size, _version(size, *times)) for uri, size, *times in sorted(rows)}


def _version(size: int, modified: int, now: int) -> str:
    # Object stores count whole seconds, and some give no time at all.
    unsure = modified <= 0 or (modified % 1000 == 0 and now - modified < 2000)
    return "" if unsure else f"{size}-{modified}"


def files_of(session: Session, table: dict[str, Any]) -> dict[str, File]:
    """The files in the folder of a table with these details."""
    with session.working():
        from pyspark.errors import AnalysisException

        try:
            return files(session, re.sub(r"[*?\[\]{}\\]", r"\\\g<0>", unquote(table["location"])))
        except AnalysisException as error:
            if error.getCondition() != "PATH_NOT_FOUND":
                raise
            return {}
