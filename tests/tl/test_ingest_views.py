import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import cells, purity
from mapped import results, vote_in_map

import sc_umapx as ux

mudata = pytest.importorskip("mudata")
pytestmark = pytest.mark.filterwarnings("error:The query lacks")
VIEWS, N_REFERENCE = ["X_pca", "X_protein"], 600


@pytest.fixture(scope="module")
def paired():
    """Four types, of which RNA cannot tell 0 from 1, and protein not 2 from 3."""
    rng = np.random.default_rng(0)
    types = rng.integers(4, size=N_REFERENCE + 201)
    adata = cells((12 * np.eye(8)[np.maximum(types, 1)] + rng.normal(size=(len(types), 8))), types)
    adata.obsm["X_protein"] = 12 * np.eye(5)[np.minimum(types, 2)] + rng.normal(size=(len(types), 5))
    return adata


@pytest.fixture(scope="module", params=["intersection", "union"])
def reference(paired, request):
    reference = paired[:N_REFERENCE].copy()
    ux.pp.neighbors(reference, use=VIEWS, combine=request.param)
    ux.tl.umap(reference)
    return reference


def new(paired):
    return paired[N_REFERENCE:].copy()


def as_mudata(adata, protein_rows=slice(None)):
    rna = ad.AnnData(shape=(adata.n_obs, 60), obsm={"X_pca": adata.obsm["X_pca"]})
    rna.var_names = [f"gene{i}" for i in range(60)]
    protein = ad.AnnData(adata.obsm["X_protein"], var=pd.DataFrame(index=list("abcde")))
    rna.obs_names = protein.obs_names = adata.obs_names
    mdata = mudata.MuData({"rna": rna, "prot": protein[protein_rows].copy()})
    mdata.obs["cell_type"] = adata.obs["cell_type"]
    return mdata


def test_all_views_together_tell_what_one_cannot(paired, reference):
    query, truth = ux.tl.ingest(new(paired), reference, "cell_type", copy=True), new(paired).obs["cell_type"]
    # One view gets 0.75. A union also keeps the neighbors that only one view chose.
    least = {"intersection": 0.98, "union": 0.9}[reference.uns["neighbors"]["sc_umapx"]["combine"]]
    assert (query.obs["cell_type"] == truth).mean() > least
    own = purity(reference.obsm["X_umap"], reference.obs["cell_type"])
    assert (vote_in_map(query, reference) == truth).mean() > own - 0.05
    assert 0.35 < query.obs["umap_novelty"].mean() < 0.65


def test_each_cell_is_mapped_by_the_views_that_it_has(paired, reference):
    mixed, kinds = new(paired), np.arange(201) % 3
    mixed.obsm["X_pca"][kinds == 1] = mixed.obsm["X_protein"][kinds == 2] = np.nan
    ux.tl.ingest(mixed, reference, "cell_type")
    for kind, views in enumerate([VIEWS, "X_protein", "X_pca"]):
        alike = ux.tl.ingest(new(paired), reference, "cell_type", use=views, copy=True)
        assert results(mixed, kinds == kind) == results(alike, kinds == kind)
        assert 0.35 < alike.obs["umap_novelty"].mean() < 0.65
    rna_only, truth = cells(new(paired).obsm["X_pca"]), np.asarray(new(paired).obs["cell_type"])
    with pytest.warns(UserWarning, match=r"lacks the reference's views \['X_protein'\]"):
        ux.tl.ingest(rna_only, reference, "cell_type")
    assert results(rna_only) == results(alike)
    confidence, is_clear = rna_only.obs["cell_type_confidence"], np.isin(truth, ["2", "3"])
    assert (rna_only.obs["cell_type"] == truth)[is_clear].all()
    assert confidence[~is_clear].mean() < 0.75 < 0.99 < confidence[is_clear].mean()


def test_a_cell_with_no_view_or_half_of_one_is_refused(paired, reference):
    query = new(paired)
    query.obsm["X_pca"][3, 1] = np.nan
    with pytest.raises(ValueError, match="first in row 3"):
        ux.tl.ingest(query, reference)
    query.obsm["X_pca"][3] = query.obsm["X_protein"][3] = np.nan
    with pytest.raises(ValueError, match="none of the views"):
        ux.tl.ingest(query, reference)


def test_a_partly_paired_mudata_file_takes_mudata_and_single_modalities(paired, tmp_path):
    reference = as_mudata(paired[:N_REFERENCE].copy(), slice(500, None, -1))
    ux.tl.umap(reference)
    reference.write_h5mu(tmp_path / "reference.h5mu")
    reference = mudata.read_h5mu(tmp_path / "reference.h5mu")
    query = as_mudata(new(paired), slice(100, None, -1))
    truth = query.obs.pop("cell_type")
    ux.tl.ingest(query, reference, "cell_type")
    has_both = query.obs_names.isin(query["prot"].obs_names)
    assert (query.obs["cell_type"] == truth)[has_both].mean() > 0.98
    query.write_h5mu(tmp_path / "query.h5mu")
    rna = query["rna"][query.obs_names[~has_both]].copy()
    with pytest.warns(UserWarning, match="prot:X"):
        ux.tl.ingest(rna, reference, "cell_type")
    assert results(rna) == results(query, ~has_both)
    with pytest.raises(KeyError, match="Say which it is"):
        ux.tl.ingest(cells(rna.obsm["X_pca"]), reference)


def test_coalesced_graphs_and_muons_record_name_their_views(paired):
    reference = as_mudata(paired[:N_REFERENCE].copy())
    for part in reference.mod.values():
        ux.pp.neighbors(part)
    ux.pp.coalesce(reference, ["rna", "prot"])
    ux.tl.umap(reference, maxiter=20)
    muon = {
        "n_neighbors": 15,
        "metric": "euclidean",
        "use_rep": {"rna": -1, "prot": "X"},
        "n_pcs": {"rna": 8, "prot": -1},
    }
    for record in (reference.uns["neighbors"], {"connectivities_key": "connectivities", "params": muon}):
        reference.uns["neighbors"] = record
        query = ux.tl.ingest(as_mudata(new(paired)), reference, "cell_type", copy=True)
        assert query.uns["umap"]["sc_umapx"]["mapped_by"] == ["rna:X_pca", "prot:X"]
        assert (query.obs["cell_type"] == new(paired).obs["cell_type"]).mean() > 0.98


def test_a_view_of_labels_is_not_asked_of_new_cells(paired):
    reference = paired[:N_REFERENCE].copy()
    ux.pp.neighbors(reference, use=["X_pca", "cell_type"])
    ux.tl.umap(reference, maxiter=20)
    labelled = ux.tl.ingest(new(paired), reference, "cell_type", copy=True)
    assert results(ux.tl.ingest(cells(labelled.obsm["X_pca"]), reference, "cell_type", copy=True)) == results(
        labelled
    )
