"""The order of a chain of products, and the work that a loop need not repeat."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence, Set
from functools import cache

from forerun.optimize.rule import rule
from forerun.plan.algebra import mapped, product, transposed
from forerun.plan.terms import Term, terms_in

_MANY_ROWS = 1_000_000
_ROUNDS = 20
_LONGEST_CHAIN = 16
_LEAST_SAVED = 1e6
_MANY_READERS = 3


def _readers(root: Term) -> Counter[Term]:
    return Counter(arg for term in terms_in([root]) for arg in set(term.args))


def _cost(chain: Sequence[Term], start: int, middle: int, stop: int) -> float:
    def size(at: int) -> int:
        axes = [
            *(term.shape[1] for term in chain[max(0, at - 1) : at]),
            *(term.shape[0] for term in chain[at : at + 1]),
        ]
        return next((axis.size for axis in axes if axis.size is not None), _MANY_ROWS)

    rounds = _ROUNDS if any(term.depths for term in chain[start:stop]) else 1
    return float(size(start) * size(middle) * size(stop) * rounds)


def _cheapest(chain: Sequence[Term], like: Term) -> tuple[float, Term]:
    @cache
    def best(start: int, stop: int) -> tuple[float, Term]:
        if stop - start == 1:  # with an infinity, the order would decide between that and NaN
            return 0, mapped("finite", chain[start])
        cost, middle = min(
            (best(start, at)[0] + best(at, stop)[0] + _cost(chain, start, at, stop), at)
            for at in range(start + 1, stop)
        )
        return cost, product(best(start, middle)[1], best(middle, stop)[1], like.place)

    return best(0, len(chain))


def _opened(term: Term, inner: Set[Term], chain: list[Term], depth: int = 0) -> list[tuple[int, int, int]]:
    """Adds the factors of a product to `chain`, and gives where each multiplication starts, parts them and stops."""
    if depth and (term not in inner or depth > _LONGEST_CHAIN):
        chain.append(term)
        return []
    start, left = len(chain), _opened(term.args[0], inner, chain, depth + 1)
    middle, right = len(chain), _opened(term.args[1], inner, chain, depth + 1)
    return [*left, *right, (start, middle, len(chain))]


@rule("swap")
def reorder_products(root: Term) -> Term:
    """Multiply a chain of matrices in the order that takes the fewest operations."""
    readers, done = _readers(root), dict[Term, Term]()
    factors = (arg for term in terms_in([root]) if term.operation == "matmul" for arg in term.args)
    inner = {term for term in factors if term.operation == "matmul" and readers[term] == 1}
    for term in terms_in([root]):
        done[term] = term.over([done[arg] for arg in term.args])
        if term.operation == "matmul" and term not in inner:
            splits = _opened(term, inner, chain := list[Term]())
            if 2 < len(chain) <= 2 * _LONGEST_CHAIN:
                before = sum(_cost(chain, *split) for split in splits)
                after, better = _cheapest([done[factor] for factor in chain], term)
                if 2 * after < before and before - after > _LEAST_SAVED:
                    done[term] = better
    return done[root]


def _kept(term: Term) -> Term:
    if term.operation == "transpose":
        return transposed(_kept(term.args[0]))
    return term if term.operation in ("constant", "variable", "keep") else Term("keep", (term,), (), term.shape)


@rule("factorize")
def compute_once_outside_loop(root: Term) -> Term:
    """Compute what a loop's rounds have in common once, and keep it."""
    readers = _readers(root)
    many = {t for t, count in readers.items() if count >= _MANY_READERS and t.rows and t.operation in ("map", "matmul")}
    done: dict[Term, Term] = {}
    for term in terms_in([root]):
        depth = max(term.depths, default=-1)
        is_outside = [max(arg.depths, default=-1) < depth and term.operation != "part" for arg in term.args]
        done[term] = term.over(
            [_kept(done[a]) if out or a in many else done[a] for a, out in zip(term.args, is_outside, strict=True)]
        )
    return done[root]
