"""Scores of neighborhoods: who is near each sampled cell in the data, and who in the embedding."""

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
    """The `k` nearest of each probe on both sides. Each pass over the cells is made when first needed."""

    data: Distances
    embedding: Distances
    probes: Ints
    k: int
    workers: Workers

    @cached_property
    def _shown(self) -> Ranks:
        return rank_cells(self.embedding, self.probes, self.workers, k=self.k)

    @cached_property
    def _true(self) -> Ranks:
        return rank_cells(self.data, self.probes, self.workers, k=self.k, targets=self._shown.nearest)

    @property
    def _share(self) -> float:
        return len(self.probes) / self.data.n_cells

    def _rank_score(self, n_nearer: Ints) -> Estimate:
        """Venna and Kaski's score: 1 minus the ranks' excess over k, as a share of the worst possible."""
        excess = np.maximum(n_nearer + 1 - self.k, 0).sum(axis=1)
        return mean(1 - 2 * excess / (self.k * (2 * self.data.n_cells - 3 * self.k - 1)), self._share)

    def trustworthiness(self) -> Estimate:
        """Score the ranks, in the data, of the neighbors in the embedding."""
        return self._rank_score(self._true.n_nearer)

    def continuity(self) -> Estimate:
        """Score the ranks, in the embedding, of the neighbors in the data."""
        return self._rank_score(
            rank_cells(self.embedding, self.probes, self.workers, targets=self._true.nearest).n_nearer
        )

    def recall(self) -> Estimate:
        """Return the share of the neighbors in the embedding that are neighbors in the data, or tie with one."""
        return mean((self._true.n_nearer < self.k).mean(axis=1), self._share)

    def density_correlation(self) -> Estimate:
        """Correlate the log of the mean squared distance to the neighbors. Cells among twins have none."""
        spreads = np.stack(
            [(side.distances.astype(np.float64) ** 2).mean(axis=1) for side in (self._true, self._shown)]
        )
        true, shown = np.log(spreads[:, (spreads > 0).all(axis=0)])
        return correlation(true, shown, self._share)

    def _share_alike(self, codes: Ints) -> Array:
        """Return the share of each probe's labelled neighbors that have its label. -1 is no label."""
        own, others = codes[self.probes, None], codes[self._shown.nearest]
        known = (own >= 0) & (others >= 0)
        with np.errstate(invalid="ignore"):
            return ((own == others) & known).sum(axis=1) / known.sum(axis=1)

    def purity(self, codes: Ints) -> Estimate:
        """Return the share of neighbors in the embedding that have the cell's label."""
        return mean(self._share_alike(codes), self._share)

    def mixing(self, codes: Ints) -> Estimate:
        """Return the share of neighbors from other batches, over what shuffled batches would give."""
        sizes = np.bincount(codes[codes >= 0]).astype(np.float64)
        if not (n_unlike := (sizes * (sizes.sum() - sizes)).sum()):
            return UNDEFINED
        by_chance = n_unlike / (sizes.sum() * (sizes.sum() - 1))
        return mean((1 - self._share_alike(codes)) / by_chance, self._share)
