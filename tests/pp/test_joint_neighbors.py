import anndata
import numpy as np
import pandas as pd
import pytest
from helpers import N_APPROXIMATE, as_bytes, cells, purity, stored_neighbors
from paired import VIEWS, assert_sound, edge_purity, paired, record, shared_edges
from scipy import sparse
from scipy.spatial.distance import cdist

import sc_umapx as ux

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def joint(adata, use=VIEWS, **options):
    return ux.pp.neighbors(adata, use=use, copy=True, **options)


def noise(adata, n_features):
    return np.random.default_rng(5).normal(size=(adata.n_obs, n_features))


@pytest.mark.parametrize("n_cells", [603, N_APPROXIMATE])
def test_the_joint_graph_parts_types_that_each_view_confuses(n_cells):
    adata = paired(n_cells)
    assert max(edge_purity(joint(adata, view)) for view in VIEWS) < 0.87
    ux.pp.neighbors(adata, use=VIEWS)
    assert_sound(adata)
    assert edge_purity(adata) > 0.99
    ux.tl.umap(adata)
    assert purity(adata.obsm["X_umap"], adata.obs["cell_type"]) > 0.99


def test_an_intersection_is_the_documented_cost_where_all_cells_are_candidates():
    adata, weights = paired(45), [1, 0.4]
    costs = 0
    for view, weight in zip(VIEWS, weights, strict=True):
        points = adata.obsm[view].astype(float)
        apart = cdist(points, points) / np.sqrt(points.var(axis=0).sum())
        radius = np.sort(apart, axis=1)[:, 8]
        costs = costs + weight * (apart + 0.8 * (radius[:, None] - radius))
    np.fill_diagonal(costs, np.inf)
    indices, distances = stored_neighbors(joint(adata, weights=weights))
    np.testing.assert_array_equal(indices, np.argsort(costs, axis=1)[:, :14])
    np.testing.assert_allclose(distances, np.sort(costs, axis=1)[:, :14], rtol=1e-4)


def test_a_union_takes_the_strongest_neighbors_of_either_view():
    adata = paired()
    united = joint(adata, combine="union", weights=[1, 1])
    assert_sound(united)
    own = [joint(adata, view).obsp["distances"] for view in VIEWS]
    assert shared_edges(united.obsp["distances"], own[0] + own[1]) == 1
    for graph in own:
        assert (stored_neighbors(united)[0] == graph.indices[::14, None]).any(axis=1).all()


def test_one_view_in_a_list_is_the_plain_graph():
    assert as_bytes(joint(paired(), ["X_pca"])) == as_bytes(joint(paired(), "X_pca"))


def test_weights_move_the_graph_from_one_view_to_the_other():
    adata = paired()
    protein = joint(adata, "X_protein").obsp["distances"]
    steps = ([1, 0], [1, 0.3], {"X_pca": 0.3}, [0, 1])
    shares = [shared_edges(protein, joint(adata, weights=weights).obsp["distances"]) for weights in steps]
    assert (np.diff(shares) > 0.05).all()
    assert shares[-1] > 0.999


def test_given_weights_make_the_order_of_views_irrelevant():
    one, other = joint(paired(), weights=[1, 0.5]), joint(paired(), VIEWS[::-1], weights=[0.5, 1])
    assert shared_edges(one.obsp["distances"], other.obsp["distances"]) > 0.999


@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1e20, 0), (1, 1e6)])
def test_the_units_of_a_view_do_not_matter(scale, offset):
    adata = paired()
    expected = joint(adata)
    adata.obsm["X_protein"] = adata.obsm["X_protein"].astype(float) * scale + offset
    assert shared_edges(joint(adata).obsp["distances"], expected.obsp["distances"]) > 0.999


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_of_noise_is_dropped_with_a_warning_even_if_it_is_the_anchor(view):
    adata = paired(2003)
    adata.obsm[view] = noise(adata, 10)
    with pytest.warns(UserWarning, match=rf"`obsm\['{view}'\]` is left out.*no more structure than noise"):
        result = joint(adata)
    (other,) = set(VIEWS) - {view}
    assert record(result)["anchor"] == other
    assert shared_edges(result.obsp["distances"], joint(adata, other).obsp["distances"]) > 0.999


