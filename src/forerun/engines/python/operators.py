"""Calling an operator on its inputs, a partition or a batch at a time, and storing what it gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from forerun.engines.arrow import INCOMING, from_numbers, offer, to_numbers
from forerun.engines.duckdb import DuckDB, create_table, scratch_table
from forerun.engines.python import dataframes
from forerun.errors import Place
from forerun.frames import CodeFailed, Misguessed, blamed
from forerun.plan import types
from forerun.plan.foreign import Apply, Schema, positions
from forerun.sql import quoting
from forerun.sql.binder import schema_of
from forerun.sql.diagnostics import Complaint
from forerun.sql.generate import numbered

_BATCH_ROWS = 1 << 17
_NUMBER = "forerun partition"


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


def _grouped(reader: pa.RecordBatchReader) -> Iterator[tuple[int, pa.Table]]:
    """The rows of each number in the last column, by which they are sorted."""

    def runs() -> Iterator[tuple[int, pa.RecordBatch]]:
        for batch in reader:
            numbers, rest = to_numbers(batch.columns[-1], 0, np.int64), batch.remove_column(batch.num_columns - 1)
            for start, stop in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1), len(numbers)]):
                yield int(numbers[start]), rest.slice(start, stop - start)

    for number, some in groupby(runs(), lambda run: run[0]):
        yield number, pa.Table.from_batches([batch for _, batch in some])


class Application:
    """`selects` give the inputs, with numbered columns."""

    def __init__(self, engine: DuckDB, node: Apply, body: Body, selects: Sequence[str], stack: ExitStack) -> None:
        self._engine, self._node, self._body, self._stack = engine, node, body, stack
        self._selects, self._connection = list(selects), stack.enter_context(engine.working())
        self._keys = ""

    def _staged(self, select: str) -> str:
        self._connection.execute(f"CREATE TABLE {(table := scratch_table())} AS {select}").fetchall()
        self._stack.callback(self._connection.execute, f"DROP TABLE {table}")
        return table

    def _read(self, position: int, source: str, first: str = "", last: str = "") -> pa.RecordBatchReader:
        node, kind = self._node, self._body.kinds[position]
        names, columns = node.names[position], [f"t.{name}" for name in numbered(node.inputs[position].width)]
        values = [
            f"{dataframes.as_given(column, type, kind)} AS {quoting.name(name)}"
            for column, type, name in zip(columns, node.inputs[position].types, names, strict=True)
        ]
        order = ", ".join(filter(None, [first, *(columns[i] for i in positions(names, node.traits.order)), last]))
        select = f"SELECT {', '.join([*values, *filter(None, [first])])} FROM {source}" + f" ORDER BY {order}" * bool(
            order
        )
        return self._stack.enter_context(self._engine.working()).sql(select).to_arrow_reader(_BATCH_ROWS)

    def _arguments(self) -> Iterator[tuple[int, list[pa.Table]]]:
        """For each call, the number of its partition and its inputs. With no rows at all, there is one for number 0."""
        node = self._node
        parted = {at: node.keys(at) for at in range(len(node.inputs)) if node.keys(at)}
        tables = {at: self._staged(self._selects[at]) for at in parted}
        if parted:
            keys = " UNION ALL ".join(
                f"SELECT {', '.join(f'c{i}' for i in parted[at])} FROM {tables[at]}" for at in parted
            )
            names = ", ".join(numbered(len(parted[0])))
            distinct = f"SELECT DISTINCT * FROM ({keys}) AS t({names})"
            self._keys = self._staged(f"SELECT *, row_number() OVER (ORDER BY {names}) AS number FROM ({distinct})")
        readers = []
        for at, select in enumerate(self._selects):
            on = " AND ".join(f"t.c{i} IS NOT DISTINCT FROM k.c{j}" for j, i in enumerate(parted.get(at, ())))
            joined = (f"{tables[at]} AS t JOIN {self._keys} AS k ON {on}", "k.number", "t.rowid") if on else ()
            readers.append(self._read(at, *joined or [f"({select}) AS t"]))
        streamed = {0} if node.traits.rowwise else parted.keys()
        given = [
            pa.Table.from_batches([], reader.schema.remove(len(reader.schema) - 1) if at in parted else reader.schema)
            if at in streamed
            else reader.read_all()
            for at, reader in enumerate(readers)
        ]
        is_first = True
        for batch in readers[0] if node.traits.rowwise else ():
            is_first = False
            yield 1, [pa.Table.from_batches([batch]), *given[1:]]
        groups = {at: _grouped(readers[at]) for at in parted}
        waiting = {at: found for at in groups if (found := next(groups[at], None))}
        while waiting:
            number, is_first = min(number for number, _ in waiting.values()), False
            due = {at: waiting.pop(at)[1] for at in list(waiting) if waiting[at][0] == number}
            yield number, [due.get(at, whole) for at, whole in enumerate(given)]
            waiting |= {at: found for at in due if (found := next(groups[at], None))}
        if is_first:
            yield int(not streamed), given

    def _results(self, wants_columns: bool) -> Iterator[list[pa.Table]]:
        body, subject = self._body, f"operator {self._node.name}"
        for number, inputs in self._arguments():
            if not number and not wants_columns:
                return
            try:
                result = body.call(*map(dataframes.to_frame, inputs, body.kinds))
                tables = dataframes.to_tables(result, body.outputs, subject)
            except (Exception, SystemExit) as error:
                raise blamed(error, subject, body.place) from None
            tables = tables if number else [table.slice(0, 0) for table in tables]
            yield [table.append_column(_NUMBER, from_numbers(np.full(len(table), number))) for table in tables]

    def _batches(self, at_once: bool) -> Iterator[list[pa.Table]]:
        held: list[list[pa.Table]] = []
        rows = 0
        for tables in self._results(at_once):
            held.append(tables)
            if (rows := rows + 100 + sum(map(len, tables))) > _BATCH_ROWS and not at_once:
                yield self._joined(held)
                held, rows = [], 0
        if held:
            yield self._joined(held)

    def _joined(self, held: list[list[pa.Table]]) -> list[pa.Table]:
        joined = []
        for tables in zip(*held, strict=True):
            filled = [table for table in tables if len(table)] or [max(tables, key=lambda table: table.num_columns)]
            if len({frozenset(table.column_names) for table in filled}) > 1:
                raise self._wrong("gives other columns for some of its partitions than for others")
            try:
                joined.append(pa.concat_tables(filled, promote_options="permissive"))
            except pa.ArrowException as error:
                raise self._wrong("gives a column with values of different kinds", str(error)) from None
        return joined

    def _wrong(self, what: str, hint: str = "") -> CodeFailed:
        return CodeFailed(f"operator {self._node.name} {what}", self._body.place, hint)

    def _arrived(self, rows: pa.Table, output: int) -> Schema:
        """Puts `rows` into the table `arrived`, and gives the columns that they have for the steps."""
        offer(self._connection, rows)
        self._connection.execute(f"CREATE OR REPLACE TEMP TABLE arrived AS FROM {INCOMING}")
        node, declared = self._node, {name.lower(): type for name, type in self._body.declared[output]}
        given = {
            n.lower(): t
            for names, c in zip(node.names, node.inputs, strict=True)
            for n, t in zip(names, c.types, strict=True)
        }
        found = [(name, type) for name, type in schema_of(self._connection, "arrived") if name != _NUMBER]
        names = [name.lower() for name, _ in found]
        if self._body.declares_all and len(rows) and set(names) != set(self._expected(output) or declared):
            wanted = ", ".join(self._expected(output) or declared)
            raise self._wrong(f"gives the columns ({', '.join(names)}), but declares ({wanted})")
        for name in [*(node.traits.generates or ()), *declared] if len(rows) and len(self._body.outputs) < 2 else ():
            if name.lower() not in names and not self._body.declares_all:
                raise self._wrong(f'declares that it generates "{name}", but gives ({", ".join(names)})')
        schema = []
        for name, type in found:
            is_blank = rows[name].null_count == len(rows) and pa.types.is_null(rows[name].type)
            if wanted := declared.get(name.lower(), ""):
                if not self._converts(name, type, wanted):
                    raise self._wrong(f'declares "{name}" as {wanted}, but gives {type} values that are not')
            elif is_blank:
                wanted = given.get(name.lower(), types.VARCHAR)
            elif dataframes.may_have_been(type, was := given.get(name.lower(), "")) and self._converts(name, type, was):
                wanted = was
            schema.append((name, wanted or type))
        return tuple(schema)

    def _expected(self, output: int) -> list[str]:
        return [name.lower() for name, _ in self._node.outputs[output]] if self._node.outputs else []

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
        keys = [f"k.{name}" for name in numbered(node.start(0))]
        source = "arrived AS t" + f" JOIN {self._keys} AS k ON k.number = t.{quoting.name(_NUMBER)}" * bool(keys)
        for index, name in enumerate(node.traits.partition):
            if name.lower() in (n.lower() for n, _ in node.outputs[output]) and not positions(
                node.traits.generates or (), [name]
            ):
                value = f"TRY_CAST(t.{quoting.name(name)} AS {node.types[index]})"
                if self._count(f"{source} WHERE {value} IS DISTINCT FROM {keys[index]}"):
                    raise self._wrong(f'changes "{name}", which it is partitioned by', f'declare generates=["{name}"]')
        values = [
            f"t.{quoting.name(name)}" if at == output else "NULL"
            for at, schema in enumerate(node.outputs)
            for name, _ in schema
        ]
        values += [str(output)] * (len(node.outputs) > 1)
        try:
            self._connection.execute(
                f"INSERT INTO {table} SELECT {', '.join([*keys, *values])} FROM {source} ORDER BY t.rowid"
            )
        except duckdb.ConversionException as error:
            raise self._wrong("gives a value that its column cannot hold", Complaint.of(error).message) from None

    def discover(self, table: str) -> Apply:
        """Runs a node whose columns are not known into `table`, and gives it with them."""
        (tables,) = self._batches(at_once=True)
        outputs = tuple(self._arrived(rows, output) for output, rows in enumerate(tables))
        if not all(outputs):
            raise self._wrong("gives no columns")
        node = Apply(
            self._node.sources, self._node.name, self._node.version, self._node.names, outputs, self._node.traits
        )
        create_table(self._connection, table, node.types)
        for output, rows in enumerate(tables):
            if len(tables) > 1:
                self._arrived(rows, output)
            self._store(table, node, output)
        return node

    def run(self, table: str) -> None:
        node, is_whole = self._node, not (self._node.traits.partition or self._node.traits.rowwise)
        create_table(self._connection, table, node.types)
        for tables in self._batches(at_once=False):
            for output, rows in enumerate(tables):
                found, expected = self._arrived(rows, output), node.outputs[output]
                if self._body.declares_all or found == expected:
                    pass
                elif is_whole or (len(rows) and not _fits(found, expected, rows)):
                    raise Misguessed(f"operator {node.name} gives other columns than it did", self._body.place)
                if len(rows):
                    self._store(table, node, output)


def _fits(found: Schema, expected: Schema, rows: pa.Table) -> bool:
    """Whether the other partitions may account for the difference."""
    have = dict(found)
    return have.keys() == dict(expected).keys() and all(
        have[name] == type
        or rows[name].null_count == len(rows)
        or (types.is_number(type) and types.always_casts(have[name], type))
        for name, type in expected
    )
