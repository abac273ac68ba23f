import numpy as np
import pytest
from helpers import (
    N_EXACT,
    as_bytes,
    blobs,
    both_searches,
    cells,
    edge_stretch,
    embedded,
    nearest_in,
    neighbored,
    purity,
    refused,
    with_graph,
)
from scipy import sparse, stats
from scipy.spatial.distance import pdist

import sc_umapx as ux

POINTS, TYPES = blobs()
CLOUD = blobs(n_types=1)[0]
STARTS = ["multilevel", "spectral", "pca", "random"]


def spacing(positions):
    return np.median(np.linalg.norm(positions - positions[nearest_in(positions, 10)[:, -1]], axis=1))


def agreement(first, second):
    """Return the worse of the two axes' correlations, with no rotation or reflection allowed."""
    return min(stats.pearsonr(first[:, axis], second[:, axis])[0] for axis in range(2))


@both_searches
def test_one_call_goes_from_the_pca_to_the_same_embedding_as_two(n_cells):
    points, types = blobs(n_cells)
    one, two = cells(points), neighbored(points)
    assert ux.tl.umap(one) is None
    ux.tl.umap(two)
    assert as_bytes(one) == as_bytes(two)
    assert (one.obsm["X_umap"].shape, one.obsm["X_umap"].dtype) == ((n_cells, 2), np.float32)
    assert purity(one.obsm["X_umap"], types) == 1


def test_a_rolled_up_sheet_keeps_its_neighborhoods():
    along, across = np.random.default_rng(0).random((2, 2000))
    angle = 1.5 * np.pi * (1 + 2 * along)
    points = np.stack([angle * np.cos(angle), 21 * across, angle * np.sin(angle)], axis=1)
    true, found = nearest_in(points, 15), nearest_in(embedded(points), 15)
    assert (true[:, :, None] == found[:, None]).any(axis=2).mean() > 0.7


def test_copy_leaves_the_original_alone():
    adata = cells(POINTS)
    result = ux.tl.umap(adata, copy=True)
    assert as_bytes(adata) == as_bytes(cells(POINTS))
    np.testing.assert_array_equal(result.obsm["X_umap"], embedded(POINTS))


@pytest.mark.parametrize("n_components", [1, 3, 10])
@pytest.mark.parametrize("start", STARTS)
def test_any_number_of_components_is_filled(n_components, start):
    positions = embedded(POINTS, n_components=n_components, init_pos=start)
    assert positions.shape == (N_EXACT, n_components)
    assert positions.std(axis=0).min() > 0.05
    assert purity(positions, TYPES) > 0.99


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("min_dist", [0.01, 0.3, 1.0]),
        ("spread", [0.5, 1, 3]),
        ("gamma", [0.2, 1, 5]),
        ("negative_sample_rate", [1, 5, 25]),
    ],
)
def test_cells_move_apart_as_these_grow(name, values):
    spacings = np.array([spacing(embedded(CLOUD, **{name: value})) for value in values])
    assert (spacings[1:] > 1.2 * spacings[:-1]).all()


def test_a_and_b_replace_min_dist_and_spread():
    fitted = ux.tl.umap(cells(CLOUD), min_dist=0.001, copy=True)
    a, b = (fitted.uns["umap"]["params"][name] for name in "ab")
    assert (round(a, 2), round(b, 2)) == (1.93, 0.79)
    np.testing.assert_array_equal(embedded(CLOUD, a=a, b=b, min_dist=0.9), fitted.obsm["X_umap"])
    # Dividing a by 4^b doubles every distance at which a similarity is reached.
    np.testing.assert_allclose(embedded(CLOUD, a=a / 4**b, b=b), 2 * fitted.obsm["X_umap"], rtol=1e-4)


@pytest.mark.parametrize(("name", "values"), [("maxiter", [0, 3, 200]), ("alpha", [1e-5, 0.01, 1])])
def test_more_epochs_and_longer_steps_get_farther_from_a_rough_start(name, values):
    noise, sheet = np.random.default_rng(0).random((2, 140, 2))
    graph, start = neighbored(sheet).obsp["connectivities"], sheet + 0.6 * noise
    stretch = [edge_stretch(embedded(sheet, init_pos=start, **{name: value}), graph) for value in values]
    assert stretch[0] == pytest.approx(edge_stretch(start, graph), abs=0.05)
    assert stretch[0] > stretch[1] + 0.05 > stretch[2] + 0.1
    assert stretch[2] < 0.2


