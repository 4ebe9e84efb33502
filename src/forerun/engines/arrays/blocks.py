"""Some rows of a matrix, dense or sparse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Block = Any
"""A NumPy array or a SciPy sparse one."""


def is_sparse(block: Block) -> bool:
    return not isinstance(block, np.ndarray)


def dense(block: Block) -> Array:
    return np.asarray(block.toarray() if is_sparse(block) else block)


def size_of(block: Block) -> int:
    return int(2 * block.data.nbytes if is_sparse(block) else block.nbytes)


def _is_finite(block: Block) -> bool:
    return bool(np.isfinite(block.data if is_sparse(block) else block).all())


def times(left: Block, right: Block) -> Block:
    """A sparse product skips the zeros, and so would miss that 0 times NaN is NaN."""
    if (is_sparse(left) and not _is_finite(right)) or (is_sparse(right) and not _is_finite(left)):
        return dense(left) @ dense(right)
    return left @ right


def _on_stored_cells(function: Callable[..., Array], blocks: Sequence[Block]) -> Block | None:
    """Where one sparse block meets only itself, rows, columns and numbers, and its zeros stay zero."""
    sparse = next(filter(is_sparse, blocks))
    others = [block for block in blocks if block is not sparse]
    if any(is_sparse(block) or 1 not in block.shape for block in others):
        return None
    if sparse.shape != np.broadcast_shapes(*(block.shape for block in blocks)):
        return None
    if function(*(np.zeros((1, 1)) if block is sparse else block for block in blocks)).any():
        return None
    cells = sparse.tocoo(copy=True)
    cells.data = function(
        *(cells.data if block is sparse else np.broadcast_to(block, cells.shape)[cells.coords] for block in blocks)
    )
    return cells.tocsr()


def on_cells(function: Callable[..., Array], blocks: Sequence[Block]) -> Block:
    if any(map(is_sparse, blocks)) and (sparse := _on_stored_cells(function, blocks)) is not None:
        return sparse
    return function(*map(dense, blocks))