def test_a_noisy_anchor_yields_to_a_good_view_but_keeps_some_weight():
    adata = paired(2003)
    adata.obsm["X_pca"] += 3.5 * noise(adata, 12)
    with pytest.warns(UserWarning, match="is the anchor instead"):
        result = joint(adata)
    assert edge_purity(result) > edge_purity(joint(adata, "X_protein")) + 0.05


def test_a_view_of_other_cells_is_dropped_with_a_hint():
    adata = paired(2003)
    adata.obsm["X_protein"] = np.random.default_rng(1).permutation(adata.obsm["X_protein"])
    with pytest.warns(UserWarning, match="rows belong to the same cells"):
        assert record(joint(adata))["views"]["weight"].tolist() == [1, 0]


def test_cells_whose_views_conflict_have_a_low_agreement():
    adata = paired()
    fours, fives = (np.flatnonzero(adata.obs["cell_type"] == name) for name in "45")
    adata.obsm["X_protein"][fours[:5]] = adata.obsm["X_protein"][np.flatnonzero(adata.obs["cell_type"] == "0")[:5]]
    agreement = joint(adata, key_added="both").obs["both_view_agreement"].to_numpy()
    assert agreement[fours[:5]].max() < 0 < 0.7 < agreement[fives].min()


def test_a_rare_type_keeps_its_like_though_its_proteins_are_those_of_other_types():
    adata = paired(2003)
    rng, rare = np.random.default_rng(3), np.arange(25)
    adata.obsm["X_pca"][rare] = 4 * rng.normal(size=(25, 12)) + 18 * np.eye(12)[11]
    types = np.where(np.arange(2003) < 25, "rare", adata.obs["cell_type"])
    learned = joint(adata)
    fixed = joint(adata, weights=record(learned)["views"]["weight"])
    assert edge_purity(learned, types, rare) > edge_purity(fixed, types, rare) + 0.05
    assert edge_purity(learned, types, rare) > edge_purity(joint(adata, "X_pca"), types, rare) - 0.05


def test_a_rare_type_that_only_rna_shows_under_noise_is_as_pure_as_with_rna_alone():
    rng, rare = np.random.default_rng(1), np.arange(25)
    types = rng.integers(8, size=6000)
    rna, protein = (2 * rng.normal(size=(8, n))[types] + rng.normal(size=(6000, n)) for n in (30, 12))
    rna[rare] = rna[types == 0].mean(axis=0) + 7 * np.eye(30)[0] + rng.normal(size=(25, 30))
    types[rare] = 8
    adata = anndata.AnnData(shape=(6000, 0), obsm={"X_pca": rna, "X_protein": protein})
    assert edge_purity(joint(adata), types, rare) > edge_purity(joint(adata, "X_pca"), types, rare) - 0.02


@pytest.mark.parametrize("n_proteins", [2, 200])
def test_panels_of_any_size_help(n_proteins):
    adata = paired(n_proteins=min(n_proteins, 10))
    adata.obsm["X_protein"] = np.hstack([adata.obsm["X_protein"], noise(adata, max(0, n_proteins - 10))])
    assert edge_purity(joint(adata)) > 0.98


def test_a_third_view_adds_what_it_alone_knows():
    adata = paired()
    is_late = (adata.obs["cell_type"] == "5").to_numpy() & (np.arange(adata.n_obs) % 2 == 0)
    types = adata.obs["cell_type"].astype(int).to_numpy() + is_late
    adata.obsm["X_lsi"] = 8 * np.eye(7)[np.where(types < 4, 0, types)] + noise(adata, 7)
    assert edge_purity(joint(adata), types) < 0.93
    assert edge_purity(joint(adata, [*VIEWS, "X_lsi"]), types) > 0.99


