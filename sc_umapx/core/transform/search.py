"""Find new cells' neighbors in the reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from ..arrays import Array, Graph, Neighbors, offsets
from ..backend.workers import Workers
from ..neighbors import top_k as rows
from ..neighbors.ivf.index import InvertedFile
from ..neighbors.search import Matrix, Metric, dense_if_cheap
from .residuals import N_AROUND, Residuals, measure

# The same cells in each of the views that are searched.
type Views = Sequence[Matrix]


class Search(Protocol):
    """A reference that is ready for queries."""

    def nearest(self, views: Views, workers: Workers) -> Neighbors:
        """Return each row's nearest reference cells."""

    def assess(self, views: Views, found: Neighbors) -> tuple[Residuals, Neighbors]:
        """Return how badly each row fits among its first N_AROUND, and all ranked so that hubs gain nothing."""


def search_of(matrix: Matrix, metric: Metric, k: int, n_sure: int, workers: Workers) -> Search:
    """Prepare to find `k` rows of one view, of which the first `n_sure` matter most."""
    matrix = dense_if_cheap(matrix)
    if metric.is_tuned and not sparse.issparse(matrix):
        return Indexed(InvertedFile.build(matrix, metric.name, k, workers, n_sure=n_sure))
    return BruteForce(matrix.astype(np.float64), metric, k)


def dense(matrix: Matrix) -> Array:
    """Return a matrix as an array."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@dataclass(frozen=True)
class Indexed:
    """One view under a metric of our own index."""

    index: InvertedFile

    def nearest(self, views: Views, workers: Workers) -> Neighbors:
        """Return each row's nearest reference cells."""
        return self.index.query(dense(views[0]), workers)

    def assess(self, views: Views, found: Neighbors) -> tuple[Residuals, Neighbors]:
        """Return each row's misfit, and its neighbors as seen from beyond it."""
        frame = self.index.frame
        queries = frame.apply(dense(views[0]), Workers())
        misfit, ranked = measure(queries, self.index.points, found.indices, frame.n_features)
        return misfit, Neighbors(ranked.indices, frame.distances(ranked.distances))


@dataclass(frozen=True)
class BruteForce:
    """One view under any other metric, or too wide to hold densely. NN-descent's queries affect each other."""

    matrix: Matrix
    metric: Metric
    k: int

    def nearest(self, views: Views, workers: Workers) -> Neighbors:
        """Return each row's nearest reference cells."""
        step = max(1, rows.BLOCK_VALUES // self.matrix.shape[0])
        parts = workers.map(
            lambda i: self._nearest(views[0][i * step : (i + 1) * step]), -(-views[0].shape[0] // step)
        )
        return Neighbors(np.concatenate([p.indices for p in parts]), np.concatenate([p.distances for p in parts]))

    def _nearest(self, queries: Matrix) -> Neighbors:
        from scipy.spatial.distance import cdist
        from sklearn.metrics import pairwise_distances

        function = self.metric.function if callable(self.metric.function) else self.metric.name
        if sparse.issparse(self.matrix):
            queries = sparse.csr_matrix(queries, dtype=np.float64)
            distances = pairwise_distances(queries, self.matrix, function, **self.metric.options)
        else:  # unlike sklearn, scipy never calls BLAS, whose rounding depends on the other rows
            function = "cityblock" if function == "manhattan" else function
            distances = cdist(dense(queries), self.matrix, function, **self.metric.options)
        is_near = distances <= np.partition(distances, self.k - 1, axis=1)[:, [self.k - 1]]
        # Shifted, so that no reference cell is taken for the query with the same row number.
        shift = len(distances)
        near = Graph(
            offsets(is_near.sum(axis=1)), np.nonzero(is_near)[1].astype(np.int32) + shift, distances[is_near]
        )
        found = rows.from_graph(near, self.k)
        return Neighbors(np.maximum(found.indices - shift, -1), found.distances)

    def assess(self, views: Views, found: Neighbors) -> tuple[Residuals, Neighbors]:
        """Take the mean distance and keep the ranks, since an offset means nothing under such a metric."""
        mean = found.distances[:, :N_AROUND].mean(axis=1, keepdims=True)
        return Residuals.padded(mean, np.ones_like(mean)), found
