"""How well a batch as a whole fits among the reference's cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..arrays import Array, Floats, Ints
from ..backend.workers import Workers
from ..views import View
from .mapper import Mapper
from .residuals import Residuals
from .search import Matrices

# The cells that are measured, and the neighbors in the reference that each is compared with.
N_MEASURED_CELLS, N_COMPARED = 256, 3
# Cells like the reference's have under this share of their offsets in common, beyond chance.
MAX_COMMON_SHARE = 0.02
# Of such cells, a quarter have a novelty below 0.25; or below this, if nearly half are of new types.
MAX_NOVELTY = 0.45


@dataclass(frozen=True)
class Fit:
    """Some cells' residuals, and their nearest cells in the reference's `views`."""

    mapper: Mapper
    views: Sequence[View]
    residuals: Residuals
    nearest: Ints
    workers: Workers

    @classmethod
    def of(cls, mapper: Mapper, views: Sequence[View], sample: Matrices, workers: Workers) -> Self:
        """Measure the first cells of a random sample."""
        residuals, nearest = _measure(mapper, [matrix[:N_MEASURED_CELLS] for matrix in sample], workers)
        return cls(mapper, views, residuals, nearest[:, :N_COMPARED], workers)

    @property
    def n_cells(self) -> int:
        """The number of cells that were measured."""
        return len(self.nearest)

    @property
    def common_share(self) -> float:
        """The share of the cells' squared offsets that is their mean's."""
        offsets = self.mapper.novelty.whitened(self.residuals).astype(np.float64)
        return float(np.square(offsets.mean(axis=0)).sum() / (np.square(offsets).sum(axis=1).mean() or 1))

    @property
    def is_ordinary(self) -> bool:
        """Whether the cells are plainly like the reference's, which spares the search for a shift."""
        is_unshifted = self.common_share < MAX_COMMON_SHARE + 1 / self.n_cells
        return is_unshifted and not is_mostly_novel(self.mapper.novelty.rank(self.residuals))

    def remoteness(self, quantile: float) -> float:
        """Return a quantile of how many times farther cells lie from their neighbors than those from theirs."""
        cells, at = np.unique(self.nearest, return_inverse=True)
        is_complete = np.logical_and.reduce([view.present[cells] for view in self.views])
        ours, theirs = _radii(self.residuals), np.zeros(len(cells))
        if is_complete.any():
            stored = [view.values[cells[is_complete]] for view in self.views]
            theirs[is_complete] = _radii(_measure(self.mapper, stored, self.workers)[0])
        # Neighbors that are all alike, or lack a view, give nothing to compare with.
        counts, sums = np.count_nonzero(theirs[at], axis=1), theirs[at].sum(axis=1)
        ratios = np.divide(ours * counts, sums, out=np.ones_like(ours), where=counts > 0)
        return float(np.quantile(ratios, quantile, method="lower"))


def is_mostly_novel(novelty: Floats) -> bool:
    """Tell whether more cells seem novel than new types and chance would explain."""
    return bool(np.quantile(novelty, 0.25, method="lower") > MAX_NOVELTY + 1 / np.sqrt(len(novelty)))


def _measure(mapper: Mapper, matrices: Matrices, workers: Workers) -> tuple[Residuals, Ints]:
    found = mapper.nearest(matrices, workers)
    return mapper.search.assess(matrices, found)[0], found.indices


def _radii(residuals: Residuals) -> Array:
    return np.sqrt(residuals.squares.sum(axis=1, dtype=np.float64))
