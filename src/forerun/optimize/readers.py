"""A node with several readers: compute it in each, or once under the union of what they need."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from forerun.optimize.forest import DEEPEST_TREE, PINNED, Change, Forest, TreeName, shared_in
from forerun.optimize.rule import Rewrite, choice
from forerun.optimize.rules.columns import Pruner
from forerun.optimize.rules.joins import implied
from forerun.optimize.rules.reduction import Reducer, is_reduced, reduced, reducers
from forerun.plan.blocks import block_of
from forerun.plan.expressions import Expr, Literal, all_of, any_of, conjuncts, substitute
from forerun.plan.nodes import Filter, Node, Opaque, Project, Shared, filtered, joined, projected
from forerun.plan.properties import properties
from forerun.plan.traverse import fold, replaced, stamp, until_shared, walk

_LARGEST_UNION = 400
_MOST_STACKED_CONDITIONS = 60
"""DuckDB writes each projection into all conditions above it, which takes the square of their number."""


class _Need(NamedTuple):
    """What one place that reads a shared node asks of its rows."""

    conditions: tuple[Expr, ...]
    reducers: tuple[Reducer, ...]


def _needs(tree: Node, shared: Shared) -> Iterator[_Need]:
    stack: list[tuple[Node, tuple[tuple[Node, int], ...]]] = [(tree, ())]
    while stack:
        node, above = stack.pop()
        if node != shared:
            children = [(i, child) for i, child in enumerate(until_shared(node)) if shared in shared_in(child)]
            stack += [(child, ((node, position), *above[:2])) for position, child in children]
            continue
        conditions: tuple[Expr, ...] = ()
        values = shared.columns
        for parent, position in above:
            if isinstance(parent, Filter):
                conditions += tuple(substitute(condition, values) for condition in parent.conditions)
            elif isinstance(parent, Project):
                values = tuple(substitute(value, values) for value in parent.values)
            else:
                found = [
                    r._replace(keys=tuple(substitute(k, values) for k in r.keys)) for r in reducers(parent, position)
                ]
                usable = [
                    r for r in found if not shared_in(r.values) and all(k.columns and not k.can_raise for k in r.keys)
                ]
                yield _Need(tuple(c for c in conditions if not c.can_raise), tuple(usable))
                break
        else:
            yield _Need(tuple(c for c in conditions if not c.can_raise), ())


def either(alternatives: list[tuple[Expr, ...]]) -> tuple[Expr, ...]:
    """Conditions that hold wherever all of any one of `alternatives` do."""
    union = conjuncts([any_of(all_of(conditions) for conditions in alternatives)])
    mixed = [condition for condition in union if len(condition.columns) > 1]
    union = conjuncts([*union, *(implied(c, frozenset([index])) for c in mixed for index in c.columns)])
    return tuple(condition for condition in union if condition.size <= _LARGEST_UNION)


def _common_reducers(needs: list[_Need]) -> Iterator[Reducer]:
    """The joins that every reader makes with the same relation, each under its own filter."""
    for first in needs[0].reducers:
        model = block_of(first.values)
        alternatives = []
        for need in needs:
            blocks = [block_of(r.values) for r in need.reducers if (r.keys, r.names) == (first.keys, first.names)]
            alternatives += [b.conditions for b in blocks if (b.leaves, b.values) == (model.leaves, model.values)][:1]
        if len(alternatives) == len(needs):
            yield first._replace(values=projected(joined(model.leaves, either(alternatives)), model.values))


def _replacing(readers: Mapping[TreeName, Node], shared: Shared, node: Node) -> dict[TreeName, Node]:
    return {name: replaced(tree, {shared: node}) for name, tree in readers.items()}


def _narrowed(forest: Forest, shared: Shared, body: Node, rules: list[str]) -> Change:
    """Every reader of `shared` moved to `body`, of which only the columns that some reader needs are kept."""
    readers, pruner = forest.readers(shared), Pruner()
    for tree in readers.values():
        pruner.whole(tree)
    kept = sorted(pruner.used[shared])
    if body == forest.trees[shared] and len(kept) == shared.width:
        return Change({shared: body, **readers})
    narrow = forest.new_shared(stamp(projected(body, [body.columns[i] for i in kept]), shared.step), shared.step)
    places = dict(zip(kept, narrow.columns, strict=True))
    padded = projected(narrow, [places.get(index) or Literal(type, None) for index, type in enumerate(shared.types)])
    trail = tuple(Rewrite(name, shared.step) for name in rules)
    return Change({narrow: narrow.input, **_replacing(readers, shared, stamp(padded, shared.step))}, trail)


@choice("factorize")
def share_under_union_of_needs(forest: Forest, shared: Shared) -> Iterator[Change]:
    """Compute a step with several readers once, with only the rows and columns that some reader needs."""
    needs = [need for tree in forest.readers(shared).values() for need in _needs(tree, shared)]
    for body in _with_and_without_filter(forest.trees[shared], needs):
        yield _narrowed(forest, shared, body, [share_under_union_of_needs.__name__])


def _with_and_without_filter(body: Node, needs: list[_Need]) -> list[Node]:
    """The union of filters that between them keep nearly every row is only work."""
    narrow = filtered(body, either([need.conditions for need in needs]))
    return [narrow, body] if narrow != body and _stacked_conditions(narrow) <= _MOST_STACKED_CONDITIONS else [body]


@choice("factorize")
def join_before_shared_step(forest: Forest, shared: Shared) -> Iterator[Change]:
    """Drop the rows that every reader's join would drop before a shared step is computed."""
    needs = [need for tree in forest.readers(shared).values() for need in _needs(tree, shared)]
    rules = [share_under_union_of_needs.__name__, join_before_shared_step.__name__]
    for reducer in _common_reducers(needs):
        for body in _with_and_without_filter(forest.trees[shared], needs):
            if not is_reduced(body, reducer):
                yield _narrowed(forest, shared, reduced(body, reducer) or reducer.applied(body), rules)


