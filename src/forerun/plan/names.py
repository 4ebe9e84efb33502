"""When two names are those of one column."""

_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")


def folded(name: str) -> str:
    """DuckDB ignores the case of ASCII letters alone, so `Δ` and `δ` are two columns."""
    return name.lower() if name.isascii() else name.translate(_LOWER)
