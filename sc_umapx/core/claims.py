"""Test what another tool says its graph was built from, on a sample of the edges."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .arrays import Array, Graph, Ints, Matrix, dense
from .backend.workers import Workers
from .graph.space import sample_of
from .neighbors.distances import Distances, EuclideanDistances, distances_for
from .neighbors.frame import METRICS
from .neighbors.metric import Metric
from .neighbors.search import nearest_neighbors
from .scores.ranks import rank_cells

# A change to a fiftieth of the rows shows in about ten of so many edges.
N_CHECKED_EDGES = 256
# A length may be off by this share of itself and of the values' size: float32 dot products and files saved
# as float16 stay within that. So large a share of the edges must then match.
LENGTH_TOLERANCE, VALUE_TOLERANCE, MATCHING_SHARE = 0.005, 5e-4, 0.99
# With a transformer, scanpy records "euclidean" whatever was used.
USUAL_METRICS = [Metric(name) for name in (*METRICS, "manhattan", "sqeuclidean")]
# An approximate search misses some neighbors, but leaves them within a few hops. More than this share of
# close pairs without such a path means that groups of cells were never compared.
MAX_UNLINKED_SHARE, MIN_UNLINKED_PAIRS = 0.05, 4
FULL_WEIGHT = 0.999
N_NEAREST_CHECKS, MIN_LISTED_SHARE = 64, 0.7
# On an unrelated map, half of the neighbors are farther apart than the median pair.
N_MAP_CHECKS, MIN_MAP_CHECKS, MAX_TORN_SHARE = 1024, 100, 0.4


class Match(NamedTuple):
    """How well a view explains a graph's distances, under the metric and the leading columns that do so best."""

    share: float
    correlation: float
    metric: Metric
    n_columns: int | None = None

    @property
    def is_whole(self) -> bool:
        """Whether the distances were measured in this view as it is now."""
        return self.share >= MATCHING_SHARE

    @property
    def is_related(self) -> bool:
        """Whether they were measured in it, or in an earlier state of it."""
        return self.share > 0.2 or self.correlation > 0.9


def sample_edges(distances: sparse.csr_matrix) -> tuple[Ints, Ints, Array]:
    """Return the ends and lengths of some edges, none a loop."""
    edges = np.random.default_rng(0).integers(distances.nnz, size=N_CHECKED_EDGES if distances.nnz else 0)
    left, right = np.searchsorted(distances.indptr, edges, side="right") - 1, distances.indices[edges]
    return left[left != right], right[left != right], distances.data[edges][left != right].astype(np.float64)


def match_distances(values: Matrix, claimed: Metric, distances: sparse.csr_matrix, workers: Workers) -> Match:
    """Measure some edges again: by the claimed metric, the usual ones, and in fewer columns."""
    *ends, lengths = sample_edges(distances)
    if not lengths.any():
        return Match(1.0, 1.0, claimed)
    left, right = (dense(values[rows]).astype(np.float64) for rows in ends)
    pairs, size = np.arange(2 * len(left), dtype=np.int32).reshape(2, -1), np.sqrt(np.square(left).mean())

    def match(measured: Array, metric: Metric) -> Match:
        slack = LENGTH_TOLERANCE * lengths + VALUE_TOLERANCE * (size if metric.name == "euclidean" else 0.01)
        with np.errstate(invalid="ignore", divide="ignore"):
            correlation = np.nan_to_num(np.corrcoef(measured, lengths)[0, 1]) if len(lengths) > 1 else 0
        return Match(float((np.abs(measured - lengths) <= slack).mean()), float(correlation), metric)

    matches = []
    for metric in (claimed, *USUAL_METRICS):
        if metric.is_tuned:
            measured = EuclideanDistances.of(np.vstack([left, right]), metric.name, workers).pairs(*pairs)
        else:
            measured = np.array(
                [metric.pairwise(*rows).item() for rows in zip(left[:, None], right[:, None], strict=True)]
            )
        matches.append(match(measured, metric))
        if matches[-1].is_whole:
            return matches[-1]
    # Older versions of scanpy did not record `n_pcs`.
    leading = np.sqrt(np.cumsum(np.square(left - right), axis=1))
    n_columns = int(np.abs(leading - lengths[:, None]).sum(axis=0).argmin()) + 1
    fewer = match(leading[:, n_columns - 1], Metric())._replace(n_columns=n_columns)
    return fewer if fewer.is_whole else max(matches, key=lambda found: found.share)


