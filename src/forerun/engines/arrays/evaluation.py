"""The value of each term of a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from forerun.engines.arrays import sums
from forerun.engines.arrays.spaces import Array, Machine, Subset
from forerun.engines.arrays.tall import (
    Tall,
    Value,
    Wide,
    aligned,
    cell_by_cell,
    dense,
    side_by_side,
    times,
    transposed,
    whole,
)
from forerun.errors import ForerunError
from forerun.frames import CodeFailed
from forerun.plan.terms import Term, terms_in

_OWN: dict[str, Callable[..., Any]] = {
    "fill": lambda cells, value: np.where(np.isnan(cells), value, cells),
    "round": lambda cells, digits: np.round(cells, int(digits.item())),
    "finite": sums.finite,
    "diag": lambda cells: np.diag(cells[0]),
    "diagonal": lambda cells: np.diagonal(cells).copy(),
    "nonzero": np.flatnonzero,
    "positions": lambda count, of: np.arange(*slice(*of).indices(int(count.item()))),
}


@cache
def _function(name: str) -> Callable[..., Any]:
    if found := _OWN.get(name) or getattr(np, name, None) or getattr(np.linalg, name, None):
        return found  # type: ignore[no-any-return]
    import scipy.special

    return getattr(scipy.special, name)  # type: ignore[no-any-return]


def _real(values: Any) -> Array:
    if np.iscomplexobj(values):
        if np.any(np.imag(values)):
            raise ValueError("the result has complex numbers; for a symmetric matrix, use np.linalg.eigh")
        values = np.real(values)
    return np.atleast_2d(np.asarray(values, dtype=float))


def _product(left: Value, right: Value) -> Value:
    if isinstance(left, Tall):
        return left.times(whole(right) if isinstance(right, Tall | Wide) else right)
    if isinstance(right, Wide):
        return transposed(_product(right.tall, transposed(left)))
    if isinstance(left, Wide):
        return sums.crossed(left.tall, aligned(right, left.tall.space))
    if isinstance(right, Tall):
        return (
            sums.crossed(aligned(left.T, right.space), right) if isinstance(left, np.ndarray) else left @ whole(right)
        )
    return dense(times(left, right))


def _reduced(name: str, axis: int, value: Value) -> Value:
    if isinstance(value, Wide):
        return transposed(_reduced(name, 1 - axis, value.tall))
    if not isinstance(value, Tall):
        return _real(_function(name)(dense(value), axis=axis, keepdims=True))
    if axis == 0:
        return _real(sums.down(name, value))
    if name == "sum":
        return value.times(np.ones((value.width, 1)))
    return Tall.of(value.space, 1, lambda c: _real(_function(name)(dense(value.block(c)), axis=1, keepdims=True)))


def _large_svd(tall: Tall) -> tuple[Value, ...]:
    """From the triangle of a QR decomposition, which is found block by block."""
    triangle = np.zeros((0, tall.width))
    for block in tall.space.each(lambda _, chunk: np.linalg.qr(dense(tall.block(chunk)), mode="r")):
        triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")
    _, values, right = np.linalg.svd(triangle, full_matrices=False)
    return tall.times(right.T * np.divide(1, values, out=np.zeros_like(values), where=values > 0)), values[None], right


class Evaluation:
    """`leaf` gives the value of a term that reads a feed."""

    def __init__(self, machine: Machine, leaf: Callable[[Term], Any]) -> None:
        self._machine, self._leaf = machine, leaf
        self._known: dict[Term, Any] = {}
        self._variables: dict[tuple[int, int], Value] = {}
        self._kept: dict[int, dict[object, Any]] = {-1: {}}

    def value(self, root: Term, known: dict[Term, Any] | None = None) -> Any:
        """Within one round of a loop, only what a rewrite has marked is known from the rounds before."""
        known = self._known if known is None else known

        def below(term: Term) -> Sequence[Term]:
            if term.operation == "keep" and term in (kept := self._kept[max(term.depths, default=-1)]):
                known[term] = kept[term]
            return () if term in known else term.args[: term.options[1]] if term.operation == "iterate" else term.args

        for term in terms_in([root], below):
            if term not in known:
                try:
                    known[term] = self._compute(term, [known[arg] for arg in below(term)])
                except (ValueError, IndexError, np.linalg.LinAlgError) as error:
                    raise CodeFailed(f"a matrix operation failed: {str(error).strip()}", term.place) from None
                except ForerunError as error:
                    error.place = error.place or term.place
                    raise
        return known[root]

    def _compute(self, term: Term, args: list[Any]) -> Any:
        match term.operation, *term.options:
            case "constant", numbers:
                return numbers.values
            case "variable", depth, number:
                return self._variables[depth, number]
            case "part", number:
                return args[0][number]
            case "map", name:
                function = _function(name)
                return cell_by_cell(lambda *blocks: np.asarray(function(*blocks), dtype=float), args)
            case "reduce", name, axis:
                return _reduced(name, axis, args[0])
            case ("matmul",):
                return _product(*args)
            case ("same",):
                return args[0]
            case ("compress",):
                from scipy.sparse import csr_array

                return Tall.of(args[0].space, args[0].width, lambda chunk: csr_array(args[0].block(chunk)))
            case ("transpose",):
                return transposed(args[0])
            case ("count",):
                return _real(args[0].shape[0])
            case ("hstack",):
                space = next((arg.space for arg in args if isinstance(arg, Tall)), None)
                return side_by_side([aligned(arg, space) for arg in args]) if space else np.hstack([*map(whole, args)])
            case ("columns" | "take",):
                return self._taken(args[0], whole(args[1])[0].astype(np.intp), term.operation == "columns")
            case "among", of:
                chosen = range(*slice(*of).indices(args[0].shape[0]))

                def among(rows: Array) -> Array:
                    return ((rows >= chosen.start) & (rows < chosen.stop) & ((rows - chosen.start) % chosen.step == 0))[
                        :, None
                    ] * 1.0

                return Tall.of(args[0].space, 1, lambda chunk: among(np.arange(chunk.start, chunk.start + chunk.rows)))
            case ("mask",):
                return self._masked(term, *args)
            case "call", name, keywords:
                tall = args[0] if name == "svd" and isinstance(args[0], Tall) else None
                if tall and not self._machine.fits(4 * tall.shape[0], tall.width) and tall.shape[0] > tall.width:
                    return _large_svd(tall)
                result = _function(name)(*map(whole, args), **dict(keywords))
                return tuple(map(_real, result if isinstance(result, tuple) else [result]))
            case "iterate", *_:
                return self._iterate(term, args)
            case "moments", full:
                return sums.moments(args[0], full)
            case ("keep",):
                value = args[0].kept() if isinstance(args[0], Tall) and term.args[0].operation != "cells" else args[0]
                return self._kept[max(term.depths, default=-1)].setdefault(term, value)
        return self._leaf(term)

    @staticmethod
    def _taken(value: Value, chosen: Array, across: bool) -> Value:
        if isinstance(value, Wide):
            return transposed(Evaluation._taken(value.tall, chosen, not across))
        if isinstance(value, Tall):
            return value.columns(np.arange(value.width)[chosen]) if across else value.rows(chosen)
        return dense(value)[:, chosen] if across else dense(value)[chosen]

    def _masked(self, term: Term, value: Value, mask: Value) -> Value:
        if not isinstance(value, Tall):
            return whole(value)[whole(mask)[:, 0] != 0]
        # Matrices that one mask chooses from share their rows, until a loop's next round may choose others.
        subsets, key = self._kept[max(term.args[1].depths, default=-1)], (value.space, term.args[1])
        if key not in subsets:
            column = aligned(mask, value.space)
            subsets[key] = Subset(value.space, lambda chunk: dense(column.block(chunk))[:, 0])
        return value.within(subsets[key])

    def _iterate(self, term: Term, values: list[Value]) -> tuple[Value, ...]:
        depth, count, most, must_stop = term.options
        steps, tests = term.args[count : 2 * count], term.args[2 * count :]
        for _ in range(most):
            self._variables |= {(depth, number): value for number, value in enumerate(values)}
            self._kept[depth], known = {}, dict[Term, Any]()
            values = [whole(self.value(step, known)) for step in steps]
            known |= zip(steps, values, strict=True)
            if any(whole(self.value(test, known)).item() for test in tests):
                return tuple(values)
        if must_stop:
            raise CodeFailed(
                f"fr.iterate has not met its condition in {most:,} rounds", hint="give times= to stop there"
            )
        return tuple(values)
