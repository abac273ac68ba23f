import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import cells
from mapped import auroc, ingested, results, vote_in_map
from scipy import sparse

import sc_umapx as ux
from sc_umapx._adata import blocks
from sc_umapx.core.transform import batches

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
N_TYPES, N_FEATURES = 6, 12
CENTRES = 5 * np.eye(N_TYPES, N_FEATURES)
# It takes the first type most of the way to the second.
SHIFT = 0.7 * (CENTRES[1] - CENTRES[0])


def study(n_cells, seed, shift=0.0, scale=1.0):
    rng = np.random.default_rng(seed)
    types = rng.integers(N_TYPES, size=n_cells)
    points = (CENTRES[types] + rng.normal(size=(n_cells, N_FEATURES))) * scale + shift
    return points.astype(np.float32), types.astype(str)


def accuracy(query, types):
    return np.mean(np.asarray(query.obs["cell_type"]) == types)


def corrected(query):
    return list(query.uns["umap"]["sc_umapx"].get("corrected", []))


@pytest.fixture(scope="module")
def reference():
    return ux.tl.umap(cells(*study(1500, 0)), copy=True)


@pytest.mark.parametrize("scale", [1, 0.7, 1.4])
def test_a_shifted_batch_is_labelled_and_placed_as_if_it_were_not(reference, scale):
    points, types = study(900, 1, SHIFT, scale)
    query = ingested(points, reference)
    assert accuracy(ingested(points, reference, correct=False), types) < 0.9 < 0.98 < accuracy(query, types)
    assert np.mean(vote_in_map(query, reference) == types) > 0.98
    assert abs(query.obs["cell_type_confidence"].mean() - accuracy(query, types)) < 0.05
    assert corrected(query) == ["query"]
    np.testing.assert_array_equal(query.obsm["X_pca"], points)


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_a_shift_is_corrected_under_an_angular_metric(metric):
    reference, (points, types) = cells(*study(1500, 0)), study(900, 1, SHIFT)
    ux.pp.neighbors(reference, metric=metric)
    ux.tl.umap(reference, maxiter=20)
    assert accuracy(ingested(points, reference, correct=False), types) < 0.9
    assert accuracy(ingested(points, reference), types) > 0.96
    assert not corrected(ingested(100 * study(900, 1)[0], reference))


def test_any_selection_of_cells_without_a_shift_has_the_uncorrected_bits(reference):
    points, types = study(900, 1)
    whole = ingested(points, reference, correct=False)
    for rows in (slice(None), slice(25), slice(100), types == "0", types < "2", points[:, 0] > 1):
        assert results(query := ingested(points[rows], reference)) == results(whole, rows)
        assert not corrected(query)


@pytest.mark.parametrize("n_sampled", [300, 8192])
def test_a_corrected_batch_has_the_same_bits_in_any_order_and_blocks(reference, monkeypatch, n_sampled):
    monkeypatch.setattr(batches, "N_COHORT_CELLS", n_sampled)
    points = study(900, 1, SHIFT)[0]
    points[800:] = points[:100]
    whole, order = ingested(points, reference), np.random.default_rng(0).permutation(900)
    assert results(ingested(points[order], reference, n_jobs=1)) == results(whole, order)
    assert results(ingested(points.astype(np.float64), reference)) == results(whole)
    assert results(ingested(sparse.csr_matrix(points), reference)) == results(whole)
    monkeypatch.setattr(blocks, "MAX_BLOCK_ROWS", 333)
    assert results(ingested(da.from_array(points, (70, 5)), reference)) == results(whole)


def test_each_batch_is_mapped_as_it_would_be_alone(reference):
    parts = {"up": study(500, 1, SHIFT), "down": study(400, 2, -SHIFT), "none": study(300, 3), "few": study(5, 4)}
    names = np.repeat(list(parts), [len(types) for _, types in parts.values()])
    order = np.random.default_rng(0).permutation(len(names))
    query = cells(np.vstack([points for points, _ in parts.values()])[order])
    query.obs["sample"] = names[order]
    ux.tl.ingest(query, reference, "cell_type", batch="sample")
    assert corrected(query) == ["down", "up"]
    for name, (points, _) in parts.items():
        assert results(query, np.argsort(order)[names == name]) == results(ingested(points, reference))


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [(["a", None], ValueError, "15 cells no batch"), ([0.5, 1.5], TypeError, "holds measurements")],
)
def test_a_column_that_names_no_batches_is_refused(reference, values, error, message):
    query = cells(study(30, 1)[0])
    query.obs["sample"] = values * 15
    with pytest.raises(error, match=message):
        ux.tl.ingest(query, reference, batch="sample")


