"""What forerun does to a dbt project's relations outside the plan: plain views, and comments."""

from __future__ import annotations

from forerun.project.dbt.memory import Memory
from forerun.project.dbt.notes import Entry
from forerun.project.dbt.records import Built, Node
from forerun.sql import quoting
from forerun.store.cache import key_of


def is_current_view(memory: Memory, node: Node, code: str) -> bool:
    """Whether the view is made from `code`. Its inputs may have changed their columns."""
    entry = memory.catalog.relations.get(node.relation)
    return bool(entry and entry.kind == "view" and entry.code == code)


def make_view(memory: Memory, node: Node, code: str, is_forced: bool) -> str | None:
    """Makes sure of a plain view, and gives why it was made, if it was. None where DuckDB refuses it."""
    catalog = memory.catalog
    shape, built = memory.versions.of(code, set(), shape=True), memory.kept.built.get(node.id)
    if shape and built and built.inputs == shape and is_current_view(memory, node, code) and not is_forced:
        return ""
    import duckdb

    assert node.location
    was, entry = catalog.relations.get(node.relation), Entry(node.location, "view", None, code)
    memory.kept.built.pop(node.id, None)
    with catalog.connection() as connection:
        try:
            dropping = f"DROP {was.kind} {was.table};" if was else ""
            connection.execute(f"BEGIN; {dropping} CREATE VIEW {entry.table} AS (\n{code}\n); COMMIT")
        except duckdb.Error:
            return None
    catalog.put(entry)
    memory.kept.built[node.id] = Built(shape or "", "", [])
    return "a view; it or the columns that it reads changed" if was else "a view; never built"


def comment(memory: Memory, node: Node, is_new: bool) -> None:
    """Gives the relation the comments that persist_docs asks for, and no others."""
    wanted, given = key_of(node.comments) * bool(node.comments), memory.kept.commented.pop(node.id, "")
    if wanted != given or (wanted and is_new):
        entry = memory.catalog.relations[node.relation]
        with memory.catalog.connection() as connection:
            places = {"": f"{entry.kind} {entry.table}"}
            for name in connection.sql(f"FROM {entry.table}").columns:
                places[name.lower()] = f"COLUMN {entry.table}.{quoting.name(name)}"
            texts = {name: quoting.string(text) for name, text in node.comments.items()}
            statements = (f"COMMENT ON {places[n]} IS {texts.get(n, 'NULL')};" for n in places if given or n in texts)
            connection.execute(f"BEGIN; {''.join(statements)} COMMIT")
    memory.kept.commented |= {node.id: wanted} if wanted else {}
