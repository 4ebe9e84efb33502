"""Calling an operator on its inputs, a partition or a batch at a time, and storing what it gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from forerun.engines.arrow import INCOMING, from_numbers, offer
from forerun.engines.duckdb import DuckDB, create_table
from forerun.engines.python import dataframes
from forerun.engines.python.partitions import NO_ROWS, Partitions
from forerun.errors import Place
from forerun.frames import CodeFailed, Misguessed, blamed
from forerun.plan import types
from forerun.plan.foreign import Apply, Schema, positions
from forerun.plan.names import folded
from forerun.sql import quoting
from forerun.sql.binder import schema_of
from forerun.sql.diagnostics import Complaint
from forerun.sql.generate import numbered

_NUMBER = "forerun partition"
_ROWS_PER_FRAME = 100
"""What a frame takes in memory beside its rows."""
Held = list[tuple[int, list[Any]]]
"""For some calls, the number of the partition and a frame for each output."""


@dataclass(frozen=True)
class Body:
    """An operator's code with its arguments given."""

    call: Callable[..., Any]
    kinds: tuple[dataframes.Kind, ...]
    outputs: tuple[str, ...]
    place: Place
    declared: tuple[Schema, ...]
    """For each output, the columns whose types it has declared."""
    declares_all: bool
    operator: str
    """Its module and name, by which another engine may know an implementation of its own."""
    arguments: Mapping[str, Any]


class NoRows(CodeFailed):
    """An operator failed on the empty input that it was given only to learn its columns."""


