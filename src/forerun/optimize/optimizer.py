"""The stages from a lifted plan to the cheapest one found."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from math import sqrt
from typing import NamedTuple

from forerun.cost.model import CostModel
from forerun.optimize import readers
from forerun.optimize.copies import decode_source_once, gain, scans_in
from forerun.optimize.driver import Driver
from forerun.optimize.exhaustive import MOST_VERSIONS, search_exhaustively
from forerun.optimize.forest import DEEPEST_TREE, HELD, Change, Forest, TreeName, shared_in, with_sharing
from forerun.optimize.rule import RULES, Rewrite, Version, rewrites_in
from forerun.optimize.rules.columns import Pruner
from forerun.optimize.rules.lookups import Lookups, drop_unused_lookup
from forerun.optimize.search import MARGIN, Search
from forerun.optimize.sharing.parts import Parts
from forerun.optimize.sharing.proposals import RISK, Proposer
from forerun.optimize.sharing.selection import share_common_work
from forerun.plan.foreign import runs_python
from forerun.plan.nodes import Aggregate, Filter, Node, Opaque, Project, Scan, Shared, SidedJoin
from forerun.plan.properties import is_blocking
from forerun.plan.traverse import replaced, until_shared, walk

_SAMPLED_FROM_SECONDS = 0.05
_MOST_WORK_PER_ROW = 100
"""A guess from metadata can make a join explode: for the budget, a source's row costs at most so many words."""
_STREAMED_MARGIN = 1.5
"""DuckDB passes a reader's join keys down through joins, and skips rows by them, which the model does not count."""
_FEW_READERS = 1
_SECONDS_AT_ONE = 0.2
"""Planning time grows with the root of the run's cost, as the first rewrites found are the ones that save most."""
_LEAST_SECONDS = 0.1
_SEARCHED_FROM_NEW_ROWS = 40_000_000
"""Counted once for each aggregate that reads them. Fewer are summed up in the time that a search takes."""
_NOTHING_SECONDS = 0.003
_NEGLIGIBLE_SHARE = 0.003
_NEGLIGIBLE_PER_TREE = 0.0007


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
    """The positions of the roots that share nothing with another, and that got only rewrites which DuckDB makes too."""
    copies: tuple[Scan, ...]
    relied_on: tuple[str, ...]
    """Queries about the sources. The plan is right only while each gives true."""
    heuristic_cost: float | None = None
    """After an exhaustive search, what the heuristic plan costs by the same estimates."""


def _rewritten(change: Change, rewrite: Callable[[Node], Version]) -> Change:
    versions = {name: rewrite(tree) for name, tree in change.trees.items()}
    trees = {name: version.node for name, version in versions.items()}
    return Change(trees, (change.trail, *(version.trail for version in versions.values())))


def _allowed(seconds: float) -> float:
    return _LEAST_SECONDS + _SECONDS_AT_ONE * sqrt(seconds)


def _only_filters(tree: Node, *others: type[Node]) -> bool:
    return all(isinstance(node, (Scan, Filter, Project, *others)) for node in walk([tree], until_shared))


def _streams(tree: Node) -> bool:
    return not any(map(is_blocking, walk([tree], until_shared)))


def _alike_readers(forest: Forest, shared: Shared) -> list[dict[TreeName, Node]]:
    """Of a step with left joins, only those that read the same columns: each may need other joins."""
    has_lookups = any(
        isinstance(node, SidedJoin) and node.kind == "left" for node in walk([forest.trees[shared]], until_shared)
    )
    groups: dict[frozenset[int], dict[TreeName, Node]] = defaultdict(dict)
    for name, tree in forest.readers(shared).items():
        pruner = Pruner()
        if has_lookups:
            pruner.whole(tree)
        groups[frozenset(pruner.used[shared])][name] = tree
    return [group for group in groups.values() if len(group) > _FEW_READERS]


def _untouched(roots: Sequence[Node], rewrites: Sequence[Rewrite]) -> frozenset[int]:
    plain = (readers.share_under_union_of_needs.__name__, readers.compute_in_each_reader.__name__)
    changed = {r.step for r in rewrites if RULES[r.rule].by_cost and r.rule not in plain}
    owners: dict[Node, int] = {}
    sharing: set[int] = set()
    for position, root in enumerate(roots):
        for node in walk([root], lambda node: () if node in owners else node.inputs):
            if isinstance(node, Shared) and owners.setdefault(node, position) != position:
                sharing |= {position, owners[node]}
            elif node.step in changed and not isinstance(node, Scan):
                sharing.add(position)
    return frozenset(range(len(roots))) - sharing


