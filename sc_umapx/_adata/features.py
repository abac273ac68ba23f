"""Whether two sets of cells were measured alike: the same features, on the same scale."""

import numpy as np
import pandas as pd

from ..core.arrays import Array, Matrix, dense

N_SAMPLED_CELLS = 512
# A typical query cell may lie this factor outside the range of the reference's cells. Depth of
# sequencing stays within it; a missing logarithm or another transform does not.
SCALE_TOLERANCE = 2.0
# With fewer values than this, all of them may be whole or positive by chance.
MIN_VALUES = 200
# Centred data is negative in about half of its values or more.
CENTRED_SHARE = 0.25


def positions_of(wanted: pd.Index, present: pd.Index, slot: str) -> Array:
    """Return where each wanted name stands among those present, or -1."""
    if wanted.equals(present):
        return np.arange(len(wanted))
    relevant = np.flatnonzero(present.isin(wanted))
    for names, owner in ((present[relevant], f"`{slot}`"), (wanted, "The reference")):
        if len(repeated := names[names.duplicated()]):
            raise ValueError(
                f"{owner} has several features called {repeated[0]!r}, so they cannot be matched by name. "
                "Run `.var_names_make_unique()` on query and reference."
            )
    return np.append(relevant, -1)[present[relevant].get_indexer(wanted)]


def scale_mismatch(query: Matrix, reference: Matrix) -> str | None:
    """Say how samples of the same features are plainly on different scales, if they are."""
    ours, theirs = (dense(matrix).astype(np.float64) for matrix in (query, reference))
    ours, theirs = (values[~np.isnan(values[:, 0])] for values in (ours, theirs))
    if not (ours.any() and theirs.any()):
        return None
    if min(np.count_nonzero(ours), np.count_nonzero(theirs)) >= MIN_VALUES:
        for name, one, other in (("holds", ours, theirs), ("does not hold", theirs, ours)):
            if _is_whole(one) and not _is_whole(other):
                return f"{name} whole numbers such as raw counts, unlike the reference's values"
        for name, one, other in (("is", ours, theirs), ("is not", theirs, ours)):
            if (one < 0).mean() > CENTRED_SHARE and other.min() >= 0:
                return f"{name} centred, unlike the reference's values"
    typical, (low, high) = np.median(_levels(ours)), np.quantile(_levels(theirs), [0.01, 0.99])
    if not low / SCALE_TOLERANCE <= typical <= high * SCALE_TOLERANCE:
        return f"has non-zero values near {typical:.3g}, where the reference's cells have {low:.3g} to {high:.3g}"
    return None


def _is_whole(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


def _levels(values: Array) -> Array:
    """Return the mean size of the non-zero values, for each cell that has any."""
    counts = np.count_nonzero(values, axis=1)
    return np.abs(values).sum(axis=1)[counts > 0] / counts[counts > 0]
