"""The scores that a PCA's own cells would have got, had they been projected like new cells.

Principal components bend towards the noise of the cells that they were fitted on, so those cells
spread wider than new ones. Ranked against them, every new cell would look ordinary.
"""

from typing import Any

import numpy as np

from ..core.arrays import Array, Floats, Ints
from ..core.backend.workers import Workers
from ..core.linalg import matmul
from .modalities import part_of
from .pca import Pca, loadings_keys, pca_record
from .projection import GRAIN
from .slots import Slot

# With more cells per gene than this, a cell bends the components by less than 2%.
MAX_CELLS_PER_GENE = 50
# The recorded variances tell whether the PCA was fitted on just these cells, or on the query's too.
VARIANCE_TOLERANCE = 1e-3
N_PAIRED_CELLS = 512


def scores_as_new(reference: Any, slot: Slot, cells: Ints, workers: Workers) -> Floats | None:
    """Return the leave-one-out scores of `cells`; None if the stored ones will do, or have to."""
    key, part = slot.key, part_of(reference, slot.modality)
    if slot.attribute != "obsm" or not loadings_keys(part, key) or part.n_obs > MAX_CELLS_PER_GENE * part.n_vars:
        return None
    if slot.modality is not None:
        cells = part.obs_names.get_indexer(reference.obs_names[cells]) if part.obs_names.is_unique else cells
    scores, recorded = np.asarray(part.obsm[key]), np.asarray(pca_record(part, key).get("variance", ()))
    variances = scores.var(axis=0, ddof=1, dtype=np.float64)
    if recorded.shape != variances.shape or not np.allclose(recorded, variances, VARIANCE_TOLERANCE, 0):
        return None
    order = np.argsort(cells, kind="stable")
    try:
        pca = Pca.recover(part, [key], cells[order])
    except KeyError, ValueError:  # a query with its own scores does not need the reference's `X`
        return None
    as_new = scores[cells].astype(np.float32)
    seen, mean = pca.measured.seen, pca.measured.seen.mean(axis=0, dtype=np.float64).astype(np.float32)

    def unexplained(start: int, stop: int) -> Floats:
        centred = seen[start:stop] - mean
        return centred - matmul(matmul(centred, pca.loadings), pca.loadings.T)

    residuals = np.concatenate(workers.ranges(unexplained, len(seen), GRAIN))
    as_new[order] *= _shrinkage(residuals, variances * (part.n_obs - 1), part.n_obs)
    return as_new


def _shrinkage(residuals: Floats, eigenvalues: Array, n_cells: int) -> Array:
    """Return a factor for each cell and component, by perturbation of the eigenvectors."""
    squared = np.square(residuals, dtype=np.float64).sum(axis=1)
    if not squared.any():
        return np.ones(1)
    some = residuals[:N_PAIRED_CELLS]
    products = np.square(matmul(some, some.T), dtype=np.float64)
    between = (products.sum() - products.trace()) / (len(some) * (len(some) - 1))
    # The mean eigenvalue of the components that were left out, each weighed by its size.
    rest = (np.square(squared).mean() + (n_cells - 1) * between) / squared.mean()
    pull = squared[:, None] / np.maximum(eigenvalues - rest, squared.mean())
    # 1 - pull to second order, in a form that stays positive for the outliers that own a component.
    return 1 / (1 + pull + pull * pull)