@pytest.mark.parametrize("n_novel", [8, 150, 400])
def test_novelty_finds_a_new_type_and_not_the_new_batch(reference, n_novel):
    shift = SHIFT + np.eye(N_FEATURES)[-1] * 4
    points, types = study(700, 1, shift)
    novel = np.random.default_rng(2).normal(size=(n_novel, N_FEATURES)) + 6 * np.eye(N_FEATURES)[8] + shift
    is_novel, both = np.arange(700 + n_novel) >= 700, np.vstack([points, novel])
    assert ingested(both, reference, correct=False).obs["umap_novelty"][~is_novel].median() > 0.9
    query = ingested(both, reference)
    novelty = query.obs["umap_novelty"]
    assert auroc(novelty, is_novel) > 0.98
    assert (novelty[~is_novel] > 0.99).mean() < 0.03
    assert novelty[~is_novel].median() < 0.7 < 0.9 < novelty[is_novel].median()
    assert accuracy(query[~is_novel], types) > 0.97


def test_a_batch_of_one_new_type_is_not_explained_away(reference):
    novel = np.random.default_rng(2).normal(size=(300, N_FEATURES)) + CENTRES[0] + 7 * np.eye(N_FEATURES)[8]
    with pytest.warns(UserWarning, match="lies apart"):
        assert ingested(novel, reference).obs["umap_novelty"].median() > 0.95


def test_a_query_that_fits_nowhere_is_refused_unless_that_is_asked_for(reference):
    rng = np.random.default_rng(1)
    query = cells(
        np.vstack(
            [
                study(300, 1)[0],
                5 * rng.normal(size=(5, N_FEATURES)).repeat(60, 0) + rng.normal(size=(300, N_FEATURES)),
            ]
        )
    )
    query.obs["sample"] = np.repeat(["blood", "brain"], 300)
    with pytest.raises(ValueError, match=r"batch 'brain' fits nowhere.*correct=False"):
        ux.tl.ingest(query, reference, "cell_type", batch="sample")
    assert (list(query.obs), list(query.obsm)) == (["sample"], ["X_pca"])
    ux.tl.ingest(query, reference, "cell_type", correct=False)
    assert query.obs["umap_novelty"][300:].min() > 0.99


def test_each_of_several_views_is_corrected_in_the_cells_that_have_it():
    def paired(n_cells, seed, shift):
        points, types = study(n_cells, seed, shift)
        adata = cells(points, types)
        adata.obsm["X_protein"] = 3 * (CENTRES[types.astype(int), :7] + np.resize(shift, 7))
        adata.obsm["X_protein"] += 3 * np.random.default_rng(seed + 9).normal(size=(n_cells, 7))
        return adata

    reference, query = paired(1500, 0, 0.0), paired(900, 1, SHIFT)
    ux.pp.neighbors(reference, use=["X_pca", "X_protein"])
    ux.tl.umap(reference, maxiter=20)
    types = np.asarray(query.obs.pop("cell_type"))
    query.obsm["X_protein"][::3] = query.obsm["X_pca"][1::3] = np.nan
    before = ux.tl.ingest(query, reference, "cell_type", correct=False, copy=True)
    after = ux.tl.ingest(query, reference, "cell_type", copy=True)
    for rows in (slice(start, None, 3) for start in range(3)):
        assert accuracy(before[rows], types[rows]) < 0.92 < 0.97 < accuracy(after[rows], types[rows])
    assert results(ux.tl.ingest(query[::-1].copy(), reference, "cell_type", copy=True)) == results(
        after, slice(None, None, -1)
    )


def genes(n_cells, study_number, seed=0):
    """Log-normalised counts of four types. Each study detects each gene more or less well."""
    shared, own = np.random.default_rng(0), np.random.default_rng([study_number, seed, 1])
    profiles = shared.lognormal(-1, 1, 400) * shared.lognormal(0, 0.4, (4, 400))
    types = own.integers(4, size=n_cells)
    counts = own.poisson(profiles[types] * np.random.default_rng([study_number, 2]).lognormal(0, 0.4, 400))
    obs = pd.DataFrame(
        {"cell_type": types.astype(str), "study": str(study_number)},
        [f"{study_number}-{i}" for i in range(n_cells)],
    )
    return ad.AnnData(np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e3).astype(np.float32), obs)


