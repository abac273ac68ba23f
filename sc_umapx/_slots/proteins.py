"""Find the antibody counts in an AnnData or a MuData."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._runtime import check_memory
from ..core.neighbors.search import Matrix
from .matrices import as_matrix
from .modalities import is_mudata, part_of, split_name
from .views import has_x, read_view

PROTEIN_NAMES = ("prot", "protein", "proteins", "adt", "cite", "antibody capture")
ANTIBODY = "Antibody Capture"


@dataclass(frozen=True)
class Counts:
    """Counts, where they lie, and whether they take up all variables of an `X` that can be replaced."""

    matrix: Matrix
    slot: str
    modality: str | None
    cells: pd.Index
    names: pd.Index | None
    is_whole: bool


def find_counts(data: Any, use_rep: str | None, layer: str | None) -> Counts:
    """Return the counts that `pp.clr` is to normalise."""
    if not isinstance(use_rep, str | None):
        raise TypeError(f"`use_rep` must be a key of `obsm`, not {use_rep!r}.")
    modality, key = split_name(data, use_rep) if use_rep else (_protein_modality(data), None)
    part = part_of(data, modality)
    if key not in (None, "X"):
        if layer is not None:
            raise ValueError("Give the counts' place by `use_rep` or by `layer`, not both.")
        view = read_view(part, str(key), None)
        names = getattr(part.obsm[key], "columns", None)
        return Counts(view.matrix, view.slot, modality, part.obs_names, names, is_whole=False)
    slot = "X" if layer is None else f"layers[{layer!r}]"
    if not (has_x(part) if layer is None else layer in (part.layers or ())):
        raise KeyError(
            f"`{slot}` is missing. Name the counts by `layer`, or by `use_rep` among {list(part.obsm)}."
        )
    is_antibody = np.ones(part.n_vars, bool)
    if "feature_types" in part.var:
        is_antibody = part.var["feature_types"].isin([ANTIBODY]).to_numpy()
        if not is_antibody.any():
            raise ValueError(
                f"`var['feature_types']` marks no variable as {ANTIBODY!r}. Read a 10x file with "
                "`gex_only=False`, or name the counts in `obsm` by `use_rep`."
            )
    check_memory(32 * part.n_obs * int(is_antibody.sum()), f"Normalising `{slot}`", "Pass the proteins alone.")
    matrix = as_matrix(part.X if layer is None else part.layers[layer], slot)
    is_whole = bool(is_antibody.all()) and not part.isbacked
    matrix = matrix if is_antibody.all() else matrix[:, np.flatnonzero(is_antibody)]
    return Counts(matrix, slot, modality, part.obs_names, part.var_names[is_antibody], is_whole)


def _protein_modality(data: Any) -> str | None:
    if not is_mudata(data):
        return None
    if len(found := [name for name in data.mod if name.lower() in PROTEIN_NAMES]) != 1:
        raise KeyError(f"Say which modality holds the proteins: set `use_rep` to one of {list(data.mod)}.")
    return found[0]
