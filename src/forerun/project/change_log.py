"""A source declared a change log, as the query that gives the latest row of each key."""

from __future__ import annotations

from collections.abc import Sequence

from forerun.errors import did_you_mean
from forerun.plan.names import folded
from forerun.project.definition import Definition
from forerun.project.members import Source
from forerun.sql import quoting


def latest_rows(project: Definition, source: Source, columns: Sequence[str]) -> str:
    """A SELECT over a table of the source's name. A row sent twice counts once; two different rows that tie raise."""
    spec = source.spec
    assert spec.order_by is not None
    for name in (*spec.key, spec.order_by):
        if folded(name) not in map(folded, columns):
            hint = did_you_mean(name, columns) or f"it has: {', '.join(columns)}"
            raise project.config.error(
                f'source "{source.name}" has no column "{name}"', "sources", source.name, name, hint=hint
            )
    key, version = ", ".join(map(quoting.name, spec.key)), quoting.name(spec.order_by)
    tie = quoting.string(f'two different rows of source "{source.name}" have the same {spec.order_by} for the key ')
    latest = f"FROM {quoting.name(source.name)} QUALIFY rank() OVER (PARTITION BY {key} ORDER BY {version} DESC) = 1"
    alone = (
        f"CASE WHEN count(*) OVER (PARTITION BY {key}) = 1 THEN true ELSE error({tie} || concat_ws(', ', {key})) END"
    )
    rows = f"FROM (SELECT DISTINCT * FROM ({latest})) QUALIFY {alone}"
    return f"FROM ({rows}) WHERE ({spec.deleted}\n) IS NOT TRUE" if spec.deleted else rows
