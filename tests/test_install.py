"""forerun as a user installs it. Its dependencies are borrowed from this environment, so nothing is downloaded."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import forerun as fr
from forerun.project.scaffold import create

ROOT = Path(__file__).parents[1]
HEAVY = {"duckdb", "numpy", "pandas", "pyarrow"}


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def wheel(folder):
    """Built from the source distribution, so that both are known to be whole."""
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the files as they stand, committed or not, less those that git ignores."""
    shutil.copytree(ROOT / "src", folder / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    # Under a git hook, variables would point these commands at the real repository.
    environment = {"PATH": os.environ["PATH"]}
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "test"]):
        call("git", *arguments, cwd=folder, env=environment)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_forerun_makes_and_runs_a_project(package, tmp_path):
    site = tmp_path / "site"
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--target", site]
    call(sys.executable, "-m", "pip", "install", *options, package(tmp_path / "package"))
    outside = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    assert call(sys.executable, "-c", "import forerun; print(forerun.__file__)", **outside).stdout.startswith(str(site))
    scripts_and_styles = [path for path in (ROOT / "src").rglob("*") if path.suffix in (".js", ".css")]
    assert scripts_and_styles
    assert all((site / path.relative_to(ROOT / "src")).exists() for path in scripts_and_styles)
    call(site / "bin/forerun", "init", "shop", **outside)
    report = json.loads(call(site / "bin/forerun", "run", "shop", "--json", **outside).stdout)
    assert [(output["name"], output["how"]) for output in report["outputs"]] == [("revenue", "full")]
    assert (tmp_path / "shop/out/revenue.csv").exists()


def packages_loaded(*arguments):
    lines = call(sys.executable, "-X", "importtime", *arguments).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "forerun" in loaded
    return loaded


def test_importing_forerun_loads_nothing_heavy():
    assert not HEAVY & packages_loaded("-c", "import forerun")


def test_a_run_with_nothing_to_do_loads_nothing_heavy(tmp_path):
    create(tmp_path)
    fr.Project(tmp_path).run()
    assert not HEAVY & packages_loaded("-m", "forerun", "run", tmp_path)
