"""Inputs and comparisons that the tests of mapping share."""

import numpy as np
from helpers import N_EXACT, blobs, cells
from scipy.spatial import KDTree

import sc_umapx as ux
from sc_umapx._adata.maps import Embedding


def read_geometry(adata, basis):
    return Embedding.read(adata, basis).geometry


def nearest_by(geometry, points, queries, k):
    """Return the distances and rows of each query's `k` nearest points, by brute force."""
    distances = geometry.distances(queries[:, None], points)
    rows = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, rows, axis=1), rows


def split(n_reference=N_EXACT, n_query=151, **options):
    """Return an embedded reference with labels, and new cells' points and types."""
    points, types = blobs(n_reference + n_query, **options)
    reference = cells(points[:n_reference], types[:n_reference])
    ux.tl.umap(reference)
    return reference, points[n_reference:], types[n_reference:].astype(str)


def ingested(points, reference, obs="cell_type", **options):
    query = cells(points)
    ux.tl.ingest(query, reference, obs, **options)
    return query


def results(query, rows=slice(None)):
    """Return all that was mapped, as bytes."""
    # Sorted, because a lazily read table may list its columns in any order.
    columns = [
        name for end in ("_confidence", "_novelty") for name in sorted(query.obs.columns) if name.endswith(end)
    ]
    labels = [list(np.asarray(query.obs[name.removesuffix("_confidence")])[rows]) for name in columns[:-1]]
    return (
        query.obsm["X_umap"][rows].tobytes(),
        [np.asarray(query.obs[c])[rows].tobytes() for c in columns],
        labels,
    )


def vote(points, labels, queries, k=15):
    names, codes = np.unique(np.asarray(labels, str), return_inverse=True)
    return names[[np.bincount(row).argmax() for row in codes[KDTree(points).query(queries, k)[1]]]]


def vote_in_map(query, reference, labels=None):
    labels = reference.obs["cell_type"] if labels is None else labels
    return vote(reference.obsm["X_umap"], labels, query.obsm["X_umap"])


def auroc(scores, is_positive):
    scores = np.asarray(scores)
    ordered = np.sort(scores[~is_positive])
    ranks = [np.searchsorted(ordered, scores[is_positive], side) for side in ("left", "right")]
    return np.mean(ranks) / len(ordered)
