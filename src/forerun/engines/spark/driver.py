"""A Spark driver in a process of its own, for `local[n]` or a standalone master.

It serves Spark Connect on loopback, behind a token. So every kind of URL is used through one client, and
the state that PySpark keeps for the whole process stays the user's.
"""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from forerun.engines.protocol import EngineError
from forerun.engines.spark.causes import cause

# Only this process holds the other end of standard input, so the group ends with it however it ends.
_TIED = 'exec 3<&0; (read _ <&3; kill -KILL 0) & exec "$@" </dev/null 3<&-'
_START_SECONDS, _STOP_SECONDS = 150, 10
_WHY_IT_ENDED = re.compile(
    r"(?m)(?:killed\. Reason: |^Error: (?!Could not create|A fatal)|^(?=[\w.]+Exception: |Exception in thread))(.*)"
)
_LOGGING = """
rootLogger.level = warn
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{ISO8601} %p %c{1}: %m%n%ex
logger.server.name = org.apache.spark.sql.connect.service.SparkConnectServer
logger.server.level = info
logger.executors.name = org.apache.spark.deploy.client
logger.executors.level = info
"""


def masters(url: str) -> list[str]:
    """Each `host:port` of a standalone URL."""
    return url.removeprefix("spark://").split(",") if url.startswith("spark://") else []


def on_this_machine(url: str) -> bool:
    return all(re.fullmatch(r"(localhost|127(\.\d+){3}):\d+", master) for master in masters(url))


