"""How unlike the reference a cell is, as a rank among the reference's own cells.

A cell's offset from the mean of its neighbors is mostly noise. It is therefore measured against
the covariance of the reference's own offsets (Mahalanobis), where a step in a direction that the
reference never takes counts for most.

Noise also spreads over all features, while cell types differ in a few. So the length is multiplied by
the concentration of the squared differences to the neighbors in a few features of usually low variance.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..arrays import Array, Floats
from ..backend import simd
from ..backend.jit import kernel
from ..backend.simd import LANES
from ..linalg import covariance, matmul, pad_columns, whitening
from .residuals import Residuals

# Wider data has too few cells per feature to estimate a covariance from.
MAX_WHITENED = 256
MIN_NORMAL = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Novelty:
    """The distribution of the reference's own residuals."""

    whitening: Array | None
    precision: Floats  # the mean variance of the offsets over each feature's
    scores: Array  # ascending

    @classmethod
    def calibrated(cls, own: Residuals) -> Self:
        """Learn from reference cells, each measured against its nearest others."""
        n_cells, n_features = len(own.offsets), own.n_features
        white, precision = None, np.ones(n_features)
        if n_features <= MAX_WHITENED and (top := np.abs(own.offsets).max()):
            spread = covariance(own.offsets[:, :n_features] / top)
            white = pad_columns(whitening(spread) / top)
            precision = spread.diagonal().mean() / spread.diagonal()
        novelty = cls(white, pad_columns(precision), np.empty(0))
        squared, concentration = novelty._factors(own)
        if white is not None:
            # Leave each cell out of the covariance (Sherman-Morrison), since a new cell is not in it either.
            squared /= np.maximum(1 - squared / n_cells, 1 / n_cells)
        return replace(novelty, scores=np.sort(squared * concentration))

    def against(self, others: Residuals) -> Self:
        """Return the same measure, ranked among other cells."""
        return replace(self, scores=np.sort(self._scores(others)))

    def _scores(self, residuals: Residuals) -> Array:
        return self._factors(residuals).prod(axis=0)

    def whitened(self, residuals: Residuals) -> Floats:
        """Return the offsets in units of the reference's own."""
        return residuals.offsets if self.whitening is None else matmul(residuals.offsets, self.whitening)

    def _factors(self, residuals: Residuals) -> Array:
        """Return each offset's squared length, and the concentration of its squared differences."""
        whitened = self.whitened(residuals)
        factors = np.empty((2, len(whitened)))
        _sum_squares(whitened, residuals.squares, self.precision, factors)
        return factors

    def rank(self, residuals: Residuals) -> Floats:
        """Return the share of reference cells that fit better. Beyond the worst of them it nears 1."""
        scores = self._scores(residuals)
        worst = self.scores[-1]
        beyond = 1 - np.divide(worst, scores, out=np.ones_like(scores), where=scores > worst)
        return ((np.searchsorted(self.scores, scores) + beyond) / (len(self.scores) + 1)).astype(np.float32)


@kernel
def _sum_squares(whitened: Floats, squares: Floats, precision: Floats, factors: Array) -> None:
    for row in range(len(squares)):
        length = whole = concentration = simd.splat(0.0)
        for column in range(0, squares.shape[1], LANES):
            values = simd.load(whitened, (row, column))
            length, whole = simd.fma(values, values, length), whole + simd.load(squares, (row, column))
        total = max(simd.total(whole), MIN_NORMAL)
        for column in range(0, squares.shape[1], LANES):
            shares = simd.load(squares, (row, column)) / total * simd.load(precision, column)
            concentration = simd.fma(shares, shares, concentration)
        factors[0, row], factors[1, row] = simd.total(length), simd.total(concentration)
