import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import as_bytes, blobs, cells

import sc_umapx as ux

CURVED = ["sphere", "torus", "poincare"]


@pytest.fixture(scope="module")
def adata():
    adata = cells(*blobs())
    adata.obs["$depth_$"] = np.arange(adata.n_obs)
    ux.tl.umap(adata)
    for space in CURVED:
        ux.tl.umap(adata, output_metric=space, key_added=space)
    ux.tl.umap(adata, output_metric="torus", n_components=1, key_added="circle")
    return adata


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def dots(ax):
    return np.asarray(ax.collections[0].get_offsets())


@pytest.mark.parametrize("space", CURVED)
def test_each_colour_gets_a_panel_of_all_cells_and_the_data_is_untouched(adata, space):
    before = as_bytes(adata)
    axes = getattr(ux.pl, space)(adata, space, color=["cell_type", "$depth_$"], show=False)
    axes[0].figure.canvas.draw()
    assert [(ax.get_title(), len(dots(ax))) for ax in axes] == [("cell_type", 403), ("$depth_$", 403)]
    assert as_bytes(adata) == before


def test_the_map_of_the_sphere_keeps_areas(adata):
    even = cells(np.zeros((20_000, 1)))
    points = np.random.default_rng(0).normal(size=(20_000, 3))
    even.obsm["sphere"], even.uns["sphere"] = points / np.linalg.norm(points, axis=1)[:, None], adata.uns["sphere"]
    area_within = ((dots(ux.pl.sphere(even, "sphere", longitude=70, show=False)) / [2, 1]) ** 2).sum(axis=1)
    np.testing.assert_allclose(np.quantile(area_within, [0.2, 0.5, 0.8, 1]), [0.2, 0.5, 0.8, 1], atol=0.015)


def test_the_torus_is_drawn_at_its_shifted_angles(adata):
    expected = (adata.obsm["torus"] + np.array([np.pi, 0])) % (2 * np.pi)
    np.testing.assert_allclose(dots(ux.pl.torus(adata, "torus", shift=(180, 0), show=False)), expected, atol=1e-6)


def test_one_angle_is_drawn_as_a_ring(adata):
    x, y = dots(ux.pl.torus(adata, "circle", show=False)).T
    np.testing.assert_allclose(np.arctan2(y, x) % (2 * np.pi), adata.obsm["circle"][:, 0], atol=1e-6)


def test_the_disk_is_drawn_whole_in_the_given_axes(adata):
    ax = plt.subplots()[1]
    assert ux.pl.poincare(adata, "poincare", ax=ax, show=False) is ax
    np.testing.assert_allclose(dots(ax), adata.obsm["poincare"])
    assert ax.get_xlim()[0] <= -1 < 1 <= ax.get_ylim()[1]


@pytest.mark.parametrize("space", ["sphere", "torus"])
def test_solid_views_are_three_dimensional(adata, space):
    ax = getattr(ux.pl, space)(adata, space, color="cell_type", projection="3d", show=False)
    ax.figure.canvas.draw()
    assert (ax.name, len(dots(ax))) == ("3d", 403)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"basis": "umap"}, ValueError, "not laid out with `output_metric='sphere'`.*pl.umap"),
        ({"basis": "torus"}, ValueError, "Draw it with `pl.torus`"),
        ({"basis": "globe"}, KeyError, "set `basis` to one of"),
        ({"color": "celltype"}, KeyError, "cell_type"),
        ({"projection": "mercator"}, ValueError, "`projection` must be"),
    ],
)
def test_a_wrong_basis_or_colour_is_refused_before_a_figure_opens(adata, arguments, error, message):
    with pytest.raises(error, match=message):
        ux.pl.sphere(adata, **{"basis": "sphere"} | arguments)
    assert not plt.get_fignums()
