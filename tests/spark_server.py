"""Real Spark servers from the pip package, on loopback. Import the fixtures that a test needs."""

import fcntl
import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from forerun.engines.duckdb import connect
from forerun.engines.spark.engine import SparkEngine

# The server's process group ends with the process whose id is $0, however that one ends.
_TIED = '(while kill -0 "$0"; do sleep 1; done; kill -KILL 0) & exec "$@"'
LIGHT = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -XX:MetaspaceSize=512m -XX:ReservedCodeCacheSize=200m "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
"""A JVM that lives for seconds spends most of them on loading and compiling its classes."""
FEW_ROWS = {
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.codegen.wholeStage": "false",
}
"""Compiling a statement and planning it again take longer than running it."""
_ONLY_ITS_START = """
rootLogger = ERROR, console
appender.console.type = Console
appender.console.name = console
logger.server.name = org.apache.spark.sql.connect.service.SparkConnectServer
logger.server.level = info
"""


def spark_home():
    """Skips the test where Spark cannot run, except in CI."""
    package = importlib.util.find_spec("pyspark")
    if package and (shutil.which("java") or os.environ.get("JAVA_HOME")):
        return Path(package.origin).parent
    reason = "Java is not installed" if package else 'pyspark is not installed: pip install ".[spark]"'
    return pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def launch(folder, program, *arguments, owner=None, **variables):
    home = spark_home()
    folder.mkdir(parents=True, exist_ok=True)
    variables |= {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_DIRS": str(folder)}
    with (folder / "log").open("w") as log:
        return subprocess.Popen(
            ["sh", "-c", _TIED, str(owner or os.getpid()), home / "bin" / program, *map(str, arguments)],
            cwd=folder,
            env={**os.environ, "PYSPARK_PYTHON": sys.executable, **variables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def wait_for(process, folder, words):
    deadline = time.monotonic() + 180
    while words not in (log := (folder / "log").read_text()):
        if process.poll() is not None or time.monotonic() > deadline:
            stop(process)
            pytest.fail(f"Spark did not start:\n{log[-3000:]}")
        time.sleep(0.1)


def stop(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def connect_server(folder, owner=None):
    """The process and its URL."""
    port, logging = free_port(), folder / "log4j2.properties"
    folder.mkdir(parents=True, exist_ok=True)
    logging.write_text(_ONLY_ITS_START)
    files = f"-Djava.io.tmpdir={folder} -Dlog4j2.configurationFile={logging}"
    settings = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.driver.extraJavaOptions": f"{LIGHT} -Xms2g {files}",
        "spark.driver.memory": "2g",
        "spark.sql.artifact.isolation.enabled": "false",  # or each session compiles its code and starts Python anew
        "spark.sql.catalogImplementation": "in-memory",
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.ui.explainMode": "simple",
        "spark.ui.enabled": "false",
    }
    process = launch(
        folder,
        "spark-submit",
        *("--master", "local[2]", "--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
        *(f"--conf={key}={value}" for key, value in settings.items()),
        "spark-internal",
        owner=owner,
    )
    wait_for(process, folder, "Spark Connect server started")
    return process, f"sc://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def spark_url(tmp_path_factory, worker_id):
    """One Spark Connect server for all tests and workers. They share its catalog, so each names its own tables."""
    spark_home()
    alone, base = worker_id == "master", tmp_path_factory.getbasetemp()
    shared, process = base if alone else base.parent, None
    with (shared / "spark-url").open("a+") as note:
        fcntl.flock(note, fcntl.LOCK_EX)
        note.seek(0)
        if not (url := note.read()):
            process, url = connect_server(shared / "spark", owner=os.getpid() if alone else os.getppid())
            note.write(url)
    yield url
    if alone and process:
        stop(process)


def engine(url, scratch, options=None):
    return SparkEngine("lake", url, "Europe/Rome", FEW_ROWS | (options or {}), scratch)


@pytest.fixture
def spark(spark_url, tmp_path):
    """An engine on the shared server."""
    yield (opened := engine(spark_url, tmp_path / "scratch"))
    opened.close()


def rows(spark, select, *types):
    with connect() as connection, spark.fetch(select, types, connection) as fetched:
        return connection.execute(fetched).fetchall()


def stage(spark, table, schema, select):
    return spark.stage_there(table, schema, select)[0]


class Cluster:
    """A standalone master and its workers, each with one core."""

    def __init__(self, folder):
        self.folder, self.processes, self.url = folder, [], f"spark://127.0.0.1:{free_port()}"

    def start(self, kind, *arguments):
        folder = self.folder / f"{kind}-{len(self.processes)}"
        process = launch(
            folder,
            "spark-class",
            f"org.apache.spark.deploy.{kind}.{kind.title()}",
            *("--host", "127.0.0.1", "--webui-port", free_port(), *arguments),
            SPARK_DAEMON_MEMORY="256m",
            SPARK_DAEMON_JAVA_OPTS=f"{LIGHT} -Dspark.master.rest.enabled=false",
            SPARK_SCALA_VERSION="2.13",
        )
        self.processes.append(process)
        wait_for(process, folder, "elected leader" if kind == "master" else "Successfully registered")
        return process

    def add_worker(self):
        work = self.folder / f"work-{len(self.processes)}"
        return self.start("worker", "--cores", 1, "--memory", "1g", "--work-dir", work, self.url)


@contextmanager
def standalone(folder, workers=2):
    cluster = Cluster(folder)
    try:
        cluster.start("master", "--port", cluster.url.rpartition(":")[2])
        for _ in range(workers):
            cluster.add_worker()
        yield cluster
    finally:
        for process in cluster.processes:
            stop(process)


@pytest.fixture(scope="module")
def spark_cluster(tmp_path_factory):
    """The URL of a master with two workers. An engine takes both until it closes."""
    with standalone(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster.url
