"""The fuzzy union of a directed graph with its transpose.

Edges are first scattered into buckets by their target row. Each bucket then fits in cache and is
merged on its own, which is what makes a transpose fast and parallel.
"""

import numpy as np

from ..arrays import Array, Graph, Ints, Offsets, Scalar, offsets
from ..backend import simd
from ..backend.jit import inline, kernel
from ..backend.workers import Workers

# More buckets are smaller, but scattering into them touches more pages at once.
MAX_BUCKETS, MIN_BUCKET_BITS = 1024, 11


def symmetrise(graph: Graph, mix: float, workers: Workers) -> Graph:
    """Return mix (W + W' - W o W') + (1 - mix) W o W', sorted and without zeros."""
    bits = max(MIN_BUCKET_BITS, (graph.n_nodes // MAX_BUCKETS).bit_length())
    n_buckets = ((graph.n_nodes - 1) >> bits) + 1
    incoming, bucket_starts = _scatter(graph, bits, n_buckets, workers)

    def merge(bucket: int) -> Graph:
        start, stop = bucket << bits, min((bucket + 1) << bits, graph.n_nodes)
        edges = incoming[bucket_starts[bucket] : bucket_starts[bucket + 1]]
        capacity = len(edges) + graph.indptr[stop] - graph.indptr[start] + 1
        merged = Graph(
            np.zeros(stop - start + 1, np.int64), np.empty(capacity, np.int32), np.empty(capacity, np.float32)
        )
        pairs = np.empty(capacity + 2 * (stop - start), np.int64)
        _merge_rows(graph, start, edges, np.float32(mix), np.zeros(stop - start + 1, np.int64), pairs, merged)
        return merged

    pieces = workers.map(merge, n_buckets)
    incoming = incoming[:0].copy()
    return concatenate(pieces, workers)


def concatenate(pieces: list[Graph], workers: Workers) -> Graph:
    """Stack graphs' rows. `pieces` is emptied as it is copied, to keep the peak of memory low."""
    indptr = offsets(np.concatenate([np.diff(piece.indptr) for piece in pieces]))
    starts = offsets(np.array([piece.indptr[-1] for piece in pieces]))
    whole = Graph(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32))
    remaining = dict(enumerate(pieces))
    pieces.clear()

    def copy(number: int) -> None:
        piece, place = remaining.pop(number), slice(starts[number], starts[number + 1])
        whole.indices[place] = piece.indices[: piece.indptr[-1]]
        whole.weights[place] = piece.weights[: piece.indptr[-1]]

    workers.map(copy, len(remaining))
    return whole


def _scatter(graph: Graph, bits: int, n_buckets: int, workers: Workers) -> tuple[Ints, Offsets]:
    """Return rows of (target, source, weight's bits), by bucket and then source, and where buckets start."""
    n_parts = max(1, n_buckets // 8)
    bounds = np.arange(n_parts + 1) * graph.n_nodes // n_parts
    cursors, edges = np.zeros((n_parts, n_buckets), np.int64), np.empty((len(graph.indices), 3), np.int32)

    def scatter(*, write: bool) -> None:
        workers.map(
            lambda i: _scatter_rows(graph, bounds[i], bounds[i + 1], bits, write, cursors[i], edges), n_parts
        )

    scatter(write=False)
    starts = offsets(cursors.T.ravel())
    cursors[:] = starts[:-1].reshape(n_buckets, n_parts).T
    scatter(write=True)
    return edges, starts[::n_parts]


@kernel
def _scatter_rows(
    graph: Graph, start: int, stop: int, bits: int, write: bool, cursors: Offsets, edges: Ints
) -> None:
    for source in range(start, stop):
        for at in range(np.uint64(graph.indptr[source]), np.uint64(graph.indptr[source + 1])):
            target = np.uint32(graph.indices[at])
            place = np.uint64(cursors[target >> np.uint32(bits)])
            cursors[target >> np.uint32(bits)] += 1
            if write:
                edges[place, 0], edges[place, 1] = target, source
                edges[place, 2] = simd.float_bits(graph.weights[at])


SENTINEL = 2**63 - 1


@kernel
def _merge_rows(
    graph: Graph, start: int, edges: Ints, mix: Scalar, ends: Offsets, pairs: Array, merged: Graph
) -> None:
    """Merge outgoing and incoming edges as sorted runs of (partner << 32 | weight's bits)."""
    n_rows = len(merged.indptr) - 1
    for edge in range(len(edges)):
        ends[np.uint64(edges[edge, 0] - start + 1)] += 1
    for row in range(n_rows):
        ends[row + 1] += ends[row] + 1
    for edge in range(len(edges)):
        target = np.uint64(edges[edge, 0] - start)
        pairs[np.uint64(ends[target])] = np.int64(edges[edge, 1]) << 32 | edges[edge, 2]
        ends[target] += 1
    own_first, size = len(edges) + n_rows, 0
    for row in range(n_rows):
        pairs[ends[row]] = SENTINEL
        _sort_row(graph, start + row, pairs, own_first)
        own, other = own_first, ends[row - 1] + 1 if row else 0
        while True:
            mine, theirs = pairs[np.uint64(own)], pairs[np.uint64(other)]
            first = min(mine, theirs)
            if first == SENTINEL:
                break
            is_mine, is_theirs = mine >> 32 == first >> 32, theirs >> 32 == first >> 32
            x, y = simd.from_bits(np.int32(mine * is_mine)), simd.from_bits(np.int32(theirs * is_theirs))
            weight = min(mix * (x + y - x * y) + (np.float32(1) - mix) * (x * y), np.float32(1))
            merged.indices[np.uint64(size)], merged.weights[np.uint64(size)] = first >> 32, weight
            own, other, size = own + is_mine, other + is_theirs, size + int(weight > 0)
        merged.indptr[row + 1] = size


@inline
def _sort_row(graph: Graph, row: int, pairs: Array, first: int) -> None:
    end = first
    for at in range(graph.indptr[row], graph.indptr[row + 1]):
        pair, place = np.int64(graph.indices[at]) << 32 | simd.float_bits(graph.weights[at]), end
        while place > first and pairs[np.uint64(place - 1)] > pair:
            pairs[np.uint64(place)] = pairs[np.uint64(place - 1)]
            place -= 1
        pairs[np.uint64(place)] = pair
        end += 1
    pairs[end] = SENTINEL
