import pickle

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData, read_h5ad
from helpers import as_bytes, blobs, cells
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import manifold

import sc_umapx as ux
from sc_umapx.core.backend.workers import Workers
from sc_umapx.core.layout.geometry import Geometry
from sc_umapx.core.neighbors import distances as measures
from sc_umapx.core.neighbors import search as nearest
from sc_umapx.core.neighbors.metric import Metric


def projected(points):
    adata = cells(points)
    adata.obsm["X_umap"] = points[:, :2].copy()
    return adata


def by_formula(true, shown, k):
    """Trustworthiness from two full matrices of distances."""
    n = len(true)
    true, shown = (np.where(np.eye(n), np.inf, side) for side in (true, shown))
    ranks = np.take_along_axis(true.argsort().argsort() + 1, shown.argsort()[:, :k], axis=1)
    return 1 - 2 * np.maximum(ranks - k, 0).sum() / (n * k * (2 * n - 3 * k - 1))


@pytest.mark.parametrize(("n_cells", "k"), [(3, 1), (65, 32), (403, 5), (2_101, 15)])
def test_both_scores_equal_scikit_learns(n_cells, k):
    adata = projected(blobs(n_cells, 19, apart=1)[0])
    data, shown = (adata.obsm[key].astype(np.float64) for key in ("X_pca", "X_umap"))
    trust = ux.metrics.trustworthiness(adata, n_neighbors=k)
    assert trust == pytest.approx(manifold.trustworthiness(data, shown, n_neighbors=k), abs=1e-6)
    assert trust.standard_error == 0
    expected = manifold.trustworthiness(shown, data, n_neighbors=k)
    assert ux.metrics.continuity(adata, n_neighbors=k) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("metric", ["cosine", "correlation", "manhattan"])
def test_the_graphs_own_metric_and_columns_are_the_default(metric):
    adata = cells(blobs(apart=1)[0])
    ux.pp.neighbors(adata, n_pcs=6, metric=metric, key_added="other")
    ux.tl.umap(adata, neighbors_key="other", key_added="X_mine")
    data = adata.obsm["X_pca"][:, :6].astype(np.float64)
    expected = manifold.trustworthiness(data, adata.obsm["X_mine"], n_neighbors=15, metric=metric)
    assert ux.metrics.trustworthiness(adata, "mine") == pytest.approx(expected, abs=1e-5)
    assert ux.metrics.trustworthiness(adata, "mine", use="X_pca") != pytest.approx(expected, abs=1e-3)


def test_a_graph_by_scanpy_tells_where_the_data_is():
    adata = projected(blobs(apart=1)[0])
    adata.obsm["latent"] = adata.obsm["X_pca"][:, :4]
    sc.pp.neighbors(adata, use="obsm.latent", method="gauss")
    expected = manifold.trustworthiness(adata.obsm["latent"], adata.obsm["X_umap"], n_neighbors=15)
    assert ux.metrics.trustworthiness(adata) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("space", ["torus", "poincare"])
def test_curved_embeddings_are_measured_in_their_own_space(space):
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 2 * np.pi, (300, 2)) if space == "torus" else rng.uniform(-0.7, 0.7, (300, 2))
    adata = projected(np.hstack([points, rng.normal(0, 0.2, (300, 3))]).astype(np.float32))
    adata.uns["umap"] = {"params": {"a": 1, "b": 1, "output_metric": space}, "sc_umapx": {"format": 1, "scale": 2}}
    true, shown = cdist(*[adata.obsm["X_pca"]] * 2), Geometry(space).distances(points[:, None], points)
    assert ux.metrics.trustworthiness(adata) == pytest.approx(by_formula(true, shown, 15), abs=1e-5)
    assert ux.metrics.continuity(adata) == pytest.approx(by_formula(shown, true, 15), abs=1e-5)


def test_a_sample_misses_the_exact_score_by_about_its_standard_error():
    adata = projected(blobs(1_000, apart=1)[0])
    exact = ux.metrics.trustworthiness(adata)
    samples = [ux.metrics.trustworthiness(adata, n_samples=500, random_state=seed) for seed in range(60)]
    deviations = np.array([(sample - exact) / sample.standard_error for sample in samples])
    assert abs(deviations.mean()) < 0.4
    assert 0.75 < deviations.std() < 1.25
    assert pickle.loads(pickle.dumps(samples[0])).standard_error == samples[0].standard_error