@pytest.mark.parametrize("combine", ["intersection", "union"])
@pytest.mark.parametrize("lacking", ["at random", "a batch", "a type"])
def test_cells_that_lack_a_view_stay_among_their_type(lacking, combine):
    adata = paired(1503)
    is_lacking = {
        "at random": np.random.default_rng(1).random(1503) < 1 / 3,
        "a batch": np.arange(1503) < 750,
        "a type": (adata.obs["cell_type"] == "4").to_numpy(),
    }[lacking]
    adata.obsm["X_protein"][is_lacking] = np.nan
    result, alone = joint(adata, combine=combine), joint(adata, "X_pca")
    assert_sound(result)
    indices, by_rna = stored_neighbors(result)[0], stored_neighbors(alone)[0]
    np.testing.assert_array_equal(np.sort(indices[is_lacking]), np.sort(by_rna[is_lacking]))
    np.testing.assert_array_equal(is_lacking[indices].sum(axis=1), is_lacking[by_rna].sum(axis=1))
    np.testing.assert_array_equal(result.obs["view_agreement"].isna(), is_lacking)
    if combine == "intersection":
        assert edge_purity(result, rows=~is_lacking) > edge_purity(alone, rows=~is_lacking) + 0.05
        ux.tl.umap(result)
        assert purity(result.obsm["X_umap"], adata.obs["cell_type"].astype(int).clip(1)) > 0.99


