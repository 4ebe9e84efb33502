"""From lifted queries to fragments."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from forerun.cost.model import CostModel
from forerun.errors import ProjectError, did_you_mean
from forerun.optimize.forest import with_sharing
from forerun.optimize.fragments import Fragment, cut
from forerun.optimize.optimizer import Optimizer
from forerun.optimize.rule import RULES, Rewrite
from forerun.plan.nodes import Node, Opaque, Query, Scan
from forerun.run.lifting import Lifter
from forerun.run.reports import RewriteUse


@dataclass(frozen=True)
class Target:
    """A query to compute: a step, or something that reads steps."""

    lifter: Lifter
    key: str
    query: Query


@dataclass(frozen=True)
class Plan:
    targets: Sequence[Target]
    results: Sequence[Query]
    """What each target became."""
    fragments: Sequence[Fragment]
    model: CostModel
    rewrites: Sequence[Rewrite] = ()
    versions: int = 0
    seconds: float = 0
    """How long it took to find."""

    def label(self, fragment: Fragment) -> str:
        if fragment.result is None:
            return f"shared part of {fragment.step}"
        target = self.targets[fragment.result]
        text = target.lifter.texts.get(target.key)
        return f"{target.lifter.workflow.name}.{text.step}" if text else fragment.step

    def rewrite_uses(self) -> list[RewriteUse]:
        steps: dict[str, dict[str, None]] = defaultdict(dict)
        for rewrite in self.rewrites:
            steps[rewrite.rule][rewrite.step] = None
        return [
            RewriteUse(
                rule=name, transition=RULES[name].transition, summary=RULES[name].summary, steps=[*filter(None, at)]
            )
            for name, at in steps.items()
        ]


def _over(queries: Sequence[Query], nodes: Sequence[Node]) -> list[Query]:
    return [replace(query, node=node) for query, node in zip(queries, nodes, strict=True)]


def plan(targets: Sequence[Target]) -> Plan:
    start = time.perf_counter()
    relations = targets[0].lifter.relations
    options, engine = relations.context.options, relations.context.engine
    for name in options.disable:
        if name not in RULES:
            raise ProjectError(
                f'no rule named "{name}"', hint=did_you_mean(name, RULES) or f"there are: {', '.join(RULES)}"
            )

    def model() -> CostModel:
        return CostModel(relations.statistics, engine.threads, noise=options.cost_noise)

    queries = [target.query for target in targets]
    if targets[0].lifter.as_written:
        relations.statistics.sampling = False
        results = _over(queries, with_sharing([query.node for query in queries]))
        return Plan(targets, results, cut(results), model())
    optimizer = Optimizer(model, options.disable)
    optimized = optimizer.optimize([query.node for query in queries])
    results = _over(queries, optimized.roots)
    if options.cost_noise is None:
        results = [
            _as_text(target, result, optimizer) or result for target, result in zip(targets, results, strict=True)
        ]
    return Plan(
        targets,
        results,
        cut(results),
        optimizer.search.model,
        optimized.rewrites,
        optimized.versions,
        time.perf_counter() - start,
    )


def _as_text(target: Target, result: Query, optimizer: Optimizer) -> Query | None:
    """A lone step that only got the rewrites that DuckDB makes by itself runs as it was written."""
    text = target.lifter.texts.get(target.key)
    if text is None or target.key not in target.lifter.lifted or isinstance(target.query.node, Scan | Opaque):
        return None
    written = target.lifter.written(text, result.schema)
    if all(isinstance(node, Scan) for node in written.node.inputs):
        if optimizer.driver.simplify(target.query.node).node == result.node:
            return written
    return None
