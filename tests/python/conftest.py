import sys
import textwrap
from types import ModuleType

import pytest

HEAD = (
    "import forerun as fr, pandas as pd, polars as pl, pyarrow as pa, pyarrow.compute as pc; from tally import seen\n"
)


@pytest.fixture
def seen(monkeypatch):
    """A list that the project's code appends to, to show what it was called with."""
    monkeypatch.setitem(sys.modules, "tally", tally := ModuleType("tally"))
    tally.seen = []
    return tally.seen


@pytest.fixture
def code(folder, seen):
    """Writes steps/code.py, whose first line holds the usual imports."""

    def write(text):
        folder.write("steps/code.py", HEAD + textwrap.dedent(text).lstrip("\n"))
        return folder

    return write
