"""Shapes of graph on which layouts are known to hang, fold or scatter."""

import numpy as np
import pytest
from helpers import blobs, cells, embedded, nearest_in, neighbored, purity, with_graph
from scipy import sparse, stats
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

import sc_umapx as ux
from sc_umapx.core.layout import descent


def laid_out(graph, **arguments):
    return ux.tl.umap(with_graph(sparse.csr_matrix(graph)), copy=True, **arguments).obsm["X_umap"]


def narrowest_gap(positions, groups):
    """Return the least distance between cells of different groups, or 1 if that is less."""
    pairs = KDTree(positions).query_pairs(1.0, output_type="ndarray")
    pairs = pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]
    return np.linalg.norm(positions[pairs[:, 0]] - positions[pairs[:, 1]], axis=1).min(initial=1)


@pytest.mark.parametrize("start", ["multilevel", "spectral", "random"])
@pytest.mark.parametrize("n_islands", [1500, 3000], ids=["exact", "approximate"])
def test_thousands_of_components_do_not_overlap(n_islands, start):
    rng, islands = np.random.default_rng(0), np.repeat(np.arange(n_islands), 5)
    points = 100 * rng.normal(size=(n_islands, 10))[islands] + rng.normal(size=(len(islands), 10))
    adata = neighbored(points, 4)
    ux.tl.umap(adata, init_pos=start)
    assert sparse.csgraph.connected_components(adata.obsp["connectivities"])[0] > 0.95 * n_islands
    assert (
        narrowest_gap(adata.obsm["X_umap"], sparse.csgraph.connected_components(adata.obsp["connectivities"])[1])
        > 0.3
    )


@pytest.mark.parametrize("start", ["multilevel", "spectral", "pca"])
def test_components_are_placed_by_where_they_lie_in_the_data(start):
    rng, types = np.random.default_rng(0), np.repeat(np.arange(12), 60)
    places = np.stack([np.arange(12) % 4, np.arange(12) // 4], axis=1)
    points = np.pad(30.0 * places[types], ((0, 0), (0, 6))) + rng.normal(size=(len(types), 8))
    positions = embedded(points, init_pos=start)
    assert stats.pearsonr(pdist(positions.reshape(12, 60, 2).mean(axis=1)), pdist(places))[0] > 0.9
    assert narrowest_gap(positions, types) > 0.3


@pytest.mark.parametrize("n_isolated", [1, 300])
def test_isolated_cells_stay_in_the_picture_and_off_the_clusters(n_isolated):
    points, types = blobs(1000)
    graph = neighbored(points).obsp["connectivities"]
    positions = laid_out(sparse.block_diag([graph, sparse.csr_matrix((n_isolated, n_isolated))]))
    assert narrowest_gap(positions, np.concatenate([types, 4 + np.arange(n_isolated)])) > 0.3
    assert np.ptp(positions) < 4 * np.ptp(positions[:1000])


@pytest.mark.parametrize("start", ["multilevel", "spectral"])
@pytest.mark.parametrize("weight", [1e-3, 1e-30])
def test_clusters_joined_by_one_faint_edge_stay_apart_and_open(weight, start):
    n_types, size = 6, 200
    blocks = [neighbored(blobs(size, n_types=1, seed=seed)[0]).obsp["connectivities"] for seed in range(n_types)]
    graph = sparse.block_diag(blocks, format="lil")
    for first in range(size, n_types * size, size):
        graph[first, first - 1] = graph[first - 1, first] = weight
    positions = laid_out(graph, init_pos=start)
    assert purity(positions, np.repeat(np.arange(n_types), size)) > 0.99
    assert positions.reshape(n_types, size, 2).std(axis=1).min() > 0.02 * np.ptp(positions)


def n_crossings(curve):
    """Count the pairs of a polyline's segments that cross."""
    corners = curve[:, 0] + 1j * curve[:, 1].astype(float)
    first, along = corners[:-1, None], np.diff(corners)[:, None]
    side = ((corners - first) * along.conj()).imag
    straddles = side[:, :-1] * side[:, 1:] < 0
    return np.triu(straddles & straddles.T, 2).sum()


@pytest.mark.parametrize("n_cells", [1000, 12_000], ids=["exact", "approximate"])
@pytest.mark.parametrize("shape", ["line", "ring"])
@pytest.mark.parametrize("has_coordinates", [True, False])
def test_a_line_and_a_ring_stay_unfolded(n_cells, shape, has_coordinates):
    time = np.arange(n_cells) / n_cells
    curve = [time, 2 * time] if shape == "line" else [np.cos(2 * np.pi * time), np.sin(2 * np.pi * time)]
    points = np.stack(curve, axis=1) + np.random.default_rng(0).normal(size=(n_cells, 2)) / n_cells
    positions = embedded(points) if has_coordinates else laid_out(neighbored(points).obsp["connectivities"])
    beads, true_beads = (values.reshape(-1, 20, 2).mean(axis=1) for values in (positions, points))
    assert n_crossings(beads) == 0
    assert stats.spearmanr(pdist(beads), pdist(true_beads))[0] > 0.85


@pytest.mark.parametrize(("n_turns", "pitch"), [(3, 1.0), (4, 2.0), (3, 0.5)])
@pytest.mark.parametrize("n_cells", [1000, 4000])
def test_a_helix_neither_breaks_nor_crosses_itself(n_cells, n_turns, pitch):
    turns = np.linspace(0, n_turns, n_cells)
    points = np.stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns), pitch * turns], axis=1)
    positions = embedded(points + 0.02 * np.random.default_rng(0).normal(size=points.shape))
    beads = positions.reshape(-1, 10, 2).mean(axis=1)
    steps = np.linalg.norm(np.diff(beads, axis=0), axis=1)
    assert steps.max() < 2.5 * np.median(steps)
    assert n_crossings(beads[::2]) == 0


def test_hubs_stay_among_their_neighbors_and_add_little_work(monkeypatch):
    points, types = blobs(9000, n_types=3)
    plain = neighbored(points).obsp["connectivities"]
    hubs = [np.flatnonzero(types == kind)[0] for kind in range(3)]
    spokes = sparse.csr_matrix((np.ones(len(types)), (np.take(hubs, types), np.arange(len(types)))), plain.shape)
    rows_per_epoch, run = [], descent._run

    def counting(edges, repellers, epochs, *arguments):
        rows_per_epoch.extend([len(edges.targets)] * len(epochs))
        return run(edges, repellers, epochs, *arguments)

    monkeypatch.setattr(descent, "_run", counting)
    laid_out(plain)
    plain_work = sum(rows_per_epoch)
    positions = laid_out(plain.maximum(spokes + spokes.T))
    assert sum(rows_per_epoch) - plain_work < 1.25 * plain_work
    assert (types[nearest_in(positions, 10)[hubs]] == types[hubs, None]).all()
    for hub in hubs:
        cluster = positions[types == types[hub]]
        assert np.linalg.norm(positions[hub] - cluster.mean(axis=0)) < cluster.std(axis=0).sum()
    assert purity(positions, types) == 1


def test_mutual_neighbors_alone_can_be_laid_out():
    points, types = blobs()
    adata = cells(points)
    ux.pp.neighbors(adata, 5, set_op_mix_ratio=0)
    assert (np.diff(adata.obsp["connectivities"].indptr) == 0).any()
    ux.tl.umap(adata)
    assert purity(adata.obsm["X_umap"], types) > 0.9
