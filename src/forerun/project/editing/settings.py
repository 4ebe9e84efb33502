"""Edits to the text of forerun.toml that leave its comments and layout as they are."""

from __future__ import annotations

import copy
import re
import tomllib
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, InlineTable

from forerun.errors import Place, ProjectError
from forerun.project.config import FILE_NAME

Table = MutableMapping[str, Any]
_HEADER = re.compile(r"(?m)(?P<comments>(?:^[ \t]*(?:#.*)?\n)*)^(?P<header>[ \t]*\[.*\][ \t]*(?:#.*)?)$")
_MARKED = re.compile("(?m)^(?P<header>.*) #\ue000(?P<number>\\d+)$")
_WIDEST_LIST = 80


@lru_cache(maxsize=4)
def parsed(text: str) -> Mapping[str, Any]:
    """The error leaves out the line, which may hold a password."""
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ProjectError(f"invalid TOML: {error}", Place(FILE_NAME), "mend it in a text editor") from None


def key_in(table: Mapping[str, Any], name: str) -> str:
    """`name` as `table` spells it: the names of sources, steps and workflows ignore letter case."""
    return name if name in table else next((key for key in table if key.lower() == name.lower()), name)


def get(text: str, *keys: str) -> Any:
    """None for what is not set."""
    value: Any = parsed(text)
    for key in keys:
        value = value.get(key_in(value, key)) if isinstance(value, Mapping) else None
    return copy.deepcopy(value)


def section(text: str, *keys: str) -> dict[str, Any]:
    """Empty where it is not there, or is no table."""
    return found if isinstance(found := get(text, *keys), dict) else {}


def table_at(text: str, line: int) -> list[str]:
    """The first two keys that lead to what is set on a line, such as "steps" and the step's name."""
    lines = text.split("\n")[:line]
    header = next((each for each in reversed(lines) if re.match(r"\s*\[.*\]\s*(#.*)?$", each)), "")
    dotted = lines[-1].partition("=")[0] + "= 0" if lines and "=" in lines[-1] else ""
    for attempt in (f"{header}\n{dotted}", header):
        with suppress(tomllib.TOMLDecodeError):
            keys: list[str] = []
            inner = tomllib.loads(attempt)
            while isinstance(inner, dict) and inner and len(keys) < 2:
                key, inner = next(iter(inner.items()))
                keys.append(key)
            return keys
    return []


def spelled(value: object) -> str:
    """A value in TOML."""
    return str(_item(value).as_string())


def value_of(text: str) -> Any:
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
    except (ValueError, RecursionError):
        hint = 'write it as in forerun.toml: 5, 2.5, true, "text", 2025-03-01, [1, 2] or { a = 1 }'
        raise ProjectError(f"cannot read the value {text}", hint=hint) from None
    return value


def _item(value: Any) -> Any:
    if isinstance(value, Mapping):
        pairs = ", ".join(f"{tomlkit.key(key).as_string()} = {spelled(item)}" for key, item in value.items())
        return tomlkit.value(f"{{ {pairs} }}" if pairs else "{}")
    if isinstance(value, list):
        items = [spelled(item) for item in value]
        if len(value) > 1 and (isinstance(value[0], Mapping) or len(", ".join(items)) > _WIDEST_LIST):
            return tomlkit.value("[\n" + "".join(f"  {item},\n" for item in items) + "]")
        return tomlkit.value(f"[{', '.join(items)}]")
    return tomlkit.item(value)


def _same(value: Any) -> str:
    """To Python 1, 1.0 and true are equal, and NaN is not equal to itself."""
    if isinstance(value, Mapping):
        return ascii(sorted((key, _same(item)) for key, item in value.items()))
    return ascii([_same(item) for item in value] if isinstance(value, list) else value)


