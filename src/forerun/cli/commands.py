"""The commands. Each imports what it needs when it is called, so that a run with nothing to do stays quick."""

from __future__ import annotations

import shlex
import sys
from dataclasses import replace

import click

from forerun.cli.calling import (
    AS_WRITTEN,
    DBT,
    DISABLE,
    ENGINE,
    EXCLUDE,
    FULL_REFRESH,
    INCREMENTAL,
    PARAM,
    SEARCH,
    SELECT,
    WAREHOUSE,
    WORKFLOW,
    Call,
    Commands,
    command,
    complain,
)
from forerun.cli.exchange import export_command, import_command
from forerun.errors import ProjectError
from forerun.run import runner
from forerun.run.commands import status
from forerun.run.context import opened
from forerun.run.options import Options
from forerun.show import progress, text
from forerun.show.tables import printable
from forerun.store.journal import Event

_ROWS_ON_A_TERMINAL = 100


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="forerun", prog_name="forerun")
def main() -> None:
    """Run a folder of SQL and Python steps as one optimized plan.

    Every command takes the project's folder first, by default the current one.
    """


@main.command("init")
@command()
def init_command(call: Call) -> None:
    """Make a small project that runs."""
    from forerun.project.scaffold import create

    files = create(call.root)
    lines = [*(f"wrote {call.root / name}" for name in files), f"\nnext: forerun run {shlex.quote(str(call.root))}"]
    call.show({"folder": str(call.root), "files": files}, lines)


def _log(event: Event) -> None:
    click.echo(printable(text.event(event), keep="\n"), err=True)


@main.command("serve")
@command()
@click.option("--port", type=click.IntRange(0, 65535), default=8765, show_default=True, help="0 takes any.")
@click.option("--read-only", is_flag=True, help="Serve the page without the designer or any button that acts.")
@click.option("--proxy", multiple=True, metavar="HOST", help="Also answer to this host name. May be repeated.")
def serve_command(call: Call, port: int, read_only: bool, proxy: tuple[str, ...]) -> None:
    """Keep the schedules and serve the page, until interrupted."""
    from functools import partial
    from importlib.util import find_spec

    from forerun.schedule.metrics import NO_PAGE, serving_metrics
    from forerun.schedule.server import Front, serve

    front: Front = serving_metrics
    if has_page := bool(find_spec("nicegui")):
        from forerun.web.server import serving_page

        front = partial(serving_page, call.root, read_only)

    def ready(address: str, query: str) -> None:
        page, metrics = f"{address}/{query}" if has_page else None, f"{address}/metrics{query}"
        lines = [f"serving {call.root}", f"  page     {page or NO_PAGE}", f"  metrics  {metrics}"]
        call.show({"page": page, "metrics": metrics}, lines)

    serve(call.root, port, _log, front, ready, proxy)


@main.command("run")
@command(WORKFLOW, SELECT, PARAM, WAREHOUSE, AS_WRITTEN, DISABLE, SEARCH, ENGINE, DBT, EXCLUDE, FULL_REFRESH)
@click.option("--full", is_flag=True, help="Rebuild the outputs even if nothing has changed.")
@INCREMENTAL
@click.option(
    "--due", "is_due", is_flag=True, help="Do one tick of the scheduler: run what is due, and what pays to run early."
)
def run_command(call: Call, is_due: bool) -> None:
    """Bring the outputs up to date."""
    if is_due and call.options != Options(workflow=(), select=(), disable=(), exclude=()):
        raise ProjectError("--due takes no other option but --json", hint="the schedules say what runs")
    if is_due:
        from forerun.schedule.server import run_due

        report = run_due(call.root, _log)
    else:
        with progress.display() as shown:
            report = runner.run(call.root, call.options, shown)
    call.show(report, ["nothing was published"] if is_due and not report.outputs else text.run(report))
    for problem in report.errors:
        complain(problem)
    sys.exit(max((problem.exit_status for problem in report.errors), default=0))


