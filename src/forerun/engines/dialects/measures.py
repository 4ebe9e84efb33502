"""The aggregates and window functions that PostgreSQL and Spark spell alike.

Each aggregate but `only` must skip NULLs: FILTER is written as a CASE on the arguments.
"""

from __future__ import annotations

from forerun.engines.dialects.allowlist import Entry, counts
from forerun.engines.dialects.expressions import Site
from forerun.plan import types
from forerun.plan.expressions import Literal


def average(total: str) -> str:
    """The exact sum becomes a double before it is divided, as in DuckDB."""
    return f"CAST({total}{{over}} AS {{double}}) / NULLIF(count({{distinct}}{{0}}){{over}}, 0)"


def is_plain(site: Site) -> bool:
    return not site.distinct and not site.over


def _spread(site: Site) -> str:
    """For an infinity or a NaN, DuckDB raises, or gives 0 if it is alone. The engines would give NaN."""
    name = {"stddev": "stddev_samp", "variance": "var_samp"}.get(site.name, site.name)
    value = f"{name}({{distinct}}{{0}}){{over}}"
    failure = site.writer.failure(f"{site.name} is out of range", types.DOUBLE)
    return site.fill(
        f"CASE WHEN {value} >= CAST('Infinity' AS {{double}}) THEN CASE WHEN count({{distinct}}{{0}}){{over}} = 1 "
        f"THEN 0 ELSE {{failure}} END ELSE {value} END",
        failure=failure,
    )


def _neighbour(site: Site) -> str:
    return site.fill("{name}({0}, {offset}, {2}){over}", offset=site.constant(1))


def _is_near(site: Site) -> bool:
    return counts(1, 1)(site) and isinstance(site.args[2], Literal)


MEASURES = [
    Entry("count_star", "", "count(*){over}"),
    Entry("count", "any", "count({distinct}{0}){over}"),
    Entry("count_if, countif", "BOOLEAN", "sum({distinct}CAST({0} AS integer)){over}"),
    Entry("sum", "BOOLEAN", "sum({distinct}CAST({0} AS integer)){over}"),
    Entry("sum", "SMALLINT|INTEGER|DECIMAL|DOUBLE", "sum({distinct}{0}){over}"),
    Entry("avg, mean", "SMALLINT|INTEGER|HUGEINT|DECIMAL|DOUBLE", average("sum({distinct}{0})")),
    Entry("min, max", "exact|real|VARCHAR|moment", "{name}({0}{ordered}){over}"),
    Entry("bool_and, bool_or", "BOOLEAN", "{name}({0}){over}"),
    Entry("bit_and, bit_or", "integer", "{name}({0}){over}"),
    Entry("stddev, stddev_samp, stddev_pop, variance, var_samp, var_pop", "DOUBLE", _spread),
]

WINDOWS = [
    Entry("row_number, rank, dense_rank, percent_rank, cume_dist", "", "{name}(){over}"),
    Entry("ntile", "BIGINT'", lambda s: s.fill("ntile({n}){over}", n=s.constant(0)), when=counts(1, 0)),
    Entry("lead, lag", "any BIGINT' any", _neighbour, when=_is_near, note="from 1 on, with a constant default"),
    Entry("first_value, last_value", "any", "{name}({0}){over}"),
    Entry(
        "nth_value",
        "any BIGINT'",
        lambda site: site.fill("nth_value({0}, {n}){over}", n=site.constant(1)),
        when=counts(1, 1),
    ),
]
