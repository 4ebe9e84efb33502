"""The basic processors of the tree language, as SQL."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import Any

import msgspec

from forerun.errors import ProjectError
from forerun.project import dotted
from forerun.project.editing import sql
from forerun.sql.tokens import tokens

_COMPARISONS = {"<", "<=", ">", ">="}


class _Select(msgspec.Struct, forbid_unknown_fields=True):
    select_condition: str | list[str]


class _Calc(msgspec.Struct, forbid_unknown_fields=True):
    calc_attr: str
    calc_expression: str = ""
    calc_value: str = ""


class _Join(msgspec.Struct, forbid_unknown_fields=True):
    join_condition: str | list[str]


class _Sort(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    sorting_order: str | list[str]


def _listed(texts: str | list[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else texts


def _unchained(condition: str) -> str:
    """`a < x < b` is two comparisons."""
    stream = list(sql.outermost(condition))
    signs = [token for token in stream if token.text in _COMPARISONS]
    if len(signs) < 2 or any(token.text.lower() in ("and", "or", "not", "case") for token in stream):
        return condition
    starts = [0, *(sign.offset + len(sign.text) for sign in signs)]
    stops = [*(sign.offset for sign in signs[1:]), len(condition)]
    return " and ".join(condition[start:stop].strip() for start, stop in zip(starts, stops, strict=False))


def _all(conditions: str | list[str]) -> str:
    each = [_unchained(condition) for condition in _listed(conditions)]
    return each[0] if len(each) == 1 else "\n  and ".join(f"({condition})" for condition in each)


def _select(spec: Any, tables: Sequence[str]) -> str:
    return f"select *\nfrom {tables[0]} as input\nwhere {_all(msgspec.convert(spec, _Select).select_condition)}"


def _calc(spec: Any, tables: Sequence[str]) -> str:
    """A value takes the place of an attribute of its name."""
    calcs = msgspec.convert(spec if isinstance(spec, list) else [spec], list[_Calc])
    values = "".join(f",\n  {c.calc_expression or c.calc_value} as {sql.name(c.calc_attr)}" for c in calcs)
    names = ", ".join("'" + each.calc_attr.lower().replace("'", "''") + "'" for each in calcs)
    return f"select\n  columns(lambda name: lower(name) not in ({names})){values}\nfrom {tables[0]} as input"


def _join(spec: Any, tables: Sequence[str]) -> str:
    conditions = _listed(msgspec.convert(spec, _Join).join_condition)
    first, *others = (f"{table} as input{at}" for at, table in enumerate(tables, 1))
    if all(len(tokens(condition)) == 1 for condition in conditions):
        return f"select *\nfrom {first}" + "".join(f"\njoin {each} using ({', '.join(conditions)})" for each in others)
    return f"select *\nfrom {', '.join([first, *others])}\nwhere {_all(conditions)}"


def _sort(spec: Any, tables: Sequence[str]) -> str:
    order = ", ".join(_listed(msgspec.convert(spec, _Sort).sorting_order))
    return f"select *\nfrom {tables[0]} as input\norder by {order}"


def _convert(spec: Any, tables: Sequence[str]) -> str:
    """Where rows go is the optimizer's choice, so a move only passes them on."""
    return f"select *\nfrom {tables[0]}"


PROCESSORS: dict[str, Callable[[Any, Sequence[str]], str]] = {
    "select": _select,
    "calc": _calc,
    "join": _join,
    "sort": _sort,
    "convert": _convert,
}


def _with_params(text: str, params: Collection[str]) -> str:
    edits = [
        dotted.Edit(token.offset, token.offset, "$")
        for before, token in pairwise(tokens(text))
        if token.text.lower() in params and before.text.lower() not in (".", "$", "as", "from", "join", "lambda")
    ]
    return dotted.edited(text, edits)


def as_sql(processor: str, spec: Any, inputs: Sequence[str], params: Collection[str]) -> str:
    """A bare name in it that is among `params` means that param."""
    if len(inputs) < 2 if processor == "join" else len(inputs) != 1:
        wanted = "at least two inputs" if processor == "join" else "one input"
        raise ProjectError(f"{processor} takes {wanted}, not {len(inputs)}")
    return _with_params(PROCESSORS[processor](spec, list(map(sql.name, inputs))), params) + "\n"
