"""`fr.Table`: a relation that is built now and computed later."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from forerun.api import conversions
from forerun.api.results import Fetchable
from forerun.api.session import Forms, Session, current, mistake
from forerun.errors import did_you_mean
from forerun.plan.names import folded
from forerun.sql import quoting

if TYPE_CHECKING:
    import duckdb

    from forerun.api.matrix import Matrix

T = TypeVar("T")
Texts = str | Sequence[str]
How = Literal["inner", "left", "right", "full", "semi", "anti", "cross"]
_JOINS = ("inner", "left", "right", "full", "semi", "anti", "cross")
_SHOWN_ROWS = 10


def listed(texts: Iterable[Texts]) -> list[str]:
    """Each argument may be a text or a list of them."""
    found: list[str] = []
    for text in (text for each in texts for text in (each if isinstance(each, list | tuple) else [each])):
        if not isinstance(text, str):
            raise mistake(f"a column or an expression is SQL text, not {text!r}")
        found.append(text)
    return found


class _Sorted(NamedTuple):
    """A sorted table as its SQL, which the next operation nests, as SQL keeps no order from one table to the next."""

    sql: str
    inputs: Mapping[str, Forms]


class Table(Fetchable):
    """Its methods take SQL text, and give a new table.

    ```python
    orders.filter("amount > 0").group_by("region").agg(total="sum(amount)").sort("total desc")
    ```
    """

    def __init__(self, session: Session, forms: Forms, name: str = "", order: _Sorted | None = None) -> None:
        self.session, self.forms, self._name, self._sorted = session, forms, name or "t", order

    @property
    def columns(self) -> list[str]:
        return list(self.forms.query.names)

    @property
    def schema(self) -> dict[str, str]:
        """Each column's DuckDB type."""
        return dict(self.forms.query.schema)

    def column(self, name: str) -> str:
        """The name of a column, as the table spells it."""
        if found := next((own for own in self.columns if folded(own) == folded(name)), None):
            return found
        hints = [did_you_mean(name, self.columns), f"{self._name} has: {', '.join(self.columns)}"]
        raise mistake(f'no column named "{name}"', "\n".join(filter(None, hints)))

    def _values(self, texts: Iterable[Texts], named: Mapping[str, str]) -> list[str]:
        """A column's name needs no quotes, whatever it holds."""
        own = {folded(name) for name in self.columns}
        given = listed([*texts, *named.values()])
        # The line break ends a comment.
        values = [quoting.name(text) if folded(text) in own else f"{text}\n" for text in given]
        labels = [""] * (len(values) - len(named)) + [f" AS {quoting.name(name)}" for name in named]
        return [value + label for value, label in zip(values, labels, strict=True)]

    def _all_of(self, conditions: Iterable[Texts]) -> str:
        return " AND ".join(f"({condition})" for condition in self._values(conditions, {})) or "true"

    def _next(self, head: str, tail: str = "", order: Literal["keep", "drop", "make"] = "keep") -> Table:
        if not head:
            raise mistake("a table needs at least one column")
        alias = quoting.name(self._name)
        nested = self._sorted if order == "keep" else None
        source = f"({nested.sql}) AS {alias}" if nested else alias
        sql = f"SELECT {head} FROM {source} {tail}\n"
        inputs = nested.inputs if nested else {self._name: self.forms}
        sorted_as = _Sorted(sql, inputs) if nested or order == "make" else None
        return Table(self.session, self.session.select(sql, inputs), self._name, sorted_as)

    def alias(self, name: str) -> Table:
        """The same table under the name that expressions and join conditions call it by."""
        return Table(self.session, self.forms, name, self._sorted)

    def filter(self, *conditions: Texts) -> Table:
        """The rows for which all the conditions hold."""
        return self._next("*", f"WHERE {self._all_of(conditions)}")

    def select(self, *values: Texts, **named: str) -> Table:
        """Only these columns and expressions: `select("id", net="amount - tax")`."""
        return self._next(", ".join(self._values(values, named)))

    def with_columns(self, **named: str) -> Table:
        """Adds columns, or replaces those of the same names."""
        own = {folded(name) for name in self.columns}
        changed = self._values((), {name: text for name, text in named.items() if folded(name) in own})
        added = self._values((), {name: text for name, text in named.items() if folded(name) not in own})
        kept = f"* REPLACE ({', '.join(changed)})" if changed else "*"
        return self._next(", ".join([kept, *added]))

    def drop(self, *names: Texts) -> Table:
        """Without these columns."""
        gone = {self.column(name) for name in listed(names)}
        return self.select([name for name in self.columns if name not in gone])

    def rename(self, names: Mapping[str, str] | None = None, **more: str) -> Table:
        """From old names to new ones: `rename(amount="gross")`."""
        new = {self.column(old): name for old, name in {**(names or {}), **more}.items()}
        names_after = [new.get(old, old) for old in self.columns]
        if len({folded(name) for name in names_after}) < len(names_after):
            raise mistake("two columns would have one name", ", ".join(names_after))
        pairs = zip(self.columns, names_after, strict=True)
        return self._next(", ".join(f"{quoting.name(old)} AS {quoting.name(name)}" for old, name in pairs))

    def group_by(self, *keys: Texts, **named: str) -> Grouped:
        """`group_by("region", day="sold::date")`, to be followed by `agg`."""
        return Grouped(self, self._values(keys, named))

    def agg(self, *values: Texts, **named: str) -> Table:
        """One row of aggregates."""
        return Grouped(self, []).agg(*values, **named)

    def sort(self, *keys: Texts) -> Table:
        """`sort("total desc", "name")`. Filters, columns and limits keep the order, and an output is stored in it."""
        return self._next("*", f"ORDER BY {', '.join(self._values(keys, {}))}", "make")

    def limit(self, count: int, offset: int = 0) -> Table:
        """At most `count` rows, after skipping `offset`."""
        return self._next("*", f"LIMIT {count:d} OFFSET {offset:d}")

    def distinct(self) -> Table:
        """Each row once."""
        return self._next("DISTINCT *", order="drop")

    def join(self, other: Table, on: Texts = (), how: How = "inner") -> Table:
        """`on` names columns that both have, or is a condition, in which a table goes by its name or its `alias`."""
        this, other = read(self), read(other)
        if how not in _JOINS or (how == "cross") == bool(on):
            raise mistake(f"a join needs on=, and how= one of: {', '.join(_JOINS)}", "only a cross join has no on=")
        left, right = (self._name, other._name) if self._name.lower() != other._name.lower() else ("l", "r")
        keys, own = listed([on]), {folded(name) for name in (*self.columns, *other.columns)}
        if not keys:
            link = ""
        elif all(folded(key) in own or key.isidentifier() for key in keys):
            link = f"USING ({', '.join(quoting.name(self.column(other.column(key))) for key in keys)})"
        else:
            link = f"ON {self._all_of(keys)}"
        sql = f"SELECT * FROM {quoting.name(left)} {how} JOIN {quoting.name(right)} {link}"
        return Table(this.session, this.session.select(sql, {left: this.forms, right: other.forms}), self._name)

    def union(self, *others: Table) -> Table:
        """The rows of all, repeated ones too. Columns are matched by name."""
        inputs = {f"t{at}": read(table).forms for at, table in enumerate((self, *others))}
        sql = " UNION ALL BY NAME ".join(f"FROM {name}" for name in inputs)
        return Table(current(), current().select(sql, inputs), self._name)

    def to_matrix(self, columns: Texts | None = None, *, key: str | None = None, sparse: bool = False) -> Matrix:
        """Columns or expressions as a matrix with this table's rows; by default all but the key. NULL is NaN.

        `key` labels each row in `Matrix.to_table`. With `sparse`, only the cells that are not 0 are held.
        """
        return conversions.matrix_of(self, None if columns is None else listed([columns]), key, sparse)

    def to_sparse(self, row: str, column: str, value: str) -> Matrix:
        """A sparse matrix from a table with a row for each cell. Repeated cells are summed; columns are sorted."""
        return conversions.sparse_of(self, row, column, value)

    def count(self) -> int:
        """The number of rows, computed now."""
        return int(self.agg("count(*)").to_list()[0][0])

    def _fetch(self, convert: Callable[[duckdb.DuckDBPyRelation], T]) -> T:
        return self.session.fetch(self.forms, convert)

    def __repr__(self) -> str:
        if not self.session.is_script:
            return f"Table({', '.join(f'{name} {type}' for name, type in self.schema.items())})"
        return self.limit(_SHOWN_ROWS + 1)._fetch(_shown)


