"""A table as a matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from forerun.api.session import mistake
from forerun.plan import algebra, types
from forerun.plan.expressions import Expr, cast, substitute
from forerun.plan.nodes import Project, Query, Scan
from forerun.plan.terms import Axis, Origin, Term
from forerun.plan.traverse import walk
from forerun.sql import quoting

if TYPE_CHECKING:
    from forerun.api.matrix import Matrix
    from forerun.api.table import Table

_MOST_SPARSE_COLUMNS = 10_000_000


def _expression(table: Table, text: str) -> tuple[str, Expr]:
    """Its name, and its value over the table's own columns."""
    query, names = table.forms.query, [name.lower() for name in table.columns]
    if text.lower() in names or text.isidentifier():
        at = names.index(table.column(text).lower())
        return query.names[at], query.node.columns[at]
    alone = Query(Scan("matrix columns", "", query.schema), query.names)
    found = table.session.select(f"SELECT {text}\nFROM t", {"t": table.forms._replace(query=alone)}).query
    *below, top = walk([found.node])
    if len(found.names) != 1 or not isinstance(top, Project) or not all(isinstance(n, Project | Scan) for n in below):
        raise mistake(f'a matrix cannot have "{text}" as a column', "add it to the table first, with with_columns")
    value = top.values[0]
    for node in reversed(below):
        value = substitute(value, node.values) if isinstance(node, Project) else value
    return found.names[0], value


def _number(name: str, value: Expr) -> Expr:
    if value.type == types.BOOLEAN:
        value = cast(value, types.INTEGER)
    if not types.is_number(value.type) and value.type != '"NULL"':
        kind = "text" if value.type.startswith(types.VARCHAR) else value.type
        hint = f'leave it out, make it the key with key="{name}", or turn it into a number first'
        raise mistake(f'a matrix holds numbers, but the column "{name}" is {kind}', hint)
    return cast(value, types.DOUBLE)


def _origin(table: Table) -> Origin:
    return Origin(table.forms.query.node, table.forms.written.node, table.forms.query.order)


def matrix_of(table: Table, columns: Sequence[str] | None, key: str | None, sparse: bool) -> Matrix:
    from forerun.api.matrix import Matrix

    label, labels = _expression(table, key) if key else ("", None)
    found = [
        _expression(table, text) for text in ([n for n in table.columns if n != label] if columns is None else columns)
    ]
    if not found:
        raise mistake("a matrix needs at least one column")
    term = algebra.cells(_origin(table), [_number(*each) for each in found], tuple(name for name, _ in found), labels)
    return Matrix(Term("compress", (term,), (), term.shape) if sparse else term)


def sparse_of(table: Table, row: str, column: str, value: str) -> Matrix:
    from forerun.api.matrix import Matrix
    from forerun.api.table import sql

    cells = table.select(row=row, place=column, value=value)
    _number(value, cells.forms.query.node.columns[2])
    (known,) = table.session.compute([cells.filter("place IS NOT NULL").select("place").distinct().sort("place").forms])
    names = tuple(
        name for (name,) in table.session.fetch(known, lambda rows: rows.project("place::VARCHAR").fetchall())
    )
    if not 0 < len(names) <= _MOST_SPARSE_COLUMNS:
        raise mistake(
            f'"{column}" has {len(names):,} values; a sparse matrix has 1 to {_MOST_SPARSE_COLUMNS:,} columns'
        )
    places = "SELECT place, row_number() OVER (ORDER BY place) - 1 AS at FROM (SELECT DISTINCT place FROM cells)"
    total = "CASE WHEN count(value) = count(*) THEN sum(value::DOUBLE) END"
    summed = f"SELECT {quoting.name('row')}, p.at, {total} AS value FROM cells JOIN ({places}) AS p USING (place) GROUP BY 1, 2"
    rows = sql(
        f'SELECT "row", list(s.at ORDER BY s.at), list(value ORDER BY s.at) FROM ({summed}) AS s GROUP BY 1',
        cells=cells,
    )
    key, *lists = rows.forms.query.node.columns[:3]
    along = algebra.cells(_origin(rows), (), key=key).shape[0]
    return Matrix(Term("sparse", (), (_origin(rows), tuple(lists), len(names)), (along, Axis(len(names), names))))
