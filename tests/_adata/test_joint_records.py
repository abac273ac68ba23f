"""A joint graph on a MuData, in files, among its readers, and after its cells have changed."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import as_bytes, purity
from paired import VIEWS, as_mudata, assert_sound, edge_purity, paired, record
from scipy import sparse

import sc_umapx as ux

mudata = pytest.importorskip("mudata")
pytestmark = pytest.mark.filterwarnings("error:.*(has changed|were removed)")


def types_of(mdata):
    return mdata["rna"].obs["cell_type"].reindex(mdata.obs_names).to_numpy()


@pytest.mark.parametrize("is_sparse", [False, True])
def test_modalities_are_matched_by_name_and_rna_is_the_anchor(is_sparse):
    adata, rows = paired(), np.random.default_rng(0).permutation(603)[:450]
    mdata = as_mudata(adata, rows)
    if is_sparse:
        mdata["prot"].X = sparse.csr_matrix(mdata["prot"].X)
    adata.obsm["X_protein"][np.setdiff1d(np.arange(603), rows)] = np.nan
    adata = adata[mdata.obs_names].copy()
    ux.pp.neighbors(adata, use=VIEWS)
    for use_rep in (None, ["rna", "prot"], ["rna:X_pca", "prot:X"]):
        ux.pp.neighbors(mdata, use=use_rep)
        assert record(mdata)["views"]["name"] == ["rna:X_pca", "prot:X"]
        assert as_bytes(mdata.obsp) == as_bytes(adata.obsp)


def test_umap_builds_the_joint_graph_and_a_missing_pca():
    mdata = as_mudata(adata := paired())
    mdata["rna"].X = np.tile(mdata["rna"].obsm.pop("X_pca"), 5)
    with pytest.warns(UserWarning, match="`sc.pp.pca` computes it"):
        result = ux.tl.umap(mdata, copy=True)
    assert "X_pca" in result["rna"].obsm
    assert "X_pca" not in mdata["rna"].obsm
    assert purity(result.obsm["X_umap"], adata.obs["cell_type"]) > 0.99


def test_arguments_go_by_modality_and_labels_may_be_a_modalitys():
    mdata = as_mudata(paired())
    views = ["rna", "prot:X", "rna:cell_type"]
    ux.pp.neighbors(mdata, use=views, n_pcs=8, metric={"prot": "cosine"}, weights={"prot": 2})
    table = record(mdata)["views"]
    assert (table["weight"].tolist(), table["n_pcs"].tolist()) == ([1, 2, 1], [8, -1, -1])
    assert (table["metric"][1], table["kind"][2]) == ("cosine", "labels")
    assert edge_purity(mdata, types_of(mdata)) == 1


def test_one_modality_gives_its_plain_graph_which_is_kept_up_to_date():
    mdata = as_mudata(adata := paired())
    ux.pp.neighbors(mdata, use="rna", n_pcs=5)
    ux.pp.neighbors(adata, n_pcs=5)
    assert as_bytes(mdata.obsp) == as_bytes(adata.obsp)
    mdata["rna"].obsm["X_pca"] = mdata["rna"].obsm["X_pca"] + 1
    with pytest.warns(UserWarning, match=r"`mod\['rna'\].obsm\['X_pca'\]` has changed"):
        ux.tl.umap(mdata)
    assert mdata.uns["neighbors"]["params"]["n_pcs"] == {"rna": 5}


def test_mismatched_cells_and_unknown_modalities_are_refused():
    mdata = as_mudata(paired(103))
    for use_rep, message in ((["rna", "atac"], "atac.*is missing.*'prot'"), (["rna", "prot:X_pca"], "mod..prot")):
        with pytest.raises(KeyError, match=message):
            ux.pp.neighbors(mdata, use=use_rep)
    mdata["prot"].obs_names += "-1"
    with pytest.raises(ValueError, match=r"mdata.update\(\)"):
        ux.pp.neighbors(mdata)
    with pytest.raises(ValueError, match="no cell in common"):
        ux.pp.neighbors(mudata.MuData(dict(mdata.mod)))
    mdata["prot"].obs_names = ["0"] * 103
    with pytest.raises(ValueError, match="names repeat"):
        ux.pp.neighbors(mdata)
    assert not mdata.uns
    assert not mdata.obsp


def test_a_view_of_a_mudata_takes_the_result_and_leaves_its_parent():
    mdata = as_mudata(paired())
    part = mdata[:300]
    with pytest.warns(UserWarning, match="MuData is a view"):
        ux.tl.umap(part)
    assert_sound(part)
    assert "view_agreement" not in mdata.obs
    assert not mdata.uns


@pytest.mark.parametrize("suffix", ["h5ad", "zarr", "h5mu"])
def test_the_record_survives_a_file_and_rebuilds_the_same_graph(tmp_path, suffix):
    data, path = paired(), tmp_path / f"cells.{suffix}"
    data.obs["label"] = [None if cell % 3 else f"type {9 + cell % 2}" for cell in range(data.n_obs)]
    options = {"use": [*VIEWS, "label"], "metric": [None, "minkowski", None], "bandwidth": [1, 2, 1]}
    options |= {"metric_kwds": {"X_protein": {"p": 3}}, "n_pcs": 9}
    if suffix == "h5mu":
        data, options = as_mudata(data, slice(500, 0, -1)), {"combine": "union", "weights": [1, 2]}
    ux.pp.neighbors(data, 10, **options)
    with anndata.settings.override(allow_write_nullable_strings=True):
        getattr(data, f"write_{suffix}")(path)
    loaded = getattr(mudata if suffix == "h5mu" else anndata, f"read_{suffix}")(path)
    assert as_bytes(ux.tl.umap(loaded, copy=True).obsm["X_umap"]) == as_bytes(
        ux.tl.umap(data, copy=True).obsm["X_umap"]
    )
    part = loaded[100:].copy()
    with pytest.warns(UserWarning, match="Cells were removed.*It is rebuilt"):
        ux.tl.umap(part)
    assert as_bytes(part.obsp) == as_bytes(ux.pp.neighbors(part, 10, copy=True, **options).obsp)


def test_a_real_multiome_file_embeds(real_data):
    with h5py.File(real_data / "formats" / "multiome_tiny.h5mu") as file:  # too old for mudata 0.4's reader
        counts = {name: anndata.io.read_elem(part["X"]) for name, part in file["mod"].items()}
    mdata = mudata.MuData({name: anndata.AnnData(matrix) for name, matrix in counts.items()})
    ux.pp.neighbors(mdata, use=[f"{name}:X" for name in mdata.mod], weights=[1] * len(mdata.mod))
    assert_sound(mdata)
    ux.tl.umap(mdata)
    assert np.isfinite(mdata.obsm["X_umap"]).all()


def test_a_backed_mudata_gives_the_same_embedding(tmp_path):
    mdata = as_mudata(paired())
    with anndata.settings.override(allow_write_nullable_strings=True):
        mdata.write_h5mu(tmp_path / "cells.h5mu")
    backed = mudata.read_h5mu(tmp_path / "cells.h5mu", backed=True)
    with pytest.raises(ValueError, match="backed MuData has no copy"):
        ux.tl.umap(backed, copy=True)
    ux.tl.umap(backed)
    np.testing.assert_array_equal(backed.obsm["X_umap"], ux.tl.umap(mdata, copy=True).obsm["X_umap"])


def test_leiden_and_paga_read_the_graph():
    for data in (adata := paired(), as_mudata(adata)):
        ux.pp.neighbors(data, use=VIEWS if data is adata else None)
        sc.tl.leiden(data, flavor="igraph", n_iterations=2, resolution=0.3)
        assert data.obs["leiden"].nunique() == len(
            set(zip(data.obs["leiden"], adata.obs["cell_type"], strict=True))
        )
        assert data.obs["leiden"].nunique() == 6
        data.obs["side"] = pd.Categorical(np.arange(data.n_obs) % 2)
        sc.tl.paga(data, "side")
        assert data.uns["paga"]["connectivities"][0, 1] > 0.9


@pytest.mark.parametrize("protein_rows", [slice(None), slice(400)])
def test_muon_reads_the_record(monkeypatch, protein_rows):
    muon = pytest.importorskip("muon")
    mdata = as_mudata(paired(), protein_rows)
    ux.pp.neighbors(mdata)
    # muon hands scanpy a stand-in built from our record. Scanpy's own layout would compile for half a minute.
    monkeypatch.setattr(sc.tl, "umap", lambda adata, **_: ux.tl.umap(adata, neighbors_key="connectivities"))
    muon.tl.umap(mdata)
    assert purity(mdata.obsm["X_umap"], types_of(mdata).astype(int).clip(1)) > 0.99
    assert muon.pl.embedding(mdata, "umap", color="view_agreement", show=False).get_title() == "view_agreement"


def change_protein(adata):
    adata.obsm["X_protein"] = adata.obsm["X_protein"][:, :4]


def swap_rows(adata):
    adata.obsm["X_protein"][[0, 1]] = adata.obsm["X_protein"][[1, 0]]


def reverse_all(adata):
    adata.obs["cell_type"] = adata.obs["cell_type"].array[::-1]
    for view in VIEWS:
        adata.obsm[view] = adata.obsm[view][::-1]


def relabel(adata):
    adata.obs["cell_type"] = adata.obs["cell_type"].where(adata.obs_names != "5")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (change_protein, r"X_protein'\]` has changed"),
        (swap_rows, "order of one view"),
        (reverse_all, "order of the views"),
        (relabel, "cell_type"),
    ],
)
def test_a_changed_view_is_noticed_and_the_graph_rebuilt(change, message):
    adata, views = paired(), [*VIEWS, "cell_type"]
    ux.pp.neighbors(adata, use=views, key_added="joint")
    change(adata)
    with pytest.warns(UserWarning, match=message):
        ux.tl.umap(adata, neighbors_key="joint")
    assert as_bytes(adata) == as_bytes(ux.pp.neighbors(adata, use=views, key_added="joint", copy=True))


def test_reordered_cells_and_a_deleted_view_leave_the_graph_valid():
    adata = ux.pp.neighbors(paired(), use=[*VIEWS, "cell_type"], copy=True)[::-1].copy()
    ux.tl.umap(adata)
    del adata.obsm["X_protein"]
    ux.tl.umap(adata)
    assert purity(adata.obsm["X_umap"], adata.obs["cell_type"]) == 1
    with pytest.raises(ValueError, match="does not say enough to rebuild"):
        ux.tl.umap(adata[:300].copy())


def test_an_embedding_cannot_replace_a_view_and_a_plain_graph_takes_the_old_agreement_away():
    adata = ux.pp.neighbors(paired(), use=VIEWS, copy=True)
    with pytest.raises(ValueError, match="what the graph was built from"):
        ux.tl.umap(adata, key_added="X_protein")
    ux.pp.neighbors(adata)
    assert "view_agreement" not in adata.obs
