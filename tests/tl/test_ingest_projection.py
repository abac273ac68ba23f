import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata.acc import A
from mapped import results
from scipy import sparse

import sc_umapx as ux

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
N_REFERENCE, N_GENES = 400, 300


@pytest.fixture(scope="module")
def logged():
    """Log-normalised counts of three types; the counts are in a layer."""
    rng = np.random.default_rng(0)
    types = rng.integers(3, size=N_REFERENCE + 300)
    counts = rng.poisson(rng.lognormal(-1, 1, N_GENES) * rng.lognormal(0, 0.5, (3, N_GENES))[types])
    values = np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e3).astype(np.float32)
    adata = ad.AnnData(sparse.csr_matrix(values), layers={"counts": counts})
    adata.obs["cell_type"] = pd.Categorical(types.astype(str))
    adata.var_names = [f"gene{i}" for i in range(N_GENES)]
    adata.var["highly_variable"] = np.arange(N_GENES) % 4 > 0
    return adata


def embedded(adata, scale=None, layer=None, **pca):
    reference = adata[:N_REFERENCE].copy()
    reference.X = reference.X.toarray()
    if layer:
        reference.layers[layer] = reference.X.copy()
    if scale is not None:
        sc.pp.scale(reference, use=A.layers[layer], **scale)
    sc.pp.pca(reference, 12, use=A.layers[layer], **pca)
    ux.tl.umap(reference, maxiter=20)
    return reference


@pytest.fixture(scope="module")
def reference(logged):
    return embedded(logged, {"max_value": 4})


def new(logged):
    return logged[N_REFERENCE:].copy()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"zero_center": False},
        {"scale": {}},
        {"scale": {"max_value": 3}},
        {"scale": {"zero_center": False, "max_value": 3}},
        {"scale": {"max_value": 10}, "layer": "scaled"},
    ],
)
def test_the_references_own_cells_project_onto_their_scores(logged, options):
    reference, query = embedded(logged, **options), logged[:N_REFERENCE, ::-1].copy()
    ux.tl.ingest(query, reference)
    np.testing.assert_allclose(query.obsm["X_pca"], reference.obsm["X_pca"], atol=1e-3)


def test_a_reference_whose_scaled_values_were_dropped_projects_too(logged):
    reference, query = embedded(logged, {"max_value": 10}), logged[:N_REFERENCE].copy()
    reference.X = query.X
    ux.tl.ingest(query, reference)
    np.testing.assert_allclose(query.obsm["X_pca"], reference.obsm["X_pca"], atol=1e-3)


def test_cells_that_were_scaled_with_the_reference_are_not_scaled_again(reference):
    query = ad.AnnData(reference.X[:50], var=reference.var)
    ux.tl.ingest(query, reference)
    np.testing.assert_allclose(query.obsm["X_pca"], reference.obsm["X_pca"][:50], atol=1e-3)


def test_projected_cells_are_labelled_and_their_novelty_is_calibrated(logged, reference):
    query = new(logged)
    ux.tl.ingest(query, reference, "cell_type")
    assert (query.obs["cell_type"] == new(logged).obs["cell_type"]).all()
    assert 0.3 < query.obs["umap_novelty"].median() < 0.7


def test_projection_has_the_same_bits_alone_backed_from_a_layer_and_again(logged, reference, tmp_path):
    whole = ux.tl.ingest(new(logged), reference, copy=True)
    assert results(ux.tl.ingest(new(logged)[[8]], reference, copy=True)) == results(whole, [8])
    assert results(ux.tl.ingest(whole, reference, copy=True)) == results(whole)
    layered = ad.AnnData(new(logged).layers["counts"], var=logged.var, layers={"log": new(logged).X.toarray()})
    assert results(ux.tl.ingest(layered, reference, layer="log", copy=True)) == results(whole)
    new(logged).write_h5ad(tmp_path / "query.h5ad")
    reference.write_h5ad(tmp_path / "reference.h5ad")
    query, backed = (ad.read_h5ad(tmp_path / f"{name}.h5ad", backed="r") for name in ("query", "reference"))
    ux.tl.ingest(query, backed)
    assert results(query) == results(whole)


def test_missing_genes_count_as_the_references_mean(logged, reference):
    query = new(logged)[:, 20:].copy()
    with pytest.warns(UserWarning, match="has 210 of the 225 genes"):
        ux.tl.ingest(query, reference)
    scaled = np.clip((new(logged).X.toarray() - reference.var["mean"].values) / reference.var["std"].values, -4, 4)
    expected = (scaled - reference.X.mean(axis=0))[:, 20:] @ reference.varm["PCs"][20:]
    np.testing.assert_allclose(query.obsm["X_pca"], expected, atol=1e-3)
    with pytest.raises(ValueError, match="too few"):
        ux.tl.ingest(new(logged)[:, :100].copy(), reference)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (lambda query: query.layers["counts"], "raw counts"),
        (lambda query: query.X.expm1() * 10, "non-zero values near"),
        (lambda query: sc.pp.scale(query.X.toarray()), "is centred"),
    ],
)
def test_values_on_another_scale_are_refused(logged, reference, values, message):
    with pytest.raises(ValueError, match=message):
        ux.tl.ingest(ad.AnnData(values(new(logged)), var=logged.var), reference)


def test_the_querys_own_pca_is_not_taken_for_the_references(logged, reference):
    query = new(logged)
    sc.pp.pca(query, 12)
    own = query.obsm["X_pca"].copy()
    with pytest.warns(UserWarning, match="query's own PCA"):
        ux.tl.ingest(query, reference)
    assert results(query) == results(ux.tl.ingest(new(logged), reference, copy=True))
    np.testing.assert_array_equal(query.obsm["X_pca"], own)


def test_loadings_that_do_not_give_the_scores_are_refused(logged, reference):
    corrected = reference.copy()
    corrected.obsm["X_pca"] = corrected.obsm["X_pca"] + (np.arange(N_REFERENCE)[:, None] % 2)
    with pytest.raises(ValueError, match="corrected afterwards"):
        ux.tl.ingest(new(logged), corrected, use="X_pca")
