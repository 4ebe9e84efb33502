"""Noting in the warehouse which periods are published, so that none is skipped or published twice."""

from __future__ import annotations

from collections.abc import Collection

from msgspec import structs

from forerun.run.context import Context
from forerun.store.ledger import Ledger


def with_periods(context: Context, ledger: Ledger, unfinished: Collection[str]) -> Ledger:
    """With the periods that this run was asked for, except those of the workflows `unfinished`."""
    periods = {name: dict(outputs) for name, outputs in ledger.periods.items()}
    for name, outputs, period in (due for due in context.options.due if due.workflow not in unfinished):
        done = periods.setdefault(name.lower(), {})
        done |= {key: max(period, done.get(key, 0)) for key in outputs}
    return structs.replace(ledger, periods=periods)


def note_periods(context: Context, failed: Collection[str]) -> None:
    """For the workflows that had nothing to build, or files and targets to put in place after their commit."""
    if with_periods(context, context.ledger, failed) != context.ledger:
        from forerun.store.warehouse import Commit

        context.open_warehouse()
        context.commit(with_periods(context, context.ledger, failed), Commit())
