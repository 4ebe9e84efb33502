"""Dividing a table's rows among files, so that new rows fall in new ones.

Each version of a row bears the number of the transaction that wrote it. A generation is the set of numbers that one
fetch saw first. Only speed rests on that: whether a file is still right is told by a checksum of its rows' places
and numbers, which the server works out in each snapshot.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from forerun.engines.postgres.session import Session
from forerun.engines.postgres.tables import Snapshot, Table
from forerun.engines.versions import digest

Span = tuple[int, int, int]
"""The first number, the one after the last, and their generation."""

_MOST_PARTS = 96
_MOST_SLICES = 16
_SLICE_PAGES = 8192
_MOST_CELLS = 1024
_MOST_SPANS = 8192


class Part(NamedTuple):
    """The rows of one generation within one slice of the table's pages."""

    rows: int
    checksum: str
    first_page: int
    last_page: int


class Survey(NamedTuple):
    spans: list[Span]
    parts: dict[int, Part]


class _Group(NamedTuple):
    generation: int
    slice: int
    member: int
    rows: int
    hashes: str
    first_page: int
    last_page: int


def slices(table: Table) -> list[int]:
    """The pages at which a large table is cut, so that one changed row does not have all of it fetched again."""
    pages = [member.pages for member in table.members] or [0]
    count = min(_MOST_SLICES, sum(pages) // _SLICE_PAGES)
    return sorted({max(pages) * at // count for at in range(1, count)})


def part_of_row(spans: Sequence[Span], cuts: Sequence[int], snapshot: Snapshot) -> str:
    """An expression for the key of a row's part. Each row lies in one of the spans."""
    owners = ",".join(str(owner) for *_, owner in spans)
    span = _interval(_number(snapshot), [first for first, *_ in spans])
    return f"('{{{owners}}}'::int[])[{span}] * {_MOST_SLICES} + {_slice(cuts)}"


def survey(session: Session, table: Table, spans: Sequence[Span], cuts: Sequence[int], snapshot: Snapshot) -> Survey:
    """One scan, which sends no rows. Numbers that may still commit stay free for a later generation."""
    spans = [(first, min(end, snapshot.next), owner) for first, end, owner in spans if first < snapshot.next]
    settled = snapshot.oldest_running
    cells = range(settled, snapshot.next, (snapshot.next - settled) // _MOST_CELLS + 1)
    edges = sorted({-(2**32), *cells, snapshot.next, *(edge for span in spans for edge in span[:2])})
    found = session.rows(
        f"""SELECT {_interval("number", edges)} - 1, {_slice(cuts)}, tableoid::int8, count(*),
            sum(hashtidextended(ctid, number))::text,
            (min(ctid)::text::point)[0]::int8, (max(ctid)::text::point)[0]::int8
        FROM (SELECT tableoid, ctid, {_number(snapshot)} AS number FROM {table.name}) AS t GROUP BY 1, 2, 3"""
    )
    index = {edge: at for at, edge in enumerate(edges)}
    owners = {at: owner for first, end, owner in spans for at in range(index[first], index[end])}
    new = max(owners.values(), default=-1) + 1
    for at in (*range(index[settled]), *(row[0] for row in found)):
        owners.setdefault(at, new)
    groups = [_Group(owners[at], *rest) for at, *rest in found]
    alive = {group.generation for group in groups}
    spans = _joined((edges[at], edges[at + 1], owner) for at, owner in sorted(owners.items()) if owner in alive)
    if (young := _merged_from(groups, len(spans))) is not None:
        groups = [group._replace(generation=min(group.generation, young)) for group in groups]
        spans = _joined((first, end, min(owner, young)) for first, end, owner in spans)
    return Survey(spans, _parts(groups, table))


def _number(snapshot: Snapshot) -> str:
    """A row keeps the low 32 bits, and is given the latest number that has them. `age` is quicker than a cast."""
    last = snapshot.next - 1
    return f"({last} - (((SELECT {last - 3}::int8 - age('3'::xid)) + age(xmin)) & 4294967295))"


def _interval(number: str, edges: Sequence[int]) -> str:
    return f"width_bucket({number}, '{{{','.join(map(str, edges))}}}'::int8[])"


def _slice(cuts: Sequence[int]) -> str:
    places = ",".join(f'"({page},0)"' for page in cuts)
    return f"width_bucket(ctid, '{{{places}}}'::tid[])" if cuts else "0::int"


def _joined(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for first, end, owner in spans:
        if joined and joined[-1][1:] == (first, owner):
            first = joined.pop()[0]
        joined.append((first, end, owner))
    return joined


def _merged_from(groups: Sequence[_Group], spans: int) -> int | None:
    """The generation into which all younger ones go, once there are too many. Large old ones are left alone."""
    rows: dict[int, int] = defaultdict(int)
    parts: dict[int, set[int]] = defaultdict(set)
    for group in groups:
        rows[group.generation] += group.rows
        parts[group.generation].add(group.slice)
    if spans > _MOST_SPANS:
        return min(rows)
    if sum(map(len, parts.values())) <= _MOST_PARTS:
        return None
    younger, kept = sum(rows.values()), 0
    for generation in sorted(rows):
        younger -= rows[generation]
        kept += len(parts[generation])
        if rows[generation] * _MOST_SLICES < younger or kept > _MOST_PARTS // 3:
            break
    return generation


def _parts(groups: Sequence[_Group], table: Table) -> dict[int, Part]:
    """A place means the same row only within one file of the server's, and a rewrite makes another."""
    files = {member.oid: member.file for member in table.members}
    by_key: dict[int, list[_Group]] = defaultdict(list)
    for group in groups:
        by_key[group.generation * _MOST_SLICES + group.slice].append(group)
    parts = {}
    for key, own in sorted(by_key.items()):
        hashes: dict[tuple[int, int], int] = defaultdict(int)
        for group in own:
            hashes[group.member, files.get(group.member, 0)] += int(group.hashes)
        rows = sum(group.rows for group in own)
        first, last = min(group.first_page for group in own), max(group.last_page for group in own)
        parts[key] = Part(rows, digest(rows, sorted(hashes.items())), first, last)
    return parts
