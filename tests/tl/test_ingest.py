import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import N_APPROXIMATE, N_EXACT, as_bytes, blobs, cells
from mapped import auroc, ingested, nearest_by, read_geometry, results, split, vote_in_map
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import sc_umapx as ux
from sc_umapx._adata import blocks

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*should not be a np.matrix")


@pytest.fixture(scope="module")
def small():
    return split()


@pytest.fixture(scope="module", params=[N_EXACT, N_APPROXIMATE], ids=["exact", "approximate"])
def either(request):
    return split(request.param, 1001)


def test_cells_land_among_their_type_and_the_reference_is_untouched(either):
    reference, points, types = either
    before = as_bytes(reference), points.tobytes()
    query = ingested(points, reference)
    assert query.obsm["X_umap"].dtype == np.float32
    assert (vote_in_map(query, reference) == types).all()
    assert (query.obs["cell_type"] == types).all()
    assert (query.obs["cell_type_confidence"] == 1).all()
    assert (as_bytes(reference), points.tobytes()) == before


def test_a_cell_has_the_same_bits_in_any_company(either, monkeypatch):
    reference, points, _ = either
    whole = ingested(points, reference)
    order = np.random.default_rng(0).permutation(len(points))
    assert results(ingested(points[order], reference, n_jobs=1)) == results(whole, order)
    assert results(ingested(points[[77]], reference, n_jobs=64)) == results(whole, [77])
    noise = np.random.default_rng(0).normal(size=(9000, 10)).astype(np.float32) * 9
    assert results(ingested(np.vstack([noise[:50], points]), reference), slice(50, None)) == results(whole)
    crowd = ingested(np.vstack([noise, points]), reference, correct=False)
    assert results(crowd, slice(9000, None)) == results(whole)
    monkeypatch.setattr(blocks, "MAX_BLOCK_ROWS", 333)
    assert results(ingested(points, reference, n_jobs=3)) == results(whole)


def test_mapped_cells_fill_their_cluster_like_the_references(either):
    reference, points, types = either
    placed, fixed = ingested(points, reference).obsm["X_umap"], reference.obsm["X_umap"]
    labels = np.asarray(reference.obs["cell_type"], int)
    centres = np.array([fixed[labels == label].mean(axis=0) for label in range(4)])
    radii = [
        np.linalg.norm(at - centres[kind], axis=1) for at, kind in ((placed, types.astype(int)), (fixed, labels))
    ]
    np.testing.assert_allclose(*(np.quantile(values, [0.5, 0.9]) for values in radii), rtol=0.2)


def test_a_cell_between_two_clusters_joins_one(small):
    reference = small[0]
    left, right = (reference.obsm["X_pca"][reference.obs["cell_type"] == label].mean(axis=0) for label in "01")
    query = ingested(left + np.linspace(0.45, 0.55, 101)[:, None] * (right - left), reference, correct=False)
    assert query.obs["cell_type_confidence"].min() < 0.7
    assert KDTree(reference.obsm["X_umap"]).query(query.obsm["X_umap"])[0].max() < 1


