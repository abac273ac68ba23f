"""How unlike the reference a cell is, as a rank among the reference's own cells.

A cell's offset from the mean of its neighbours is mostly noise. It is therefore measured against
the covariance of the reference's own offsets (Mahalanobis), where a step in a direction that the
reference never takes counts for most.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from .. import simd
from ..arrays import Array, Floats, Ints
from ..jit import kernel
from ..linalg import matmul, prefetch_row
from ..simd import LANES

# The share of the mean variance that is added to each, so that a constant feature cannot decide alone.
RIDGE = 0.01
# Wider data has too few cells per feature to estimate a covariance from.
MAX_WHITENED = 256
# Among identical cells the spread is zero. It is raised by this share of the usual one.
SPREAD_FLOOR = 0.05


class Misfit(NamedTuple):
    """Each cell's offset from its neighbours' mean, and their root mean square distance from it."""

    offsets: Floats
    spread: Floats

    @classmethod
    def of(cls, queries: Floats, points: Floats, neighbours: Ints, n_features: int) -> "Misfit":
        """Measure rows of whole vectors against their neighbours among `points`."""
        offsets, spread = np.empty_like(queries), np.empty(len(queries), np.float32)
        _measure(queries, points, neighbours, offsets, spread)
        return cls(offsets[:, :n_features], spread)


@kernel
def _measure(queries: Floats, points: Floats, neighbours: Ints, offsets: Floats, spread: Floats) -> None:
    k = neighbours.shape[1]
    for row in range(len(queries)):
        for cell in neighbours[min(row + 2, len(queries) - 1)]:
            prefetch_row(points, cell)
        scatter = simd.splat(0.0)
        for column in range(0, points.shape[1], LANES):
            origin, sums = simd.load(points, (neighbours[row, 0], column)), simd.splat(0.0)
            for at in range(k):
                sums += simd.load(points, (neighbours[row, at], column)) - origin
            mean = origin + sums / k
            for at in range(k):
                apart = simd.load(points, (neighbours[row, at], column)) - mean
                scatter = simd.fma(apart, apart, scatter)
            simd.store(offsets, (row, column), simd.load(queries, (row, column)) - mean)
        spread[row] = np.sqrt(simd.total(scatter) / k)


@dataclass(frozen=True)
class Novelty:
    """What the reference's own cells' misfits look like."""

    whitening: Array | None
    floor: float
    scores: Array  # ascending

    @classmethod
    def calibrated(cls, own: Misfit) -> Self:
        """Learn from reference cells, each measured against its nearest others."""
        n_cells, n_features = own.offsets.shape
        whitening = _whitening(own.offsets) if n_features <= MAX_WHITENED and own.offsets.any() else None
        floor = SPREAD_FLOOR * float(own.spread.astype(np.float64).mean()) or 1.0
        squared = _squared_lengths(own.offsets, whitening)
        if whitening is not None:
            # A cell took part in the covariance and a new one has not; this takes it out (Sherman-Morrison).
            squared /= np.maximum(1 - squared / n_cells, 1 / n_cells)
        return cls(whitening, floor, np.sort(squared / (own.spread + floor)))

    def against(self, others: Misfit) -> Self:
        """Return the same measure, ranked among other cells."""
        return replace(self, scores=np.sort(self._scores(others)))

    def _scores(self, misfit: Misfit) -> Array:
        # Offsets grow where cells are sparse. Dividing their square by the spread forgives half of
        # that; forgiving all would excuse any cell whose neighbours are outliers themselves.
        return _squared_lengths(misfit.offsets, self.whitening) / (misfit.spread + self.floor)

    def rank(self, misfit: Misfit) -> Floats:
        """Return the share of reference cells that fit better. Beyond the worst of them it nears 1."""
        scores = self._scores(misfit)
        worst = self.scores[-1]
        beyond = 1 - np.divide(worst, scores, out=np.ones_like(scores), where=scores > worst)
        return ((np.searchsorted(self.scores, scores) + beyond) / (len(self.scores) + 1)).astype(np.float32)


def _squared_lengths(offsets: Floats, whitening: Array | None) -> Array:
    return np.square(offsets if whitening is None else matmul(offsets, whitening), dtype=np.float64).sum(axis=1)


def _whitening(offsets: Floats) -> Array:
    """Return W such that `offsets @ W` has unit covariance, by symmetric Gaussian elimination."""
    (n_cells, n_features), top = offsets.shape, np.abs(offsets).max()
    covariance = matmul(offsets.T / top, offsets / top).astype(np.float64) / n_cells
    ridge = max(RIDGE, n_features / n_cells) * covariance.trace() / n_features
    rows = np.hstack([covariance + ridge * np.eye(n_features), np.eye(n_features)])
    for i, row in enumerate(rows):
        row /= np.sqrt(row[i])
        rows[i + 1 :] -= row[i + 1 : n_features, None] * row
    return rows[:, n_features:].T / top
