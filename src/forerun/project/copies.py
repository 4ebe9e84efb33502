"""The files that hold a project's code and settings, and copies of them that run in the project's place."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from forerun.project.config import FILE_NAME

CODE_FOLDERS = ("steps", "macros", "operators")
CODE_ENDINGS = (".sql", ".py")


def code_files(root: Path, modules: Iterable[str] = ()) -> Iterator[str]:
    """With forerun.toml, whether or not there is one."""
    yield from (FILE_NAME, *modules)
    for folder in CODE_FOLDERS:
        for base, _, names in os.walk(root / folder, followlinks=True):
            for name in names:
                if name.lower().endswith(CODE_ENDINGS) and not name.startswith("."):
                    yield os.path.relpath(os.path.join(base, name), root)


def copy_code(root: Path, folder: Path, modules: Iterable[str], changed: Mapping[str, bytes | None]) -> None:
    """Links stand for all else, so that code which looks beside itself for a file finds that.

    The copy holds `changed` in place of the project's own files, and lacks those that are None there.
    """
    own = {Path(path): contents for path, contents in changed.items()}
    code = {*map(Path, code_files(root, modules)), *own}
    holders = {parent for path in code for parent in path.parents}
    for holder in sorted(holders):
        (folder / holder).mkdir(parents=True, exist_ok=True)
        for name in os.listdir(root / holder) if (root / holder).is_dir() else ():
            if (path := holder / name) in own:
                continue
            if path in code:
                shutil.copyfile(root / path, folder / path)
            elif path not in holders and not name.startswith(".") and name != "__pycache__":
                (folder / path).symlink_to(root / path)
    for path, contents in own.items():
        if contents is not None:
            (folder / path).write_bytes(contents)