def test_novelty_is_uniform_for_known_cells_and_finds_an_unknown_type(either):
    reference, points, types = either
    known = ingested(points, reference).obs["umap_novelty"]
    np.testing.assert_allclose(np.quantile(known, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.08)
    novelty = ingested(points, reference[reference.obs["cell_type"] != "2"]).obs["umap_novelty"]
    assert novelty[types == "2"].min() > 0.99
    assert novelty.between(0, 1).all()


def test_numbers_are_averaged_and_missing_values_do_not_vote(small):
    reference, points, types = small[0].copy(), *small[1:]
    kind = reference.obs["cell_type"]
    reference.obs["level"] = reference.obsm["X_pca"][:, 0]
    reference.obs["noise"] = np.random.default_rng(0).normal(size=reference.n_obs)
    reference.obs["count"] = pd.array(np.where(kind == "0", None, 7.5), "Float64")
    reference.obs["text"] = kind.astype(object).where(kind != "0")
    reference.obs["flag"] = kind == "1"
    reference.obs["stage"] = kind.cat.reorder_categories(list("3210"), ordered=True)
    reference.uns["stage_colors"] = ["red", "green", "blue", "black"]
    query = ingested(points, reference, ["level", "noise", "count", "text", "flag", "stage"])
    obs, unknown = query.obs, types == "0"
    assert np.corrcoef(obs["level"], points[:, 0])[0, 1] > 0.98
    assert obs["level_confidence"].mean() > 0.9 > 0.3 > obs["noise_confidence"].mean()
    np.testing.assert_allclose(obs["count"], np.where(unknown, np.nan, 7.5))
    for name in ("count", "text"):
        assert (obs[name].isna() == unknown).all()
        np.testing.assert_allclose(obs[f"{name}_confidence"], ~unknown, atol=1e-6)
    assert obs["flag"].dtype == bool
    assert (obs["flag"] == (types == "1")).all()
    assert obs["stage"].dtype == reference.obs["stage"].dtype
    assert list(query.uns["stage_colors"]) == reference.uns["stage_colors"]


def from_beyond(new, known, metric):
    """Return distances from half a step beyond each new cell, away from the mean of its 23 nearest."""
    if metric == "correlation":
        new, known = (rows - rows.mean(axis=1, keepdims=True) for rows in (new, known))
    if metric != "euclidean":
        new, known = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (new, known))
    means = known[np.argsort(cdist(new, known), axis=1)[:, :23]].mean(axis=1)
    return cdist(new + (new - means) / 2, known)


def test_a_quiet_type_does_not_draw_in_its_noisy_neighbors_cells():
    rng = np.random.default_rng(0)
    types = rng.integers(2, size=3000)
    points = rng.normal(size=(3000, 50)) * np.where(types, 1.15, 1)[:, None] + 2.5 * np.outer(types, np.eye(50)[0])
    reference = cells(points[:2000], types[:2000])
    ux.tl.umap(reference, maxiter=10)
    is_noisy = types[2000:] == 1
    found = np.asarray(ingested(points[2000:], reference).obs["cell_type"] == "1")
    by_vote = types[KDTree(points[:2000]).query(points[2000:], 15)[1]].mean(axis=1) > 0.5
    assert found[is_noisy].mean() > by_vote[is_noisy].mean() + 0.1
    assert (found == is_noisy).mean() > (by_vote == is_noisy).mean() + 0.03


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "manhattan", "wide sparse"])
def test_the_references_metric_and_n_pcs_choose_the_neighbors(metric, monkeypatch):
    rng = np.random.default_rng(0)
    known, new = rng.normal(size=(203, 8)), rng.normal(size=(37, 8))
    reference = cells(known)
    name = "cosine" if metric == "wide sparse" else metric
    ux.pp.neighbors(reference, n_pcs=5, metric=name)
    ux.tl.umap(reference, maxiter=10)
    if metric == "wide sparse":
        monkeypatch.setattr("sc_umapx.core.neighbors.search.MAX_DENSE_VALUES", 0)
        monkeypatch.setattr("sc_umapx.core.neighbors.search.MAX_DENSE_COLUMNS", 0)
        reference.obsm["X_pca"] = sparse.csr_matrix(known)
    reference.obs["row"] = pd.Categorical(np.arange(203))  # each votes alone, so the nearest wins
    query = ingested(new, reference, "row")
    apart = cdist(new[:, :5], known[:, :5], name.replace("manhattan", "cityblock"))
    if metric not in ("manhattan", "wide sparse"):
        apart = from_beyond(new[:, :5], known[:, :5], metric)
    np.testing.assert_array_equal(query.obs["row"], apart.argmin(axis=1))
    assert results(ingested(new[5:6], reference, "row")) == results(query, [5])


@pytest.mark.parametrize("output_metric", ["sphere", "torus", "poincare"])
def test_cells_stay_in_a_curved_references_space(small, output_metric):
    reference, points, types = small[0].copy(), *small[1:]
    ux.tl.umap(reference, output_metric=output_metric)
    query, geometry = ingested(points, reference), read_geometry(reference, "X_umap")
    placed, fixed = query.obsm["X_umap"], reference.obsm["X_umap"]
    norms = np.linalg.norm(placed, axis=1)
    is_inside = {
        "sphere": abs(norms - 1) < 1e-5,
        "torus": (placed >= 0) & (placed < 2 * np.pi),
        "poincare": norms < 1,
    }
    assert is_inside[output_metric].all()
    distances, nearest = nearest_by(geometry, fixed, placed, 5)
    assert (np.asarray(reference.obs["cell_type"])[nearest] == types[:, None]).all()
    assert np.median(distances[:, -1]) < 1.5 * np.median(nearest_by(geometry, fixed, fixed, 6)[0][:, -1])
    assert read_geometry(query, "X_umap") == geometry


