"""Test data, and oracles that share no code with the package."""

import hashlib
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import sc_umapx as ux

# A number of cells for each search. Neither is a multiple of the vector width.
N_EXACT, N_APPROXIMATE = 403, 10_203


def blobs(n_cells=N_EXACT, n_features=10, n_types=4, *, apart=6.0, seed=0):
    """Return float32 Gaussian clusters, and each cell's cluster."""
    rng = np.random.default_rng(seed)
    types = rng.integers(n_types, size=n_cells)
    centres = apart * rng.normal(size=(n_types, n_features))
    return (centres[types] + rng.normal(size=(n_cells, n_features))).astype(np.float32), types


def cells(points, types=None):
    """Return an AnnData with `points` as its PCA, and no `X`."""
    obs = pd.DataFrame(index=np.arange(points.shape[0]).astype(str))
    if types is not None:
        obs["cell_type"] = pd.Categorical(np.asarray(types).astype(str))
    return AnnData(obs=obs, obsm={"X_pca": points})


def with_graph(connectivities):
    """Return an AnnData with bare connectivities and nothing else."""
    adata = AnnData(obs=pd.DataFrame(index=np.arange(connectivities.shape[0]).astype(str)))
    adata.obsp["connectivities"] = connectivities
    return adata


def stored_neighbors(adata, key="distances"):
    """Return the indices and distances of each cell's neighbors, in stored order."""
    matrix = adata.obsp[key]
    return matrix.indices.reshape(adata.n_obs, -1), matrix.data.reshape(adata.n_obs, -1)


def recall(adata, points=None, metric="euclidean", rows=None, **options):
    """Return the share of stored neighbors that float64 brute force puts among the nearest, ties included."""
    points = np.asarray(adata.obsm["X_pca"] if points is None else points, np.float64)
    rows = np.arange(0, adata.n_obs, 1 + adata.n_obs // 500) if rows is None else rows
    indices, stored = (values[rows] for values in stored_neighbors(adata))
    assert (np.diff(np.sort(indices), axis=1) > 0).all(), "a neighbor is listed twice"
    assert (indices != rows[:, None]).all(), "a cell is its own neighbor"
    assert (np.diff(stored, axis=1) >= 0).all(), "neighbors are not stored nearest first"
    true = cdist(points[rows], points, metric, **options)
    true[np.arange(len(rows)), rows] = np.inf
    found = np.take_along_axis(true, indices, axis=1)
    rounding = 1e-6 if metric in {"cosine", "correlation"} else 0
    np.testing.assert_allclose(stored, found, rtol=1e-4, atol=rounding)
    last = np.partition(true, indices.shape[1] - 1, axis=1)[:, [indices.shape[1] - 1]]
    return (found <= last * (1 + 1e-5) + rounding).mean()


def least_recall(n_cells):
    """Return what the search promises at this size."""
    return 1.0 if n_cells <= 10_000 else 0.98


def nearest_in(positions, k):
    """Return each point's `k` nearest others."""
    return KDTree(positions).query(positions, range(2, k + 2))[1]


def purity(positions, types, k=5):
    """Return the share of neighbors in an embedding that are of the cell's own type."""
    types = np.asarray(types)
    return (types[nearest_in(positions, k)] == types[:, None]).mean()


def edge_stretch(positions, graph):
    """Return the mean length of edges in an embedding, over the mean distance of random pairs."""
    edges = sparse.coo_matrix(graph)
    lengths = np.linalg.norm(positions[edges.row] - positions[edges.col], axis=1)
    chance = np.linalg.norm(positions - np.random.default_rng(0).permutation(positions), axis=1)
    return np.average(lengths, weights=edges.data) / chance.mean()


def as_bytes(value):
    """Return nested slots in a form that compares equal only where they are byte-identical."""
    if isinstance(value, AnnData):
        slots = ("X", "obs", "var", "obsm", "varm", "obsp", "uns")
        return {name: as_bytes(getattr(value, name)) for name in slots}
    if isinstance(value, pd.DataFrame):
        return value.to_csv(), list(value.dtypes.astype(str))
    if sparse.issparse(value):
        is_compressed = value.format in {"csr", "csc", "bsr"}
        parts = (value.indptr, value.indices, value.data) if is_compressed else (value.toarray(),)
        return value.format, [as_bytes(part) for part in parts]
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.str, value.tobytes()
    if hasattr(value, "items"):
        return {key: as_bytes(item) for key, item in value.items()}
    return value


def python(code, *arguments, **environment):
    """Start `code` in a new interpreter that sees the same packages as this one."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))} | environment
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def output_of(process):
    """Return what a process that must succeed printed."""
    try:
        output, errors = process.communicate(timeout=900)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output


def embedded(points, **arguments):
    """Return the UMAP of `points`."""
    adata = cells(points)
    ux.tl.umap(adata, **arguments)
    return adata.obsm["X_umap"]


def neighbored(points, *positional, **arguments):
    """Return an AnnData of `points` with their graph."""
    adata = cells(points)
    ux.pp.neighbors(adata, *positional, **arguments)
    return adata


@contextmanager
def refused(adata, error, match):
    """Expect an error that leaves `adata` byte-identical."""
    before = as_bytes(adata)
    with pytest.raises(error, match=match):
        yield
    assert as_bytes(adata) == before


both_searches = pytest.mark.parametrize("n_cells", [N_EXACT, N_APPROXIMATE], ids=["exact", "approximate"])


def digest(points, metric=None, *, n_jobs=None, **arguments):
    """Return a hash of every bit of the graph and the UMAP of `points`."""
    adata = neighbored(points, metric=metric, n_jobs=n_jobs)
    ux.tl.umap(adata, n_jobs=n_jobs, **arguments)
    return hashlib.sha256(repr([as_bytes(adata.obsp), as_bytes(adata.obsm["X_umap"])]).encode()).hexdigest()


def grown_digest():
    """Return a hash of every bit of a helix that starts at random and then grows, with and without pins."""
    steps = np.arange(1200)
    # A triangle wave, since the CPUs' sines may differ.
    points = np.stack([np.abs(steps % 400 - 200), np.abs((steps + 100) % 400 - 200), steps / 2], axis=1)
    start = embedded(points, init_pos=np.random.default_rng(0).random((1200, 2)))
    start[800:] = np.nan
    layouts = embedded(points, init_pos=start), embedded(points, init_pos=start, pin=steps < 800)
    return hashlib.sha256(np.stack(layouts).tobytes()).hexdigest()


def corrected_digest(points):
    """Return a hash of every bit of a shifted half of `points`, mapped onto the other."""
    reference, query = cells(points[::2], points[::2, 0] > 0), cells(points[1::2] + 1)
    ux.tl.umap(reference, maxiter=20)
    ux.tl.ingest(query, reference, "cell_type", obsm="X_pca")
    assert query.uns["umap"]["sc_umapx"]["corrected"]
    return hashlib.sha256(repr([as_bytes(query.obsm), as_bytes(query.obs)]).encode()).hexdigest()
