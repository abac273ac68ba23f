import anndata
import numpy as np
import pytest
from helpers import as_bytes, blobs, cells, stored_neighbors, with_graph
from mapped import nearest_by, read_geometry

import sc_umapx as ux

CURVED = ["sphere", "torus", "poincare"]


def sample(shape, n_cells=2500, seed=0):
    rng = np.random.default_rng(seed)
    if shape == "sphere":
        points = rng.normal(size=(n_cells, 3))
        return points / np.linalg.norm(points, axis=1, keepdims=True)
    u, v = rng.uniform(0, 2 * np.pi, (2, n_cells))
    if shape == "doughnut":
        return np.c_[(2 + np.cos(v)) * np.cos(u), (2 + np.cos(v)) * np.sin(u), np.sin(v)]
    return np.c_[np.cos(u), np.sin(u), np.cos(v), np.sin(v)]


def shown_neighbors(adata, k):
    positions = adata.obsm["X_umap"]
    return nearest_by(read_geometry(adata, "X_umap"), positions, positions, k + 1)[1][:, 1:]


def neighbor_recall(adata):
    return (stored_neighbors(adata)[0][:, :, None] == shown_neighbors(adata, 14)[:, None]).any(axis=2).mean()


def type_purity(adata, types):
    return (types[shown_neighbors(adata, 5)] == types[:, None]).mean()


def assert_in_space(adata, space):
    positions = adata.obsm["X_umap"]
    assert positions.dtype == np.float32
    assert positions.flags.c_contiguous
    if space == "sphere":
        np.testing.assert_allclose(np.linalg.norm(positions, axis=1), 1, atol=1e-6)
    elif space == "torus":
        assert ((positions >= 0) & (positions.astype(np.float64) < 2 * np.pi)).all()
    else:
        assert (np.linalg.norm(positions, axis=1) < 1).all()


@pytest.mark.parametrize(("shape", "space"), [("sphere", "sphere"), ("torus", "torus"), ("doughnut", "torus")])
def test_a_closed_surface_is_recovered_better_in_its_own_space(shape, space):
    adata = ux.pp.neighbors(cells(sample(shape)), copy=True)
    flat, own = (ux.tl.umap(adata, output_metric=name, copy=True) for name in ("euclidean", space))
    assert neighbor_recall(own) > neighbor_recall(flat) + 0.05


@pytest.mark.parametrize("space", ["sphere", "torus"])
def test_distances_on_a_closed_surface_are_recovered(space):
    points = sample(space)
    adata = ux.tl.umap(cells(points), output_metric=space, copy=True)
    shown = read_geometry(adata, "X_umap").distances(adata.obsm["X_umap"][1:], adata.obsm["X_umap"][:-1])
    assert np.corrcoef(shown, np.linalg.norm(points[1:] - points[:-1], axis=1))[0, 1] > 0.93


@pytest.mark.parametrize("n_components", [1, 2])
def test_a_cycle_goes_once_round_the_torus(n_components):
    rng = np.random.default_rng(0)
    phase = rng.uniform(0, 2 * np.pi, 1000)
    points = rng.normal(size=(1000, 10)) + 6 * np.c_[np.cos(phase), np.sin(phase), np.zeros((1000, 8))]
    angle = ux.tl.umap(cells(points), output_metric="torus", n_components=n_components, copy=True).obsm["X_umap"]
    assert max(abs(np.exp(1j * (angle[:, 0] + sign * phase)).mean()) for sign in (-1, 1)) > 0.9


@pytest.mark.parametrize("init_pos", ["multilevel", "spectral", "pca", "random"])
@pytest.mark.parametrize("space", CURVED)
def test_clusters_stay_apart_and_in_the_space(space, init_pos):
    points, types = blobs()
    adata = ux.tl.umap(cells(points), output_metric=space, init_pos=init_pos, copy=True)
    assert adata.obsm["X_umap"].shape == (len(points), 3 if space == "sphere" else 2)
    assert_in_space(adata, space)
    assert type_purity(adata, types) > 0.99


@pytest.mark.parametrize("space", CURVED)
def test_many_components_of_a_bare_graph_stay_apart(space):
    points, types = blobs(3000, n_types=100, apart=20)
    adata = with_graph(ux.pp.neighbors(cells(points), copy=True).obsp["connectivities"])
    ux.tl.umap(adata, output_metric=space)
    assert type_purity(adata, types) > 0.98


@pytest.mark.filterwarnings("ignore:.*n_neighbors")
@pytest.mark.parametrize(
    ("points", "arguments"),
    [(blobs(2)[0], {}), (blobs(17)[0], {}), (np.ones((200, 3)), {}), (blobs()[0], {"alpha": 1000, "gamma": 100})],
    ids=["two cells", "seventeen cells", "twins", "wild steps"],
)
@pytest.mark.parametrize("space", CURVED)
def test_odd_input_stays_in_the_space(space, points, arguments):
    assert_in_space(ux.tl.umap(cells(points), output_metric=space, copy=True, **arguments), space)


@pytest.mark.parametrize("space", CURVED)
def test_a_given_start_is_in_the_spaces_own_coordinates(space):
    adata = ux.tl.umap(cells(blobs()[0]), output_metric=space, copy=True)
    again = ux.tl.umap(adata, output_metric=space, init_pos="X_umap", maxiter=0, copy=True)
    assert read_geometry(adata, "X_umap").distances(adata.obsm["X_umap"], again.obsm["X_umap"]).max() < 0.1


@pytest.mark.parametrize("space", CURVED)
def test_threads_do_not_change_the_bits(space):
    adata = ux.pp.neighbors(cells(blobs(7001)[0]), copy=True)
    one, many = (ux.tl.umap(adata, output_metric=space, maxiter=10, n_jobs=n, copy=True) for n in (1, 3))
    assert as_bytes(one.obsm) == as_bytes(many.obsm)


def test_densmap_works_in_a_curved_space():
    types = np.arange(600) % 2
    points = np.random.default_rng(0).normal(size=(600, 10)) * (1 + 3 * types[:, None]) + 30 * types[:, None]
    adata = ux.tl.umap(cells(points), output_metric="torus", densmap=True, copy=True)
    radii = nearest_by(read_geometry(adata, "X_umap"), adata.obsm["X_umap"], adata.obsm["X_umap"], 15)[0][:, -1]
    assert np.median(radii[types == 1]) > 2 * np.median(radii[types == 0])


def test_the_space_is_recorded_until_a_flat_layout_replaces_it(tmp_path):
    adata = ux.tl.umap(cells(blobs()[0]), output_metric="torus", key_added="cycle", copy=True)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    saved = anndata.read_h5ad(tmp_path / "cells.h5ad")
    assert read_geometry(saved, "cycle") == read_geometry(adata, "cycle")
    assert (read_geometry(saved, "cycle").name, read_geometry(saved, "X_pca").name) == ("torus", "euclidean")
    ux.tl.umap(saved, key_added="cycle")
    assert read_geometry(saved, "cycle").name == "euclidean"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"output_metric": "haversine"}, "`output_metric` must be one of .*'sphere'"),
        ({"output_metric": "poincare", "init_pos": "X_pca"}, "outside the Poincaré disk"),
        ({"output_metric": "sphere", "init_pos": np.ones((403, 2))}, r"needs \(403, 3\)"),
    ],
)
def test_bad_arguments_are_refused_and_nothing_is_written(arguments, message):
    adata = cells(blobs()[0])
    before = as_bytes(adata)
    with pytest.raises(ValueError, match=message):
        ux.tl.umap(adata, **arguments)
    assert as_bytes(adata) == before