@pytest.fixture(scope="module")
def atlas():
    atlas = ad.concat([genes(400, number) for number in range(3)])
    sc.pp.scale(atlas, max_value=10)
    sc.pp.pca(atlas, 15)
    sc.pp.harmony_integrate(atlas, "obs.study", out="obsm.X_pca_harmony", rng=0)
    return atlas


def mapped_genes(query, reference, **options):
    mapped = ad.AnnData(query.X, obsm=dict(query.obsm))
    ux.tl.ingest(mapped, reference, "cell_type", **options)
    return mapped


def integrated(atlas, key="X_pca_harmony", pca="X_pca", **options):
    reference = atlas.copy()
    before, after = (reference.obsm.pop(name) for name in ("X_pca", "X_pca_harmony"))
    reference.obsm[pca], reference.obsm[key] = before, after
    ux.pp.neighbors(reference, use=key, **options)
    ux.tl.umap(reference, maxiter=50)
    return reference


@pytest.mark.parametrize(
    "names", [{}, {"key": "X_integrated"}, {"key": "X_pca", "pca": "X_pca_original"}, {"n_pcs": 10}], ids=str
)
def test_a_harmony_atlas_in_a_file_takes_the_genes_of_another_study(atlas, names, tmp_path):
    integrated(atlas, **names).write_h5ad(tmp_path / "atlas.h5ad")
    reference, query = ad.read_h5ad(tmp_path / "atlas.h5ad", backed="r"), genes(500, 7)
    mapped, types = mapped_genes(query, reference), np.asarray(query.obs["cell_type"])
    assert accuracy(mapped, types) > 0.98
    assert np.mean(vote_in_map(mapped, reference) == types) > 0.98
    assert (mapped.obs["umap_novelty"] > 0.99).mean() < 0.03
    assert results(mapped_genes(mapped, reference)) == results(mapped)


def test_cells_like_a_harmony_atlass_own_need_no_correction(atlas):
    query, reference = ad.concat([genes(150, number, seed=1) for number in range(3)]), integrated(atlas)
    mapped = mapped_genes(query, reference)
    assert accuracy(mapped, np.asarray(query.obs["cell_type"])) > 0.98
    assert results(mapped_genes(query[[3]], reference)) == results(mapped, [3])
    assert 0.3 < mapped.obs["umap_novelty"].median() < 0.7


def test_harmony_coordinates_count_only_if_they_are_on_the_references_axes(atlas):
    reference, query = integrated(atlas), ad.concat([genes(200, 7), genes(200, 8)])
    expected = results(mapped_genes(query, reference))
    sc.pp.pca(query, 15)
    sc.pp.harmony_integrate(query, "obs.study", out="obsm.X_pca_harmony", rng=0)
    with pytest.warns(UserWarning, match="not on the reference's axes"):
        assert results(mapped_genes(query, reference)) == expected
    together, given = (
        atlas[::5].copy(),
        ad.AnnData(obsm={"X_pca_harmony": atlas.obsm["X_pca_harmony"][::5]}, shape=(240, 0)),
    )
    assert results(ux.tl.ingest(together, reference, copy=True)) == results(
        ux.tl.ingest(given, reference, copy=True)
    )


def test_coordinates_that_are_no_corrected_pca_are_asked_of_the_query(atlas):
    reference = atlas.copy()
    reference.obsm["X_scVI"] = np.tanh(
        atlas.obsm["X_pca_harmony"] @ np.random.default_rng(0).normal(size=(15, 10)) / 9
    )
    ux.tl.umap(reference, use="X_scVI", maxiter=20)
    with pytest.raises(KeyError, match=r"X_scVI.*is missing.*model that made the reference's"):
        mapped_genes(genes(50, 7), reference)


@pytest.mark.parametrize("study", ["hao_2020", "stuart_2019"])
def test_a_real_antibody_study_gains_from_its_correction(real_data, study):
    adata = ad.read_h5ad(real_data / "adt_422k.h5ad")[::30].copy()
    reference, new = (adata[(adata.obs["study_name"] == study) == side].copy() for side in (False, True))
    ux.tl.umap(reference)
    types, queries = np.asarray(new.obs["cell_type"]), [ad.AnnData(new.X, var=new.var) for _ in range(2)]
    for query, correct in zip(queries, (False, True), strict=True):
        ux.tl.ingest(query, reference, "cell_type", correct=correct)
    assert accuracy(queries[1], types) > accuracy(queries[0], types) + 0.03
    assert (queries[1].obs["umap_novelty"] > 0.95).mean() < 0.15
