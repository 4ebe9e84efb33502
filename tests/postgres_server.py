"""A real PostgreSQL server for the tests. Import the fixture `postgres_url` into a test module."""

import atexit
import functools
import glob
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

PASSWORD = "s3cret-of-the-tests"
_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "off",
    "full_page_writes": "off",
    "autovacuum": "off",
    "max_connections": "50",
    "max_prepared_transactions": "2",
    "timezone": "Pacific/Auckland",
}


def binaries():
    """The folder of the server's programs, or None."""
    debian = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), key=lambda path: float(Path(path).parts[-3]))
    found = shutil.which("initdb") or next(reversed(debian), None)
    return Path(found).resolve().parent if found else None


def psql(url, script):
    """Runs statements as another program would. Returns the lines printed, with `|` between values."""
    call = [binaries() / "psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-d", url]
    environment = {**os.environ, "PGCLIENTENCODING": "UTF8"}
    done = subprocess.run(call, input=script, capture_output=True, text=True, timeout=300, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


class Server:
    """On a free loopback port. Its collation and time zone are not DuckDB's, so that relying on them shows."""

    def __init__(self, standby_of=None):
        self.folder = Path(tempfile.mkdtemp(prefix="forerun-postgres-"))
        self._account = {"cwd": self.folder}
        self._process = None
        atexit.register(self.remove)
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._account |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self.folder, self.folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        if standby_of:
            self._run("pg_basebackup", "-Ddata", "-R", "--no-sync", "--checkpoint=fast", "-d", standby_of.url)
        else:
            locale = ["--encoding=UTF8", "--locale=C.UTF-8", "--locale-provider=icu", "--icu-locale=en-US"]
            self._run("initdb", "-Ddata", "-Uforerun", "--pwfile=password", "-Ascram-sha-256", "--no-sync", *locale)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://forerun:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self.start()

    def _run(self, program, *arguments):
        done = subprocess.run([binaries() / program, *arguments], capture_output=True, timeout=120, **self._account)
        assert done.returncode == 0, done.stderr.decode()

    def start(self):
        settings = [f"--{name}={value}" for name, value in {**_SETTINGS, "port": self.port}.items()]
        with (self.folder / "log").open("a") as log:
            call = [binaries() / "postgres", "-Ddata", *settings]
            self._process = subprocess.Popen(call, stdout=log, stderr=log, **self._account)
        ready = [binaries() / "pg_isready", "-q", "-d", self.url]
        deadline = time.monotonic() + 60
        while subprocess.run(ready).returncode:
            assert self._process.poll() is None and time.monotonic() < deadline, (self.folder / "log").read_text()
            time.sleep(0.05)

    def stop(self):
        """At once, as a crash would."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(60)

    def renumber(self, transaction):
        """Restarts with this as the number of the next transaction, which must be a multiple of 2**20."""
        self._process.send_signal(signal.SIGINT)
        self._process.wait(60)
        epoch, low = divmod(transaction, 2**32)
        self._run("pg_resetwal", "-Ddata", f"-e{epoch}", f"-x{low}", f"-u{low}")
        self.start()

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)


@functools.cache
def shared_server():
    """One for the process, however many modules import the fixture. It is removed when the process exits."""
    missing = pytest.fail if os.environ.get("CI") else pytest.skip
    if not binaries():
        missing("PostgreSQL is not installed: apt-get install postgresql")
    try:
        import adbc_driver_postgresql  # noqa: F401
    except ImportError:
        missing('the driver for PostgreSQL is not installed: pip install ".[postgres]"')
    return Server()


@pytest.fixture(scope="session")
def postgres_url():
    """A superuser's URL, with the password in it."""
    return shared_server().url
