"""Runs the rules that never hurt to a fixed point, and lists the versions that the others offer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

import forerun.optimize.rules  # noqa: F401
from forerun.optimize.rule import RULES, Rewrite, Rule, Trail, Version
from forerun.optimize.rules.columns import Pruner, prune_columns
from forerun.plan.nodes import Node
from forerun.plan.traverse import rebuilt, stamp, until_shared

_MOST_ROUNDS = 4


class Driver:
    """What a node rewrites to depends on that node alone, so each is worked on once."""

    def __init__(self, disabled: Collection[str] = (), pruner: Pruner | None = None) -> None:
        self.disabled = frozenset(disabled)
        self.effort = 0
        """How many distinct nodes have been worked on: a clock that runs the same on every machine."""
        self._rules: dict[tuple[type[Node], bool], list[Rule]] = defaultdict(list)
        for rule in RULES.values():
            for kind in rule.matches if rule.name not in self.disabled else ():
                self._rules[kind, rule.by_cost].append(rule)
        self._settled: dict[str, Version] = {}
        self._simplified: dict[str, Version] = {}
        self._pruner = pruner or Pruner()

    def simplify(self, node: Node) -> Version:
        """`node` after every rule that never hurts, down to the shared nodes that it reads."""
        if node.fingerprint not in self._simplified:
            version = self._settle(node)
            for _ in range(0 if prune_columns.__name__ in self.disabled else _MOST_ROUNDS):
                pruned = self._settle(stamp(prune_columns(version.node, self._pruner), node.step))
                if pruned.node == version.node:
                    break
                version = pruned.after(version.trail, Rewrite(prune_columns.__name__, node.step))
            self._simplified[node.fingerprint] = version
        return self._simplified[node.fingerprint]

    def choices(self, node: Node) -> Iterator[Version]:
        """The versions of `node` that one rule chosen by cost gives, applied at its top."""
        for rule in self._rules[type(node), True]:
            for result in rule.apply(node):
                yield self.simplify(_checked(rule, node, result)).after(Rewrite(rule.name, node.step))

    def _settle(self, root: Node) -> Version:
        settled = self._settled
        pending: dict[str, tuple[Node, Trail]] = {}  # nodes that wait for what they were rewritten to
        stack = [root]
        while stack:
            key = (node := stack[-1]).fingerprint
            if key in settled:
                stack.pop()
            elif key in pending:
                result, trail = pending.pop(key)
                settled[key] = settled.get(result.fingerprint, Version(result)).after(trail)
            elif waiting := [child for child in until_shared(node) if child.fingerprint not in settled]:
                stack += waiting
            else:
                self.effort += 1
                below = [settled[child.fingerprint] for child in until_shared(node)]
                result, trail = rebuilt(node, [version.node for version in below]), tuple(v.trail for v in below)
                if result is node:
                    result, trail = self._rewrite(node)
                if result == node or result.fingerprint in pending:  # a repeated plan ends the loop
                    settled[key] = Version(node)
                else:
                    pending[key] = result, trail
                    stack.append(result)
        return settled[root.fingerprint]

    def _rewrite(self, node: Node) -> Version:
        for rule in self._rules[type(node), False]:
            if (result := rule.apply(node)) is not None:
                return Version(_checked(rule, node, result), (Rewrite(rule.name, node.step),))
        return Version(node)


def _checked(rule: Rule, node: Node, result: Node) -> Node:
    assert result.types == node.types, f"{rule.name} turned {node.types} into {result.types}"
    return stamp(result, node.step)
