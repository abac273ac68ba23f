"""Choose the search that suits a matrix and its metric."""

import threading

import numpy as np
from scipy import sparse

from ..arrays import Array, Floats, Graph, Matrix, Neighbors
from ..backend.workers import Workers
from . import sparse_search, top_k
from .frame import METRICS, Frame
from .ivf import index
from .ivf.index import InvertedFile
from .ivf.kmeans import squared_distances
from .metric import Metric

# Sparse input of up to so many values, or so few columns, is faster as a dense matrix.
MAX_DENSE_VALUES, MAX_DENSE_COLUMNS = 1 << 26, 256
# Below this many cells scanpy is exact under any metric.
MAX_BRUTE_FORCE_CELLS = 4096
# Comparing all pairs of sparse rows is ten times faster than NN-descent at 20,000 cells, so level about here.
MAX_EXACT_SPARSE_CELLS = 200_000
# With fewer values than this share, it is also faster than an exact search of dense rows.
SPARSE_SHARE = 0.25
# The index keeps neighbors in order as it finds them, which takes time in k squared.
MAX_INDEXED_K = 2000
# pynndescent's result depends on its number of threads, so that is fixed.
N_DESCENT_THREADS = 1
# numba's own thread pool, which pynndescent uses, aborts under two callers at once.
_DESCENT_LOCK = threading.Lock()


def nearest_neighbors(
    matrix: Matrix, metric: Metric, k: int, seed: int, workers: Workers, *, exact: bool = False
) -> Neighbors:
    """Return each row's `k` nearest other rows. Only NN-descent uses the seed."""
    if _suits_sparse_search(matrix, metric, exact=exact):
        return sparse_search.neighbors(matrix, metric.name, k, workers)
    matrix, n_cells = dense_if_cheap(matrix), matrix.shape[0]
    if metric.is_tuned and not sparse.issparse(matrix):
        if k > MAX_INDEXED_K:
            return _by_sorting(matrix, metric, k, workers)
        return InvertedFile.build(matrix, metric.name, k, workers, exact=exact).neighbors(workers)
    if exact or (n_cells < MAX_BRUTE_FORCE_CELLS and _suits_brute_force(metric)):
        precise = matrix.astype(np.float64)
        return top_k.from_blocks(lambda at: metric.pairwise(precise[at], precise), (n_cells, n_cells), k, workers)
    return nn_descent(matrix, metric, k, seed)


def _suits_sparse_search(matrix: Matrix, metric: Metric, *, exact: bool) -> bool:
    n_cells, n_features = matrix.shape
    if not (metric.is_tuned and metric.name in sparse_search.SEARCHED_METRICS and n_features > MAX_DENSE_COLUMNS):
        return False
    if _stays_sparse(matrix):
        return exact or n_cells <= MAX_EXACT_SPARSE_CELLS
    # By the values and not their container, so that both give the same bits.
    values = matrix.data if sparse.issparse(matrix) else matrix
    return bool(
        n_cells <= index.MAX_EXACT_CELLS and np.count_nonzero(values) < SPARSE_SHARE * n_cells * n_features
    )


def _by_sorting(matrix: Array, metric: Metric, k: int, workers: Workers) -> Neighbors:
    frame = Frame.fit(matrix, metric.name, workers)
    points = frame.apply(matrix, workers)
    return top_k.from_blocks(
        lambda at: frame.distances(squared_distances(points[at], points)), (len(points), len(points)), k, workers
    )


def euclidean_rows(matrix: Matrix, metric: Metric, workers: Workers) -> Floats:
    """Return rows of whole vectors whose Euclidean distances roughly follow `metric`, up to scale."""
    matrix = dense_if_cheap(matrix)
    if sparse.issparse(matrix):
        # Adding columns together under random signs keeps distances on average.
        n_features, rng = matrix.shape[1], np.random.default_rng(0)
        signs, sums = rng.choice([-1.0, 1.0], n_features), rng.integers(MAX_DENSE_COLUMNS, size=n_features)
        matrix = (matrix @ sparse.csr_matrix((signs, (np.arange(n_features), sums)))).toarray()
    return Frame.fit(matrix, metric.name if metric.name in METRICS else "euclidean", workers).apply(
        matrix, workers
    )


def dense_if_cheap(matrix: Matrix) -> Matrix:
    """Return a sparse matrix as a dense one, unless that would be large."""
    return matrix.toarray() if sparse.issparse(matrix) and not _stays_sparse(matrix) else matrix


def _stays_sparse(matrix: Matrix) -> bool:
    n_cells, n_features = matrix.shape
    return bool(
        sparse.issparse(matrix) and n_cells * n_features > MAX_DENSE_VALUES and n_features > MAX_DENSE_COLUMNS
    )


def _suits_brute_force(metric: Metric) -> bool:
    from sklearn.neighbors import VALID_METRICS

    return callable(metric.function) or metric.name in VALID_METRICS["brute"]


def nn_descent(matrix: Matrix, metric: Metric, k: int, seed: int) -> Neighbors:
    """Return approximate neighbors by pynndescent."""
    from pynndescent import NNDescent

    function = metric.compiled()
    # pynndescent sorts and normalises its input in place, so it gets a copy.
    with _DESCENT_LOCK:
        indices, distances = NNDescent(
            matrix.astype(np.float32, order="C") if isinstance(matrix, np.ndarray) else matrix.astype(np.float32),
            metric=function if callable(metric.function) else metric.name,
            metric_kwds=dict(metric.options),
            n_neighbors=k + 1,
            random_state=seed % 2**32,
            n_jobs=N_DESCENT_THREADS,
        ).neighbor_graph
    indptr: Array = np.arange(len(indices) + 1) * indices.shape[1]
    return top_k.from_graph(Graph(indptr, indices.ravel(), distances.ravel()), k)
