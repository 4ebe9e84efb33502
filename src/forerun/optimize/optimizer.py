"""The stages from a lifted plan to the cheapest one found."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from math import sqrt
from typing import NamedTuple

from forerun.cost.model import CostModel
from forerun.optimize import readers
from forerun.optimize.copies import decode_source_once, gain, scans_in
from forerun.optimize.driver import Driver
from forerun.optimize.exhaustive import MOST_VERSIONS, search_exhaustively
from forerun.optimize.forest import DEEPEST_TREE, Change, Forest, TreeName, shared_in, with_sharing
from forerun.optimize.rule import Rewrite, Version, rewrites_in
from forerun.optimize.search import MARGIN, Search
from forerun.optimize.sharing.parts import Parts
from forerun.optimize.sharing.proposals import RISK, Proposer
from forerun.optimize.sharing.selection import share_common_work
from forerun.plan.nodes import Filter, Node, Opaque, Project, Scan, Shared
from forerun.plan.traverse import replaced, until_shared, walk

_SAMPLED_FROM_SECONDS = 0.05
_MOST_PER_SCAN = 15
"""A guess from metadata can make a join explode: for the budget, a plan costs at most so many times its scans."""
_SECONDS_AT_ONE = 0.25
"""Planning time grows with the root of the run's cost, as the first rewrites found are the ones that save most."""
_LEAST_SECONDS = 0.1
_NOTHING_SECONDS = 0.003
_NEGLIGIBLE_SHARE = 0.003


class Optimized(NamedTuple):
    roots: list[Node]
    rewrites: list[Rewrite]
    cost: float
    versions: int
    """How many versions the search weighed."""
    capped: bool
    """Whether it stopped for want of time, or at its cap."""
    searched: Mapping[Node, Node]
    """For each tree of `roots`, the form under which the search estimated it, and under which it is recorded."""
    untouched: frozenset[int]
    """The positions of the roots that read no shared node, and on which no choice was made."""
    copies: tuple[Scan, ...]


def _rewritten(change: Change, rewrite: Callable[[Node], Version]) -> Change:
    versions = {name: rewrite(tree) for name, tree in change.trees.items()}
    trees = {name: version.node for name, version in versions.items()}
    return Change(trees, (change.trail, *(version.trail for version in versions.values())))


