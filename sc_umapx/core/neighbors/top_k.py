"""Neighbors out of distances that something else computed."""

from collections.abc import Callable

import numpy as np

from ..arrays import Array, Floats, Graph, Ints, Neighbors, offsets
from ..backend.workers import Workers

BLOCK_VALUES = 1 << 20
NO_NEIGHBOR = np.uint64(0x7F800000_FFFFFFFF)  # distance inf, index -1


def from_blocks(
    block_of: Callable[[slice], Array], n_cells: int, k: int, workers: Workers, step: int | None = None
) -> Neighbors:
    """Return the `k` nearest by a full matrix of distances, which `block_of` gives `step` rows at a time."""
    step, columns = step or max(1, BLOCK_VALUES // n_cells), np.arange(n_cells)

    def nearest(block: int) -> Array:
        rows = slice(block * step, (block + 1) * step)
        pairs = _pack(block_of(rows), columns)
        pairs[np.arange(len(pairs)), columns[rows]] = NO_NEIGHBOR
        return np.sort(np.partition(pairs, k - 1, axis=1)[:, :k], axis=1)

    return _unpack(np.concatenate(workers.map(nearest, -(-n_cells // step), "neighbors")))


def from_graph(distances: Graph, k: int) -> Neighbors:
    """Return up to `k` nearest of each row's stored entries, whatever their order, and never itself."""
    sources = distances.sources
    is_other = (distances.indices != sources) & (distances.indices >= 0)
    sources, pairs = sources[is_other], _pack(distances.weights[is_other], distances.indices[is_other])
    lengths = np.bincount(sources, minlength=distances.n_nodes)
    starts, nearest = offsets(lengths), np.full((distances.n_nodes, k), NO_NEIGHBOR)
    # Rows of one length sort as a block, which is far quicker than one sort of everything.
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        nearest[rows, :length] = np.sort(pairs[starts[rows, None] + np.arange(length)], axis=1)[:, :k]
    return _unpack(nearest)


def cheapest(others: Ints, costs: Floats, k: int) -> tuple[Ints, Floats]:
    """Return each row's `k` cheapest, ties in the order given."""
    pairs = costs.view(np.uint32).astype(np.uint64) << np.uint64(32) | np.arange(costs.shape[1], dtype=np.uint64)
    pairs.sort(axis=1)
    order = pairs[:, :k].astype(np.uint32) + np.arange(0, costs.size, costs.shape[1])[:, None]
    return others.take(order), costs.take(order)


def _pack(distances: Array, indices: Array) -> Array:
    """Return numbers that sort by distance, then index. An infinite distance is no neighbor."""
    bits = (np.maximum(distances, 0).astype(np.float32) + np.float32(0)).view(np.uint32)
    pairs = bits.astype(np.uint64) << np.uint64(32) | indices.astype(np.uint64)
    return np.where(np.isfinite(distances), pairs, NO_NEIGHBOR)


def _unpack(pairs: Array) -> Neighbors:
    return Neighbors(
        pairs.astype(np.uint32).view(np.int32), (pairs >> np.uint64(32)).astype(np.uint32).view(np.float32)
    )
