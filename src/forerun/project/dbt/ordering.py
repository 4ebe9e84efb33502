"""Under dbt a model sees the rows of another in the order in which they are stored. The plan knows no such order."""

from __future__ import annotations

import re

_TOKEN = re.compile(r"""(?is)--[^\n]*|/\*.*?\*/|'[^']*'|"[^"]*"|\b(?:order\s+by|select|from|values|pivot)\b|[()]""")


def sorts(sql: str) -> bool:
    """Whether a query in `sql` has an ORDER BY. That of a window or an aggregate does not count."""
    if "order" not in sql.lower():
        return False
    is_query = [True]
    for token in (found[0].lower() for found in _TOKEN.finditer(sql)):
        if token == "(":
            is_query.append(False)
        elif token == ")":
            del is_query[max(1, len(is_query) - 1) :]
        elif token.startswith("order") and is_query[-1]:
            return True
        elif token.isalpha():
            is_query[-1] = True
    return False
