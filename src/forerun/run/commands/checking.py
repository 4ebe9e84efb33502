"""Validating a project without running it."""

from __future__ import annotations

from collections.abc import Iterator

from forerun.project.config import StepSettings
from forerun.project.members import Macro, Step
from forerun.project.timing import refuse_overlap
from forerun.project.workflows import check_overrides
from forerun.run.computing import Computer
from forerun.run.context import Context
from forerun.run.lifting import Lifter
from forerun.run.reports import Checked
from forerun.sql.references import References
from forerun.store.ledger import ROLES


def lift_everything(context: Context) -> Iterator[Lifter]:
    """A lifter for each workflow. Between them they hold every step, also those that no output needs."""
    check_overrides(context.project, context.options.params)
    context.refuse_unrendered()
    project, computer = context.project, Computer(context)
    unused = project.steps.keys() - project.upstream(key for w in context.all_workflows for key in w.outputs)
    for position, workflow in enumerate(context.workflows):
        lifter = computer.lifter(workflow)
        lifter.lift([*workflow.outputs, *((*unused, *project.sources) if position == 0 else ())])
        yield lifter


def _caller(macro: Macro, context: Context) -> Step:
    """A step that does nothing but define `macro`."""
    macros = context.project.macros_reached(References(functions=(macro.name.lower(),)))
    return Step(macro.name, macro.path, "SELECT 1", StepSettings(), References(end=len("SELECT 1")), macros)


def check(context: Context) -> Checked:
    """Binds every step and macro and reads every source's schema. A PIVOT has to run to tell its columns."""
    for workflow in context.workflows:
        refuse_overlap(context.project.config, workflow.name, workflow.timing)
    project, lifters = context.project, list(lift_everything(context))
    for step in (_caller(macro, context) for macro in project.macros.values()):
        lifters[0].lift(reads := project.reads(step))
        lifters[0].relations.binder.lift(lifters[0].text_of(step, reads))
    return Checked(
        sources=len(project.sources),
        steps=sum(not key.startswith(ROLES) for key in project.steps),
        outputs=sum(len(workflow.shown) for workflow in context.workflows),
        as_text={name: why for lifter in lifters for name, why in lifter.declined().items()},
    )
