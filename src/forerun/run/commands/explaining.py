"""The plan before and after, with the rewrites between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from forerun.cost.model import CostModel
from forerun.engines.duckdb import scratch_table
from forerun.errors import ProjectError
from forerun.optimize.forest import with_sharing
from forerun.optimize.rule import RULES
from forerun.plan.foreign import Foreign
from forerun.plan.moves import LOCAL, Move, engines_of
from forerun.plan.naming import caption, column_names
from forerun.plan.nodes import Node, Query, Scan, Shared
from forerun.plan.traverse import fold, until_shared, walk
from forerun.project.editing.secrets import masked
from forerun.project.workflows import check_overrides
from forerun.run.commands.analysing import analysed
from forerun.run.computing import Computer, step_targets
from forerun.run.context import Context, opened
from forerun.run.elsewhere.placing import pricing_of, select_there
from forerun.run.execution import Outcome
from forerun.run.increments.maintaining import Maintenance, up_to_date
from forerun.run.options import Options
from forerun.run.planning import Plan, Target, cost_model, plan
from forerun.run.reports import Explanation, FragmentView, Increment, NodeView, PlacementView, PlanView, RootView
from forerun.sql.generate import generate
from forerun.store.ledger import own_name


def _view(stage: str, chosen: Plan, model: CostModel, roots: Sequence[Node], actual: Mapping[Node, int]) -> PlanView:
    names: dict[str, list[str]] = {}
    for root in roots:
        fold(root, column_names, names)
    numbers, engines = dict[Node, int](), dict(engines_of(roots))
    pricing = pricing_of(chosen.relations.context, model) if any(isinstance(node, Move) for node in engines) else None
    nodes = []
    for node in walk(roots):
        numbers[node] = len(numbers)
        operator, detail = caption(node, [name for child in node.inputs for name in names[child.fingerprint]])
        own = model.cost(node) - sum(model.cost(child) for child in until_shared(node))
        engine = chosen.relations.holder(node) if isinstance(node, Scan) else engines[node]
        own = pricing.own(node, engine) if pricing and (engine != LOCAL or isinstance(node, Move)) else own
        nodes.append(
            NodeView(
                id=numbers[node],
                operator=operator,
                detail=detail,
                step=own_name(node.step),
                inputs=[numbers[child] for child in node.inputs],
                rows=round(model.rows(node)),
                seconds=round(max(0, model.storing(node.input) if isinstance(node, Shared) else own), 4),
                actual_rows=actual.get(node),
                engine=engine,
            )
        )
    name_of = chosen.relations.context.project.name_of
    outputs = [
        RootView(workflow=target.lifter.workflow.name, name=target.state or name_of(target.key), node=numbers[root])
        for target, root in zip(chosen.targets, roots, strict=True)
    ]
    seconds = sum(node.seconds for node in nodes) if pricing else _total(model, with_sharing(roots))
    return PlanView(stage=stage, nodes=nodes, outputs=outputs, seconds=round(seconds, 4))


def _total(model: CostModel, roots: Sequence[Node]) -> float:
    stored = [node.input for node in walk(roots) if isinstance(node, Shared)]
    return sum(
        model.cost(tree) + model.storing(tree) for tree in (*stored, *(r for r in roots if not isinstance(r, Shared)))
    )


def _statement(chosen: Plan, query: Query, names: Mapping[Shared | None, tuple[str, Sequence[str]]]) -> tuple[str, str]:
    """The engine of a fragment, and its SQL; for what is not SQL, that of its inputs."""
    engine, node = (query.node.source, query.node.input) if isinstance(query.node, Move) else (LOCAL, query.node)
    queries = [Query(child, ()) for child in node.inputs] if isinstance(node, Foreign) else [replace(query, node=node)]
    if engine != LOCAL:
        there = chosen.relations.context.engines[engine]
        return engine, ";\n".join(
            select_there(chosen.relations, there, each.node, names.__getitem__) for each in queries
        )
    statements = [generate(each, names.__getitem__) for each in queries]
    sql = ";\n".join(sql for each in statements for sql in (*each.setup, each.query))
    return "python" if isinstance(node, Foreign) else LOCAL, sql


def _placements(chosen: Plan) -> list[PlacementView]:
    settings = chosen.relations.context.project.settings
    is_priced = any(engine.price or engine.move_price for engine in settings.engines.values())
    return [
        PlacementView(choice=words, cost=round(cost, 4), money=cost * settings.time_price / 3600 if is_priced else None)
        for words, cost in chosen.choice.placements
    ]


def _fragments(chosen: Plan, outcome: Outcome) -> list[FragmentView]:
    """Those that ran, which after planning again are not those of the first plan."""
    fragments = {fragment: done.estimate for fragment, done in outcome.done.items()} or chosen.fragments
    names = {f.shared: (f"fragment_{number}", f.query.names) for number, f in enumerate(fragments, 1)}
    views = []
    for number, (fragment, estimate) in enumerate(fragments.items(), 1):
        done = outcome.done.get(fragment)
        engine, sql = _statement(chosen, fragment.query, names)
        views.append(
            FragmentView(
                name=f"fragment_{number}",
                label=chosen.label(fragment),
                engine=engine,
                sql=sql,
                rows=round(estimate.rows),
                seconds=round(estimate.seconds, 4),
                actual_rows=done.rows if done else None,
                actual_seconds=round(done.seconds, 4) if done else None,
            )
        )
    return views


def _next_run(context: Context, computer: Computer) -> tuple[list[Increment], PlanView | None]:
    """What a run would now do to each stale output, and its plan if that has deltas."""
    if context.options.as_written or (context.path.exists() and not context.can_read_warehouse):
        return [], None
    maintenance, targets = Maintenance(computer.relations, dry=True), list[Target]()
    for workflow in context.workflows:
        stale = list(context.reasons(workflow))
        lifter = computer.lifter(workflow, list(up_to_date(context, workflow, stale)))
        targets += maintenance.targets(lifter, step_targets(lifter, stale))
    increments = [
        Increment(
            name=kept.label if kept.is_state else f"{workflow}.{kept.label}",
            how="incremental" if kept.is_incremental else "full",
            reason=kept.reason or "it is new or small, or its steps or params changed",
            strategy=kept.strategy * kept.is_state,
            why=kept.why,
        )
        for workflow, work in maintenance.work.items()
        for kept in work.kept.values()
    ]
    if not any(target.is_delta for target in targets):
        return increments, None
    chosen, model = plan(targets), cost_model(computer.relations, sampling=True)
    return increments, _view("delta", chosen, model, [query.node for query in chosen.choice.results], {})


def explain(context: Context, analyze: bool, keep: bool = True) -> Explanation:
    """The plan of a full run of the selected outputs. `analyze` runs it, and publishes nothing.

    Unless it is to `keep` the plan, it pushes none that a run needs out of the cache.
    """
    check_overrides(context.project, context.options.params)
    computer = Computer(context)
    computer.relations.plans.is_read_only = not keep
    lifters = [computer.lifter(workflow) for workflow in context.workflows]
    targets = [target for lifter in lifters for target in step_targets(lifter, lifter.workflow.outputs)]
    if not targets:
        raise ProjectError("the project has no output", hint="add a step under steps/")
    if analyze:
        computed = computer.compute(
            lifters, lambda each: step_targets(each, each.workflow.outputs), lambda _: scratch_table()
        )
        for error in computed.errors.values():
            raise error
        chosen, outcome = computed.plans[-1]
    else:
        chosen, outcome = plan([replace(t, home=context.home(t.lifter.workflow, t.key)) for t in targets]), Outcome()
    written = [target.query.node for target in chosen.targets]
    choice, actual = chosen.choice, {f.shared or f.node: done.rows for f, done in outcome.done.items()}
    model = cost_model(computer.relations, choice.sampled or bool(choice.placements))
    model.copies = {copy.relation: frozenset(copy.schema) for copy in choice.copies}
    increments, delta = _next_run(context, computer)
    return Explanation(
        increments=increments,
        delta=delta,
        analysed=_view("analyse", chosen, model, analysed(chosen.targets), {}),
        placements=_placements(chosen),
        before=_view("lift", chosen, model, written, {}),
        after=_view("rewrite", chosen, model, [query.node for query in choice.results], actual),
        rewrites=chosen.rewrite_uses(),
        fragments=_fragments(chosen, outcome),
        as_text={name: why for lifter in lifters for name, why in lifter.declined().items()},
        search=context.options.search,
        cost=round(choice.cost, 6),
        heuristic_cost=choice.heuristic_cost and round(choice.heuristic_cost, 6),
        versions=choice.versions,
        capped=choice.capped,
        cached=chosen.cached,
        replans=outcome.replans,
        planning_seconds=round(chosen.seconds, 4),
    )


def explanation(root: Path, options: Options, analyze: bool = False) -> Explanation:
    with opened(root, options) as context:
        return masked(explain(context, analyze, keep=False), context.project.settings)


def plan_with(root: Path, options: Options, rules: tuple[str, ...]) -> PlanView:
    """The plan that is found where these are the only rules."""
    return explanation(root, replace(options, disable=[name for name in RULES if name not in rules])).after
