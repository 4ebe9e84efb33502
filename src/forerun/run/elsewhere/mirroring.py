"""Sources that are kept here as Parquet files: a database's change logs, and the kinds that other packages add."""

from __future__ import annotations

import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from forerun.engines import registry
from forerun.engines.protocol import Mirroring
from forerun.errors import did_you_mean
from forerun.frames import blamed
from forerun.project.elsewhere import expanded
from forerun.project.members import Source
from forerun.project.sources.listing import SourceFile
from forerun.run.elsewhere.engines import blaming, declared_types
from forerun.run.exports import kept_by_parquet
from forerun.sql import quoting
from forerun.store.cache import key_of, make_folder

if TYPE_CHECKING:
    from forerun.run.context import Context


def _listed(path: Path) -> SourceFile:
    status = path.stat()
    return SourceFile(str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _write(context: Context, select: str, path: Path, rows: object = None) -> None:
    aside = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with context.engine.working() as connection:
            if rows is not None:
                connection.register("given", rows)
                select = kept_by_parquet(connection, select)
            connection.execute(f"COPY ({select}) TO {quoting.string(str(aside))} (FORMAT parquet)").fetchall()
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def _of_kind(context: Context, source: Source, folder: Path) -> Path:
    config, keys, kinds = context.project.config, ("sources", source.name), registry.installed(registry.SOURCES)
    if (name := source.spec.kind or "") not in kinds:
        hint = did_you_mean(name, kinds) or "install the package that adds it"
        raise config.error(f'no kind of source named "{name}"', *keys, "kind", hint=hint)
    options = expanded(config, source.spec.options, *keys)
    try:
        kind: registry.SourceKind = kinds[name]()
        version = kind.version(options)
        path = folder / f"{key_of(name, options, os.urandom(8) if version is None else version)}.parquet"
        if not path.exists():
            if not context.is_writing:  # only runs sweep the folder, and the page reads all day
                path = folder / f"{os.urandom(8).hex()}.parquet"
                context.enter(ExitStack()).callback(path.unlink, missing_ok=True)
            _write(context, "FROM given", path, kind.read(options))
    except Exception as error:
        failure = blamed(error, f"source {source.name}", config.error("", *keys).place)
        for secret in {str(value) for key, value in options.items() if value != source.spec.options[key]}:
            failure.message = failure.message.replace(secret, "…")
        raise failure from None
    for other in folder.glob("*.parquet"):
        with suppress(OSError):
            if other != path and context.is_writing:
                other.unlink()
    return path


def mirrored(context: Context, source: Source) -> tuple[SourceFile, ...] | None:
    """None for a source that stays on its engine."""
    spec = source.spec
    engine = context.engines[spec.engine] if spec.engine else None
    if engine and not (spec.key and spec.table and isinstance(engine, Mirroring)):
        return None
    make_folder(context.project.state)
    (folder := context.project.state / "mirrors" / key_of(source.name.lower())).mkdir(parents=True, exist_ok=True)
    if not isinstance(engine, Mirroring):
        return (_listed(_of_kind(context, source, folder)),)
    with blaming(context.project, "sources", source.name), context.engine.working() as connection:
        paths = engine.mirror(spec.table or "", folder, connection, declared_types(source))
    if not paths:  # the columns have to come from somewhere
        schema = context.engines.describe(source).schema
        if not (empty := folder.with_name(f"empty-{key_of(schema)}.parquet")).exists():
            _write(context, f"SELECT {', '.join(f'NULL::{t} AS {quoting.name(n)}' for n, t in schema)} LIMIT 0", empty)
        paths = [empty]
    return tuple(map(_listed, paths))
