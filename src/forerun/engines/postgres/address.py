"""A connection string, and keeping its password out of sight."""

from __future__ import annotations

import re
from urllib.parse import unquote

_HOST = r"(?:\[[^\]@/]*\]|[^\[:@/?,]*)(?::\d*)?"
_URL = re.compile(
    rf"(?P<start>postgres(?:ql)?://(?:[^:@/]*(?::(?P<password>[^@/]*))?@)?{_HOST}(?:,{_HOST})*(?:/[^?@]*)?)"
    r"(?:\?(?P<options>(?:\w+=[^&=]*(?:&|$))*))?"
)
_BAD_ESCAPE = re.compile(r"%(?![0-9a-fA-F]{2})|%00|\s")
_KEYWORD = re.compile(r"(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|(?!')((?:[^\s\\]|\\.)*+))\s*")
_UNKNOWN_OPTION = re.compile(r'(invalid (?:connection option|URI query parameter)):? ".*"')
_SHORT_PASSWORD = 6
# The user's own come later, and so prevail. The keepalives notice a vanished server within two minutes.
_DEFAULTS = (
    "connect_timeout=10",
    "fallback_application_name=forerun",
    "keepalives_idle=60",
    "keepalives_interval=10",
    "keepalives_count=6",
)


class Address:
    """A URL, or libpq's keywords. One that libpq could misread is refused, since its complaint would quote it."""

    def __init__(self, url: str) -> None:
        url = url.strip()
        if "\0" in url:
            raise ValueError
        if (match := _URL.fullmatch(url)) and not _BAD_ESCAPE.search(url):
            options = list(filter(None, (match["options"] or "").split("&")))
            self.secret = f"{match['start']}?{'&'.join([*_DEFAULTS, *options])}"
            written = [match["password"], *(o.partition("=")[2] for o in options if re.match(r"\w*password=", o))]
            passwords = [form for text in written if text for form in (text, unquote(text))]
        elif url and not _KEYWORD.sub("", url):
            self.secret = " ".join([*_DEFAULTS, url])
            written = [quoted or bare for key, quoted, bare in _KEYWORD.findall(url) if key.endswith("password")]
            passwords = [form for text in written if text for form in (text, re.sub(r"\\(.)", r"\1", text))]
        else:
            raise ValueError
        self._passwords = sorted(passwords, key=len, reverse=True)

    def hide(self, text: str) -> str:
        """`text` without the password, which may be the name of the user or the database as well."""
        for password in self._passwords:
            pattern = re.escape(password)
            text = re.sub(rf"(?<!\w){pattern}(?!\w)" if len(password) < _SHORT_PASSWORD else pattern, "***", text)
        # What follows an unescaped & or space in a password is taken for an option.
        return _UNKNOWN_OPTION.sub(r"\1", text)
