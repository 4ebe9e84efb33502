"""A plan cut at its shared nodes into trees, each of which can be changed without touching the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from forerun.optimize.rule import Rewrite, Trail
from forerun.plan.nodes import Join, Node, Opaque, Project, Scan, Shared, Values
from forerun.plan.traverse import count_readers, fold, rebuilt, stamp, until_shared, walk

DEEPEST_TREE = 40
"""Deeper trees are cut, which bounds both the nesting of generated SQL and the work of moving one filter."""

PINNED = -2
"""The serial of a shared node that is never computed twice."""
HELD = -3
"""The serial of one that the user asks to have in memory, whole."""
_WIDEST_FROM = 500

TreeName = int | Shared
"""A root's position, or the shared node that a tree computes."""


@dataclass(frozen=True)
class Change:
    """New versions of some trees, and new shared trees that they read."""

    trees: Mapping[TreeName, Node]
    trail: Trail = ()


def shared_in(tree: Node) -> list[Shared]:
    """The shared nodes that `tree` reads, as often as it reads them."""
    if "shared_in" not in vars(tree):
        vars(tree)["shared_in"] = [tree] if isinstance(tree, Shared) else [s for n in tree.inputs for s in shared_in(n)]
    found: list[Shared] = vars(tree)["shared_in"]
    return found


def share(node: Node) -> Shared:
    return node if isinstance(node, Shared) else Shared(node, step=node.step)


def _is_stored(node: Node) -> bool:
    return isinstance(node, Scan | Values) or (
        isinstance(node, Project) and node.only_picks and isinstance(node.input, Scan | Shared)
    )


def _only_lists_tables(node: Node) -> bool:
    """Whether `node` is a FROM clause whose conditions are still to come."""
    return _is_stored(node) or (
        isinstance(node, Join)
        and not node.conditions
        and node.width < _WIDEST_FROM
        and node.depth < DEEPEST_TREE
        and all(part.width and _only_lists_tables(part) for part in node.parts)
    )


def with_sharing(roots: Sequence[Node]) -> list[Node]:
    """`roots` with a shared node over everything that is read twice, and around every opaque node."""
    readers = count_readers(roots)

    def wrap(node: Node, inputs: list[Node]) -> Node:
        if isinstance(node, Opaque):
            return share(rebuilt(node, [child if _is_stored(child) else share(child) for child in inputs]))
        result = rebuilt(node, inputs)
        is_cut = readers[node] > 1 or result.depth >= DEEPEST_TREE
        return share(result) if is_cut and not _only_lists_tables(result) else result

    memo: dict[str, Node] = {}
    return [fold(root, wrap, memo) for root in roots]


@dataclass
class Forest:
    """A shared node stands for its tree here, whatever that has become; its own input is the tree as it once was."""

    trees: dict[TreeName, Node] = field(default_factory=dict)
    trails: list[Rewrite | Trail] = field(default_factory=list)
    _readers: dict[Shared, dict[TreeName, None]] = field(default_factory=lambda: defaultdict(dict))

    @staticmethod
    def of(roots: Sequence[Node]) -> Forest:
        forest = Forest()
        bodies: dict[TreeName, Node] = {node: node.input for node in walk(roots) if isinstance(node, Shared)}
        forest.apply(Change({**bodies, **dict(enumerate(roots))}))
        return forest

    def copy(self) -> Forest:
        forest = Forest()
        forest.apply(Change(self.trees, tuple(self.trails)))
        return forest

    def readers(self, shared: Shared) -> dict[TreeName, Node]:
        return {name: self.trees[name] for name in self._readers[shared]}

    def apply(self, change: Change) -> None:
        released: list[Shared] = []
        for name, tree in change.trees.items():
            released += self._unlink(name)
            self.trees[name] = tree
            for shared in shared_in(tree):
                self._readers[shared][name] = None
        released += [name for name in change.trees if isinstance(name, Shared)]
        while released:
            if not self._readers[shared := released.pop()] and shared in self.trees:
                released += self._unlink(shared)
                del self.trees[shared]
        self.trails.append(change.trail)

    def _unlink(self, name: TreeName) -> list[Shared]:
        read = shared_in(self.trees[name]) if name in self.trees else []
        for shared in read:
            self._readers[shared].pop(name, None)
        return read

    def _below(self, node: Node) -> Sequence[Node]:
        return [self.trees[node]] if isinstance(node, Shared) else until_shared(node)

    def _roots(self) -> Iterable[Node]:
        return (self.trees[name] for name in sorted(name for name in self.trees if isinstance(name, int)))

    def shared_nodes(self, priority: Callable[[Node], float] = lambda root: 0) -> list[Shared]:
        """Each before those that it reads, and otherwise by the priority of the roots above."""
        return [node for node in walk(sorted(self._roots(), key=priority), self._below) if isinstance(node, Shared)][
            ::-1
        ]

    def new_shared(self, body: Node, step: str) -> Shared:
        """A shared node for `body` that stands for no other tree here."""
        return next(new for serial in count() if (new := Shared(body, serial, step=step)) not in self.trees)

    def resolved(self) -> tuple[list[Node], dict[Node, Node]]:
        """The roots of the plan as a graph again, and for each tree of that graph, the tree here."""

        def resolve(node: Node, inputs: list[Node]) -> Node:
            return stamp(share(inputs[0]), node.step) if isinstance(node, Shared) else rebuilt(node, inputs)

        memo: dict[str, Node] = {}
        roots = [fold(root, resolve, memo, self._below) for root in self._roots()]
        return roots, {memo[tree.fingerprint]: tree for tree in self.trees.values() if tree.fingerprint in memo}

    def identity(self) -> tuple[Node, ...]:
        return tuple(self.resolved()[0])
