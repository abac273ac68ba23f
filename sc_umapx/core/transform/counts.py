"""Tell how values were made from counts, and make them again another way."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..arrays import Array, Floats
from ..backend.approx import LN_2, expm1, log
from ..linalg import matmul

# The natural logarithm of each base that is tried; 0 stands for no logarithm.
LOG_BASES = (1.0, 0.0, LN_2, 2.302585092994046)
# No logarithm of counts is larger.
MAX_LOG = 30
# The rounding that a ratio of two stored values, or a cell's total, may show.
TOLERANCE = 1e-3


def linear(values: Array, log_base: float) -> Array:
    """Return values as they were before the logarithm."""
    values = values.astype(np.float64)
    if log_base:
        is_counted = values > 0
        values[is_counted] = expm1(np.minimum(values[is_counted] * log_base, MAX_LOG))
    return values


def common_total(values: Array, log_base: float) -> float | None:
    """Return what all cells were scaled to, if these are all the genes that were summed."""
    totals = np.sort(linear(values, log_base).sum(axis=1))
    if len(totals := totals[totals > 0]) < 3 or totals[-1] > totals[0] * (1 + TOLERANCE):
        return None
    return float(f"{totals[len(totals) // 2]:.4g}")


@dataclass(frozen=True)
class Normalisation:
    """Counts, which may have been scaled cell by cell, and then logged as log(1 + x) / `log_base`."""

    log_base: float
    is_per_cell: bool

    @classmethod
    def of(cls, values: Array) -> Self | None:
        """Recognise it by each cell's two smallest values, which mostly stand for counts of one and two."""
        one = np.where(values > 0, values, np.inf).min(axis=1, initial=np.inf)
        two = np.where(values > one[:, None] * (1 + TOLERANCE), values, np.inf).min(axis=1, initial=np.inf)
        if values.min(initial=0) < 0 or not (has_both := np.isfinite(two)).any():
            return None
        pairs = {base: linear(np.stack([one[has_both], two[has_both]]), base) for base in LOG_BASES}
        errors = {base: np.quantile(np.abs(two / one - 2), 0.4) for base, (one, two) in pairs.items()}
        if errors[base := min(LOG_BASES, key=errors.__getitem__)] > TOLERANCE:
            return None
        return cls(base, bool(np.median(np.abs(pairs[base][0] - 1)) > TOLERANCE))


@dataclass(frozen=True)
class Renormalisation:
    """Undoes one logarithm, multiplies by `factor`, and takes another. It may first scale each cell to 1."""

    from_base: float
    to_base: float
    factor: float = 1.0
    by_total: bool = False

    def __call__(self, values: Array, n_genes: int) -> Floats:
        """Return the first genes of each row. The others count towards its total."""
        counts = linear(values, self.from_base)
        factor = (
            self.factor / np.maximum(counts.sum(axis=1, keepdims=True), TOLERANCE)
            if self.by_total
            else self.factor
        )
        counts = counts[:, :n_genes] * factor
        if self.to_base:
            is_counted = counts > 0
            counts[is_counted] = log(1 + counts[is_counted]) / self.to_base
        return counts.astype(np.float32)


def depth_ratio(query: Array, reference: Array) -> float:
    """Return by how much reference cells' linear values exceed those of the query cells that resemble them.

    The share of a cell's counts that falls on the variable genes differs severalfold between cell types.
    """
    query, reference = (values[values.any(axis=1)] for values in (query, reference))
    if not (len(query) and len(reference)):
        return 1.0
    ours, theirs = query.sum(axis=1), reference.sum(axis=1)
    similarity = matmul(np.sqrt(query / ours[:, None]), np.sqrt(reference / theirs[:, None]).T)
    return float(np.median(theirs[similarity.argmax(axis=1)] / ours))
