"""Carry the reference's annotations over to new cells, each with a confidence from 0 to 1."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..arrays import Array, Floats, Graph, Ints
from ..backend.approx import whole_power
from ..backend.jit import kernel
from ..backend.workers import Workers
from ..neighbors.metric import Metric
from ..neighbors.search import nearest_neighbors
from ..neighbors.top_k import cheapest

# A voter pulls by this power of its label's share among so many neighbors on the map; if outvoted, hardly at all.
N_MAP_NEIGHBORS, PURITY_POWER, DISSENT = 15, 4, np.float32(1e-4)
# The strongest voter decides where: others pull less beyond this distance from it, in the units of the forces.
REACH = 0.5


@dataclass(frozen=True)
class Categories:
    """A category's code for each reference cell; -1 where it has no label."""

    codes: Ints

    def transfer(self, neighbors: Ints, shares: Floats) -> tuple[Array, Floats]:
        """Return the label with most of each row's `shares`, the nearest among equals, and its share."""
        winners, confidence = np.empty(len(shares), np.int32), np.empty(len(shares), np.float32)
        _vote(self.codes[neighbors], shares, winners, confidence)
        return winners, confidence


@kernel
def _vote(codes: Ints, shares: Floats, winners: Ints, confidence: Floats) -> None:
    for row in range(len(codes)):
        winner, most, total = -1, 0.0, 0.0
        for at in range(codes.shape[1]):
            total += shares[row, at]
            if codes[row, at] >= 0 and codes[row, at] != winner:
                votes = 0.0
                for other in range(at, codes.shape[1]):
                    votes += shares[row, other] * (codes[row, other] == codes[row, at])
                if votes > most:
                    winner, most = codes[row, at], votes
        winners[row], confidence[row] = winner, most / total


@dataclass(frozen=True)
class Numbers:
    """A value for each reference cell, NaN where it has none, and their variance."""

    values: Array
    variance: float

    def transfer(self, neighbors: Ints, shares: Floats) -> tuple[Array, Floats]:
        """Return each row's weighted mean, and how much less its neighbors vary than all cells do."""
        values = self.values[neighbors]
        is_known = ~np.isnan(values)
        values, weights = np.where(is_known, values, 0), shares.astype(np.float64) * is_known
        known = weights.sum(axis=1)
        with np.errstate(invalid="ignore"):
            means = (weights * values).sum(axis=1) / known
            scatter = (weights * np.square(values - means[:, None])).sum(axis=1) / known
        agreement = 1 - scatter / self.variance if self.variance else 1.0
        return means, np.nan_to_num(np.clip(agreement * known, 0, 1)).astype(np.float32)


@dataclass(frozen=True)
class Table:
    """A row of values for each reference cell, NaN where it has none."""

    values: Floats

    def transfer(self, neighbors: Ints, shares: Floats) -> tuple[Floats]:
        """Return each row's weighted means."""
        return (weighted_means(self.values, neighbors, shares),)


def weighted_means(values: Floats, neighbors: Ints, shares: Floats) -> Floats:
    """Return the mean of each row of `neighbors` over the `values` that are not NaN."""
    means, known = np.zeros((len(shares), values.shape[1]), np.float32), np.empty(values.shape[1], np.float32)
    _average(np.ascontiguousarray(values), np.ascontiguousarray(neighbors), shares, known, means)
    return means


@kernel
def _average(values: Floats, neighbors: Ints, shares: Floats, known: Floats, means: Floats) -> None:
    for row in range(len(means)):
        for column in range(len(known)):
            known[column] = 0
        for at in range(neighbors.shape[1]):
            cell, share = np.uint32(neighbors[row, at]), shares[row, at]
            for column in range(len(known)):
                value = values[cell, column]
                means[row, column] += np.float32(0) if np.isnan(value) else share * value
                known[column] += np.float32(0) if np.isnan(value) else share
        for column in range(len(known)):
            means[row, column] /= known[column]


@dataclass(frozen=True)
class Probabilities:
    """The codes of `n_labels` categories."""

    codes: Ints
    n_labels: int

    def transfer(self, neighbors: Ints, shares: Floats) -> tuple[Floats]:
        """Return each label's share of each row's vote."""
        width = self.n_labels + 1  # unlabelled voters come first
        slots = np.arange(len(shares))[:, None] * width + self.codes[neighbors] + 1
        votes = np.bincount(slots.ravel(), shares.ravel(), len(shares) * width).reshape(-1, width)
        return ((votes[:, 1:] / votes.sum(axis=1, keepdims=True)).astype(np.float32),)


type Annotation = Categories | Numbers | Table | Probabilities


@dataclass(frozen=True)
class Guide:
    """Labels, and for each reference cell how far its neighbors on the map share its own."""

    labels: Categories
    purity: Floats

    @classmethod
    def of(cls, labels: Categories, positions: Array, workers: Workers) -> Self:
        """Measure the purity."""
        near = nearest_neighbors(positions, Metric(), min(N_MAP_NEIGHBORS, len(positions) - 1), 0, workers).indices
        alike = np.count_nonzero(labels.codes[near] == labels.codes[:, None], axis=1)
        return cls(labels, ((alike + 1) / (near.shape[1] + 1)).astype(np.float32))

    def redirect(self, edges: Graph, voters: Ints, shares: Floats, positions: Floats) -> Graph:
        """Replace each row's edges by as many to those voters that best show the label that they chose."""
        weights = edges.weights.reshape(len(voters), -1)
        agrees = self.labels.codes[voters] == self.labels.transfer(voters, shares)[0][:, None]
        pulls = shares * whole_power(self.purity[voters], PURITY_POWER) * np.where(agrees, np.float32(1), DISSENT)
        cells, costs = cheapest(voters, 1 / pulls, weights.shape[1])
        apart = np.square(positions[cells] - positions[cells[:, :1]]).sum(axis=2)
        pulls = 1 / (costs * np.square(1 + apart / np.float32(REACH * REACH)))
        pulls *= weights.sum(axis=1, keepdims=True) / pulls.sum(axis=1, keepdims=True)
        return Graph(edges.indptr, cells.ravel(), pulls.ravel())
