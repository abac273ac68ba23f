import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import cells
from mapped import ingested, split, vote_in_map
from scipy import sparse

import sc_umapx as ux

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def overlapping():
    return split(600, 200, apart=0.7)


@pytest.fixture
def reference(overlapping):
    return overlapping[0].copy()


@pytest.fixture
def points(overlapping):
    return overlapping[1]


@pytest.mark.parametrize("dtype", ["int8", "uint64", "Int32", "float32"])
def test_numbers_of_clusters_are_voted_on(reference, points, dtype):
    reference.obs["cluster"] = (10 * reference.obs["cell_type"].astype(int)).astype(dtype)
    obs = ingested(points, reference, ["cell_type", "cluster"]).obs
    assert obs["cluster"].tolist() == (10 * obs["cell_type"].astype(int)).tolist()
    np.testing.assert_array_equal(obs["cluster_confidence"], obs["cell_type_confidence"])


def test_whole_numbers_that_count_something_are_averaged(reference, points):
    reference.obs["n_genes"] = (2000 + 300 * reference.obsm["X_pca"][:, 0]).astype(int)
    found = ingested(points, reference, "n_genes").obs["n_genes"]
    assert (found % 1 > 0).all()
    assert np.corrcoef(found, points[:, 0])[0, 1] > 0.8


def test_the_querys_own_columns_are_kept_and_those_of_a_mapping_replaced(reference, points, tmp_path):
    query = cells(points, ["mine"] * len(points))
    query.uns["cell_type_colors"] = ["red"]
    with pytest.warns(UserWarning, match=r"now `obs\['cell_type_original'\]`"):
        ux.tl.ingest(query, reference, "cell_type")
    assert (query.obs["cell_type_original"] == "mine").all()
    assert (query.uns["cell_type_original_colors"], query.uns.get("cell_type_colors")) == (["red"], None)
    query[::-1].copy().write_h5ad(tmp_path / "query.h5ad")
    query = ad.read_h5ad(tmp_path / "query.h5ad")
    ux.tl.ingest(query, reference[:300].copy(), "cell_type")
    assert not any(name.endswith("_2") for name in query.obs)
    query.obs["cell_type"] = curated = query.obs["cell_type"].array[::-1]
    with pytest.warns(UserWarning, match="cell_type_original_2"):
        ux.tl.ingest(query, reference[:300].copy(), "cell_type")
    assert query.obs["cell_type_original_2"].tolist() == list(curated)


@pytest.mark.parametrize("shift", [0, 1.5], ids=["plain", "corrected"])
def test_probabilities_confidence_and_matrices_come_from_one_vote(reference, points, shift):
    reference.obsm["one_hot"] = pd.get_dummies(reference.obs["cell_type"])
    query = ingested(points + shift, reference, obsm="one_hot", probabilities=True)
    table = query.obsm["cell_type_probabilities"]
    assert table.idxmax(axis=1).tolist() == query.obs["cell_type"].tolist()
    np.testing.assert_allclose(table.max(axis=1), query.obs["cell_type_confidence"], atol=1e-6)
    np.testing.assert_allclose(table.sum(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(query.obsm["one_hot_predicted"], table, atol=1e-6)
    assert list(query.obsm["one_hot_predicted"]) == list(table) == list("0123")


def test_probabilities_can_be_saved_and_go_with_their_vote(reference, points, tmp_path):
    reference.obs["cell_type"] = reference.obs["cell_type"].cat.rename_categories(["MAIT/NKT", *"123"])
    query = ingested(points, reference, probabilities=True)
    query.write_h5ad(tmp_path / "query.h5ad")
    assert list(ad.read_h5ad(tmp_path / "query.h5ad").obsm["cell_type_probabilities"]) == ["MAIT_NKT", *"123"]
    ux.tl.ingest(query, reference[:300].copy(), "cell_type")
    assert "cell_type_probabilities" not in query.obsm


def test_unsure_cells_are_left_unassigned(reference, points, tmp_path):
    reference.obs["flag"] = reference.obs["cell_type"] == "1"
    sure = ingested(points, reference, ["cell_type", "flag"], min_confidence=0.8, probabilities=True)
    every = ingested(points, reference, ["cell_type", "flag"]).obs
    for name in ("cell_type", "flag"):
        is_unsure = every[f"{name}_confidence"] < 0.8
        assert 0 < is_unsure.mean() < 1
        assert (sure.obs[name].isna() == is_unsure).all()
        assert sure.obs[name][~is_unsure].tolist() == every[name][~is_unsure].tolist()
    sure.write_h5ad(tmp_path / "query.h5ad")
    with pytest.raises(ValueError, match="between 0 and 1"):
        ingested(points, reference, min_confidence=80)


def test_a_matrix_is_predicted_from_the_cells_that_have_it(reference, points):
    reference.obsm["protein"] = np.where(np.arange(600)[:, None] % 3, [2.0, 5.0], np.nan)
    reference.obsm["peaks"] = sparse.csr_matrix(reference.obsm["X_pca"])
    query = cells(points)
    query.obsm["protein"] = measured = np.zeros((len(points), 2))
    ux.tl.ingest(query, reference, obsm=["protein", "peaks"])
    np.testing.assert_allclose(query.obsm["protein_predicted"], np.tile([2, 5], (len(points), 1)), 1e-6)
    assert np.corrcoef(query.obsm["peaks_predicted"].ravel(), points.ravel())[0, 1] > 0.85
    assert query.obsm["protein"] is measured
    with pytest.raises(TypeError, match="must name a matrix"):
        ingested(points, reference, obsm="cell_type")


def test_a_modality_is_predicted_from_another(reference, points):
    mudata = pytest.importorskip("mudata")
    rna = ad.AnnData(reference.obsm["X_pca"])
    protein = ad.AnnData(3 * rna.X[:, :2], var=pd.DataFrame(index=["CD3", "CD4"]))[:100:-1].copy()
    atlas, query = mudata.MuData({"rna": rna, "prot": protein}), ad.AnnData(points)
    ux.tl.umap(atlas, use="rna:X", maxiter=20)
    ux.tl.ingest(query, atlas, obsm="prot")
    assert np.corrcoef(query.obsm["prot_predicted"]["CD4"], points[:, 1])[0, 1] > 0.8


@pytest.mark.parametrize("size", [1e-6, 1, 3e4])
@pytest.mark.parametrize("keeps_record", [False, True])
def test_a_published_map_may_have_any_scale(size, keeps_record):
    reference, points, types = split(600, 200)
    positions = reference.obsm["X_umap"] - reference.obsm["X_umap"].min(axis=0)
    reference.obsm["X_umap"] = positions = positions / positions.max() * size
    if not keeps_record:
        del reference.uns["umap"]
    query = ingested(points, reference)
    assert (vote_in_map(query, reference) == types).all()
    for label in "0123":
        ours, theirs = query.obsm["X_umap"][types == label], positions[reference.obs["cell_type"] == label]
        radii = [np.linalg.norm(one - theirs.mean(axis=0), axis=1).mean() for one in (ours, theirs)]
        assert 0.6 < radii[0] / radii[1] < 1.3
