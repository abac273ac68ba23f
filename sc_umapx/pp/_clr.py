from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from .._adata.changes import Changes, check_writable
from .._adata.proteins import PROTEIN_KEY, find_counts, savable_names
from .._adata.slots import Data, Name, result_key
from .._runtime import warn
from .._spelling import public
from ..core.arrays import Array, dense


@public("use_rep", "key_added", "copy")
def clr(
    adata: Data,
    *,
    axis: Literal[0, 1] = 0,
    use: Name | None = None,
    layer: Name | None = None,
    out: Name | bool = False,
) -> Array | None:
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
    use
        The counts' place in `obsm`, if they are not in `X`. In a MuData, `"adt"` names a modality and
        `"adt:key"` a key of its `obsm`.
    layer
        The counts' place in `layers`, if they are not in `X`.
    out
        Store the result in this slot of `obsm`, and leave the counts as they are. True returns it instead.

    Returns
    -------
    None, unless `out` is True. One of these slots is written, as float32; in a MuData, in the protein modality:

    `X`
        If the counts were all of `X` or of a layer, and there is no `out`. Sparse counts stay sparse.
    `obsm["X_protein"]`, or `out`
        Otherwise. It is a data frame with the proteins' names where these are known. A slash, which
        could not be saved, becomes an underscore: `CD11a/CD18` is `CD11a_CD18`.
    """
    check_writable(adata)
    key = None if out is None or isinstance(out, bool) else result_key(adata, out, "obsm")
    if axis not in (0, 1):
        raise ValueError(f"`axis` must be 0 (for each protein) or 1 (for each cell), not {axis!r}.")
    counts = find_counts(adata, use, layer)
    values = dense(counts.matrix).astype(np.float64)
    present = ~np.isnan(values).all(axis=1)
    _check_counts(values[present], counts.slot)
    values[present] = _centred_log_ratio(values[present], axis)
    result: Any = values.astype(np.float32)
    if out is True:
        return result
    changes = Changes()
    if counts.is_whole and key is None:
        is_sparse = sparse.issparse(counts.matrix)
        changes.within(counts.modality)["X", ""] = sparse.csr_matrix(result) if is_sparse else result
    else:
        if counts.names is not None:
            result = pd.DataFrame(result, counts.cells, savable_names(counts.names))
        changes.within(counts.modality)["obsm", key or PROTEIN_KEY] = result
    changes.commit(adata)
    return None


def _check_counts(counts: Array, slot: str) -> None:
    if not (counts.size and np.isfinite(counts).all() and counts.min() >= 0):
        raise ValueError(
            f"`{slot}` has negative, infinite or NaN values, so these are not counts. Give raw counts."
        )
    if (counts != np.rint(counts)).any():
        warn(f"`{slot}` holds fractions. If it is normalised already, `pp.clr` does so a second time.")


def _centred_log_ratio(counts: Array, axis: int) -> Array:
    return np.log1p(counts / np.exp(np.log1p(counts).mean(axis=axis, keepdims=True)))