def test_cells_may_lack_the_anchor_and_views_may_be_nearly_empty():
    adata = paired()
    adata.obsm["X_few"] = np.where(np.arange(603)[:, None] % 150 == 0, adata.obsm["X_pca"], np.nan)
    adata.obsm["X_pca"][:200], adata.obsm["X_protein"][400:] = np.nan, np.nan
    ux.pp.neighbors(adata, use=[*VIEWS, "X_few"])
    assert_sound(adata)
    ux.tl.umap(adata)
    assert purity(adata.obsm["X_umap"], adata.obs["cell_type"].astype(int).to_numpy().clip(1) // 2) > 0.95


@pytest.mark.parametrize("n_labels", [2, 40])
def test_labels_supervise(n_labels):
    adata = cells(noise(paired(2003), 3))
    adata.obs["cell_type"] = pd.Categorical(np.arange(2003) % n_labels)
    assert edge_purity(joint(adata, ["X_pca", "cell_type"])) > 0.95
    assert edge_purity(joint(adata, ["cell_type", "X_pca"], weights=[0.01, 1])) < 0.7


def test_cells_without_a_label_keep_their_neighbors_and_the_rest_are_supervised():
    adata = paired()
    is_known = np.arange(adata.n_obs) % 2 == 0
    adata.obs["known"] = adata.obs["cell_type"].astype(object).where(is_known)
    result = joint(adata, ["X_pca", "known"])
    assert (
        shared_edges(result.obsp["distances"][~is_known], joint(adata, "X_pca").obsp["distances"][~is_known]) == 1
    )
    types = adata.obs["cell_type"].to_numpy()[is_known]
    sources, targets = result.obsp["distances"][is_known][:, is_known].nonzero()
    assert (types[sources] == types[targets]).all()


@pytest.mark.parametrize("metric", ["cosine", "correlation", "manhattan", lambda x, y: np.abs(x - y).max()])
def test_each_view_has_its_own_metric(metric):
    adata = paired(103)
    true = cdist(*[adata.obsm["X_protein"]] * 2, "cityblock" if metric == "manhattan" else metric)
    result = joint(adata, metric={"X_protein": metric}, weights=[1e-5, 1], n_neighbors=4)
    nearest = np.argsort(true + np.diag(np.full(103, np.inf)), axis=1)[:, :10]
    assert (stored_neighbors(result)[0][:, :, None] == nearest[:, None]).any(axis=2).mean() > 0.95
    alone = joint(adata, metric=[None, metric], weights=[0, 1], n_neighbors=4)
    np.testing.assert_array_equal(stored_neighbors(alone)[0], nearest[:, :3])


def test_a_full_matrix_of_distances_gives_the_graph_of_its_coordinates():
    # Among more cells, the neighbors that a matrix names would add to the candidates.
    adata = paired(45)
    adata.obsp["apart"] = cdist(adata.obsm["X_protein"], adata.obsm["X_protein"])
    expected = joint(adata).obsp["distances"]
    by_key, given = joint(adata, ["X_pca", "apart"]), joint(adata, "X_pca", distances={"p": adata.obsp["apart"]})
    assert shared_edges(by_key.obsp["distances"], expected) > 0.97
    assert as_bytes(given.obsp["distances"]) == as_bytes(by_key.obsp["distances"])


def test_views_may_be_sparse_distances_alone():
    adata = paired()
    for view in VIEWS:
        ux.pp.neighbors(adata, use=view, key_added=view)
    ux.pp.neighbors(adata, use=["X_pca_distances", "X_protein_distances"])
    assert_sound(adata)
    assert edge_purity(adata) > 0.97
    ux.tl.umap(adata)


def test_one_n_pcs_cuts_the_pca_and_leaves_the_panel():
    adata, cut = paired(), paired()
    cut.obsm["X_pca"] = cut.obsm["X_pca"][:, :5]
    for n_pcs in (5, [5, None], {"X_pca": 5}):
        assert as_bytes(joint(adata, n_pcs=n_pcs).obsp) == as_bytes(joint(cut).obsp)


def test_a_wider_bandwidth_or_local_connectivity_loosens_a_view():
    adata = paired()
    plain, protein = joint(adata, weights=[1, 1]), joint(adata, "X_protein").obsp["distances"]
    wide = joint(adata, weights=[1, 1], bandwidth=[1, 4])
    assert as_bytes(wide.obsp) == as_bytes(joint(adata, weights=[1, 0.25]).obsp)
    loose = joint(adata, weights=[1, 1], local_connectivity={"X_protein": 20})
    assert shared_edges(loose.obsp["distances"], protein) < shared_edges(plain.obsp["distances"], protein) - 0.05


@pytest.mark.parametrize("n_cells", [603, N_APPROXIMATE])
def test_twins_in_one_view_are_told_apart_by_the_other_and_twins_in_both_are_neighbors(n_cells):
    adata = paired(n_cells)
    adata.obsm["X_pca"] = np.eye(6, dtype=np.float32)[adata.obs["cell_type"].astype(int).clip(1)]
    adata.obsm["X_pca"][1], adata.obsm["X_protein"][1] = adata.obsm["X_pca"][0], adata.obsm["X_protein"][0]
    ux.pp.neighbors(adata, use=VIEWS)
    assert_sound(adata)
    indices, distances = stored_neighbors(adata)
    assert indices[:2, 0].tolist() == [1, 0]
    assert np.flatnonzero(distances == 0).tolist() == [0, 14]
    assert edge_purity(adata, rows=slice(2, None)) > 0.99


def test_a_constant_view_is_dropped():
    adata = paired()
    adata.obsm["X_protein"][:] = 3
    with pytest.warns(UserWarning, match="left out"):
        assert shared_edges(joint(adata).obsp["distances"], joint(adata, "X_pca").obsp["distances"]) > 0.999
    assert_sound(joint(adata, weights=[1, 1]))


@pytest.mark.parametrize("combine", ["intersection", "union"])
@pytest.mark.parametrize("n_cells", [2, 3, 14])
def test_a_few_cells_all_become_neighbors(n_cells, combine):
    with pytest.warns(UserWarning, match=f"only {n_cells} cells"):
        assert_sound(joint(paired(n_cells), combine=combine), n_cells - 1)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(np.float64),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(np.int64),
        np.asfortranarray,
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: pd.DataFrame(x, index=np.arange(len(x)).astype(str)),
        sparse.csr_matrix,
        sparse.csc_array,
    ],
)
def test_any_container_gives_the_same_graph_and_is_left_as_it_was(convert):
    adata = paired()
    adata.obsm["X_protein"] = np.rint(adata.obsm["X_protein"] * 8)
    expected = joint(adata)
    adata.obsm["X_protein"] = convert(adata.obsm["X_protein"])
    before = as_bytes(adata.obsm)
    ux.pp.neighbors(adata, use=VIEWS)
    assert as_bytes(adata.obsp) == as_bytes(expected.obsp)
    assert as_bytes(adata.obsm) == before


