"""The ways in which some trees could share work, each with what it would save."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from forerun.optimize.forest import Change, Forest, TreeName, shared_in
from forerun.optimize.rule import Rewrite, Trail
from forerun.optimize.search import Search
from forerun.optimize.sharing.covers import Cover, share_finer_aggregate, share_similar_parts
from forerun.optimize.sharing.parts import Part, Parts, is_in_block
from forerun.optimize.sharing.split_merge import Use, costly_uses, split_and_merge
from forerun.plan.expressions import Expr
from forerun.plan.nodes import Aggregate, Filter, Node, Project, Shared
from forerun.plan.traverse import replaced, stamp, until_shared, walk

T = TypeVar("T")
_SELECTIVE = 0.85
RISK = 3
"""Storing counts so many times: it is sure to be paid, while DuckDB may skip much of what the readers seem to do."""
_MANY = 8
"""A node too cheap to matter alone is still looked at, if so many like it would matter together."""


@dataclass(frozen=True, eq=False)
class Proposal:
    shared: Shared
    replacements: Mapping[Node, Node]
    saving: float
    trail: Trail

    def change(self, trees: Mapping[TreeName, Node]) -> Change | None:
        """None where a node that it replaces is no longer there."""
        holders = {
            name: tree for name, tree in trees.items() if not self.replacements.keys().isdisjoint(nodes_of(tree))
        }
        if not self.replacements.keys() <= {node for tree in holders.values() for node in nodes_of(tree)}:
            return None
        changed = {name: replaced(tree, self.replacements) for name, tree in holders.items()}
        return Change({self.shared: self.shared.input, **changed}, self.trail)


def nodes_of(tree: Node) -> frozenset[Node]:
    if "nodes_of" not in vars(tree):
        vars(tree)["nodes_of"] = frozenset(walk([tree], until_shared))
    found: frozenset[Node] = vars(tree)["nodes_of"]
    return found


class _Group(NamedTuple):
    """Nodes that one rule could cover."""

    rule: Callable[..., Any]
    tops: tuple[Node, ...]
    cost: float
    """What the work that they could share costs them now."""
    covers: Callable[[], Iterable[Cover]]


def _classes(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    found: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return list(found.values())


class Proposer:
    def __init__(self, search: Search, parts: Parts) -> None:
        self._search, self._model, self._parts = search, search.model, parts
        self._weighed: dict[object, list[Proposal]] = {}
        self._around: dict[Node, list[Part]] = {}
        self._counts: Counter[Node] = Counter()

    def proposals(self, forest: Forest, trees: Mapping[TreeName, Node]) -> Iterator[Proposal]:
        """For `trees`, which are some of the forest's or would be. The costliest work is looked at first."""
        if not self._search.has_time:
            return
        self._counts, tops = _occurrences(trees.values())
        nodes = [node for node in self._counts if self._search.matters(_MANY * self._model.cost(node))]
        groups = [
            *self._aggregates([node for node in nodes if isinstance(node, Aggregate)]),
            *self._blocks([node for node in nodes if node in tops and not isinstance(node, Shared)]),
            *self._uses(forest, trees, [node for node in nodes if isinstance(node, Project)]),
        ]
        for group in sorted(groups, key=lambda group: -group.cost):
            if group.rule.__name__ not in self._search.driver.disabled:
                key = (group.rule, group.cost, group.tops, tuple(self._counts[top] for top in group.tops))
                if key not in self._weighed and self._search.is_worthwhile(group.cost):
                    self._weighed[key] = list(filter(None, (self._weigh(forest, group, c) for c in group.covers())))
                yield from (p for p in self._weighed.get(key, ()) if p.shared not in forest.trees)

    def _weigh(self, forest: Forest, group: _Group, cover: Cover) -> Proposal | None:
        search, model, step = self._search, self._model, group.tops[0].step
        search.versions += 1
        body = search.best(stamp(cover.node, step))
        saving = -model.cost(body.node) - RISK * model.storing(body.node)
        if group.cost + saving < 0 and model.noise is None:
            return None
        shared = forest.new_shared(body.node, step)
        replacements, trails = {}, []
        for top, reader in zip(group.tops, cover.readers(shared), strict=True):
            if reader is not None:
                assert reader.types == top.types, f"{group.rule.__name__} turned {top.types} into {reader.types}"
                version = search.driver.simplify(stamp(reader, top.step))
                if (gain := model.cost(top) - model.cost(version.node)) > 0:
                    replacements[top], saving = version.node, saving + gain * self._counts[top]
                    trails.append(Rewrite(group.rule.__name__, top.step))
        if sum(self._counts[top] for top in replacements) < (1 if group.rule is split_and_merge else 2):
            return None
        return Proposal(shared, replacements, saving, (*trails, body.trail))

    def _is_selective(self, node: Node, condition: Expr) -> bool:
        return self._model.rows(Filter(node, (condition,))) < _SELECTIVE * self._model.rows(node)

    def _alone(self, part: Part) -> Node:
        return self._search.driver.simplify(part.node).node

    def _subsets(
        self, members: list[T], part_of: Callable[[T], Part], *keys: Callable[[T], Hashable]
    ) -> Iterator[list[T]]:
        """All, the half with the fewest rows, and those that agree in one of `keys` or in the filter of a leaf."""
        if sum(self._counts[part_of(member).top] for member in members) < 2:
            return
        block = part_of(members[0]).block

        def filter_of(position: int, member: T) -> Hashable:
            return frozenset(c for c in part_of(member).filters if c.columns <= block.span(position))

        subsets = [members]
        if len(members) > 3:
            by_rows = sorted(members, key=lambda member: self._model.rows(self._alone(part_of(member))))
            subsets.append([member for member in members if member in by_rows[: len(members) // 2]])
        by_leaf: list[Callable[[T], Hashable]] = [partial(filter_of, i) for i in range(part_of(members[0]).count)]
        for key in (*keys, *by_leaf):
            subsets += _classes(members, key)
        for subset in {tuple(map(id, subset)): subset for subset in subsets}.values():
            if len(subset) > 1 or self._counts[part_of(subset[0]).top] > 1:
                yield subset

    def _aggregates(self, nodes: Sequence[Aggregate]) -> Iterator[_Group]:
        parts = {node: self._parts.below(node) for node in nodes}

        def keys_of(node: Aggregate) -> Hashable:
            return frozenset(parts[node].lowered(key) for key in node.keys)

        for similar in _classes(nodes, lambda node: parts[node].signature):
            for subset in self._subsets(similar, parts.__getitem__, keys_of):
                cost = sum(self._model.cost(node) * self._counts[node] for node in subset)
                covers = partial(share_finer_aggregate, subset, [parts[node] for node in subset], self._is_selective)
                yield _Group(share_finer_aggregate, tuple(subset), cost, covers)

    def _blocks(self, tops: Sequence[Node]) -> Iterator[_Group]:
        centres = {top: self._centre(top) for top in tops}
        readers = Counter(
            self._parts.block(top).leaves[at] for top, at in centres.items() for _ in range(self._counts[top])
        )
        for top, at in centres.items():
            if top not in self._around and readers[self._parts.block(top).leaves[at]] > 1:
                self._around[top] = list(self._parts.around(top, at))
        parts = [part for top in tops for part in self._around.get(top, ())]
        for similar in _classes(parts, lambda part: part.signature):
            for subset in self._subsets(list({part.top: part for part in similar}.values()), lambda part: part):
                cost = sum(self._model.cost(self._alone(part)) * self._counts[part.top] for part in subset)
                yield _Group(
                    share_similar_parts, tuple(part.top for part in subset), cost, partial(self._similar, subset)
                )

    def _similar(self, parts: Sequence[Part]) -> list[Cover]:
        return [share_similar_parts(parts, self._is_selective)]

    def _centre(self, top: Node) -> int:
        """The costliest leaf of a block."""
        leaves = self._parts.block(top).leaves
        return max(range(len(leaves)), key=lambda position: self._model.cost(leaves[position]))

    def _uses(self, forest: Forest, trees: Mapping[TreeName, Node], nodes: Sequence[Project]) -> Iterator[_Group]:
        for same in _classes((use for node in nodes for use in costly_uses(node)), lambda use: use.work):
            chosen: list[Use] = []
            for use in same:  # one whose input needs another's result cannot be done together with it
                if not any(
                    _needs(forest, trees, first.node.input, second.node)
                    for other in chosen
                    for first, second in ((use, other), (other, use))
                ) and use.node not in (other.node for other in chosen):
                    chosen.append(use)
            cost = sum(self._model.cost(use.node) * self._counts[use.node] for use in chosen)
            yield _Group(split_and_merge, tuple(use.node for use in chosen), cost, partial(_split, chosen))


def _split(uses: Sequence[Use]) -> list[Cover]:
    return [split_and_merge(uses)]


def _needs(forest: Forest, trees: Mapping[TreeName, Node], node: Node, other: Node) -> bool:
    def below(above: Node) -> Sequence[Node]:
        return [trees.get(above) or forest.trees[above]] if isinstance(above, Shared) else above.inputs

    return other in walk([node], below if shared_in(node) else until_shared)


def _occurrences(trees: Iterable[Node]) -> tuple[Counter[Node], set[Node]]:
    """How often each node is computed, and the nodes in which a block ends."""
    counts: Counter[Node] = Counter()
    stack = list(trees)
    tops = set(stack)
    while stack:
        counts[node := stack.pop()] += 1
        stack += until_shared(node)
        tops.update(() if is_in_block(node) else until_shared(node))
    return counts, tops
