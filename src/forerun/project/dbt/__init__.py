"""dbt projects. dbt parses and renders; only `session` and what it imports load dbt itself."""

from pathlib import Path

PROJECT_FILE = "dbt_project.yml"


def is_dbt_project(root: Path) -> bool:
    return (root / PROJECT_FILE).is_file()
