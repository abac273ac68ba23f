"""Whether a query's stored scores lie on the reference's axes."""

from dataclasses import replace
from typing import Any

import numpy as np
from anndata import AnnData

from ..core.arrays import Array, dense, has_values
from ..core.backend.workers import Workers
from .blocks import Stream
from .pca import loadings_keys, pca_record
from .projection import Genes
from .slots import Slot, pca_key

# Stored scores are those of the genes if they differ by less than this share of a typical component's variance.
# Where they were integrated, or some genes are missing, the second holds.
SAME_SCORES, SAME_AXES = 0.0025, 0.5
N_PROJECTED_CELLS = 64
# A PCA's own scores are centred and uncorrelated up to the first. Its variances are the same up to the second.
PCA_ROUNDING, SAME_VARIANCE = 1e-4, 1e-3


def agree(stored: Stream, genes: Genes, width: int, *, exactly: bool) -> bool:
    """Tell whether some cells' stored scores are what their genes project to."""
    if stored.values.shape[1] < width or not stored.n_cells:
        return not stored.n_cells
    cells = genes.stream.sampled(N_PROJECTED_CELLS)
    values = dense(replace(stored, may_lack=True).rows(cells))[:, :width]
    scores = genes.projection([genes.stream.rows(cells)], Workers())[:, :width]
    errors, sizes = (
        np.square(one[has_values(values)], dtype=np.float64).sum(axis=0) for one in (values - scores, scores)
    )
    is_typically_near = np.median(errors - (SAME_SCORES if exactly else SAME_AXES) * sizes) <= 0
    return bool(is_typically_near and errors.sum() <= sizes.sum())


def is_own_pca(query: AnnData, reference: AnnData, key: str, theirs: str) -> bool:
    """Tell without genes whether `obsm[key]` comes from a PCA that ran apart from the reference's `theirs`."""
    if not (Slot("obsm", theirs).is_pca or loadings_keys(reference, theirs)):
        return False
    if (key := key if key == theirs or Slot("obsm", key).is_pca else pca_key(query) or "") not in query.obsm:
        return False
    variances = [pca_record(*one).get("variance") for one in ((query, key), (reference, theirs))]
    names = loadings_keys(query, key), loadings_keys(reference, theirs)
    if names[0] and variances[0] is not None and variances[1] is not None:
        return not np.array_equal(*variances)
    if all(names):
        return not np.array_equal(query.varm[names[0][0]], reference.varm[names[1][0]], equal_nan=True)
    ours = _fitted_variances(query.obsm[key])
    if ours is None or (others := _fitted_variances(reference.obsm[theirs])) is None:
        return False
    return not np.allclose(ours, others, SAME_VARIANCE)


def _fitted_variances(scores: Any) -> Array | None:
    """Return two leading variances, if the scores are centred and uncorrelated as only a PCA's own cells are."""
    if not (isinstance(scores, np.ndarray) and scores.ndim == 2 and len(scores) > scores.shape[1] > 1):
        return None
    first, second = (scores[:, axis].astype(np.float64) for axis in range(2))
    spread = first.std()
    offsets = np.abs([first.mean() * spread, second.mean() * spread, (first * second).mean()])
    return np.array([first.var(), second.var()]) if offsets.max() < PCA_ROUNDING * spread * spread else None
