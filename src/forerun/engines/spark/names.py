"""The only way that a user's names enter the statements that manage tables on Spark."""

from __future__ import annotations

import re

from forerun.engines.protocol import QueryFailed

_PART = re.compile(r'`(?:[^`]|``)+`|"(?:[^"]|"")+"|[^.`"]+')


def quoted(*parts: str) -> str:
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def split(table: str, engine: str) -> list[str]:
    """The parts of `catalog.schema.table`. Each may stand in backticks or double quotes."""
    parts = _PART.findall(table)
    if not parts or ".".join(parts) != table:
        raise QueryFailed(f'engine "{engine}": {table!r} is not the name of a table', hint="write schema.table")
    return [part[1:-1].replace(part[0] * 2, part[0]) if part[0] in '`"' else part for part in parts]
