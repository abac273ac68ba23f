"""The scale that a reference's values are on, and the steps that take a query's there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ..core.arrays import Array, Floats, Matrix, dense
from ..core.transform.counts import Renormalisation
from .features import N_SAMPLED_CELLS

# Counts of genes are zero at least this often. Proteins' are not, and are normalised in other ways.
MIN_ZERO_SHARE, MIN_GENES = 1 / 3, 100


@dataclass(frozen=True)
class Scaling:
    """What `sc.pp.scale` does: clip((values - centre) / spread, -limit, limit)."""

    centre: Floats
    spread: Floats
    limit: float = np.inf

    @classmethod
    def none(cls, n_genes: int) -> Self:
        """Return the scaling that changes nothing."""
        return cls(np.zeros(n_genes, np.float32), np.ones(n_genes, np.float32))

    @classmethod
    def of(cls, mean: Any, std: Any) -> Self:
        """Take means and deviations. A gene that does not vary is only centred."""
        return cls(np.asarray(mean, np.float32), np.where(std > 0, std, 1).astype(np.float32))

    @classmethod
    def recorded(cls, var: Any, genes: Any) -> Self | None:
        """Return what `sc.pp.scale` left in `var`, if it ran."""
        if "mean" not in var or "std" not in var:
            return None
        return cls.of(*(np.asarray(var[name], np.float32)[genes] for name in ("mean", "std")))

    def applied_to(self, values: Array) -> Scaling | None:
        """Return the form of it that a sample of the cells it was learned from has been through, if any."""
        mean, std, some = self.centre, self.spread, values[:: 1 + len(values) // N_SAMPLED_CELLS]
        misses = np.array([np.abs(some.mean(axis=0) - expected).sum() for expected in (0, mean / std, mean)])
        # Where the means were 0 to begin with, only the deviations tell scaled values from unscaled ones.
        misses += [np.abs(some.std(axis=0) - expected).sum() for expected in (1, 1, std)]
        if (state := np.argmin(misses)) == 2:
            return None
        # No two genes share their largest value, unless both were cut off at it.
        tops = np.abs(values).max(axis=0)
        limit = float(tops.max()) if (tops == tops.max()).sum() > 1 and tops.max() % 0.5 == 0 else np.inf
        return Scaling(mean * (state == 0), std, limit)

    def take(self, genes: Array) -> Self:
        """Return that of some genes."""
        return replace(self, centre=self.centre[genes], spread=self.spread[genes])

    def __call__(self, values: Matrix) -> Floats:
        """Return scaled values."""
        scaled = dense(values).astype(np.float32, copy=False) - self.centre
        scaled /= self.spread
        return np.clip(scaled, -self.limit, self.limit, out=scaled)

    def undo(self, scaled: Array) -> Floats:
        """Return unscaled values, without the rounding that scaling leaves on zeros."""
        values = scaled.astype(np.float32, copy=False) * self.spread + self.centre
        return np.where(np.abs(values) > 1e-4 * np.abs(self.centre), values, np.float32(0))


@dataclass(frozen=True)
class Measured:
    """A sample of the reference's cells as they were compared, and the scaling that made them so."""

    names: pd.Index
    seen: Floats
    scaling: Scaling
    recorded: Scaling | None
    log_base: float | None  # by scanpy's record
    whole_rows: Callable[[int], list[Array]]  # so many cells with all their genes, from each slot

    def take(self, genes: Array) -> Self:
        """Return that of some genes."""
        recorded = self.recorded and self.recorded.take(genes)
        return replace(
            self,
            names=self.names[genes],
            seen=self.seen[:, genes],
            scaling=self.scaling.take(genes),
            recorded=recorded,
        )

    @property
    def has_lost_scaling(self) -> bool:
        """Whether these are genes that were centred, with no record of how."""
        lowest = self.seen.min(axis=0)  # what was zero
        is_sparse = len(lowest) >= MIN_GENES and ((self.seen == lowest) & (lowest < 0)).mean() > MIN_ZERO_SHARE
        return bool(is_sparse and not self.scaling.centre.any())


@dataclass(frozen=True)
class Conversion:
    """Takes a block of the query to the values that the reference's cells were compared by."""

    scaling: Scaling
    own_scaling: Scaling | None = None
    renormalisation: Renormalisation | None = None

    def unscaled(self, block: Matrix) -> Array:
        """Return the values before the reference's scaling."""
        values = self.own_scaling.undo(dense(block)) if self.own_scaling else dense(block)
        return self.renormalisation(values, len(self.scaling.centre)) if self.renormalisation else values

    def __call__(self, block: Matrix) -> Floats:
        """Return the converted values."""
        return self.scaling(self.unscaled(block))

    @property
    def is_needed(self) -> bool:
        """Whether it changes anything."""
        return bool(self.own_scaling or self.renormalisation or (self.scaling.spread != 1).any())
