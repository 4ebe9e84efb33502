"""What a run teaches the cost model."""

from __future__ import annotations

from collections.abc import Iterable

from forerun.cost.learning import Observation, refitted
from forerun.cost.model import Estimate
from forerun.run.execution import Done, Outcome
from forerun.run.planning import Plan
from forerun.store.history import Actual, History

PROBE = "probe "
_NOTICEABLE_SECONDS = 0.02
_FITTED = 300


def _ratio(one: float, other: float) -> float:
    return max(one, other, 1e-9) / max(min(one, other), 1e-9)


def actual_of(estimate: Estimate, done: Done, threads: int) -> Actual:
    """Its work says something about prices only where it was estimated from about the right number of rows."""
    is_telling = _ratio(estimate.rows + 100, done.rows + 100) < 2
    work = estimate.work if is_telling else {}
    return Actual(estimate.fingerprint, done.rows, done.own_seconds, estimate.source_rows, threads, work)


def refit(history: History, actuals: Iterable[Actual]) -> dict[str, float]:
    history.record(actuals)
    telling = {a.fingerprint: Observation(a.work, a.seconds * a.threads) for a in history.actuals() if a.work}
    probes = [telling.pop(name) for name in list(telling) if name.startswith(PROBE)]
    history.set_prices(prices := refitted(probes, list(telling.values())[-_FITTED:]))
    return prices


def learn(plan: Plan, outcome: Outcome) -> None:
    """Records the fragments that took long enough to matter. A plan that was far off is searched for anew."""
    relations = plan.relations
    context = relations.context
    noticed = [done for f, done in outcome.done.items() if done.own_seconds > _NOTICEABLE_SECONDS and not f.is_copy]
    if not noticed or not (plan.key or plan.choice.placements) or context.options.cost_noise is not None:
        return
    threads = context.engine.threads
    refit(context.history, (actual_of(done.estimate, done, threads) for done in noticed if done.estimate.fingerprint))
    total = sum(done.own_seconds for done in outcome.done.values())
    unforeseen = sum(done.own_seconds for done in noticed if done.own_seconds > 3 * done.estimate.seconds)
    if (outcome.replans and plan.seconds < total / 10) or unforeseen > max(0.2, total / 4):
        relations.plans.drop(plan.key)
        relations.plans.save()
