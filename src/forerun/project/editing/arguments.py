"""The form for an operator's arguments, made from its metadata tree."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from forerun.project.editing import settings

Kind = Literal["names", "text", "flag", "value"]
_KINDS: dict[str, Kind] = {"str": "text", "bool": "flag", "Sequence[str]": "names", "list[str]": "names"}


class Argument(NamedTuple):
    name: str
    kind: Kind
    """A `value` is typed as in forerun.toml."""
    type: str
    description: str
    is_required: bool
    default: Any

    def shown(self, value: object) -> str:
        return "" if value is None else value if isinstance(value, str) else settings.spelled(value)

    def read(self, text: str) -> Any:
        """What was typed for it. Nothing stands for the default, and `$name` for a param."""
        if not text or self.kind == "text" or re.fullmatch(r"\$\w+", text):
            return text or None
        may_be_text = re.search(r"\b(str|Any)\b|^$", self.type) and not re.match(r"""[\d"'\[{+-]|(true|false)$""", text)
        return text if may_be_text else settings.value_of(text)


def arguments_of(tree: Mapping[str, Any], given: Mapping[str, object]) -> list[Argument]:
    """One whose `given` value is of another kind, as a param is, becomes a plain `value`."""
    found = []
    for name, own in tree["arguments"].items():
        type = str(own.get("type", ""))
        kind = _KINDS.get(type.removesuffix(" | None"), "value")
        if name in given and not isinstance(given[name], {"names": list, "flag": bool}.get(kind, object)):
            kind = "value"
        found.append(Argument(name, kind, type, own.get("description", ""), "default" not in own, own.get("default")))
    return found
