"""Each command and the Python interface, on a tiny project, a usual one, and that at ten times each of its sizes."""

from __future__ import annotations

import shutil
import sqlite3
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from benchmarks.harness import Contender, Target, forerun, print_table, run_once
from benchmarks.shop import TINY, Shop, Size

_FORERUN = Path(sys.executable).with_name("forerun")
_MOST_GROWTH = 10
_SCRIPT = "fr.read(sys.argv[1] + '/data/sales').filter('amount > 50').to_arrow()"


def _add_runs(shop: Shop) -> None:
    """Copies of the first, since running so often would take minutes."""
    with closing(sqlite3.connect(shop.folder / ".forerun" / "history.sqlite")) as connection, connection:
        names = ", ".join(row[1] for row in connection.execute("PRAGMA table_info(runs)") if row[1] != "id")
        copy = f"INSERT INTO runs ({names}) SELECT {names} FROM runs WHERE id = 1"
        connection.executemany(copy, [()] * (shop.size.runs - 1))


def _calls(shop: Shop) -> list[Contender]:
    """In an order in which each finds the project as it needs it."""

    def command(name: str, *options: str) -> Contender:
        return Contender(f"`{name}`", [_FORERUN, name, shop.folder, *options])

    def later_run(name: str, change: Callable[[], None], *expected: str) -> Contender:
        run = forerun(shop.folder, name=name, first=False, expected=expected)
        return Contender(name, run.command, fault=run.fault, prepare=change)

    def python(name: str, code: str) -> Contender:
        return Contender(name, [sys.executable, "-c", f"import sys, forerun as fr; {code}", shop.folder])

    return [
        forerun(shop.folder, name="`run`, the first"),
        later_run("`run`, nothing to do", lambda: _add_runs(shop), "unchanged"),
        later_run("`run`, one step edited", shop.edit_step, "full", "incremental", "unchanged"),
        later_run("`run`, one more file", shop.add_file, "full", "incremental"),
        command("status"),
        command("check"),
        command("explain"),
        command("query", "--sql", "select region, count(*) from placed0 group by region"),
        command("lineage", "--column", "report0.amount"),
        command("verify", "--select", "report0"),
        command("prune"),
        python("`Project.table`", "fr.Project(sys.argv[1]).table('report0').to_arrow()"),
        python("a script's `fr.read`", _SCRIPT),
    ]


def _cell(seconds: float, peak: float) -> str:
    return f"{seconds:.2f} s, {peak / 1e6:.0f} MB"


def _without_a_project(tiny: Shop, work: Path) -> None:
    calls = [
        Contender("`--help`", [_FORERUN, "--help"]),
        Contender("`init`", [_FORERUN, "init", work / "new"]),
        Contender("`operators`", [_FORERUN, "operators", tiny.folder]),
        Contender("`calibrate`", [_FORERUN, "calibrate", tiny.folder]),
        Contender("`import forerun`", [sys.executable, "-c", "import forerun"]),
    ]
    print_table(["whatever the project", "takes"], [[call.name, _cell(*run_once(call))] for call in calls])


def measure(usual: Size, data: Path, work: Path) -> list[Target]:
    sizes = {"tiny": TINY, "usual": usual, **{f"10x {field}": usual.times_ten(field) for field in Size._fields}}
    found: dict[str, dict[str, tuple[float, float]]] = {}
    for label, size in sizes.items():
        print(f"timing the commands: {label}", file=sys.stderr)
        shop = Shop(work / "shop", size, data)
        for call in _calls(shop):
            found.setdefault(call.name, {})[label] = run_once(call)
        if size is TINY:
            _without_a_project(shop, work)
        shutil.rmtree(shop.folder)
    described = ", ".join(f"{count:,} {field}" for field, count in usual._asdict().items())
    print(f"The usual project has {described}. Whole processes, once each, with their peak memory.\n")
    print_table(["", *sizes], ([name, *(_cell(*cell) for cell in row.values())] for name, row in found.items()))
    growth, name, label = max(
        (seconds / row["usual"][0], name, label) for name, row in found.items() for label, (seconds, _) in row.items()
    )
    words = f"at ten times the size, nothing takes more than {_MOST_GROWTH}x as long"
    return [Target(words, f"{growth:.1f}x at most: {name}, {label}", growth <= _MOST_GROWTH)]