def test_a_tight_type_stays_tight_on_a_densmap():
    points, types = blobs(900, n_types=2)
    centre = points[types == 0].mean(axis=0)
    points[types == 0] = centre + (points[types == 0] - centre) / 10
    reference = cells(points[:600], types[:600])
    ux.tl.umap(reference, densmap=True)
    placed = ingested(points[600:], reference).obsm["X_umap"][types[600:] == 0]
    assert placed.std(axis=0).mean() < 1.3 * reference.obsm["X_umap"][types[:600] == 0].std(axis=0).mean()


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(np.float64),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(np.int16),
        np.asfortranarray,
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: pd.DataFrame(x, np.arange(len(x)).astype(str)),
        lambda x: x.view(np.matrix),
        sparse.csc_matrix,
        lambda x: sparse.csr_array(
            (x.ravel(), *np.indices(x.shape, np.int64).reshape(2, -1)[1:], np.arange(0, x.size + 1, 10))
        ),
    ],
)
def test_any_container_gives_the_same_bits(small, convert):
    points = np.rint(small[1])
    assert results(ingested(convert(points), small[0])) == results(ingested(points, small[0]))


@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1e20, 0), (1, 1e9)])
@pytest.mark.parametrize("n_features", [1, 10])
def test_scale_and_offset_do_not_matter(scale, offset, n_features):
    points, types = blobs(n_features=n_features, n_types=2, apart=100)
    points = np.hstack([points, np.ones((len(points), n_features // 10))]).astype(np.float64) * scale + offset
    reference = cells(points[:300], types[:300])
    ux.tl.umap(reference, maxiter=20)
    query = ingested(points[300:], reference)
    assert (query.obs["cell_type"] == types[300:].astype(str)).all()
    assert 0.3 < query.obs["umap_novelty"].mean() < 0.7


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_cells", [N_EXACT, N_APPROXIMATE])
def test_twins_and_zero_rows_land_on_their_like(n_cells, metric):
    rows, types = np.vstack([np.zeros((1, 4)), np.eye(4)]), np.arange(n_cells) % 5
    reference = cells(rows[types], types)
    ux.pp.neighbors(reference, metric=metric)
    ux.tl.umap(reference, maxiter=20)
    query = ingested(np.vstack([rows, [[9, 9, 9, 9]]]), reference)
    assert list(query.obs["cell_type"][:5]) == list("01234")
    assert np.isfinite(query.obsm["X_umap"]).all()
    assert query.obs["umap_novelty"][:5].max() < 0.01 < 0.99 < query.obs["umap_novelty"].iloc[5]


@pytest.mark.parametrize(("n_reference", "n_neighbors", "n_components"), [(2, 2, 2), (9, 3, 1), (300, 100, 3)])
@pytest.mark.parametrize("n_query", [0, 1, 17])
def test_any_size_works(n_reference, n_neighbors, n_components, n_query):
    points, types = blobs(n_reference + n_query)
    reference = cells(points[:n_reference], types[:n_reference])
    ux.pp.neighbors(reference, n_neighbors)
    ux.tl.umap(reference, n_components=n_components, maxiter=10)
    query = ingested(points[n_reference:], reference)
    assert query.obsm["X_umap"].shape == (n_query, n_components)
    assert np.isfinite(query.obsm["X_umap"]).all()
    assert query.obs["umap_novelty"].between(0, 1).all()
    assert results(ingested(points[n_reference:][::-1], reference)) == results(query, slice(None, None, -1))


def test_backed_files_are_mapped_without_reading_x(small, tmp_path, monkeypatch):
    reference, points, _ = small
    for name, data in {"reference": reference, "query": cells(points)}.items():
        slots = {slot: dict(getattr(data, slot)) for slot in ("obsm", "obsp", "uns")}
        ad.AnnData(np.ones((data.n_obs, 60), np.float32), data.obs, **slots).write_h5ad(tmp_path / f"{name}.h5ad")
    backed, query = (ad.read_h5ad(tmp_path / f"{name}.h5ad", backed="r") for name in ("reference", "query"))
    with pytest.raises(ValueError, match="view of a backed"):
        ux.tl.ingest(query[:5], backed)
    with monkeypatch.context() as patch:
        patch.setattr("h5py.Dataset.__getitem__", lambda *_: pytest.fail("X was read"))
        patch.setattr("h5py.Dataset.__array__", lambda *_, **__: pytest.fail("X was read"))
        ux.tl.ingest(query, backed, "cell_type")
        assert results(query) == results(ingested(points, reference))
        ux.tl.umap(backed, sketch=100)
    query.to_memory().write_h5ad(tmp_path / "mapped.h5ad")
    assert results(ad.read_h5ad(tmp_path / "mapped.h5ad")) == results(query)


def test_views_copies_keys_and_repeated_names(small):
    reference, points, _ = small
    expected = ingested(points, reference)
    query = cells(points)
    with pytest.warns(UserWarning, match="view"):
        ux.tl.ingest(view := query[:9], reference, "cell_type")
    assert results(view) == results(expected, slice(9))
    assert results(ux.tl.ingest(query, reference, "cell_type", copy=True)) == results(expected)
    assert list(query.obsm) == ["X_pca"]
    ux.tl.ingest(query, reference, key_added="atlas")
    assert list(query.obs) == ["atlas_novelty"]
    np.testing.assert_array_equal(query.obsm["atlas"], expected.obsm["X_umap"])
    query.obsm["umap"] = points[:, :2]
    with pytest.warns(UserWarning, match="would hide"):
        ux.tl.ingest(query, reference)
    np.testing.assert_array_equal(query.obsm["umap_previous"], points[:, :2])
    query = cells(points)
    query.obs.index = ["same"] * len(points)
    ux.tl.ingest(query, reference, "cell_type")
    assert results(query) == results(expected)


def test_scanpys_record_is_enough(small):
    reference, points, types = small
    theirs = cells(reference.obsm["X_pca"], reference.obs["cell_type"])
    theirs.obsm["X_umap"] = reference.obsm["X_umap"].astype(np.float64)
    theirs.uns["umap"] = {"params": {name: np.float64(reference.uns["umap"]["params"][name]) for name in "ab"}}
    params = {"n_neighbors": 15, "method": "umap", "random_state": 0, "metric": "euclidean"}
    theirs.uns["neighbors"] = {
        "connectivities_key": "connectivities",
        "distances_key": "distances",
        "params": params,
    }
    assert (vote_in_map(ingested(points, theirs), theirs) == types).all()
    theirs.uns["other"] = theirs.uns["neighbors"]
    with pytest.warns(UserWarning, match="which of the graphs"):
        ingested(points, theirs)
    del theirs.uns["neighbors"], theirs.uns["other"]
    with pytest.raises(ValueError, match="Set `use`"):
        ingested(points, theirs)
    assert (ingested(points, theirs, use="X_pca").obs["cell_type"] == types).all()


def test_markers_and_named_columns_are_matched_by_name(small):
    known, points, _ = small
    names = list("abcdefghij")
    reference = ad.AnnData(known.obsm["X_pca"], known.obs, pd.DataFrame(index=names))
    ux.tl.umap(reference)
    query = ad.AnnData(np.hstack([points, points[:, :1]]), var=pd.DataFrame(index=[*names, "extra"]))[
        :, ::-1
    ].copy()
    ux.tl.ingest(query, reference, "cell_type")
    assert results(query) == results(ingested(points, known))
    with pytest.raises(KeyError, match=r"lacks 1 of the 10 features.*'a'"):
        ux.tl.ingest(query[:, :-1].copy(), reference)
    with pytest.warns(UserWarning, match="non-zero values near"):
        ux.tl.ingest(ad.AnnData(points * 250, var=reference.var), reference, correct=False)
    framed = known.copy()
    framed.obsm["X_pca"] = reference.to_df()
    assert results(ingested(query.to_df(), framed)) == results(query)


def test_one_representation_never_stands_in_for_another(small):
    reference = small[0].copy()
    reference.obsm["X_harmony"] = reference.obsm["X_pca"] + 1
    ux.pp.neighbors(reference, use="X_harmony")
    ux.tl.umap(reference, maxiter=10)
    with pytest.raises(KeyError, match=r"query.obsm\['X_harmony'\]` is missing"):
        ingested(small[1], reference)
    del reference.obsm["X_harmony"]
    with pytest.raises(KeyError, match="X_harmony"):
        ingested(small[1], reference)


def test_a_changed_representation_is_reported(small):
    reference = small[0].copy()
    reference.obsm["X_pca"] = -reference.obsm["X_pca"]
    with pytest.warns(UserWarning, match="has changed since"):
        ingested(-small[1], reference)


@pytest.mark.parametrize("record", ["umap", "neighbors"])
def test_a_newer_format_is_refused_by_name(small, record):
    reference = small[0].copy()
    reference.uns[record]["sc_umapx"]["format"] = 99
    with pytest.raises(ValueError, match=rf"uns\['{record}'\]` has sc_umapx format 99"):
        ingested(small[1], reference)


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        (lambda x: np.where(np.arange(len(x))[:, None] == 140, np.nan, x), {}, ValueError, "first in row 140"),
        (lambda x: x[:, :4], {}, ValueError, "has 4 columns"),
        (lambda x: x * 1e30, {}, ValueError, "same scale"),
        (np.copy, {"obs": "cell_typ"}, KeyError, "cell_type"),
        (np.copy, {"basis": "tsne"}, KeyError, "X_umap"),
        (np.copy, {"neighbors_key": "other"}, KeyError, "no graph under"),
        (np.copy, {"key_added": "X_pca"}, ValueError, "another `out`"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_bad_input_is_refused_and_nothing_is_written(small, monkeypatch, change, options, error, message):
    monkeypatch.setattr(blocks, "MAX_BLOCK_ROWS", 100)
    query = cells(change(small[1]))
    before = as_bytes(query)
    with pytest.raises(error, match=message):
        ux.tl.ingest(query, small[0], **options)
    assert as_bytes(query) == before


@pytest.mark.parametrize("name", ["pbmc3k", "pbmc10k_cite", "tissue_t_cells"])
def test_held_out_real_cells_are_labelled_as_well_as_by_a_vote(real_data, name):
    adata = ad.read_h5ad(real_data / f"{name}.h5ad")
    rows = np.random.default_rng(0).permutation(adata.n_obs)[:16_000]
    points, types = adata.obsm.get("X_pca", adata.X)[rows], np.asarray(adata.obs["cell_type"], str)[rows]
    n = int(0.7 * len(rows))
    reference = cells(points[:n], types[:n])
    ux.tl.umap(reference)
    obs = ingested(points[n:], reference).obs
    is_right = np.asarray(obs["cell_type"]) == types[n:]
    nearest = np.argpartition(cdist(points[n:], points[:n]), 15)[:, :15]
    names, codes = np.unique(types[:n], return_inverse=True)
    assert (
        is_right.mean()
        >= (names[[np.bincount(row).argmax() for row in codes[nearest]]] == types[n:]).mean() - 0.01
    )
    assert auroc(obs["cell_type_confidence"], is_right) > 0.8


@pytest.mark.parametrize(
    ("name", "column", "label"),
    [
        *(("pbmc3k", "cell_type", label) for label in ("B", "NK", "DC", "CD14+ Mono")),
        ("pbmc10k_cite", "cell_type", "CD16+ NK"),
        ("pbmc10k_cite", "cell_type_rna", "Monocytes"),  # some stay behind under other labels
        ("pbmc10k_cite", "cell_type_rna", "naive B-cells"),
    ],
)
def test_novelty_finds_a_real_type_that_was_removed(real_data, name, column, label):
    adata = ad.read_h5ad(real_data / f"{name}.h5ad")
    is_new, is_removed = np.arange(adata.n_obs) % 10 < 3, np.asarray(adata.obs[column] == label)
    reference = cells(adata.obsm["X_pca"][~is_new & ~is_removed])
    ux.tl.umap(reference, maxiter=10)
    novelty = ingested(adata.obsm["X_pca"][is_new], reference, None).obs["umap_novelty"]
    assert auroc(novelty, is_removed[is_new]) >= 0.9
