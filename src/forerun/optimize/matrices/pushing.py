"""Work that moves from a matrix into its table."""

from __future__ import annotations

from dataclasses import replace

from forerun.optimize.matrices.in_sql import InSql, condition_of, number
from forerun.optimize.rule import rule
from forerun.plan import algebra
from forerun.plan.nodes import filtered
from forerun.plan.terms import LEAVES, Origin, Term, rewritten, terms_in

_DEEPEST = 100


def _narrowed(term: Term, chosen: list[int], depth: int, done: dict[Term, Term]) -> Term:
    """The columns `chosen` of `term`, taken as early as can be."""
    if term not in done:
        indexes = algebra.constant(chosen)
        done[term] = plain = algebra.taken(term, indexes, 1)

        def below(arg: Term) -> Term:
            return _narrowed(arg, chosen, depth + 1, done) if arg.width == term.width else arg

        if term.operation == "cells":
            origin, values = term.options
            done[term] = replace(term, options=(origin, tuple(values[at] for at in chosen)), shape=plain.shape)
        elif depth < _DEEPEST and all(arg.width is not None for arg in term.args):
            if term.operation == "map" or (term.operation == "reduce" and term.options[1] == 0):
                done[term] = replace(term, args=tuple(map(below, term.args)), shape=plain.shape)
            elif term.operation == "mask":
                done[term] = replace(term, args=(below(term.args[0]), term.args[1]), shape=plain.shape)
    return done[term]


@rule("swap")
def choose_columns_in_table(root: Term) -> Term:
    """Read only the columns of a table that a matrix goes on to use."""

    def at(term: Term) -> Term | None:
        chosen = algebra.indexes_of(term.args[1]) if term.operation == "columns" else None
        return _narrowed(term.args[0], chosen, 0, {}) if chosen and term.args[0].width else None

    return rewritten(root, at)


def row_by_row(term: Term) -> list[int]:
    """The places of the arguments whose rows are the term's, if each row is computed from the same row of those."""
    if term.operation in ("map", "hstack"):
        return [at for at, arg in enumerate(term.args) if arg.shape[0].size != 1]
    is_across = term.operation == "reduce" and term.options[1] == 1
    return [0] if is_across or term.operation in ("matmul", "columns", "compress", "same") else []


def tall_below(root: Term) -> list[Term] | None:
    """The terms that `root` is computed from row by row, down to cells; None where it is not."""
    found = list(terms_in([root], lambda term: [term.args[at] for at in row_by_row(term)]))
    return found if all(term.operation in LEAVES or row_by_row(term) for term in found) else None


def _over(root: Term, origin: Origin, chosen: Origin) -> Term | None:
    """`root` for the rows `chosen` of its table, where it works row by row on that table alone."""
    done: dict[Term, Term] = {}
    for term in tall_below(root) or ():
        if own := row_by_row(term):
            done[term] = term.over([done[arg] if at in own else arg for at, arg in enumerate(term.args)])
        elif term.options[0] == origin:
            done[term] = replace(term, options=(chosen, *term.options[1:]))
        else:
            return None
    return done.get(root)


@rule("swap")
def filter_rows_in_table(root: Term) -> Term:
    """Make a choice of a matrix's rows a filter on its table.

    All that one mask chooses from must move, as those matrices share their rows.
    """
    in_sql, tried = InSql(), set[Term]()
    while masks := [term for term in terms_in([root]) if term.operation == "mask" and term.args[1] not in tried]:
        tried.add(mask := masks[0].args[1])
        if (row := in_sql.row(mask)) and (origin := row.origin):
            chosen = replace(origin, node=filtered(origin.node, [condition_of(row.values[0])]))
            moved = {term: _over(term.args[0], origin, chosen) for term in masks if term.args[1] == mask}
            if all(moved.values()):
                root = rewritten(root, moved.get)
    return root


@rule("swap")
def aggregate_rows_in_sql(root: Term) -> Term:
    """Compute a sum, a mean or an extreme of each row in SQL, and read one column in place of many."""
    in_sql = InSql()

    def at(term: Term) -> Term | None:
        if term.operation == "reduce" and (row := in_sql.row(term)):
            return Term("cells", (), (row.origin, tuple(map(number, row.values))), term.shape)
        return None

    return rewritten(root, at)
