"""Carry the reference's annotations over to new cells, each with a confidence from 0 to 1."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array, Floats, Ints
from ..backend.jit import kernel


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


type Annotation = Categories | Numbers
