"""Code as bytes, for a process that runs the same version of Python."""

from __future__ import annotations

import io
import marshal
from types import CodeType
from typing import Any

import cloudpickle


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def pickled(value: object) -> bytes:
    """cloudpickle alone drops the name of a function's file, by which its errors and its reads are placed."""
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()