def weights_follow(connectivities: sparse.csr_matrix, distances: sparse.csr_matrix) -> bool:
    """Tell whether the weights belong to these distances: then about half of those edges or more have one."""
    left, right, _ = sample_edges(distances)
    return not len(left) or bool(np.count_nonzero(connectivities[left, right]) > 0.3 * len(left))


def share_with_lost_edges(connectivities: Graph, distances: sparse.csr_matrix | None, k: int | None) -> float:
    """Return the share of a UMAP graph's cells that have surely lost neighbors. Each had `k`, if known.

    Its nearest neighbor and its duplicates give a cell edges of full weight. Some tools store no distance
    for duplicates, and a row may be short by those.
    """
    lengths = np.zeros(connectivities.n_nodes) if distances is None else np.diff(distances.indptr)
    n_missing = 1 - lengths if distances is None else min(k or math.inf, lengths.max()) - lengths
    if not len(short := np.flatnonzero(n_missing > 0)):
        return 0.0
    n_full = (connectivities.to_csr()[short] >= FULL_WEIGHT).getnnz(axis=1)
    if k is None or distances is None:  # where hardly any is full, the weights are not UMAP's
        return (n_full == 0).sum() / len(lengths) if (n_full > 0).mean() > 0.05 else 0.0
    return (n_full < n_missing[short] + (lengths[short] > 0)).sum() / len(lengths)


def has_unlinked_neighbors(
    values: Matrix, metric: Metric, distances: sparse.csr_matrix, connectivities: Graph, workers: Workers
) -> bool:
    """Tell whether cells that should be neighbors are far apart in the graph.

    That shows parts that were searched apart, and a batch that has moved as a whole, whose edges all still match.
    """
    n_cells = distances.shape[0]
    # A sample of this size holds about N_CHECKED_EDGES pairs of neighbors.
    size = min(n_cells, max(N_CHECKED_EDGES, math.isqrt(N_CHECKED_EDGES * n_cells**2 // max(distances.nnz, 1))))
    cells = np.sort(np.random.default_rng(0).choice(n_cells, size, replace=False))
    nearest = nearest_neighbors(values[cells], metric, 1, 0, workers, exact=True)
    radii = distances[cells].max(axis=1).toarray().ravel()
    is_due = nearest.distances[:, 0] < (1 - 4 * LENGTH_TOLERANCE) * radii
    graph, ends = connectivities.to_csr(), np.stack([cells, cells[nearest.indices[:, 0]]])[:, is_due]
    if not is_due.any() or not (ends := ends[:, np.ravel(graph[*ends]) == 0]).size:
        return False
    left, right = (graph[rows] + graph[rows] @ graph for rows in ends)
    n_unlinked = (left.multiply(right).getnnz(axis=1) == 0).sum()
    return bool(n_unlinked >= max(MIN_UNLINKED_PAIRS, MAX_UNLINKED_SHARE * is_due.sum()))


def lists_nearest(values: Matrix, metric: Metric, graph: sparse.csr_matrix, workers: Workers) -> bool:
    """Tell whether a graph joins most cells to their nearest neighbor in a view."""
    cells = sample_of(np.arange(graph.shape[0]), N_NEAREST_CHECKS)
    nearest = rank_cells(distances_for(values, metric, workers), cells, workers, k=1).nearest[:, 0]
    is_listed = np.ravel(graph[cells, nearest] + graph[nearest, cells]) > 0
    return bool(is_listed.mean() >= MIN_LISTED_SHARE)


def keeps_neighbors(data: Distances, embedding: Distances, workers: Workers) -> bool:
    """Tell whether a map of a sample of cells has anything to do with their distances in the data."""
    cells = np.arange(data.n_cells, dtype=np.int32)
    if len(cells) < MIN_MAP_CHECKS:
        return True
    typical = np.median(embedding.pairs(cells, np.random.default_rng(0).permutation(cells)))
    nearest = np.ascontiguousarray(rank_cells(data, cells, workers, k=1).nearest[:, 0])
    return bool((embedding.pairs(cells, nearest) > typical).mean() <= MAX_TORN_SHARE)
