from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import as_bytes, blobs, cells
from matplotlib.colors import LogNorm, to_hex, to_rgb
from matplotlib.text import Text
from mudata import MuData
from scipy.spatial.distance import pdist
from scipy.stats import multivariate_normal

import sc_umapx as ux
from sc_umapx.pl import _dots

LABELS = ["$\\broken{$", "_hidden", "plain"]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def mapped(positions, **obs):
    names = [f"cell{i}" for i in range(len(positions))]
    return AnnData(obs=pd.DataFrame(obs, names), obsm={"X_umap": positions})


def cloud(n_cells):
    return np.random.default_rng(0).normal(size=(n_cells, 2))


@pytest.fixture
def adata():
    obs = pd.DataFrame({"kind": LABELS * 100, "tissue": ["gut"] * 100 + ["$lung^$"] * 200}).rename(index=str)
    levels = np.random.default_rng(1).random((300, 4))
    adata = AnnData(levels[:, :2], obs, pd.DataFrame(index=["CD4", "NKG7"]), obsm={"X_umap": cloud(300)})
    adata.obsm["X_protein"] = pd.DataFrame(levels[:, 2:], adata.obs_names, ["CD4", "CD11a_CD18"])
    adata.obsm["counts"] = adata.obsm["X_protein"] * 100
    return adata


def plot(*arguments, **options):
    return ux.pl.umap(*arguments, show=False, **options)


def pixels(ax):
    ax.figure.canvas.draw()
    return np.asarray(ax.figure.canvas.buffer_rgba())[..., :3].astype(float)


def shown(ax):
    """Return the cells' positions and values, in the order of their first coordinate."""
    dots = ax.collections[-1]
    order = np.argsort(dots.get_offsets()[:, 0])
    return np.asarray(dots.get_offsets())[order], np.asarray(dots.get_array())[order]


def test_genes_and_proteins_colour_their_own_cells_and_the_data_is_untouched(adata):
    before, order = as_bytes(adata), np.argsort(adata.obsm["X_umap"][:, 0])
    names = ["X:CD4", "X_protein:CD4", "NKG7", "CD11a/CD18", "counts:CD4"]
    axes = plot(adata, names, units="$CLR^$", letters=True)
    axes[0].figure.canvas.draw()
    protein = adata.obsm["X_protein"].to_numpy().T
    for ax, values in zip(
        axes, [adata.X[:, 0], protein[0], adata.X[:, 1], protein[1], protein[0] * 100], strict=True
    ):
        np.testing.assert_array_equal(shown(ax)[1], values[order])
        np.testing.assert_allclose(ax.collections[0].get_clim(), np.percentile(values, [0.5, 99.5]))
        assert ax.collections[0].colorbar.ax.get_ylabel() == "$CLR^$"
    assert [ax.get_title() for ax in axes[:2]] == ["CD4", "CD4 (protein)"]
    assert [ax.get_title("left") for ax in axes] == list("abcde")
    assert [text.get_text() for text in axes[4].texts if text.get_text()] == ["UMAP1", "UMAP2"]
    assert as_bytes(adata) == before


def test_a_modality_is_named_by_its_prefix(adata):
    mdata = MuData({"rna": adata, "prot": AnnData(adata.obsm["counts"].rename(columns={"CD4": "CD8"})[:200])})
    mdata.obsm["X_umap"] = adata.obsm["X_umap"]
    values = shown(plot(mdata, "prot:CD8"))[1]
    np.testing.assert_array_equal(np.sort(values)[:200], np.sort(mdata["prot"].X[:, 0]))
    assert np.isnan(values).sum() == 100


def test_a_gene_that_few_cells_express_keeps_its_range():
    assert plot(mapped(cloud(1000), rare=[0.0] * 999 + [3.0]), "rare").collections[0].get_clim() == (0, 3)


def test_each_group_is_drawn_over_all_cells_on_one_scale(adata):
    axes = plot(adata, ["kind", "NKG7"], split="tissue")
    axes[0].figure.canvas.draw()
    assert [ax.get_title() for ax in axes] == ["$lung^$\nn = 200", "gut\nn = 100", "", ""]
    assert [[len(dots.get_offsets()) for dots in ax.collections] for ax in axes] == [[300, 200], [300, 100]] * 2
    np.testing.assert_array_equal(np.sort(shown(axes[3])[1]), np.sort(adata.X[:100, 1]))
    assert axes[2].collections[1].get_clim() == axes[3].collections[1].get_clim()
    assert len({(ax.get_xlim(), ax.get_ylim()) for ax in axes}) == 1
    assert axes[0].get_legend() is None
    assert [text.get_text() for text in axes[1].get_legend().get_texts()] == LABELS


