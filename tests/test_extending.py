"""What docs/architecture.md adds to forerun works as that page says."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture
def python(tmp_path):
    """Runs in a folder that holds the page's files."""
    for path, text in re.findall(r"(?ms)^`(\S+)`:\n+```\w*\n(.*?)^```$", (ROOT / "docs/architecture.md").read_text()):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)

    def call(*arguments, first):
        variables = os.environ | {"PYTHONPATH": os.pathsep.join([first, str(ROOT / "src"), str(ROOT / "tests")])}
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return call


@pytest.mark.slow
def test_a_rule_is_one_new_file(python, tmp_path):
    shutil.copytree(ROOT / "src/forerun", tmp_path / "src/forerun", dirs_exist_ok=True)
    shutil.copy(ROOT / "tests/optimize/test_rule_fixtures.py", tmp_path / "tests/optimize")
    assert "2 passed" in python("-m", "pytest", "tests", "-k", "limits", first="src")


@pytest.mark.slow
def test_a_package_adds_an_operator_an_engine_and_a_kind_of_source(python, tmp_path):
    python("-m", "pip", "install", "--no-index", "--no-build-isolation", "--target", "site", "./acme", first=".")
    with sqlite3.connect(tmp_path / "shop/numbers.db") as database:
        database.executescript("CREATE TABLE numbers (n, unused); INSERT INTO numbers VALUES (2, 0), (3, 0), (9, 0)")
    assert '"fallbacks":[]' in python("-m", "forerun", "run", "shop", "--json", first=str(tmp_path / "site"))
    with duckdb.connect(tmp_path / "shop/warehouse.duckdb") as warehouse:
        assert warehouse.sql("FROM top").fetchall() == [(3, 9)]
