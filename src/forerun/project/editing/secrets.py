"""Telling which settings may hold a secret, so that they are neither shown nor exported."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import msgspec

from forerun.project.config import SECRET, Settings

T = TypeVar("T")
_KEY = re.compile(
    r"(?i)pass[wp]|pwd|secret|token(?!s|i[sz])|credential|(api|access|private|account|\.)[_-]?key|authori[sz]|auth$"
)
_VARIABLES = re.compile(r"(\$\{\w+\}|\$\w+)*")
_SQL = ("holds", "deleted", "initial", "order_by")
"""Settings in which `token = 1` is a condition."""
_IN_URL = re.compile(r"://[^\s:/@]*:(?![${%])(?P<secret>[^\s@/]+)@")
_ASSIGNED = re.compile(
    r"""(?i)(passw(or)?d|secret|token|api_?key)["']?\]?\s*(: str )?[=:]\s*["'](?P<secret>[^"'\n]+)["']"""
)


def is_secret(key: str, value: object) -> bool:
    """`${NAME}` only names a secret."""
    if isinstance(value, Mapping):
        return any(is_secret(f"{key}.{name}" if _KEY.search(key) else name, item) for name, item in value.items())
    if isinstance(value, list):
        return any(is_secret(key, item) for item in value)
    if isinstance(value, str):
        return not _VARIABLES.fullmatch(value) and bool(
            _KEY.search(key) or (_IN_URL if key in _SQL else SECRET).search(value)
        )
    return "passw" in key.lower() and not isinstance(value, bool)


def _values(key: str, value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _values(f"{key}.{name}" if _KEY.search(key) else name, item)
    elif isinstance(value, list):
        for item in value:
            yield from _values(key, item)
    elif value is not None and is_secret(key, value):
        yield str(value)


def masked(report: T, settings: Settings) -> T:
    """With stars for each secret among the params, and the steps' `args` and `meta`, wherever its text stands."""
    tables = [settings.params, *(each.params for each in settings.workflows.values())]
    tables += [table for step in settings.steps.values() for table in (step.args, step.meta)]
    values = set(_values("", tables))
    if not (spellings := {each for value in values for each in (value, value.replace("'", "''"), repr(value)[1:-1])}):
        return report
    spellings |= {f"{each[:length]}…" for each in spellings for length in range(1, len(each))}  # as plans cut it
    longest_first = map(re.escape, sorted(spellings, key=len, reverse=True))
    secret = re.compile(rf"(?<!\w)({'|'.join(longest_first)})(?!\w)")

    def mask(value: Any) -> Any:
        if isinstance(value, msgspec.Struct):
            return msgspec.structs.replace(value, **mask(msgspec.structs.asdict(value)))
        if isinstance(value, dict):
            return {
                key: "***" if str(item) in values and is_secret(key, item) else mask(item)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return type(value)(map(mask, value))
        return secret.sub("***", value) if isinstance(value, str) else value

    result: T = mask(report)
    return result


def line_with_password(code: str, is_python: bool = False) -> int:
    """A line of `code` that spells out a URL with a password, or in Python a word for a name such as `token`, or 0."""
    assigned = (each for each in _ASSIGNED.finditer(code * is_python) if re.fullmatch(r"[^\s<\[]{6,}", each["secret"]))
    found = _IN_URL.search(code) or next(assigned, None)
    return code.count("\n", 0, found.start()) + 1 if found else 0


def starred(code: str, is_python: bool = False) -> str:
    """Without the passwords in its URLs, nor in Python the text that a name such as `token` is given."""

    def star(found: re.Match[str]) -> str:
        start, stop = (at - found.start() for at in found.span("secret"))
        return found[0][:start] + "*" * (stop - start) + found[0][stop:]

    return _IN_URL.sub(star, _ASSIGNED.sub(star, code) if is_python else code)
