"""A step's checks as SQL: the rows that go on, and the rows that fail. Each check sees what those before it leave."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from forerun.errors import Place
from forerun.plan.names import folded
from forerun.project.config import Check, Config
from forerun.sql import quoting

_REPEATED = quoting.name("forerun repeated")


class Outcome(NamedTuple):
    """What happens to the rows that one of the failing rows' last columns marks."""

    label: str
    on_fail: str
    check: Check


def _names(columns: str | Sequence[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns)


def label_of(check: Check) -> str:
    """It names a column of the failing rows, so it is never just the name of one of the step's."""
    if check.holds:
        condition = " ".join(check.holds.split())
        return f"holds({condition})" if re.fullmatch(r"\w+", condition) else condition
    kind, columns = ("unique", check.unique) if check.unique else ("not_null", check.not_null)
    return f"{kind}({', '.join(_names(columns))})"


def outcomes(checks: Sequence[Check]) -> list[Outcome]:
    """A mend that does not help fails."""
    found = []
    for check in checks:
        found.append(Outcome(label_of(check), check.on_fail, check))
        if check.on_fail == "mend":
            found.append(Outcome(f"{label_of(check)} after mending", "fail", check))
    return found


def changing_rows(checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if check.on_fail in ("drop", "mend")]


def place_of(config: Config, step: str, check: Check) -> Place | None:
    if check.holds:
        keys = ["holds", check.holds.strip().partition("\n")[0]]
    else:
        keys = ["unique", *_names(check.unique)[:1]] if check.unique else ["not_null", *_names(check.not_null)[:1]]
    return config.error("", "steps", step, "checks", *keys).place


def validate(config: Config, step: str, checks: Sequence[Check]) -> None:
    keys, labels = ("steps", step, "checks"), set[str]()
    for check in checks:
        if bool(check.not_null) + bool(check.unique) + bool(check.holds) != 1:
            raise config.error("a check is one of not_null, unique and holds", *keys)
        if bool(check.set) != (check.on_fail == "mend"):
            hint = 'write on_fail = "mend", set = { column = "SQL for its new value" }'
            raise config.error("set and mend go together", *keys, "set" if check.set else "mend", hint=hint)
        if folded(label := label_of(check)) in labels:
            raise config.error(f"the check {label} is there twice", *keys)
        labels.add(folded(label))


class _Layers:
    """A stack of CTEs that applies checks. A dropped row stays in it, marked, so that all take one pass."""

    def __init__(self, step: str, table: str) -> None:
        self._step = self._top = quoting.name(step)
        # To a subquery in a check, the step's own name means its rows before any check.
        self._ctes = [f"{self._step} AS (FROM {quoting.name(table)})"] if table != step else []
        self.flags: list[str] = []
        """The column that marks the rows of each outcome."""
        self.dropping: list[str] = []

    def add(self, columns: str, join: str = "") -> None:
        body = f"SELECT {columns} FROM {self._top} AS {self._step}{join}"
        self._top = quoting.name(f"forerun check {len(self._ctes)}")
        self._ctes.append(f"{self._top} AS ({body})")

    def apply(self, check: Check) -> None:
        flag = self._mark(check)
        if check.on_fail == "drop":
            self.dropping.append(flag)
        elif check.on_fail == "mend":
            values = {quoting.name(name): value for name, value in check.set.items()}
            mended = (
                f"CASE WHEN {flag} THEN cast_to_type(({value}\n), {column}) ELSE {column} END AS {column}"
                for column, value in values.items()
            )
            self.add(f"* REPLACE ({', '.join(mended)})")
            self._mark(check)

    def _mark(self, check: Check) -> str:
        """A NULL passes `holds` and `unique`, as it passes SQL's constraints."""
        columns, join, dropped = "*", "", " OR ".join(self.dropping)
        if check.unique:
            keys = ", ".join(map(quoting.name, _names(check.unique)))
            rows = self._top + f" WHERE NOT ({dropped})" * bool(dropped)
            repeated = f"SELECT {keys}, true AS {_REPEATED} FROM {rows} GROUP BY {keys} HAVING count(*) > 1"
            columns, join = f"* EXCLUDE ({_REPEATED})", f" LEFT JOIN ({repeated}) USING ({keys})"
            fails = f"{_REPEATED} IS NOT NULL"
        elif check.holds:
            fails = f"coalesce(NOT ({check.holds}\n), false)"
        else:
            fails = " OR ".join(f"{quoting.name(name)} IS NULL" for name in _names(check.not_null))
        if dropped:
            fails = f"CASE WHEN {dropped} THEN false ELSE {fails} END"
        self.flags.append(flag := quoting.name(f"forerun fails {len(self.flags)}"))
        self.add(f"{columns}, {fails} AS {flag}", join)
        return flag

    def select(self, columns: str, condition: str) -> str:
        return f"WITH {', '.join(self._ctes)}\nSELECT {columns} FROM {self._top} WHERE {condition}"


def _as(pairs: Iterable[tuple[str, str]]) -> str:
    return ", ".join(f"{value} AS {name}" for value, name in pairs)


def passing_rows(checks: Sequence[Check], step: str, table: str) -> str:
    """The rows of `table` that are not dropped, mended."""
    layers = _Layers(step, table)
    for check in changing_rows(checks):
        layers.apply(check)
    return layers.select(f"* EXCLUDE ({', '.join(layers.flags)})", f"NOT ({' OR '.join(layers.dropping) or 'false'})")


def failing_rows(checks: Sequence[Check], step: str, table: str) -> str:
    """The rows of `table` that fail any check, as they were before mending, with a column for each outcome."""
    layers = _Layers(step, table)
    mended = {folded(name): quoting.name(name) for check in checks for name in check.set}
    originals = {column: quoting.name(f"forerun original {at}") for at, column in enumerate(mended.values())}
    if originals:
        layers.add(f"*, {_as(originals.items())}")
    for check in checks:
        layers.apply(check)
    columns = f"* EXCLUDE ({', '.join([*layers.flags, *originals.values()])})"
    if originals:
        columns += f" REPLACE ({_as((original, column) for column, original in originals.items())})"
    labels = (quoting.name(outcome.label) for outcome in outcomes(checks))
    return layers.select(f"{columns}, {_as(zip(layers.flags, labels, strict=True))}", " OR ".join(layers.flags))
