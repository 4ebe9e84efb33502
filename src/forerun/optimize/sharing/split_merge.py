"""The same costly row-wise work on different inputs: done once for each value that any of them has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forerun.cost.model import expression_work
from forerun.optimize.rule import choice
from forerun.optimize.sharing.covers import Cover
from forerun.plan import functions, types
from forerun.plan.expressions import Call, Column, Expr, column, parts_of, shift, substitute, test
from forerun.plan.nodes import Aggregate, Node, Project, SetOperation, SidedJoin, projected
from forerun.plan.properties import properties

_COSTLY = 100


class Use(NamedTuple):
    """A projection computes `value`, which is `work` of `arguments`."""

    node: Project
    value: Expr
    arguments: tuple[Expr, ...]
    work: Expr


def costly_uses(node: Project) -> Iterator[Use]:
    """Only whole values: a part of one may be computed for some rows alone, and raise on the others."""
    for value in dict.fromkeys(node.values):
        if isinstance(value, Call) and expression_work([value]) >= _COSTLY and properties(node.input).repeatable:
            arguments = tuple(dict.fromkeys(part for part in parts_of(value) if isinstance(part, Column)))
            if all(types.equal_means_same(argument.type) for argument in arguments):
                numbers = {argument.index: column(i, argument.type) for i, argument in enumerate(arguments)}
                yield Use(node, value, arguments, substitute(value, numbers))


@choice("factorize")
def split_and_merge(uses: Sequence[Use]) -> Cover:
    """Do the same costly work on different inputs once for each distinct argument, and hand each reader its rows."""
    inputs = [projected(use.node.input, use.arguments) for use in uses]
    everything = SetOperation("union all", tuple(inputs)) if len(inputs) > 1 else inputs[0]
    distinct = Aggregate(everything, everything.columns)

    def reader(use: Use, stored: Node) -> Node:
        rows = use.node.input
        same = [
            test(functions.SAME, a, shift(b, rows.width)) for a, b in zip(use.arguments, stored.columns, strict=False)
        ]
        merged = SidedJoin("left", rows, stored, tuple(same))
        return projected(merged, [merged.columns[-1] if value == use.value else value for value in use.node.values])

    return Cover(Project(distinct, (*distinct.columns, uses[0].work)), lambda stored: [reader(u, stored) for u in uses])
