"""Scores of the arrangement as a whole, from random pairs and triplets of cells."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..arrays import Array, Floats
from ..backend.workers import Workers
from ..neighbors.distances import Distances
from .estimate import UNDEFINED, Estimate, correlation, mean, random_others

# This many triplets give standard errors near 0.001.
N_TRIPLETS = 100_000


@dataclass(frozen=True)
class Triplets:
    """The distances from random cells to two others each: a row for the first, and one for the second."""

    true: Floats
    shown: Floats

    @classmethod
    def sample(
        cls, data: Distances, embedding: Distances, seed: int, workers: Workers, size: int = N_TRIPLETS
    ) -> Self:
        """Measure the same triplets in the data and in the embedding."""
        rng = np.random.default_rng(seed)
        anchors = np.tile(rng.integers(data.n_cells, size=size, dtype=np.int32), 2)
        others = random_others(anchors, data.n_cells, rng)

        def measured(side: Distances) -> Floats:
            parts = workers.ranges(lambda i, j: side.pairs(anchors[i:j], others[i:j]), len(anchors), 4096)
            return np.concatenate(parts).reshape(2, size)

        return cls(measured(data), measured(embedding))

    def accuracy(self) -> Estimate:
        """Return the share of triplets whose order the embedding keeps, leaving out ties in the data."""
        true, shown = (np.sign(first - second) for first, second in (self.true, self.shown))
        return mean((1 + true * shown)[true != 0] / 2)

    def distance_correlation(self) -> Estimate:
        """Return Pearson's r of the distances."""
        return correlation(self.true[0], self.shown[0])

    def rank_correlation(self) -> Estimate:
        """Return Spearman's rho of the distances."""
        return correlation(_ranks(self.true[0]), _ranks(self.shown[0]))


def _ranks(values: Array) -> Array:
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[which]


def procrustes_correlation(left: Array, right: Array) -> float:
    """Return how alike two sets of points are, from 0 to 1, after the best similarity transform."""
    left, right = (points - points.mean(axis=0, dtype=np.float64) for points in (left, right))
    scale = np.linalg.norm(left) * np.linalg.norm(right)
    return min(1.0, float(np.linalg.norm(left.T @ right, "nuc") / scale)) if scale else UNDEFINED