def test_a_seed_repeats_under_either_name_and_another_differs():
    first = embedded(POINTS, random_state=1)
    np.testing.assert_array_equal(embedded(POINTS, rng=1), first)
    assert not np.array_equal(embedded(POINTS, random_state=2), first)


@pytest.mark.parametrize(
    "arguments",
    [{"rng": np.random.default_rng(3)}, {"random_state": np.random.RandomState(3)}, {"random_state": None}],
)
def test_the_recorded_seed_repeats_a_run_from_any_generator(arguments):
    result = ux.tl.umap(cells(POINTS), copy=True, **arguments)
    again = embedded(POINTS, random_state=result.uns["umap"]["params"]["random_state"])
    np.testing.assert_array_equal(again, result.obsm["X_umap"])
    assert not np.array_equal(embedded(POINTS, **arguments), again)


@pytest.mark.parametrize("start", STARTS)
def test_every_named_start_ends_well_and_in_its_own_way(start):
    points, types = blobs(1500, apart=1.5)
    positions = embedded(points, init_pos=start)
    assert purity(positions, types) > purity(points, types) - 0.02
    assert np.array_equal(positions, embedded(points)) == (start == "multilevel")


def test_the_spectral_start_is_the_graphs_eigenmap():
    graph = neighbored(np.random.default_rng(0).random((N_EXACT, 2)) * [3, 2]).obsp["connectivities"]
    scale = 1 / np.sqrt(graph.sum(axis=1).A)
    exact = scale * np.linalg.eigh(scale * graph.toarray() * scale.T)[1][:, -3:-1]
    start = ux.tl.umap(with_graph(graph), init_pos="spectral", alpha=1e-9, copy=True).obsm["X_umap"]
    assert stats.pearsonr(pdist(start), pdist(exact))[0] > 0.9


def test_the_pca_start_is_the_principal_components():
    points = CLOUD * np.array([1, 1, 5, 1, 8, 1, 1, 1, 1, 1])
    start = embedded(points, init_pos="pca", alpha=1e-9)
    assert stats.pearsonr(pdist(start), pdist(points[:, [4, 2]]))[0] > 0.85


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_given_positions_keep_their_arrangement_by_key_or_as_an_array(scale):
    adata = cells(POINTS)
    adata.obsm["corners"] = start = scale * np.array([[1.0, 1], [-1, 1], [1, -1], [-1, -1]])[TYPES]
    ux.tl.umap(adata, init_pos="corners")
    assert agreement(adata.obsm["X_umap"], start) > 0.9
    np.testing.assert_array_equal(embedded(POINTS, init_pos=start), adata.obsm["X_umap"])


def test_a_start_with_all_cells_on_one_spot_unfolds():
    assert purity(embedded(POINTS, init_pos=np.zeros((N_EXACT, 2))), TYPES) > 0.99


def test_seeds_subsamples_and_row_orders_give_the_same_picture():
    rng = np.random.default_rng(0)
    types = rng.choice(6, 6000, p=[0.35, 0.25, 0.15, 0.1, 0.1, 0.05])
    centres = rng.exponential(size=(6, 10)) * np.geomspace(12, 1, 10)
    points = centres[types] + rng.normal(size=(6000, 10))
    whole = embedded(points)
    assert agreement(embedded(points, random_state=1), whole) > 0.99
    for rows in (rng.permutation(6000)[:1500], np.argsort(types)):
        assert agreement(embedded(points[rows]), whole[rows]) > 0.9


@pytest.mark.parametrize("seed", range(6))
def test_samples_without_skew_are_not_mirrored(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(1000, 5)) + rng.choice([-1, 1], (1000, 5)) * [8, 4, 0, 0, 0]
    positions = embedded(points)
    assert min(np.corrcoef(points[:, axis], positions[:, axis])[0, 1] for axis in (0, 1)) > 0.8


def test_neighbors_key_chooses_the_graph_and_key_added_the_slots():
    adata = neighbored(POINTS)
    adata.obsm["other"], other_types = blobs(seed=1)
    ux.pp.neighbors(adata, use="other", key_added="graph")
    ux.tl.umap(adata, neighbors_key="graph", key_added="picture")
    assert purity(adata.obsm["picture"], other_types) == 1
    assert set(adata.obsm) == {"X_pca", "other", "picture"}
    assert set(adata.uns) == {"neighbors", "graph", "picture"}