def _assign(holder: Any, key: str | int, old: Any, new: Any) -> None:
    """Touches only the parts of a table or a list that differ."""
    if _same(old) == _same(new):
        return
    if isinstance(old, Mapping) and isinstance(new, Mapping) and not isinstance(holder[key], InlineTable):
        for name in old.keys() - new.keys():
            del holder[key][name]
        for name, item in new.items():
            _assign(holder[key], name, old.get(name), item)
    elif isinstance(old, list) and isinstance(new, list) and "\n" in holder[key].as_string():
        _assign_items(holder[key], old, new)
    else:
        holder[key] = _item(new)


def _assign_items(items: Any, old: list[Any], new: list[Any]) -> None:
    edits = SequenceMatcher(None, list(map(_same, old)), list(map(_same, new)), autojunk=False).get_opcodes()
    for _, start, stop, first, last in reversed(edits):
        both = min(stop - start, last - first)
        for at in range(both):
            _assign(items, start + at, old[start + at], new[first + at])
        for at in reversed(range(start + both, stop)):
            del items[at]
        for at, item in enumerate(new[first + both : last], start + both):
            items.insert(
                at, {key: _item(each) for key, each in item.items()} if isinstance(items, AoT) else _item(item)
            )


def _lift_comments(text: str) -> tuple[str, list[str]]:
    """To tomlkit the comments above a header end the table before it, so new keys would come between the two.

    They are taken out, and each header is marked with the number of its own.
    """
    blocks: list[str] = []

    def mark(found: re.Match[str]) -> str:
        blocks.append(found["comments"] if found.start() else "")
        return f"{'' if found.start() else found['comments']}{found['header']} #\ue000{len(blocks) - 1}"

    return _HEADER.sub(mark, text), blocks


def _put_comments_back(text: str, blocks: list[str]) -> str:
    """Those right above a header that is gone go with it. Any that a blank line parts from it move to the next."""
    present, waiting = {int(found["number"]) for found in _MARKED.finditer(text)}, ""
    for number, block in enumerate(blocks):
        if number in present:
            blocks[number], waiting = waiting + block, ""
        elif "#" in (apart := re.sub(r"(?m)(^[ \t]*#.*\n)+\Z", "", block)):
            waiting += apart.rstrip() + "\n"
    text = re.sub("(?m)^\n+(?=.* #\ue000\\d+$)", lambda found: "" if found.start() else found[0], text)
    return _MARKED.sub(lambda found: blocks[int(found["number"])] + found["header"], text) + waiting


def _edited(text: str, expected: Mapping[str, Any], edit: Callable[[Table], None]) -> str:
    """What tomlkit writes is read back, so that no unusual layout can change another setting."""
    marked, blocks = _lift_comments(text if text.endswith("\n") or not text else text + "\n")
    try:
        edit(document := tomlkit.parse(marked))
        result = _put_comments_back(tomlkit.dumps(document), blocks).rstrip("\n") + "\n"
        if _same(_pruned(tomllib.loads(result))) == _same(_pruned(expected)):
            return result if text.startswith("\n") else result.lstrip("\n")
    except (TOMLKitError, ValueError):
        pass
    hint = "make it in a text editor"
    raise ProjectError("this change cannot be made without disturbing the rest of the file", Place(FILE_NAME), hint)


def _pruned(document: Mapping[str, Any]) -> dict[str, Any]:
    """A table that only dotted keys or its subtables spell out goes with the last of them."""
    inner = {key: _pruned(value) if isinstance(value, Mapping) else value for key, value in document.items()}
    return {key: value for key, value in inner.items() if value != {}}


def _path(document: Mapping[str, Any], keys: Sequence[str]) -> list[str]:
    found = []
    for key in keys:
        if not isinstance(document, Mapping):
            raise ProjectError(f"{'.'.join(found)} is not a table", Place(FILE_NAME), "mend it in a text editor")
        found.append(key := key_in(document, key))
        document = document.get(key, {})
    return found


def _table(document: Table, keys: Sequence[str], make: Callable[[Any, int], Any]) -> Any:
    table: Any = document
    for depth, key in enumerate(keys, 1):
        if key not in table:
            table[key] = make(table, depth)
        table = table[key]
    return table


