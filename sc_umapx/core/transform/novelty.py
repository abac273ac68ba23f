"""How unlike the reference a cell is, as a rank among the reference's own cells.

A cell's offset from the mean of its neighbors is mostly noise. It is therefore measured against
the covariance of the reference's own offsets (Mahalanobis), where a step in a direction that the
reference never takes counts for most.

Noise also spreads over all features, while cell types differ in a few. So the length is weighed by
how much of the way to the neighbors lies along a few features that are usually quiet.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..arrays import Array, Floats
from ..backend import simd
from ..backend.jit import kernel
from ..backend.simd import LANES
from ..linalg import matmul, pad_columns
from .residuals import Residuals

# The share of the mean variance that is added to each, so that a constant feature cannot decide alone.
RIDGE = 0.01
# Wider data has too few cells per feature to estimate a covariance from.
MAX_WHITENED = 256
TINY = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Novelty:
    """What the reference's own cells' misfits look like."""

    whitening: Array | None
    quietness: Floats  # the mean variance of the offsets over each feature's
    scores: Array  # ascending

    @classmethod
    def calibrated(cls, own: Residuals) -> Self:
        """Learn from reference cells, each measured against its nearest others."""
        n_cells, n_features = len(own.offsets), own.n_features
        whitening, quietness = None, np.ones(n_features)
        if n_features <= MAX_WHITENED and (top := np.abs(own.offsets).max()):
            covariance = _covariance(own.offsets[:, :n_features] / top)
            whitening = pad_columns(_whitening(covariance) / top)
            quietness = covariance.diagonal().mean() / covariance.diagonal()
        novelty = cls(whitening, pad_columns(quietness), np.empty(0))
        squared, focus = novelty._factors(own)
        if whitening is not None:
            # A cell took part in the covariance and a new one has not; this takes it out (Sherman-Morrison).
            squared /= np.maximum(1 - squared / n_cells, 1 / n_cells)
        return replace(novelty, scores=np.sort(squared * focus))

    def against(self, others: Residuals) -> Self:
        """Return the same measure, ranked among other cells."""
        return replace(self, scores=np.sort(self._scores(others)))

    def _scores(self, misfit: Residuals) -> Array:
        return self._factors(misfit).prod(axis=0)

    def _factors(self, misfit: Residuals) -> Array:
        """Return each offset's squared length, and how few features its way takes."""
        whitened = misfit.offsets if self.whitening is None else matmul(misfit.offsets, self.whitening)
        factors = np.empty((2, len(whitened)))
        _sum_squares(whitened, misfit.ways, self.quietness, factors)
        return factors

    def rank(self, misfit: Residuals) -> Floats:
        """Return the share of reference cells that fit better. Beyond the worst of them it nears 1."""
        scores = self._scores(misfit)
        worst = self.scores[-1]
        beyond = 1 - np.divide(worst, scores, out=np.ones_like(scores), where=scores > worst)
        return ((np.searchsorted(self.scores, scores) + beyond) / (len(self.scores) + 1)).astype(np.float32)


@kernel
def _sum_squares(whitened: Floats, ways: Floats, quietness: Floats, factors: Array) -> None:
    for row in range(len(ways)):
        length = whole = focus = simd.splat(0.0)
        for column in range(0, ways.shape[1], LANES):
            values = simd.load(whitened, (row, column))
            length, whole = simd.fma(values, values, length), whole + simd.load(ways, (row, column))
        total = max(simd.total(whole), TINY)
        for column in range(0, ways.shape[1], LANES):
            shares = simd.load(ways, (row, column)) / total * simd.load(quietness, column)
            focus = simd.fma(shares, shares, focus)
        factors[0, row], factors[1, row] = simd.total(length), simd.total(focus)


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
