"""What a rule is, and the record of the rules that made a plan."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from forerun.plan.nodes import Node

Transition = Literal["swap", "compose", "decompose", "factorize", "distribute"]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    transition: Transition
    summary: str
    matches: tuple[type[Node], ...]
    apply: Callable[..., Any]
    by_cost: bool


RULES: dict[str, Rule] = {}


def _register(transition: Transition, matches: tuple[type[Node], ...], by_cost: bool) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        summary = (function.__doc__ or "").strip().partition("\n")[0]
        RULES[function.__name__] = Rule(function.__name__, transition, summary, matches, function, by_cost)
        return function

    return register


def rule(transition: Transition, *matches: type[Node]) -> Callable[[Function], Function]:
    """A rewrite that never hurts. Given a node of a type in `matches`, it returns an equal one, or None."""
    return _register(transition, matches, by_cost=False)


def choice(transition: Transition, *matches: type[Node]) -> Callable[[Function], Function]:
    """A rewrite that cost decides on. It yields any number of equal nodes. With no `matches`, a search calls it."""
    return _register(transition, matches, by_cost=True)


class Rewrite(NamedTuple):
    """One use of a rule."""

    rule: str
    step: str


Trail = tuple["Rewrite | Trail", ...]
"""The rewrites that led somewhere, nested so that joining two trails costs nothing."""


class Version(NamedTuple):
    node: Node
    trail: Trail = ()

    def after(self, *earlier: Rewrite | Trail) -> Version:
        return Version(self.node, (*earlier, self.trail))


def rewrites_in(trails: Iterable[Rewrite | Trail]) -> Iterator[Rewrite]:
    """The rewrites of `trails` in the order that they were made, each once."""
    seen: set[object] = set()
    stack = list(trails)[::-1]
    while stack:
        item = stack.pop()
        if (identity := item if isinstance(item, Rewrite) else id(item)) not in seen:
            seen.add(identity)
            if isinstance(item, Rewrite):
                yield item
            else:
                stack.extend(item[::-1])
