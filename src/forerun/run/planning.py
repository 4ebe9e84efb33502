"""From lifted queries to fragments."""

from __future__ import annotations

import gc
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import log2

from forerun.cost.model import DEFAULT_PRICES, CostModel, Estimate
from forerun.optimize.forest import HELD, with_sharing
from forerun.optimize.fragments import Fragment, copying, cut, over_copies
from forerun.optimize.isolation import isolated
from forerun.optimize.matrices.lookups import multiply_on_join_inputs
from forerun.optimize.optimizer import Optimizer
from forerun.optimize.rule import RULES, Rewrite
from forerun.optimize.rules.ranks import drop_rows_below_top_ranks
from forerun.plan.foreign import Linear, runs_python
from forerun.plan.moves import LOCAL, Move
from forerun.plan.nodes import Node, Opaque, Query, Scan, Shared
from forerun.plan.traverse import everything, fold, rebuilt, replaced, walk
from forerun.run.lifting import Lifter
from forerun.run.relations import Relations
from forerun.run.reports import RewriteUse
from forerun.store.cache import key_of
from forerun.store.ledger import own_name

STATE = "State "
"""What the key of a state's target starts with. A step's key is in lower case."""
_COPIES_SHARE = 0.25
"""Of the memory limit, what copies of sources may take."""


@dataclass(frozen=True)
class Target:
    """A query to compute: a step, or something that reads steps."""

    lifter: Lifter
    key: str
    query: Query
    is_step: bool = True
    """Whether the text of the step `key` gives the same."""
    is_delta: bool = False
    state: str = ""
    """What people call it, if it is a state."""
    home: str = LOCAL
    """The engine on which it is stored."""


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
    copies: Mapping[Scan, Estimate] = field(default_factory=dict)
    """The columns of sources that are decoded into memory first."""
    cost: float = 0
    """What the search minimized."""
    heuristic_cost: float | None = None
    relied_on: Sequence[str] = ()
    """Queries about the sources, which a later run must find true as well."""
    placements: Sequence[tuple[str, float]] = ()
    """Where the plan uses or could use other engines: the placement chosen, then the next best, each with its cost."""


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
        copies, wanted = self.choice.copies, set[Shared | None]()
        estimates = dict(zip(cut(self.choice.results), self.choice.estimates, strict=True))
        by_shared = {fragment.shared: estimate for fragment, estimate in estimates.items()}
        kept: dict[Fragment, Estimate] = {}
        for fragment, estimate in reversed(estimates.items()):
            if fragment.result is not None or fragment.shared in wanted:
                if text := self._as_text(fragment):
                    inner = [by_shared[node] for node in walk([fragment.node]) if isinstance(node, Shared)]
                    fragment, estimate = text, estimate.including(inner)
                wanted |= fragment.needs
                kept[over_copies(fragment, list(copies))] = estimate
        return {copying(copy): estimate for copy, estimate in copies.items()} | dict(reversed(kept.items()))

    def _as_text(self, fragment: Fragment) -> Fragment | None:
        """A lone step that no rewrite improves runs as it was written."""
        if fragment.result is None or fragment.result not in self.choice.unimproved:
            return None
        lifter, key = self.targets[fragment.result].lifter, self.targets[fragment.result].key
        if (
            key not in lifter.lifted
            or not lifter.texts[key].sql
            or not lifter.texts[key].written
            or not self.targets[fragment.result].is_step
            or isinstance(fragment.node, Scan | Opaque)
        ):
            return None
        written = lifter.written(lifter.texts[key], fragment.query.schema)
        read = {node.relation for node in walk([fragment.node]) if isinstance(node, Scan)}
        is_lone = all(isinstance(node, Scan) and node.relation in read for node in written.node.inputs)
        return replace(fragment, query=written, lifted=fragment.node) if is_lone else None

    def again(
        self, fragments: Sequence[Fragment], stored: Mapping[Shared, tuple[str, int]]
    ) -> dict[Fragment, Estimate]:
        """Other fragments for the results of `fragments`, given the table and rows of each shared node they read."""
        copies = [copy for copy in self.choice.copies if copying(copy).shared in stored]
        scans: dict[Node, Node] = {
            s: self.relations.table(table, s.step, rows).node for s, (table, rows) in stored.items()
        }
        positions = [fragment.result for fragment in fragments if fragment.result is not None]
        results = [replace(f.query, node=f.shared or f.node) for f in fragments if f.result is not None]
        results = _over(results, [replaced(query.node, scans, everything) for query in results])
        choice = choose(self.relations, results, copies=copies)
        placed = [f if f.result is None else replace(f, result=positions[f.result]) for f in cut(choice.results)]
        return dict(zip((over_copies(f, copies) for f in placed), choice.estimates, strict=True))

    def label(self, fragment: Fragment) -> str:
        if fragment.result is None and isinstance(move := fragment.query.node, Move):
            return f"rows of {fragment.step} {'kept on' if move.source == move.target else 'moved to'} {move.target}"
        if fragment.result is None:
            return f"{'copy' if fragment.is_copy else 'shared part'} of {own_name(fragment.step)}"
        target = self.targets[fragment.result]
        text = target.lifter.texts.get(target.key)
        return (
            f"{target.lifter.workflow.name}.{text.step}"
            if text
            else target.state or f"rows needed ahead of the plan, of {fragment.step}"
        )

    def rewrite_uses(self) -> list[RewriteUse]:
        steps: dict[str, dict[str, None]] = defaultdict(dict)
        for rewrite in (*(r for target in self.targets for r in target.lifter.rewrites), *self.choice.rewrites):
            steps[rewrite.rule][own_name(rewrite.step)] = None
        return [
            RewriteUse(rule=rule.name, transition=rule.transition, summary=rule.summary, steps=[*filter(None, at)])
            for rule, at in ((RULES[name], at) for name, at in steps.items())
        ]


