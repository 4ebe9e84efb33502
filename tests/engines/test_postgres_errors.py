"""A failure names the engine and the cause, and never the password."""

import signal
import socket
import subprocess
import sys
import time
from urllib.parse import quote

import pytest
from postgres_server import PASSWORD
from postgres_shop import shop as shop

from forerun.engines.postgres.address import Address
from forerun.engines.protocol import EngineError

pytestmark = pytest.mark.server


def refusal(shop, url, table="t"):
    """All that the error and its chain can show."""
    engine = shop.engine(url)
    with pytest.raises(EngineError, match='engine "shop"') as caught:
        engine.describe(table)
    texts, error = [repr(engine), repr(vars(engine))], caught.value
    while error:
        texts += [str(error), repr(error)]
        error = error.__cause__ or error.__context__
    return "\n".join(texts)


def test_a_server_that_is_down_or_silent(shop):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        url = f"postgresql://forerun:{PASSWORD}@127.0.0.1:{port.getsockname()[1]}/shop"
        assert "refused" in (text := refusal(shop, url)) and "is running" in text and PASSWORD not in text
        port.listen()
        started = time.monotonic()
        assert "timeout expired" in refusal(shop, f"{url}?connect_timeout=2")
        assert time.monotonic() - started < 4


def test_a_wrong_password_database_or_privilege(shop):
    shop.sql("CREATE TABLE t (n int); CREATE SCHEMA closed; CREATE TABLE closed.t (n int)")
    assert "password authentication failed" in refusal(shop, shop.url.replace(PASSWORD, "wrong"))
    assert f'database "{shop.name}x" does not exist' in refusal(shop, f"{shop.url}x")
    assert "permission denied for table t" in refusal(shop, guest := shop.account())
    assert "permission denied for schema closed" in refusal(shop, guest, "closed.t")


def test_no_form_of_a_password_is_shown(shop):
    place, keywords = f"127.0.0.1:{shop.server.port}", f"host=127.0.0.1 port={shop.server.port} dbname=postgres"
    for url in [
        f"postgresql://forerun:hush%zzmum@{place}/postgres",
        f"postgresql://forerun:hush mum@{place}/postgres",
        f"postgresql://hush%40mum:hush%40mum@{place}/postgres",
        f"postgresql://forerun@{place}/postgres?password=hush&mum",
        f"postgresql://forerun@{place}/postgres?password=hush&mum=1",
        f"postgresql://forerun@{place}/postgres?password=hush=mum",
        f"postgresq://forerun:hushmum@{place}/postgres",
        f"{keywords} user=forerun password=hush mum",
        f"{keywords} user=forerun password=hush mum=1",
        f"{keywords} user=forerun password='hush mum",
        f"{keywords} user='hush\\'mum' password = 'hush\\'mum'",
    ]:
        text = refusal(shop, url)
        assert "hush" not in text and "mum" not in text, text


@pytest.mark.parametrize("url", ["", "postgresql://u:hush@mum@127.0.0.1/d", "postgresql://u:hush/mum@127.0.0.1/d"])
def test_a_url_that_would_name_another_host_is_refused_unread(url):
    with pytest.raises(ValueError, match=r"^$"):
        Address(url)


def test_an_odd_password_works_in_both_forms(shop):
    password, user = "p@ /%&=?'ü", f"{shop.name}_user"
    shop.sql(f"CREATE USER {user} PASSWORD $${password}$$")
    escaped = password.replace("'", "\\'")
    for url in [
        f"postgres://{user}:{quote(password, safe='')}@127.0.0.1:{shop.server.port}/{shop.name}?sslmode=disable",
        f"host=127.0.0.1 port={shop.server.port} dbname={shop.name} user={user} password='{escaped}'",
    ]:
        assert shop.fetch(shop.engine(url), "SELECT current_user", ["VARCHAR"]) == [(user,)]


def test_a_lost_connection_is_not_replaced_by_one_with_another_snapshot(shop):
    engine = shop.engine()
    dying = (
        "SELECT CASE n WHEN 300000 THEN pg_terminate_backend(pg_backend_pid()) END FROM generate_series(1, 400000) n"
    )
    for select in (dying, "SELECT true"):
        with pytest.raises(EngineError, match=r'lost the connection to engine "shop": .*(terminating|closed)'):
            shop.fetch(engine, select, ["BOOLEAN"])


def test_a_missing_driver_gives_the_install_command(shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_postgresql", None)
    assert 'pip install ".[postgres]"' in refusal(shop, shop.url)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_statement_or_table(shop, stop):
    script = """if True:
        import duckdb, signal
        from forerun.engines.postgres.engine import PostgresEngine
        signal.signal(signal.SIGINT, signal.default_int_handler)
        engine = PostgresEngine("shop", input(), "UTC")
        engine.stage("mart.t", (("n", "BIGINT"),), "FROM range(9)", duckdb.connect())
        engine.keep("SELECT 1 FROM pg_sleep(60)", ["INTEGER"])"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdin.write(f"{shop.url}\n".encode())
        run.stdin.flush()
        shop.await_backends("wait_event = 'PgSleep'", 1)
        run.send_signal(stop)
        assert (b"KeyboardInterrupt" in run.communicate(timeout=20)[1]) == (stop == signal.SIGINT)
    shop.await_backends("true", 0)
    assert shop.sql("SELECT relname FROM pg_class WHERE oid >= 16384; SELECT to_regnamespace('mart')") == [""]
