"""How a new cell lies among its neighbors, and which of them are nearest once that is known.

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

# A cell is judged against so many, and its voters are chosen among them. With fewer, a dozen
# stragglers of a type hide that the reference lacks it; more slow the search.
N_AROUND = 23
# The share of its offset that a cell aims beyond itself. More finds rare types better, and amplifies noise.
OVERSHOOT = 0.5
# The last bits of a distance give way to the neighbor's number, which breaks ties. It is below MAX_DEGREE + 2.
NUMBER_MASK = 63


class Residuals(NamedTuple):
    """By feature, each cell's offset from its neighbors' mean, and its mean squared way to them.

    Rows are padded with zeros to whole vectors.
    """

    offsets: Floats
    ways: Floats
    n_features: int

    @classmethod
    def padded(cls, offsets: Floats, ways: Floats) -> Residuals:
        """Take rows of any width."""
        return cls(pad_columns(offsets), pad_columns(ways), offsets.shape[1])


def measure(queries: Floats, points: Floats, neighbors: Ints, n_features: int) -> tuple[Residuals, Neighbors]:
    """Return the misfit among the first N_AROUND, and all neighbors by their squared distance from beyond."""
    misfit = Residuals(np.empty_like(queries), np.empty_like(queries), n_features)
    neighbors = np.ascontiguousarray(neighbors)
    ranked, squared = np.empty_like(neighbors), np.empty(neighbors.shape, np.float32)
    aim, keys = aligned_zeros((1, points.shape[1])), np.full(round_up(ranked.shape[1], LANES), 2**31 - 1, np.int32)
    _measure_rows(queries, points, neighbors, misfit, aim, keys, ranked, squared)
    return misfit, Neighbors(ranked, squared)


@kernel
def _measure_rows(
    queries: Floats,
    points: Floats,
    neighbors: Ints,
    misfit: Residuals,
    aim: Floats,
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
            offset = ways = simd.splat(0.0)
            for at in range(n_around):
                way = here - simd.load(points, (neighbors[row, at], column))
                offset, ways = offset + way, simd.fma(way * share, way, ways)
            simd.store(misfit.offsets, (row, column), offset * share)
            simd.store(misfit.ways, (row, column), ways)
            simd.store(aim, (0, column), simd.fma(offset, share * OVERSHOOT, here))
        for at in range(k):
            prefetch_row(points, neighbors[min(row + 1, len(queries) - 1), at])
            bits = simd.float_bits(squared_distance(aim, np.int64(0), points, neighbors[row, at]))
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
