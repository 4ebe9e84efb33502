"""SQL as DuckDB's tokenizer cuts it up, for what its syntax tree does not tell."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import duckdb

from forerun.sql.references import Mention


class Token(NamedTuple):
    offset: int
    text: str
    kind: str

    @property
    def word(self) -> str:
        """The name or string that the token spells, without its quotes."""
        quote = self.text[:1]
        return self.text[1:-1].replace(quote * 2, quote) if quote in "'\"" else self.text

    @property
    def is_word(self) -> bool:
        return self.kind in ("identifier", "keyword", "string_const")


def tokens(text: str) -> list[Token]:
    """Without comments."""
    data = text.encode()
    marks = duckdb.tokenize(text)
    found, offset = [], len(data[: marks[0][0]].decode()) if marks else 0
    for (start, kind), stop in zip(marks, [start for start, _ in marks[1:]] + [len(data)], strict=False):
        piece = data[start:stop].decode()
        if kind.name != "comment":
            found.append(Token(offset, piece.strip(), kind.name))
        offset += len(piece)
    return found


def params_in(stream: list[Token]) -> tuple[Mention, ...]:
    return tuple(
        Mention(name.word, sign.offset, 1 + len(name.text)) for sign, name in pairwise(stream) if sign.text == "$"
    )


def arguments_in(stream: list[Token]) -> dict[str, list[str]]:
    """The names, strings and params between the parentheses of each function, by its lower-case name."""
    found: dict[str, dict[str, None]] = {}
    calls: list[str] = []
    for before, token in pairwise(stream):
        if token.text == "(":
            calls.append(before.word.lower() if before.is_word else "")
        elif token.text == ")":
            del calls[-1:]
        elif token.is_word:
            for call in calls:
                found.setdefault(call, {})[f"${token.word}" if before.text == "$" else token.word] = None
    return {call: list(words) for call, words in found.items()}


def cte_starts(stream: list[Token]) -> dict[str, int]:
    """The offset from which each CTE's name means the CTE: after its body, unless it may be recursive."""
    recursive = any(token.text.lower() == "recursive" for token in stream)
    starts: dict[str, int] = {}
    # The tokens so far of each open group, with the groups within it left out.
    groups: list[list[Token]] = [[]]
    for token in stream:
        if token.text == "(":
            groups.append([])
        elif token.text != ")":
            groups[-1].append(token)
        elif len(groups) > 1:
            groups.pop()
            head = [t for t in groups[-1][-7:] if t.text.lower() not in ("not", "materialized")]
            spelled = [t.text.lower() for t in head]
            if spelled[-3:] == ["using", "key", "as"]:
                del head[-3:-1]
            if len(head) > 2 and spelled[-1] == "as" and head[-3].text.lower() in ("with", "recursive", ","):
                starts.setdefault(head[-2].word.lower(), head[-2].offset if recursive else token.offset)
    return starts
