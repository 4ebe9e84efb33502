"""A table of DuckDB's on a real server, and a plan's rows from there. Only the drivers stand in between."""

import os

import pyarrow as pa

from forerun.engines.postgres.dialect import PostgresDialect
from forerun.engines.spark.dialect import SparkDialect
from forerun.plan import types
from forerun.sql import quoting
from forerun.sql.binder import schema_of


def _typed(database, rows, row_types, convert):
    database.register("fetched", rows.rename_columns([f"c{i}" for i in range(len(row_types))]))
    values = [f"CAST({convert(f'c{i}', type)} AS {type})" for i, type in enumerate(row_types)]
    return database.sql(f"SELECT {', '.join(values)} FROM fetched")


def _is_moment(type):
    return type.startswith((types.DATE, types.TIMESTAMP))


class Postgres:
    """Values move as text. The columns `a` ignore case and accents, and the columns `b` sort as in Swedish."""

    def __init__(self, url):
        import adbc_driver_postgresql.dbapi as driver

        self.dialect, self.connection = PostgresDialect(), driver.connect(url, autocommit=True)
        self.cursor, self.error = self.connection.cursor(), (driver.Error, OSError)
        self.cursor.execute("SET statement_timeout = '60s'")
        self.cursor.execute("SET jit = off")
        self.cursor.execute(
            "CREATE COLLATION pg_temp.loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
        )

    def load(self, database, table):
        texts, values = [], []
        for i, (name, type) in enumerate(schema_of(database, table)):
            text, value = f"CAST({quoting.name(name)} AS VARCHAR)", f"CAST(c{i} AS {self.dialect.type_name(type)})"
            if type == "BLOB":
                text = f"'\\x' || hex({quoting.name(name)})"
            elif _is_moment(type):
                text = rf"regexp_replace({text}, ' \(BC\)(.*)', '\1 BC')"
            elif type == types.VARCHAR:
                value += {"_a": " COLLATE pg_temp.loose", "_b": ' COLLATE "sv-x-icu"'}.get(name[-2:], "")
            texts.append(f"{text} AS c{i}")
            values.append(f"{value} AS {quoting.name(name)}")
        rows = pa.table(database.sql(f"SELECT {', '.join(texts)} FROM {table}"))
        self.cursor.adbc_ingest("arriving", rows, mode="replace", temporary=True)
        self.cursor.execute(f"CREATE TEMP TABLE {table} AS SELECT {', '.join(values)} FROM arriving")
        self.cursor.execute(f"ANALYZE {table}")

    def fetch(self, database, select, row_types):
        def text(column, type):
            if type == types.TIMESTAMPTZ:
                return f"CAST({column} AT TIME ZONE 'UTC' AS text)"
            return f"encode({column}, 'hex')" if type == "BLOB" else f"CAST({column} AS text)"

        def convert(column, type):
            if _is_moment(type):
                return rf"regexp_replace({column}, '^(\S*)(.*) BC', '\1 (BC)\2')"
            return f"unhex({column})" if type == "BLOB" else column

        texts = ", ".join(text(f"c{i}", type) + f" AS c{i}" for i, type in enumerate(row_types))
        self.cursor.execute(f"SELECT {texts} FROM ({select}) AS q")
        return _typed(database, self.cursor.fetch_arrow_table(), row_types, convert)

    def close(self):
        self.cursor.close()
        self.connection.close()


class Spark:
    """Tables move as Parquet files in `folder`."""

    def __init__(self, url, folder):
        from pyspark.errors import PySparkException
        from pyspark.sql import SparkSession

        self.dialect, self.folder, self.error = SparkDialect(), folder, PySparkException
        self.session = SparkSession.builder.remote(url).create()
        del os.environ["SPARK_CONNECT_MODE_ENABLED"]  # which PySpark has set for all later tests
        quick = {"shuffle.partitions": "1", "adaptive.enabled": "false", "codegen.wholeStage": "false"}
        for name, value in {"ansi.enabled": "true", "session.timeZone": "UTC", **quick}.items():
            self.session.conf.set(f"spark.sql.{name}", value)

    def load(self, database, table):
        held = [(quoting.name(name), type) for name, type in schema_of(database, table) if self.dialect.holds(type)]
        values = [f"CAST({name} AS {type.replace(types.HUGEINT, 'DECIMAL(38,0)')}) AS {name}" for name, type in held]
        path = str(self.folder / f"{table}.parquet")
        database.sql(f"SELECT {', '.join(values)} FROM {table}").write_parquet(path)
        self.session.read.parquet(path).createOrReplaceTempView(table)

    def fetch(self, database, select, row_types):
        frame = self.session.sql(select)
        rows = frame.toArrow()
        assert [type for _, type in frame.dtypes] == [self.dialect.type_name(type) for type in row_types]
        return _typed(database, rows, row_types, lambda column, _: column)

    def close(self):
        self.session.stop()
