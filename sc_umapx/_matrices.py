"""Whatever holds a user's numbers, as a plain array or CSR matrix that is known to be sound."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ._runtime import check_memory
from .core.arrays import Array, Graph, Ints, Matrix, offsets
from .core.backend.workers import Workers
from .core.graph.audit import audit
from .core.graph.symmetric import symmetrise

# Distances are stored as float32.
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-35, 1e35
# So many rows of a full matrix of distances show whether zeros fill in for missing ones.
N_CHECKED_ROWS = 64


def as_matrix(value: Any, slot: str) -> Matrix:
    """Return a 2-D array or a canonical CSR matrix of real numbers. It may share memory with `value`."""
    value = _in_memory(value, slot)
    if isinstance(value, pd.DataFrame):
        if text := [name for name, dtype in value.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)]:
            raise TypeError(f"`{slot}` has columns that are not numbers: {text[:5]}. Drop or convert them.")
        is_plain = all(isinstance(dtype, np.dtype) and dtype.kind != "b" for dtype in value.dtypes)
        value = value.to_numpy() if is_plain else value.to_numpy(np.float64, na_value=np.nan)
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(np.float64), np.nan)
    matrix: Matrix = as_csr(value, slot) if sparse.issparse(value) else np.asarray(value)
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"`{slot}` holds {matrix.dtype}, not real numbers. Convert it with `.astype(float)`.")
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise ValueError(f"`{slot}` has shape {matrix.shape}. It must be cells by at least one feature.")
    if sparse.issparse(matrix) and not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _in_memory(value: Any, slot: str) -> Any:
    """Load what is on disk or not yet computed."""
    if isinstance(value, np.ndarray | pd.DataFrame) or sparse.issparse(value):
        return value
    if hasattr(value, "to_memory"):  # sparse and on disk
        return value.to_memory()
    if isinstance(getattr(value, "dtype", None), np.dtype) and not sparse.issparse(getattr(value, "_meta", None)):
        n_bytes = math.prod(value.shape) * value.dtype.itemsize
        check_memory(n_bytes, f"Loading `{slot}`", "Use fewer columns, such as a PCA, or a sparse matrix.")
    return value.compute() if hasattr(value, "compute") else value


def as_csr(value: Any, slot: str) -> sparse.csr_matrix:
    """Return a CSR matrix whose structure can be followed safely. It may share memory with `value`."""
    try:
        if getattr(value, "format", None) in {"csr", "csc"}:
            # On a second matrix, because the check may replace the arrays that it looks at.
            kind = sparse.csr_matrix if value.format == "csr" else sparse.csc_matrix
            value = kind((value.data, value.indices, value.indptr), shape=value.shape)
            value.check_format()
        return sparse.csr_matrix(value)
    except ValueError as error:
        raise ValueError(
            f"`{slot}` is not a valid matrix, or has indices out of range ({error}). Build it again."
        ) from None


def magnitude(matrix: Matrix, workers: Workers) -> float:
    """Return the largest absolute value; NaN if there is one."""
    values: Array = matrix.data if sparse.issparse(matrix) else matrix

    def bounds(start: int, stop: int) -> tuple[float, float]:
        return float(values[start:stop].min(initial=0)), float(values[start:stop].max(initial=0))

    grain = max(1, (1 << 18) * len(values) // max(1, values.size))
    return float(np.abs(workers.ranges(bounds, len(values), grain)).max())


def check_finite(matrix: Matrix, slot: str, workers: Workers) -> None:
    """Refuse NaN, infinity and values whose distances float32 could not hold."""
    top = magnitude(matrix, workers)
    if not np.isfinite(top):
        if sparse.issparse(matrix):
            rows = np.unique(matrix.tocoo().row[~np.isfinite(matrix.data)])
        else:
            rows = np.flatnonzero(~np.isfinite(matrix).all(axis=1))
        raise ValueError(
            f"`{slot}` has NaN or infinite values in {len(rows)} cells, first in row {rows[0]}. "
            "Remove those cells, or recompute it."
        )
    if top and not MIN_MAGNITUDE < top < MAX_MAGNITUDE:
        raise ValueError(
            f"The largest value in `{slot}` is {top:g}, so its distances do not fit float32. Rescale it."
        )


def measured_rows(matrix: Matrix, slot: str, workers: Workers) -> Array:
    """Return which rows are not all NaN, having checked those."""
    present = np.ones(matrix.shape[0], bool)
    if np.isnan(magnitude(matrix, workers)):
        if sparse.issparse(matrix):
            n_stored = np.diff(matrix.indptr)
            n_nan = np.bincount(matrix.tocoo().row[np.isnan(matrix.data)], minlength=len(present))
        else:
            n_stored, n_nan = matrix.shape[1], np.isnan(matrix).sum(axis=1)
        present = n_nan == 0
        if len(partly := np.flatnonzero(~present & (n_nan < n_stored))):
            raise ValueError(
                f"`{slot}` is partly NaN in {len(partly)} cells, first in row {partly[0]}. "
                "Fill in those values, or set the whole row to NaN to say that a cell has none."
            )
    if present.any():
        check_finite(matrix if present.all() else matrix[present], slot, workers)
    return present


def label_codes(labels: Any) -> Ints:
    """Return codes that follow the sorted names, so that no order of categories changes them; -1 if missing."""
    codes, names = pd.factorize(labels)
    ranks = pd.factorize(np.array([str(name) for name in names], object), sort=True)[0]
    return np.append(ranks, -1)[codes].astype(np.int32)


def as_connectivities(value: Any, slot: str, workers: Workers) -> Graph:
    """Return anyone's weights as a symmetric, sorted graph in (0, 1] without loops. `value` is untouched."""
    matrix = as_csr(value if sparse.issparse(value) else as_matrix(value, slot), slot)
    graph = Graph.from_csr(matrix)
    defects = audit(graph, workers)
    if defects.n_negative_or_nan or (defects.n_untidy and np.isinf(graph.weights).any()):
        raise ValueError(
            f"`{slot}` has negative, NaN or infinite weights. Compute it again, with weights of 0 or more."
        )
    if defects.n_untidy:
        edges = graph.to_csr().tocoo()
        is_edge = (edges.row != edges.col) & (edges.data > 0)
        tidy = sparse.csr_matrix((edges.data[is_edge], (edges.row[is_edge], edges.col[is_edge])), matrix.shape)
        tidy.data /= max(1.0, tidy.data.max(initial=0))
        graph = Graph.from_csr(tidy)
        defects = audit(graph, workers)
    if not len(graph.indices):
        raise ValueError(f"`{slot}` has no edges. Run `pp.neighbors` again.")
    return symmetrise(graph, 1.0, workers) if defects.asymmetry else graph


