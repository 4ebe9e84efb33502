"""Types and values on their way between DuckDB and Spark, which is always through Arrow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from forerun.engines.duckdb import connect
from forerun.engines.spark.names import quoted
from forerun.sql import quoting
from forerun.sql.generate import numbered

if TYPE_CHECKING:
    import duckdb

_PLAIN = {
    "boolean": "BOOLEAN",
    "byte": "TINYINT",
    "short": "SMALLINT",
    "integer": "INTEGER",
    "long": "BIGINT",
    "float": "FLOAT",
    "double": "DOUBLE",
    "string": "VARCHAR",
    "char": "VARCHAR",
    "varchar": "VARCHAR",
    "date": "DATE",
    "timestamp_ntz": "TIMESTAMP",
    "timestamp": "TIMESTAMP WITH TIME ZONE",
    "binary": "BLOB",
    "void": "INTEGER",
}


class Unmovable(ValueError):
    """A type or a value that the other side would take for another."""


def duckdb_type(type: Any) -> str:
    """DuckDB's name for one of Spark's types. A struct's fields are always quoted."""
    match type.typeName():
        case "decimal":
            return f"DECIMAL({type.precision},{type.scale})"
        case "array":
            return f"{duckdb_type(type.elementType)}[]"
        case "struct" if len({name.lower() for name in type.names}) == len(type.names) > 0:
            return f"STRUCT({', '.join(f'{quoting.name(f.name)} {duckdb_type(f.dataType)}' for f in type.fields)})"
        case name if name in _PLAIN:
            return _PLAIN[name]
    raise Unmovable(f"forerun cannot read the type {type.simpleString()}")


def spark_type(type: Any) -> str:
    """The name of one of Spark's types, with no collation, length or NOT NULL in it."""
    match type.typeName():
        case "array":
            return f"array<{spark_type(type.elementType)}>"
        case "struct":
            return f"struct<{', '.join(f'{quoted(f.name)}: {spark_type(f.dataType)}' for f in type.fields)}>"
        case "string" | "char" | "varchar":
            return "string"
        case "void":
            return "int"
    return str(type.simpleString())


def nested_name(type: str, flat: Callable[[str], str | None]) -> str | None:
    """Spark's name for a list or a struct, given its names for the types in them."""

    def name(type: Any) -> str | None:
        if type.id not in ("list", "struct"):
            return flat(str(type))
        parts = {field: name(child) for field, child in type.children}
        if None in parts.values() or "" in parts or len({field.lower() for field in parts}) < len(type.children):
            return None
        if type.id == "list":
            return f"array<{parts['child']}>"
        return f"struct<{', '.join(f'{quoted(field)}: {part}' for field, part in parts.items())}>"

    with connect() as connection:
        return name(connection.sqltype(type))


def mismatch(found: Any, wanted: Any) -> str:
    """Why a cast from one of Spark's schemas to the other could change a value; empty if it can only raise."""
    if len(found) != len(wanted):
        return f"there are {len(found)} columns where {len(wanted)} were expected"
    for number, (have, want) in enumerate(zip(found, wanted, strict=True), 1):
        source, target = have.dataType, want.dataType
        exact = all(type.typeName() in ("byte", "short", "integer", "long", "decimal") for type in (source, target))
        widens = exact and getattr(source, "scale", 0) <= getattr(target, "scale", 0)
        if not (widens or source.typeName() == "void" or spark_type(source) == spark_type(target)):
            return f"column {number} has the type {spark_type(source)} where {spark_type(target)} was expected"
    return ""


def typed(select: str, types: Sequence[str]) -> str:
    """A DuckDB SELECT with the columns c0, c1 and so on, of exactly `types`."""
    names = numbered(len(types))
    columns = ", ".join(f"CAST({name} AS {type}) AS {name}" for name, type in zip(names, types, strict=True))
    return f"SELECT {columns} FROM ({select}) AS t({', '.join(names)})"


def arrow_schema(types: Sequence[str], connection: duckdb.DuckDBPyConnection) -> pa.Schema:
    nothing = typed(f"SELECT {', '.join('NULL' for _ in types)} LIMIT 0", types)
    return pa.schema([(field.name, _plain(field.type)) for field in connection.sql(nothing).to_arrow_table().schema])


def _plain(type: pa.DataType) -> pa.DataType:
    """One spelling for types that differ only in their layout."""
    if pa.types.is_list(type) or pa.types.is_large_list(type):
        return pa.list_(_plain(type.value_type))
    if pa.types.is_struct(type):
        return pa.struct([(field.name, _plain(field.type)) for field in type])
    if pa.types.is_timestamp(type) and type.tz:
        return pa.timestamp(type.unit, "UTC")
    if pa.types.is_decimal(type):
        return pa.decimal128(type.precision, type.scale)
    return {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}.get(type, type)


def conformed(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """`rows` in `schema`, with every value as it was."""
    if rows.num_columns != len(schema):
        raise Unmovable(f"there are {rows.num_columns} columns where {len(schema)} were expected")
    columns = []
    for number, (column, field) in enumerate(zip(rows.columns, schema, strict=True), 1):
        try:
            if not _converts(_plain(column.type), field.type):
                raise Unmovable(f"it has the type {column.type} where {field.type} was expected")
            for chunk in column.chunks:
                _check(chunk)
            exact = pa.types.is_integer(column.type) and pa.types.is_decimal(field.type)
            columns.append((column.cast(pa.decimal128(19)) if exact else column).cast(field.type))
        except (Unmovable, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise Unmovable(f"column {number}: {error}") from None
    return pa.Table.from_arrays(columns, schema=schema)


def _converts(found: pa.DataType, wanted: pa.DataType) -> bool:
    """Whether Arrow's cast keeps the value or else raises."""
    exact = all(pa.types.is_integer(type) or pa.types.is_decimal(type) for type in (found, wanted))
    return bool(found == wanted or exact or pa.types.is_null(found))


def _check(values: pa.Array) -> None:
    type = values.type
    if pa.types.is_struct(type):
        for field in values.flatten():
            _check(field)
    elif pa.types.is_list(type) or pa.types.is_large_list(type):
        _check(values.flatten())
    elif pa.types.is_date32(type) or pa.types.is_timestamp(type):
        # DuckDB's infinities are the extreme numbers, which are ordinary days to Spark.
        ends = pc.min_max(values.view(pa.int32() if type.bit_width == 32 else pa.int64())).as_py()
        if max(abs(end or 0) for end in ends.values()) >= 2 ** (type.bit_width - 1) - 1:
            raise Unmovable("Spark has no infinite dates or times")
    else:
        values.validate(full=True)  # text that is not UTF-8, and a HUGEINT of 39 digits