class Optimizer:
    """`new_model` gives a cost model with nothing estimated yet, which samples the data if it is told to.

    Where only the roots at some positions are `searched`, the time allowed follows those; with none, rules of thumb
    settle every choice, except in the totals of many new rows.
    """

    def __init__(
        self,
        roots: Sequence[Node],
        new_model: Callable[[bool], CostModel],
        disabled: Collection[str] = (),
        searched: Collection[int] | None = None,
    ) -> None:
        # Metadata alone says how long to search and where, and prices what the search does not reach.
        self.model = self._rough = new_model(False)
        self._new_model, self._lookups = new_model, Lookups(self._rough)
        self.driver = Driver(
            disabled, None if drop_unused_lookup.__name__ in disabled else Pruner(self._lookups.can_drop)
        )
        self._start = Forest.of(with_sharing(roots))
        self._start.apply(_rewritten(Change(dict(self._start.trees)), self.driver.simplify))
        scans = [node for node in walk(self._start.trees.values(), until_shared) if isinstance(node, Scan)]
        seconds = sum(map(self._stake, self._start.trees.values()))
        is_noisy = self.model.noise is not None
        if searched is not None:
            seconds = sum(self._stake_below(self._start.trees[position]) for position in searched)
        is_unknown = any(map(runs_python, roots))  # until it is timed, a function may take any time at all
        search = searched is None or seconds > _LEAST_SECONDS or is_unknown
        if search and (seconds > _SAMPLED_FROM_SECONDS or is_unknown) and not is_noisy:
            self.model = new_model(True)
        self._seconds = 2 if is_noisy else search * _allowed(seconds)
        negligible = min(_NEGLIGIBLE_SHARE * seconds, _NEGLIGIBLE_PER_TREE * len(self._start.trees))
        self._least = 0 if is_noisy else _NOTHING_SECONDS / 100 if is_unknown else max(_NOTHING_SECONDS, negligible)
        self._parts = Parts(scans)
        self._copies: list[Scan] = []

    def _stake(self, tree: Node) -> float:
        rough = self._rough
        most = _MOST_WORK_PER_ROW * rough.cardinalities.source_rows(tree) * rough.prices["decode"] / rough.threads
        return min(rough.cost(tree), most)

    def model_of(self, tree: Node) -> CostModel:
        return self.model if self.model.knows(tree) else self._rough

    def assume_copies(self, there: Sequence[Scan] | None, room: float) -> Iterator[Scan]:
        """Gives the sources worth copying into `room` bytes, unless some are `there`. The search counts on them."""
        if there is None and self._seconds and decode_source_once.__name__ not in self.driver.disabled:
            for copy in decode_source_once(self._start.trees.values(), self.model, room):
                self._copies.append(copy)
                yield copy
        self.model.copies = self._rough.copies = {
            copy.relation: frozenset(copy.schema) for copy in there or self._copies
        }

    def _begin(self, least: float) -> None:
        self._search = Search(self.driver, self.model, least)
        self._proposer = Proposer(self._search, self._parts)

    def heuristic(self) -> Optimized:
        """Settles each shared node from the outputs down, then each tree, then what trees have in common.

        The costliest go first, as time may run out.
        """
        forest = self._start.copy()
        self._begin(self._least)
        self._search.allow(self._seconds / 2)
        for shared in forest.shared_nodes(self._stake_below):
            for many in _alike_readers(forest, shared) if shared in forest.trees else ():
                # They become one, whose filters and joins can then reach the work below.
                forest.apply(share_common_work(self._search, self._proposer, forest, many))
            if shared in forest.trees:
                forest.apply(self._decide(forest, shared))
        self._search.allow(self._seconds / 4)
        costliest_first = dict(sorted(forest.trees.items(), key=lambda item: -self._stake(item[1])))
        forest.apply(self._improved(forest, Change(costliest_first), share=False))
        self._search.allow(self._seconds / 4)
        reached = {
            name: tree for name, tree in forest.trees.items() if self.model.knows(tree) or not self._search.ran_out
        }
        forest.apply(self._improved(forest, Change(reached), share=True))
        self._search_totals_of_new_rows(forest)
        return self._result(forest, self._search.versions, self._search.ran_out)

    def _new_rows(self, tree: Node) -> int:
        """How many rows `tree` sums up, if they are new files and all else that it reads is smaller."""
        nodes = [] if shared_in(tree) else list(walk([tree]))
        read = [self.model.statistics.relations[node.relation] for node in nodes if isinstance(node, Scan)]
        largest = max(read, key=lambda relation: relation.rows, default=None)
        return largest.rows if largest and largest.is_delta and any(isinstance(n, Aggregate) for n in nodes) else 0

    def _search_totals_of_new_rows(self, forest: Forest) -> None:
        """These parts of a delta plan read no old row, so they gain from rewrites and sharing as a full run does."""
        trees = {name: tree for name, tree in forest.trees.items() if self._new_rows(tree)}
        if sum(map(self._new_rows, trees.values())) >= _SEARCHED_FROM_NEW_ROWS:
            seconds = sum(map(self._stake, trees.values()))
            self.model = self.model if self.model.statistics.sampling else self._new_model(True)
            self._begin(_NEGLIGIBLE_SHARE * seconds)
            self._search.allow(_allowed(seconds))
            forest.apply(share_common_work(self._search, self._proposer, forest, trees))
            left = {name: forest.trees[name] for name in trees if name in forest.trees}
            forest.apply(_rewritten(Change(left), self._search.best))

    def _stake_below(self, tree: Node) -> float:
        return self._stake(tree) + sum(self._stake(self._start.trees[shared]) for shared in set(shared_in(tree)))

    def exhaustive(self, cap: int = MOST_VERSIONS) -> Optimized:
        """The heuristic search's plan is taken if it is the cheaper, as it can be where the cap is hit."""
        self._begin(0)
        found = search_exhaustively(self._start, self._moves, self._cost, cap)
        result = self._result(found.forest, found.versions, found.capped)
        if (other := self.heuristic()).cost < result.cost:
            result = other._replace(versions=found.versions, capped=found.capped)
        return result._replace(heuristic_cost=other.cost)

    def _result(self, forest: Forest, versions: int, capped: bool) -> Optimized:
        roots, searched = forest.resolved()
        scans = scans_in(forest.trees.values())
        copies = tuple(
            c for c in self._copies if self.model.noise is not None or gain(c, scans[c.relation], self.model) > 1
        )
        rewrites = [*rewrites_in(forest.trails), *(Rewrite(decode_source_once.__name__, c.step) for c in copies)]
        cost = self._cost(forest, self.model_of) + sum(map(self.model.copying, copies))
        untouched, relied_on = _untouched(roots, rewrites), self._lookups.relied_on
        rewrites += [Rewrite(drop_unused_lookup.__name__, step) for step in relied_on.values()]
        return Optimized(roots, rewrites, cost, versions, capped, searched, untouched, copies, tuple(relied_on))

    def _cost(self, plan: Forest | Change, model_of: Callable[[Node], CostModel] | None = None) -> float:
        def price(name: TreeName, tree: Node) -> float:
            is_kept = isinstance(name, Shared) and not isinstance(tree, Shared)
            model = model_of(tree) if model_of else self.model
            return model.cost(tree) + (RISK * model.storing(tree) if is_kept else 0)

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
        if shared.serial == HELD:
            return Change({})
        if readers.is_read_once(forest, shared) and not isinstance(body, Opaque):
            for change in self._options(readers.compute_in_each_reader, forest, shared):
                if all(tree.depth <= DEEPEST_TREE for tree in change.trees.values()):
                    return change
        is_weighed = self._search.has_time and self._search.matters(self.model.cost(body) + self.model.storing(body))
        if not is_weighed and readers.is_output(forest, shared):
            return Change({})
        kept = self._options(readers.share_under_union_of_needs, forest, shared)
        kept = kept or [Change({shared: body, **forest.readers(shared)})]
        if not is_weighed:
            return self._by_rule_of_thumb(forest, shared, kept[0])

        def cost(change: Change, share: bool = False) -> float:
            self._search.versions += 1
            return self._cost(self._improved(forest, change, share))

        # What the readers go on to share among themselves counts, or fusing a step into many could never win.
        fused = [(cost(c, share=True), c) for c in self._options(readers.compute_in_each_reader, forest, shared)]
        reduced = [(cost(c), c) for c in self._options(readers.join_before_shared_step, forest, shared)]
        margin = _STREAMED_MARGIN if _streams(body) else MARGIN
        return min([*((margin * cost(c), c) for c in kept), *fused, *reduced], key=lambda pair: pair[0])[1]

    def _by_rule_of_thumb(self, forest: Forest, shared: Shared, kept: Change) -> Change:
        """A step that only filters and renames a table is not worth keeping, nor one that is quicker to redo."""
        body = next(iter(kept.trees.values()))
        model = self.model_of(body)
        repeats = sum(shared_in(tree).count(shared) for tree in forest.readers(shared).values()) - 1
        is_plain = _only_filters(body, Shared) and all(
            readers.is_output(forest, below) or _only_filters(forest.trees[below]) for below in shared_in(body)
        )
        if repeats and any(value.calls_python for n in walk([body], until_shared) for value in n.expressions):
            return kept
        if is_plain or (_streams(body) and RISK * model.storing(body) > _NOTHING_SECONDS + repeats * model.cost(body)):
            return next(iter(self._options(readers.compute_in_each_reader, forest, shared)), kept)
        return kept

    def _moves(self, forest: Forest) -> Iterator[Change]:
        for name, tree in forest.trees.items():
            for node in walk([tree], until_shared):
                for version in self.driver.choices(node):
                    change = Change({name: replaced(tree, {node: version.node})}, version.trail)
                    yield _rewritten(change, self.driver.simplify)
        for shared in (each for each in forest.shared_nodes() if each.serial != HELD):
            for rule in (
                readers.compute_in_each_reader,
                readers.share_under_union_of_needs,
                readers.join_before_shared_step,
            ):
                yield from self._options(rule, forest, shared)
        for proposal in self._proposer.proposals(forest, forest.trees):
            if shares := proposal.change(forest.trees):
                yield _rewritten(shares, self.driver.simplify)
