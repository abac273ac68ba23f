import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata.acc import A
from helpers import blobs, cells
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


def bare(values, logged):
    return ad.AnnData(values, var=logged.var[[]])


def scores_of(query, reference, **options):
    ux.tl.ingest(query, reference, **options)
    return query.obsm["X_pca"]


def normalised(counts, total):
    return counts / counts.sum(axis=1, keepdims=True) * total


@pytest.mark.parametrize(
    "prepare",
    [
        lambda counts: counts,
        lambda counts: sparse.csr_matrix(np.log1p(counts)),
        lambda counts: normalised(counts, 1e6),
        lambda counts: np.log1p(normalised(counts, 180)),
        lambda counts: np.log2(1 + normalised(counts, 1e3)),
        lambda counts: np.log10(1 + normalised(counts, 1e5)).astype(np.float32),
    ],
    ids=["counts", "log counts", "per million", "another total", "base 2", "base 10"],
)
@pytest.mark.parametrize("correct", [True, False])
def test_another_normalisation_is_brought_to_the_references(logged, prepare, correct):
    reference = embedded(logged)
    found = scores_of(bare(prepare(new(logged).layers["counts"]), logged), reference, correct=correct)
    np.testing.assert_allclose(found, scores_of(new(logged), reference), atol=2e-3)


@pytest.mark.parametrize(("total", "tolerance"), [(1e4, 1e-3), (2500, 0.1)], ids=["usual", "estimated"])
def test_the_total_of_a_reference_with_some_genes_is_estimated(logged, total, tolerance):
    whole = logged.copy()
    whole.X = sparse.csr_matrix(np.log1p(normalised(logged.layers["counts"], total)))
    reference = embedded(whole[:, whole.var["highly_variable"]], {"max_value": 10})
    query = bare(np.log1p(normalised(new(logged).layers["counts"], 300)), logged)
    found, expected = scores_of(query.copy(), reference), scores_of(new(whole), reference)
    assert (found - expected).std() < tolerance * expected.std()
    np.testing.assert_array_equal(scores_of(query[::-1].copy(), reference), found[::-1])


def test_a_query_that_was_scaled_on_its_own_is_unscaled(logged, reference):
    one_type = new(logged)[new(logged).obs["cell_type"] == "1"].copy()
    scaled = bare(one_type.X.toarray(), logged)
    sc.pp.scale(scaled)
    np.testing.assert_allclose(scores_of(scaled, reference), scores_of(one_type, reference), atol=1e-3)


def test_raw_stands_in_where_x_has_too_few_genes(logged, reference):
    query = new(logged)
    query.raw = query
    np.testing.assert_array_equal(scores_of(query[:, :50].copy(), reference), scores_of(new(logged), reference))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (lambda query: query.X.power(3), "no known form of counts"),
        (lambda query: np.random.default_rng(0).permuted(query.X.toarray(), axis=1), "fits nowhere"),
        (lambda query: sc.pp.scale(query.X.toarray()), "is centred"),
        (lambda query: query.X[:, np.random.default_rng(0).permutation(N_GENES)], "fits nowhere"),
    ],
)
def test_values_that_cannot_be_brought_to_scale_are_refused(logged, reference, values, message):
    with pytest.raises(ValueError, match=message):
        ux.tl.ingest(bare(values(new(logged)), logged), reference)


def test_normalised_values_are_refused_by_a_reference_of_log_counts(logged):
    whole = logged.copy()
    whole.X = sparse.csr_matrix(np.log1p(logged.layers["counts"]))
    with pytest.raises(ValueError, match="reference's counts were not"):
        ux.tl.ingest(new(logged), embedded(whole))


def test_a_reference_with_regressed_genes_says_why_it_takes_no_query(logged):
    whole = logged.copy()
    whole.obs["depth"] = logged.layers["counts"].sum(axis=1)
    sc.pp.regress_out(whole, A.obs["depth"])
    whole.X = sparse.csr_matrix(whole.X)
    with pytest.raises(ValueError, match="regress_out"):
        ux.tl.ingest(new(logged), embedded(whole, {"max_value": 10}))


def without_means(reference):
    reference.var = reference.var[[]]
    del reference.uns["pca"]


def as_from_seurat(reference, unscaled):
    without_means(reference)
    reference.X, reference.varm["PCs"] = (
        unscaled.X,
        np.where(reference.varm["PCs"] == 0, np.nan, reference.varm["PCs"]),
    )


def with_raw_alone(reference, unscaled):
    without_means(reference)
    reference.raw = unscaled[:, ::-1].copy()


def in_an_unrecorded_layer(reference, unscaled):
    del reference.uns["pca"]
    reference.layers["scaled"], reference.X = reference.X, unscaled.layers["counts"]


def with_out(reference, unscaled):
    del reference.uns["pca"], reference.varm["PCs"]
    sc.pp.pca(reference, 12, out=A.obsm["X_pca"])


@pytest.mark.parametrize("store", [as_from_seurat, with_raw_alone, in_an_unrecorded_layer, with_out])
def test_a_pca_that_was_stored_another_way_projects_alike(logged, store):
    reference = embedded(logged, {"max_value": 10})
    expected = scores_of(new(logged), reference)
    store(reference, logged[:N_REFERENCE])
    np.testing.assert_allclose(scores_of(new(logged), reference), expected, atol=1e-3)


def test_a_scaling_that_is_lost_takes_only_cells_that_were_scaled_along(logged, reference):
    lost = reference.copy()
    without_means(lost)
    del lost.layers["counts"]
    np.testing.assert_allclose(scores_of(bare(lost.X[:50], logged), lost), lost.obsm["X_pca"][:50], atol=1e-3)
    for values in (new(logged).X, sc.pp.scale(new(logged).X.toarray())):
        with pytest.raises(ValueError, match="cannot be scaled alike"):
            ux.tl.ingest(bare(values, logged), lost)


def test_markers_get_the_scaling_of_a_reference_that_is_compared_by_them():
    points, types = blobs(600)
    reference, query = ad.AnnData(points[:400] * 5 + 30), ad.AnnData(points[400:] * 5 + 30)
    reference.obs["cell_type"] = types[:400].astype(str)
    sc.pp.scale(reference)
    ux.tl.umap(reference, maxiter=20)
    query = query[types[400:] == 2].copy()
    ux.tl.ingest(query, reference, "cell_type")
    assert (query.obs["cell_type"] == "2").all()
    assert query.obs["umap_novelty"].median() < 0.8


def test_scores_of_an_earlier_mapping_give_way_to_the_genes(logged, reference):
    query, other = new(logged), embedded(logged[::-1], {"max_value": 4})
    ux.tl.ingest(query, other)
    ux.tl.ingest(query, reference)
    fresh = ux.tl.ingest(new(logged), reference, copy=True)
    assert results(query) == results(fresh)
    np.testing.assert_array_equal(query.obsm["X_pca"], fresh.obsm["X_pca"])


def test_the_querys_own_pca_is_refused_where_it_has_no_genes(logged, reference):
    with pytest.raises(ValueError, match="query's own PCA"):
        ux.tl.ingest(cells(sc.pp.pca(new(logged).X, 12)), reference)


@pytest.mark.parametrize("has_loadings", [True, False])
def test_the_querys_own_pca_is_not_taken_for_the_references(logged, reference, has_loadings):
    query = new(logged)
    sc.pp.pca(query, 12)
    if not has_loadings:
        del query.varm["PCs"], query.uns["pca"]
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
