"""Scores of single cells."""

import numpy as np

from ..arrays import Array, Floats, Graph, Ints, stable_order
from ..backend.simd import PANEL
from ..backend.workers import Workers
from ..neighbors.distances import Distances
from .estimate import MAX_FULLY_SCORED_CELLS, pearson, sample_cells
from .loss import ROWS_PER_TASK, edges_of
from .ranks import rank_cells

# In a large set, ranks are taken among this many random cells: 0.98 then has a standard error of 0.003.
N_RANKED_CELLS = 4096
# `agreement` describes a cell's position by its distances to this many random cells.
N_POSITION_LANDMARKS = 2 * PANEL


def reliability(graph: Graph, embedding: Distances, seed: int, workers: Workers) -> Floats:
    """Return 1 - 2 s, where s is the share of non-neighbors that lie as near as a cell's median neighbor.

    That is 1 for a cell among its neighbors and 0 at a random place or worse. A cell without edges gets NaN.
    """
    n_cells, degrees = graph.n_nodes, np.diff(graph.indptr)
    tasks = workers.map(lambda task: _median_neighbors(graph, embedding, task), -(-n_cells // ROWS_PER_TASK))
    cells = np.flatnonzero(degrees).astype(np.int32)
    among = sample_cells(n_cells, n_cells if n_cells <= MAX_FULLY_SCORED_CELLS else N_RANKED_CELLS, seed)
    medians = np.concatenate(tasks)[:, None]
    counts = rank_cells(embedding, cells, workers, targets=medians, among=among, count_ties=True).n_nearer[:, 0]
    # Half of a cell's neighbors lie within the median distance, and do not count against it.
    n_non_neighbors = counts * (n_cells / len(among)) - (degrees[cells] + 1) // 2
    scores = np.full(n_cells, np.nan, np.float32)
    scores[cells] = np.clip(1 - 2 * n_non_neighbors / np.maximum(n_cells - 1 - degrees[cells], 1), 0, 1)
    return scores


def _median_neighbors(graph: Graph, embedding: Distances, task: int) -> Ints:
    """Return, for each of a task's cells that has edges, the neighbor at the median distance."""
    sources, targets, _ = edges_of(graph, task)
    order = stable_order(embedding.pairs(sources, targets))
    order = order[stable_order(sources[order])]
    firsts = np.flatnonzero(np.diff(sources, prepend=-1))
    return targets[order[(firsts + np.append(firsts[1:], len(sources)) - 1) // 2]] if len(firsts) else targets


def agreement(one: Distances, other: Distances, seed: int, workers: Workers) -> Array:
    """Return for each cell the correlation between two embeddings of its distances to the same random cells."""
    landmarks = sample_cells(one.n_cells, N_POSITION_LANDMARKS, seed)

    def to_landmarks(side: Distances, cells: Ints) -> Floats:
        panels = cells.reshape(-1, PANEL)
        return np.hstack([side.distances(side.from_queries(panel)(landmarks)) for panel in panels])

    def of_panels(start: int, stop: int) -> Array:
        queries = np.minimum(np.arange(start * PANEL, stop * PANEL, dtype=np.int32), one.n_cells - 1)
        return pearson(to_landmarks(one, queries), to_landmarks(other, queries))

    return np.concatenate(workers.ranges(of_panels, -(-one.n_cells // PANEL), 1))[: one.n_cells]
