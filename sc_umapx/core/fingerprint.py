"""A checksum that tells whether a matrix still holds the same rows, in whatever order."""

from typing import Any

import numpy as np
from scipy import sparse

from .arrays import Array
from .backend.jit import kernel
from .backend.workers import Workers

BLOCK_VALUES = 1 << 18


def fingerprint(matrix: Any, workers: Workers) -> str:
    """Return a digest of the values as float32, the same for dense and sparse."""
    n_rows, n_columns = matrix.shape
    # Digests are stored, and only the raw stream is promised to stay the same in every numpy.
    salts = np.random.PCG64(0).random_raw(n_columns).astype(np.uint32) | np.uint32(1)
    is_sparse = sparse.issparse(matrix)
    step = n_rows if is_sparse else max(1, BLOCK_VALUES // n_columns)

    def digest(block: int) -> int:
        if is_sparse:
            bits = sparse.csr_matrix((_bits(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
            rows = bits @ salts
        else:
            values = _bits(matrix[block * step : (block + 1) * step])
            rows = np.empty(len(values), np.uint32)
            _salt_rows(values, salts, rows)
        wide = rows.astype(np.uint64)
        return int((wide * (wide ^ np.uint64(0x9E3779B97F4A7C15))).sum())

    return f"{n_rows}x{n_columns}:{sum(workers.map(digest, -(-n_rows // step))) % 2**64:016x}"


def _bits(values: Array) -> Array:
    with np.errstate(over="ignore"):
        # Adding zero makes -0.0 and 0.0 one value. Folding keeps round numbers' bits from being shifted out.
        bits = np.add(values, np.float32(0), dtype=np.float32, order="C", casting="unsafe").view(np.uint32)
    bits ^= bits >> np.uint32(15)
    return bits


@kernel
def _salt_rows(bits: Array, salts: Array, rows: Array) -> None:
    for row in range(len(rows)):
        total = np.uint32(0)
        for column in range(len(salts)):
            total = np.uint32(total + bits[row, column] * salts[column])
        rows[row] = total
