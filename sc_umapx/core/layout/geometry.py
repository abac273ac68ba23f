"""Distances in a finished embedding, whatever its space. No layout depends on these."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..arrays import Array

type OutputMetric = Literal["euclidean", "sphere", "torus", "poincare"]
TURN = 2 * np.pi


@dataclass(frozen=True)
class Geometry:
    """The space of stored coordinates: plain ones, unit vectors, angles, or points of the unit disk.

    `scale` times a distance is the d of UMAP's similarity 1 / (1 + a d^2b).
    """

    name: OutputMetric = "euclidean"
    scale: float = 1.0

    @property
    def is_euclidean(self) -> bool:
        """Whether plain distances between coordinates are right. The sphere's distance is the chord."""
        return self.name in {"euclidean", "sphere"}

    def distances(self, left: Array, right: Array) -> Array:
        """Return distances between points, which lie along the last axis. The other axes broadcast."""
        left, right = np.asarray(left, np.float64), np.asarray(right, np.float64)
        apart = left - right
        if self.name == "torus":
            apart -= TURN * np.rint(apart / TURN)
        squared = _squared_norms(apart)
        if self.name == "poincare":
            return 2 * np.arcsinh(np.sqrt(squared / ((1 - _squared_norms(left)) * (1 - _squared_norms(right)))))
        return np.sqrt(squared)


def _squared_norms(points: Array) -> Array:
    return np.einsum("...i,...i->...", points, points)
