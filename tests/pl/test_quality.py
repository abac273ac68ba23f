import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import as_bytes, blobs, cells

import sc_umapx as ux
from sc_umapx.core.neighbors.ivf.index import InvertedFile


@pytest.fixture
def adata():
    points, types = blobs(apart=1.5)
    adata = cells(points, np.array(["$\\B{$", "_T", "NK", "DC"])[types])
    ux.tl.umap(adata)
    before = as_bytes(adata.obsm), as_bytes(adata.uns)
    yield adata
    plt.close("all")
    adata.uns.pop("sc_umapx", None)  # where `tl.reliability` lists its columns
    assert (as_bytes(adata.obsm), as_bytes(adata.uns)) == before


def dots(ax):
    return ax.collections[0].get_offsets()


def test_the_grid_searches_once_and_shows_what_each_setting_gives(adata, monkeypatch):
    searches, build = [], InvertedFile.build
    monkeypatch.setattr(
        InvertedFile, "build", lambda *args, **kwargs: searches.append(1) or build(*args, **kwargs)
    )
    axes = ux.pl.parameter_grid(adata, [8, 20], [0.1, 0.9], color="cell_type", sort_order=False, show=False)
    assert len(searches) == 1
    assert [ax.get_legend() is not None for ax in axes] == [False, True, False, False]
    assert axes[1].get_title() == "n_neighbors=8, min_dist=0.9"
    expected = ux.tl.umap(ux.pp.neighbors(adata, 8, copy=True), min_dist=0.9, copy=True)
    np.testing.assert_array_equal(dots(axes[1]), expected.obsm["X_umap"])


def test_embeddings_stand_side_by_side_with_their_scores(adata):
    axes = ux.pl.compare(adata, ["umap"], color="cell_type", scores=["continuity"], sort_order=False, show=False)
    axes[0].figure.canvas.draw()
    expected = ux.metrics.compare(adata, ["umap"])["continuity"]
    assert [ax.get_title() for ax in axes] == expected.index.tolist()
    assert [ax.texts[0].get_text() for ax in axes] == [f"continuity {score:.3f}" for score in expected]
    assert {text.get_text() for text in axes[1].get_legend().get_texts()} == set(adata.obs["cell_type"])
    np.testing.assert_array_equal(dots(axes[0]), adata.obsm["X_umap"])


def test_the_shepard_diagram_of_the_data_itself_is_the_diagonal(adata):
    ax = plt.gca()
    assert ux.pl.shepard(adata, "pca", n_pairs=2_000, ax=ax, show=False) is ax
    assert ax.collections[0].get_array().sum() == 2_000
    np.testing.assert_allclose(*ax.lines[0].get_data())
    assert ax.get_title() == "Pearson 1.00, Spearman 1.00"


def test_the_reliability_map_draws_the_worst_cells_last(adata):
    ux.tl.reliability(adata, n_runs=1)
    axes = ux.pl.reliability(adata, color="cell_type", vmin=0.25, show=False)
    assert [ax.get_title() for ax in axes] == ["umap_reliability", "umap_stability", "cell_type"]
    assert (np.diff(axes[0].collections[0].get_array()) <= 0).all()
    assert axes[0].collections[0].get_clim() == (0.25, 1)
    np.testing.assert_array_equal(dots(axes[1])[-1], adata.obsm["X_umap"][adata.obs["umap_stability"].argmin()])


def test_a_shown_plot_returns_nothing(adata, monkeypatch):
    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(plt.gcf()))
    assert ux.pl.shepard(adata, n_pairs=100, show=True) is None
    assert len(shown) == 1


@pytest.mark.parametrize(
    ("plot", "arguments", "error", "message"),
    [
        (ux.pl.reliability, {}, KeyError, "Run `tl.reliability"),
        (ux.pl.reliability, {"basis": "tsne"}, KeyError, "X_tsne"),
        (ux.pl.shepard, {"basis": "tsne"}, KeyError, "X_tsne"),
        (ux.pl.compare, {"bases": ["umap", "tsne"]}, KeyError, "X_tsne"),
        (ux.pl.compare, {"bases": "umap", "color": "celltype"}, KeyError, "'celltype' is neither.*cell_type"),
        (ux.pl.compare, {"bases": "umap", "scores": "beauty"}, ValueError, "`scores` must be among"),
        (ux.pl.parameter_grid, {"color": "celltype"}, KeyError, "'celltype' is neither"),
        (ux.pl.parameter_grid, {"min_dist": [0.1, -1]}, ValueError, "`min_dist` must be between"),
        (ux.pl.parameter_grid, {"n_neighbors": []}, ValueError, "at least one value"),
    ],
)
def test_bad_arguments_are_refused_before_a_figure_is_made(adata, plot, arguments, error, message):
    with pytest.raises(error, match=message):
        plot(adata, **arguments)
    assert not plt.get_fignums()