def _opaque_names(tree: Node) -> Counter[str]:
    """The names that the opaque nodes of `tree` define on their connection."""
    opaque = [node for node in walk([tree], until_shared) if isinstance(node, Opaque)]
    return Counter(name.lower() for node in opaque for name, _ in node.names)


def _stacked_conditions(tree: Node) -> int:
    def count(node: Node, below: list[int]) -> int:
        return max(below, default=0) + (len(node.conditions) if isinstance(node, Filter) else 0)

    return fold(tree, count, {}, until_shared)


def is_output(forest: Forest, shared: Shared) -> bool:
    """Whether `shared` is stored whole in any case."""
    return any(isinstance(name, int) and tree == shared for name, tree in forest.readers(shared).items())


def is_read_once(forest: Forest, shared: Shared) -> bool:
    """Whether one place reads `shared`, and that is not an opaque node, which may read an input many times."""
    trees = list(forest.readers(shared).values())
    return sum(shared_in(tree).count(shared) for tree in trees) == 1 and not any(
        isinstance(node, Opaque) and shared in shared_in(node) for node in walk(trees, until_shared)
    )


@choice("distribute")
def compute_in_each_reader(forest: Forest, shared: Shared) -> Iterator[Change]:
    """Fuse a step into each of its readers.

    Not one whose rows may differ from one evaluation to the next, even by rounding: its readers must agree.
    """
    body, readers = forest.trees[shared], forest.readers(shared)
    if (shared.serial == PINNED or not properties(body).repeatable) and not is_read_once(forest, shared):
        return
    if any(isinstance(n, Opaque) and (n.sealed or n.identity) for n in walk([body, *readers.values()], until_shared)):
        return
    trees = _replacing(readers, shared, body)
    most = max(_MOST_STACKED_CONDITIONS, *map(_stacked_conditions, [body, *readers.values()]))
    if all(
        tree.depth <= 2 * DEEPEST_TREE
        and max(_opaque_names(tree).values(), default=0) < 2
        and _stacked_conditions(tree) <= most
        for tree in trees.values()
    ):
        yield Change(trees, (Rewrite(compute_in_each_reader.__name__, shared.step),))
