import os
import subprocess
import sys

import pytest

from forerun.errors import ProjectError
from forerun.project.sources.listing import discover, list_files, match_files, version


def make(root, *names, text="a\n1\n"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def names(root, files):
    return [os.path.relpath(file.path, root) for file in files]


def test_each_entry_of_data_is_a_source(tmp_path):
    assert discover(tmp_path) == []
    make(tmp_path / "data", "a.CSV.gz", "a.json", "b.c/x.csv", "README.md", ".DS_Store", "~$c.xlsx")
    assert discover(tmp_path) == [("a", "data/a.CSV.gz"), ("a", "data/a.json"), ("b.c", "data/b.c")]


@pytest.mark.parametrize("path", ["in", "in/**", "in/**/*"])
def test_hidden_temporary_and_note_files_are_skipped(tmp_path, path):
    make(tmp_path / "in", "b.csv", "_k=1/a.csv", "_SUCCESS", "_temporary/c.csv", "d.csv.part", "e.csv~", "README")
    assert names(tmp_path, list_files(tmp_path, "t", path)) == ["in/_k=1/a.csv", "in/b.csv"]


def test_a_path_that_exists_is_not_a_glob(tmp_path):
    root = tmp_path / "p[1]"
    make(root, "a[1].csv", "a1.csv", "_b.csv")
    assert names(root, list_files(root, "t", "a[1].csv")) == ["a[1].csv"]
    assert names(root, list_files(root, "t", "a[0-9].csv")) == ["a1.csv"]
    assert names(root, list_files(root, "t", "_b.csv")) == ["_b.csv"]


@pytest.mark.parametrize(
    ("path", "says"),
    [
        ("gone", "does not exist"),
        ("in/*.tsv", "no data files"),
        ("notes", "no data files"),
        ("in", "in/old.xls"),
        ("empty.csv", "0 bytes"),
        ("delta", "Delta table"),
    ],
)
def test_files_that_cannot_be_a_source_are_refused(tmp_path, path, says):
    make(tmp_path, "in/a.csv", "in/old.xls", "notes/README.md", "delta/a.parquet", "delta/_delta_log/0.json")
    make(tmp_path, "empty.csv", text="")
    with pytest.raises(ProjectError, match=says):
        list_files(tmp_path, "t", path)


def test_a_link_to_a_parent_folder_is_followed_once_and_a_broken_one_is_an_error(tmp_path):
    make(tmp_path, "in/a.csv")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    assert names(tmp_path, list_files(tmp_path, "t", "in")) == ["in/a.csv"]
    (tmp_path / "in/b.csv").symlink_to(tmp_path / "gone.csv")
    with pytest.raises(ProjectError, match=r"in/b\.csv"):
        list_files(tmp_path, "t", "in")


def test_matching_takes_any_file_or_none(tmp_path):
    make(tmp_path, "lib/__init__.py", "lib/rates.bin", "lib/__pycache__/x.pyc")
    assert names(tmp_path, match_files(tmp_path, "lib")) == ["lib/__init__.py", "lib/rates.bin"]
    assert match_files(tmp_path, "gone/*.json") == ()


def test_touching_a_small_file_is_no_change(tmp_path):
    make(tmp_path, "a.csv")
    before = version(list_files(tmp_path, "t", "a.csv"))
    os.utime(tmp_path / "a.csv", (1, 1))
    assert version(list_files(tmp_path, "t", "a.csv")) == before


@pytest.mark.parametrize("size", [10, 3 << 20])
def test_an_immediate_rewrite_of_the_same_size_and_mtime_is_a_change(tmp_path, size):
    versions = set()
    for letter in "abcde":
        make(tmp_path, "a.csv", text=letter * size)
        os.utime(tmp_path / "a.csv", (1, 1))
        versions.add(version(list_files(tmp_path, "t", "a.csv")))
    assert len(versions) == 5


def test_listing_does_not_import_duckdb():
    code = "import sys, forerun.project.sources.listing; sys.exit('duckdb' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
