"""Versions that follow only from what a source holds, so copying, touching or fetching it again changes none."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from forerun.project.sources.listing import SourceFile, shown
from forerun.project.workflows import Workflow
from forerun.sql import quoting
from forerun.store.cache import CacheFile, key_of

if TYPE_CHECKING:
    from forerun.run.context import Context


def _of_bytes(root: Path, file: SourceFile) -> str:
    """With its key=value folders, which are read as columns."""
    folders = [part for part in Path(shown(root, file.path)).parent.parts if "=" in part]
    with open(file.path, "rb") as stream:
        return key_of(folders, hashlib.file_digest(stream, "sha256").hexdigest())


def of_files(context: Context, name: str, files: Sequence[SourceFile]) -> str:
    """Each file is read once. `name` says what the files are, the same in every run."""
    cache = CacheFile(context.project.state, f"digests-{key_of(name)}", dict[str, str])
    known = cache.read() or {}
    digests = {key_of(file): known.get(key_of(file)) or _of_bytes(context.project.root, file) for file in files}
    if digests != known:
        cache.write(digests)
    return key_of(sorted(digests.values()))


def of_mirror(context: Context, files: Sequence[SourceFile]) -> str:
    """A source that is fetched again comes in other files, so only its rows count."""
    from forerun.store.warehouse import checksum

    paths = ", ".join(quoting.string(file.path) for file in files)
    with context.engine.working() as connection:
        return key_of(checksum(connection, f"read_parquet([{paths}], union_by_name = true)"))


def of_table(context: Context, workflow: Workflow, source: str) -> str:
    """For a source on another engine: it is read, and on a cluster it is read there."""
    from forerun.engines.duckdb import scratch_table
    from forerun.engines.protocol import Cluster
    from forerun.run.computing import Computer, step_targets
    from forerun.store.warehouse import checksum

    found = context.project.sources[source]
    if isinstance(engine := context.engines[found.spec.engine or ""], Cluster):
        return engine.digest(context.engines.describe(found))
    computer, table = Computer(context), scratch_table()
    computed = computer.compute([computer.lifter(workflow)], partial(step_targets, keys=[source]), lambda _: table)
    for error in computed.errors.values():
        raise error
    with context.engine.working() as connection:
        rows, hashes, _ = checksum(connection, table)
        connection.execute(f"DROP TABLE {table}")
    return key_of(rows, hashes)
