"""The part of an operator's metadata tree that its signature does not tell."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

SEED = "of the random choices"
FEATURES = "columns of numbers or of fixed-size arrays"
TEXT = "the column of text"
INTO = "the name of the new column"


def described(
    algorithm: str,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    *,
    python: str = "",
    spark: str = "",
    **arguments: str,
) -> dict[str, Any]:
    """`python` is the package that does the part which SQL does not, and `spark` what does it there.

    The rest say what each thing holds.
    """
    return {
        "arguments": {name: {"description": words} for name, words in arguments.items()},
        "constraints": {"input": dict(inputs), "output": dict(outputs), "op_specification": {"algorithm": algorithm}},
        "implementations": {engine: way for engine, way in (("python", python), ("spark", spark)) if way},
    }
