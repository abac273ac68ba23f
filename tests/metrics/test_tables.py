import numpy as np
import pandas as pd
import pytest
from helpers import as_bytes, cells, nearest_in, purity
from scipy.spatial.distance import cdist, pdist
from scipy.stats import pearsonr, spearmanr
from sklearn.decomposition import PCA

import sc_umapx as ux


def test_each_score_is_what_its_formula_gives(adata):
    batch = adata.obs["batch"] = np.where(adata.obsm["X_pca"][:, 0] > 0, "left", "right")
    before, table = as_bytes(adata), ux.metrics.quality(adata, label_key="cell_type", batch_key="batch")
    assert as_bytes(adata) == before
    sides = adata.obsm["X_pca"], adata.obsm["X_umap"]
    true, shown = (nearest_in(side, 15) for side in sides)
    full = [cdist(side, side) for side in sides]
    radii = [np.log((np.sort(side)[:, 1:16] ** 2).mean(axis=1)) for side in full]
    unlike_by_chance = (batch[:, None] != batch).sum() / (len(batch) * (len(batch) - 1))
    exact = {
        "trustworthiness": ux.metrics.trustworthiness(adata),
        "continuity": ux.metrics.continuity(adata),
        "cross_entropy": ux.metrics.cross_entropy(adata),
        "neighbor_recall": (true[:, :, None] == shown[:, None]).sum() / true.size,
        "density_correlation": pearsonr(*radii)[0],
        "label_purity": purity(sides[1], adata.obs["cell_type"], 15),
        "batch_mixing": (1 - purity(sides[1], batch, 15)) / unlike_by_chance,
    }
    nearer = [side[:, :, None] < side[:, None, ::7] for side in full]
    sampled = {
        "triplet_accuracy": (nearer[0] == nearer[1]).mean(),
        "distance_correlation": pearsonr(*map(pdist, sides))[0],
        "distance_rank_correlation": spearmanr(*map(pdist, sides))[0],
    }
    assert set(table.index) == exact.keys() | sampled.keys()
    for name, expected in exact.items():
        assert table.loc[name].tolist() == pytest.approx([expected, 0], abs=1e-6), name
    for name, expected in sampled.items():
        assert abs(table["value"][name] - expected) < 4 * table["standard_error"][name] < 0.01, name


def test_a_function_serves_as_the_metric(adata):
    by_name = ux.metrics.quality(adata[:40], metric="chebyshev")
    pd.testing.assert_frame_equal(ux.metrics.quality(adata[:40], metric=lambda x, y: max(abs(x - y))), by_name)


def test_threads_change_no_score(adata):
    one, many = (ux.metrics.quality(adata, n_samples=200, n_jobs=n_jobs) for n_jobs in (1, 3))
    pd.testing.assert_frame_equal(one, many, check_exact=True)


def test_missing_labels_are_left_out_and_one_batch_has_no_mixing(adata):
    adata.obs["one"] = pd.Categorical(np.where(np.arange(adata.n_obs) % 2, "T", None))
    scores = ux.metrics.quality(adata, label_key="one", batch_key="one")["value"]
    assert scores["label_purity"] == 1
    assert np.isnan(scores["batch_mixing"])


@pytest.mark.filterwarnings("error")
def test_identical_cells_leave_distances_and_density_undefined():
    adata = cells(np.ones((50, 3)))
    adata.obsm["X_umap"] = np.random.default_rng(0).random((50, 2))
    table = ux.metrics.compare(adata, "umap")
    assert (table["trustworthiness"] == 1).all()
    assert table[["triplet_accuracy", "distance_correlation", "density_correlation"]].isna().all(axis=None)


def test_unknown_and_continuous_columns_are_refused(adata):
    with pytest.raises(KeyError, match=r"obs\['celltype'\]` is missing. Set `label_key`.*cell_type"):
        ux.metrics.quality(adata, label_key="celltype")
    adata.obs["depth"] = adata.obsm["X_pca"][:, 0]
    with pytest.raises(TypeError, match=r"obs\['depth'\]` holds measurements"):
        ux.metrics.compare(adata, ["umap"], batch_key="depth")
    with pytest.raises(ValueError, match="`bases` is empty"):
        ux.metrics.compare(adata, [])


def test_compare_scores_all_alike_beside_a_two_dimensional_pca(adata):
    adata.obsm["flat"] = PCA(2).fit_transform(adata.obsm["X_pca"])
    table = ux.metrics.compare(adata, ["X_umap", "flat", "pca"], n_samples=200)
    assert table.index.tolist() == ["X_umap", "flat", "pca", "PCA (2-D)"]
    alone = ux.metrics.quality(adata, n_samples=200).drop("cross_entropy")
    np.testing.assert_array_equal(table.loc["X_umap"], alone["value"])
    np.testing.assert_array_equal(
        pd.DataFrame(table.attrs["standard_error"]).loc["X_umap"], alone["standard_error"]
    )
    np.testing.assert_allclose(table.loc["PCA (2-D)"], table.loc["flat"], atol=1e-3)
    np.testing.assert_allclose(table.loc["pca"], 1)


def test_compare_names_the_space_that_it_scores_against(adata):
    width, adata.obsm["other"] = adata.obsm["X_pca"].shape[1], adata.obsm["X_pca"][:, :3]
    assert f"against obsm['X_pca'] ({width} columns, euclidean)" in ux.metrics.compare(adata, "umap").to_string()
    table = ux.metrics.compare(adata, "umap", use="other", metric="cosine")
    assert table.attrs["space"] == "obsm['other'] (3 columns, cosine)"
    ux.pp.neighbors(adata, use=["X_pca", "other"], weights=[1, 0.5])
    ux.tl.umap(adata)
    space = ux.metrics.compare(adata, "umap").attrs["space"]
    assert space == "obsm['X_pca'] (1.00) + obsm['other'] (0.50)"
