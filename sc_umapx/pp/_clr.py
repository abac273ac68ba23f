from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._runtime import warn
from .._slots.changes import Changes, check_key, check_writable
from .._slots.proteins import find_counts
from ..core.arrays import Array


def clr(
    adata: AnnData,
    *,
    axis: Literal[0, 1] = 0,
    use_rep: str | None = None,
    layer: str | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Normalise protein counts by the centred log ratio, as Seurat and muon do.

    Each count x becomes log(1 + x / g), where g is the exponential of the mean of log(1 + x).

    Parameters
    ----------
    adata
        Antibody counts alone; a 10x matrix whose `var["feature_types"]` marks some variables as
        "Antibody Capture"; or a MuData, whose protein modality is then meant. Cells that were not
        measured may be all NaN, and stay so.
    axis
        0 takes g over the cells, for each protein. 1 takes it over the proteins, for each cell.
    use_rep
        The counts' key in `obsm`, if they are not in `X`. In a MuData, `"adt"` names a modality and
        `"adt:key"` a key of its `obsm`.
    layer
        The counts' key in `layers`, if they are not in `X`.
    key_added
        Store the result under this key of `obsm`, and leave the counts as they are.
    copy
        Return a changed copy and leave `adata` as it is.

    Returns
    -------
    None, or the copy. One of these slots is written, as float32; in a MuData, in the protein modality:

    `X`
        If the counts were all of `X` or of a layer, and there is no `key_added`. Sparse counts stay sparse.
    `obsm["X_protein"]` or `obsm[key_added]`
        Otherwise. It is a data frame with the proteins' names where these are known.
    """
    check_writable(adata, copy=copy)
    check_key("key_added", key_added)
    if axis not in (0, 1):
        raise ValueError(f"`axis` must be 0 (for each protein) or 1 (for each cell), not {axis!r}.")
    counts = find_counts(adata, use_rep, layer)
    values = (counts.matrix.toarray() if sparse.issparse(counts.matrix) else counts.matrix).astype(np.float64)
    present = ~np.isnan(values).all(axis=1)
    _check_counts(values[present], counts.slot)
    values[present] = _centred_log_ratio(values[present], axis)
    result: Any = values.astype(np.float32)
    changes = Changes()
    if counts.is_whole and key_added is None:
        is_sparse = sparse.issparse(counts.matrix)
        changes.within(counts.modality)["X", ""] = sparse.csr_matrix(result) if is_sparse else result
    else:
        if counts.names is not None:
            result = pd.DataFrame(result, counts.cells, counts.names)
        changes.within(counts.modality)["obsm", key_added or "X_protein"] = result
    return changes.commit(adata, copy=copy)


def _check_counts(counts: Array, slot: str) -> None:
    if not (counts.size and np.isfinite(counts).all() and counts.min() >= 0):
        raise ValueError(
            f"`{slot}` has negative, infinite or NaN values, so these are not counts. Give raw counts."
        )
    if (counts != np.rint(counts)).any():
        warn(f"`{slot}` holds fractions. If it is normalised already, `pp.clr` does so a second time.")


def _centred_log_ratio(counts: Array, axis: int) -> Array:
    return np.log1p(counts / np.exp(np.log1p(counts).mean(axis=axis, keepdims=True)))
