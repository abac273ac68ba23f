import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import as_bytes, purity
from paired import VIEWS, as_mudata, paired, record

import sc_umapx as ux


@pytest.fixture
def adata():
    adata = paired(303)
    adata.obsm["X_protein"][:50] = np.nan
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories({"0": "_low", "1": r"$\bad$"})
    ux.pp.neighbors(adata, use=VIEWS, key_added="joint")
    ux.tl.umap(adata, neighbors_key="joint")
    yield adata
    plt.close("all")


def points(ax):
    return np.asarray(ax.collections[0].get_offsets())


def test_each_view_is_drawn_on_its_own_cells_beside_the_joint_embedding(adata):
    before = as_bytes(adata)
    rna, protein, joint = ux.pl.views(adata, "cell_type", sort_order=False, show=False)
    joint.figure.canvas.draw()
    assert as_bytes(adata) == before
    assert (rna.get_title(), joint.get_title()) == ("X_pca (weight 1.00)", "joint (intersection)")
    np.testing.assert_array_equal(points(joint), adata.obsm["X_umap"])
    types = adata.obs["cell_type"].cat.codes.to_numpy()
    assert purity(points(rna), types) < 0.9 < 0.98 < purity(points(rna), types.clip(1))
    assert purity(points(protein), np.where(types == 3, 2, types)[50:]) > 0.98
    assert rna.get_legend() is None
    assert {"_low", r"$\bad$"} <= {text.get_text() for text in joint.get_legend().get_texts()}


def test_coalesced_modalities_are_drawn_too():
    pytest.importorskip("mudata")
    mdata = as_mudata(paired(303), slice(200))
    for part in mdata.mod.values():
        ux.pp.neighbors(part)
    ux.pp.coalesce(mdata, combine="union")
    ux.tl.umap(mdata)
    assert [len(points(ax)) for ax in ux.pl.views(mdata, "rna:cell_type", show=False)] == [303, 200, 303]
    plt.close("all")


def test_the_agreement_plot_shows_what_is_recorded(adata):
    bars, scatter, groups = ux.pl.view_agreement(adata, "cell_type", show=False)
    bars.figure.canvas.draw()
    table = record(adata, "joint")["views"]
    expected = np.concatenate([table[column] for column in ("weight", "agreement", "structure")])
    np.testing.assert_allclose([bar.get_width() for bar in bars.patches], expected)
    assert len(points(scatter)) == adata.n_obs
    # RNA confuses these two types and protein does not, so there the views agree least.
    assert {label.get_text() for label in groups.get_yticklabels()[-2:]} == {"_low", r"$\bad$"}


@pytest.mark.parametrize("plot", [ux.pl.views, ux.pl.view_agreement])
def test_a_graph_of_one_view_is_refused(adata, plot):
    ux.tl.umap(adata)
    with pytest.raises(ValueError, match="no graph of several views"):
        plot(adata)
