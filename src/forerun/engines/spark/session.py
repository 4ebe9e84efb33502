"""An engine's session on Spark: opened on first use, with its temporary views and its failures as messages."""

from __future__ import annotations

import os
import re
import shutil
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from forerun.engines.protocol import EngineError, QueryFailed
from forerun.engines.scratch import own_folder, sweep
from forerun.engines.spark import causes, client, reports
from forerun.engines.spark.driver import Driver, masters, on_this_machine

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# What a statement means depends on these, so neither the server nor the options may change them.
_MEANING = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.ansi.doubleQuotedIdentifiers": "false",
    "spark.sql.caseSensitive": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.legacy.statisticalAggregate": "false",  # the deviation of one row would be NaN
    "spark.sql.parquet.binaryAsString": "false",
    "spark.sql.parquet.inferTimestampNTZ.enabled": "true",  # else a plain timestamp is read as an instant
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # it reads zip=00501 as 501
    "spark.sql.storeAssignmentPolicy": "ANSI",
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.variable.substitute": "false",  # it rewrites ${…} even inside a string
}
_EXCLUDED_RULES = "spark.sql.optimizer.excludedRules"
_FAULTY_RULE = "org.apache.spark.sql.catalyst.optimizer.RemoveRedundantAliases"
"""It can make a plan that Spark then rejects."""
_EXECUTOR_TIMEOUT = "spark.forerun.executorTimeout"
_CONNECT_SECONDS = 10


