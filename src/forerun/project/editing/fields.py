"""The fields of a form, made from an operator's metadata tree or from the types of the settings."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple

import msgspec

from forerun.project.editing import settings
from forerun.project.schema import json_schema

Kind = Literal["names", "text", "choice", "value"]
_KINDS: dict[str, Kind] = {"str": "text", "bool": "choice", "Sequence[str]": "names", "list[str]": "names"}
_PYTHON_TYPES = {"string": "str", "boolean": "bool"}
_LOOKS_LIKE_TOML = re.compile(r"""["'\[{].*|true|false|[-+]?[\d._]+|\d{4}-\d\d-\d\d.*""", re.DOTALL)


class Field(NamedTuple):
    name: str
    type: str = ""
    """As Python spells it."""
    description: str = ""
    default: Any = None
    is_required: bool = False
    choices: tuple[Any, ...] = (True, False)

    def kind(self, value: object) -> Kind:
        """A `value` is typed as in forerun.toml. So is any that is of another kind than its field, as a param is."""
        kind = _KINDS.get(self.type.removesuffix(" | None"), "value" if self.type != "Literal" else "choice")
        is_names = isinstance(value, list) and all(isinstance(each, str) for each in value)
        fits = {"names": is_names, "text": isinstance(value, str), "choice": value in self.choices, "value": True}
        return kind if value is None or fits[kind] else "value"

    def _is_bare(self, text: str) -> bool:
        """Whether it stands for itself, with no quotes."""
        may_be_text = re.search(r"(?<!\[)\b(str|Any)\b|^$", self.type) and not _LOOKS_LIKE_TOML.fullmatch(text)
        return bool(self.type.removesuffix(" | None") == "str" or may_be_text or re.fullmatch(r"\$\w+", text))

    def shown(self, value: object) -> str:
        if isinstance(value, str) and self._is_bare(value) and (value or self.kind(value) == "text"):
            return value
        return "" if value is None else re.sub(r",?\n\]", "]", settings.spelled(value)).replace("\n  ", " ")

    def read(self, text: str) -> Any:
        """What was typed. Nothing stands for the default."""
        return None if not text else text if self._is_bare(text) else settings.value_of(text)


def arguments_of(tree: Mapping[str, Any]) -> list[Field]:
    return [
        Field(name, str(own.get("type", "")), own.get("description", ""), own.get("default"), "default" not in own)
        for name, own in tree["arguments"].items()
    ]


def _type_of(schema: Mapping[str, Any]) -> str:
    if "anyOf" in schema:
        return " | ".join(map(_type_of, schema["anyOf"]))
    if schema.get("items") == {"type": "string"}:
        return "list[str]"
    return "Literal" if "enum" in schema else _PYTHON_TYPES.get(schema.get("type", ""), "other")


@cache
def settings_of(kind: type[msgspec.Struct]) -> dict[str, Field]:
    found = {}
    for name, own in json_schema()["definitions"][kind.__name__]["properties"].items():
        field = Field(name, _type_of(own), own["description"].replace("`", ""), own.get("default"))
        found[name] = field._replace(choices=tuple(own["enum"])) if "enum" in own else field
    return found
