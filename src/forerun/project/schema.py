"""The JSON Schema of forerun.toml, made from the settings' types."""

from __future__ import annotations

from typing import Any

import msgspec

from forerun.project.config import FILE_NAME, Settings


def _without_null(schema: Any) -> Any:
    """TOML has no null: a setting that may be None is left out."""
    if isinstance(schema, list):
        return [_without_null(each) for each in schema if each != {"type": "null"}]
    if not isinstance(schema, dict):
        return schema
    own = {key: _without_null(value) for key, value in schema.items() if (key, value) != ("default", None)}
    return own.pop("anyOf")[0] | own if len(own.get("anyOf", ())) == 1 else own


def json_schema() -> dict[str, Any]:
    """In draft 7, which editors know best."""
    _, parts = msgspec.json.schema_components([Settings], ref_template="#/definitions/{name}")
    head = {"$schema": "http://json-schema.org/draft-07/schema#", **parts.pop(Settings.__name__), "title": FILE_NAME}
    schema: dict[str, Any] = _without_null(head | {"definitions": parts})
    return schema
