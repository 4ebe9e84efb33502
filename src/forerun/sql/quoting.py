"""The only way that a user's text enters SQL."""


def name(text: str) -> str:
    """`text` as an identifier."""
    return '"' + text.replace('"', '""') + '"'


def string(text: str) -> str:
    """`text` as a string literal."""
    if "\0" in text:
        return "(" + " || chr(0) || ".join(map(string, text.split("\0"))) + ")"
    return "'" + text.replace("'", "''") + "'"
