"""A database of its own for a test of the PostgreSQL engine. Import the fixture `shop` into a test module."""

import os
import subprocess
import time

import pytest
from postgres_server import binaries, psql, shared_server

from forerun.engines.duckdb import connect
from forerun.engines.postgres.engine import PostgresEngine


class Shop:
    def __init__(self, server):
        self.name = f"shop_{os.urandom(4).hex()}"
        psql(server.url, f"CREATE DATABASE {self.name}")
        self.server, self.url = server, f"{server.url.rpartition('/')[0]}/{self.name}"
        self.duck = connect()
        self.duck.execute("SET TimeZone = 'Europe/Rome'; SET threads = 2")
        self._engines, self._clients = [], []

    def sql(self, script):
        return psql(self.url, script)

    def engine(self, url=None):
        self._engines.append(PostgresEngine("shop", url or self.url, "Europe/Rome"))
        return self._engines[-1]

    def account(self, grants=""):
        """The URL of a new user. In `grants`, {0} stands for its name."""
        user = f"user_{os.urandom(4).hex()}"
        self.sql(f"CREATE USER {user} PASSWORD 'of-a-guest'; {grants.format(user)}")
        return f"postgresql://{user}:of-a-guest@{self.url.partition('@')[2]}"

    def begin(self, script):
        """Another program, in the middle of a transaction. Calling the result sends more, and gives a line back."""
        call = [binaries() / "psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-d", self.url]
        client = subprocess.Popen(call, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._clients.append(client)

        def more(script, answer="1"):
            print(f"{script}; SELECT {answer};", file=client.stdin, flush=True)
            line = client.stdout.readline()
            assert line
            return line.strip()

        more(f"BEGIN ISOLATION LEVEL REPEATABLE READ; {script}")
        return more

    def await_backends(self, condition, count):
        """Waits until so many of forerun's connections to this database meet the condition."""
        own = f"datname = '{self.name}' AND application_name = 'forerun' AND backend_type = 'client backend'"
        deadline = time.monotonic() + 20
        while self.sql(f"SELECT count(*) FROM pg_stat_activity WHERE {own} AND {condition}") != [str(count)]:
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def fetch(self, engine, select, types, columns="*"):
        with engine.fetch(select, types, self.duck) as rows:
            assert [row[1] for row in self.duck.execute(f"DESCRIBE {rows}").fetchall()] == list(types)
            return self.duck.execute(f"SELECT {columns} FROM ({rows})").fetchall()

    def read(self, engine, table, columns="*", declared=None):
        remote = engine.describe(table, declared)
        return self.fetch(engine, f"SELECT * FROM {remote.relation} t", [type for _, type in remote.schema], columns)

    def close(self):
        for client in self._clients:
            client.communicate(timeout=20)
        for engine in self._engines:
            engine.close()
        self.duck.close()


@pytest.fixture
def shop():
    made = Shop(shared_server())
    yield made
    made.close()
    psql(made.server.url, f"DROP DATABASE {made.name} WITH (FORCE)")