class Session:
    def __init__(self, name: str, url: str, timezone: str, options: Mapping[str, str], scratch: Path) -> None:
        self.name, self._url, self.timezone, self._options = name, url, timezone, dict(options)
        self._scratch = scratch.absolute()
        self._folder = own_folder(self._scratch)
        self._hidden = causes.secrets(url, options)
        self._spark: SparkSession | None = None
        self._driver: Driver | None = None
        self._numbers = count()
        self._kept: list[DataFrame] = []
        self._views: list[str] = []
        self._depth = 0
        self._stopped: EngineError | QueryFailed | None = None
        self._copies = 1
        self.patience = 60
        """How many seconds a statement waits on a standalone cluster that gives it no executor."""

    @property
    def is_open(self) -> bool:
        return self._spark is not None

    @property
    def shares_files(self) -> bool:
        """Whether Spark surely reads the files that this process writes."""
        return self._url.startswith("local")

    @property
    def has_storage(self) -> bool:
        """Whether the workers and the driver mean one place by the warehouse's path."""
        return not self._driver or on_this_machine(self._url) or "spark.sql.warehouse.dir" in self._options

    def failed(self, why: str, hint: str = "") -> QueryFailed:
        return QueryFailed(f'engine "{self.name}": {why}', hint=hint)

    def _unusable(self, why: str, hint: str = "") -> EngineError:
        return EngineError(f'engine "{self.name}": {why}', hint=hint)

    @contextmanager
    def working(self) -> Iterator[SparkSession]:
        """The PySpark session. Its errors leave the outermost block as EngineError, QueryFailed or a task's own."""
        outermost, done = not self._depth, threading.Event()
        if outermost:
            self._stopped = None
        self._depth += 1
        try:
            with client.quiet():
                spark = self._spark or self._open()
                if outermost:
                    threading.Thread(target=self._watch, args=(spark, done), daemon=True).start()
                self.check()
                yield spark
        except Exception as error:
            if not outermost or not (client.is_sparks(error) or isinstance(error, OSError)):
                raise
            if report := reports.heard(str(error)):
                raise (
                    self.failed(report.message, report.hint) if isinstance(report, reports.Unfit) else report
                ) from None
            why = causes.cause(str(error), self._hidden)
            if self._driver and not self._driver.alive:
                raise self._unusable("Spark's driver has died", f"its log is {self._driver.log}") from None
            raise self._stopped or (self._unusable(why) if client.refuses_us(error) else self.failed(why)) from None
        except KeyboardInterrupt:
            self._cancel(self._spark)
            raise
        finally:
            self._depth -= 1
            done.set()

    def claim_catalog(self) -> None:
        if self._driver:
            self._driver.claim_catalog()

    def check(self) -> None:
        """Raises if the work was interrupted."""
        if self._stopped:
            raise self._stopped

    def interrupt(self) -> None:
        self._stopped = self.failed("the statement was interrupted")
        if not self._spark and (driver := self._driver):
            driver.abandon()

    def _watch(self, spark: SparkSession, done: threading.Event) -> None:
        """Spark would wait forever for an executor, and misses an interrupt that comes just before its job."""
        driver, seen = self._driver if masters(self._url) else None, time.monotonic()
        while not done.wait(0.2):
            if not driver or driver.has_executors():
                seen = time.monotonic()
            elif time.monotonic() - seen > self.patience:
                hint = f"check the workers and spark.executor.memory, or raise the option {_EXECUTOR_TIMEOUT}"
                self._stopped = self._unusable(f"the cluster gave it no executor for {self.patience} seconds", hint)
            if self._stopped:
                self._cancel(spark)

    def _cancel(self, spark: SparkSession | None) -> None:
        with suppress(Exception), client.quiet():
            if spark:
                spark.interruptAll()

    def _open(self) -> SparkSession:
        if not re.fullmatch(r"local(\[(\*|[1-9]\d*)(, ?\d+)?\])?|spark://[^/;@]+|sc://[^@;]+(;.*)?", self._url):
            raise self._unusable(
                "its url is not one of Spark's", "write local[2], spark://host:7077 or sc://host:15002"
            )
        try:
            self.patience = int(self._options.get(_EXECUTOR_TIMEOUT, self.patience))
        except ValueError:
            raise self._unusable(f"the option {_EXECUTOR_TIMEOUT} must be a whole number of seconds") from None
        try:
            client.load()
        except ImportError:
            raise self._unusable("PySpark is not installed", 'in a clone of forerun: pip install ".[spark]"') from None
        try:
            self._spark = spark = self._reach()
            self._configure(spark)
        except BaseException as error:
            self.close()
            self.check()
            if client.is_sparks(error) or isinstance(error, OSError):
                raise self._unusable(f"cannot use Spark: {causes.cause(str(error), self._hidden)}") from None
            raise
        return spark

    def _reach(self) -> SparkSession:
        if self._url.startswith("sc://"):
            if not any(key.lower() in ("grpc_proxy", "https_proxy", "http_proxy") for key in os.environ):
                self._knock("the Spark Connect server", [re.split("[/;]", self._url)[2]], 15002)
            return client.connect(self._url, direct=False)
        if spark := client.borrow(self._url):
            return spark
        if addresses := masters(self._url):
            self._knock("the Spark master", addresses, 7077)
        self._driver = Driver(self.name, self._url, self._options, self._scratch, self.folder())
        self._hidden.append(self._driver.token)
        return client.connect(self._driver.start(self._hidden), direct=True)

    def _knock(self, what: str, addresses: list[str], port: int) -> None:
        """Spark's clients take a minute to find that nothing listens."""
        for address in addresses:
            try:
                place = urlsplit(f"//{address}")
                socket.create_connection((place.hostname or "?", place.port or port), _CONNECT_SECONDS).close()
                return
            except ValueError:
                raise self._unusable("its url has no valid host and port") from None
            except OSError as error:
                why = error.strerror or str(error)
        raise self._unusable(f"cannot reach {what} at {', '.join(addresses)}: {why}")

    def _configure(self, spark: SparkSession) -> None:
        from pyspark.errors import AnalysisException

        for key, value in {} if self._driver else self._options.items():
            try:
                spark.conf.set(key.removeprefix("spark.hadoop."), value)
            except AnalysisException as error:
                # The size and the folders of a Spark that runs already are not forerun's to choose.
                if "CANNOT_MODIFY" not in (error.getCondition() or ""):
                    raise
        excluded = ",".join(filter(None, [spark.conf.get(_EXCLUDED_RULES, ""), _FAULTY_RULE]))
        for key, value in {**_MEANING, "spark.sql.session.timeZone": self.timezone, _EXCLUDED_RULES: excluded}.items():
            spark.conf.set(key, value)
        self._copies = 1 if (spark.conf.get("spark.master", "") or "").startswith("local") else 2

    def folder(self) -> Path:
        """For files that last until it closes. Those of killed processes are deleted."""
        if not self._folder.exists():
            sweep(self._scratch)
            self._folder.mkdir(0o700, parents=True)
        return self._folder

    def new_name(self) -> str:
        return f"forerun_view_{next(self._numbers)}"

    def rows(self, statement: str) -> list[Any]:
        with self.working() as spark:
            return list(spark.sql(statement).collect())

    def view(self, frame: DataFrame) -> str:
        """A name for `frame`. Spark analyses it once, which fixes the files that it reads."""
        frame.createOrReplaceTempView(name := self.new_name())
        self._views.append(name)
        return name

    def computed(self, frame: DataFrame) -> DataFrame:
        """Its rows, held by the executors; on a cluster by two. A cache would compute lost rows anew, differently."""
        self.check()
        self._kept.append(client.checkpoint(frame, self._copies))
        return self._kept[-1]

    def kept(self, frame: DataFrame) -> tuple[str, int]:
        """A name for its rows, which are computed now, and their number."""
        computed = self.computed(frame)
        return self.view(computed), computed.count()

    def close(self) -> None:
        spark, driver, self._spark, self._driver = self._spark, self._driver, None, None
        try:
            if spark:
                with client.quiet():
                    client.release(spark, self._kept, self._views)
        finally:
            self._kept, self._views = [], []
            if driver:
                driver.stop()
            shutil.rmtree(self._folder, ignore_errors=True)