def cost_model(relations: Relations, sampling: bool) -> CostModel:
    """With what the project's history has taught, and nothing estimated yet."""
    context = relations.context
    prices = {**DEFAULT_PRICES, **context.history.prices()}
    statistics = relations.statistics if sampling else relations.statistics.without_samples()
    return CostModel(statistics, context.engine.threads, prices, relations.recorded, context.options.cost_noise)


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


def choose(
    relations: Relations,
    queries: Sequence[Query],
    as_written: bool = False,
    copies: Sequence[Scan] | None = None,
    ahead: bool = False,
    searched: Sequence[int] | None = None,
    homes: Sequence[str] | None = None,
) -> Choice:
    """The cheapest plan, with each query's rows on the engine in `homes`. Without those, all stays on DuckDB."""
    choice = _rewritten(relations, queries, as_written, copies, ahead, searched)
    if homes is None or not relations.context.project.settings.engines.keys() - {LOCAL}:
        return choice
    from forerun.optimize.placement.plans import place
    from forerun.run.elsewhere.placing import geography_of, pricing_of

    pricing = pricing_of(relations.context, cost_model(relations, sampling=not as_written))
    results = [q if home == LOCAL else Query(q.rows, q.names) for q, home in zip(choice.results, homes, strict=True)]
    staying = {
        node: home for query, home in zip(results, homes, strict=True) if home != LOCAL for node in walk([query.node])
    }
    is_free = not (as_written or relations.context.options.engine)
    best, other = place(
        [query.node for query in results], homes, geography_of(relations, as_written, staying), pricing, is_free
    )
    choice = replace(choice, placements=[(each.words, each.cost) for each in (best, other) if each])
    if not any(isinstance(node, Move) for node in walk(best.roots)):
        return choice
    results = _over(results, best.roots)
    nodes = [fragment.node for fragment in cut(results)]
    estimates = [pricing.estimate(node) if isinstance(node, Move) else pricing.model.estimate(node) for node in nodes]
    rewrites = [*choice.rewrites, *best.rewrites]
    return replace(choice, results=results, estimates=estimates, rewrites=rewrites, unimproved=frozenset())


