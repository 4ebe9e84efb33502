"""Folders named key=value, read as columns."""

from __future__ import annotations

import os
from collections.abc import Mapping
from urllib.parse import unquote

from forerun.errors import ProjectError
from forerun.plan.names import folded
from forerun.project.sources import kinds, readings
from forerun.project.sources.kinds import Kind
from forerun.project.sources.raw import Job
from forerun.project.sources.readings import Reading
from forerun.sql import quoting

_NULLS = ("", "NULL", "__HIVE_DEFAULT_PARTITION__")
# A key is cast as it stands, and one such as v=1.10 would not survive as a DOUBLE.
_CASTABLE = Kind.INTEGER | Kind.BIG_INTEGER | Kind.DATE | Kind.CLOCK | Kind.ZONE


def keys_of(job: Job, path: str) -> dict[str, str | None]:
    """The keys in the folders of `path`, leaving out folders that also hold the project."""
    if "=" not in path:
        return {}
    folders = os.path.relpath(os.path.dirname(path), job.root).split(os.sep)
    pairs = (folder.partition("=") for folder in folders)
    return {unquote(key): None if value in _NULLS else unquote(value) for key, mark, value in pairs if key and mark}


def key_type(job: Job, key: str, paths: Mapping[str, str]) -> str:
    """The type of a key, from all its values; `paths` has a file for each."""
    values = f"(SELECT unnest([{', '.join(map(quoting.string, paths))}]::VARCHAR[]) AS text)"
    if type_ := job.declared.get(folded(key)):
        typed = readings.convert_declared("text", Reading(type_), job.spec)
        for (value,) in job.connection.execute(f"FROM {values} WHERE ({typed}) IS NULL LIMIT 1").fetchall():
            message = f'"{value}" in column "{key}" does not fit its declared type {type_}'
            raise ProjectError(message, job.place(paths[value]), "rename the folder, or declare a wider type")
        return type_
    [(found,)] = job.connection.execute(f"SELECT bit_or({kinds.classify('text', None)}) FROM {values}").fetchall()
    return readings.infer(Kind(found or 0)) if Kind(found or 0) in _CASTABLE else "VARCHAR"
