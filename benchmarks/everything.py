"""Every command, the Python interface and the page, on small, large and extreme projects, with peak memory."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

from benchmarks import commands, datasets, extremes, page, spilling
from benchmarks.harness import Target, verdict
from benchmarks.shop import Size

_PARTS = ("commands", "extremes", "memory", "page")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    for field, usual in Size()._asdict().items():
        option = "--past-runs" if field == "runs" else f"--{field}"
        parser.add_argument(
            option, dest=f"usual_{field}", metavar="N", type=int, default=usual, help="of the usual project"
        )
    parser.add_argument("--chain", type=int, default=200, help="the steps of the shorter chain")
    parser.add_argument("--diamonds", type=int, default=50)
    parser.add_argument("--small-files", type=int, default=50_000)
    parser.add_argument("--megabytes", type=int, default=500, help="the memory limit")
    datasets.add_data_option(parser)


def _page(usual: Size, runs: int, work: Path) -> list[Target]:
    page.configure(parser := argparse.ArgumentParser())
    arguments = parser.parse_args(["--steps", str(20 * usual.steps), "--history", str(10 * usual.runs)])
    arguments.runs = runs
    return [Target("the page's targets", "above", page.run(arguments, work))]


def run(arguments: argparse.Namespace, work: Path) -> bool:
    usual, data = Size(*(getattr(arguments, f"usual_{field}") for field in Size._fields)), arguments.data
    parts: dict[str, Callable[[], list[Target]]] = {
        "commands": lambda: commands.measure(usual, data, work),
        "extremes": lambda: extremes.measure(
            arguments.chain, arguments.diamonds, arguments.small_files, arguments.runs, data, work
        ),
        "memory": lambda: spilling.measure(arguments.megabytes, data, work),
        "page": lambda: _page(usual, arguments.runs, work),
    }
    return verdict([target for name, part in parts.items() if name in arguments.only for target in part()])
