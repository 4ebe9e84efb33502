"""The functions of text that PostgreSQL and Spark spell alike."""

from __future__ import annotations

from forerun.engines.dialects.allowlist import Entry, counts
from forerun.engines.dialects.constants import case_mapping
from forerun.engines.dialects.expressions import Site
from forerun.plan.expressions import Call, test
from forerun.plan.types import VARCHAR

_SPACES = "".join(map(chr, (0x20, 0xA0, 0x1680, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000)))
_SIDES = {"trim": "BOTH", "ltrim": "LEADING", "rtrim": "TRAILING"}


def _trim(site: Site) -> str:
    characters = site.render(site.args[1]) if len(site.args) > 1 else site.writer.string(_SPACES)
    return site.fill("trim({side} {characters} FROM {0})", side=_SIDES[site.name], characters=characters)


def _change_case(site: Site) -> str:
    """Beyond ASCII, each engine has rules and a version of Unicode of its own. So it is given DuckDB's table."""
    function = "upper" if site.name.startswith("u") else "lower"
    old, new = map(site.writer.string, case_mapping(function))
    template = (
        "CASE WHEN octet_length({0}) = length({0}) THEN {function}({0}{ordered}) ELSE translate({0}, {old}, {new}) END"
    )
    return site.fill(template, function=function, old=old, new=new)


def _like_in_any_case(site: Site) -> str:
    return site.render(test(site.name.rstrip("*"), *(Call(VARCHAR, "lower", (arg,)) for arg in site.args)))


TEXT = [
    Entry("||", "VARCHAR VARCHAR", "{0} || {1}"),
    Entry("concat", "VARCHAR ...", "concat_ws('', {all})"),
    Entry("concat_ws", "VARCHAR VARCHAR ...", "concat_ws({all})"),
    Entry("length, len, char_length", "VARCHAR", "length({0})"),
    Entry("strlen", "VARCHAR", "octet_length({0})"),
    Entry("lower, lcase, upper, ucase", "VARCHAR", _change_case),
    Entry("~~*, !~~*", "VARCHAR VARCHAR'", _like_in_any_case, when=lambda s: s.constant(1).isascii(), note="in ASCII"),
    Entry("trim, ltrim, rtrim", "VARCHAR", _trim),
    Entry("trim, ltrim, rtrim", "VARCHAR VARCHAR", _trim),
    Entry("replace", "VARCHAR VARCHAR VARCHAR", "replace({all})"),
    Entry("instr, strpos, position", "VARCHAR VARCHAR", "position({1} IN {0})"),
    Entry("contains", "VARCHAR VARCHAR", "position({1} IN {0}) > 0"),
    Entry("starts_with, prefix, ^@", "VARCHAR VARCHAR", "left({0}, length({1})) = {1}"),
    Entry("ends_with, suffix", "VARCHAR VARCHAR", "right({0}, length({1})) = {1}"),
    Entry("substring, substr", "VARCHAR BIGINT'", "substr({0}, CAST({1} AS int))", when=counts(1, 1), note="from 1 on"),
    Entry(
        "substring, substr",
        "VARCHAR BIGINT' BIGINT'",
        "substr({0}, CAST({1} AS int), CAST({2} AS int))",
        when=counts(1, 1, 2),
        note="from 1 on",
    ),
    Entry("left, right", "VARCHAR BIGINT'", "{name}({0}, CAST({1} AS int))", when=counts(0, 1), note="from 0 on"),
    Entry(
        "lpad, rpad",
        "VARCHAR INTEGER' VARCHAR'",
        "{name}({all})",
        when=lambda site: counts(0, 1)(site) and site.constant(2),
        note="from 0 on, with a filler that is not empty",
    ),
    Entry("md5", "VARCHAR", "md5({0})"),
]
