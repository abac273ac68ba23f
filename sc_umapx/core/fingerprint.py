"""Checksums that tell whether a matrix still holds the same rows, in whatever order."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from .arrays import Array, Floats, Graph, Matrix, Scalar
from .backend import simd
from .backend.jit import inline, kernel
from .backend.workers import Workers

VALUES_PER_DIGEST_TASK = 1 << 18
GOLDEN_RATIO_BITS = np.uint64(0x9E3779B97F4A7C15)


def row_digests(matrix: Matrix, workers: Workers, *, any_column_order: bool = False) -> Array:
    """Return a checksum of each row's values as float32, the same for dense and sparse."""
    n_rows, n_columns = matrix.shape
    digests, salts = np.empty(n_rows, np.uint32), np.ones(n_columns, np.uint32)
    if not any_column_order:  # digests are stored, and only the raw stream stays the same in every numpy
        salts |= np.random.PCG64(0).random_raw(n_columns).astype(np.uint32)
    if sparse.issparse(matrix):
        graph = Graph.from_csr(matrix)
        workers.ranges(lambda start, stop: _digest_entries(graph, salts, start, stop, digests), n_rows, 8192)
        return digests
    step = max(1, VALUES_PER_DIGEST_TASK // n_columns)

    def digest(block: int) -> None:
        rows = slice(block * step, (block + 1) * step)
        with np.errstate(over="ignore"):
            _digest_rows(np.require(matrix[rows], np.float32, ["C", "W", "E"]), salts, digests[rows])

    workers.map(digest, -(-n_rows // step))
    return digests


def checksum(columns: Sequence[Array]) -> str:
    """Return one checksum of the same cells' digests, which sees whether their rows still go together."""
    mixed = columns[0].astype(np.uint64)
    for column in columns[1:]:
        mixed = mixed * GOLDEN_RATIO_BITS + column
    return f"{int((mixed * (mixed ^ GOLDEN_RATIO_BITS)).sum()):016x}"


def fingerprint(matrix: Matrix, workers: Workers, digests: Array | None = None) -> str:
    """Return the shape and checksum of a matrix, from its `row_digests` if those are at hand."""
    digests = row_digests(matrix, workers) if digests is None else digests
    return f"{matrix.shape[0]}x{matrix.shape[1]}:{checksum([digests])}"


@inline
def _folded_bits(value: Scalar) -> Scalar:
    # Adding zero makes -0.0 and 0.0 one value. Folding keeps round numbers' bits from being shifted out.
    bits = np.uint32(simd.float_bits(value + np.float32(0)))
    return np.uint32(bits ^ (bits >> np.uint32(15)))


@kernel
def _digest_rows(values: Floats, salts: Array, digests: Array) -> None:
    for row in range(len(digests)):
        total = np.uint32(0)
        for column in range(len(salts)):
            total = np.uint32(total + _folded_bits(values[row, column]) * salts[column])
        digests[row] = total


@kernel
def _digest_entries(graph: Graph, salts: Array, start: int, stop: int, digests: Array) -> None:
    for row in range(start, stop):
        total = np.uint32(0)
        for at in range(np.uint64(graph.indptr[row]), np.uint64(graph.indptr[row + 1])):
            total = np.uint32(total + _folded_bits(graph.weights[at]) * salts[np.uint32(graph.indices[at])])
        digests[row] = total
