"""What only a process of its own can show."""

import signal
import subprocess
import sys
import time

import psutil
import pytest

SLOW = """
import functools, os, time, forerun as fr
PARENT = int(os.environ.setdefault("FORERUN_TEST_PARENT", str(os.getpid())))
@functools.cache
def factor():
    print("in a worker")
    open("seen", "w").close()
    time.sleep(float(os.environ.get("FORERUN_TEST_SLEEP", 0)))
    return int(open("fac" + "tor").read())
@fr.function
def away(n: int) -> int:
    sum(range(500))
    if os.getpid() != PARENT:
        return factor()
    time.sleep(0.0002)
    return 0
"""
ROWS = "select max(away(range)) from range(150_000)"


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


def imports(folder):
    call = [sys.executable, "-X", "importtime", "-m", "forerun", "run", folder.root]
    return {
        line.split()[-1]
        for line in subprocess.run(call, capture_output=True, text=True, check=True).stderr.splitlines()
    }


@pytest.mark.slow
def test_functions_import_no_pandas_and_a_run_with_nothing_to_do_no_engine(folder):
    folder.write("steps/code.py", "import forerun as fr, numpy\n@fr.function\ndef f(s: str) -> str: return s * 2")
    assert "pandas" not in imports(folder.steps(out="select f(region) from orders"))
    assert {"duckdb", "numpy", "pandas", "pyarrow"}.isdisjoint(imports(folder))


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "@fr.operator\ndef out(orders: pa.Table): spin()",
        "@fr.operator(columns={'a': int})\ndef out(orders: pa.Table): spin()",
        "@fr.function(cost=1)\ndef f(n: int) -> int: spin()",
        "@fr.function\ndef f(n: int) -> int: spin()",
    ],
)
def test_ctrl_c_stops_the_users_code(folder, code):
    spin = "def spin():\n    open('began', 'w').close()\n    while True: pass\n"
    folder.write("steps/code.py", f"import forerun as fr, pyarrow as pa\n{spin}{code}")
    if "def f(" in code:
        folder.steps(out="select f(id) from orders")
    with folder.process("run") as process:
        try:
            wait_for(folder.root / "began", process)
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=20)
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in errors, folder.tables()) == (130, False, set())


@pytest.mark.slow
def test_workers_share_the_calls_and_what_they_read_counts(folder):
    folder.toml("threads = 2").steps(out=ROWS).write("steps/code.py", SLOW)
    for factor in (3, 4):
        folder.write("factor", str(factor))
        printed, errors = folder.process("run", "--json").communicate()
        assert printed.startswith("{") and "Warning" not in errors
        assert folder.rows("out") == [(factor,)]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_its_run(folder, monkeypatch, number):
    monkeypatch.setenv("FORERUN_TEST_SLEEP", "60")
    folder.toml("threads = 2").steps(out=ROWS).write("steps/code.py", SLOW)
    with folder.process("run") as process:
        try:
            wait_for(folder.root / "seen", process)
            children = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(number)
            process.communicate(timeout=20)  # the workers hold its pipes
        finally:
            process.kill()
    _, alive = psutil.wait_procs(children, timeout=3)
    assert children and all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


@pytest.mark.slow
@pytest.mark.skipif(psutil.cpu_count() < 2, reason="needs two cores")
def test_a_script_needs_no_file_and_no_guard_to_use_workers(folder):
    folder.write("factor", "7")
    script = f"{SLOW}\nprint(fr.sql({ROWS!r}).to_list())"
    done = subprocess.run([sys.executable, "-c", script], cwd=folder.root, capture_output=True, text=True, timeout=60)
    assert ("[(7,)]" in done.stdout, done.stderr) == (True, "")
