"""Runs the flights project, and shows its results, the rewrites that fired and the time against as written."""

import os
import sys
from pathlib import Path
from statistics import median

import click

import forerun as fr
from forerun.run.reports import RunReport
from forerun.show.tables import duration, table

ROUNDS = 5
ROWS_SHOWN = 5
QUESTIONS = {
    "airline_ranking": "Which airlines were most punctual?",
    "weather_delays": "What did the weather at departure do?",
    "late_destinations": "Where did flights arrive late most often?",
    "aircraft_ages": "Were older aircraft later?",
}


def section(title: str, lines: list[str]) -> None:
    click.secho(f"\n{title}", bold=True)
    click.echo("\n".join(f"  {line}" for line in lines))


def show_results(project: fr.Project) -> None:
    for name, question in QUESTIONS.items():
        result = project.table(name).to_arrow()
        rows = [list(row.values()) for row in result.slice(0, ROWS_SHOWN).to_pylist()]
        section(f"{question} ({name})", table(rows, result.column_names))


def show_times(written: list[RunReport], optimized: list[RunReport]) -> None:
    before, after = (median(report.seconds for report in reports) for reports in (written, optimized))
    verdict = f"{before / after:.1f}x faster" if after <= before else f"{after / before:.1f}x slower"
    rows = [("as written", duration(before), ""), ("optimized", duration(after), verdict)]
    section(
        f"Time to rebuild every output (median of {ROUNDS}; planning included, CSV files already parsed)", table(rows)
    )


def main(folder: Path) -> None:
    project = fr.Project(folder)
    checked = project.check()
    print(f"Flights out of New York in summer 2013: {checked.sources} sources, {checked.steps} SQL steps")
    first = project.run(full=True)
    show_results(project)
    section("Rewrites that fired", table((use.rule, use.summary) for use in first.rewrites))

    written, optimized = [], []
    for _ in range(ROUNDS):
        written.append(project.run(full=True, as_written=True))
        optimized.append(project.run(full=True))
    show_times(written, optimized)
    if not project.verify().ok or any(report.fallbacks for report in optimized):
        sys.exit("the optimized plan did not give the outputs as written: see forerun verify")
    print(f"  All {checked.outputs} outputs equal those of the steps as written.")
    print(f"  With nothing changed, the next run takes {duration(project.run().seconds)}.")

    command, where = os.path.relpath(Path(sys.executable).with_name("forerun")), os.path.relpath(folder)
    tries = [f"explain {where} --format svg > plan.svg", f"run {where} --param months=1,2,12"]
    section("Try next", [f"{command} {arguments}" for arguments in tries])


if __name__ == "__main__":
    main(Path(__file__).parent)
