import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import blobs, cells
from paired import VIEWS, paired

import sc_umapx as ux
from sc_umapx.core.neighbors.ivf.index import InvertedFile


@pytest.fixture
def adata():
    yield cells(*blobs(apart=1.5))
    plt.close("all")


def grid(adata, *arguments, **options):
    return np.ravel(ux.pl.parameter_grid(adata, *arguments, show=False, **options))


def dots(ax):
    return ax.collections[0].get_offsets()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n_pcs", [3, 6]),
        ("metric", ["cosine", "euclidean"]),
        ("local_connectivity", [0.5, 2]),
        ("bandwidth", [2]),
        ("set_op_mix_ratio", [0.3]),
        ("method", ["umap", "gauss"]),
        ("n_neighbors", [20, 5]),
    ],
)
def test_a_panel_is_what_the_graphs_argument_gives(adata, name, values):
    for ax, value in zip(grid(adata, vary={name: values}), values, strict=True):
        expected = ux.tl.umap(ux.pp.neighbors(adata, copy=True, **{name: value}), out=True)
        np.testing.assert_array_equal(dots(ax), expected)
        assert ax.get_title() == f"{name}={value}"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("weights", [[1, 0.2], [1, 3]]),
        ("combine", ["union"]),
        ("n_pcs", [3]),
        ("bandwidth", [2, [1, 2]]),
        ("metric", [["cosine", "euclidean"]]),
    ],
)
def test_a_joint_graphs_arguments_vary_too(adata, name, values):
    ux.pp.neighbors(adata := paired(303), use=VIEWS)
    for ax, value in zip(grid(adata, vary={name: values}), values, strict=True):
        expected = ux.tl.umap(ux.pp.neighbors(adata, use=VIEWS, copy=True, **{name: value}), out=True)
        np.testing.assert_array_equal(dots(ax), expected)


def test_the_stored_graphs_other_settings_hold(adata):
    settings = {"n_neighbors": 9, "metric": "cosine", "bandwidth": 1.5}
    ux.pp.neighbors(adata, **settings)
    expected = ux.tl.umap(ux.pp.neighbors(adata, n_pcs=4, copy=True, **settings), out=True)
    np.testing.assert_array_equal(dots(grid(adata, vary={"n_pcs": [4]})[0]), expected)


def test_layouts_share_their_search_and_the_last_setting_makes_the_columns(adata, monkeypatch):
    searches, build = [], InvertedFile.build
    monkeypatch.setattr(InvertedFile, "build", lambda *args, **kw: searches.append(1) or build(*args, **kw))
    start = adata.obsm["X_pca"][:, :2]
    axes = grid(adata, 10, 0.2, vary={"n_pcs": [3, 6], "init_pos": ["random", "spectral", start]})
    assert len(searches) == 2
    assert axes[0].get_gridspec().get_geometry() == (2, 3)
    assert axes[5].get_title().split() == ["n_neighbors=10,", "n_pcs=6,", "init_pos=no.", "3,", "min_dist=0.2"]
    expected = ux.tl.umap(ux.pp.neighbors(adata, 10, 6, copy=True), min_dist=0.2, init_pos=start, out=True)
    np.testing.assert_array_equal(dots(axes[5]), expected)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"vary": {"perplexity": [5]}}, ValueError, "cannot hold.*n_pcs"),
        ({"vary": {"n_pcs": 5}}, TypeError, "each setting a list"),
        ({"vary": {"gamma": [1]}, "umap_kwargs": {"gamma": 2}}, ValueError, "both varied and set"),
        ({"umap_kwargs": {"a": 1, "b": 1}}, ValueError, r"would override \['min_dist'\]"),
        ({"umap_kwargs": {"n_pcs": 5}}, ValueError, "Put.*in `vary`"),
        ({"vary": {"n_pcs": [5, 500]}}, ValueError, "`n_pcs` is 500"),
    ],
)
def test_bad_settings_are_refused_before_a_figure_is_made(adata, arguments, error, message):
    with pytest.raises(error, match=message):
        grid(adata, **arguments)
    assert not plt.get_fignums()