def test_density_and_its_difference_are_those_of_the_distributions():
    positions = cloud(200_000)
    positions[150_000:, 0] += 3
    adata = mapped(positions, side=["left"] * 150_000 + ["right"] * 50_000)
    density, difference = plot(adata, density=True, difference=("side", "right", "left"))
    places = shown(density)[0]
    left, right = (100 * multivariate_normal([x, 0]).pdf(places) for x in (0, 3))  # they peak at 16
    np.testing.assert_allclose(shown(density)[1], 0.75 * left + 0.25 * right, atol=0.8)
    np.testing.assert_allclose(shown(difference)[1], right - left, atol=1.5)
    assert sum(difference.collections[0].get_clim()) == 0
    places, values = shown(plot(adata, density=True, split="side")[1])
    np.testing.assert_allclose(values, 100 * multivariate_normal([3, 0]).pdf(places), atol=1.5)


def test_groups_that_overlap_show_in_proportion_and_a_rare_one_shows():
    sizes = {"rare": 20, "first": 150_000, "last": 50_000}
    positions = np.random.default_rng(0).random((sum(sizes.values()), 2))
    adata = mapped(positions, kind=np.repeat(list(sizes), list(sizes.values())))
    palette = {"first": "red", "last": "blue", "rare": "lime"}
    ax = plot(adata, "kind", palette=palette, size=10, legend_loc=None, axis_arrows=False, title="")
    image = pixels(ax)
    red, _, blue = image[image[..., 1] < 5].mean(axis=0)
    assert red / (red + blue) == pytest.approx(0.75, abs=0.03)
    x, y = ax.transData.transform(positions[:20]).astype(int).T
    assert (image[len(image) - 1 - y, x, 1] > 100).sum() >= 18


@pytest.mark.parametrize("options", [{}, {"alpha": 0.3}, {"marker": "s"}, {"color": None}])
def test_stamped_dots_look_like_matplotlibs_own(monkeypatch, options):
    adata = mapped(positions := cloud(20_000), height=positions[:, 1])
    ax = plot(adata, **{"color": "height", "size": 12, "sort_order": True} | options)
    stamped = pixels(ax)
    monkeypatch.setattr(_dots, "MIN_STAMPED", np.inf)
    assert 0 < np.abs(stamped - pixels(ax)).mean() < 0.1 * (255 - stamped).mean()


def test_thirty_labels_stay_apart_and_in_their_panel_at_any_size():
    adata = mapped(cloud(3000), kind=[f"type {i % 30}" for i in range(3000)])
    ax = plot(adata, "kind", legend_loc="on data", axis_arrows=False)
    for side in (2.2, 4):
        ax.figure.set_size_inches(side, side)
        ax.figure.canvas.draw()
        boxes = [Text.get_window_extent(text) for text in ax.texts]
        assert len(boxes) == 30
        assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
        assert all(ax.bbox.contains(*box.min) and ax.bbox.contains(*box.max) for box in boxes)


def test_a_label_points_at_its_groups_larger_island():
    positions = cloud(1000) * 0.3 + np.repeat([[-5, 0], [0, 0], [5, 0], [0, 5]], [450, 200, 200, 150], axis=0)
    adata = mapped(positions, kind=np.repeat(["split", "other", "split", "split"], [450, 200, 200, 150]))
    anchors = {text.get_text(): text.xy for text in plot(adata, "kind", legend_loc="on data").texts}
    np.testing.assert_allclose([anchors["split"], anchors["other"]], [[-5, 0], [0, 0]], atol=0.3)


def test_thirty_colours_stay_apart_from_each_other_and_from_grey():
    legend = plot(mapped(cloud(30), kind=pd.Categorical(range(30))), "kind").get_legend()
    colors = [to_rgb(handle.get_color()) for handle in legend.legend_handles]
    assert len(colors) == 30
    assert pdist([*colors, to_rgb("lightgray")]).min() > 0.12