def as_distances(value: Any, slot: str, n_cells: int, *, may_lack: bool = False) -> Matrix:
    """Return checked distances, mirrored if each pair is given once. With `may_lack`, a cell may be all NaN."""
    matrix = as_csr(value, slot) if sparse.issparse(value) else as_matrix(value, slot)
    if matrix.shape != (n_cells, n_cells):
        raise ValueError(f"`{slot}` has shape {matrix.shape}, but distances must be ({n_cells}, {n_cells}).")
    values = matrix.data if sparse.issparse(matrix) else matrix
    if may_lack and not sparse.issparse(matrix) and not (present := ~np.isnan(matrix).all(axis=1)).all():
        values = matrix[np.ix_(present, present)]
    if not (lowest := values.min(initial=0)) >= -1e-6:  # 1 - cos rounds to just below zero
        raise ValueError(f"`{slot}` has negative or NaN distances. Use `inf` for pairs that cannot be neighbors.")
    if sparse.issparse(matrix):
        return _listed_distances(matrix)
    matrix = np.maximum(matrix, 0) if lowest else matrix
    some = values[:: -(-len(values) // N_CHECKED_ROWS) or 1]
    return _without_blanks(matrix, slot) if np.count_nonzero(some) < 0.75 * some.size else matrix


def _listed_distances(matrix: sparse.csr_matrix) -> sparse.csr_matrix:
    """Return each cell's finite distances to others. In lists of nearest neighbors, some pair is listed twice."""
    edges = Graph.from_csr(matrix)
    rows, columns, lengths = edges.sources, edges.indices, np.maximum(edges.weights, 0)
    is_kept = np.isfinite(lengths) & (rows != columns)
    rows, columns, lengths = rows[is_kept], columns[is_kept], lengths[is_kept]
    indptr = offsets(np.bincount(rows, minlength=edges.n_nodes))
    if np.ptp(np.diff(indptr)):
        is_listed = sparse.csr_matrix((np.ones(len(rows), bool), columns, indptr), matrix.shape)
        if not is_listed.multiply(is_listed.T).nnz:
            return sparse.csr_matrix(
                (np.tile(lengths, 2), (np.r_[rows, columns], np.r_[columns, rows])), matrix.shape
            )
    return Graph(indptr, columns, lengths).to_csr()


def _without_blanks(matrix: Array, slot: str) -> Array:
    """Fill in the triangle that was left at zero, and refuse other zeros that stand for no distance."""
    if not ((matrix > 0) & (matrix.T > 0)).any():
        matrix = np.maximum(matrix, matrix.T)
    # Cells at distance 0 are duplicates, and so equally far from any third.
    for row in matrix[:: -(-len(matrix) // N_CHECKED_ROWS)]:
        others = matrix[np.flatnonzero(row == 0)[:N_CHECKED_ROWS]]
        if not np.allclose(others, row, atol=1e-3 * row[np.isfinite(row)].max(initial=0), equal_nan=True):
            raise ValueError(
                f"`{slot}` is zero for many pairs of cells that are not duplicates. If zero stands for no "
                "distance, pass a sparse matrix, or use `inf` instead."
            )
    return matrix
