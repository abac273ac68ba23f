"""Find new cells' neighbors in the reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from ..arrays import Floats, Matrix, Neighbors, dense
from ..backend.workers import Workers
from ..neighbors import top_k
from ..neighbors.ivf.index import InvertedFile
from ..neighbors.metric import Metric
from ..neighbors.search import dense_if_cheap
from .residuals import N_AROUND, Residuals, measure

# The same cells in each of the views that are searched.
type Matrices = Sequence[Matrix]


class Search(Protocol):
    """A reference that is ready for queries."""

    def nearest(self, matrices: Matrices, workers: Workers) -> Neighbors:
        """Return each row's nearest reference cells."""

    def assess(self, matrices: Matrices, found: Neighbors) -> tuple[Residuals, Neighbors]:
        """Return how badly each row fits among its first N_AROUND, and all ranked so that hubs gain nothing."""

    def points(self, matrices: Matrices) -> Floats:
        """Return the rows in the coordinates of their residuals."""


def search_of(matrix: Matrix, metric: Metric, k: int, n_sure: int, workers: Workers) -> Search:
    """Prepare to find `k` rows of one view, of which the first `n_sure` matter most."""
    matrix = dense_if_cheap(matrix)
    if metric.is_tuned and not sparse.issparse(matrix):
        return Indexed(InvertedFile.build(matrix, metric.name, k, workers, n_sure=n_sure))
    return BruteForce(matrix.astype(np.float64), metric, k)


@dataclass(frozen=True)
class Indexed:
    """One view under a metric of our own index."""

    index: InvertedFile

    def nearest(self, matrices: Matrices, workers: Workers) -> Neighbors:
        """Return each row's nearest reference cells."""
        return self.index.query(dense(matrices[0]), workers)

    def assess(self, matrices: Matrices, found: Neighbors) -> tuple[Residuals, Neighbors]:
        """Return each row's residuals, and its neighbors re-ranked."""
        frame = self.index.frame
        residuals, ranked = measure(self.points(matrices), self.index.points, found.indices, frame.n_features)
        return residuals, Neighbors(ranked.indices, frame.distances(ranked.distances))

    def points(self, matrices: Matrices) -> Floats:
        """Return the rows in the index's frame."""
        return self.index.frame.apply(dense(matrices[0]), Workers())


@dataclass(frozen=True)
class BruteForce:
    """One view under any other metric, or too wide to hold densely. NN-descent's queries affect each other."""

    matrix: Matrix
    metric: Metric
    k: int

    def nearest(self, matrices: Matrices, workers: Workers) -> Neighbors:
        """Return each row's nearest reference cells."""
        queries, shape = matrices[0], (matrices[0].shape[0], self.matrix.shape[0])
        return top_k.from_blocks(
            lambda at: self.metric.pairwise(queries[at], self.matrix), shape, self.k, workers, are_new=True
        )

    def assess(self, matrices: Matrices, found: Neighbors) -> tuple[Residuals, Neighbors]:
        """Take the mean distance and keep the ranks, since an offset means nothing under such a metric."""
        mean = found.distances[:, :N_AROUND].mean(axis=1, keepdims=True)
        return Residuals.padded(mean, np.ones_like(mean)), found

    def points(self, matrices: Matrices) -> Floats:
        """Refuse, since the residuals have no coordinates."""
        raise NotImplementedError