def test_twins_cost_a_faithful_embedding_nothing_and_a_collapsed_one_gains_nothing():
    adata = projected(np.repeat(blobs(5, 2)[0], 40, axis=0))
    assert ux.metrics.trustworthiness(adata) == ux.metrics.continuity(adata) == 1
    adata = projected(blobs()[0])
    adata.obsm["X_umap"][:] = 0
    assert ux.metrics.trustworthiness(adata) < 0.6


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(np.float64) * 1e20,
        lambda x: x.astype(np.float64) * 1e-20,
        lambda x: x.astype(np.float64) + 1e9,
        np.asfortranarray,
        sparse.csc_matrix,
        lambda x: pd.DataFrame(x, np.arange(len(x)).astype(str)),
    ],
)
def test_scale_and_container_change_nothing(adata, convert):
    expected = ux.metrics.trustworthiness(adata)
    adata.obsm = {key: convert(values) for key, values in adata.obsm.items()}
    before = as_bytes(adata)
    assert ux.metrics.trustworthiness(adata) == pytest.approx(expected, abs=1e-5)
    assert as_bytes(adata) == before


def test_a_matrix_too_large_to_make_dense_is_scored_as_it_is(monkeypatch):
    counts = sparse.random(150, 300, 0.2, "csr", random_state=0)
    adata = AnnData(counts, obsm={"X_umap": counts[:, :60].toarray()})
    dense = ux.metrics.compare(adata, "umap", use="X")
    monkeypatch.setattr(nearest, "MAX_DENSE_VALUES", 0)
    pd.testing.assert_frame_equal(ux.metrics.compare(adata, "umap", use="X"), dense, atol=1e-3)


@pytest.mark.parametrize("metric", ["chebyshev", lambda x, y: max(abs(x - y))])
def test_other_metrics_give_the_same_with_and_without_a_full_matrix(metric):
    points, order = blobs(70)[0].astype(np.float64), np.arange(70, dtype=np.int32)
    expected = cdist(points, points, "chebyshev")
    for measured in (
        measures.distances_for(points, Metric(metric), Workers()),
        measures.Blockwise(points, Metric(metric)),
    ):
        np.testing.assert_allclose(measured.from_queries(order[:64])(order), expected[:, :64], rtol=1e-6)
        np.testing.assert_allclose(measured.pairs(order, order[::-1]), expected[order, order[::-1]], rtol=1e-6)


def test_a_view_of_a_backed_file_is_scored(adata, tmp_path):
    adata.write_h5ad(tmp_path / "cells.h5ad")
    backed = read_h5ad(tmp_path / "cells.h5ad", backed="r")
    assert ux.metrics.trustworthiness(backed[::2]) == ux.metrics.trustworthiness(adata[::2].copy())


def test_too_many_neighbors_are_lowered_with_a_warning_or_refused(adata):
    with pytest.raises(ValueError, match="`n_neighbors` can be at most 1000"):
        ux.metrics.continuity(projected(blobs(3_000)[0]), n_neighbors=1_400)
    with pytest.warns(UserWarning, match="`n_neighbors` is 4, not 15"):
        assert ux.metrics.continuity(adata[:10]) == ux.metrics.continuity(adata[:10], n_neighbors=4)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"basis": "tsne"}, KeyError, r"obsm\['X_tsne'\].*X_umap"),
        ({"basis": "broken"}, ValueError, r"obsm\['broken'\]` has NaN"),
        ({"use": "broken"}, ValueError, r"obsm\['broken'\]` has NaN"),
        ({"use": "X_scvi"}, KeyError, r"obsm\['X_scvi'\]` is missing"),
        ({"neighbors_key": "other"}, KeyError, "no graph under"),
        ({"metric": "nearness"}, ValueError, "`metric` must be.*not 'nearness'"),
        ({"n_neighbors": 0}, ValueError, "`n_neighbors` must be at least 1"),
        ({"n_samples": 0.5}, TypeError, "`n_samples` must be a whole number"),
    ],
)
def test_bad_arguments_are_refused_by_name(adata, arguments, error, message):
    adata.obsm["broken"] = np.full((adata.n_obs, 2), np.nan)
    with pytest.raises(error, match=message):
        ux.metrics.trustworthiness(adata, **arguments)


def test_a_graph_without_coordinates_asks_for_them(adata):
    ux.pp.neighbors(adata, distances=cdist(*[adata.obsm["X_pca"]] * 2))
    ux.tl.umap(adata)
    with pytest.raises(ValueError, match="Name coordinates with `use`"):
        ux.metrics.trustworthiness(adata)
    assert ux.metrics.trustworthiness(adata, use="X_pca") > 0.8