def _shown(rows: duckdb.DuckDBPyRelation) -> str:
    text = str(rows.limit(_SHOWN_ROWS)).rstrip()
    return f"{text}\n(more rows)" if len(rows) > _SHOWN_ROWS else text


class Grouped:
    """A table and the keys to group it by."""

    def __init__(self, table: Table, keys: Sequence[str]) -> None:
        self._table, self._keys = table, keys

    def agg(self, *values: Texts, **named: str) -> Table:
        """The keys and these aggregates, for each group: `agg(total="sum(amount)")`."""
        groups = ", ".join(str(at) for at, _ in enumerate(self._keys, 1)) or "()"
        head = ", ".join([*self._keys, *self._table._values(values, named)])
        return self._table._next(head, f"GROUP BY {groups}", "drop")


def is_table(value: object) -> bool:
    """Whether it is a `Table` or a data frame."""
    return isinstance(value, Table) or hasattr(type(value), "__arrow_c_stream__")


def read(source: Any, **options: Any) -> Table:
    """A file, a folder or a glob as a table; or a data frame. The options are those of a source in forerun.toml.

    ```python
    orders = fr.read("orders.csv", columns={"zip": "varchar"})
    ```
    """
    session = current()
    if isinstance(source, Table) and source.session is session:
        return source
    if isinstance(source, Table):  # such as a module's own, when a step uses it
        return Table(session, session.read(source.to_arrow(), {}), source._name)
    return Table(session, session.read(source, options))


def sql(text: str, /, **tables: Any) -> Table:
    """One SELECT over the `tables` given, and over the caller's variables that hold a table or a data frame.

    ```python
    fr.sql("select region, sum(amount) from orders group by all")
    ```
    """
    session, frame = current(), sys._getframe(1)
    if frame.f_globals.get("__name__") == "forerun" and frame.f_back:
        frame = frame.f_back
    variables = {**frame.f_globals, **frame.f_locals}

    def variable(name: str) -> Forms | None:
        found = [value for own, value in variables.items() if own.lower() == name.lower() and is_table(value)]
        exact = variables.get(name)
        return read(exact if is_table(exact) else found[-1]).forms if found else None

    return Table(session, session.select(text, {name: read(table).forms for name, table in tables.items()}, variable))


def collect(*tables: Table | Matrix) -> list[Table]:
    """Computes the tables as one plan, so that they share their work, and gives them with their rows held.

    ```python
    totals, largest = fr.collect(orders.agg("sum(amount)"), orders.sort("amount desc").limit(3))
    ```
    """
    lazy = [read(each if isinstance(each, Table) else each.to_table()) for each in tables]
    computed = current().compute([table.forms for table in lazy])
    return [Table(table.session, forms, table._name) for table, forms in zip(lazy, computed, strict=True)]
