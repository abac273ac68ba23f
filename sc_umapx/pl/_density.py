"""The density of cells on a map."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..core.arrays import Array

# The bins along the map's longer side, and the standard deviation of the smoothing as a share of that side.
N_BINS, BANDWIDTH = 256, 0.015


@dataclass(frozen=True)
class Grid:
    """Square bins over a map."""

    corner: Array
    step: float
    n_bins: int

    @classmethod
    def around(cls, positions: Array, n_bins: int = N_BINS) -> Self:
        """Return the smallest grid that holds all cells."""
        low, high = bounds(positions)
        return cls(low, float((high - low).max() or 1) / n_bins, n_bins)

    def bins(self, positions: Array) -> Array:
        """Return the number of each cell's bin."""
        places = ((positions - self.corner) / self.step).astype(np.int32).clip(0, self.n_bins - 1)
        return places[:, 0] * self.n_bins + places[:, 1]

    def counts(self, bins: Array) -> Array:
        """Return the number of cells in each bin."""
        return np.bincount(bins, minlength=self.n_bins**2).reshape(self.n_bins, -1).astype(np.float64)

    def density(self, bins: Array) -> Array:
        """Return for each bin the smoothed percentage of the cells per unit of area; NaN if there are none."""
        from scipy.ndimage import gaussian_filter

        smooth = gaussian_filter(self.counts(bins), BANDWIDTH * self.n_bins, mode="constant")
        return smooth.ravel() * (100 / len(bins) / self.step**2 if len(bins) else np.nan)


def bounds(positions: Array) -> Array:
    """Return the lowest and the highest coordinates. By column, which is ten times faster than along an axis."""
    return np.array([(column.min(), column.max()) for column in positions.T], np.float64).T


def placed(positions: Array) -> Array:
    """Tell which cells have a place on the map."""
    return np.logical_and.reduce([np.isfinite(column) for column in positions.T])
