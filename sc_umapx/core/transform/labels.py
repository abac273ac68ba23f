"""Carry the reference's annotations over to new cells, each with a confidence from 0 to 1."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array, Floats, Ints
from ..backend.jit import kernel


@dataclass(frozen=True)
class Categories:
    """A category's code for each reference cell; -1 where it has no label."""

    codes: Ints
    n_labels: int

    def transfer(self, neighbors: Ints, shares: Floats) -> tuple[Array, Floats]:
        """Return the label with most of each row's `shares`, the nearest among equals, and its share."""
        winners, confidence = np.empty(len(shares), np.int32), np.empty(len(shares), np.float32)
        tally = np.zeros(self.n_labels + 1)
        _vote(self.codes, np.ascontiguousarray(neighbors), shares, tally, winners, confidence)
        return winners, confidence


@kernel
def _vote(codes: Ints, neighbors: Ints, shares: Floats, tally: Array, winners: Ints, confidence: Floats) -> None:
    """Count in `tally`, whose first entry is for no label, and leave it empty again."""
    for row in range(len(neighbors)):
        winner, most, total = -1, 0.0, 0.0
        for at in range(neighbors.shape[1]):
            total += shares[row, at]
            tally[np.uint32(codes[np.uint32(neighbors[row, at])] + 1)] += shares[row, at]
        for at in range(neighbors.shape[1]):
            slot = np.uint32(codes[np.uint32(neighbors[row, at])] + 1)
            if slot and tally[slot] > most:
                winner, most = codes[np.uint32(neighbors[row, at])], tally[slot]
            tally[slot] = 0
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
    """Categories, of which the whole vote is wanted."""

    labels: Categories

    def transfer(self, neighbors: Ints, shares: Floats) -> tuple[Floats]:
        """Return each label's share of each row's vote."""
        width = self.labels.n_labels + 1  # unlabelled voters come first
        slots = np.arange(len(shares))[:, None] * width + self.labels.codes[neighbors] + 1
        votes = np.bincount(slots.ravel(), shares.ravel(), len(shares) * width).reshape(-1, width)
        return ((votes[:, 1:] / votes.sum(axis=1, keepdims=True)).astype(np.float32),)


type Annotation = Categories | Numbers | Table | Probabilities
