"""Scores of single cells."""

import numpy as np

from ..arrays import Array, Floats, Graph, Ints, stable_order
from ..backend.workers import Workers
from ..neighbors.distances import PANEL, Distances
from .estimate import MAX_EXACT_CELLS, pearson, sample_cells
from .loss import ROWS_PER_TASK, edges_of
from .ranks import rank_cells

# In a large set, ranks are taken among so many random cells: 0.98 then has a standard error of 0.003.
N_RANKED_CELLS = 4096
# A cell's place is told by its distances to so many random cells.
N_LANDMARKS = 2 * PANEL


def reliability(graph: Graph, embedding: Distances, seed: int, workers: Workers) -> Floats:
    """Return 1 - 2 s, where s is the share of strangers that lie as near as a cell's median neighbor.

    That is 1 among the neighbors and 0 at a random place, or worse. A cell without edges gets NaN.
    """
    n_cells, degrees = graph.n_nodes, np.diff(graph.indptr)
    tasks = workers.map(lambda task: _median_neighbors(graph, embedding, task), -(-n_cells // ROWS_PER_TASK))
    cells = np.flatnonzero(degrees).astype(np.int32)
    among = sample_cells(n_cells, n_cells if n_cells <= MAX_EXACT_CELLS else N_RANKED_CELLS, seed)
    medians = np.concatenate(tasks)[:, None]
    counts = rank_cells(embedding, cells, workers, targets=medians, among=among, count_ties=True).n_nearer[:, 0]
    # Half of its neighbors are rightly within reach.
    n_strangers = counts * (n_cells / len(among)) - (degrees[cells] + 1) // 2
    scores = np.full(n_cells, np.nan, np.float32)
    scores[cells] = np.clip(1 - 2 * n_strangers / np.maximum(n_cells - 1 - degrees[cells], 1), 0, 1)
    return scores


def _median_neighbors(graph: Graph, embedding: Distances, task: int) -> Ints:
    """Return, for each cell of a run that has edges, the neighbor at the median distance."""
    sources, targets, _ = edges_of(graph, task)
    order = stable_order(embedding.pairs(sources, targets))
    order = order[stable_order(sources[order])]
    firsts = np.flatnonzero(np.diff(sources, prepend=-1))
    return targets[order[(firsts + np.append(firsts[1:], len(sources)) - 1) // 2]] if len(firsts) else targets


def agreement(one: Distances, other: Distances, seed: int, workers: Workers) -> Array:
    """Return for each cell the correlation between two embeddings of its distances to the same random cells."""
    landmarks = sample_cells(one.n_cells, N_LANDMARKS, seed)

    def of_panels(start: int, stop: int) -> Array:
        probes = np.minimum(np.arange(start * PANEL, stop * PANEL, dtype=np.int32), one.n_cells - 1)
        sides = [
            np.hstack(
                [ruler.distances(ruler.from_probes(panel)(landmarks)) for panel in probes.reshape(-1, PANEL)]
            )
            for ruler in (one, other)
        ]
        return pearson(*sides)

    return np.concatenate(workers.ranges(of_panels, -(-one.n_cells // PANEL), 1))[: one.n_cells]
