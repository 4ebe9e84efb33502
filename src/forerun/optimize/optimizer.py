"""The stages from a lifted plan to the cheapest one found."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from forerun.cost.model import CostModel
from forerun.optimize import readers
from forerun.optimize.driver import Driver
from forerun.optimize.forest import DEEPEST_TREE, Change, Forest, TreeName, with_sharing
from forerun.optimize.rule import Rewrite, Version, rewrites_in
from forerun.optimize.search import MARGIN, Search
from forerun.plan.nodes import Node, Opaque, Scan, Shared
from forerun.plan.traverse import until_shared, walk

_SAMPLED_FROM_SECONDS = 0.05
_SHARE_OF_RUN = 0.1
_LEAST_SECONDS = 0.05


class Optimized(NamedTuple):
    roots: list[Node]
    rewrites: list[Rewrite]
    versions: int
    """How many versions the search weighed."""


def _rewritten(change: Change, rewrite: Callable[[Node], Version]) -> Change:
    versions = {name: rewrite(tree) for name, tree in change.trees.items()}
    trees = {name: version.node for name, version in versions.items()}
    return Change(trees, (change.trail, *(version.trail for version in versions.values())))


class Optimizer:
    def __init__(self, model: Callable[[], CostModel], disabled: Collection[str] = ()) -> None:
        self._new_model = model
        self.driver = Driver(disabled)

    def optimize(self, roots: Sequence[Node]) -> Optimized:
        forest = Forest.of(with_sharing(roots))
        forest.apply(_rewritten(Change(dict(forest.trees)), self.driver.simplify))
        self.search = self._start_search(forest)
        for shared in forest.shared_nodes():
            if shared in forest.trees:
                forest.apply(self._decide(forest, shared))
        forest.apply(_rewritten(Change(dict(forest.trees)), self.search.best))
        return Optimized(forest.roots(), list(rewrites_in(forest.trails)), self.search.versions)

    def _start_search(self, forest: Forest) -> Search:
        """Sampling and searching get a share of what the run would cost by metadata alone."""
        model = self._new_model()
        statistics, statistics.sampling = model.statistics, False
        for node in walk(forest.trees.values(), until_shared):
            if isinstance(node, Scan):
                statistics.columns(node)
        seconds = sum(model.cost(tree) for tree in forest.trees.values())
        if seconds > _SAMPLED_FROM_SECONDS and model.noise is None:
            model, statistics.sampling = self._new_model(), True
        return Search(self.driver, model, _LEAST_SECONDS + _SHARE_OF_RUN * seconds if model.noise is None else 2)

    def price(self, name: TreeName, tree: Node) -> float:
        best = self.search.best(tree).node
        stored = isinstance(name, Shared) and not isinstance(best, Shared)
        return self.search.model.cost(best) + (self.search.model.storing(best) if stored else 0)

    def _options(self, forest: Forest, shared: Shared) -> Iterator[Change]:
        for rule in (readers.compute_in_each_reader, readers.join_before_shared_step):
            if rule.__name__ not in self.driver.disabled:
                yield from (_rewritten(change, self.driver.simplify) for change in rule(forest, shared))

    def _decide(self, forest: Forest, shared: Shared) -> Change:
        """How `shared` is computed, given that this is settled for all that read it."""
        body = forest.trees[shared]
        if readers.is_read_once(forest, shared) and not isinstance(body, Opaque):
            for change in self._options(forest, shared):
                if shared not in change.trees and all(tree.depth <= DEEPEST_TREE for tree in change.trees.values()):
                    return change
                break
        kept = Change({shared: body, **forest.readers(shared)})
        if readers.share_under_union_of_needs.__name__ not in self.driver.disabled:
            kept = _rewritten(readers.share_under_union_of_needs(forest, shared), self.driver.simplify)
        model = self.search.model
        if not self.search.is_worthwhile(model.cost(body) + model.storing(body)):
            return kept

        def total(change: Change) -> float:
            self.search.versions += 1
            return sum(self.price(name, tree) for name, tree in change.trees.items())

        return min([kept, *self._options(forest, shared)], key=lambda c: total(c) * (MARGIN if c is kept else 1))
