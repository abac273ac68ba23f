"""What a graph, a map or a score was made from is known: the result is right, or the call is refused."""

import warnings

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata.acc import A
from helpers import as_bytes, blobs, nearest_in, purity, refused
from mudata import MuData
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsTransformer, kneighbors_graph

import sc_umapx as ux

N = 500
(POINTS, TYPES), (OTHER, OTHER_TYPES) = blobs(N), blobs(N, seed=1)
BATCH = np.arange(N) % 2
quietly = pytest.mark.filterwarnings("error::UserWarning")
both_tools = pytest.mark.parametrize("neighbors", [ux.pp.neighbors, sc.pp.neighbors], ids=["ours", "scanpy's"])


def study(points=POINTS):
    """Return cells with genes of noise, so that their PCA is the default."""
    genes = np.random.default_rng(0).poisson(1, (N, 60)).astype(np.float32)
    obs = {"type": pd.Categorical(TYPES.astype(str)), "batch": pd.Categorical(BATCH.astype(str))}
    return ad.AnnData(genes, obs, obsm={"X_pca": points.copy(), "other": OTHER.copy()})


def shown(adata, labels, **options):
    ux.tl.umap(adata, **options)
    return purity(adata.obsm["X_umap"], labels)


def accuracy(query, reference, **options):
    ux.tl.ingest(query, reference, "type", **options)
    return np.mean(np.asarray(query.obs["type"]) == np.asarray(reference.obs["type"]))


@quietly
@both_tools
def test_a_graph_of_a_layer_is_mapped_onto_and_scored_in_that_layer(neighbors):
    adata = ad.AnnData(OTHER, study().obs, layers={"corrected": POINTS})
    neighbors(adata, use=A.layers["corrected"])
    assert shown(adata, TYPES) == accuracy(adata.copy(), adata) == 1
    assert ux.metrics.trustworthiness(adata) == ux.metrics.trustworthiness(adata, use="layers.corrected") > 0.9


@quietly
@pytest.mark.parametrize("metric", [None, "euclidean"])
@pytest.mark.parametrize("given", [cdist(OTHER, OTHER), kneighbors_graph(OTHER, 30, mode="distance")])
def test_scanpys_graph_of_given_distances_is_not_taken_for_one_of_the_pca(given, metric):
    sc.pp.neighbors(adata := study(), distances=given.copy(), metric=metric)
    assert shown(adata, OTHER_TYPES) == 1
    with pytest.raises(ValueError, match="Set `use`"):
        ux.metrics.quality(adata)
    assert ux.metrics.trustworthiness(adata, use="other") > 0.9


def test_distances_that_could_be_given_or_stale_are_refused_with_a_way_on():
    sc.pp.neighbors(adata := study(), distances=kneighbors_graph(OTHER, 14, mode="distance"), metric="euclidean")
    with refused(adata, ValueError, "either that has changed, or they were passed in.*'connectivities'"):
        ux.tl.umap(adata)
    assert shown(adata, OTHER_TYPES, neighbors_key="connectivities") == 1


@quietly
@pytest.mark.parametrize("given", [cdist(OTHER, OTHER), kneighbors_graph(OTHER, 30, mode="distance")])
def test_bare_distances_are_a_graph_and_stay(given):
    (adata := study()).obsp["distances"] = given
    before = as_bytes(adata.obsp)
    assert shown(adata, OTHER_TYPES) == 1
    assert as_bytes(adata.obsp) == before
    ux.tl.reliability(adata)
    assert adata.obs["umap_reliability"].median() > 0.9


def as_rapids(adata):
    sc.pp.neighbors(adata)
    adata.uns["neighbors"]["params"] |= {"method": "rapids"}
    adata.obsp["distances"] = KNeighborsTransformer(n_neighbors=14).fit_transform(adata.obsm["X_pca"])


BUILDERS = {
    "ours": ux.pp.neighbors,
    "ours, manhattan": lambda adata: ux.pp.neighbors(adata, metric="manhattan"),
    "rng": lambda adata: sc.pp.neighbors(adata, rng=0),
    "gauss": lambda adata: sc.pp.neighbors(adata, method="gauss"),
    "chebyshev": lambda adata: sc.pp.neighbors(adata, metric="chebyshev"),
    "rapids": as_rapids,
}


