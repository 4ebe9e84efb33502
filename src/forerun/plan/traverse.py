"""Walks over a plan. Each visits a node once and uses no recursion, so cost follows the size of the graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from forerun.plan.nodes import Node, Shared

T = TypeVar("T")
Below = Callable[[Node], Sequence[Node]]


def everything(node: Node) -> Sequence[Node]:
    return node.inputs


def until_shared(node: Node) -> Sequence[Node]:
    """Treats a shared node as a leaf."""
    return () if isinstance(node, Shared) else node.inputs


def walk(roots: Iterable[Node], below: Below = everything) -> Iterator[Node]:
    """Each distinct node, after its inputs."""
    seen: set[str] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            yield node
        elif node.fingerprint not in seen:
            seen.add(node.fingerprint)
            stack.append((node, True))
            stack.extend([(child, False) for child in reversed(below(node))])


def fold(root: Node, derive: Callable[[Node, list[T]], T], memo: dict[str, T], below: Below = everything) -> T:
    """`derive` of a node and of its inputs' results, for each node that `memo` does not know by fingerprint."""
    stack = [root]
    while stack:
        node = stack[-1]
        if node.fingerprint in memo:
            stack.pop()
            continue
        children = below(node)
        if missing := [child for child in children if child.fingerprint not in memo]:
            stack.extend(missing)
        else:
            memo[stack.pop().fingerprint] = derive(node, [memo[child.fingerprint] for child in children])
    return memo[root.fingerprint]


def rebuilt(node: Node, inputs: Sequence[Node]) -> Node:
    """`node` over `inputs`; itself where nothing changed or there are none."""
    return node.over(inputs) if inputs and tuple(inputs) != node.inputs else node


def replaced(root: Node, replacements: Mapping[Node, Node], below: Below = until_shared) -> Node:
    return fold(root, rebuilt, {old.fingerprint: new for old, new in replacements.items()}, below)


def count_readers(roots: Iterable[Node], below: Below = everything) -> Counter[Node]:
    """How many edges lead to each node; a root counts as one."""
    readers = Counter(roots)
    for node in walk(list(readers), below):
        readers.update(below(node))
    return readers


def stamp(root: Node, step: str) -> Node:
    """Records `step` as the origin of the newly made nodes at the top of `root`."""
    stack = [root] if step else []
    while stack:
        if "stamped" not in vars(node := stack.pop()):
            vars(node).update(step=node.step or step, stamped=True)
            stack.extend(node.inputs)
    return root