def test_a_key_added_never_overwrites_another_results_record():
    adata = neighbored(POINTS, key_added="rna")
    graph_record = as_bytes(adata.uns["rna"])
    for _ in range(2):
        ux.tl.umap(adata, neighbors_key="rna", key_added="rna")
    assert as_bytes(adata.uns["rna"]) == graph_record
    assert set(adata.uns) == {"rna", "rna_umap"}
    assert purity(adata.obsm["rna"], TYPES) == 1


def test_a_graph_never_overwrites_an_embeddings_record():
    adata = ux.tl.umap(cells(POINTS), key_added="rna", copy=True)
    record = adata.uns["rna"]
    ux.pp.neighbors(adata, key_added="rna")
    assert adata.uns["rna_umap"] == record


def test_a_stale_umap_that_would_hide_ours_is_moved_aside():
    import scanpy as sc

    adata = cells(POINTS)
    adata.obsm["umap"], adata.obsm["umap_previous"] = POINTS[:, :2], POINTS[:, 2:4]
    with pytest.warns(UserWarning, match="would hide"):
        ux.tl.umap(adata)
    figure = sc.pl.umap(adata, return_fig=True)
    np.testing.assert_array_equal(figure.axes[0].collections[0].get_offsets(), adata.obsm["X_umap"])
    np.testing.assert_array_equal(adata.obsm["umap_previous"], POINTS[:, 2:4])
    np.testing.assert_array_equal(adata.obsm["umap_previous_2"], POINTS[:, :2])


def test_the_key_umap_shows_under_either_name():
    adata = ux.tl.umap(cells(POINTS), key_added="umap", copy=True)
    assert set(adata.obsm) == {"X_pca", "umap"}
    assert "a" in adata.uns["umap"]["params"]


@pytest.mark.parametrize(
    ("arguments", "error", "match"),
    [
        ({"min_dist": -0.1}, ValueError, "`min_dist`"),
        ({"min_dist": 5}, ValueError, "`min_dist`.*`spread`"),
        ({"min_dist": "0.1"}, TypeError, "`min_dist` must be a number"),
        ({"spread": 0}, ValueError, "`spread`"),
        ({"n_components": 0}, ValueError, "`n_components`"),
        ({"n_components": 129}, ValueError, "`n_components`"),
        ({"maxiter": -1}, ValueError, "`maxiter`"),
        ({"alpha": 0}, ValueError, "`alpha`"),
        ({"gamma": float("nan")}, ValueError, "`gamma`"),
        ({"negative_sample_rate": -1}, ValueError, "`negative_sample_rate`"),
        ({"a": 1.0}, ValueError, "both `a` and `b`"),
        ({"a": 1.0, "b": 0.0}, ValueError, "`b`"),
        ({"method": "rapids"}, ValueError, "`method`"),
        ({"random_state": -1}, ValueError, "`rng`"),
        ({"init_pos": "X_tsne"}, KeyError, "X_tsne.* is missing.*spectral"),
        ({"init_pos": "paga"}, KeyError, "sc.tl.paga"),
        ({"init_pos": np.zeros((5, 2))}, ValueError, r"`init_pos` has shape \(5, 2\)"),
        ({"init_pos": np.full((N_EXACT, 2), np.nan)}, ValueError, "`init_pos` is NaN in every cell"),
        ({"neighbors_key": "absent"}, KeyError, "no graph under"),
        ({"key_added": "X_pca"}, ValueError, "Choose another `out`"),
        ({"key_added": ""}, ValueError, "`key_added`"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, error, match):
    adata = cells(POINTS)
    with refused(adata, error, match):
        ux.tl.umap(adata, **arguments)


def test_the_pca_start_is_refused_without_coordinates():
    adata = with_graph(sparse.csr_matrix(1 - np.eye(5)))
    with refused(adata, ValueError, "Use 'spectral'"):
        ux.tl.umap(adata, init_pos="pca")


def test_paga_positions_that_do_not_match_their_groups_are_refused():
    adata = cells(POINTS, TYPES)
    adata.uns["paga"] = {"groups": "cell_type", "pos": np.eye(3, 2)}
    with refused(adata, ValueError, "does not match"):
        ux.tl.umap(adata, init_pos="paga")
    adata.uns["paga"]["pos"], adata.obs["cell_type"] = np.eye(4, 2), TYPES
    with refused(adata, ValueError, "does not match"):
        ux.tl.umap(adata, init_pos="paga")


def test_a_plain_matrix_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match=r"AnnData\(matrix\)"):
        ux.tl.umap(POINTS)