@pytest.mark.parametrize("width", [3.5, 7.2])
def test_the_figure_has_the_width_asked_for_and_holds_all_its_text(adata, width):
    figure = plot(adata, ["kind", "NKG7"], density=True, ncols=2, width=width, letters=True)[0].figure
    figure.canvas.draw()
    assert figure.get_figwidth() == pytest.approx(width)
    box = figure.get_tightbbox()
    np.testing.assert_allclose(box.extents, [0, 0, *figure.get_size_inches()], atol=0.1)
    assert figure.bbox_inches.contains(*box.min)
    assert figure.bbox_inches.contains(*box.max)


def test_a_vector_file_holds_the_cells_as_an_image_and_the_text_as_text(tmp_path):
    ax = plot(mapped(cloud(21_000), kind=LABELS * 7000), "kind", legend_loc="on data")
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(tmp_path / "map.svg")
    content = (tmp_path / "map.svg").read_text()
    assert (content.count("<image"), content.count("<use")) == (1, 0)
    assert all(f">{text}</text>" in content for text in [*LABELS, "kind", "UMAP1"])


def test_cells_outside_a_selection_are_grey_and_lowest(adata):
    for selection in ({"groups": "plain"}, {"mask_obs": (adata.obs["kind"] == "plain").to_numpy()}):
        ax = plot(adata, "kind", palette=["red", "lime", "blue"], **selection)
        assert [to_hex(color) for color in ax.collections[0].get_facecolor()] == ["#d3d3d3"] * 200 + [
            "#0000ff"
        ] * 100
        assert [text.get_text() for text in ax.get_legend().get_texts()] == ["plain"]


def test_cells_without_a_place_are_left_out(adata):
    adata.obsm["X_umap"][:10] = np.nan
    axes = plot(adata, "kind", density=True, legend_loc="on data")
    axes[0].figure.canvas.draw()
    assert [len(ax.collections[0].get_offsets()) for ax in axes] == [290, 290]


def test_scanpys_arguments_keep_their_meaning():
    adata = cells(*blobs())
    ux.pp.neighbors(adata)
    adata.obs["depth"] = np.arange(1.0, adata.n_obs + 1)
    options = {"components": "1,3", "edges": True, "add_outline": True, "size": adata.obs["depth"]}
    ax = plot(adata, "depth", basis="pca", norm=LogNorm(), sort_order=True, ax=plt.gca(), **options)
    ax.figure.canvas.draw()
    *outlines, dots = ax.collections
    np.testing.assert_array_equal(dots.get_offsets(), adata.obsm["X_pca"][:, [0, 2]])
    np.testing.assert_array_equal(dots.get_sizes(), adata.obs["depth"])
    assert (len(outlines), ax.get_ylabel(), dots.norm(adata.n_obs**0.5)) == (2, "PC3", pytest.approx(0.5))
    assert len(ax.lines[0].get_xdata()) == 3 * adata.obsp["connectivities"].nnz // 2


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"color": "CD4"}, ValueError, r"several places.*\['X:CD4', 'X_protein:CD4', 'counts:CD4'\]"),
        ({"color": "X_protein:NKG7"}, KeyError, "is neither.*X_protein:CD4"),
        ({"color": "kind", "groups": "T"}, KeyError, "`groups` names.*plain"),
        ({"color": "kind", "palette": {"plain": "red"}}, KeyError, "no colour for"),
        ({"color": "NKG7", "vmax": "high"}, ValueError, "`vmax` must be a number"),
        ({"color": "NKG7", "units": ["a", "b"]}, ValueError, "2 items for 1 colours"),
        ({"split": "organ"}, KeyError, "Set `split`"),
        ({"difference": ("tissue", "gut", "skin")}, KeyError, "No cell has 'skin'.*gut"),
        ({"difference": "tissue"}, TypeError, "a column and two of its groups"),
        ({"split": "kind", "letters": "ab"}, ValueError, "3 panels and 2 letters"),
        ({"legend_loc": "beside"}, ValueError, "`legend_loc` must be"),
        ({"colour": "kind"}, TypeError, r"take no \['colour'\]"),
        ({"dimensions": (0, 2)}, ValueError, "has 2 dimensions"),
        ({"width": 0}, ValueError, "`width`"),
    ],
)
def test_bad_arguments_are_refused_before_a_figure_is_made(adata, arguments, error, message):
    with pytest.raises(error, match=message):
        plot(adata, **arguments)
    assert not plt.get_fignums()