def _rewritten(
    relations: Relations,
    queries: Sequence[Query],
    as_written: bool,
    copies: Sequence[Scan] | None,
    ahead: bool,
    searched: Sequence[int] | None,
) -> Choice:
    """`copies` are there already, and no others are made. With `ahead`, those that look worthwhile start at once."""
    context, nodes = relations.context, [query.node for query in queries]
    options = context.options
    if as_written:
        results, model = _over(queries, isolated(with_sharing(nodes))), cost_model(relations, sampling=False)
        return Choice(results, [model.estimate(fragment.node) for fragment in cut(results)])
    with _no_garbage_collection():
        # Only DuckDB has the aggregate that this rule needs, so it would keep a ranking off other engines.
        disabled = [*options.disable, *[drop_rows_below_top_ranks.__name__] * bool(relations.remote or options.engine)]
        optimizer = Optimizer(nodes, partial(cost_model, relations), disabled, searched)
        for copy in optimizer.assume_copies(copies, _COPIES_SHARE * context.engine.memory):
            if ahead:
                relations.ahead.start(copy)
        found = optimizer.exhaustive() if options.search == "exhaustive" else optimizer.heuristic()
        relations.ahead.keep_only(found.copies)
        model, rewrites = optimizer.model, list(found.rewrites)

        def improved(node: Linear) -> Linear:
            name = multiply_on_join_inputs.__name__
            better = node if name in options.disable else multiply_on_join_inputs(node, model, context.engine.memory)
            rewrites.extend([Rewrite(name, node.step)] * (better != node))
            return better

        results = _over(queries, isolated(found.roots, improved))
        trees = [found.searched.get(fragment.node, fragment.node) for fragment in cut(results)]
        estimates = [optimizer.model_of(tree).estimate(tree) for tree in trees]
    unimproved = frozenset(position for position in found.untouched if options.cost_noise is None)
    made = {copy: model.estimate_copy(copy) for copy in found.copies}
    return Choice(
        results,
        estimates,
        model.statistics.sampling,
        rewrites,
        found.versions,
        found.capped,
        unimproved,
        made,
        found.cost,
        found.heuristic_cost,
        found.relied_on,
    )


def _with_held_steps(targets: Sequence[Target]) -> list[Query]:
    steps = targets[0].lifter.relations.context.project.steps
    keys = [key for key, step in steps.items() if step.settings.keep == "memory"]

    def at(held: set[Node], node: Node, inputs: list[Node]) -> Node:
        return Shared(rebuilt(node, inputs), HELD, step=node.step) if node in held else rebuilt(node, inputs)

    def holding(target: Target) -> Query:
        queries = target.lifter.queries
        held = {queries[key].rows for key in keys if key in queries}
        return replace(target.query, node=fold(target.query.node, partial(at, held), {})) if held else target.query

    return list(map(holding, targets))


def _cache_key(targets: Sequence[Target]) -> str:
    """A plan stays good while no relation that it reads has doubled or halved."""
    relations, queries = targets[0].lifter.relations, _with_held_steps(targets)
    options, nodes = relations.context.options, list(walk(query.node for query in queries))
    sizes = [int(log2(1 + relations.statistics.relations[n.relation].rows)) for n in nodes if isinstance(n, Scan)]
    shapes = [(query.node.fingerprint, query.names, query.order) for query in queries]
    engine = relations.context.engine
    settings = sorted(options.disable), options.search, options.cost_noise, engine.threads, engine.memory
    return key_of(shapes, [node.step for node in nodes], sizes, settings)


def plan(targets: Sequence[Target], ahead: bool = False) -> Plan:
    """`ahead` says that it will be run, so work on it may start."""
    start, relations, as_written = time.perf_counter(), targets[0].lifter.relations, targets[0].lifter.as_written
    relations.save_lifted()
    # A delta plan is used once, and the derivation has placed its filters and shared nodes with care.
    has_delta = any(target.is_delta for target in targets)
    open_to_search = [at for at, target in enumerate(targets) if not target.is_delta or runs_python(target.query.node)]
    searched = open_to_search if has_delta else None
    has_engines = bool(relations.context.project.settings.engines.keys() - {LOCAL})
    key = "" if as_written or has_delta or has_engines else _cache_key(targets)
    if (cached := relations.plans.get(key)) and all(map(relations.statistics.holds, cached.relied_on)):
        return Plan(targets, cached, key, cached=True, seconds=time.perf_counter() - start)
    queries, homes = _with_held_steps(targets), [target.home for target in targets]
    choice = choose(relations, queries, as_written, ahead=ahead, searched=searched, homes=homes)
    if key:
        relations.plans.put(key, choice, walk(query.node for query in choice.results))
        relations.plans.save()
    return Plan(targets, choice, key, seconds=time.perf_counter() - start)
