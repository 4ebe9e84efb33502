"""What a statement names. Kept apart from the parser, so that a cached one is read without loading DuckDB."""

import re
from collections.abc import Callable, Sequence

import msgspec


class Mention(msgspec.Struct, frozen=True, array_like=True):
    """A name and where it stands, in characters."""

    name: str
    offset: int
    width: int
    has_alias: bool = False


class References(msgspec.Struct, frozen=True, omit_defaults=True):
    end: int = 0
    """Where the statement ends, before any semicolon."""
    tables: tuple[Mention, ...] = ()
    params: tuple[Mention, ...] = ()
    functions: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    arguments: dict[str, list[str]] = {}
    """The names, strings and `$params` passed to each function. Any may be a table, if that reaches `query_table`."""
    reads_rowid: bool = False
    unversioned: str = ""
    """What it reads that has no version, such as a file whose name is computed."""
    data_shaped: bool = False
    """Whether its columns follow the data, as those of a PIVOT with no IN list do."""
    is_ordered: bool = False
    """Whether it ends in ORDER BY."""


class MacroDefinition(msgspec.Struct, frozen=True):
    name: str
    offset: int
    statement: str
    """The statement that defines it as a temporary macro."""
    references: References


def with_params(text: str, params: Sequence[Mention], spell: Callable[[Mention], str]) -> str:
    """`text` with something else in place of each param."""
    for param in reversed(params):
        text = text[: param.offset] + spell(param) + text[param.offset + param.width :]
    return text


def is_file_name(table: str) -> bool:
    """Whether DuckDB would read `table` as a file, if there is no table of that name."""
    return bool(re.fullmatch(r"(?i).*\.(csv|tsv|parquet|json|jsonl|ndjson)(\.gz|\.zst)?|.*[/\\].*", table))


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


VOLATILE = _names(
    """random uuid uuidv4 uuidv7 gen_random_uuid nextval currval setval setseed sleep_ms stats vector_type write_log
    current_connection_id current_query current_query_id current_transaction_id txid_current current_setting
    getvariable"""
)
READS_DATE = _names("current_date today one_argument_age")
READS_TIME = _names(
    """now current_timestamp get_current_timestamp transaction_timestamp current_time get_current_time localtime
    localtimestamp current_localtime current_localtimestamp ago pg_conf_load_time pg_postmaster_start_time"""
)
READS_TABLE_BY_NAME = _names("query query_table histogram_values histogram_table")
READS_FILES = _names(
    """read_csv read_csv_auto read_json read_json_auto read_json_objects read_json_objects_auto read_ndjson
    read_ndjson_auto read_ndjson_objects read_parquet parquet_scan read_text read_blob read_duckdb glob sniff_csv
    parquet_metadata parquet_schema parquet_file_metadata parquet_kv_metadata"""
)
PURE_TABLE_FUNCTIONS = _names("range generate_series unnest repeat repeat_row json_each json_tree")