class Driver:
    def __init__(self, name: str, master: str, options: Mapping[str, str], scratch: Path, folder: Path) -> None:
        """`folder` is deleted after it, and `scratch` stays."""
        self._name, self._master, self._options = name, master, options
        self._scratch, self._folder = scratch, folder
        self._process: subprocess.Popen[bytes] | None = None
        self._executors: set[str] = set()
        self._catalog: Path | None = None
        self._held = ExitStack()
        self._log_read = 0
        self._guard = threading.Lock()
        self.log = scratch / "spark.log"
        self.token = os.urandom(24).hex()

    def start(self, hidden: Iterable[str]) -> str:
        """Its Spark Connect URL."""
        import pyspark

        java = os.environ.get("JAVA_HOME")
        if not shutil.which(Path(java, "bin", "java") if java else "java"):
            hint = "install Java 17 or later (apt install default-jre-headless), or set JAVA_HOME"
            raise EngineError(f'engine "{self._name}": Spark needs Java, which was not found', hint=hint)
        home = Path(os.environ.get("SPARK_HOME") or Path(pyspark.__file__).parent)
        (self._folder / "log4j2.properties").write_text(_LOGGING)
        settings = self._folder / "settings"
        settings.touch(0o600)
        settings.write_text("".join(f"{_escaped(k)}={_escaped(v)}\n" for k, v in self._settings(home).items()))
        variables = {"PYSPARK_PYTHON": sys.executable, **os.environ, "SPARK_HOME": str(home)}
        variables |= {"SPARK_CONNECT_AUTHENTICATE_TOKEN": self.token}
        for theirs in ("SPARK_REMOTE", "SPARK_CONNECT_MODE", "SPARK_API_MODE"):
            variables.pop(theirs, None)
        if on_this_machine(self._master):
            variables["SPARK_LOCAL_IP"] = "127.0.0.1"
        command = [str(home / "bin" / "spark-submit"), "--properties-file", settings.name, "--load-spark-defaults"]
        command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
        self.log.unlink(missing_ok=True)  # another process may still write to it
        with self.log.open("ab") as log:
            self._reader = self.log.open("rb")
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _TIED, "forerun-spark", *command],
                cwd=self._folder,
                env=variables,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            return f"sc://localhost:{self._port(hidden)}/;token={self.token}"
        finally:
            settings.unlink()

    def _port(self, hidden: Iterable[str]) -> str:
        deadline, text = time.monotonic() + _START_SECONDS, ""
        while True:
            alive = self.alive
            text += self._news()
            if started := re.search(r"server started at: \S+:(\d+)\s", text):
                return started[1]
            if not alive or time.monotonic() > deadline:
                break
            time.sleep(0.05)
        reports = _WHY_IT_ENDED.findall(text)
        why = f"no answer in {_START_SECONDS} seconds" if alive else cause(reports[0] if reports else text, hidden)
        if "UnsupportedClassVersionError" in text:
            why = "it needs Java 17 or later"
        raise EngineError(f'engine "{self._name}": Spark did not start: {why}', hint=f"its log is {self.log}")

    def _settings(self, home: Path) -> dict[str, str]:
        memory = min(8, max(1, psutil.virtual_memory().total >> 32))
        settings = {
            "spark.app.name": f"forerun {self._name}",
            "spark.driver.memory": f"{memory}g",
            "spark.local.dir": str(self._folder),
            "spark.sql.catalogImplementation": "hive",
            "spark.sql.warehouse.dir": str(self._scratch / "warehouse"),
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
        }
        if not masters(self._master):
            threads = re.search(r"\d+", self._master)
            settings["spark.sql.shuffle.partitions"] = str(4 * (int(threads[0]) if threads else os.cpu_count() or 1))
        configured = (Path(os.environ.get("SPARK_CONF_DIR") or home / "conf") / "hive-site.xml").exists()
        if not configured and not any("metastore.uris" in key or "javax.jdo" in key for key in self._options):
            warehouse = urlsplit({**settings, **self._options}["spark.sql.warehouse.dir"])
            catalog = (Path(warehouse.path) if warehouse.scheme in ("", "file") else self._scratch) / "_catalog"
            self._catalog = catalog
            settings |= {
                "spark.hadoop.javax.jdo.option.ConnectionURL": f"jdbc:derby:;databaseName={catalog};create=true",
                "spark.hadoop.hive.exec.scratchdir": str(self._folder / "hive"),
            }
        flags = "-Dlog4j2.configurationFile=log4j2.properties -XX:-UsePerfData -Djava.io.tmpdir="
        flags += '"' + re.sub(r'(["\\])', r"\\\1", str(self._folder)) + '"'
        return {
            **settings,
            **self._options,
            "spark.master": self._master,
            "spark.connect.grpc.binding.address": "127.0.0.1",
            "spark.connect.grpc.binding.port": "0",
            "spark.connect.session.manager.defaultSessionTimeout": "-1",
            "spark.driver.extraJavaOptions": f"{flags} {self._options.get('spark.driver.extraJavaOptions', '')}",
        }

    def _news(self) -> str:
        """The lines that the log has gained."""
        with self._guard:
            if self._reader.closed:
                return ""
            self._reader.seek(self._log_read)
            lines, newline, _ = self._reader.read().rpartition(b"\n")
            self._log_read += len(lines + newline)
        text = (lines + newline).decode(errors="replace")
        for executor, state in re.findall(r"Executor updated: (\S+) is now (\w+)", text):
            (self._executors.add if state == "RUNNING" else self._executors.discard)(executor)
        return text

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def claim_catalog(self) -> None:
        """Its catalog admits one process at a time, and Spark would retry for minutes."""
        if not self._catalog:
            return
        self._catalog.parent.mkdir(parents=True, exist_ok=True)
        lock = self._held.enter_context(self._catalog.with_suffix(".lock").open("w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f'engine "{self._name}": another run is using the tables in {self._catalog.parent}'
            raise EngineError(message, hint="wait for it to end") from None
        self._catalog = None

    def has_executors(self) -> bool:
        self._news()
        return bool(self._executors)

    def abandon(self) -> None:
        """Ends a start that is under way. Any thread may call it."""
        if process := self._process:
            process.kill()

    def stop(self) -> None:
        if not (process := self._process):
            return
        self._process = None
        try:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
            deadline = time.monotonic() + _STOP_SECONDS
            while _has_members(process.pid) and time.monotonic() < deadline:  # a kill takes effect a moment later
                time.sleep(0.01)
            with self._guard:
                self._reader.close()
            self._held.close()


def _has_members(group: int) -> bool:
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE:
                return True
    return False


def _escaped(text: str) -> str:
    """`text` in a Java properties file."""
    return re.sub(r"[\x00-\x20\\=:#!]", lambda match: f"\\u{ord(match[0]):04x}", text)
