"""Distances and neighbors in a finished embedding, whatever its space. No layout depends on these."""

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

    def nearest(self, points: Array, queries: Array, k: int, n_threads: int = 1) -> tuple[Array, Array]:
        """Return the distances and rows of each query's `k` nearest points, nearest first."""
        from scipy.spatial import KDTree

        points, queries = np.asarray(points, np.float64), np.asarray(queries, np.float64)
        # A tiny negative angle wraps to TURN itself, which the tree refuses; hence twice.
        tree = KDTree(points % TURN % TURN, boxsize=TURN) if self.name == "torus" else KDTree(points)
        distances, rows = tree.query(queries, range(1, k + 1), workers=n_threads)
        if self.name != "poincare":
            return distances, rows
        # A hyperbolic ball is a Euclidean one about another centre. Search one that is known to hold k.
        reach = np.tanh(self.distances(queries[:, None], points[rows]).max(axis=1) / 2)
        squared = _squared_norms(queries)
        shrink = 1 / (1 - reach**2 * squared)
        centres, radii = queries * ((1 - reach**2) * shrink)[:, None], reach * (1 - squared) * shrink
        pending, width = np.arange(len(queries)), k
        while len(pending):
            width = min(2 * width, len(points))
            spans, found = tree.query(centres[pending], range(1, width + 1), workers=n_threads)
            measured = self.distances(queries[pending, None], points[found])
            best = np.argsort(measured, axis=1, kind="stable")[:, :k]
            distances[pending], rows[pending] = (np.take_along_axis(x, best, 1) for x in (measured, found))
            pending = pending[(spans[:, -1] < radii[pending]) & (width < len(points))]
        return distances, rows


def _squared_norms(points: Array) -> Array:
    return np.einsum("...i,...i->...", points, points)
