"""Choosing among proposals together, as one that saves most may exclude two that save more between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from forerun.optimize.forest import Change, Forest, TreeName
from forerun.optimize.rule import Trail
from forerun.optimize.search import MARGIN, Search
from forerun.optimize.sharing.proposals import Proposal, Proposer, nodes_of
from forerun.plan.nodes import Node

_MOST_ROUNDS = 6
_MOST_BRANCHES = 5000


def _conflicts(proposals: Sequence[Proposal]) -> list[frozenset[int]]:
    """Two proposals exclude each other where one replaces a node at or below one that the other replaces."""
    replacers: dict[Node, set[int]] = defaultdict(set)
    for position, proposal in enumerate(proposals):
        for node in proposal.replacements:
            replacers[node].add(position)
    found: list[set[int]] = [set() for _ in proposals]
    for top, above in replacers.items():
        below = set().union(*(replacers.get(node, ()) for node in nodes_of(top)))
        for one, others in ((above, below), (below, above)):
            for position in one:
                found[position] |= others
    return [frozenset(others) for others in found]


def best_set(savings: Sequence[float], conflicts: Sequence[frozenset[int]]) -> list[int]:
    """The positions, no two in conflict, that save most together. Past a bound on the work, the best seen so far."""
    best: tuple[float, list[int]] = (0, [])
    stack: list[tuple[float, list[int], list[int]]] = [(0, [], sorted(range(len(savings)), key=lambda i: -savings[i]))]
    for _ in range(_MOST_BRANCHES + len(savings)):
        if not stack:
            break
        saved, chosen, open_ = stack.pop()
        best = max(best, (saved, chosen))
        if open_ and saved + sum(savings[i] for i in open_) > best[0]:
            first, *rest = open_
            if not conflicts[first].isdisjoint(rest):
                stack.append((saved, chosen, rest))
            stack.append((saved + savings[first], [*chosen, first], [i for i in rest if i not in conflicts[first]]))
    return best[1]


def share_common_work(search: Search, proposer: Proposer, forest: Forest, trees: Mapping[TreeName, Node]) -> Change:
    """`trees` with their common work shared. A later round finds what depends on the choices of an earlier one."""
    trees, trails = dict(trees), list[Trail]()
    for _ in range(_MOST_ROUNDS):
        worthy = [
            proposal
            for proposal in proposer.proposals(forest, trees)
            if proposal.saving > (1 - MARGIN) * sum(map(search.model.cost, proposal.replacements))
            and proposal.shared not in trees
        ]
        conflicts = _conflicts(worthy)
        before = len(trails)
        for position in best_set([proposal.saving for proposal in worthy], conflicts):
            if worthy[position].shared not in trees and (change := worthy[position].change(trees)):
                versions = {name: search.driver.simplify(tree) for name, tree in change.trees.items()}
                trees |= {name: version.node for name, version in versions.items()}
                trails.append(change.trail)
        if len(trails) == before:
            break
    return Change(trees, tuple(trails))
