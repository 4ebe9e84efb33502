"""Tables, views and files on the cluster, as they stood when they were first described."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import date
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

import duckdb

from forerun.engines.duckdb import connect
from forerun.engines.protocol import Remote, Schema
from forerun.engines.spark import catalog, names, values
from forerun.engines.spark.catalog import File
from forerun.engines.spark.session import Session
from forerun.engines.versions import digest
from forerun.plan import types
from forerun.sql.generate import numbered

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_FORMATS = ("parquet", "orc")
_TEXT = re.compile(r"(?i)\.(csv|tsv|txt|json|jsonl|ndjson)(\.\w+)?$")
_FILES_SAMPLED = 16
_UNKNOWN_ROWS = 1_000_000
_UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40, "PiB": 2**50}


class _Listed(NamedTuple):
    view: str
    """The source's columns as c0, c1 and so on, then each row's `file`."""
    files: Mapping[str, File]
    reading: str
    """A digest of all else that decides which rows a file gives."""


class Sources:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._listed: dict[str, _Listed] = {}
        self._known: dict[tuple[str, ...], Remote] = {}

    def forget(self, table: str) -> None:
        """The next `table` reads it anew. What was described before still gives the old rows."""
        self._known.pop(("table", self._quoted(table).lower()), None)

    def table(self, table: str) -> Remote:
        quoted = self._quoted(table)
        if (key := ("table", quoted.lower())) not in self._known:
            self._known[key] = self._table(table, quoted)
        return self._known[key]

    def _table(self, table: str, quoted: str) -> Remote:
        session = self._session
        with session.working() as spark:
            if (details := catalog.details(session, quoted)) is None:
                raise session.failed(f'there is no table or view named "{table}"')
            frame = spark.table(quoted)
            # Files say nothing sure about a view, which may read the clock, or about a format that keeps a log.
            if details.get("type") != "VIEW" and str(details.get("provider")).lower() in _FORMATS:
                files = catalog.files_of(session, details)
                if remote := self._by_files(table, frame, files, details):
                    return remote
            schema, columns = self._columns(table, frame, {})
            view = session.view(frame.toDF(*numbered(len(schema))).selectExpr(*columns).toDF(*dict(schema)))
            return Remote(view, schema, self._estimate(view, schema))

    def _by_files(self, table: str, frame: DataFrame, files: dict[str, File], details: dict[str, Any]) -> Remote | None:
        """Nothing where the folder does not tell the rows: a partition can lie anywhere, under any name."""
        if "_metadata" in map(str.lower, frame.columns):
            return None
        view, schema = self._with_file(table, frame, {})
        read = self._read_by(view)
        if not read <= files.keys():
            return None
        if keys := details.get("partition_columns"):
            partitions = {row[0] for row in self._session.rows(f"SHOW PARTITIONS {self._quoted(table)}")}
            if not {"/".join(path.split("/")[-1 - len(keys) : -1]) for path in read} <= partitions:
                return None
        reading = digest(schema, json.dumps(details.get("storage_properties"), sort_keys=True))
        listed = _Listed(view, {path: file for path, file in files.items() if path in read}, reading)
        return self._remote(listed, schema, filtered=bool(keys))

    def _quoted(self, table: str) -> str:
        return names.quoted(*names.split(table, self._session.name))

    def path(self, path: str, format: str | None) -> Remote:
        if (key := ("files", path, format or "")) not in self._known:
            self._known[key] = self._path(path, format)
        return self._known[key]

    def _path(self, path: str, format: str | None) -> Remote:
        session = self._session
        with session.working() as spark:
            # Listed before they are read, so that a version is never newer than the rows.
            if not (files := catalog.files(session, path)):
                raise session.failed(f"there is no file at {path}")
            text = next((match[1] for file in files if (match := _TEXT.search(file))), None)
            format = (format or text or ("orc" if all(file.endswith(".orc") for file in files) else "parquet")).lower()
            if format not in _FORMATS:
                hint = "declare a table with typed columns over the files, and name that table; or convert them"
                raise session.failed(f"forerun reads Parquet and ORC files there, not {format}: {path}", hint)
            reader = spark.read.format(format).option("mergeSchema", True)
            fixed = re.split(r"[*?\[{]", path)[0]
            root = fixed if fixed == path else fixed.rpartition("/")[0]
            folders = {file: _folder_keys(file, skipped=root.count("=")) for file in files}
            keys = {key: {own.get(key, "") for own in folders.values()} for key in max(folders.values(), key=len)}
            frame = (reader.option("basePath", root) if keys else reader.option("recursiveFileLookup", True)).load(path)
            if "_metadata" in map(str.lower, frame.columns):
                raise session.failed(f'{path} has a column "_metadata", a name that Spark keeps for itself')
            view, schema = self._with_file(path, frame, {key: _key_type(found) for key, found in keys.items()})
            # Spark takes ORC's old dates for Julian ones, and its times of day for those of the machine's zone.
            if format == "orc" and re.search(r"[:<](date|timestamp)\b", frame.schema.simpleString()):
                hint = "declare a table over the files if Spark wrote them, or convert them to Parquet"
                raise session.failed(f"Spark can shift the dates and times in ORC files: {path}", hint)
            read = self._read_by(view)
            if missed := files.keys() - read or {file for file, own in folders.items() if own.keys() != keys.keys()}:
                hint = "every file must lie under the same key=value folders"
                raise session.failed(f"Spark would skip {min(missed)}", hint)
            return self._remote(_Listed(view, files, digest(schema)), schema, filtered=read != files.keys())

    def _read_by(self, view: str) -> set[str]:
        with self._session.working() as spark:
            return set(map(catalog.plain, spark.table(view).inputFiles()))

    def _columns(self, source: str, frame: DataFrame, keys: Mapping[str, str]) -> tuple[Schema, list[str]]:
        """Its schema, and an expression over c0, c1 and so on for each column. The casts drop collations."""
        schema: dict[str, tuple[str, str]] = {}
        columns = []
        with connect() as connection:
            for index, field in enumerate(frame.schema.fields):
                try:
                    type = keys.get(field.name.lower()) or str(connection.sqltype(values.duckdb_type(field.dataType)))
                except (values.Unmovable, duckdb.Error) as error:
                    hint = "read a view that casts the column or leaves it out"
                    raise self._session.failed(f'column "{field.name}" of {source}: {error}', hint) from None
                if field.name.lower() in schema:
                    raise self._session.failed(f'{source} has two columns named "{field.name}", but for their case')
                schema[field.name.lower()] = (field.name, type)
                there = keys.get(field.name.lower(), types.VARCHAR)
                there = values.spark_type(field.dataType) if there == types.VARCHAR else there
                # A file's bounds leave NaN out, and Spark would skip rows by them if a filter reached the bare column.
                value = f"nanvl(c{index}, c{index})" if type in types.FLOATS else f"c{index}"
                columns.append(f"CAST({value} AS {there}) AS c{index}")
        return tuple(schema.values()), columns

    def _with_file(self, source: str, frame: DataFrame, keys: Mapping[str, str]) -> tuple[str, Schema]:
        schema, columns = self._columns(source, frame, keys)
        frame = frame.selectExpr("*", "_metadata.file_path").toDF(*numbered(len(schema)), "file")
        return self._session.view(frame.selectExpr(*columns, "file")), schema

    def _only(self, listed: _Listed, paths: Iterable[str]) -> DataFrame:
        """Spark opens no other file."""
        with self._session.working() as spark:
            frame = spark.table(listed.view)
            return frame.where(frame["file"].isin([listed.files[path].uri for path in paths] or [""]))

    def _remote(self, listed: _Listed, schema: Schema, filtered: bool, rows: int | None = None) -> Remote:
        files = listed.files
        with self._session.working() as spark:
            frame = self._only(listed, files) if filtered else spark.table(listed.view)
            relation = self._session.view(frame.drop("file").toDF(*dict(schema)))
            if rows is None:
                some = _spread(files)
                rows = self._only(listed, some).count() * _size(files, files) // max(1, _size(files, some))
        self._listed[relation] = listed
        sure = all(file.version for file in files.values())
        return Remote(relation, schema, rows, digest(listed.reading, list(files.items())) if sure else "")

    def _estimate(self, view: str, schema: Schema) -> int:
        """From Spark's statistics, which multiply the sides of a join: so no more than its inputs hold."""
        plan = self._session.rows(f"EXPLAIN COST SELECT * FROM {view}")[0][0].partition("== Physical")[0]
        if counted := re.search(r"rowCount=([\d.E+]+)", plan.partition("Statistics")[2].partition("\n")[0]):
            return int(float(counted[1]))
        leaves = re.findall(r"(?:Relation|Range|RDD).*sizeInBytes=([\d.]+) (\w+)", plan)
        if not leaves or any(unit not in _UNITS for _, unit in leaves):
            return _UNKNOWN_ROWS
        size = sum(float(number) * _UNITS[unit] for number, unit in leaves)
        return max(1, int(2 * size / sum(types.width(type) for _, type in schema)))

    def files(self, remote: Remote) -> dict[str, str]:
        if not remote.version or not (listed := self._listed.get(remote.relation)):
            return {}
        return {path: f"{file.version}-{listed.reading[:8]}" for path, file in listed.files.items()}

    def subset(self, remote: Remote, paths: Iterable[str]) -> Remote:
        listed, wanted = self._listed.get(remote.relation), set(paths)
        if not listed or not wanted <= listed.files.keys():
            raise self._session.failed("some files that were asked for are not among those of the source")
        rows = remote.rows * _size(listed.files, wanted) // max(1, _size(listed.files, listed.files))
        files = {path: file for path, file in listed.files.items() if path in wanted}
        return self._remote(listed._replace(files=files), remote.schema, filtered=True, rows=rows)

    def sample(self, remote: Remote, rows: int) -> str:
        listed = self._listed.get(remote.relation)
        if listed and len(listed.files) > _FILES_SAMPLED:
            if (fewer := self.subset(remote, _spread(listed.files))).rows >= rows:
                remote = fewer
        columns = ", ".join(f"{names.quoted(name)} AS c{index}" for index, (name, _) in enumerate(remote.schema))
        share = min(100, 100 * rows / max(1, remote.rows))
        return f"SELECT {columns} FROM {remote.relation} TABLESAMPLE ({share:.12f} PERCENT) REPEATABLE (1)"


def _size(files: Mapping[str, File], paths: Iterable[str]) -> int:
    return sum(files[path].size for path in paths)


def _spread(files: Collection[str]) -> list[str]:
    return list(files)[:: max(1, -(-len(files) // _FILES_SAMPLED))]


def _folder_keys(path: str, skipped: int) -> dict[str, str]:
    """The first `skipped` signs of equality are in the part of the path that the user named."""
    found = re.findall(r"/([^/=]+)=([^/]*)(?=/)", path.split("=", skipped)[-1])
    return {unquote(key).lower(): unquote(value) for key, value in found}


def _key_type(texts: set[str]) -> str:
    """A type only where each value would be written back as it is."""
    texts = texts - {"__HIVE_DEFAULT_PARTITION__"}
    if texts and all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts):
        return types.BIGINT
    with suppress(ValueError):
        if texts and all(date.fromisoformat(text).isoformat() == text for text in texts):
            return types.DATE
    return types.VARCHAR
