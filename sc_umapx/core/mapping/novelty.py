"""How unlike the reference a cell is, as a rank among the reference's own cells.

A cell's offset from the mean of its neighbours is mostly noise. It is therefore measured against
the covariance of the reference's own offsets (Mahalanobis), where a step in a direction that the
reference never takes counts for most.

Noise also spreads over all features, while cell types differ in a few. So the length is weighed by
how much of the way to the neighbours lies along a few features that are usually quiet.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from .. import simd
from ..arrays import Array, Floats, Ints
from ..jit import kernel
from ..linalg import matmul, prefetch_row
from ..simd import LANES

# A cell is judged against so many, and its voters are chosen among them. With fewer, a dozen
# stragglers of a type hide that the reference lacks it; more slow the search.
N_AROUND = 23
# The share of the mean variance that is added to each, so that a constant feature cannot decide alone.
RIDGE = 0.01
# Wider data has too few cells per feature to estimate a covariance from.
MAX_WHITENED = 256


class Misfit(NamedTuple):
    """By feature, each cell's offset from its neighbours' mean, and its mean squared way to them."""

    offsets: Floats
    ways: Floats

    @classmethod
    def of(cls, queries: Floats, points: Floats, neighbours: Ints, n_features: int) -> "Misfit":
        """Measure rows of whole vectors against their first N_AROUND neighbours among `points`."""
        offsets, ways = np.empty_like(queries), np.empty_like(queries)
        _measure(queries, points, np.ascontiguousarray(neighbours[:, :N_AROUND]), offsets, ways)
        return cls(offsets[:, :n_features], ways[:, :n_features])


@kernel
def _measure(queries: Floats, points: Floats, neighbours: Ints, offsets: Floats, ways: Floats) -> None:
    share = 1 / neighbours.shape[1]
    for row in range(len(queries)):
        for cell in neighbours[min(row + 2, len(queries) - 1)]:
            prefetch_row(points, cell)
        for column in range(0, points.shape[1], LANES):
            here = simd.load(queries, (row, column))
            offset = squared = simd.splat(0.0)
            for cell in neighbours[row]:
                way = here - simd.load(points, (cell, column))
                offset, squared = simd.fma(way, share, offset), simd.fma(way * share, way, squared)
            simd.store(offsets, (row, column), offset)
            simd.store(ways, (row, column), squared)


@dataclass(frozen=True)
class Novelty:
    """What the reference's own cells' misfits look like."""

    whitening: Array | None
    quietness: Floats  # the mean variance of the offsets over each feature's
    scores: Array  # ascending

    @classmethod
    def calibrated(cls, own: Misfit) -> Self:
        """Learn from reference cells, each measured against its nearest others."""
        n_cells, n_features = own.offsets.shape
        whitening, quietness = None, np.ones(n_features, np.float32)
        if n_features <= MAX_WHITENED and (top := np.abs(own.offsets).max()):
            covariance = _covariance(own.offsets / top)
            whitening = _whitening(covariance) / top
            quietness[:] = covariance.diagonal().mean() / covariance.diagonal()
        squared = _squared_lengths(own.offsets, whitening)
        if whitening is not None:
            # A cell took part in the covariance and a new one has not; this takes it out (Sherman-Morrison).
            squared /= np.maximum(1 - squared / n_cells, 1 / n_cells)
        return cls(whitening, quietness, np.sort(squared * _focus(own.ways, quietness)))

    def against(self, others: Misfit) -> Self:
        """Return the same measure, ranked among other cells."""
        return replace(self, scores=np.sort(self._scores(others)))

    def _scores(self, misfit: Misfit) -> Array:
        return _squared_lengths(misfit.offsets, self.whitening) * _focus(misfit.ways, self.quietness)

    def rank(self, misfit: Misfit) -> Floats:
        """Return the share of reference cells that fit better. Beyond the worst of them it nears 1."""
        scores = self._scores(misfit)
        worst = self.scores[-1]
        beyond = 1 - np.divide(worst, scores, out=np.ones_like(scores), where=scores > worst)
        return ((np.searchsorted(self.scores, scores) + beyond) / (len(self.scores) + 1)).astype(np.float32)


def _squared_lengths(offsets: Floats, whitening: Array | None) -> Array:
    whitened = offsets if whitening is None else matmul(offsets, whitening)
    return _sum_rows(whitened, np.ones(offsets.shape[1], np.float32))[1]


def _focus(ways: Floats, quietness: Floats) -> Array:
    """Return the sum of the squares of each feature's share of the way, with quiet features raised."""
    whole, squares = _sum_rows(ways, quietness)
    return squares / np.where(whole > 0, whole * whole, 1)


def _sum_rows(values: Floats, weights: Floats) -> Array:
    """Return each row's sum, and the sum of the squares of its weighted values, beyond the range of float32."""
    sums = np.zeros((2, len(values)))
    _add_columns(np.ascontiguousarray(values.T), weights, sums)
    return sums


@kernel
def _add_columns(columns: Floats, weights: Floats, sums: Array) -> None:
    for column in range(len(columns)):
        for row in range(columns.shape[1]):
            value = np.float64(columns[column, row])
            sums[0, row] += value
            sums[1, row] += (value * weights[column]) ** 2


def _covariance(offsets: Floats) -> Array:
    n_cells, n_features = offsets.shape
    covariance = matmul(offsets.T, offsets).astype(np.float64) / n_cells
    return covariance + max(RIDGE, n_features / n_cells) * covariance.diagonal().mean() * np.eye(n_features)


def _whitening(covariance: Array) -> Array:
    """Return W such that W.T @ covariance @ W is the identity, by symmetric Gaussian elimination."""
    n_features = len(covariance)
    rows = np.hstack([covariance, np.eye(n_features)])
    for i, row in enumerate(rows):
        row /= np.sqrt(row[i])
        rows[i + 1 :] -= row[i + 1 : n_features, None] * row
    return rows[:, n_features:].T
