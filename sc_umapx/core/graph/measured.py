"""Views that have distances but no Euclidean coordinates: other metrics, and precomputed distances.

Distances to a few pivot cells give approximate coordinates (FastMap, a pivoted Cholesky
factorisation). Those find candidates, which the true distances then rank.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from ..arrays import Array, Floats, Ints, Matrix, aligned_zeros, dense, round_up
from ..backend.simd import LANES
from ..backend.workers import Workers
from ..linalg import point_distances
from ..neighbors import top_k
from ..neighbors.metric import DENSE_BLOCK_VALUES, Metric
from ..neighbors.search import dense_if_cheap
from .space import Measure, Space, coordinate_space, no_projection, sample_of

# Euclidean distances of up to so many dimensions are recovered exactly.
MAX_AXES = 64
# No further axis is made once this share of the largest squared distance is left.
EXHAUSTED = 1e-6
N_SCALE_CELLS, N_SCALE_PARTNERS = 512, 16


def metric_space(matrix: Matrix, present: Array, metric: Metric, workers: Workers) -> Space:
    """Return the space of a dense or sparse matrix under any metric."""
    matrix = dense_if_cheap(matrix)
    if metric.is_tuned and not sparse.issparse(matrix):
        return coordinate_space(matrix, present, metric.name, workers)
    cells, step = matrix[np.flatnonzero(present)], max(1, DENSE_BLOCK_VALUES // matrix.shape[1])

    def between(one: Matrix, several: Matrix) -> Array:
        return metric.pairwise(one, dense(several))[0]

    def from_cell(cell: int, values: Matrix) -> Array:
        blocks = range(0, values.shape[0], step)
        return np.concatenate([between(cells[[cell]], values[at : at + step]) for at in blocks])

    def measure(values: Matrix, rows: Ints, reference: Matrix, others: Ints) -> Array:
        return np.array([between(values[[row]], reference[near]) for row, near in zip(rows, others, strict=True)])

    points, pivots = _pivot_points(lambda cell: from_cell(cell, cells))

    def project(values: Matrix, _: Workers) -> Floats:
        return _pivot_points(lambda cell: from_cell(cell, values), pivots)[0]

    return _measured(Space.fit(matrix, present, points, project, max(1, len(pivots) - 1)), measure)


def distance_space(distances: Matrix, present: Array, k: int, workers: Workers) -> Space:
    """Return the space of a full matrix of distances, or of a sparse one of each cell's neighbors."""
    cells, listed = np.flatnonzero(present), top_k.from_matrix(distances, k, workers).indices
    if sparse.issparse(distances):
        from scipy.sparse.csgraph import dijkstra

        points, pivots = _pivot_points(lambda cell: _capped(dijkstra(distances, False, cells[cell])[cells]))
    else:
        points, pivots = _pivot_points(lambda cell: _capped(distances[cells[cell], cells]))
    space = Space.fit(distances, present, points, no_projection, max(1, len(pivots) - 1))
    farthest = distances.max(axis=1).toarray().ravel() if sparse.issparse(distances) else None

    def measure(_: Matrix, rows: Ints, __: Matrix, others: Ints) -> Array:
        if farthest is None:
            return np.minimum(distances[rows[:, None], others], 1e3 * space.scale)
        # A pair that is not stored is at least as far apart as those that are.
        guess = point_distances(space.points, rows, space.points, others) * space.scale
        block = distances[rows]
        is_stored = sparse.csr_matrix((np.ones(block.nnz, bool), block.indices, block.indptr), block.shape)
        at = (np.arange(len(rows))[:, None], others)
        return np.where(is_stored[at].toarray(), block[at].toarray(), np.maximum(guess, farthest[rows, None]))

    return replace(_measured(space, measure), listed=listed)


def _measured(space: Space, measure: Measure) -> Space:
    """Return `space` with its true distances, and the scale that random pairs of cells have under them."""
    cells = np.flatnonzero(space.present).astype(np.int32)
    rows = sample_of(cells, N_SCALE_CELLS)
    others = np.random.default_rng(0).choice(cells, (len(rows), N_SCALE_PARTNERS))
    apart = measure(space.values, rows, space.values, others).astype(np.float64)
    return replace(space, measure=measure, scale=float(np.sqrt((apart * apart).mean() / 2)) or 1.0)


def _capped(distances: Array) -> Array:
    """Put cells that cannot be reached at twice the distance of the farthest that can."""
    is_finite = np.isfinite(distances)
    return np.where(is_finite, distances, 2 * distances[is_finite].max(initial=0) or 1).astype(np.float64)


type Pivots = list[tuple[int, float, Array]]  # each one's cell, squared distance from the first, and coordinates


def _pivot_points(from_cell: Callable[[int], Array], fitted: Pivots | None = None) -> tuple[Floats, Pivots]:
    """Return coordinates, and the pivots: `fitted`, or each time the cell that is worst explained so far."""
    squared = np.square(from_cell(0))
    pivots, left = fitted or [(0, 0.0, np.zeros(0))], squared.copy()
    axes: list[Array] = []
    for axis in range(len(fitted) - 1 if fitted else MAX_AXES):
        if fitted is None:
            if left[cell := int(left.argmax())] <= EXHAUSTED * squared.max():
                break
            pivots.append((cell, squared[cell], np.array([*(done[cell] for done in axes), np.sqrt(left[cell])])))
        cell, to_first, place = pivots[axis + 1]
        along = (squared + to_first - np.square(from_cell(cell))) / 2
        for done, coordinate in zip(axes, place, strict=False):
            along -= done * coordinate
        # Distances that are not Euclidean can ask for more than is left.
        room = np.sqrt(left)
        axes.append(np.clip(along / place[-1], -room, room))
        left = np.maximum(left - axes[-1] * axes[-1], 0)
    points = aligned_zeros((len(squared), round_up(max(1, len(axes)), LANES)))
    for axis, coordinates in enumerate(axes):
        points[:, axis] = coordinates
    return points, pivots
