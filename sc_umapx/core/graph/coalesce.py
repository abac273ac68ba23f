"""Intersection and union of fuzzy sets of edges. Memberships are held as costs, -log(membership)."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from scipy import sparse

from ..arrays import Array, Floats, Graph
from ..backend.approx import log
from ..backend.workers import Workers
from .fuzzy import calibrate
from .symmetric import concatenate, symmetrise

type Combine = Literal["intersection", "union"]
# The rows that are combined at a time, so that their temporary arrays fit in the cache.
COMBINED_ROWS = 4096


def cost_of(memberships: Array) -> Array:
    """Return -log, which stays finite."""
    return 0 - log(np.maximum(memberships, 1e-300, dtype=np.float64))


def combine_graphs(
    graphs: list[Graph], weights: list[float], combine: Combine, floor: float, workers: Workers
) -> Graph:
    """Return the joint cost of every edge that a graph of positive weight has. Their rows are sorted."""
    top = max(weights)
    used = [(graph.to_csr(), weight / top) for graph, weight in zip(graphs, weights, strict=True) if weight > 0]

    def combine_block(block: int) -> Graph:
        at = slice(block * COMBINED_ROWS, (block + 1) * COMBINED_ROWS)
        return _combine_rows([(matrix[at], weight) for matrix, weight in used], combine, floor)

    return concatenate(workers.map(combine_block, -(-graphs[0].n_nodes // COMBINED_ROWS)), workers)


def _combine_rows(parts: list[tuple[Any, float]], combine: Combine, floor: float) -> Graph:
    patterns = [
        sparse.csr_matrix((np.ones_like(rows.data), rows.indices, rows.indptr), rows.shape) for rows, _ in parts
    ]
    edges = sum(patterns[1:], patterns[0])
    costs, either = np.zeros(edges.nnz), np.zeros(edges.nnz)
    for (rows, weight), pattern in zip(parts, patterns, strict=True):
        its = np.flatnonzero((edges + pattern).data > edges.data)
        if combine == "union":
            either[its] += (1 - either[its]) * weight * rows.data.astype(np.float64)
        else:
            own = np.full(edges.nnz, cost_of(np.array([floor]))[0])
            own[its] = cost_of(rows.data)
            costs += weight * own
    costs = cost_of(either) if combine == "union" else costs
    return Graph.from_csr(edges)._replace(weights=np.maximum(costs, 0).astype(np.float32))


def reset_local_connectivity(costs: Graph, n_neighbors: int, workers: Workers) -> Graph:
    """Give each cell's best edge the weight 1, make its weights sum to log2(k), and symmetrise."""
    is_linked = np.diff(costs.indptr) > 0
    lowest: Floats = np.zeros(costs.n_nodes, np.float32)
    lowest[is_linked] = np.minimum.reduceat(costs.weights, costs.indptr[:-1][is_linked])
    return symmetrise(calibrate(costs, lowest, math.log2(n_neighbors), workers), 1.0, workers)


def pooled_distances(parts: Sequence[Any], weights: Sequence[float]) -> Any:
    """Put weighted graphs' distances side by side, each on its own scale; None if one has none."""
    blocks = []
    for distances, weight in zip(parts, weights, strict=True):
        if weight > 0:
            if distances is None:
                return None
            block = sparse.csr_matrix(distances, dtype=np.float64)
            is_measured = (block.data > 0) & (block.data < np.inf)
            blocks.append(block * (weight / (block.data[is_measured].mean() if is_measured.any() else 1)))
    return sparse.hstack(blocks, format="csr")
