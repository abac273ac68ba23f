"""Scores from samples, with their standard errors."""

from typing import Self

import numpy as np

from ..arrays import Array, Ints

# Up to this many cells, all are compared with all in a second or two.
MAX_FULLY_SCORED_CELLS = 20_000
# A correlation's standard error comes from its spread over this many parts of the sample.
N_ERROR_BATCHES = 32


class Estimate(float):
    """A score, which is a float. Its `standard_error` is that of sampling, and 0 if nothing was sampled."""

    standard_error: float

    def __new__(cls, value: float, standard_error: float = 0.0) -> Self:  # noqa: D102
        estimate = super().__new__(cls, value)
        estimate.standard_error = float(standard_error)
        return estimate


UNDEFINED = Estimate(np.nan, np.nan)


def sample_cells(n_cells: int, size: int, seed: int) -> Ints:
    """Return `size` different cells in ascending order, or all if there are no more."""
    if size >= n_cells:
        return np.arange(n_cells, dtype=np.int32)
    return np.sort(np.random.default_rng(seed).choice(n_cells, size, replace=False)).astype(np.int32)


def random_others(cells: Ints, n_cells: int, rng: np.random.Generator) -> Ints:
    """Return for each cell any other, all equally likely."""
    return ((cells + rng.integers(1, n_cells, len(cells))) % n_cells).astype(np.int32)


def mean(values: Array, sampled_share: float = 0.0) -> Estimate:
    """Return the mean of the values that are not NaN, which are `sampled_share` of all there are."""
    values = values[~np.isnan(values)].astype(np.float64)
    if len(values) < 2:
        return UNDEFINED
    return Estimate(values.mean(), np.sqrt(values.var(ddof=1) * (1 - sampled_share) / len(values)))


def pearson(left: Array, right: Array) -> Array:
    """Return the correlations along the first axis; NaN where either side is constant."""
    left, right = (values - values.mean(axis=0, dtype=np.float64) for values in (left, right))
    with np.errstate(invalid="ignore", divide="ignore"):
        scale = np.sqrt((left * left).sum(axis=0)) * np.sqrt((right * right).sum(axis=0))
        return np.clip((left * right).sum(axis=0) / scale, -1, 1)


def correlation(left: Array, right: Array, sampled_share: float = 0.0) -> Estimate:
    """Return Pearson's r of a sample that is `sampled_share` of all there is."""
    if len(left) < 2:
        return UNDEFINED
    whole, n_batches = float(pearson(left, right)), min(N_ERROR_BATCHES, len(left) // 8)
    if sampled_share == 1:
        return Estimate(whole)
    if n_batches < 2:
        return Estimate(whole, np.nan)
    batches = [values[: len(left) // n_batches * n_batches].reshape(-1, n_batches) for values in (left, right)]
    return Estimate(whole, mean(pearson(*batches), sampled_share).standard_error)
