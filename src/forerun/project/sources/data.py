"""A loaded source, and the SQL that reads it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from forerun.project.sources.listing import SourceFile
from forerun.project.sources.manifest import Access
from forerun.project.sources.raw import parquet_reader
from forerun.sql import quoting

_SPOTS = 12
_MOST_BRANCHES = 16
_ROWS_PER_FILE = 1_000


@dataclass(frozen=True)
class Part:
    """One file of a source. Read it through `SourceData.select`: its Parquet may have narrower types."""

    file: SourceFile
    parquet: str  # the file itself or its parsed copy; empty for a text file with no rows
    rows: int
    access: Access
    keys: tuple[str | None, ...] = ()  # for each column, the value that a key=value folder gives it; or nothing
    hides_virtual_columns: bool = False  # it has a column of its own named file_index or file_row_number


@dataclass(frozen=True)
class SourceData:
    """A source's files under one schema."""

    name: str
    columns: tuple[tuple[str, str], ...]
    parts: tuple[Part, ...]

    @property
    def rows(self) -> int:
        """The number of rows in all parts."""
        return sum(part.rows for part in self.parts)

    @property
    def bulk(self) -> int:
        """Its rows, or as many as could be read in the time that opening its files takes."""
        return max(self.rows, _ROWS_PER_FILE * (len(self.parts) - 1))

    def select(self, parts: Sequence[Part] | None = None) -> str:
        """One SELECT that gives exactly `columns`, over all or some parts."""
        filled = [part for part in (self.parts if parts is None else parts) if part.rows]
        groups = [list(run) for _, run in groupby(filled, _branch)]
        if len(groups) > _MOST_BRANCHES:
            # File order is kept while that costs few branches.
            merged: dict[object, list[Part]] = {}
            for part in filled:
                merged.setdefault(_branch(part), []).append(part)
            groups = list(merged.values())
        return self._union([self._scan(group) for group in groups])

    def sample(self, rows: int) -> str:
        """A SELECT of about `rows` rows, in runs from spots spread evenly over the source."""
        if self.rows <= rows:
            return self.select()
        ends = list(accumulate(part.rows for part in self.parts))
        spots = max(1, min(_SPOTS, rows))
        ranges: dict[int, list[tuple[int, int]]] = {}
        for spot in range(spots):
            start = spot * ends[-1] // spots
            stop = start + rows // spots
            while start < stop:
                index = bisect_right(ends, start)
                first, end = ends[index] - self.parts[index].rows, min(stop, ends[index])
                ranges.setdefault(index, []).append((start - first, end - first))
                start = end
        whole = [index for index, runs in ranges.items() if runs == [(0, self.parts[index].rows)]]
        selects = [self.select([self.parts[index] for index in whole])] if whole else []
        for index in sorted(ranges.keys() - whole):
            scan = self._scan([self.parts[index]])
            for start, stop in ranges[index]:
                if self.parts[index].hides_virtual_columns:
                    selects.append(f"({scan} LIMIT {stop - start} OFFSET {start})")
                else:
                    selects.append(f"{scan} WHERE part.file_row_number BETWEEN {start} AND {stop - 1}")
        return self._union(selects)

    def _union(self, selects: list[str]) -> str:
        if not selects:
            nulls = ", ".join(f"CAST(NULL AS {type_}) AS {quoting.name(name)}" for name, type_ in self.columns)
            return f"SELECT {nulls} WHERE false"
        return (
            selects[0]
            if len(selects) == 1 and selects[0][0] != "("
            else f"SELECT * FROM ({' UNION ALL '.join(selects)})"
        )

    def _scan(self, parts: Sequence[Part]) -> str:
        values = (
            f"{value or _folder_value(parts, index, type_)} AS {quoting.name(name)}"
            for index, (value, (name, type_)) in enumerate(zip(parts[0].access.values, self.columns, strict=True))
        )
        return f"SELECT {', '.join(values)} FROM {parquet_reader([part.parquet for part in parts])} AS part"


def _branch(part: Part) -> object:
    """Parts that agree on this are read by one scan."""
    return part.access, part.keys if part.hides_virtual_columns else None


def _folder_value(parts: Sequence[Part], column: int, type_: str) -> str:
    keys = [part.keys[column] if part.keys else None for part in parts]
    literals = ["NULL" if key is None else quoting.string(key) for key in keys]
    if len(set(literals)) == 1:
        return f"CAST({literals[0]} AS {type_})"
    # DuckDB skips whole files on a filter that depends only on file_index.
    return f"CAST([{', '.join(literals)}] AS {type_}[])[CAST(part.file_index AS BIGINT) + 1]"
