"""The value of each term of a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from forerun.engines.arrays import operations, sums
from forerun.engines.arrays.blocks import dense
from forerun.engines.arrays.pairing import aligned
from forerun.engines.arrays.spaces import Subset
from forerun.engines.arrays.tall import Tall, Value, Wide, transposed, whole
from forerun.errors import ForerunError
from forerun.frames import CodeFailed
from forerun.plan.terms import Term, terms_in

LONGEST_CHAIN = 40
"""How many operations a block goes through in one pass. Each takes stack and memory until the pass has left it."""
_NO_LOOP = -1


class _Round(NamedTuple):
    variables: Sequence[Value]
    kept: dict[object, Any]
    """What holds until the next round."""


class Evaluation:
    """`leaf` gives the value of a term that reads a feed."""

    def __init__(self, leaf: Callable[[Term], Any]) -> None:
        self._leaf = leaf
        self._known: dict[Term, Any] = {}
        self._chains: dict[Term, int] = {}
        self._rounds = {_NO_LOOP: _Round((), {})}

    def _kept(self, term: Term) -> dict[object, Any]:
        """For as long as `term` keeps its value."""
        return self._rounds[max(term.depths, default=_NO_LOOP)].kept

    def value(self, root: Term, known: dict[Term, Any] | None = None) -> Any:
        """Within one round of a loop, only what a rewrite has marked is known from the rounds before."""
        known = self._known if known is None else known

        def below(term: Term) -> Sequence[Term]:
            if term.operation == "keep" and term in self._kept(term):
                known[term] = self._kept(term)[term]
            if term in known:
                return ()
            return term.args[: term.options[1]] if term.operation == "iterate" else term.args

        for term in terms_in([root], below):
            if term not in known:
                try:
                    known[term] = self._shortened(term, self._compute(term, [known[arg] for arg in below(term)]))
                except (ValueError, IndexError, np.linalg.LinAlgError) as error:
                    raise CodeFailed(f"a matrix operation failed: {str(error).strip()}", term.place) from None
                except ForerunError as error:
                    error.place = error.place or term.place
                    raise
        return known[root]

    def _shortened(self, term: Term, value: Any) -> Any:
        is_lazy = isinstance(value, Tall | Wide) and term.operation != "keep"
        length = 1 + max((self._chains.get(arg, 0) for arg in term.args), default=0) if is_lazy else 0
        if length > LONGEST_CHAIN and isinstance(value, Tall):
            length, value = 0, value.kept()
        self._chains[term] = length
        return value

    def _compute(self, term: Term, args: list[Any]) -> Any:
        spelled: tuple[Any, ...] = term.operation, *term.options
        match spelled:
            case "constant", numbers:
                return numbers.values
            case "variable", depth, number, *_:
                return self._rounds[depth].variables[number]
            case "part", number:
                return args[0][number]
            case "map", name:
                return operations.mapped(name, args)
            case "reduce", name, axis:
                return operations.reduced(name, axis, args[0])
            case ("matmul",):
                return operations.product(*args)
            case ("same",):
                return args[0]
            case ("compress",):
                return operations.compressed(args[0])
            case ("transpose",):
                return transposed(args[0])
            case ("count",):
                return operations.real(args[0].shape[0])
            case ("hstack",):
                return operations.stacked(args)
            case ("columns" | "take",):
                return operations.taken(args[0], whole(args[1])[0], across=term.operation == "columns")
            case "among", of:
                return operations.among(args[0], slice(*of))
            case ("mask",):
                return self._masked(term.args[1], *args)
            case "call", name, keywords:
                return operations.called(name, args, dict(keywords))
            case "iterate", *_:
                return self._iterate(term, args)
            case "moments", full:
                return sums.moments(args[0], full)
            case ("keep",):
                is_computed = isinstance(args[0], Tall) and term.args[0].operation not in ("cells", "sparse")
                return self._kept(term).setdefault(term, args[0].kept() if is_computed else args[0])
        return self._leaf(term)

    def _masked(self, condition: Term, value: Value, mask: Value) -> Value:
        """Matrices that one mask chooses from share their rows."""
        if not isinstance(value, Tall):
            return np.asarray(whole(value)[whole(mask)[:, 0] != 0])
        subsets, key = self._kept(condition), (value.space, condition)
        if key not in subsets:
            column = aligned(mask, value.space)
            subsets[key] = Subset(value.space, lambda chunk: dense(column.block(chunk))[:, 0])
        return value.within(subsets[key])

    def _iterate(self, term: Term, values: list[Value]) -> tuple[Value, ...]:
        depth, count, most, must_stop = term.options
        steps, tests = term.args[count : 2 * count], term.args[2 * count :]
        outer = dict(self._rounds)  # a loop may use the result of an earlier one of its own depth
        try:
            for _ in range(most):
                self._rounds[depth], known = _Round(values, {}), dict[Term, Any]()
                values = [whole(self.value(step, known)) for step in steps]
                known |= zip(steps, values, strict=True)
                if any(whole(self.value(test, known)).item() for test in tests):
                    return tuple(values)
        finally:
            self._rounds = outer
        if must_stop:
            message = f"fr.iterate has not met its condition in {most:,} rounds"
            raise CodeFailed(message, hint="give times= to stop there")
        return tuple(values)
