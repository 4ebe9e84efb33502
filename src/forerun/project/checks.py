"""A step's checks as SQL: the rows that go on, and the rows that fail. Each check sees what those before it leave."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from forerun.project.config import Check, Config
from forerun.sql import quoting

UNMENDED = " after mending"
_DROPPED, _ORIGINAL, _REPEATED = (quoting.name(f"forerun {word}") for word in ("dropped", "row", "repeated"))


def _names(columns: str | Sequence[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns)


def label_of(check: Check) -> str:
    if check.holds is not None:
        return " ".join(check.holds.split())
    return (
        f"unique({', '.join(_names(check.unique))})"
        if check.unique
        else f"not_null({', '.join(_names(check.not_null))})"
    )


def outcomes(checks: Sequence[Check]) -> dict[str, str]:
    """What happens to the rows that each of the failing rows' last columns marks. A mend that does not help fails."""
    found = {}
    for check in checks:
        found[label_of(check)] = check.on_fail
        found |= {label_of(check) + UNMENDED: "fail"} if check.on_fail == "mend" else {}
    return found


def changes_rows(checks: Sequence[Check]) -> bool:
    return any(check.on_fail in ("drop", "mend") for check in checks)


def validate(config: Config, step: str, checks: Sequence[Check]) -> None:
    labels: set[str] = set()
    for check in checks:
        if bool(check.not_null) + bool(check.unique) + bool(check.holds) != 1:
            raise config.error("a check is one of not_null, unique and holds", "steps", step, "checks")
        if bool(check.set) != (check.on_fail == "mend"):
            hint = 'write on_fail = "mend", set = { column = "SQL for its new value" }'
            raise config.error(
                "set and mend go together", "steps", step, "checks", "set" if check.set else "mend", hint=hint
            )
        if (label := label_of(check)).lower() in labels:
            raise config.error(f"the check {label} is there twice", "steps", step, "checks")
        labels.add(label.lower())


def _flagged(check: Check, rows: str, flag: str) -> str:
    """A NULL passes `holds` and `unique`, as it passes SQL's constraints."""
    source, extra = rows, ""
    if check.unique:
        keys = ", ".join(map(quoting.name, _names(check.unique)))
        repeated = (
            f"SELECT {keys}, true AS {_REPEATED} FROM {rows} WHERE NOT {_DROPPED} GROUP BY ALL HAVING count(*) > 1"
        )
        source, extra, fails = f"{rows} LEFT JOIN ({repeated}) USING ({keys})", f" EXCLUDE ({_REPEATED})", _REPEATED
    elif check.holds:
        fails = f"NOT ({check.holds}\n)"
    else:
        fails = " OR ".join(f"{quoting.name(name)} IS NULL" for name in _names(check.not_null))
    return f"SELECT *{extra}, CASE WHEN {_DROPPED} THEN false ELSE coalesce({fails}, false) END AS {flag} FROM {source}"


def _layers(checks: Sequence[Check], table: str, keeps_originals: bool) -> Iterator[str]:
    """Each names the one before by a NUL, which no SQL of the user's holds."""
    original = f', "forerun checked" AS {_ORIGINAL}' * keeps_originals
    yield f'SELECT *, false AS {_DROPPED}{original} FROM {quoting.name(table)} AS "forerun checked"'
    for check in checks:
        yield _flagged(check, "\0", flag := quoting.name(label_of(check)))
        if check.on_fail == "drop":
            yield f"SELECT * REPLACE ({_DROPPED} OR {flag} AS {_DROPPED}) FROM \0"
        elif check.on_fail == "mend":
            columns = {quoting.name(name): value for name, value in check.set.items()}
            values = (
                f"CASE WHEN {flag} THEN cast_to_type(({v}\n), {c}) ELSE {c} END AS {c}" for c, v in columns.items()
            )
            yield f"SELECT * REPLACE ({', '.join(values)}) FROM \0"
            yield _flagged(check, "\0", quoting.name(label_of(check) + UNMENDED))


def _over_layers(checks: Sequence[Check], table: str, keeps_originals: bool, select: str) -> str:
    ctes, name = [], ""
    for number, layer in enumerate(_layers(checks, table, keeps_originals)):
        body, name = layer.replace("\0", name), quoting.name(f"forerun check {number}")
        ctes.append(f"{name} AS ({body})")
    return f"WITH {', '.join(ctes)}\n{select.replace(chr(0), name)}"


def passing_rows(checks: Sequence[Check], table: str) -> str:
    flags = ", ".join(map(quoting.name, outcomes(checks)))
    return _over_layers(checks, table, False, f"SELECT * EXCLUDE ({_DROPPED}, {flags}) FROM \0 WHERE NOT {_DROPPED}")


def failing_rows(checks: Sequence[Check], table: str) -> str:
    """As they were before any mending, then for each check whether they fail it."""
    flags, is_mended = list(map(quoting.name, outcomes(checks))), any(check.set for check in checks)
    values = f"unnest({_ORIGINAL}), {', '.join(flags)}" if is_mended else f"* EXCLUDE ({_DROPPED})"
    return _over_layers(checks, table, is_mended, f"SELECT {values} FROM \0 WHERE {' OR '.join(flags)}")
