"""The command line. It exits with 1 if results differ or a target is missed."""

import argparse
import compileall
import os
import platform
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import psutil

import forerun
from benchmarks import (
    campaign,
    day,
    dbt,
    engines,
    everything,
    experiments,
    generated,
    late_returns,
    long_history,
    mixed,
    nothing,
    page,
    peaks,
    peaks8,
    regenerated,
    star,
    text_files,
    tpcds,
    tpch,
)

BENCHMARKS = {
    "everything": everything,
    "peaks": peaks,
    "peaks8": peaks8,
    "nothing": nothing,
    "tpcds": tpcds,
    "regenerated": regenerated,
    "generated": generated,
    "experiments": experiments,
    "late_returns": late_returns,
    "long_history": long_history,
    "tpch": tpch,
    "mixed": mixed,
    "engines": engines,
    "campaign": campaign,
    "star": star,
    "text_files": text_files,
    "day": day,
    "dbt": dbt,
    "page": page,
}
"""Each has `configure(parser)`, and `run(arguments, work)`, which prints its table and says if it met its targets."""


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    commands = parser.add_subparsers(dest="name", required=True)
    for name, benchmark in BENCHMARKS.items():
        command = commands.add_parser(name, help=benchmark.__doc__, description=benchmark.__doc__)
        command.add_argument("--runs", type=int, default=3, help="how many times each side is timed")
        benchmark.configure(command)
    arguments = parser.parse_args(argv)
    compileall.compile_dir(Path(forerun.__file__).parent, quiet=2)  # as pip does for any install but an editable one
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    machine = f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"
    print(f"## {arguments.name}\n\n{machine}, Python {platform.python_version()}, DuckDB {version('duckdb')}\n")
    with tempfile.TemporaryDirectory(prefix="forerun-benchmark-") as work:
        return 0 if BENCHMARKS[arguments.name].run(arguments, Path(work)) else 1


if __name__ == "__main__":
    sys.exit(main())
