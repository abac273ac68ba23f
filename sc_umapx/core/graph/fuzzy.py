"""From neighbors and their distances to a fuzzy graph."""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Graph, Neighbors, Scalar, offsets
from ..backend import approx, simd
from ..backend.jit import inline, kernel
from ..backend.simd import LANES
from ..backend.workers import Workers
from .symmetric import symmetrise

# UMAP's floor on sigma, as a share of the mean distance.
MIN_SIGMA_SHARE = 1e-3
SUM_TOLERANCE, MAX_NEWTON_STEPS = 2e-6, 100
SIGMA_GRAIN = 2048


@dataclass(frozen=True)
class Calibration:
    """UMAP's parameters for turning distances into memberships."""

    local_connectivity: float = 1.0
    bandwidth: float = 1.0
    set_op_mix_ratio: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.local_connectivity < math.inf:
            raise ValueError(f"`local_connectivity` must be 0 or more, not {self.local_connectivity}.")
        if not 0 < self.bandwidth < math.inf:
            raise ValueError(f"`bandwidth` must be positive, not {self.bandwidth}.")
        if not 0 <= self.set_op_mix_ratio <= 1:
            raise ValueError(f"`set_op_mix_ratio` must be between 0 and 1, not {self.set_op_mix_ratio}.")


def fuzzy_graph(neighbors: Neighbors, calibration: Calibration, workers: Workers) -> Graph:
    """Return UMAP's symmetric connectivities."""
    return symmetrise(memberships(neighbors, calibration, workers), calibration.set_op_mix_ratio, workers)


def as_graph(neighbors: Neighbors) -> Graph:
    """Return neighbors as rows of distances, nearest first, without the padding of short rows."""
    n_cells, k = neighbors.indices.shape
    if k and (neighbors.indices[:, -1] >= 0).all():
        return Graph(np.arange(n_cells + 1) * k, neighbors.indices.ravel(), neighbors.distances.ravel())
    present = neighbors.indices >= 0
    return Graph(offsets(present.sum(axis=1)), neighbors.indices[present], neighbors.distances[present])


def memberships(neighbors: Neighbors, calibration: Calibration, workers: Workers) -> Graph:
    """Return each cell's weights exp(-(d - rho) / sigma), which depend on its own row alone."""
    distances = as_graph(neighbors)
    rho = np.empty(distances.n_nodes, np.float32)
    connectivity = float(calibration.local_connectivity)
    workers.ranges(lambda i, j: _local_radius(distances, connectivity, i, j, rho), len(rho), 8 * SIGMA_GRAIN)
    target = math.log2(neighbors.indices.shape[1] + 1) * calibration.bandwidth
    return calibrate(distances, rho, target, workers)


def calibrate(distances: Graph, rho: Floats, target: float, workers: Workers) -> Graph:
    """Return exp(-max(0, d - rho) / sigma), with each row's sigma such that it sums to `target`."""
    weights = np.empty_like(distances.weights)

    def solve(start: int, stop: int) -> None:
        width = np.diff(distances.indptr[start : stop + 1]).max(initial=0)
        _calibrate_rows(distances, rho, target, start, stop, np.empty((width + 1, LANES), np.float32), weights)

    workers.ranges(solve, distances.n_nodes, SIGMA_GRAIN)
    return distances._replace(weights=weights)


@kernel
def _local_radius(distances: Graph, connectivity: float, start: int, stop: int, rho: Floats) -> None:
    """Interpolate the distance of the `connectivity`-th neighbor that is not a duplicate (rho)."""
    whole, part = int(connectivity), connectivity - int(connectivity)
    for cell in range(start, stop):
        first, end = distances.indptr[cell], distances.indptr[cell + 1]
        while first < end and distances.weights[first] == 0:
            first += 1
        if first + whole >= end:
            rho[cell] = distances.weights[end - 1] if first < end else 0
        else:
            below = distances.weights[first + whole - 1] if whole else 0
            rho[cell] = below + part * (distances.weights[first + whole] - below)


@kernel
def _calibrate_rows(
    distances: Graph, rho: Floats, target: float, start: int, stop: int, excess: Floats, weights: Floats
) -> None:
    """Solve sixteen rows at a time, one per lane."""
    for block in range(start, stop, LANES):
        n_rows, width = min(LANES, stop - block), np.int64(0)
        for cell in range(block, block + n_rows):
            width = max(width, distances.indptr[cell + 1] - distances.indptr[cell])
        for column in range(width):
            simd.store(excess, (column, 0), simd.splat(1e30))
        for lane in range(n_rows):
            first, end = distances.indptr[block + lane], distances.indptr[block + lane + 1]
            total = 1e-100
            for at in range(first, end):
                total += distances.weights[at]
            per_mean = (end - first + 1) / total  # the cell itself counts, at distance 0
            for at in range(first, end):
                excess[at - first, lane] = max(distances.weights[at] - rho[block + lane], 0) * per_mean
        _solve(excess, width, target)
        for lane in range(n_rows):
            first, end = distances.indptr[block + lane], distances.indptr[block + lane + 1]
            for at in range(first, end):
                weights[at] = excess[at - first, lane]


@inline
def _solve(excess: Floats, width: Scalar, target: float) -> None:
    """Replace each d - rho by its weight. The sum is convex in 1 / sigma, so Newton's steps never overshoot."""
    rate = simd.splat(1e-20)
    for _ in range(MAX_NEWTON_STEPS):
        surplus, slope = simd.splat(-target), simd.splat(1e-30)
        for column in range(width):
            values = simd.load(excess, (column, 0))
            weight = approx.exp(values * rate * -1.0)
            surplus, slope = surplus + weight, simd.fma(values, weight, slope)
        better = simd.minimum(rate + surplus / slope, 1 / MIN_SIGMA_SHARE)
        better = simd.where(surplus > SUM_TOLERANCE * target, better, rate)
        if not simd.bitmask(better > rate):
            break
        rate = better
    for column in range(width):
        simd.store(excess, (column, 0), approx.exp(simd.load(excess, (column, 0)) * rate * -1.0))
