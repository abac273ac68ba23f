"""The modalities of a MuData, and how their cells line up with the whole. mudata itself is never imported."""

import sys
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..core.arrays import Array, Matrix

RNA_NAMES = ("rna", "gex", "gene expression")


def is_mudata(data: Any) -> bool:
    """Tell a MuData from anything else. Whoever has one has imported mudata."""
    return "mudata" in sys.modules and isinstance(data, sys.modules["mudata"].MuData)


def modality_names(mdata: Any) -> list[str]:
    """Return the modalities, RNA first."""
    return sorted(mdata.mod, key=lambda name: name.lower() not in RNA_NAMES)


def split_name(data: Any, name: str) -> tuple[str | None, str | None]:
    """Return the modality and the key in "rna:X_pca", "rna" or "X_pca"; None for what is not named."""
    for modality in sorted(data.mod, key=len, reverse=True) if is_mudata(data) else ():
        if name == modality or name.startswith(f"{modality}:"):
            return modality, name[len(modality) + 1 :] or None
    return None, name


def part_of(data: Any, modality: str | None) -> AnnData:
    """Return a modality, or for None the data itself."""
    return data if modality is None else data.mod[modality]


def positions_in(data: Any, modality: str | None) -> Array | None:
    """Return where a modality's cells are in the whole, by name; None if they are all there in order."""
    if modality is None or (names := data.mod[modality].obs_names).equals(data.obs_names):
        return None
    if not (names.is_unique and data.obs_names.is_unique):
        raise ValueError(
            f"The cells of `mod[{modality!r}]` cannot be matched by name, because names repeat. "
            "Give each cell one name of its own, the same in every modality."
        )
    positions = data.obs_names.get_indexer(names)
    if (unknown := positions < 0).any():
        raise ValueError(
            f"`mod[{modality!r}]` has {unknown.sum()} cells that the MuData lacks, first {names[unknown][0]!r}. "
            "Call `mdata.update()`."
        )
    return positions


def align_rows(matrix: Matrix, positions: Array | None, n_cells: int) -> Matrix:
    """Return a modality's rows in the order of the whole. Absent cells get NaN; if sparse, in the first column."""
    if positions is None:
        return matrix
    dtype = np.result_type(matrix.dtype, np.float32)
    if not sparse.issparse(matrix):
        aligned = np.full((n_cells, matrix.shape[1]), np.nan, dtype)
        aligned[positions] = matrix
        return aligned
    rows = np.full(n_cells, len(positions))
    rows[positions] = np.arange(len(positions))
    absent = sparse.csr_matrix(([np.nan], ([0], [0])), (1, matrix.shape[1]), dtype)
    return sparse.vstack([matrix, absent], "csr", dtype)[rows]


def align_pairs(matrix: Matrix, positions: Array | None, n_cells: int) -> Matrix:
    """Return a modality's cell-by-cell matrix in the order of the whole. Absent cells get NaN, or no entries."""
    if positions is None:
        return matrix
    if sparse.issparse(matrix):
        pairs = matrix.tocoo()
        return sparse.csr_matrix((pairs.data, (positions[pairs.row], positions[pairs.col])), (n_cells, n_cells))
    aligned = np.full((n_cells, n_cells), np.nan, np.float32)
    aligned[np.ix_(positions, positions)] = matrix
    return aligned


def on_all_cells(mdata: Any, modality: str, values: pd.Series) -> pd.Series:
    """Return a modality's values in the order of the MuData's cells, missing where it lacks a cell."""
    rows = np.asarray(mdata.obsmap[modality], np.int64).ravel() - 1
    return values.reset_index(drop=True).reindex(rows).set_axis(mdata.obs_names)
