"""The steps that Python code defines, and those that forerun.toml makes of an operator."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from forerun.errors import did_you_mean
from forerun.project.config import FILE_NAME, Config
from forerun.project.python.code import Code
from forerun.project.python.described import CALL, PARAM, Described
from forerun.sql.references import Mention, References


@dataclass(frozen=True)
class Use:
    """One output of an operator or a lazy step, over some tables."""

    code: Described
    inputs: tuple[str, ...]
    output: int = 0
    arguments: Mapping[str, Any] = field(default_factory=dict)
    params: Mapping[str, str] = field(default_factory=dict)
    """The arguments that come from params, and from which."""


class Draft(NamedTuple):
    name: str
    path: str
    text: str
    """What the mentions point into."""
    references: References
    use: Use


def _drafts(use: Use, names: tuple[str, ...], path: str, line: int, excerpt: str) -> list[Draft]:
    code = use.code

    def mention(name: str, is_required: bool = True) -> Mention:
        column = max(0, excerpt.find(name, excerpt.find("(") + 1))
        return Mention(name, max(0, line - 1) + column, len(name) if is_required else 0)

    params = [mention(param, code.arguments[name] or path == FILE_NAME) for name, param in use.params.items()]
    texts = repr(use.arguments) if code.kind == "step" else ""  # they may be SQL
    references = References(
        tables=tuple(map(mention, use.inputs)),
        params=(*params, *(mention(name, False) for name in (*code.params, *re.findall(PARAM, texts)))),
        functions=(*code.calls, *re.findall(CALL, texts.lower())),
        files=code.files,
    )
    text = "\n" * (line - 1) + excerpt
    return [Draft(name, path, text, references, replace(use, output=output)) for output, name in enumerate(names)]


def _operator_of(code: Code, config: Config, name: str) -> Described:
    wanted = config.settings.steps[name].operator or ""
    if operator := code.chosen.get(wanted.lower()):
        return operator
    from forerun.project.python.discovery import installed_operators

    known = [*(each.name for each in code.found), *(each[2].name for each in installed_operators(code.setting.modules))]
    hint = did_you_mean(wanted, known) or "forerun operators lists them"
    raise config.error(f'no operator named "{wanted}"', "steps", name, "operator", hint=hint)


def _check_use(operator: Described, config: Config, name: str) -> None:
    settings, keys, count = config.settings.steps[name], ("steps", name), len(operator.inputs)
    if len(settings.inputs) != count:
        message = f"{operator.name} takes {count} input{'s' * (count != 1)}, not {len(settings.inputs)}"
        raise config.error(message, *keys, "inputs", hint=f"in this order: {', '.join(operator.inputs)}")
    for unknown in settings.args.keys() - operator.arguments.keys():
        hint = did_you_mean(unknown, operator.arguments) or f"it has: {', '.join(operator.arguments) or 'none'}"
        raise config.error(f'{operator.name} has no argument "{unknown}"', *keys, unknown, hint=hint)
    for argument, is_required in operator.arguments.items():
        if is_required and argument not in settings.args:
            message = f'{operator.name} needs the argument "{argument}"'
            raise config.error(message, *keys, "operator", hint="give it in args")


def _configured(code: Code, config: Config, name: str) -> list[Draft]:
    settings, operator = config.settings.steps[name], _operator_of(code, config, name)
    _check_use(operator, config, name)
    params = {
        argument: value[1:]
        for argument, value in settings.args.items()
        if isinstance(value, str) and value.startswith("$") and value[1:].isidentifier()
    }
    constants = {argument: value for argument, value in settings.args.items() if argument not in params}
    names = (name, *(f"{name}_{other}" for other in operator.outputs[1:]))
    place = config.error("", "steps", name, "inputs").place
    assert place
    use = Use(operator, tuple(settings.inputs), 0, constants, params)
    return _drafts(use, names, FILE_NAME, place.line, place.excerpt)


def python_steps(code: Code, config: Config, others: Collection[str]) -> Iterator[Draft]:
    """One that other code calls is a step too only if its inputs are among the project's tables, such as `others`."""
    configured = [
        d for name, each in config.settings.steps.items() if each.operator for d in _configured(code, config, name)
    ]
    own = [each for each in code.found if each.is_step]
    known = {*others, *(draft.name.lower() for draft in configured), *(n.lower() for each in own for n in each.outputs)}
    for each in own:
        is_complete = known.issuperset(map(str.lower, each.inputs)) and not any(each.arguments.values())
        if not each.is_used or (is_complete and each.name.lower() not in code.chosen):
            use = Use(each, each.inputs, params={name: name for name in each.arguments})
            yield from _drafts(use, each.outputs, each.place.path, each.place.line, each.place.excerpt)
    yield from configured
