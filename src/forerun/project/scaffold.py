"""A small project that runs, for `forerun init`."""

from __future__ import annotations

import shutil
from pathlib import Path

from forerun.errors import Place, ProjectError

_STARTER = Path(__file__).parent / "starter"


def create(root: Path) -> list[str]:
    """Writes the project into `root`, replacing nothing, and gives the files written."""
    for entry in sorted(_STARTER.iterdir()):
        if (root / entry.name).exists():
            raise ProjectError(
                "this folder already holds a project", Place(str(root / entry.name)), "name a new folder"
            )
    files = sorted(path.relative_to(_STARTER).as_posix() for path in _STARTER.rglob("*") if path.is_file())
    try:
        for name in files:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(_STARTER / name, root / name)
        if not (root / ".gitignore").exists():
            (root / ".gitignore").write_text("warehouse.duckdb*\nout/\n")
    except OSError as error:
        raise ProjectError(f"cannot make the project: {error.strerror}", Place(str(root))) from None
    return files
