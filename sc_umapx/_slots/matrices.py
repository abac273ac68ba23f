"""Whatever holds a user's numbers, as a plain array or CSR matrix that is known to be sound."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._runtime import check_memory
from ..core.arrays import Array
from ..core.backend.workers import Workers
from ..core.neighbors.search import Matrix

# Distances are stored as float32.
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-35, 1e35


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
            # On a twin, because the check may replace the arrays that it looks at.
            twin = sparse.csr_matrix if value.format == "csr" else sparse.csc_matrix
            value = twin((value.data, value.indices, value.indptr), shape=value.shape)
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
