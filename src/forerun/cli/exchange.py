"""`forerun export` and `forerun import`."""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO

import click

from forerun.cli.calling import WORKFLOW, Call, command
from forerun.errors import Place, ProjectError
from forerun.run.context import opened
from forerun.show.tables import printable


@click.command("export")
@command(WORKFLOW)
def export_command(call: Call) -> None:
    """Print the project as a JSON metadata tree."""
    from forerun.run.exchange.exporting import Exporter
    from forerun.run.exchange.tree import encode

    _refuse_dbt(call.root)
    with opened(call.root, call.options) as context:
        tree = (exporter := Exporter(context)).tree()
    click.echo(encode(tree).encode(), call.out, nl=False)
    for note in exporter.notes:
        click.echo(printable(f"note: {note}"), err=True)


@click.command("import")
@command()
@click.option("--from", "tree", required=True, type=click.File("rb"), help="A JSON metadata tree; - is standard input.")
def import_command(call: Call, tree: BinaryIO) -> None:
    """Write the steps and settings of a JSON metadata tree.

    It replaces nothing.
    """
    from forerun.run.exchange.importing import Importer
    from forerun.run.exchange.tree import decode

    _refuse_dbt(call.root)
    report = Importer(call.root.absolute(), decode(tree.read(), getattr(tree, "name", "-"))).write()
    lines = [f"wrote {call.root / path}" for path in report.files] or ["the project holds all of it already"]
    lines += [f"source {name} needs its data at {call.root / path}" for name, path in report.missing.items()]
    call.show(report, [*lines, *(f"note: {note}" for note in report.notes)])


def _refuse_dbt(root: Path) -> None:
    if (root / "dbt_project.yml").exists():
        raise ProjectError("a dbt project has no metadata tree", Place(str(root)), "dbt's own files describe it")
