"""Folders that last as long as one engine, and what killed processes leave of them."""

from __future__ import annotations

import os
import shutil
from pathlib import Path


def own_folder(parent: Path) -> Path:
    """A new name there, which holds this process's id."""
    return parent / f"run-{os.getpid()}-{os.urandom(4).hex()}"


def sweep(parent: Path) -> None:
    """Deletes the folders of processes that have ended."""
    for folder in parent.glob("run-*-*"):
        import psutil

        if (owner := folder.name.split("-")[1]).isdigit() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(folder, ignore_errors=True)
