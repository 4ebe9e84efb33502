from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pytest

from forerun.api.session import using
from forerun.engines.arrays import engine
from forerun.run.lifting import Lifter
from forerun.run.options import Options
from forerun.run.python import scripting


@pytest.fixture
def script(monkeypatch):
    """Starts a script with some options of a run. The list that it gives grows with each fallback."""
    fallbacks, as_text = [], Lifter.as_text
    monkeypatch.setattr(Lifter, "as_text", lambda self: fallbacks.append(self) or as_text(self))

    def start(chunk_rows=engine.CHUNK_ROWS, **options):
        monkeypatch.setattr(engine, "CHUNK_ROWS", chunk_rows)
        monkeypatch.setattr(scripting, "Options", partial(Options, **options))
        monkeypatch.setattr(scripting, "atexit", SimpleNamespace(register=stack.callback))
        stack.enter_context(using(scripting.ScriptSession(0)))
        return fallbacks

    with ExitStack() as stack:
        yield start