@main.command("explain")
@command(WORKFLOW, SELECT, PARAM, WAREHOUSE, AS_WRITTEN, DISABLE, SEARCH, ENGINE, INCREMENTAL, DBT, EXCLUDE)
@click.option(
    "--stage",
    type=click.Choice(["lift", "analyse", "rewrite", "delta", "execute"]),
    help="Show one stage; execute has the SQL.",
)
@click.option("--analyze", is_flag=True, help="Run the plan, publishing nothing, and show actual rows and seconds.")
@click.option("--format", type=click.Choice(["text", "svg", "json"]), default="text", show_default=True)
def explain_command(call: Call, stage: str | None, analyze: bool, format: str) -> None:
    """Show the plan before and after, and the rewrites."""
    from forerun.run.commands.explaining import explain
    from forerun.show import plans, svg

    with opened(call.root, call.options) as context:
        report = explain(context, analyze)
    lines = [svg.draw(report, stage)] if format == "svg" else plans.explain(report, stage)
    replace(call, json=call.json or format == "json").show(report, lines)


@main.command("query")
@command(WORKFLOW, PARAM, WAREHOUSE, DBT)
@click.option("--sql", required=True, help="One SELECT.")
@click.option("--limit", type=click.IntRange(min=0), help="Show at most so many rows. [default: 100 on a terminal]")
@click.option("--early", is_flag=True, help="Read outputs as far as early runs have brought them.")
def query_command(call: Call, sql: str, limit: int | None) -> None:
    """Run ad-hoc SQL over any source or step."""
    from forerun.run.commands.querying import query, rows_of

    if limit is None and call.out.isatty() and not call.json:
        limit = _ROWS_ON_A_TERMINAL
    with opened(call.root, call.options) as context:
        relation = query(context, sql)
        rows, total = rows_of(relation if limit is None else relation.limit(limit), call.json), len(relation)
    call.show(rows, text.rows(rows, total))


@main.command("check")
@command(PARAM, WAREHOUSE, DBT)
def check_command(call: Call) -> None:
    """Validate the project without running it."""
    from forerun.run.commands.checking import check

    with opened(call.root, call.options) as context:
        report = check(context)
    call.show(report, text.check(report))


@main.command("verify")
@command(WORKFLOW, SELECT, PARAM, WAREHOUSE, DBT, EXCLUDE)
def verify_command(call: Call) -> None:
    """Recompute as written, and show the rows that differ."""
    from forerun.run.commands.verifying import verify

    with opened(call.root, call.options) as context:
        report = verify(context)
    call.show(report, text.verify(report))
    sys.exit(0 if report.ok else 1)


@main.command("status")
@command(WORKFLOW, SELECT, PARAM, WAREHOUSE, DBT, EXCLUDE)
def status_command(call: Call) -> None:
    """Show what is stale and why, and the last runs."""
    with opened(call.root, call.options) as context:
        report = status.status(context)
    call.show(report, text.status(report))


@main.command("lineage")
@command(WORKFLOW, PARAM, DBT)
@click.option("--column", required=True, metavar="STEP.COLUMN", help="A column of a source or step.")
def lineage_command(call: Call, column: str) -> None:
    """Show where a column comes from and where it goes."""
    from forerun.run.commands.tracing import lineage

    with opened(call.root, call.options) as context:
        report = lineage(context, column)
    call.show(report, text.lineage(report))


@main.command("prune")
@command(WAREHOUSE, DBT)
@click.option("--history", multiple=True, metavar="STEP", help="Drop this step's history too. It cannot be rebuilt.")
def prune_command(call: Call, history: tuple[str, ...]) -> None:
    """Drop the tables of outputs that have left the project."""
    with opened(call.root, call.options, write=True) as context:
        report = status.prune(context, history)
    call.show(report, text.prune(report))


@main.command("calibrate")
@command()
def calibrate_command(call: Call) -> None:
    """Measure this machine and each engine for the cost model."""
    from forerun.run.commands.calibrating import calibrate
    from forerun.show import plans

    with opened(call.root, call.options) as context, progress.display() as shown:
        report = calibrate(context, shown)
    call.show(report, plans.calibration(report))


@main.command("operators")
@command()
@click.option("--name", metavar="OPERATOR", help="Show this one's whole metadata tree.")
def operators_command(call: Call, name: str | None) -> None:
    """List the operators that a step can apply."""
    from forerun.run.commands.cataloguing import operators

    report = operators(call.root, name)
    call.show(report, text.tree(report.operators[0]) if name else text.operators(report))


@main.command("schema")
@command()
def schema_command(call: Call) -> None:
    """Print the JSON Schema of forerun.toml, for editors."""
    import json

    from forerun.project.schema import json_schema

    call.show(schema := json_schema(), [json.dumps(schema, indent=2)])


main.add_command(export_command)
main.add_command(import_command)
