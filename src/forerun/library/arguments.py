"""Checks of what an operator is given, made while it is planned."""

from __future__ import annotations

import datetime
import math
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from numbers import Integral, Real

from forerun.api.session import mistake
from forerun.api.table import Table
from forerun.plan.names import folded
from forerun.sql import quoting

_PACKAGES = {"sklearn": "scikit-learn"}
_MOST_SEED = 2**32 - 1


def require(module: str, operator: str) -> None:
    if find_spec(module) is None:
        hint = 'in a clone of forerun: pip install ".[ml]"'
        raise mistake(f"{operator} needs {_PACKAGES.get(module, module)}, which is not installed", hint)


def whole(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool):
        if least <= int(value) and (most is None or int(value) <= most):
            return int(value)
    bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
    raise mistake(f"{name} must be a whole number {bounds}, not {value!r}")


def seeded(value: object) -> int:
    return whole("seed", value, 0, _MOST_SEED)


def positive(name: str, value: object) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf:
        return float(value)
    raise mistake(f"{name} must be a number above 0, not {value!r}")


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise mistake(f"{name} must be true or false, not {value!r}")
    return value


def string(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise mistake(f"{name} must be text, not {value!r}")
    return value


def new_column(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise mistake(f"into must be a name for the new column, not {value!r}")
    return value


def day(name: str, value: object) -> datetime.date:
    with suppress(ValueError):
        if type(found := datetime.date.fromisoformat(value) if isinstance(value, str) else value) is datetime.date:
            return found
    raise mistake(f"{name} must be a date such as 2015-06-01, not {value!r}")


def names(table: Table, name: str, value: object, least: int = 1) -> list[str]:
    """One column or several, as the table spells them."""
    given = [value] if isinstance(value, str) else value
    if not isinstance(given, Sequence) or len(given) < least or not all(isinstance(each, str) for each in given):
        raise mistake(f"{name} must be a list of column names, not {value!r}", f"there are: {', '.join(table.columns)}")
    found = [table.column(each) for each in given]
    for repeated in (each for each in found if found.count(each) > 1):
        raise mistake(f'{name} has "{repeated}" twice')
    return found


def typed(table: Table, name: str, value: object, kind: str, *types: str) -> str:
    """The quoted name of one column, whose type starts as one of `types`."""
    column = table.column(string(name, value))
    if not (type := table.schema[column]).startswith(types) or type.endswith("]"):
        raise mistake(f'{name} must name a column of {kind}, but "{column}" is {type}', "cast it in an earlier step")
    return quoting.name(column)


def made_by(operator: str, table: Table, name: str, *columns: str) -> None:
    """Two inputs are easily swapped."""
    if not {folded(column) for column in columns} <= {folded(own) for own in table.columns}:
        hint = f"it needs the columns {', '.join(columns)}, and has: {', '.join(table.columns)}"
        raise mistake(f"the second input, {name}, must come from {operator}", hint)


def distinct(kept: Sequence[str], *added: str) -> None:
    """Columns that go into a result beside those that the operator names."""
    for name in (name for name in kept if folded(name) in added):
        raise mistake(f'the result has a column "{folded(name)}" of its own', f'rename "{name}" in an earlier step')
