"""How much the tests try. FORERUN_LONG=1 asks for the long form, and FORERUN_SEEDS=from:to for other seeds."""

import os

import pytest

LONG = bool(os.getenv("FORERUN_LONG"))
only_long = pytest.mark.skipif(not LONG, reason="FORERUN_LONG=1 runs it")


def seeds(*usual, long=12):
    """`long` is how many the long form tries."""
    if chosen := os.getenv("FORERUN_SEEDS"):
        return range(*map(int, chosen.split(":")))
    return range(long) if LONG else usual
