"""Scores of neighborhoods: a sampled cell's neighbors in the data against those in the embedding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Array, Ints
from ..backend.workers import Workers
from ..neighbors.distances import Distances
from .estimate import UNDEFINED, Estimate, correlation, mean
from .ranks import Ranks, rank_cells


@dataclass
class Neighborhoods:
    """The `k` nearest of each query cell in the data and in the embedding, each found when first needed."""

    data: Distances
    embedding: Distances
    queries: Ints
    k: int
    workers: Workers

    @cached_property
    def _in_embedding(self) -> Ranks:
        return rank_cells(self.embedding, self.queries, self.workers, k=self.k)

    @cached_property
    def _in_data(self) -> Ranks:
        return rank_cells(self.data, self.queries, self.workers, k=self.k, targets=self._in_embedding.nearest)

    @property
    def _sampled_share(self) -> float:
        return len(self.queries) / self.data.n_cells

    def _rank_score(self, n_nearer: Ints) -> Estimate:
        """Venna and Kaski's score: 1 minus the ranks' excess over k, as a share of the worst possible."""
        excess = np.maximum(n_nearer + 1 - self.k, 0).sum(axis=1)
        return mean(1 - 2 * excess / (self.k * (2 * self.data.n_cells - 3 * self.k - 1)), self._sampled_share)

    def trustworthiness(self) -> Estimate:
        """Score the ranks, in the data, of the neighbors in the embedding."""
        return self._rank_score(self._in_data.n_nearer)

    def continuity(self) -> Estimate:
        """Score the ranks, in the embedding, of the neighbors in the data."""
        ranks = rank_cells(self.embedding, self.queries, self.workers, targets=self._in_data.nearest)
        return self._rank_score(ranks.n_nearer)

    def recall(self) -> Estimate:
        """Return the share of the neighbors in the embedding that are neighbors in the data, or tie with one."""
        return mean((self._in_data.n_nearer < self.k).mean(axis=1), self._sampled_share)

    def density_correlation(self) -> Estimate:
        """Correlate the log of the mean squared distance to the neighbors. Duplicates at 0 are left out."""
        sides = self._in_data, self._in_embedding
        spreads = np.stack([(side.distances.astype(np.float64) ** 2).mean(axis=1) for side in sides])
        true, shown = np.log(spreads[:, (spreads > 0).all(axis=0)])
        return correlation(true, shown, self._sampled_share)

    def _share_alike(self, labels: Ints) -> Array:
        """Return the share of each query's labelled neighbors that have its label. -1 is no label."""
        own, others = labels[self.queries, None], labels[self._in_embedding.nearest]
        known = (own >= 0) & (others >= 0)
        with np.errstate(invalid="ignore"):
            return ((own == others) & known).sum(axis=1) / known.sum(axis=1)

    def purity(self, labels: Ints) -> Estimate:
        """Return the share of neighbors in the embedding that have the cell's label."""
        return mean(self._share_alike(labels), self._sampled_share)

    def mixing(self, labels: Ints) -> Estimate:
        """Return the share of neighbors from other batches, over what shuffled batches would give."""
        sizes = np.bincount(labels[labels >= 0]).astype(np.float64)
        if not (n_unlike := (sizes * (sizes.sum() - sizes)).sum()):
            return UNDEFINED
        by_chance = n_unlike / (sizes.sum() * (sizes.sum() - 1))
        return mean((1 - self._share_alike(labels)) / by_chance, self._sampled_share)
