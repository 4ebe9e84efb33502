"""Where a column comes from and where it goes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from forerun.errors import ProjectError, did_you_mean
from forerun.plan.lineage import origins
from forerun.plan.names import folded
from forerun.plan.nodes import Node, Scan
from forerun.plan.traverse import walk
from forerun.run.commands.checking import lift_everything
from forerun.run.context import Context
from forerun.run.lifting import Lifter
from forerun.run.reports import Lineage, Link
from forerun.sql.binder import Text
from forerun.sql.generate import numbered
from forerun.store.ledger import FAILING, LATEST, PREVIOUS, TESTS, own_name


def _reads_own_rows(node: Node, text: Text) -> bool:
    """Whether part of the step ran ahead of the plan, into a table that does not tell where its rows came from."""
    scans = (each for each in walk([node]) if isinstance(each, Scan) and each not in text.placeholders.values())
    return any(own_name(s.label) == text.step or list(dict(s.schema)) == list(numbered(s.width)) for s in scans)


def _links(lifter: Lifter) -> Iterator[Link]:
    """The stages of a step count as the step, so a mended column also comes from what it is set to."""
    project = lifter.relations.context.project
    for key, step in project.steps.items():
        if step.table and step.references.tables:  # its rows are read from its table, but its SQL says how they came
            with suppress(ProjectError):
                lifter.lift(reads := project.reads(step))
                lifter.lifted[key] = lifter.relations.lift(text := lifter.text_of(step, reads))
                lifter.texts[key] = text
    for key, text in lifter.texts.items():
        if key.startswith((LATEST, TESTS)) or (
            key.startswith(FAILING) and not lifter.relations.context.project.readers[key]
        ):
            continue
        lifted = lifter.lifted.get(key)
        if lifted and _reads_own_rows(lifted.query.node, text):
            lifted = None
        query = lifted.query if lifted else text.opaque(lifter.queries[key].schema)
        for name, found in zip(query.names, origins(query.node), strict=False):
            for table, column in sorted(found):
                ends = f"{text.step}.{name}", f"{own_name(table)}.{column}"
                if ends[0] != ends[1]:
                    yield Link(column=ends[0], reads=ends[1], exact=bool(lifted and not lifted.declined))
    for key in (key for key in lifter.queries if key.startswith(PREVIOUS)):
        history = lifter.relations.context.project.name_of(key)
        for name in lifter.queries[key].names:
            yield Link(column=f"{history}.{name}", reads=f"{history.removeprefix(PREVIOUS)}.{name}", exact=True)


def _follow(start: str, edges: Mapping[str, list[Link]], onward: Callable[[Link], str]) -> list[Link]:
    found, queue, seen = [], [start], {start}
    for column in queue:
        found += edges.get(column, [])
        ends = [end for end in map(onward, edges.get(column, ())) if end not in seen]
        seen.update(ends)
        queue += ends
    return found


def lineage(context: Context, column: str) -> Lineage:
    lifters = list(lift_everything(context))
    name_of = context.project.name_of
    queries = [(own_name(name_of(key)), query) for lifter in lifters for key, query in lifter.queries.items()]
    columns = [f"{table}.{name}" for table, query in queries for name in query.names]
    start = next((name for name in columns if folded(name) == folded(column)), None)
    if start is None:
        raise ProjectError(
            f'no column named "{column}"', hint=did_you_mean(column, columns) or "write it as step.column"
        )
    sources: dict[str, list[Link]] = defaultdict(list)
    readers: dict[str, list[Link]] = defaultdict(list)
    for link in {(link.column, link.reads): link for lifter in lifters for link in _links(lifter)}.values():
        sources[link.column].append(link)
        readers[link.reads].append(link)
    upstream = _follow(start, sources, lambda link: link.reads)
    return Lineage(column=start, upstream=upstream, downstream=_follow(start, readers, lambda link: link.column))
