"""One line out of what Spark reports, with no secret in it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

_SECRET = re.compile(r"(?i)secret|passw|token|credential|authoriz|[._-]key|keytab|\bsas\b")
_INSIDE = re.compile(r"(?i)://[^/@:]*:([^/]+)@|(?:passw|token|secret)\w*=([^;&\s]+)")
_CLASS = re.compile(r"\(?\b(?:[a-z]\w*\.)+[A-Z][\w$]*(?:Exception|Error)\b[:)]? ?")
_NOISE = re.compile(r"^.*most recent failure: Lost task .*?executor \w+\): |^Exception in thread \S+ |\s*SQLSTATE.*")
_LONGEST = 400


def secrets(url: str, options: Mapping[str, str]) -> list[str]:
    """Any parameter of a Spark Connect URL can be a header that grants access."""
    found = [value for key, value in options.items() if _SECRET.search(key)]
    found += [value for text in (url, *options.values()) for match in _INSIDE.findall(text) for value in match]
    for parameter in url.split(";")[1:]:
        key, equals, value = parameter.partition("=")
        if key != "use_ssl" and not key.startswith("grpc_"):
            found.append(value if equals else key)
    return sorted({form for value in found for form in (value, unquote(value)) if form}, key=len, reverse=True)


def cause(report: str, hidden: Iterable[str]) -> str:
    """What went wrong, without the stack trace, the plan or the retries that led up to it."""
    for secret in hidden:
        report = report.replace(secret, "***")
    if "XSDB6" in report:
        return "another process has its catalog open"
    lines = [line for line in map(str.strip, report.splitlines()) if line] or ["no cause was given"]
    if details := re.search(r'details = "(.*)"', report):
        lines = ["lost the connection: " * ("UNAVAILABLE" in report) + details[1]]
    elif lines[0].startswith("An error occurred while calling") and lines[1:]:
        lines = [lines[1].removeprefix(": ")]
    line = _CLASS.sub("", _NOISE.sub("", lines[0])).strip() or lines[0]
    if "Exception thrown in awaitResult" in line or "[FAILED_READ_FILE.NO_HINT]" in line:
        line += "".join(f" {_CLASS.sub('', root)}" for root in re.findall("Caused by: (.*)", report)[-1:])
    return line if len(line) <= _LONGEST else line[:_LONGEST] + "…"
