"""The steps that Python code defines, and those that forerun.toml makes of an operator."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from forerun.errors import did_you_mean
from forerun.project.config import FILE_NAME, Config
from forerun.project.python.code import Code
from forerun.project.python.described import Described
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


def _drafts(use: Use, names: tuple[str, ...], path: str, line: int, excerpt: str) -> Iterator[Draft]:
    code = use.code

    def mention(name: str, is_required: bool = True) -> Mention:
        return Mention(
            name, max(0, line - 1) + max(0, excerpt.find(name, excerpt.find("(") + 1)), len(name) * is_required
        )

    params = [mention(param, code.arguments[name] or bool(path == FILE_NAME)) for name, param in use.params.items()]
    references = References(
        tables=tuple(map(mention, use.inputs)),
        params=(*params, *(mention(name, False) for name in code.params)),
        functions=code.calls,
        files=code.files,
    )
    for output, name in enumerate(names):
        yield Draft(
            name,
            path,
            "\n" * (line - 1) + excerpt,
            references,
            Use(code, use.inputs, output, use.arguments, use.params),
        )


def _configured(code: Code, config: Config, name: str) -> Iterator[Draft]:
    settings, keys = config.settings.steps[name], ("steps", name)
    assert settings.operator
    if (operator := code.chosen.get(settings.operator.lower())) is None:
        from forerun.project.python.discovery import installed_operators

        known = [
            *(each.name for each in code.found),
            *(each[2].name for each in installed_operators(code.setting.modules)),
        ]
        hint = did_you_mean(settings.operator, known) or "forerun operators lists them"
        raise config.error(f'no operator named "{settings.operator}"', *keys, "operator", hint=hint)
    if len(settings.inputs) != len(operator.inputs):
        message = f"{operator.name} takes {len(operator.inputs)} input{'s' * (len(operator.inputs) != 1)}, not {len(settings.inputs)}"
        raise config.error(message, *keys, "inputs", hint=f"in this order: {', '.join(operator.inputs)}")
    for unknown in settings.args.keys() - operator.arguments.keys():
        hint = did_you_mean(unknown, operator.arguments) or f"it has: {', '.join(operator.arguments) or 'none'}"
        raise config.error(f'{operator.name} has no argument "{unknown}"', *keys, unknown, hint=hint)
    for missing in (
        each for each, is_required in operator.arguments.items() if is_required and each not in settings.args
    ):
        raise config.error(f'{operator.name} needs the argument "{missing}"', *keys, "operator", hint="give it in args")
    params = {
        k: v[1:] for k, v in settings.args.items() if isinstance(v, str) and v[:1] == "$" and v[1:].isidentifier()
    }
    use = Use(operator, tuple(settings.inputs), 0, {k: v for k, v in settings.args.items() if k not in params}, params)
    place = config.error("", *keys, "inputs").place
    assert place
    yield from _drafts(
        use, (name, *(f"{name}_{other}" for other in operator.outputs[1:])), FILE_NAME, place.line, place.excerpt
    )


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
