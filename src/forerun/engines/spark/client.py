"""PySpark's two clients: Spark Connect's, and the classic one of a program that has Spark open already."""

from __future__ import annotations

import logging
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import DataType

_WARNINGS = r"\[RETRIES_EXCEEDED\]|PySpark does not yet fully support pandas|The SQL config .* has been deprecated"
_thread = threading.local()


@cache
def load() -> None:
    """Imports PySpark, and keeps it from printing the errors that forerun reports."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import pyspark.sql.connect.session  # noqa: F401
        from pyspark.logger import PySparkLogger
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        PySparkLogger.getLogger(name).addFilter(lambda _: not getattr(_thread, "quiet", False))
    logging.getLogger("py4j").addHandler(logging.NullHandler())


@contextmanager
def quiet() -> Iterator[None]:
    before, _thread.quiet = getattr(_thread, "quiet", False), True
    if not before:
        warnings.filterwarnings("ignore", _WARNINGS)
    try:
        yield
    finally:
        _thread.quiet = before


def connect(url: str, direct: bool) -> SparkSession:
    """A session of its own on a Spark Connect server. By default the client would retry for ten minutes."""
    from pyspark.sql.connect.client import DefaultChannelBuilder
    from pyspark.sql.connect.client.retries import DefaultPolicy
    from pyspark.sql.connect.session import SparkSession as Connected

    url = ";".join(part for part in url.split(";") if not part.startswith("session_id="))
    spark = Connected(DefaultChannelBuilder(url, [("grpc.enable_http_proxy", 0)] if direct else None))
    spark.client.set_retry_policies([DefaultPolicy(max_retries=4, max_backoff=2000, max_server_retry_delay=10_000)])
    return cast("SparkSession", spark)


def borrow(master: str) -> SparkSession | None:
    """A session with settings and views of its own, on the context that this program has open for `master`."""
    from pyspark.sql import SparkSession

    theirs: Any = SparkSession._instantiatedSession
    if theirs is None or theirs.sparkContext._jsc is None:
        return None
    running = theirs.sparkContext.master
    same = running == master or (running.startswith("local") and master.startswith("local"))
    return cast("SparkSession", theirs.newSession()) if same else None


def is_connected(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def tables(frame: DataFrame) -> Iterator[pa.Table]:
    """The rows in order. Only Spark Connect hands them over piece by piece."""
    import pyarrow as pa

    if not is_connected(frame.sparkSession):
        yield frame.toArrow()
        return
    connected: Any = frame
    client = connected.sparkSession.client
    pieces = client.to_table_as_iterator(connected._plan.to_proto(client), {})
    yield from (piece for piece in pieces if isinstance(piece, pa.Table))


def checkpoint(frame: DataFrame, copies: int) -> DataFrame:
    """Spark Connect binds the result to the thread's active session, which may be the program's own, or none."""
    from pyspark import StorageLevel
    from pyspark.sql.connect.session import SparkSession as Connected

    active = Connected._active_session
    before, active.session = getattr(active, "session", None), frame.sparkSession
    try:
        return frame.localCheckpoint(True, StorageLevel(True, True, False, True, copies))
    finally:
        active.session = before


def register(spark: SparkSession, name: str, function: Callable[..., Any], type: DataType) -> None:
    """A function from batches of Arrow arrays to arrays. Called random, it is moved past no filter, join or limit."""
    from pyspark.sql.udf import UserDefinedFunction
    from pyspark.util import PythonEvalType

    kind = PythonEvalType.SQL_SCALAR_ARROW_ITER_UDF
    spark.udf.register(name, UserDefinedFunction(function, type, name, kind, deterministic=False)._wrapped())


def release(spark: SparkSession, kept: list[DataFrame], views: list[str]) -> None:
    """Ends a session. `stop` is not used: it would also stop what the program itself has open."""
    session: Any = spark
    if is_connected(spark):
        session.client.set_retry_policies([])
        with suppress(Exception):
            session.client.release_session()
        session.client.close()
        return
    with suppress(Exception):
        for view in views:
            spark.catalog.dropTempView(view)
        for frame in kept:
            cast("Any", frame)._jdf.queryExecution().logical().rdd().unpersist(True)


def is_sparks(error: BaseException) -> bool:
    return any(kind.__module__.partition(".")[0] in ("pyspark", "py4j", "grpc") for kind in type(error).__mro__)


def refuses_us(error: BaseException) -> bool:
    """Whether the server is gone, has forgotten the session or refuses the account."""
    status = getattr(error, "getGrpcStatusCode", None) or getattr(error, "code", None)
    name = getattr(status(), "name", "") if callable(status) else ""
    return (
        name in ("UNAVAILABLE", "UNAUTHENTICATED", "PERMISSION_DENIED", "UNIMPLEMENTED", "DEADLINE_EXCEEDED")
        or type(error).__name__ == "Py4JNetworkError"
        or any(sign in str(error) for sign in ("INVALID_HANDLE.SESSION", "stopped SparkContext", "XSDB6"))
    )