class Application:
    """`selects` give the inputs, with numbered columns."""

    def __init__(self, engine: DuckDB, node: Apply, body: Body, selects: Sequence[str], stack: ExitStack) -> None:
        self._node, self._body, self._subject = node, body, f"operator {node.name}"
        self._partitions = Partitions(engine, node, body.kinds, selects, stack)
        self._connection = stack.enter_context(engine.working())
        self._given = {
            folded(name): type
            for names, rows in reversed(list(zip(node.names, node.inputs, strict=True)))
            for name, type in zip(names, rows.types, strict=True)
        }

    def _wrong(self, what: str, hint: str = "") -> CodeFailed:
        return CodeFailed(f"{self._subject} {what}", self._body.place, hint)

    def _called(self, number: int, frames: Sequence[Any]) -> list[Any]:
        try:
            return dataframes.outputs_of(self._body.call(*frames), self._body.outputs, self._subject)
        except (Exception, SystemExit) as error:
            failure = blamed(error, self._subject, self._body.place)
            if number != NO_ROWS:
                raise failure from None
            hint = "its input has no rows, so it was called on none to learn its columns: declare them with columns="
            raise NoRows(failure.message, failure.place, hint) from None

    def _batches(self, at_once: bool) -> Iterator[list[pa.Table]]:
        """The rows of each output, with the number of their partition."""
        held: Held = []
        size = 0
        for number, frames in self._partitions.calls(at_least_one=at_once):
            held.append((number, outputs := self._called(number, frames)))
            size += _ROWS_PER_FRAME + sum(map(len, outputs))
            if size > self._partitions.batch_rows and not at_once:
                yield [self._joined(held, output) for output in range(len(outputs))]
                held, size = [], 0
        if held:
            yield [self._joined(held, output) for output in range(len(self._body.outputs))]

    def _joined(self, held: Held, output: int) -> pa.Table:
        frames = [outputs[output] for _, outputs in held]
        filled = [frame for frame in frames if len(frame)] or [max(frames, key=lambda frame: frame.shape[1])]
        try:
            tables = list(dataframes.to_tables(filled))
            for names in (shapes := dict.fromkeys(tuple(table.column_names) for table in tables)):
                if len({folded(name) for name in names}) < len(names):
                    raise self._wrong("gives two columns of one name", f"it gives: {', '.join(names)}")
            if len(set(map(frozenset, shapes))) > 1:
                hint = "\n".join(f"({', '.join(names)})" for names in list(shapes)[:2])
                raise self._wrong("gives other columns for some of its partitions than for others", hint)
            rows = pa.concat_tables(tables, promote_options="permissive")
        except (pa.ArrowException, ValueError) as error:
            raise self._wrong("gives a column that has no one type", str(error)[:300]) from None
        if held[0][0] == NO_ROWS or not rows.num_columns:
            rows, numbers = rows[:0], np.zeros(0, np.int64)
        else:
            numbers = np.repeat([number for number, _ in held], list(map(len, frames)))
        return rows.append_column(_NUMBER, from_numbers(numbers))

    def _arrived(self, rows: pa.Table, output: int) -> Schema:
        """Puts `rows` into the table `arrived`, and gives the columns that they have for the steps."""
        try:
            offer(self._connection, rows)
            self._connection.execute(f"CREATE OR REPLACE TEMP TABLE arrived AS FROM {INCOMING}")
        except (duckdb.NotImplementedException, duckdb.InvalidInputException) as error:
            raise self._wrong("gives a column that SQL has no type for", Complaint.of(error).message) from None
        declared = {folded(name): type for name, type in self._body.declared[output]}
        found = [(name, type) for name, type in schema_of(self._connection, "arrived") if name != _NUMBER]
        if len(rows):
            self._check_names([folded(name) for name, _ in found], output)
        return tuple(
            (name, self._type(name, type, declared.get(folded(name)), pa.types.is_null(field.type)))
            for (name, type), field in zip(found, rows.schema, strict=False)
        )

    def _check_names(self, names: Sequence[str], output: int) -> None:
        node, body, given = self._node, self._body, ", ".join(names)
        if body.declares_all:
            wanted = [folded(name) for name, _ in (node.outputs or body.declared)[output]]
            if set(names) != set(wanted):
                raise self._wrong(f"gives the columns ({given}), but declares ({', '.join(wanted)})")
        elif len(body.outputs) == 1:
            for name in node.traits.generates or ():
                if folded(name) not in names:
                    raise self._wrong(f'declares that it generates "{name}", but gives ({given})')

    def _type(self, name: str, type: str, declared: str | None, is_blank: bool) -> str:
        """That of a column that has arrived as `type`."""
        if declared:
            if not self._converts(name, type, declared):
                raise self._wrong(f'declares "{name}" as {declared}, but gives {type} values that are not')
            return declared
        was = self._given.get(folded(name), "")
        if is_blank:
            return was or types.VARCHAR
        return was if dataframes.may_have_been(type, was) and self._converts(name, type, was) else type

    def _converts(self, name: str, type: str, wanted: str) -> bool:
        """Whether the column's values stay what they are."""
        if type == wanted or (types.is_number(type) and (wanted in types.FLOATS or types.decimal(wanted))):
            return True
        value = quoting.name(name)
        same = f"TRY_CAST(TRY_CAST({value} AS {wanted}) AS {type})" if wanted != types.VARCHAR else "NULL"
        return not self._count(f"arrived WHERE {same} IS DISTINCT FROM {value}")

    def _count(self, source: str) -> int:
        return int(self._connection.execute(f"SELECT count(*) FROM {source}").fetchall()[0][0])

    def _store(self, table: str, node: Apply, output: int) -> None:
        keys, source = [f"k.{name}" for name in numbered(node.start(0))], "arrived AS t"
        if keys:
            source += f" JOIN {self._partitions.keys} AS k ON k.number = t.{quoting.name(_NUMBER)}"
        names = [name for name, _ in node.outputs[output]]
        for key, name, type in zip(keys, node.traits.partition, node.types, strict=False):
            is_kept = positions(names, [name]) and not positions(node.traits.generates or (), [name])
            value = f"TRY_CAST(t.{quoting.name(name)} AS {type})"
            is_known = f"NOT isnan(coalesce({key}, 0))" if type in types.FLOATS else "true"  # pandas makes NaN NULL
            if is_kept and self._count(f"{source} WHERE {value} IS DISTINCT FROM {key} AND {is_known}"):
                raise self._wrong(f'changes "{name}", which it is partitioned by', f'declare generates=["{name}"]')
        values = [
            f"t.{quoting.name(name)}" if at == output else "NULL"
            for at, schema in enumerate(node.outputs)
            for name, _ in schema
        ]
        values += [str(output)] * (len(node.outputs) > 1)
        try:
            select = f"SELECT {', '.join([*keys, *values])} FROM {source}" + (" ORDER BY t.rowid" if keys else "")
            self._connection.execute(f"INSERT INTO {table} {select}")
        except duckdb.ConversionException as error:
            raise self._wrong("gives a value that its column cannot hold", Complaint.of(error).message) from None

    def discover(self, table: str) -> Apply:
        """Runs a node whose columns are not known into `table`, and gives it with them."""
        (tables,) = self._batches(at_once=True)
        found = tuple(self._arrived(rows, output) for output, rows in enumerate(tables))
        if not all(found):
            raise self._wrong("gives no columns")
        node = replace(self._node, outputs=found)
        create_table(self._connection, table, node.types)
        for output, rows in enumerate(tables):
            if len(tables) > 1:
                self._arrived(rows, output)
            self._store(table, node, output)
        return node

    def run(self, table: str) -> None:
        """Raises `Misguessed` where the rows do not bear out the node's columns."""
        node, is_parted = self._node, bool(self._node.traits.partition or self._node.traits.rowwise)
        guesses = [_Guess(schema, is_parted) for schema in node.outputs]
        misguessed = Misguessed(f"{self._subject} gives other columns than it did", self._body.place)
        create_table(self._connection, table, node.types)
        for tables in self._batches(at_once=False):
            for output, rows in enumerate(tables):
                found = self._arrived(rows, output)
                if not (self._body.declares_all or guesses[output].admits(found, rows)):
                    raise misguessed
                if len(rows):
                    self._store(table, node, output)
        if any(guess.is_too_wide for guess in guesses):
            raise misguessed


class _Guess:
    """The columns that an output was taken to have. Of a parted one, a batch shows only what some partitions give."""

    def __init__(self, schema: Schema, is_parted: bool) -> None:
        self._schema, self._is_parted = schema, is_parted
        self._exact: set[str] = set()
        self._narrower: set[str] = set()

    def admits(self, found: Schema, rows: pa.Table) -> bool:
        if not self._is_parted:
            return found == self._schema
        if not len(rows):
            return True
        if [name for name, _ in found] != [name for name, _ in self._schema]:
            return False
        for (name, type), (_, own), column in zip(self._schema, found, rows.columns, strict=False):
            if own == type:
                self._exact.add(name)
            elif types.is_number(type) and types.always_casts(own, type):
                self._narrower.add(name)
            elif column.null_count < len(rows):
                return False
        return True

    @property
    def is_too_wide(self) -> bool:
        """Whether no partition needed the type of some column."""
        return bool(self._narrower - self._exact)
