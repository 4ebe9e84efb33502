"""Versions of what another engine holds."""

from forerun.plan import expressions


def digest(*facts: object) -> str:
    """The same for the same `facts`, in any process."""
    return expressions.digest(ascii(facts))
