"""Left joins that only look up columns. No file declares a key, so the rows are asked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from forerun.cost.model import CostModel
from forerun.optimize.rule import choice
from forerun.optimize.rules.columns import Pruner
from forerun.plan import types
from forerun.plan.expressions import shift
from forerun.plan.nodes import Filter, Join, Node, Project, Query, Scan, Shared, SidedJoin, projected
from forerun.plan.properties import equated, properties
from forerun.plan.traverse import fold, rebuilt, walk
from forerun.sql.generate import numbered, standalone

_LEAST_ROWS = 200_000
_LEAST_REPEATS = 4
"""Asking costs about what building the join's hash table does, and is wasted where the answer is no."""
_DEEPEST = 40


def _unshared(node: Node, inputs: Sequence[Node]) -> Node:
    return inputs[0] if isinstance(node, Shared) else rebuilt(node, inputs)


def _can_ask(node: Node, model: CostModel) -> bool:
    if isinstance(node, Scan):
        return not model.statistics.relations[node.relation].is_remote
    return isinstance(node, Filter | Project | Join | SidedJoin) and not any(e.calls_python for e in node.expressions)


@choice("compose")
def drop_unused_lookup(join: SidedJoin, model: CostModel) -> str | None:
    """Leave out a left join whose columns nothing reads, if no two rows of its right side have the same key.

    Gives the query that showed it. Equal keys have equal hashes, so a collision can only keep the join.
    """
    rows = model.cardinalities.source_rows
    if model.noise is None and rows(join.left) < max(_LEAST_ROWS, _LEAST_REPEATS * rows(join.right)):
        return None
    keys = [shift(key, -join.left.width) for key, _, _ in equated(join.conditions, join.right_columns)]
    keys = [key for key in keys if types.equal_means_same(key.type)]
    right = fold(join.right, _unshared, {})
    if not keys or right.depth > _DEEPEST or not properties(right).repeatable:
        return None
    if not all(_can_ask(node, model) for node in walk([right])):
        return None
    values, hashed = standalone(Query(Pruner().whole(projected(right, keys)), ())), ", ".join(numbered(len(keys)))
    question = f"SELECT count(*) = count(DISTINCT hash({hashed})) FROM ({values})"
    return question if model.statistics.holds(question) else None


@dataclass
class Lookups:
    model: CostModel
    relied_on: dict[str, str] = field(default_factory=dict)
    """The queries that must hold for the plan to be right, each with the step of its join."""

    def can_drop(self, join: SidedJoin) -> bool:
        if question := drop_unused_lookup(join, self.model):
            self.relied_on.setdefault(question, join.step)
        return bool(question)
