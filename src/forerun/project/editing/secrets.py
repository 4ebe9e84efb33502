"""Telling which settings may hold a secret, so that they are neither shown nor exported."""

from __future__ import annotations

import re
from collections.abc import Mapping

from forerun.project.config import SECRET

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


def line_with_password(code: str) -> int:
    """The first line of `code` that spells out a URL with a password, or 0."""
    found = _IN_URL.search(code)
    return code.count("\n", 0, found.start()) + 1 if found else 0


def starred(code: str, is_python: bool = False) -> str:
    """Without the passwords in its URLs, nor in Python the text that a name such as `token` is given."""

    def star(found: re.Match[str]) -> str:
        start, stop = (at - found.start() for at in found.span("secret"))
        return found[0][:start] + "*" * (stop - start) + found[0][stop:]

    return _IN_URL.sub(star, _ASSIGNED.sub(star, code) if is_python else code)
