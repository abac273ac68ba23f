"""UMAP's loss: the cross-entropy between the graph's memberships p and the embedding's similarities q."""

import numpy as np

from ..arrays import Array, Floats, Graph, Ints
from ..backend.simd import PANEL
from ..backend.workers import Workers
from ..neighbors.distances import Distances
from .estimate import Estimate, mean, random_others

# q stays this far from 0 and 1, so that two cells on one spot cost much but not infinitely much.
MIN_SIMILARITY = 1e-12
# Sampled pairs come in this many batches of this size; their sum is then good to about 0.3%.
N_PAIR_BATCHES, PAIRS_PER_BATCH = 64, 1 << 15
ROWS_PER_TASK = 4096


def cross_entropy(
    graph: Graph, embedding: Distances, a: float, b: float, seed: int | None, workers: Workers
) -> Estimate:
    """Return the sum over pairs of p log(p / q) + (1 - p) log((1 - p) / (1 - q)).

    That is the cost -log(1 - q) of every pair as if it had no edge, and a correction for each edge.
    The first is summed exactly without a `seed`, and sampled with one.
    """
    from scipy.special import xlogy

    n_cells, limit = graph.n_nodes, -np.log(MIN_SIMILARITY)

    def log_odds(distances: Floats) -> Array:
        with np.errstate(divide="ignore"):
            return np.clip(-2 * b * np.log(distances, dtype=np.float64) - np.log(a), -limit, limit)

    def repulsion(distances: Floats) -> Array:
        return np.log1p(np.exp(log_odds(distances)))

    def of_edges(task: int) -> float:
        sources, targets, weights = edges_of(graph, task)
        once = sources < targets
        p = weights[once].astype(np.float64)
        distances = embedding.pairs(sources[once], targets[once])
        return float((xlogy(p, p) + xlogy(1 - p, 1 - p) - p * log_odds(distances)).sum())

    def to_later_cells(panel: int) -> float:
        cells = np.arange(panel * PANEL, n_cells, dtype=np.int32)
        costs = repulsion(embedding.distances(embedding.from_queries(np.resize(cells, PANEL))(cells)))
        return float(np.tril(costs[:PANEL], -1).sum() + costs[PANEL:].sum())

    def of_random_pairs(batch: int) -> float:
        rng = np.random.default_rng([seed or 0, batch])
        cells = np.sort(rng.integers(n_cells, size=PAIRS_PER_BATCH, dtype=np.int32))
        return float(repulsion(embedding.pairs(cells, random_others(cells, n_cells, rng))).mean())

    correction = sum(workers.map(of_edges, -(-n_cells // ROWS_PER_TASK), "scores"))
    if seed is None:
        return Estimate(correction + sum(workers.map(to_later_cells, -(-n_cells // PANEL), "scores")))
    total = mean(np.array(workers.map(of_random_pairs, N_PAIR_BATCHES)) * (n_cells * (n_cells - 1) / 2))
    return Estimate(correction + total, total.standard_error)


def edges_of(graph: Graph, task: int) -> tuple[Ints, Ints, Floats]:
    """Return the sources, targets and weights of the edges in one task's ROWS_PER_TASK rows."""
    first = task * ROWS_PER_TASK
    part = graph._replace(indptr=graph.indptr[first : first + ROWS_PER_TASK + 1])
    edges = slice(part.indptr[0], part.indptr[-1])
    return part.sources + np.int32(first), graph.indices[edges], graph.weights[edges]
