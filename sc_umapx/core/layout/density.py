"""densMAP (Narayan, Berger and Cho 2021): reward a layout whose local radii follow the data's.

A cell's radius in the layout is R = sum(q s) / sum(q) over its edges, of similarity q and squared
length s. The reward is the correlation of log R with the same in the data. Its gradient lies along
the edges, so it comes down to new weights for them, and the descent itself stays as it is.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..arrays import Array, Floats, Graph, Ints, aligned_zeros, round_up
from ..backend import approx, simd
from ..backend.jit import inline, kernel
from ..backend.simd import LANES, Vector
from ..backend.workers import Workers
from .edges import BLOCK_GRAIN, Edges
from .forces import TINY, crossover
from .spaces import Space, separation

# densMAP's addition to the variance of the log radii, which bounds the force where they are all alike.
VARIANCE_SHIFT = 0.1
# Squared radii in the layout count as at least this, so that duplicates have a finite logarithm.
MIN_RADIUS = 1e-4
# Squared radii in the data count as at least this quantile of the positive ones, for the same reason.
MIN_RADIUS_QUANTILE = 0.001


def log_radii(distances: Graph, workers: Workers) -> Floats:
    """Return the standardised log of each row's mean squared distance; 0 for a row that has none."""
    squares = np.empty(distances.n_nodes)
    workers.ranges(partial(_mean_squares, distances, squares), len(squares), LANES * BLOCK_GRAIN)
    is_known, positive = squares >= 0, squares[squares > 0]
    radii = np.zeros(len(squares), np.float32)
    if len(positive):
        floor = np.quantile(positive, MIN_RADIUS_QUANTILE, method="lower")
        fractions, octaves = np.frexp(np.maximum(squares[is_known], floor) / floor)
        logs = octaves * approx.LN_2 + _log(fractions)
        radii[is_known] = (logs - logs.mean()) / max(logs.std(), 0.01)
    return radii


@kernel
def _mean_squares(distances: Graph, squares: Array, start: int, stop: int) -> None:
    for cell in range(start, stop):
        total, count = 0.0, 0
        for at in range(distances.indptr[cell], distances.indptr[cell + 1]):
            distance = np.float64(distances.weights[at])
            if distances.indices[at] != cell and distance < np.inf:
                total, count = total + distance * distance, count + 1
        squares[cell] = total / count if count else -1.0


def _log(values: Array) -> Floats:
    padded = np.ones(round_up(len(values), LANES), np.float32)
    padded[: len(values)] = values
    _take_logs(padded)
    return padded[: len(values)]


@kernel
def _take_logs(values: Floats) -> None:
    for first in range(0, len(values), LANES):
        simd.store(values, first, approx.log2(simd.load(values, first)) * approx.LN_2)


@dataclass(frozen=True)
class Density:
    """The reward on one graph, with cells in the order of its `edges`."""

    edges: Edges
    wanted: Floats  # `log_radii` of the data
    per_mass: Floats  # the mean mass over each cell's, since the edges' weights are divided by theirs
    weights: Floats  # scratch for the new weights

    @classmethod
    def of(cls, edges: Edges, radii: Floats, mass: Floats, order: Ints) -> Density:
        """Prepare for edges that were interleaved in `order`."""
        per_mass = aligned_zeros((round_up(len(order), LANES),))
        per_mass[: len(order)] = mass.mean() / np.maximum(mass[order], 1e-6 * mass.mean())
        return cls(edges, radii[order], per_mass, aligned_zeros(edges.weights.shape))

    def reweighted(self, space: Space, positions: Floats, b: float, weight: float, workers: Workers) -> Edges:
        """Return edges whose pull descends their own cost minus `weight` times the reward."""
        n_cells, n_blocks = len(self.wanted), len(positions) // LANES
        sums, radii = np.empty((2, len(positions)), np.float32)
        workers.ranges(partial(_measure, self.edges, space, positions, b, sums, radii), n_blocks, BLOCK_GRAIN)
        sums, radii = sums[:n_cells], radii[:n_cells]
        # A cell without edges has no radius.
        has_edges = sums > 0
        logs = _log(radii)
        logs = (logs - logs[has_edges].mean()) * has_edges
        variance = float((logs * logs).mean()) + VARIANCE_SHIFT
        slope = float((logs * self.wanted).mean()) / variance
        # The derivative of the correlation by each log radius, over the two sums that make that radius.
        factors = np.zeros((len(positions), 2), np.float32)
        factors[:n_cells, 0] = (self.wanted - slope * logs) * (weight / float(np.sqrt(variance))) / (sums + TINY)
        factors[:n_cells, 1] = factors[:n_cells, 0] / radii
        arguments = self.edges, space, positions, b, factors, self.per_mass, self.weights
        workers.ranges(partial(_reweight, *arguments), n_blocks, BLOCK_GRAIN)
        return self.edges._replace(weights=self.weights)


@inline
def _edge(edges: Edges, row: int, space: Space, positions: Floats, here: Vector, b: float) -> Vector:
    """Return s, t and q of `forces`, for a row of edges. Padding has a q of 0."""
    squared = separation(space, here, simd.gather_points(positions, edges.targets, row, space.axes))[1]
    t = crossover(squared, b)
    return squared, t, simd.where(simd.load(edges.weights, row) > 0.0, t / (squared + t), 0.0)


@kernel
def _measure(
    edges: Edges, space: Space, positions: Floats, b: float, sums: Floats, radii: Floats, start: int, stop: int
) -> None:
    for block in range(start, stop):
        here = simd.load_points(positions, block * LANES, space.axes)
        total = weighted = simd.splat(0.0)
        for row in range(edges.first_row[block], edges.first_row[block + 1]):
            squared, _, q = _edge(edges, row, space, positions, here, b)
            total, weighted = total + q, simd.fma(q, squared, weighted)
        simd.store(sums, block * LANES, total)
        simd.store(radii, block * LANES, weighted / (total + TINY) + MIN_RADIUS)


@kernel
def _reweight(
    edges: Edges,
    space: Space,
    positions: Floats,
    b: float,
    factors: Floats,
    per_mass: Floats,
    weights: Floats,
    start: int,
    stop: int,
) -> None:
    """The derivative of log R by s, over that of -log q, is (q + t (1/b - 1 + q) / R) / sum(q)."""
    for block in range(start, stop):
        first = block * LANES
        here, own = simd.load_points(positions, first, space.axes), simd.load_points(factors, first, (0, 0))
        for row in range(edges.first_row[block], edges.first_row[block + 1]):
            _, t, q = _edge(edges, row, space, positions, here, b)
            both = own + simd.gather_points(factors, edges.targets, row, (0, 0))
            reward = simd.dot(both, simd.pair(q, t * (q + (1 / b - 1)))) * simd.load(per_mass, first)
            simd.store(weights, row, simd.where(q > 0.0, simd.load(edges.weights, row) - reward, 0.0))