class Optimizer:
    """`new_model` gives a cost model with nothing estimated yet."""

    def __init__(
        self, roots: Sequence[Node], new_model: Callable[[], CostModel], disabled: Collection[str] = ()
    ) -> None:
        self.driver = Driver(disabled)
        self._start = Forest.of(with_sharing(roots))
        self._start.apply(_rewritten(Change(dict(self._start.trees)), self.driver.simplify))
        scans = [node for node in walk(self._start.trees.values(), until_shared) if isinstance(node, Scan)]
        # Sampling and searching get a share of what the run would cost by metadata alone.
        self.model = new_model()
        self.model.statistics.sampling = False
        seconds = sum(map(self.model.cost, self._start.trees.values()))
        seconds = min(seconds, _MOST_PER_SCAN * sum(map(self.model.cost, scans)))
        if seconds > _SAMPLED_FROM_SECONDS and self.model.noise is None:
            self.model = new_model()
            self.model.statistics.sampling = True
        self._seconds = _LEAST_SECONDS + _SECONDS_AT_ONE * sqrt(seconds) if self.model.noise is None else 1
        self._least = max(_NOTHING_SECONDS, _NEGLIGIBLE_SHARE * seconds) if self.model.noise is None else 0
        self._parts = Parts(scans)
        self._copies: list[Scan] = []

    def assume_copies(self, there: Sequence[Scan] | None, room: float) -> Iterator[Scan]:
        """Gives the sources worth copying into `room` bytes, unless some are `there`. The search counts on them."""
        if there is None and decode_source_once.__name__ not in self.driver.disabled:
            for copy in decode_source_once(self._start.trees.values(), self.model, room):
                self._copies.append(copy)
                yield copy
        self.model.copies = {copy.relation: frozenset(copy.schema) for copy in there or self._copies}

    def _begin(self, least: float) -> None:
        self._search = Search(self.driver, self.model, least)
        self._proposer = Proposer(self._search, self._parts)

    def heuristic(self) -> Optimized:
        """Settles each shared node from the outputs down, then each tree, then what trees have in common."""
        forest = self._start.copy()
        self._begin(self._least)
        self._search.allow(self._seconds / 2)
        for shared in forest.shared_nodes():
            if shared in forest.trees:
                forest.apply(self._decide(forest, shared))
        self._search.allow(self._seconds / 4)
        costliest_first = dict(sorted(forest.trees.items(), key=lambda item: -self.model.cost(item[1])))
        forest.apply(self._improved(forest, Change(costliest_first), share=False))
        self._search.allow(self._seconds / 4)
        forest.apply(self._improved(forest, Change(dict(forest.trees)), share=True))
        return self._result(forest, self._search.versions, self._search.ran_out)

    def exhaustive(self, cap: int = MOST_VERSIONS) -> Optimized:
        """Where the cap is hit, the heuristic search's plan is taken if it is the cheaper."""
        self._begin(0)
        found = search_exhaustively(self._start, self._moves, self._cost, cap)
        result = self._result(found.forest, found.versions, found.capped)
        if found.capped and (other := self.heuristic()).cost < result.cost:
            return other._replace(versions=found.versions, capped=True)
        return result

    def _result(self, forest: Forest, versions: int, capped: bool) -> Optimized:
        roots, searched = forest.resolved()
        untouched = [i for i, root in enumerate(roots) if root == self._start.trees[i] and not shared_in(root)]
        scans = scans_in(forest.trees.values())
        copies = tuple(
            c for c in self._copies if self.model.noise is not None or gain(c, scans[c.relation], self.model) > 1
        )
        rewrites = [*rewrites_in(forest.trails), *(Rewrite(decode_source_once.__name__, c.step) for c in copies)]
        cost = self._cost(forest) + sum(map(self.model.copying, copies))
        return Optimized(roots, rewrites, cost, versions, capped, searched, frozenset(untouched), copies)

    def _cost(self, plan: Forest | Change) -> float:
        def price(name: TreeName, tree: Node) -> float:
            is_kept = isinstance(name, Shared) and not isinstance(tree, Shared)
            return self.model.cost(tree) + (RISK * self.model.storing(tree) if is_kept else 0)

        return sum(price(name, tree) for name, tree in plan.trees.items())

    def _improved(self, forest: Forest, change: Change, share: bool) -> Change:
        best = _rewritten(change, self._search.best)
        if not share:
            return best
        shared = share_common_work(self._search, self._proposer, forest, best.trees)
        return _rewritten(Change(shared.trees, (best.trail, shared.trail)), self._search.best)

    def _options(
        self, rule: Callable[[Forest, Shared], Iterator[Change]], forest: Forest, shared: Shared
    ) -> list[Change]:
        if rule.__name__ in self.driver.disabled:
            return []
        return [_rewritten(change, self.driver.simplify) for change in rule(forest, shared)]

    def _decide(self, forest: Forest, shared: Shared) -> Change:
        """How `shared` is computed, given that this is settled for all that read it."""
        body = forest.trees[shared]
        if readers.is_read_once(forest, shared) and not isinstance(body, Opaque):
            for change in self._options(readers.compute_in_each_reader, forest, shared):
                if all(tree.depth <= DEEPEST_TREE for tree in change.trees.values()):
                    return change
        kept = self._options(readers.share_under_union_of_needs, forest, shared)
        kept = kept or [Change({shared: body, **forest.readers(shared)})]
        if not self._search.is_worthwhile(self.model.cost(body) + self.model.storing(body)):
            return self._by_rule_of_thumb(forest, shared, kept[0])

        def cost(change: Change, share: bool = False) -> float:
            self._search.versions += 1
            return self._cost(self._improved(forest, change, share))

        # What the readers go on to share among themselves counts, or fusing a step into many could never win.
        fused = [(cost(c, share=True), c) for c in self._options(readers.compute_in_each_reader, forest, shared)]
        reduced = [(cost(c), c) for c in self._options(readers.join_before_shared_step, forest, shared)]
        return min([*((MARGIN * cost(c), c) for c in kept), *fused, *reduced], key=lambda pair: pair[0])[1]

    def _by_rule_of_thumb(self, forest: Forest, shared: Shared, kept: Change) -> Change:
        """A step that only filters and renames a scan is not worth a copy, nor one that is quicker to redo."""
        body = next(iter(kept.trees.values()))
        repeats = sum(shared_in(tree).count(shared) for tree in forest.readers(shared).values()) - 1
        is_plain = all(isinstance(node, Scan | Filter | Project) for node in walk([body], until_shared))
        if is_plain or RISK * self.model.storing(body) > _NOTHING_SECONDS + repeats * self.model.cost(body):
            return next(iter(self._options(readers.compute_in_each_reader, forest, shared)), kept)
        return kept

    def _moves(self, forest: Forest) -> Iterator[Change]:
        for name, tree in forest.trees.items():
            for node in walk([tree], until_shared):
                for version in self.driver.choices(node):
                    change = Change({name: replaced(tree, {node: version.node})}, version.trail)
                    yield _rewritten(change, self.driver.simplify)
        for shared in forest.shared_nodes():
            for rule in (
                readers.compute_in_each_reader,
                readers.share_under_union_of_needs,
                readers.join_before_shared_step,
            ):
                yield from self._options(rule, forest, shared)
        for proposal in self._proposer.proposals(forest, forest.trees):
            if shares := proposal.change(forest.trees):
                yield _rewritten(shares, self.driver.simplify)
