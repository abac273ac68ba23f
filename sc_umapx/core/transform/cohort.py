"""Map a corrected batch, whose cells are read together with their neighbors in that batch.

What a correction leaves of a batch effect is shared by similar cells. So these vote together, and a cell is
novel by the standard of its own batch: the reference's would flag every cell.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ..arrays import Array, Floats, Ints, Neighbors
from ..backend.approx import log
from ..backend.workers import Workers
from ..neighbors.ivf.index import InvertedFile
from .guide import Guide
from .labels import weighted_means
from .mapper import Mapped, Mapper, in_batches
from .residuals import Residuals
from .search import Matrices

# A cell's neighbors in its batch, the voters that each of them lends it, and the share of the vote that those get.
N_PEERS, N_LENT, LENT_SHARE = 10, 6, 0.4
# Peers need not be the very nearest, so in a larger sample only the first few are searched for with care.
MAX_EXACT_PEERS, N_SURE_PEERS = 2048, 3
# The usual novelty and its spread are read off two low quantiles, which hold even if most cells are novel.
# Those of a normal distribution are given beside them.
QUANTILES = {0.05: -1.645, 0.25: -0.674}
# Known types differ at least this much in what a correction leaves, however alike the cells of each type are.
MIN_SPREAD = 1.0
# Floors that keep identical cells from dividing by zero.
MIN_ANGLE, MIN_SQUARE = 1e-4, 1e-300


class Placed(NamedTuple):
    """Cells' residuals from their neighbors in the reference, their angles to those, and the neighbors."""

    residuals: Residuals
    offsets: Floats  # whitened
    angles: Array  # one minus the cosine, as seen from the reference's centre
    ranked: Neighbors


@dataclass(frozen=True)
class Cohort:
    """A mapper, and a sample of the corrected batch: its index, its offsets and its voters."""

    mapper: Mapper
    guide: Guide | None
    centre: Floats  # of the reference
    index: InvertedFile
    offsets: Floats
    voters: Ints
    is_standard: bool  # whether its typical cell is known to be of a type that the reference has
    usual_score: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(
        cls, mapper: Mapper, guide: Guide | None, sample: Matrices, workers: Workers, *, is_standard: bool
    ) -> Self:
        """Learn from more than N_PEERS different cells."""
        centre = mapper.search.points(mapper.sample.stored).mean(axis=0, dtype=np.float64).astype(np.float32)
        points = mapper.search.points(sample)
        index = InvertedFile.build(
            points, "euclidean", N_PEERS + 1, workers, max_exact=MAX_EXACT_PEERS, n_sure=N_SURE_PEERS
        )
        placed = _place(mapper, sample, points - centre, mapper.nearest(sample, workers))
        cohort = cls(mapper, guide, centre, index, placed.offsets, placed.ranked.indices[:, :N_LENT], is_standard)
        scores = cohort._scores(placed, _others(index.query(points, workers)))
        (low, high), (z_low, z_high) = np.quantile(scores, list(QUANTILES), method="lower"), QUANTILES.values()
        spread = max((high - low) / (z_high - z_low), MIN_SPREAD)
        return replace(cohort, usual_score=high - z_high * spread, spread=spread)

    def map(self, matrices: Matrices, workers: Workers) -> Mapped:
        """Map a block of at least one corrected cell."""
        found, points = self.mapper.nearest(matrices, workers), self.mapper.search.points(matrices)
        near, target = self.index.query(points, workers), self.mapper.target

        def finish(rows: slice) -> Mapped:
            some, peers = [matrix[rows] for matrix in matrices], _others(near.rows(rows))
            placed = _place(self.mapper, some, points[rows] - self.centre, found.rows(rows))
            votes, edges = self._pooled(*target.votes(placed.ranked), peers.indices), target.edges(placed.ranked)
            positions = target.placer.place(
                self.guide.redirect(edges, *votes, target.placer.positions) if self.guide else edges
            )
            return Mapped(positions, self._novelty(placed, peers), found.indices[rows, 0], target.annotate(*votes))

        return in_batches(finish, len(points), workers)

    def _pooled(self, voters: Ints, shares: Floats, peers: Ints) -> tuple[Ints, Floats]:
        """Return each cell's voters and their shares, followed by those that its peers lend it."""
        lent = self.voters[peers].reshape(len(peers), -1)
        even = np.full(lent.shape, LENT_SHARE / lent.shape[1], np.float32)
        return np.hstack([voters, lent]), np.hstack([shares * np.float32(1 - LENT_SHARE), even])

    def _novelty(self, placed: Placed, peers: Neighbors) -> Floats:
        rank = _rank((self._scores(placed, peers) - self.usual_score) / self.spread)
        return rank if self.is_standard else np.maximum(rank, self.mapper.novelty.rank(placed.residuals))

    def _scores(self, placed: Placed, peers: Neighbors) -> Array:
        """Return the log of a product: own offset, shared offset and angle, over the scatter among peers."""
        even = np.ones(peers.indices.shape, np.float32)
        shared = weighted_means(self.offsets, peers.indices, even) + placed.offsets / np.float32(N_PEERS)
        own, shared, scatter = (
            np.square(one, dtype=np.float64).sum(axis=1) + MIN_SQUARE
            for one in (placed.offsets, shared, peers.distances)
        )
        return log(own) + log(shared) + log(placed.angles) - log(scatter)


def _place(mapper: Mapper, matrices: Matrices, centred: Floats, found: Neighbors) -> Placed:
    residuals, ranked = mapper.search.assess(matrices, found)
    here = centred[:, : residuals.n_features].astype(np.float64)
    there = here - residuals.offsets[:, : residuals.n_features]
    lengths = np.sqrt(np.square(here).sum(axis=1) * np.square(there).sum(axis=1))
    angles = 1 + MIN_ANGLE - (here * there).sum(axis=1) / (lengths + MIN_SQUARE)
    return Placed(residuals, mapper.novelty.whitened(residuals), angles, ranked)


def _others(found: Neighbors) -> Neighbors:
    """Drop the cell itself where it is in the sample, and else the farthest."""
    is_own = found.distances[:, :1] == 0
    return Neighbors(*(np.where(is_own, one[:, 1:], one[:, :-1]) for one in (found.indices, found.distances)))


def _rank(z: Array) -> Floats:
    """Return the distribution function of Student's t with four degrees of freedom."""
    sine = z / np.sqrt(z * z + 4)
    return (0.5 + sine * (3 - sine * sine) / 4).astype(np.float32)
