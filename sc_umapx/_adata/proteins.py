"""Find the antibody counts in an AnnData or a MuData."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._matrices import as_matrix
from .._runtime import check_memory, warn
from ..core.arrays import Matrix
from .modalities import is_mudata, part_of
from .slots import Name, Slot, layer_slot

PROTEIN_NAMES = ("prot", "protein", "proteins", "adt", "cite", "antibody capture")
ANTIBODY = "Antibody Capture"
PROTEIN_KEY = "X_protein"


@dataclass(frozen=True)
class Counts:
    """Counts, where they lie, and whether they take up all variables of an `X` that can be replaced."""

    matrix: Matrix
    slot: str
    modality: str | None
    cells: pd.Index
    names: pd.Index | None
    is_whole: bool


def find_counts(data: Any, use: Name | None, layer: Name | None) -> Counts:
    """Return the counts that `pp.clr` is to normalise."""
    named = Slot("", "", _protein_modality(data)) if use is None else Slot.of(data, use)
    part, modality = part_of(data, named.modality), named.modality
    if named.attribute not in {"", "X"} and layer is not None:
        raise ValueError("Give the counts' place by `use` or by `layer`, not both.")
    if named.attribute not in {"", "X", "layers"}:
        values = named.get(data)
        names = getattr(values, "columns", None)
        return Counts(as_matrix(values, str(named)), str(named), modality, part.obs_names, names, is_whole=False)
    place = Slot(named.attribute or "X", named.key) if layer is None else layer_slot(part, layer)
    if not place.exists(part):
        raise KeyError(f"`{place}` is missing. Name the counts by `layer`, or by `use` among {list(part.obsm)}.")
    slot = str(place)
    is_antibody = np.ones(part.n_vars, bool)
    if "feature_types" in part.var:
        is_antibody = part.var["feature_types"].isin([ANTIBODY]).to_numpy()
        if not is_antibody.any():
            raise ValueError(
                f"`var['feature_types']` marks no variable as {ANTIBODY!r}. Read a 10x file with "
                "`gex_only=False`, or name the counts in `obsm` by `use`."
            )
    check_memory(32 * part.n_obs * int(is_antibody.sum()), f"Normalising `{slot}`", "Pass the proteins alone.")
    matrix = as_matrix(place.get(part), slot)
    is_whole = bool(is_antibody.all()) and not part.isbacked
    matrix = matrix if is_antibody.all() else matrix[:, np.flatnonzero(is_antibody)]
    return Counts(matrix, slot, modality, part.obs_names, part.var_names[is_antibody], is_whole)


def as_column(name: str) -> str:
    """Return an antibody's name as a column that can be saved. h5ad and zarr take a slash for a folder."""
    return name.replace("/", "_")


def savable_names(names: pd.Index) -> pd.Index:
    """Return the antibodies' names as columns, and say which had to change."""
    changed = {name: as_column(name) for name in names if isinstance(name, str) and "/" in name}
    columns = names.map(lambda name: changed.get(name, name)) if changed else names
    if columns.nunique() < names.nunique():
        raise ValueError(
            f"A column's name cannot be saved with a slash, and without it {list(changed)} would be confused "
            "with other antibodies. Rename them."
        )
    if changed:
        warn(f"A column's name cannot be saved with a slash, so these antibodies are renamed: {changed}.")
    return columns


def _protein_modality(data: Any) -> str | None:
    if not is_mudata(data):
        return None
    if len(found := [name for name in data.mod if name.lower() in PROTEIN_NAMES]) != 1:
        raise KeyError(f"Say which modality holds the proteins: set `use` to one of {list(data.mod)}.")
    return found[0]
