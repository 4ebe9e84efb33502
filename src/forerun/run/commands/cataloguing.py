"""The operators that a project can use."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

from forerun.api.operators import Operator
from forerun.errors import ProjectError, did_you_mean
from forerun.project.definition import python_files, require_folder
from forerun.project.python.code import Setting
from forerun.project.python.discovery import installed_operators, project_definitions
from forerun.run.reports import Catalogue


def operators(root: Path, name: str | None = None) -> Catalogue:
    """The project's own come first, and hide others of their names. `root` need not hold a project."""
    require_folder(root)
    with closing(Setting(root.absolute(), files := python_files(root))) as setting:
        found = [*project_definitions(setting.modules, files), *installed_operators(setting.modules)]
    trees = {
        each.name.lower(): {
            **each.tree(),
            "package": "project" if setting.modules.locate(module) else module.partition(".")[0],
        }
        for module, _, each in reversed(found)
        if isinstance(each, Operator)
    }
    if name and name.lower() not in trees:
        raise ProjectError(f'no operator named "{name}"', hint=did_you_mean(name, trees))
    chosen = [trees[name.lower()]] if name else trees.values()
    return Catalogue(operators=sorted(chosen, key=lambda tree: (tree["category"], tree["name"])))
