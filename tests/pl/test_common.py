import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from matplotlib.colors import to_hex
from mudata import MuData

from sc_umapx._adata.maps import Embedding
from sc_umapx.pl._draw import draw
from sc_umapx.pl._figure import finish, panels
from sc_umapx.pl._values import color_values

LABELS = ["$\\broken{$", "_hidden", "plain"]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def adata():
    rng = np.random.default_rng(0)
    obs = pd.DataFrame({"kind $x^$": LABELS * 10}, index=[f"cell{i}" for i in range(30)])
    var = pd.DataFrame(index=["CD3", "CD4"])
    return AnnData(rng.random((30, 2)), obs=obs, var=var, obsm={"X_umap": rng.random((30, 2))})


@pytest.mark.parametrize("legend_loc", ["right margin", "on data"])
def test_users_text_stays_text_and_their_data_stays_as_it_was(adata, legend_loc):
    (ax,) = panels(1)
    draw(adata, Embedding.read(adata, "umap").positions, ax, color="kind $x^$", legend_loc=legend_loc)
    assert finish([ax], show=False) is ax
    ax.figure.canvas.draw()
    texts = ax.texts if legend_loc == "on data" else ax.get_legend().get_texts()
    assert sorted(text.get_text() for text in texts) == LABELS
    assert ax.get_title() == "kind $x^$"
    assert not adata.uns
    assert adata.obs["kind $x^$"].dtype != "category"


def test_some_cells_keep_the_stored_colours_of_their_categories(adata):
    adata.obs["kind"] = pd.Categorical(LABELS * 10, LABELS)
    adata.uns["kind_colors"] = ["#ff0000", "#00ff00", "#0000ff"]
    (ax,) = panels(1)
    draw(adata, adata.obsm["X_umap"], ax, color="kind", cells=np.arange(2, 30, 3), sort_order=False)
    np.testing.assert_allclose(ax.collections[0].get_offsets(), adata.obsm["X_umap"][2::3])
    assert {to_hex(colour) for colour in ax.collections[0].get_facecolors()} == {"#0000ff"}


def test_a_modality_colours_its_own_cells_only(adata):
    protein = AnnData(np.arange(20.0)[:, None], obs=adata.obs.iloc[:9:-1, :0], var=pd.DataFrame(index=["CD19"]))
    mdata = MuData({"rna": adata, "prot": protein})
    for name in ("CD19", "prot:CD19"):
        values = color_values(mdata, name)
        assert values[protein.obs_names].tolist() == list(range(20))
        assert values.isna().sum() == 10
    np.testing.assert_array_equal(color_values(mdata, "rna:CD4")[adata.obs_names], adata.X[:, 1])


def test_unknown_names_are_refused_with_the_known_ones(adata):
    with pytest.raises(KeyError, match=r"obsm\['X_tsne'\].*\['X_umap'\]"):
        Embedding.read(adata, "tsne")
    with pytest.raises(KeyError, match=r"'CD5' is neither.*CD3"):
        color_values(adata, "CD5")
    with pytest.raises(TypeError, match="savefig"):
        draw(adata, adata.obsm["X_umap"], plt.gca(), save=".png")
    with pytest.raises(ValueError, match="3 panels, but `ax` holds 1"):
        panels(3, ax=plt.gca())
