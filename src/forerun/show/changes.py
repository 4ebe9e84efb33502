"""Which boxes differ between the pictures of two plans."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from forerun.show.svg_cards import Card


def _looks(cards: Sequence[Card]) -> list[tuple[object, ...]]:
    """A box that has moved has other operators before it. One further down the plan is not changed by that."""
    return [(card.operator, card.detail, card.engine, *(cards[at].operator for at in card.inputs)) for card in cards]


def only_in(cards: Sequence[Card], others: Sequence[Card]) -> list[int]:
    """The positions of the boxes that `others` lack. Outputs and references only point at operators."""
    left, found = Counter(_looks(others)), []
    for position, look in enumerate(_looks(cards)):
        left[look] -= 1
        if left[look] < 0 and cards[position].kind not in ("output", "reference"):
            found.append(position)
    return found
