"""A new cell's residuals from its neighbors, and those neighbors re-ranked to correct for hubness.

Under noise, central cells are near to everyone, so a cell's neighbors lean towards the middle of the
data and the commonest type. Ranking them from a point beyond the cell, as seen from their mean, offsets that.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Neighbors, aligned_zeros, round_up
from ..backend import simd
from ..backend.jit import inline, kernel
from ..backend.simd import LANES
from ..linalg import pad_columns, prefetch_row, squared_distance

# Residuals are taken from this many neighbors, and the voters are chosen among them. With fewer, a dozen
# stray cells of a type would hide that the reference lacks it; more slow the search.
N_AROUND = 23
# The point to rank from is this share of the offset beyond the cell. More finds rare types, and amplifies noise.
OVERSHOOT = 0.5
# The neighbor's number, which is below MAX_DEGREE + 2, replaces the last bits of a distance and breaks ties.
NUMBER_MASK = 63


class Residuals(NamedTuple):
    """By feature, each cell's offset from its neighbors' mean, and its mean squared difference from them.

    Rows are padded with zeros to whole vectors.
    """

    offsets: Floats
    squares: Floats
    n_features: int

    @classmethod
    def padded(cls, offsets: Floats, squares: Floats) -> Residuals:
        """Take rows of any width."""
        return cls(pad_columns(offsets), pad_columns(squares), offsets.shape[1])


def measure(queries: Floats, points: Floats, neighbors: Ints, n_features: int) -> tuple[Residuals, Neighbors]:
    """Return the residuals from the first N_AROUND, and the neighbors re-ranked, with squared distances."""
    residuals = Residuals(np.empty_like(queries), np.empty_like(queries), n_features)
    neighbors = np.ascontiguousarray(neighbors)
    ranked, squared = np.empty_like(neighbors), np.empty(neighbors.shape, np.float32)
    beyond = aligned_zeros((1, points.shape[1]))
    keys = np.full(round_up(ranked.shape[1], LANES), 2**31 - 1, np.int32)
    _measure_rows(queries, points, neighbors, residuals, beyond, keys, ranked, squared)
    return residuals, Neighbors(ranked, squared)


@kernel
def _measure_rows(
    queries: Floats,
    points: Floats,
    neighbors: Ints,
    residuals: Residuals,
    beyond: Floats,
    keys: Ints,
    ranked: Ints,
    squared: Floats,
) -> None:
    k = neighbors.shape[1]
    n_around = min(k, N_AROUND)
    share = np.float32(1 / n_around)
    for row in range(len(queries)):
        for column in range(0, points.shape[1], LANES):
            here = simd.load(queries, (row, column))
            offset = squares = simd.splat(0.0)
            for at in range(n_around):
                delta = here - simd.load(points, (neighbors[row, at], column))
                offset, squares = offset + delta, simd.fma(delta * share, delta, squares)
            simd.store(residuals.offsets, (row, column), offset * share)
            simd.store(residuals.squares, (row, column), squares)
            simd.store(beyond, (0, column), simd.fma(offset, share * OVERSHOOT, here))
        for at in range(k):
            prefetch_row(points, neighbors[min(row + 1, len(queries) - 1), at])
            bits = simd.float_bits(squared_distance(beyond, np.int64(0), points, neighbors[row, at]))
            keys[at] = bits & ~NUMBER_MASK | at
        for at in range(k):
            rank = _count_below(keys, keys[at])
            ranked[row, rank] = neighbors[row, at]
            squared[row, rank] = simd.from_bits(np.int32(keys[at] & ~NUMBER_MASK))


@inline
def _count_below(keys: Ints, key: int) -> np.uint64:
    count = 0
    for first in range(0, len(keys), LANES):
        count += simd.count_bits(simd.bitmask(simd.load(keys, first) < key))
    return np.uint64(count)
