"""The names that `--disable` takes."""

from __future__ import annotations

from collections.abc import Iterable

import forerun.optimize.optimizer  # noqa: F401
from forerun.errors import ProjectError, did_you_mean
from forerun.optimize.rule import RULES


def check_rule_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in RULES:
            hint = did_you_mean(name, RULES) or f"there are: {', '.join(RULES)}"
            raise ProjectError(f'no rule named "{name}"', hint=hint)
