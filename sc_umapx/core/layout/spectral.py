"""Laplacian eigenmaps on a fixed budget: power iteration on each level of a graph, coarsest first."""

import numpy as np
from scipy import sparse

from ..arrays import Array, Graph, Ints
from ..backend.workers import Workers
from .coarsen import Level, coarsen
from .components import label_components

# Even a path of this many nodes converges within the steps below.
N_COARSEST = 24
N_EIGENMAP_ROUNDS, EIGENMAP_ROUND_STEPS = 24, 8


def eigenmaps(level: Level, n_components: int, workers: Workers) -> Array:
    """Return each connected component's own eigenmaps, centred and of unit variance."""
    levels = coarsen(level, max(N_COARSEST, 4 * n_components), workers)
    rng = np.random.default_rng(0)
    vectors = np.zeros((levels[-1].graph.n_nodes, n_components))
    for current in reversed(levels):
        vectors = _iterate(current.graph, vectors + 0.01 * (rng.random(vectors.shape) - 0.5))
        if current is not level:
            vectors = vectors[current.parents]
    return vectors


def _iterate(graph: Graph, vectors: Array) -> Array:
    directed = graph.to_csr().astype(np.float64)
    adjacency = directed + directed.T
    degrees = np.maximum(adjacency @ np.ones(graph.n_nodes), 1e-30)
    walk, labels = sparse.diags(1 / degrees) @ adjacency, label_components(graph)
    share = degrees / np.bincount(labels, degrees)[labels]
    for _ in range(N_EIGENMAP_ROUNDS):
        for _ in range(EIGENMAP_ROUND_STEPS):
            vectors = 0.4 * vectors + 0.6 * (walk @ vectors)  # lazy enough that no mode alternates
        vectors = _orthonormal_within(vectors, labels, share)
    return vectors


def _orthonormal_within(vectors: Array, labels: Ints, share: Array) -> Array:
    """Gram-Schmidt in every component at once, starting from its constant vector."""
    done = [np.ones(len(vectors))]
    for column in vectors.T.copy():
        for earlier in done:
            column -= earlier * np.bincount(labels, column * earlier * share)[labels]
        done.append(column / (np.sqrt(np.bincount(labels, column * column * share))[labels] + 1e-12))
    return np.stack(done[1:], axis=1)
