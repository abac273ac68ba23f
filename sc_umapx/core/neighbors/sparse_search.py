"""Exact neighbors in a wide sparse matrix: every row against a few dense ones at a time."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from ..arrays import Array, Floats, Graph, Neighbors, aligned_zeros
from ..backend import simd
from ..backend.jit import kernel
from ..backend.simd import LANES
from ..backend.workers import Workers
from ..graph.fuzzy import as_graph
from ..linalg import TILE
from . import top_k

SEARCHED_METRICS = ("euclidean", "cosine")
VALUES_PER_TASK = 1 << 22


def neighbors(matrix: Any, metric: str, k: int, workers: Workers) -> Neighbors:
    """Return each row's `k` nearest other rows."""
    points, exponent = _framed(matrix, metric)
    cells, norms = Graph.from_csr(points), _squared_lengths(points).astype(np.float32)

    def squared_distances(at: slice) -> Floats:
        queries, products = aligned_zeros((points.shape[1], TILE)), np.empty((cells.n_nodes, TILE), np.float32)
        block = points[at].tocoo()
        queries[block.col, block.row] = -2 * block.data
        _add_products(cells, norms, queries, products)
        return np.add(products.T[: block.shape[0]], norms[at, None], order="C")

    found = as_graph(top_k.from_blocks(squared_distances, (cells.n_nodes, cells.n_nodes), k, workers, step=TILE))
    # Dot products cancel, so the winners are measured again by their differences.
    sources, step = found.sources, max(1, VALUES_PER_TASK * cells.n_nodes // max(points.nnz, cells.n_nodes))

    def measure(task: int) -> None:
        at = slice(task * step, (task + 1) * step)
        squared = _squared_lengths(points[sources[at]] - points[found.indices[at]])
        found.weights[at] = (
            np.ldexp(squared, 2 * exponent - 1) if metric == "cosine" else np.ldexp(np.sqrt(squared), exponent)
        )

    workers.map(measure, -(-len(sources) // step))
    return top_k.from_graph(found, k)


def _framed(matrix: Any, metric: str) -> tuple[Any, int]:
    """Return float32 rows without an offset, and the power of two that they were divided by."""
    points = sparse.csr_matrix(matrix.astype(np.float64))
    points.eliminate_zeros()
    points = _directions(points) if metric == "cosine" else points
    is_full = np.bincount(points.indices, minlength=points.shape[1]) == points.shape[0]
    points.data -= (is_full * points[0].toarray()[0])[points.indices]
    exponent = math.frexp(np.abs(points.data).max(initial=0))[1]
    points.data = np.ldexp(points.data, -exponent).astype(np.float32)
    return points, exponent


def _directions(matrix: Any) -> Any:
    """Return unit rows. As in `Frame`, a row of zeros points along an extra axis."""
    lengths = np.sqrt(_squared_lengths(matrix))
    unit = sparse.diags(1 / np.where(lengths > 0, lengths, 1)) @ matrix
    return sparse.hstack([unit, sparse.csr_matrix(lengths[:, None] == 0)], format="csr").sorted_indices()


def _squared_lengths(matrix: Any) -> Array:
    squares = sparse.csr_matrix(
        (np.square(matrix.data, dtype=np.float64), matrix.indices, matrix.indptr), matrix.shape
    )
    return squares @ np.ones(matrix.shape[1])


@kernel
def _add_products(cells: Graph, norms: Floats, queries: Floats, products: Floats) -> None:
    for cell in range(len(norms)):
        low = high = simd.splat(norms[cell])
        for at in range(np.uint64(cells.indptr[cell]), np.uint64(cells.indptr[cell + 1])):
            feature, value = np.uint32(cells.indices[at]), cells.weights[at]
            low = simd.fma(simd.load(queries, (feature, 0)), value, low)
            high = simd.fma(simd.load(queries, (feature, LANES)), value, high)
        simd.store(products, (cell, 0), low)
        simd.store(products, (cell, LANES), high)
