"""Opening a dbt project for a command, and which of its nodes the command is about."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import ExitStack, chdir
from datetime import UTC, datetime
from pathlib import Path

from forerun.errors import ProjectError, did_you_mean
from forerun.project.dbt import settings
from forerun.project.dbt.memory import Memory
from forerun.project.dbt.records import Call, Node
from forerun.project.definition import STATE_FOLDER, WAREHOUSE
from forerun.run.options import Options
from forerun.store.lock import run_lock

_INSTEAD = {"params": "--vars", "warehouse": "--target", "engine": "no other engine than DuckDB"}


def memory_of(root: Path, options: Options, write: bool, stack: ExitStack) -> Memory:
    for name in (name for name in _INSTEAD if getattr(options, name) and getattr(options, name) != "duckdb"):
        raise ProjectError(f"--{name.removesuffix('s')} is not for dbt projects", hint=f"they take {_INSTEAD[name]}")
    root, profiles = (
        Path(os.path.abspath(root)),
        os.path.abspath(options.profiles_dir) if options.profiles_dir else None,
    )
    select, exclude = tuple(options.select), tuple(options.exclude)
    call = Call(select, exclude, options.vars, options.target, profiles, options.full_refresh)
    if write:
        stack.enter_context(run_lock(root / STATE_FOLDER, root / WAREHOUSE))
    stack.enter_context(chdir(root))
    return Memory(root, call, options.clock or datetime.now(UTC), write, stack)


def needed_by(memory: Memory, outputs: Iterable[Node] | None) -> set[str]:
    """The ids of these, of all that comes before them, and of the tests that read nothing else. None means all."""
    nodes = memory.graph.nodes
    if outputs is None:
        return set(memory.by_id)
    found = {node.id for node in outputs}
    for node in (node for node in reversed(nodes) if node.id in found):
        found.update(nodes[parent].id for parent in node.parents if nodes[parent].resource != "test")
    return found | {node.id for node in nodes if node.resource == "test" and node.reads and found >= set(node.reads)}


def workflows_of(memory: Memory, names: Iterable[str]) -> dict[str, list[Node] | None]:
    """Those called `names`, or with no names all, each with its outputs."""
    declared = settings.outputs_by_workflow(memory.config, memory.graph.nodes)
    by_lower = {name.lower(): name for name in declared}
    for name in (name for name in names if name.lower() not in by_lower):
        hint = did_you_mean(name, declared) or f"there are: {', '.join(declared)}"
        raise ProjectError(f'no workflow named "{name}"', hint=hint)
    return {(own := by_lower[name.lower()]): declared[own] for name in names} or declared


def selected_by(memory: Memory, options: Options) -> set[str]:
    if (options.select or options.exclude) and not memory.selected:
        raise ProjectError("nothing is selected", hint="--select and --exclude are read as dbt reads them")
    return memory.selected
