"""From lifted queries to fragments."""

from __future__ import annotations

import gc
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from math import log2

from forerun.cost.model import DEFAULT_PRICES, CostModel, Estimate
from forerun.errors import ProjectError, did_you_mean
from forerun.optimize.forest import with_sharing
from forerun.optimize.fragments import Fragment, cut
from forerun.optimize.optimizer import Optimizer
from forerun.optimize.rule import RULES, Rewrite
from forerun.plan.nodes import Node, Opaque, Query, Scan, Shared
from forerun.plan.traverse import everything, replaced, walk
from forerun.run.lifting import Lifter, Relations
from forerun.run.reports import RewriteUse
from forerun.store.cache import key_of


@dataclass(frozen=True)
class Target:
    """A query to compute: a step, or something that reads steps."""

    lifter: Lifter
    key: str
    query: Query


@dataclass(frozen=True)
class Choice:
    """What a search found. It holds nothing of the run, so a later one can use it."""

    results: Sequence[Query]
    estimates: Sequence[Estimate]
    """One for each fragment."""
    sampled: bool = False
    rewrites: Sequence[Rewrite] = ()
    versions: int = 0
    capped: bool = False
    unimproved: frozenset[int] = frozenset()
    """The results that got only the rewrites that DuckDB makes by itself."""


@dataclass(frozen=True)
class Plan:
    targets: Sequence[Target]
    choice: Choice
    key: str = ""
    """Under which the choice is cached."""
    cached: bool = False
    seconds: float = 0
    """How long it took to find."""

    @property
    def relations(self) -> Relations:
        return self.targets[0].lifter.relations

    @cached_property
    def fragments(self) -> dict[Fragment, Estimate]:
        """Each after those that it needs."""
        return dict(zip(map(self._as_text, cut(self.choice.results)), self.choice.estimates, strict=True))

    def _as_text(self, fragment: Fragment) -> Fragment:
        """A lone step that no rewrite improves runs as it was written."""
        if fragment.result is None or fragment.result not in self.choice.unimproved:
            return fragment
        lifter, key = self.targets[fragment.result].lifter, self.targets[fragment.result].key
        if key not in lifter.lifted or isinstance(fragment.node, Scan | Opaque):
            return fragment
        written = lifter.written(lifter.texts[key], fragment.query.schema)
        is_lone = all(isinstance(node, Scan) for node in written.node.inputs)
        return replace(fragment, query=written, lifted=fragment.node) if is_lone else fragment

    def again(
        self, fragments: Sequence[Fragment], stored: Mapping[Shared, tuple[str, int]]
    ) -> dict[Fragment, Estimate]:
        """Other fragments for the results of `fragments`, given the table and the rows of each shared node they read."""
        scans: dict[Node, Node] = {
            s: self.relations.table(table, s.step, rows).node for s, (table, rows) in stored.items()
        }
        positions = [fragment.result for fragment in fragments if fragment.result is not None]
        results = [replace(f.query, node=f.shared or f.node) for f in fragments if f.result is not None]
        choice = choose(self.relations, _over(results, [replaced(query.node, scans, everything) for query in results]))
        placed = [f if f.result is None else replace(f, result=positions[f.result]) for f in cut(choice.results)]
        return dict(zip(placed, choice.estimates, strict=True))

    def label(self, fragment: Fragment) -> str:
        if fragment.result is None:
            return f"shared part of {fragment.step}"
        target = self.targets[fragment.result]
        text = target.lifter.texts.get(target.key)
        return f"{target.lifter.workflow.name}.{text.step}" if text else fragment.step

    def rewrite_uses(self) -> list[RewriteUse]:
        steps: dict[str, dict[str, None]] = defaultdict(dict)
        for rewrite in self.choice.rewrites:
            steps[rewrite.rule][rewrite.step] = None
        return [
            RewriteUse(rule=rule.name, transition=rule.transition, summary=rule.summary, steps=[*filter(None, at)])
            for rule, at in ((RULES[name], at) for name, at in steps.items())
        ]


def cost_model(relations: Relations) -> CostModel:
    """With what the project's history has taught, and nothing estimated yet."""
    context = relations.context
    prices = {**DEFAULT_PRICES, **context.history.prices()}
    return CostModel(
        relations.statistics, context.engine.threads, prices, relations.recorded, context.options.cost_noise
    )


def _over(queries: Sequence[Query], nodes: Sequence[Node]) -> list[Query]:
    return [replace(query, node=node) for query, node in zip(queries, nodes, strict=True)]


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A search makes millions of objects and few cycles: collecting would take a quarter of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def choose(relations: Relations, queries: Sequence[Query], as_written: bool = False) -> Choice:
    options, nodes = relations.context.options, [query.node for query in queries]
    if as_written:
        relations.statistics.sampling = False
        results, model = _over(queries, with_sharing(nodes)), cost_model(relations)
        return Choice(results, [model.estimate(fragment.node) for fragment in cut(results)])
    with _no_garbage_collection():
        optimizer = Optimizer(nodes, lambda: cost_model(relations), options.disable)
        found = optimizer.exhaustive() if options.search == "exhaustive" else optimizer.heuristic()
        results = _over(queries, found.roots)
        estimates = [optimizer.model.estimate(found.searched.get(f.node, f.node)) for f in cut(results)]
    unimproved = frozenset(position for position in found.untouched if options.cost_noise is None)
    return Choice(
        results, estimates, relations.statistics.sampling, found.rewrites, found.versions, found.capped, unimproved
    )


def _cache_key(targets: Sequence[Target]) -> str:
    """A plan stays good while no relation that it reads has doubled or halved."""
    relations, queries = targets[0].lifter.relations, [target.query for target in targets]
    options, nodes = relations.context.options, list(walk(query.node for query in queries))
    sizes = [int(log2(1 + relations.statistics.relations[n.relation].rows)) for n in nodes if isinstance(n, Scan)]
    shapes = [(query.node.fingerprint, query.names, query.order) for query in queries]
    settings = sorted(options.disable), options.search, options.cost_noise, relations.context.engine.threads
    return key_of(shapes, [node.step for node in nodes], sizes, settings)


def plan(targets: Sequence[Target]) -> Plan:
    start, relations, as_written = time.perf_counter(), targets[0].lifter.relations, targets[0].lifter.as_written
    for name in relations.context.options.disable:
        if name not in RULES:
            hint = did_you_mean(name, RULES) or f"there are: {', '.join(RULES)}"
            raise ProjectError(f'no rule named "{name}"', hint=hint)
    relations.save_lifted()
    key = "" if as_written else _cache_key(targets)
    if cached := relations.plans.get(key):
        return Plan(targets, cached, key, cached=True, seconds=time.perf_counter() - start)
    choice = choose(relations, [target.query for target in targets], as_written)
    if key:
        relations.plans.put(key, choice, walk(query.node for query in choice.results))
        relations.plans.save()
    return Plan(targets, choice, key, seconds=time.perf_counter() - start)
