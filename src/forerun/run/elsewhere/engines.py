"""The other engines of one command. Each is loaded when it is first asked for, and connects when it is first used."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from forerun.engines import registry
from forerun.errors import ForerunError, Place, did_you_mean
from forerun.project.config import FILE_NAME
from forerun.project.definition import Definition
from forerun.project.elsewhere import expanded
from forerun.project.members import Source
from forerun.store.ledger import Elsewhere

if TYPE_CHECKING:
    from forerun.engines.protocol import Engine, Remote


class Engines:
    """`on_open` is told of each engine, so that it can be interrupted and closed."""

    def __init__(self, project: Definition, on_open: Callable[[Engine], None]) -> None:
        self._project, self._on_open = project, on_open
        self.open: dict[str, Engine] = {}
        self._turns: dict[str, threading.RLock] = defaultdict(threading.RLock)
        self._described: dict[str, Remote] = {}
        self._versions: dict[tuple[str, str], str] = {}

    def __getitem__(self, name: str) -> Engine:
        if name not in self.open:
            from forerun.engines.protocol import Address

            project, keys = self._project, ("engines", name)
            settings = project.settings.engines[name]
            if (make := registry.engine_maker(settings.type or "")) is None:
                types = [*registry.OWN_ENGINES, *registry.installed(registry.ENGINES)]
                hint = did_you_mean(settings.type or "", types) or f"there are: {', '.join(types)}"
                raise project.config.error(f'no type of engine named "{settings.type}"', *keys, "type", hint=hint)
            given = expanded(project.config, settings.options, *keys)
            options = {
                key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in given.items()
            }
            url = expanded(project.config, settings.url, *keys, "url")
            scratch = project.state / "engines" / name.encode().hex()
            self.open[name] = make(Address(name, url, project.settings.timezone, options, scratch, project.root))
            self._on_open(self.open[name])
        return self.open[name]

    @contextmanager
    def using(self, name: str) -> Iterator[Engine]:
        """An engine serves one thread at a time."""
        engine = self[name]
        with self._turns[name]:
            yield engine

    def describe(self, source: Source) -> Remote:
        """The source as it is in this run."""
        from forerun.engines.protocol import Cluster

        if (key := source.name.lower()) not in self._described:
            spec = source.spec
            engine = self[spec.engine or ""]
            if not (spec.table or isinstance(engine, Cluster)):
                raise self._project.config.error(
                    f'engine "{spec.engine}" reads tables, not files', "sources", source.name, "path"
                )
            with blaming(self._project, "sources", source.name):
                if isinstance(engine, Cluster) and spec.path:
                    path = spec.path if "://" in spec.path else str(self._project.root / spec.path)
                    self._described[key] = engine.describe_files(path)
                else:
                    self._described[key] = engine.describe(spec.table or "", declared_types(source))
        return self._described[key]

    def version(self, engine: str, table: str) -> str:
        """Of a target or a state, as this command first found it. Empty if it is missing."""
        from forerun.engines.protocol import Writable

        if (engine, table) not in self._versions:
            if not isinstance(holder := self[engine], Writable):
                raise self._project.config.error(f'engine "{engine}" cannot hold a target', "engines", engine)
            self._versions[engine, table] = holder.target_version(table)
        return self._versions[engine, table]

    def drop(self, table: Elsewhere) -> None:
        """A state that nothing needs. If that fails, it only takes room."""
        from forerun.engines.protocol import Cluster

        with suppress(ForerunError):
            if table.engine in self._project.settings.engines and isinstance(holder := self[table.engine], Cluster):
                holder.drop(table.table)

    def damage(self, table: Elsewhere) -> str:
        """What has happened to a table since forerun wrote it."""
        if table.engine not in self._project.settings.engines:
            return f"engine {table.engine} has left the project"
        if not table.version:
            return f"the run that wrote {table} did not finish"
        version = self.version(table.engine, table.table)
        return "" if version == table.version else f"{table} {'was changed' if version else 'is missing'}"


def declared_types(source: Source) -> dict[str, str]:
    """The source's `columns`, spelled as engines expect them."""
    if not (columns := source.spec.columns):
        return {}
    import duckdb

    from forerun.project.sources import widening

    with duckdb.connect() as connection:
        return {name: widening.declared(connection, source.name, name, text) for name, text in columns.items()}


@contextmanager
def blaming(project: Definition, *keys: str) -> Iterator[None]:
    """Gives an engine's error the place in forerun.toml that led to it."""
    try:
        yield
    except ForerunError as error:
        error.place = error.place or project.config.error("", *keys).place or Place(FILE_NAME)
        raise
