"""What a project is made of."""

from __future__ import annotations

from pathlib import Path

from forerun.run.context import opened
from forerun.run.options import Options


def inputs_of(root: Path) -> dict[str, tuple[str, ...]]:
    with opened(root, Options()) as context:
        return dict.fromkeys(context.project.sources, ()) | context.project.inputs
