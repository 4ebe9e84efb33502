"""The last good result survives other programs, damage, a full disk, and a run that is stopped."""

import os
import resource
import signal
import subprocess
import sys
import threading
import time

import duckdb
import pytest

ENDLESS = "select max(hash(i + (select max(n) from quick))) from range(1000000000000) t(i)"
HOLDER = "import duckdb, sys; c = duckdb.connect(sys.argv[1], read_only=True); print(flush=True); input()"


@pytest.fixture
def built(folder):
    folder.steps(quick="select 1 as n").toml("steps.quick.to = 'out/quick.csv'").run()
    return folder.steps(quick="select 2 as n")


def assert_last_good_result(folder):
    assert folder.rows("quick") == [(1,)]
    assert (folder.root / "out/quick.csv").read_text() == "n\n1\n"


@pytest.fixture
def running(built):
    """A run that has built one output aside and will never finish the next."""
    with built.steps(endless=ENDLESS).toml("threads = 1\nsteps.quick.to = 'out/quick.csv'").process("run") as process:
        try:
            assert process.stderr.readline().startswith("built ")
            yield process
        finally:
            process.kill()


def test_during_a_run_a_second_is_refused_and_status_and_query_work(built, running):
    assert f"another run of this project is going on (process {running.pid})" in built.refusal(status=1)
    assert [(o["name"], o["reason"]) for o in built.json("status")["outputs"]] == [
        ("quick", "step quick changed"),
        ("endless", "never built"),
    ]
    assert built.json("query", "--sql", "from quick")["rows"] == [[2]]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_the_last_good_result_and_the_next_sweeps_up(built, running, number):
    spilled = built.write(f".forerun/spill/run-{running.pid}-0/block", "")
    running.send_signal(number)
    errors = running.communicate(timeout=60)[1]
    if number != signal.SIGKILL:
        assert (running.returncode, "interrupted" in errors, "Traceback" in errors) == (130, True, False)
    assert_last_good_result(built)
    (built.root / "steps/endless.sql").unlink()
    assert built.steps(quick="select 1 as n").run() == {}
    assert (built.tables(), os.listdir(built.root / "out"), spilled.exists()) == ({"main.quick"}, ["quick.csv"], False)


def test_outputs_move_together_wherever_a_kill_lands(folder):
    names = [f"copy{number}" for number in range(6)]
    folder.steps(**dict.fromkeys(names, "select $n as n")).toml("params.n = 0\nsteps.copy0.to = 'n.csv'").run()
    for n, delay in enumerate([0, 0.003, 0.01, 0.03], 1):
        with folder.process("run", "--param", f"n={n}") as process:
            for _ in names:
                process.stderr.readline()
            time.sleep(delay)
            process.kill()
        assert folder.sql(" UNION ".join(f"FROM {name}" for name in names)) in ([(n - 1,)], [(n,)])
        folder.run(params={"n": n})
        assert (folder.root / "n.csv").read_text() == f"n\n{n}\n"
        assert folder.tables() == {f"main.{name}" for name in names}


def test_a_run_waits_for_a_reader_and_then_names_it(built, monkeypatch):
    monkeypatch.setattr("forerun.run.context.PATIENCE_SECONDS", 1.5)
    call = [sys.executable, "-c", HOLDER, built.warehouse]
    with subprocess.Popen(call, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        message = built.refusal(status=1)
        assert "the warehouse is held open by" in message
        assert f"PID {reader.pid}" in message
        threading.Timer(0.3, reader.communicate, [b"\n"]).start()
        assert built.run() == {"quick": "step quick changed"}


def test_a_connection_in_the_same_process_is_named_and_keeps_its_lock(built):
    with duckdb.connect(built.warehouse) as connection:
        assert "held open by another connection in this process" in built.refusal(command="verify", status=1)
        assert connection.execute("FROM quick").fetchall() == [(1,)]
        other = subprocess.run([sys.executable, "-c", HOLDER, built.warehouse], input=b"\n", capture_output=True)
        assert b"Conflicting lock" in other.stderr
    assert_last_good_result(built)


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"no database", lambda data: data[:5000], lambda data: data[:12288] + b"\x01" * len(data[12288:])],
)
def test_a_damaged_warehouse_is_reported_and_left_alone(built, damage):
    built.warehouse.write_bytes(damaged := damage(built.warehouse.read_bytes()))
    for command in ("run", "status", "verify"):
        assert "move it away" in built.refusal(command=command, status=1)
    assert built.warehouse.read_bytes() == damaged


def test_a_ledger_of_a_later_format_is_refused(built):
    built.sql("UPDATE _forerun.ledger SET format = 2")
    assert "written by a later forerun" in built.refusal(status=1)


def test_a_full_disk_leaves_the_last_good_result(built):
    def limit():
        size = built.warehouse.stat().st_size + 300_000
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    process = built.steps(large="select hash(i) from range(600000) t(i)").process("run", preexec_fn=limit)
    errors = process.communicate(timeout=60)[1]
    assert (process.returncode, "error: the disk is full" in errors, "Traceback" in errors) == (1, True, False)
    assert_last_good_result(built)
    assert built.run().keys() == {"quick", "large"}
