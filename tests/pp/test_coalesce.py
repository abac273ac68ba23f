import numpy as np
import pytest
from helpers import as_bytes, purity
from paired import VIEWS, as_mudata, assert_sound, paired
from scipy.optimize import brentq

import sc_umapx as ux
from sc_umapx.core.graph.coalesce import cost_of

NAMES = ["rna", "protein"]


@pytest.fixture
def adata():
    adata = paired(203)
    for name, view in zip(NAMES, VIEWS, strict=True):
        ux.pp.neighbors(adata, use=view, key_added=name)
    return adata


def classic(x, y, combine, weights, floor):
    if combine == "union":
        joint = x + y - x * y
    else:
        powers = np.array(weights) / max(weights)
        joint = np.where(x > 0, x, floor) ** powers[0] * np.where(y > 0, y, floor) ** powers[1] * (x + y > 0)
    for row in joint:
        row /= row.max()
        row **= brentq(lambda power, row=row: (row**power).sum() - np.log2(15), 1e-3, 1e4)
    return joint + joint.T - joint * joint.T


@pytest.mark.parametrize(
    ("combine", "weights", "floor"),
    [("intersection", [1, 1], 0.01), ("intersection", [0.3, 0.7], 1e-4), ("union", [1, 1], 0.01)],
)
def test_two_graphs_follow_the_classic_rule(adata, combine, weights, floor):
    # Below 1, no two of a row's weights tie at the top, so the power that the rule asks for exists.
    rng = np.random.default_rng(0)
    for name in NAMES:
        jitter = np.triu(rng.uniform(0.5, 1, (203, 203)))
        adata.obsp[name] = adata.obsp[f"{name}_connectivities"].multiply(jitter + jitter.T).tocsr()
        del adata.obsp[f"{name}_connectivities"], adata.uns[name]
    ux.pp.coalesce(adata, NAMES, combine=combine, weights=weights, floor=floor)
    assert_sound(adata)
    expected = classic(*(adata.obsp[name].toarray() for name in NAMES), combine, weights, floor)
    np.testing.assert_allclose(adata.obsp["connectivities"].toarray(), expected, atol=1e-4)


def test_costs_are_negative_logarithms():
    memberships = np.concatenate([np.geomspace(1e-38, 1, 999), np.linspace(0.4, 1, 999)])
    np.testing.assert_allclose(cost_of(memberships), -np.log(memberships), rtol=0, atol=1e-9)


@pytest.mark.parametrize("combine", ["intersection", "union"])
def test_the_order_of_three_graphs_does_not_change_a_bit(adata, combine):
    ux.pp.neighbors(adata, use="X_pca", metric="cosine", key_added="third")
    weights = {"rna": 1, "protein": 0.7, "third": 0.2}
    one, other = (
        ux.pp.coalesce(adata, order, combine=combine, weights=weights, copy=True).obsp
        for order in (["rna", "protein", "third"], ["third", "rna", "protein"])
    )
    assert as_bytes(one) == as_bytes(other)


def test_the_intersection_embeds_better_than_either_graph(adata):
    ux.pp.coalesce(adata, NAMES)
    *alone, joint = (
        purity(ux.tl.umap(adata, neighbors_key=key, copy=True).obsm["X_umap"], adata.obs["cell_type"])
        for key in (*NAMES, "neighbors")
    )
    assert joint > max(alone) + 0.05


def test_modalities_graphs_are_matched_by_name(adata):
    pytest.importorskip("mudata")
    mdata = as_mudata(adata, slice(None, None, -1))
    for part in mdata.mod.values():
        ux.pp.neighbors(part)
    ux.pp.coalesce(mdata)
    ux.pp.coalesce(adata, NAMES)
    expected = adata[mdata.obs_names].obsp["connectivities"].toarray()
    np.testing.assert_allclose(mdata.obsp["connectivities"].toarray(), expected, atol=1e-4)
    ux.tl.umap(mdata)
    assert purity(mdata.obsm["X_umap"], adata[mdata.obs_names].obs["cell_type"]) > 0.9


def test_a_changed_view_rebuilds_its_graph_and_then_the_merged_one(adata):
    ux.pp.coalesce(adata, NAMES, combine="union")
    adata.obsm["X_protein"] = adata.obsm["X_protein"][:, :2]
    with pytest.warns(UserWarning, match="has changed") as caught:
        ux.tl.umap(adata)
    assert "The graph 'protein' has changed" in str(caught[-1].message)
    assert as_bytes(adata.obsp) == as_bytes(ux.pp.coalesce(adata, NAMES, combine="union", copy=True).obsp)


def test_a_graph_that_replaced_its_own_part_is_laid_out_but_not_rebuilt(adata):
    ux.pp.coalesce(adata, NAMES, key_added="rna")
    ux.tl.umap(adata, neighbors_key="rna")
    with pytest.raises(ValueError, match="does not say enough to rebuild"):
        ux.tl.umap(adata[:100].copy(), neighbors_key="rna")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graphs": ["rna", "atac"]}, "no graph 'atac'"),
        ({"graphs": "rna"}, "two or more"),
        ({"graphs": ["rna", "rna"]}, "two or more"),
        ({"graphs": None}, "`graphs` must be"),
        ({"weights": [1, -1]}, "`weights` must be"),
        ({"floor": 0}, "`floor` must"),
        ({"combine": "and"}, "`combine` must"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(adata, options, message):
    before = as_bytes(adata)
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        ux.pp.coalesce(adata, **{"graphs": NAMES} | options)
    assert as_bytes(adata) == before
