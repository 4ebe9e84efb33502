"""A table as a matrix, and a matrix as a table or an array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from forerun.api.session import current, mistake
from forerun.limits import MOST_COLUMNS
from forerun.plan import algebra, types
from forerun.plan.expressions import Expr, cast, substitute
from forerun.plan.names import folded
from forerun.plan.nodes import Project, Query, Scan
from forerun.plan.terms import Axis, Origin, Term
from forerun.plan.traverse import walk

if TYPE_CHECKING:
    from forerun.api.matrix import Matrix
    from forerun.api.table import Table

_MOST_SPARSE_COLUMNS = 10_000_000
_SPARSE_ROWS = """
SELECT "row", list(number ORDER BY number), list(total ORDER BY number)
FROM (
    SELECT "row", number, CASE WHEN count(value) = count(*) THEN sum(value::DOUBLE) END AS total
    FROM cells
    JOIN (SELECT place, row_number() OVER (ORDER BY place) - 1 AS number FROM places) USING (place)
    GROUP BY 1, 2
)
GROUP BY 1"""


def _expression(table: Table, text: str) -> tuple[str, Expr]:
    """Its name, and its value over the table's own columns."""
    query, names = table.forms.query, [folded(name) for name in table.columns]
    if folded(text) in names or text.isidentifier():
        at = names.index(folded(table.column(text)))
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
    texts = [name for name in table.columns if name != label] if columns is None else columns
    found = [_expression(table, text) for text in texts]
    if not found:
        raise mistake("a matrix needs at least one column")
    term = algebra.cells(_origin(table), [_number(*each) for each in found], tuple(name for name, _ in found), labels)
    return Matrix(Term("compress", (term,), (), term.shape) if sparse else term)


def sparse_of(table: Table, row: str, column: str, value: str) -> Matrix:
    from forerun.api.matrix import Matrix
    from forerun.api.table import sql

    cells = table.select(row=row, place=column, value=value)
    _number(value, cells.forms.query.node.columns[2])
    places = cells.filter("place IS NOT NULL").select("place").distinct()
    names = tuple(name for (name,) in sql("SELECT place::VARCHAR FROM t ORDER BY t.place", t=places).to_list())
    if not 0 < len(names) <= _MOST_SPARSE_COLUMNS:
        limit = f"a sparse matrix has 1 to {_MOST_SPARSE_COLUMNS:,} columns"
        raise mistake(f'"{column}" has {len(names):,} values; {limit}')
    rows = sql(_SPARSE_ROWS, cells=cells, places=places)
    key, *lists = rows.forms.query.node.columns[:3]
    along = algebra.cells(_origin(rows), (), key=key).shape[0]
    return Matrix(Term("sparse", (), (_origin(rows), tuple(lists), len(names)), (along, Axis(len(names), names))))


def _with_known_width(term: Term) -> Term:
    if term.depths:
        hint = "within fr.iterate, a matrix has no value yet: use np.where for a choice, and until= to stop"
        raise mistake("this needs the value of a loop's variable", hint)
    if (width := term.width) is None:
        width = int(array_of(algebra.length(term, 1)).item())
    if width > MOST_COLUMNS:
        message = f"a table can have {MOST_COLUMNS:,} columns, and this matrix has {width:,}"
        raise mistake(message, "transpose it, or choose some columns")
    return replace(term, shape=(term.shape[0], term.shape[1]._replace(size=width)))


def _can_name(names: Sequence[str], term: Term) -> bool:
    return len(names) == term.width == len({folded(name) for name in names} - {"row"})


def _lowered(term: Term, names: Sequence[str] | None = None) -> Table:
    from forerun.api.table import Table

    names = names or [f"c{at}" for at in range(term.width or 0)]
    return Table(session := current(), session.lower(term, ("row", *names)))


def table_of(matrix: Matrix, names: Sequence[str] | None) -> Table:
    term = _with_known_width(matrix.as_column)
    if not term.width:
        raise mistake("a matrix with no columns cannot be a table")
    if names is not None and not _can_name(names, term):
        raise mistake(f'a matrix of {term.width} columns needs as many different names, and none can be "row"')
    own = (term.shape[1].names or ()) if matrix.ndim == 2 else ("value",)
    return _lowered(term, names or (own if _can_name(own, term) else None))


def array_of(term: Term) -> Any:
    """Computed now, with two axes."""
    import numpy as np

    if term.operation == "constant" and isinstance(values := term.options[0].values, np.ndarray):
        return values.copy()
    if term.width == 0:
        return np.empty((int(array_of(algebra.length(term, 0)).item()), 0))
    height, width = (axis.size for axis in term.shape)
    if height is not None and (width is None or height < width):
        return array_of(algebra.transposed(term)).T
    term = _with_known_width(term)
    if not term.width:
        return array_of(term)
    numbered = Term("same", (term,), (), (term.shape[0]._replace(names=None, key=None), term.shape[1]))
    _, *columns = _lowered(numbered)._fetch(lambda rows: list(rows.order("#1").fetchnumpy().values()))
    return np.column_stack(columns)