def update(text: str, keys: Sequence[str], values: Mapping[str, Any]) -> str:
    """Sets `values` in the table that `keys` lead to, which is made if need be. None removes a key."""
    expected = copy.deepcopy(dict(parsed(text)))
    keys = _path(expected, [*keys, ""])[:-1]
    table = _table(expected, keys, lambda *_: {})
    old = dict(table)
    for key, value in values.items():
        table.pop(key, None) if value is None else table.update({key: value})
    if _same(old) == _same(table) and (get(text, *keys) is not None or values):
        return text

    def make(holder: Any, depth: int) -> Any:
        """A header among dotted keys would claim those after it."""
        is_dotted = depth > 1 and re.search(rf"(?m)^\s*{re.escape(keys[0])}\s*\.", text)
        is_inline = is_dotted or isinstance(holder, InlineTable)
        return tomlkit.inline_table() if is_inline else tomlkit.table(depth < len(keys))

    def edit(document: Table) -> None:
        own = _table(document, keys, make)
        for key, value in values.items():
            if value is not None:
                _assign(own, key, old.get(key), value)
        for key in old.keys() - table.keys():
            del own[key]

    return _edited(text, expected, edit)


def without_bare(text: str, section: str, name: str) -> str:
    """An empty table is removed, unless a comment stands right above, beside or right below its header."""
    name = key_in(get(text, section), name)
    without = update(text, [section], {name: None})
    commented = (text.count("\n", 0, found.start()) + 1 for found in re.finditer(r"\].*\n[ \t]*#", text))
    has_below = any(table_at(text, line) == [section, name] for line in commented)
    return text if has_below or without.count("#") < text.count("#") else without


def _respelled(text: str, section: str, old: str, new: str) -> str:
    """With the key replaced where it stands in a header, in a dotted key, or right under `[section]`."""
    key, spelling = rf"""(["']?){re.escape(old)}\2(?=\s*[.=\]])""", tomlkit.key(new).as_string()

    def replaced(lead: str, part: str) -> str:
        return re.sub(rf"(?m)^([ \t]*{lead}){key}", lambda found: found[1] + spelling, part)

    text = re.sub(rf"(?m)^[ \t]*\[{section}\].*(\n(?![ \t]*\[).*)*", lambda found: replaced("", found[0]), text)
    return replaced(rf"\[*[ \t]*{section}[ \t]*\.[ \t]*", text)


def rename(text: str, section: str, old: str, new: str) -> str:
    if get(text, section, old) is None:
        return text
    expected = copy.deepcopy(dict(parsed(text)))
    old = key_in(expected[section], old)
    expected[section][new] = expected[section].pop(old)
    with suppress(tomllib.TOMLDecodeError):
        if _same(tomllib.loads(respelled := _respelled(text, section, old, new))) == _same(expected):
            return respelled

    def edit(document: Table) -> None:
        table = document[section][old]
        del document[section][old]
        document[section][new] = table

    return _edited(text, expected, edit)


def written(document: Mapping[str, Any]) -> str:
    """A new file: plain values first, then a table for each source, step, engine and workflow."""

    def table(keys: Sequence[str], values: Mapping[str, Any]) -> str:
        header = f"[{'.'.join(tomlkit.key(key).as_string() for key in keys)}]\n" * bool(keys)
        return header + "".join(f"{tomlkit.key(key).as_string()} = {spelled(item)}\n" for key, item in values.items())

    parts = [table((), {key: value for key, value in document.items() if not isinstance(value, Mapping)})]
    for key, value in document.items():
        if isinstance(value, Mapping) and value:
            is_flat = key == "params" or not all(isinstance(each, Mapping) for each in value.values())
            parts += [table([key], value)] if is_flat else [table([key, name], each) for name, each in value.items()]
    return "\n".join(filter(None, parts))
