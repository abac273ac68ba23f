"""Metric multidimensional scaling, which keeps distances along more axes than PCA shows."""

import numpy as np

from ..arrays import Array, Floats, Graph
from ..backend import simd
from ..backend.jit import kernel
from ..backend.simd import LANES
from ..linalg import matmul, pad_columns

N_SMACOF_STEPS = 30
# Beyond this many pairs, points are measured against a sample of landmarks.
MAX_PAIRS, MIN_LANDMARKS = 400_000, 32


def by_coordinates(points: Floats) -> Array:
    """Return the distances from centred `points` to their landmarks."""
    landmarks, norms = _landmarks(len(points)), (points * points).sum(axis=1)
    squared = norms[:, None] + norms[landmarks] - 2 * matmul(points, points[landmarks].T)
    return np.sqrt(np.maximum(squared, 0))


def by_paths(graph: Graph, mass: Array) -> Array:
    """Return a connected graph's shortest paths to its landmarks, as in Isomap. A node's length is its mass."""
    from scipy.sparse.csgraph import dijkstra

    lengths = graph._replace(weights=(mass[graph.sources] + mass[graph.indices]).astype(np.float32))
    return dijkstra(lengths.to_csr(), directed=False, indices=np.arange(len(mass))[_landmarks(len(mass))]).T


def _landmarks(n_points: int) -> slice:
    return slice(None, None, max(1, n_points // max(MIN_LANDMARKS, MAX_PAIRS // n_points)))


def lower_stress(to_landmarks: Array, mass: Array, start: Array) -> Floats:
    """Move `start` until its distances are near those given, by majorisation (SMACOF)."""
    landmarks = _landmarks(len(mass))
    share = mass[landmarks] / mass[landmarks].sum()
    wanted = pad_columns(to_landmarks * share)
    positions = np.ascontiguousarray(start, np.float32)
    for _ in range(N_SMACOF_STEPS):
        centre = (positions[landmarks] * share[:, None]).sum(axis=0).astype(np.float32)
        moves = np.empty_like(positions)
        _majorise(positions, pad_columns(positions[landmarks].T), wanted, np.empty_like(wanted[0]), moves)
        positions = centre + moves
    return positions


@kernel
def _majorise(positions: Floats, landmarks: Floats, wanted: Floats, ratios: Floats, moves: Floats) -> None:
    """Sum, over landmarks, the direction away from each times the distance wanted from it."""
    for point in range(len(positions)):
        for column in range(0, len(ratios), LANES):
            squared = simd.splat(1e-12)
            for axis in range(len(landmarks)):
                away = positions[point, axis] - simd.load(landmarks, (axis, column))
                squared = simd.fma(away, away, squared)
            simd.store(ratios, column, simd.load(wanted, (point, column)) / simd.sqrt(squared))
        for axis in range(len(landmarks)):
            sums = simd.splat(0.0)
            for column in range(0, len(ratios), LANES):
                away = positions[point, axis] - simd.load(landmarks, (axis, column))
                sums = simd.fma(away, simd.load(ratios, column), sums)
            moves[point, axis] = simd.total(sums)
