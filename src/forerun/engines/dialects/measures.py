"""The aggregates and window functions that PostgreSQL and Spark spell alike.

Each aggregate but `only` must skip NULLs: FILTER is written as a CASE on the arguments.
"""

from __future__ import annotations

from forerun.engines.dialects.allowlist import Entry, counts
from forerun.engines.dialects.expressions import Site
from forerun.plan.expressions import Literal


def average(total: str) -> str:
    """The exact sum becomes a double before it is divided, as in DuckDB."""
    return f"CAST({total}{{over}} AS {{double}}) / NULLIF(count({{distinct}}{{0}}){{over}}, 0)"


def is_plain(site: Site) -> bool:
    return not site.distinct and not site.over


def _of_population(site: Site) -> str:
    """One value has no spread, even if it is infinite."""
    return site.fill("CASE WHEN count({distinct}{0}){over} = 1 THEN 0 ELSE {name}({distinct}{0}){over} END")


def _neighbour(site: Site) -> str:
    return site.fill("{name}({0}, {offset}, {2}){over}", offset=site.constant(1))


def _is_near(site: Site) -> bool:
    return counts(1, 1)(site) and isinstance(site.args[2], Literal)


MEASURES = [
    Entry("count_star, count", "", "count(*){over}"),
    Entry("count", "any", "count({distinct}{0}){over}"),
    Entry("count_if, countif", "BOOLEAN", "sum({distinct}CAST({0} AS integer)){over}"),
    Entry("sum", "BOOLEAN", "sum({distinct}CAST({0} AS integer)){over}"),
    Entry("sum", "SMALLINT|INTEGER|DECIMAL|DOUBLE", "sum({distinct}{0}){over}"),
    Entry("avg, mean", "SMALLINT|INTEGER|HUGEINT|DECIMAL|DOUBLE", average("sum({distinct}{0})")),
    Entry("min, max", "exact|real|VARCHAR|moment", "{name}({0}{ordered}){over}"),
    Entry("bool_and, bool_or", "BOOLEAN", "{name}({0}){over}"),
    Entry("bit_and, bit_or", "integer", "{name}({0}){over}"),
    Entry("stddev, stddev_samp, variance, var_samp", "DOUBLE", "{name}({distinct}{0}){over}"),
    Entry("stddev_pop, var_pop", "DOUBLE", _of_population),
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
