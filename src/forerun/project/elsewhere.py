"""What forerun.toml says of other engines, checked without connecting to any."""

from __future__ import annotations

import os
import re
from typing import Any

from forerun.errors import did_you_mean
from forerun.project.config import Config, TableTarget

LOCAL = "duckdb"
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_FILE_OPTIONS = ("separator", "header", "sheet", "decimal", "date_format", "trim", "totals")


def expanded(config: Config, value: Any, *keys: str) -> Any:
    """With each `${NAME}` replaced from the environment. The result may be a secret, so it is used only to connect."""

    def variable(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise config.error(f"the environment variable {found[1]} is not set", *keys)
        return os.environ[found[1]]

    if isinstance(value, dict):
        return {name: expanded(config, item, *keys, name) for name, item in value.items()}
    if isinstance(value, list):
        return [expanded(config, item, *keys) for item in value]
    return _VARIABLE.sub(variable, value) if isinstance(value, str) else value


def check_engines(config: Config) -> None:
    settings = config.settings

    def known(name: str | None, *keys: str, may_be_local: bool = False) -> None:
        others = settings.engines.keys() - {LOCAL}
        if name is None or name in others or (may_be_local and name == LOCAL):
            return
        message = "this needs another engine than duckdb" if name == LOCAL else f'no engine named "{name}"'
        hint = did_you_mean(name, others) or "declare it under [engines.NAME], with a type and a url"
        raise config.error(message, *keys, hint=hint)

    for name, engine in settings.engines.items():
        if (name == LOCAL) != (engine.type in (None, LOCAL)) or (name != LOCAL and not engine.url):
            hint = 'write type = "postgres" or "spark", and url = "…"; for duckdb, which is always there, only a price'
            raise config.error(f'engine "{name}" needs a type and a url', "engines", name, hint=hint)
    for name, source in settings.sources.items():
        known(source.engine, "sources", name, "engine")
        places = bool(source.table) + bool(source.path) + bool(source.kind)
        if places > 1 or (source.engine and (not places or source.kind)) or (source.table and not source.engine):
            hint = "give it a path; or an engine, with a table or a path; or a kind"
            raise config.error(f'source "{name}" does not say in one way where it is', "sources", name, hint=hint)
        for option in (o for o in _FILE_OPTIONS if (source.engine or source.kind) and getattr(source, o) is not None):
            raise config.error(f'"{option}" is for files on this machine', "sources", name, option)
    for name, step in settings.steps.items():
        known(step.engine, "steps", name, "engine", may_be_local=True)
        known(step.to.engine if isinstance(step.to, TableTarget) else None, "steps", name, "to")
