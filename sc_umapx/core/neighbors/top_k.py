"""The exact nearest, out of distances that something else computed."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from ..arrays import Array, Floats, Graph, Ints, Matrix, Neighbors, offsets
from ..backend.workers import Workers

DISTANCES_PER_BLOCK = 1 << 20
NO_NEIGHBOR = np.uint64(0x7F800000_FFFFFFFF)  # distance inf, index -1


def from_matrix(distances: Matrix, k: int, workers: Workers) -> Neighbors:
    """Return up to `k` nearest other cells by a full matrix of distances, or by a sparse one's stored entries."""
    if sparse.issparse(distances):
        return from_graph(Graph.from_csr(distances), k)
    return from_blocks(distances.__getitem__, distances.shape, k, workers)


def from_blocks(
    block_of: Callable[[slice], Array],
    shape: tuple[int, int],
    k: int,
    workers: Workers,
    *,
    step: int | None = None,
    are_new: bool = False,
) -> Neighbors:
    """Return the `k` nearest by a matrix that `block_of` gives `step` rows at a time.

    Unless the rows `are_new` cells, none is its own neighbor.
    """
    step, last = step or max(1, DISTANCES_PER_BLOCK // shape[1]), min(k - are_new, shape[1] - 1)

    def nearest(block: int) -> Array:
        distances = np.maximum(block_of(slice(block * step, (block + 1) * step)), 0, dtype=np.float32)
        rows, columns = np.nonzero(~(distances > np.partition(distances, last, axis=1)[:, [last]]))
        is_other = are_new | (columns != rows + block * step)
        rows, columns = rows[is_other], columns[is_other]
        return _smallest(rows, _pack(distances[rows, columns], columns), len(distances), k)

    return _unpack(np.concatenate(workers.map(nearest, -(-shape[0] // step), None if are_new else "neighbors")))


def from_graph(distances: Graph, k: int) -> Neighbors:
    """Return up to `k` nearest of each row's stored entries, whatever their order, and never itself."""
    rows = distances.sources
    is_other = (distances.indices != rows) & (distances.indices >= 0)
    pairs = _pack(distances.weights[is_other], distances.indices[is_other])
    return _unpack(_smallest(rows[is_other], pairs, distances.n_nodes, k))


def cheapest(others: Ints, costs: Floats, k: int) -> tuple[Ints, Floats]:
    """Return each row's `k` cheapest, ties in the order given."""
    pairs = costs.view(np.uint32).astype(np.uint64) << np.uint64(32) | np.arange(costs.shape[1], dtype=np.uint64)
    pairs.sort(axis=1)
    order = pairs[:, :k].astype(np.uint32) + np.arange(0, costs.size, costs.shape[1])[:, None]
    return others.take(order), costs.take(order)


def _smallest(rows: Array, pairs: Array, n_rows: int, k: int) -> Array:
    """Return each row's `k` smallest `pairs` in order. `rows` ascend."""
    lengths = np.bincount(rows, minlength=n_rows)
    starts, nearest = offsets(lengths), np.full((n_rows, k), NO_NEIGHBOR)
    # Rows of one length sort as a block, which is far quicker than one sort of everything.
    for length in np.unique(lengths):
        alike = np.flatnonzero(lengths == length)
        nearest[alike, :length] = np.sort(pairs[starts[alike, None] + np.arange(length)], axis=1)[:, :k]
    return nearest


def _pack(distances: Array, indices: Array) -> Array:
    """Return numbers that sort by distance, then index. An infinite distance is no neighbor."""
    bits = (np.maximum(distances, 0).astype(np.float32) + np.float32(0)).view(np.uint32)
    pairs = bits.astype(np.uint64) << np.uint64(32) | indices.astype(np.uint64)
    return np.where(np.isfinite(distances), pairs, NO_NEIGHBOR)


def _unpack(pairs: Array) -> Neighbors:
    return Neighbors(
        pairs.astype(np.uint32).view(np.int32), (pairs >> np.uint64(32)).astype(np.uint32).view(np.float32)
    )