def test_threads_do_not_change_a_bit():
    adata = paired(N_APPROXIMATE)
    adata.obsm["X_protein"][::5] = np.nan
    assert as_bytes(joint(adata, n_jobs=1)) == as_bytes(joint(adata, n_jobs=3))


def spoiled(value, rows=3, columns=0):
    def spoil(adata):
        adata.obsm["X_protein"][rows, columns] = value

    return spoil


def lose_both(adata):
    adata.obsm["X_pca"][7] = adata.obsm["X_protein"][7] = np.nan


def split_apart(adata):
    adata.obsm["X_pca"][:50] = adata.obsm["X_protein"][50:] = np.nan


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (spoiled(np.nan), {}, r"obsm\['X_protein'\]` is partly NaN in 1 cells, first in row 3"),
        (spoiled(np.inf), {}, "infinite"),
        (spoiled(np.nan, slice(None), slice(None)), {}, "has values for 0 cells"),
        (lose_both, {}, "first '7', are in none of"),
        (split_apart, {}, "no cell in common"),
        (None, {"use": ["X_pca", "X_adt"]}, "X_adt.*is missing.*X_protein"),
        (None, {"use": ["X_pca", "X_pca"]}, "twice"),
        (None, {"use": []}, "`use` must be"),
        (None, {"use": ["X_pca", "depth"]}, "holds numbers"),
        (None, {"use": ["X_pca", "cell_type"], "weights": [0, 1]}, "not only labels"),
        (None, {"weights": [1]}, "1 items for 2 views"),
        (None, {"weights": [1, -1]}, "`weights` must be"),
        (None, {"weights": [0, 0]}, "`weights` must be"),
        (None, {"weights": [1, np.nan]}, "`weights` must be"),
        (None, {"weights": [1, "a"]}, "`weights` must be"),
        (None, {"weights": 0.5}, "`weights` must be a list"),
        (None, {"weights": {"X_adt": 1}}, "not among the views"),
        (None, {"combine": "product"}, "`combine` must be"),
        (None, {"distances": np.zeros((103, 103))}, "must be a dict"),
        (None, {"distances": {"p": np.zeros((5, 5))}}, r"shape \(5, 5\)"),
        (None, {"method": "gauss"}, "Several views need"),
        (None, {"n_pcs": {"X_protein": 30}}, "has 6 columns"),
    ],
)
def test_bad_input_is_refused_by_name_and_nothing_is_written(spoil, options, message):
    adata = paired(103)
    adata.obs["depth"] = 1.5
    if spoil:
        spoil(adata)
    before = as_bytes(adata)
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        ux.pp.neighbors(adata, **{"use": VIEWS} | options)
    assert as_bytes(adata) == before


def test_protein_parts_t_cells_better_than_rna_alone(real_data):
    adata = anndata.read_h5ad(real_data / "pbmc10k_cite.h5ad")
    is_wanted = adata.obs["cell_type"].str.contains("CD4|CD8|NK").to_numpy()
    alone, both = (ux.tl.umap(joint(adata, views), copy=True).obsm["X_umap"] for views in ("X_pca", VIEWS))
    types = adata.obs["cell_type"][is_wanted]
    assert purity(both[is_wanted], types) > purity(alone[is_wanted], types) + 0.1


def test_megakaryocytes_keep_together(real_data):
    adata = joint(anndata.read_h5ad(real_data / "cbmc_cite.h5ad"))
    is_mk = (adata.obs["cell_type"] == "Mk").to_numpy()
    strongest = np.argsort(-adata.obsp["connectivities"][is_mk].toarray(), axis=1, kind="stable")[:, :14]
    assert is_mk[strongest].mean() >= 0.75


def test_rna_improves_on_chromatin_and_chromatin_hardly_blurs_rna(real_data):
    adata, views = anndata.read_h5ad(real_data / "snareseq.h5ad"), ["X_pca", "X_atac_topics"]
    rna, chromatin = (edge_purity(joint(adata, view)) for view in views)
    assert edge_purity(joint(adata, views)) > rna - 0.01
    assert edge_purity(joint(adata, views[::-1])) > (rna + chromatin) / 2
