"""Project a query's genes onto the reference's principal components."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._runtime import warn
from ..core.arrays import Floats, Matrix
from ..core.backend.workers import Workers
from ..core.linalg import matmul
from .blocks import Stream, over_blocks
from .conversion import conversion_for
from .features import positions_of
from .pca import Pca
from .scales import Conversion

# The share of the squared loadings that the query's genes must carry. Missing genes pull cells to the centre.
MIN_SHARED_WEIGHT = 0.7
# Cells whose dense values stay in the cache.
GRAIN = 128


@dataclass(frozen=True)
class Projection:
    """scores = conversion(values) @ loadings - offset."""

    conversion: Conversion
    loadings: Floats
    offset: Floats

    def __call__(self, blocks: list[Matrix], workers: Workers) -> Floats:
        """Return the scores of a block of cells."""
        n_cells = blocks[0].shape[0]
        parts = workers.map(
            lambda i: matmul(self.conversion(blocks[0][i * GRAIN : (i + 1) * GRAIN]), self.loadings),
            -(-n_cells // GRAIN),
        )
        return np.concatenate(parts) - self.offset


@dataclass(frozen=True)
class Genes:
    """A query's genes, ready to be projected, and what the user should be told if they are."""

    stream: Stream
    projection: Projection
    missing: str | None

    @classmethod
    def match(cls, stream: Stream, var: Any, pca: Pca, workers: Workers) -> Self:
        """Match the genes that `var` names to the PCA's. Those that are missing count as the reference's mean."""
        names, loadings = pca.measured.names, pca.loadings
        is_shared = (columns := positions_of(names, var.index, stream.slot)) >= 0
        weights = np.square(loadings, dtype=np.float64).sum(axis=1)
        share = weights[is_shared].sum() / weights.sum()
        finding = (
            f"`{stream.slot}` has {is_shared.sum()} of the {len(names)} genes of the reference's PCA, with "
            f"{share:.0%} of its loadings; it lacks for example {list(names[~is_shared][:3])}."
        )
        if share < MIN_SHARED_WEIGHT:
            raise ValueError(
                f"{finding} That is too few. Give both the same kind of `var_names`, keep all of the query's "
                "genes, or compute the reference's PCA on the shared ones."
            )
        shared = pca.measured if is_shared.all() else pca.measured.take(is_shared)
        stream, conversion = conversion_for(replace(stream, columns=columns[is_shared]), var, shared, workers)
        means = pca.measured.seen[:, ~is_shared].mean(axis=0, dtype=np.float64)
        absent = (means[:, None] * loadings[~is_shared]).sum(axis=0).astype(np.float32)
        projection = Projection(conversion, loadings[is_shared], pca.offset - absent)
        return cls(stream, projection, None if is_shared.all() else finding)

    def project(self, workers: Workers) -> Floats:
        """Return all cells' scores."""
        if self.missing:
            warn(f"{self.missing} Missing genes count as the reference's mean.")
        blocks = over_blocks(self.projection, [self.stream], "projection", workers, is_light=True)
        return np.concatenate([np.empty((0, len(self.projection.offset)), np.float32), *blocks])