@quietly
@pytest.mark.parametrize("builder", BUILDERS)
def test_a_sound_graph_passes_in_silence_in_any_order_and_precision(builder):
    BUILDERS[builder](adata := study())
    adata = adata[np.argsort(TYPES)].copy()
    adata.obsm["X_pca"] = adata.obsm["X_pca"].astype(np.float64)
    assert shown(adata, np.sort(TYPES)) == accuracy(adata.copy(), adata) == 1


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize("shifted", [BATCH == 1, np.arange(N) % 10 == 0], ids=["half", "a tenth"])
def test_a_batch_that_was_corrected_afterwards_mixes(builder, shifted):
    BUILDERS[builder](adata := study(POINTS + 50 * shifted[:, None].astype(np.float32)))
    adata.obsm["X_pca"] = POINTS
    with pytest.warns(UserWarning, match="rebuilt"):
        ux.tl.umap(adata)
    assert shifted[nearest_in(adata.obsm["X_umap"], 5)][shifted].mean() < shifted.mean() + 0.1


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize("pairwise", [True, False])
@pytest.mark.parametrize("apart", [True, False], ids=["searched apart", "split"])
def test_concatenated_parts_mix(builder, pairwise, apart):
    BUILDERS[builder](adata := study())
    parts = [adata[: N // 2].copy(), adata[N // 2 :].copy()]
    for part in parts * apart:
        BUILDERS[builder](part)
    adata = ad.concat(parts, pairwise=pairwise, uns_merge="same", label="part")
    with pytest.warns(UserWarning, match="rebuilt"):
        assert shown(adata, adata.obs["part"]) < 0.6


def test_parts_whose_record_is_gone_are_refused():
    ux.pp.neighbors(adata := study(), use="other")
    adata = ad.concat([adata[: N // 2], adata[N // 2 :]], pairwise=True)
    with refused(adata, ValueError, "edges cut.*Compute the graph again"):
        ux.tl.umap(adata)


@quietly
@both_tools
def test_weights_that_the_user_changed_are_laid_out_and_not_refitted(neighbors):
    neighbors(adata := study())
    adata.obsp["connectivities"] = kneighbors_graph(OTHER, 10)
    assert shown(adata, OTHER_TYPES) == 1
    with pytest.raises(ValueError, match="`use`"):
        ux.metrics.reproducibility(adata)


@quietly
def test_the_components_and_the_metric_are_found_where_scanpy_did_not_record_them():
    sc.pp.neighbors(adata := study(), n_pcs=4)
    del adata.uns["neighbors"]["params"]["n_pcs"]
    ux.tl.umap(adata)
    adata.obsm["four"] = POINTS[:, :4]
    assert ux.metrics.continuity(adata) == ux.metrics.continuity(adata, use="four")
    for neighbors in (sc.pp.neighbors, ux.pp.neighbors):
        neighbors(adata, transformer=KNeighborsTransformer(n_neighbors=15, metric="cosine"))
        ux.tl.umap(adata)
        assert ux.metrics.continuity(adata) == ux.metrics.continuity(adata, use="X_pca", metric="cosine")


@quietly
def test_a_pca_under_bioconductors_name_is_the_default():
    adata = study()
    adata.obsm["PCA"] = pd.DataFrame(adata.obsm.pop("X_pca"), adata.obs_names).add_prefix("PC")
    assert shown(adata, TYPES) == 1
    assert "X_pca" not in adata.obsm
    assert adata.uns["neighbors"]["params"]["use_rep"] == "PCA"


@both_tools
def test_a_map_keeps_its_own_graph_when_a_newer_one_is_stored(neighbors):
    neighbors(adata := study())
    ux.tl.umap(adata)
    ux.tl.reliability(adata)
    scores, loss, before = ux.metrics.quality(adata), ux.metrics.cross_entropy(adata), adata.obs.copy()
    neighbors(adata, use="obsm.other")
    newer = as_bytes(adata.obsp)
    pd.testing.assert_frame_equal(ux.metrics.quality(adata), scores.drop("cross_entropy"))
    assert accuracy(ad.AnnData(shape=(N, 0), obsm={"X_pca": POINTS}), adata) == 1
    with pytest.warns(UserWarning, match="no longer the graph"):
        assert ux.metrics.cross_entropy(adata) == pytest.approx(loss, rel=1e-4)
    with pytest.warns(UserWarning, match="no longer the graph"):
        ux.tl.reliability(adata)
    pd.testing.assert_frame_equal(adata.obs, before)
    assert as_bytes(adata.obsp) == newer


def test_a_new_layout_removes_what_was_derived_from_the_last_and_nothing_else():
    ux.tl.umap(adata := study(), sketch=100)
    ux.tl.umap(adata, out="kept")
    ux.tl.reliability(adata, n_runs=1, key_added="mine")
    ux.tl.reliability(adata, "kept")
    adata.obs["umap_stability"] = "the user's own"
    ux.tl.umap(adata)
    assert list(adata.obs) == ["type", "batch", "kept_reliability", "umap_stability"]


def test_scores_are_not_drawn_on_a_map_that_another_tool_has_replaced():
    ux.tl.umap(adata := study())
    ux.tl.reliability(adata)
    adata.obsm["X_umap"] = OTHER[:, :2]
    with pytest.raises(ValueError, match="has changed since it was scored"):
        ux.pl.reliability(adata, show=False)


@pytest.mark.parametrize("slot", ["X_pca", "X_umap"])
def test_a_reference_whose_map_and_view_are_in_different_orders_is_refused(slot):
    ux.tl.umap(adata := study())
    adata.obsm[slot] = adata.obsm[slot][::-1].copy()
    with pytest.raises(ValueError, match="does not show the neighbors"):
        ux.tl.ingest(study(), adata)


def two_batches(shift=20):
    rna = study(POINTS + shift * BATCH[:, None].astype(np.float32))
    rna.obsm["X_pca_harmony"] = POINTS
    protein = ad.AnnData(
        POINTS[:, :6] + np.random.default_rng(1).normal(size=(N, 6)), var={"var_names": list("abcdef")}
    )
    return MuData({"rna": rna, "prot": protein})


@both_tools
@pytest.mark.parametrize("options", [{}, {"use": ["rna", "prot"]}, {"sketch": 200}])
def test_a_modality_stands_for_the_corrected_coordinates_of_its_graph(neighbors, options):
    mdata = two_batches()
    neighbors(mdata["rna"], n_pcs=8, use="obsm.X_pca_harmony", metric="cosine")
    assert shown(mdata, BATCH, **options) < 0.6
    views = mdata.uns["umap"]["sc_umapx"]["graph"]["sc_umapx"]["views"]
    assert (views["name"][0], views["n_pcs"][0], views["metric"][0]) == ("rna:X_pca_harmony", 8, "cosine")


def test_a_modalitys_balanced_graph_is_refused_and_can_be_coalesced():
    mdata = two_batches(1)
    sc.pp.bbknn(mdata["rna"])
    with pytest.raises(ValueError, match=r"BBKNN.*pp\.coalesce"):
        ux.pp.neighbors(mdata)
    ux.pp.neighbors(mdata["prot"])
    ux.pp.coalesce(mdata)
    assert shown(mdata, BATCH) < 0.7
    with pytest.raises(ValueError, match="BBKNN"):
        ux.tl.umap(mdata, sketch=200)


@pytest.mark.parametrize(
    "refit",
    [
        lambda adata, **use: ux.pl.parameter_grid(adata, 15, 0.5, show=False, **use),
        lambda adata, **use: ux.metrics.reproducibility(adata, sizes=0.5, n_repeats=1, **use),
        lambda adata, **use: ux.tl.umap(adata, sketch=200, **use),
    ],
)
def test_a_balanced_graph_is_laid_out_and_scored_but_not_refitted(refit):
    sc.pp.bbknn(adata := two_batches(1)["rna"])
    assert shown(adata, BATCH) < purity(ux.tl.umap(adata, use="X_pca", out=True), BATCH) - 0.1
    assert ux.metrics.continuity(adata) == ux.metrics.continuity(adata, use="X_pca")
    with refused(adata, ValueError, r"would drop.*BBKNN.*use=\['X_pca'\]"):
        refit(adata)
    refit(adata, use=["X_pca"])


def test_a_subset_of_a_balanced_graph_is_refused():
    sc.pp.bbknn(adata := study())
    with refused(adata := adata[:300].copy(), ValueError, "Cells were removed.*Compute the graph again"):
        ux.tl.umap(adata)


@pytest.mark.parametrize("triangle", [np.triu, np.tril, lambda full: sparse.csr_matrix(np.triu(full))])
@pytest.mark.parametrize("order", [np.arange(N), np.argsort(TYPES)], ids=["as given", "reordered"])
@pytest.mark.parametrize("others", [[], ["X_pca"]], ids=["alone", "joint"])
def test_one_triangle_of_distances_gives_the_graph_of_both(triangle, order, others):
    full, (one, both) = cdist(POINTS, POINTS).astype(np.float32), (study()[order].copy() for _ in range(2))
    one.obsp["given"] = triangle(full)[order][:, order]
    both.obsp["given"] = (sparse.csr_matrix if sparse.issparse(one.obsp["given"]) else np.asarray)(
        full[order][:, order]
    )
    found, expected = (ux.pp.neighbors(adata, use=[*others, "given"], out=True) for adata in (one, both))
    assert as_bytes(found.connectivities) == as_bytes(expected.connectivities)


def test_zeros_that_stand_for_missing_distances_are_refused():
    with refused(adata := study(), ValueError, "zero for many pairs.*sparse matrix"):
        ux.pp.neighbors(adata, distances=kneighbors_graph(POINTS, 15, mode="distance").toarray())


@pytest.mark.parametrize(
    ("metric", "options"),
    [("haversine", {}), ("nan_euclidean", {}), ("seuclidean", {"V": np.ones(2)}), ("canberra", {}), ("l1", {})],
)
def test_a_metric_that_builds_a_map_also_maps_and_scores(metric, options):
    points = np.random.default_rng(0).random((300, 2))
    ux.pp.neighbors(reference := ad.AnnData(points), metric=metric, metric_kwds=options)
    ux.tl.umap(reference)
    ux.tl.ingest(query := ad.AnnData(points[:50]), reference)
    assert np.median(np.abs(query.obsm["X_umap"] - reference.obsm["X_umap"][:50])) < 0.5
    assert ux.metrics.quality(reference)["value"]["trustworthiness"] > 0.95


def test_a_full_matrix_of_distances_in_obsp_scores_its_map_and_rebuilds_its_subset():
    (adata := study()).obsp["given"] = cdist(OTHER, OTHER)
    ux.pp.neighbors(adata, distances=A.obsp["given"])
    adata = adata[:300].copy()
    with pytest.warns(UserWarning, match="rebuilt"):
        assert shown(adata, OTHER_TYPES[:300]) == 1
    assert ux.metrics.trustworthiness(adata) == pytest.approx(ux.metrics.trustworthiness(adata, use="other"))


class Analysis:
    """Everyday operations on a study, and the view that its latest graph was asked to show."""

    def __init__(self, rng, folder):
        self.rng, self.folder, self.adata, self.view = rng, folder, study(), "X_pca"

    def subset(self):
        self.adata = self.adata[self.rng.random(self.adata.n_obs) < 0.85].copy()

    def shuffle(self):
        self.adata = self.adata[self.rng.permutation(self.adata.n_obs)].copy()

    def concatenate(self):
        half, merge = self.adata.n_obs // 2, ["same", "first", "unique"][self.rng.integers(3)]
        parts = [self.adata[:half].copy(), self.adata[half:].copy()]
        self.adata = ad.concat(parts, pairwise=self.rng.random() < 0.7, uns_merge=merge)

    def new_pca(self):
        self.adata.obsm["X_pca"] = blobs(self.adata.n_obs, seed=self.rng.integers(2, 999))[0]

    def reorder_the_pca_alone(self):
        self.adata.obsm["X_pca"] = self.rng.permutation(self.adata.obsm["X_pca"])

    def new_graph(self):
        self.view = ["X_pca", "other"][self.rng.integers(2)]
        use = None if self.view == "X_pca" and self.rng.random() < 0.5 else A.obsm[self.view]
        if (tool := self.rng.integers(3)) == 2:
            ux.pp.neighbors(self.adata, use=[self.view, "type"], weights=[1, 0])
        else:
            (ux.pp.neighbors, sc.pp.neighbors)[tool](self.adata, use=use)

    def lay_out(self):
        try:
            ux.tl.umap(self.adata)
        except ValueError as error:
            assert "Compute the graph again" in str(error)  # noqa: PT017
            self.new_graph()
            ux.tl.umap(self.adata)

    def save_and_load(self):
        self.adata.write_h5ad(self.folder / "cells.h5ad")
        self.adata = ad.read_h5ad(self.folder / "cells.h5ad")


def recall(points, positions):
    return np.mean(
        [
            len({*true} & {*found}) / 10
            for true, found in zip(nearest_in(points, 10), nearest_in(positions, 10), strict=True)
        ]
    )


@pytest.mark.parametrize("seed", range(60))
def test_after_any_everyday_operations_the_map_shows_the_present_cells(seed, tmp_path):
    analysis = Analysis(rng := np.random.default_rng(seed), tmp_path)
    steps = ["new_graph", *rng.choice([name for name in vars(Analysis) if name[0] != "_"], 5), "lay_out"]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for step in steps:
            getattr(analysis, step)()
    adata, points = analysis.adata, analysis.adata.obsm[analysis.view]
    afresh = ux.UMAP().fit_transform(points)
    assert recall(points, adata.obsm["X_umap"]) > 0.88 * recall(points, afresh), steps
    assert ux.metrics.continuity(adata) == pytest.approx(
        ux.metrics.continuity(adata, use=analysis.view), abs=1e-4
    ), steps
    adata.obs["group"] = (points[:, 0] > np.median(points[:, 0])).astype(str)
    ux.tl.ingest(query := adata.copy(), adata, "group")
    assert (np.asarray(query.obs["group"]) == adata.obs["group"]).mean() > 0.8, steps
