"""Find what a user names: an embedding in `obsm`, or a column of `obs`. For AnnData and MuData alike."""

from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..core.arrays import Array
from .matrices import as_matrix

MAX_LISTED = 20


def choices(name: Any, known: Any) -> list[str]:
    """Return the names to offer in place of a wrong one: all of a few, or the most alike of many."""
    names = [str(other) for other in known]
    return names if len(names) <= MAX_LISTED else get_close_matches(str(name), names, MAX_LISTED // 2, 0)


def basis_key(data: Any, basis: str) -> str:
    """Return the `obsm` key that scanpy's plots would take for `basis`."""
    if not hasattr(data, "obsm"):
        raise TypeError(f"Expected an AnnData or a MuData, not {type(data).__name__}.")
    if not isinstance(basis, str):
        raise TypeError(f"`basis` must be a key of `obsm`, not {basis!r}.")
    # A MuData keeps a mask for each modality in `obsm`.
    known = [key for key in data.obsm if key not in getattr(data, "mod", {})]
    for key in (basis, f"X_{basis}", basis.removeprefix("X_")):
        if key in known:
            return key
    bare = basis.removeprefix("X_")
    remedy = "Run `tl.umap`" if bare == "umap" else "Compute it"
    raise KeyError(
        f"Neither `obsm[{bare!r}]` nor `obsm[{'X_' + bare!r}]` exists. "
        f"{remedy}, or set `basis` to one of {choices(basis, known)}."
    )


def read_basis(data: Any, basis: str) -> Array:
    """Return an embedding as a dense array, which may share memory with `obsm` and hold NaN."""
    key = basis_key(data, basis)
    matrix = as_matrix(data.obsm[key], f"obsm[{key!r}]")
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def read_column(data: Any, name: str, parameter: str) -> pd.Series:
    """Return a column of `obs`. In a MuData, "rna:name" may also be a column of that modality."""
    if not isinstance(name, str):
        raise TypeError(f"`{parameter}` must name a column of `obs`, not {name!r}.")
    if name in data.obs:
        return data.obs[name]
    modalities = getattr(data, "mod", {})
    prefix, _, column = name.partition(":")
    if prefix in modalities and column in modalities[prefix].obs:
        return on_all_cells(data, prefix, modalities[prefix].obs[column])
    known = [*data.obs, *(f"{key}:{column}" for key, part in modalities.items() for column in part.obs)]
    raise KeyError(
        f"`obs[{name!r}]` is missing. Set `{parameter}` to one of {choices(name, dict.fromkeys(known))}."
    )


def on_all_cells(mdata: Any, modality: str, values: pd.Series) -> pd.Series:
    """Return a modality's values in the order of the MuData's cells, missing where it lacks a cell."""
    rows = np.asarray(mdata.obsmap[modality], np.int64).ravel() - 1
    return values.reset_index(drop=True).reindex(rows).set_axis(mdata.obs_names)
