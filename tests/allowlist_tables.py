"""The tables of docs/what-runs-where.md, from the allowlists."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from forerun.engines.dialects.allowlist import GROUPS, Entry
from forerun.engines.dialects.dialect import AllowlistDialect
from forerun.engines.postgres.dialect import PostgresDialect
from forerun.engines.spark.dialect import SparkDialect
from forerun.plan import types

PAGE = Path(__file__).parents[1] / "docs/what-runs-where.md"
_AS_WRITTEN = {"~~": "like", "!~~": "not like", "~~*": "ilike", "!~~*": "not ilike", "count_star": "count(*)"}
_WORDS = {"only": "a scalar subquery"}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") or "no" for cell in line) + " |\n" for line in lines)


def _signature(entry: Entry) -> str:
    words = [f"constant {word[:-1]}" if word.endswith("'") else word for word in entry.takes.split()]
    text = f"({', '.join(words)})" + f" to {entry.gives}" * (entry.gives != "any" and entry.names == "cast")
    return f"{text.replace('|', '/').replace('...', '…')} {entry.note}".strip()


def _signatures(entries: Sequence[Entry]) -> list[str]:
    """Without the entries that only give other SQL for some of the calls that a later one takes."""
    return [_signature(e) for i, e in enumerate(entries) if e.note or not (e.when and entries[i + 1 :])]


def _functions(titles: Sequence[str], lists: Sequence[Sequence[Entry]]) -> str:
    """Functions that take the same on every engine share a row."""
    rows: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name in dict.fromkeys(name for entries in lists for entry in entries for name in entry.functions):
        cells = ["<br>".join(_signatures([e for e in entries if name in e.functions])) for entries in lists]
        rows[tuple(cells)].append(_WORDS.get(name) or f"`{_AS_WRITTEN.get(name, name)}`")
    return _table(["function", *titles], ([", ".join(names), *cells] for cells, names in rows.items()))


def what_runs_where(dialects: Sequence[AllowlistDialect]) -> str:
    """Markdown sections with a column for each dialect."""
    titles, writers = [dialect.title for dialect in dialects], [dialect.writer for dialect in dialects]
    held = dict.fromkeys(type for writer in writers for type in writer.type_names)
    type_rows = (
        [t.replace(types.TIMESTAMPTZ, "TIMESTAMPTZ"), *(w.type_names.get(t, "") for w in writers)] for t in held
    )
    features = sorted({feature for writer in writers for feature in writer.features})
    feature_rows = ([f"`{feature}`", *("yes" * (feature in w.features) for w in writers)] for feature in features)
    groups = ([word, ", ".join(members)] for word, members in GROUPS.items())
    return "\n".join(
        [
            "## Types\n",
            _table(["DuckDB", *titles], type_rows),
            "The tables below give the arguments' types after DuckDB's implicit casts, with these words for several:\n",
            _table(["word", "types"], [*groups, ["any", "each type that the engine has"]]),
            "## Operators and functions\n",
            _functions(titles, [writer.scalars for writer in writers]),
            "## Aggregates\n",
            "They take `FILTER`, and either `DISTINCT` or `OVER`. None takes `ORDER BY` among its arguments.\n",
            _functions(titles, [writer.measures for writer in writers]),
            "## Window functions\n",
            "They need an `ORDER BY`. A frame's offsets are whole numbers, and those of `RANGE` need an integer key.\n",
            _functions(titles, [writer.windows for writer in writers]),
            _table(["clause", *titles], feature_rows),
        ]
    )


def current_page() -> str:
    prose, mark, _ = PAGE.read_text().partition(" -->\n\n")
    return prose + mark + what_runs_where([PostgresDialect(), SparkDialect()])


if __name__ == "__main__":
    PAGE.write_text(current_page())
