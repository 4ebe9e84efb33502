"""One query that counts the failures of several data tests."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from forerun.project.dbt.records import Node

_OF_SINGLE_ROWS = re.compile(r'(?is)\s*select\s+(\*|1|\w+|"[^"]+")\s+from\s+((?:"[^"]+"\.){2}"[^"]+")\s+where\s(.*)')
_MORE_THAN_A_CONDITION = re.compile(
    r"(?i)--|/\*|;|\b(select|from|columns|group|having|window|qualify|order|limit|offset|fetch|using"
    r"|union|except|intersect)\b"
)


def _numbers(at: int, test: Node, count: str) -> str:
    _, warn_if, error_if = test.thresholds
    return f"{at}, {count}, ({count} {warn_if})::BIGINT, ({count} {error_if})::BIGINT"


def _passes(tests: Sequence[tuple[Node, str]]) -> Iterator[tuple[list[str], str]]:
    """Tests of single rows, such as not_null, share a scan of their relation."""
    scans: dict[str, list[str]] = {}
    for at, (test, code) in enumerate(tests):
        found = _OF_SINGLE_ROWS.fullmatch(code)
        if found and found[1] in ("*", "1", *found[3].split()) and not _MORE_THAN_A_CONDITION.search(found[3]):
            scans.setdefault(found[2], []).append(_numbers(at, test, f"count(*) FILTER (WHERE {found[3].strip()})"))
        else:
            yield [_numbers(at, test, "count(*)")], f"(\n{code}\n) AS dbt_internal_test"
    yield from ((numbers, relation) for relation, numbers in scans.items())


def query_of(tests: Sequence[tuple[Node, str]]) -> str:
    """Its rows are lists, which `counts_of` reads."""
    selects = (f"SELECT [{', '.join(numbers)}] AS numbers FROM {rows}" for numbers, rows in _passes(tests))
    return "\nUNION ALL ".join(selects) + "\nORDER BY numbers"


def counts_of(rows: Sequence[tuple[list[int | None]]]) -> list[int]:
    """Three for each test, in their order: its failures, and whether those meet warn_if and error_if."""
    tests = sorted(numbers[at : at + 4] for (numbers,) in rows for at in range(0, len(numbers), 4))
    return [number or 0 for _, *numbers in tests for number in numbers]
