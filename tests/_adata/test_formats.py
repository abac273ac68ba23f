"""Records as each released format stored them. They are never edited: a new format adds its own."""

import shutil
from copy import deepcopy
from pathlib import Path

import anndata
import mudata
import numpy as np
import pytest
from helpers import as_bytes, purity
from scipy import sparse

import sc_umapx as ux

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

KEYS = {"connectivities_key": "connectivities", "distances_key": "distances"}
PARAMS = {"n_neighbors": 5, "method": "umap", "metric": "euclidean", "random_state": 0, "use_rep": "X_pca"}
OWN = {
    "format": 1,
    "n_obs": 120,
    "knn": True,
    "local_connectivity": 1.0,
    "bandwidth": 1.0,
    "set_op_mix_ratio": 1.0,
}
DIGESTS = ["120x3:8fc5eb95d98261dc", "120x2:f1b98f2ef9515bb8"]
VIEWS = {
    "name": ["X_pca", "X_protein"], "kind": ["coordinates"] * 2, "weight": [1.0, 0.98], "agreement": [1.0, 0.98],
    "structure": [0.96, 1.0], "scale": [56.9, 23.3], "n_cells": [120, 120], "n_pcs": [-1, -1],
    "metric": ["euclidean"] * 2, "metric_kwds": {}, "local_connectivity": [1.0, 1.0], "bandwidth": [1.0, 1.0],
    "distances": ["", ""], "fingerprint": DIGESTS,
}  # fmt: skip
JOINT = {
    "combine": "intersection", "anchor": "X_pca", "learned_weights": True, "views": VIEWS,
    "pairing": "120x6:75da9fe4557f418c", "graph_pairing": "120x4:5751b16dbd3eba74",
    "agreement_key": "view_agreement",
}  # fmt: skip
MERGED = {
    "format": 1, "n_obs": 120, "combine": "intersection", "floor": 0.01,
    "graphs": {"name": ["one", "two"], "weight": [1.0, 1.0], "fingerprint": ["480x1:837936380b536000"] * 2},
}  # fmt: skip
FORCES = {"a": 0.58303, "b": 1.33417, "n_components": 2, "alpha": 1.0, "gamma": 1.0, "negative_sample_rate": 5.0}


def graph(own):
    return KEYS | {"params": PARAMS, "sc_umapx": own}


def layout(**own):
    return {
        "params": FORCES | {"min_dist": 0.5, "spread": 1.0, "random_state": 0},
        "sc_umapx": {"format": 1, **own},
    }


SINGLE, PLAIN = graph(OWN | {"fingerprint": DIGESTS[0]}), layout(neighbors_key="neighbors")
SKETCH = graph(OWN | {"n_obs": 60, "fingerprint": "60x3:504e31fa3ac7b00c"})
PROTEIN = graph(OWN | {"fingerprint": DIGESTS[1]})
PROTEIN |= {"distances_key": "protein_distances", "params": PARAMS | {"use_rep": "X_protein"}}
FORMAT_1 = {
    "single": {"neighbors": SINGLE, "umap": PLAIN},
    "joint": {"neighbors": graph(OWN | JOINT), "umap": PLAIN},
    "coalesced": {"neighbors": graph(MERGED), "one": SINGLE, "two": PROTEIN, "umap": PLAIN},
    "sketch": {"neighbors": SINGLE, "umap": layout(sketch={"key": "umap_sketch", "n_cells": 60, "graph": SKETCH})},
}


def stored(uns):
    """Three types, in which each cell is tied to four others."""
    cell = np.arange(120)[:, None]
    types, partners = cell % 3, np.sort((cell + np.array([-6, -3, 3, 6])) % 120, axis=1)
    views = {"X_pca": cell * [7, 11, 13] % 17 + 40 * types, "X_protein": cell * [3, 5] % 7 + 20 * types}
    views = {name: values.astype(np.float32) for name, values in views.items()}
    rna, protein = (
        np.sqrt(((view[partners] - view[:, None]) ** 2).sum(axis=2)).ravel() for view in views.values()
    )
    rows = (partners.ravel(), 4 * np.arange(121))
    return anndata.AnnData(
        obs={"umap_sketch": cell[:, 0] < 60, "kind": types[:, 0].astype(str)},
        obsm=views | {"X_umap": views["X_pca"][:, :2] / 8},
        obsp={
            "connectivities": sparse.csr_matrix((np.ones_like(rna), *rows)),
            "distances": sparse.csr_matrix((rna, *rows)),
            "protein_distances": sparse.csr_matrix((protein, *rows)),
        },
        uns=deepcopy(uns),
    )


@pytest.mark.parametrize("kind", FORMAT_1)
def test_format_1_is_a_reference_and_its_graph_is_still_current(kind, tmp_path):
    stored(FORMAT_1[kind]).write_h5ad(tmp_path / "old.h5ad")
    old = anndata.read_h5ad(tmp_path / "old.h5ad")
    query = anndata.AnnData(shape=(120, 0), obsm={name: old.obsm[name] for name in VIEWS["name"]})
    ux.tl.ingest(query, old, obs="kind")
    assert list(query.obs["kind"]) == list(old.obs["kind"])
    assert as_bytes(ux.tl.umap(old, copy=True).obsp) == as_bytes(old.obsp)


def written_by_the_release(name, tmp_path):
    path = Path(__file__).parent / "format_1" / name
    if path.suffix == ".zip":
        shutil.unpack_archive(path, tmp_path)
        return anndata.read_zarr(tmp_path)
    return mudata.read_h5mu(path) if path.suffix == ".h5mu" else anndata.read_h5ad(path)


FILES = ["single.h5ad", "single.zarr.zip", "joint.h5ad", "coalesced.h5ad", "sketch.h5ad", "joint.h5mu"]


@pytest.mark.parametrize("name", FILES)
def test_a_file_of_format_1_is_a_reference_as_it_is(name, tmp_path):
    old = written_by_the_release(name, tmp_path)
    query = old.copy()
    del query.obs["kind"], query.obsm["X_umap"]
    ux.tl.ingest(query, old, obs="kind")
    assert list(query.obs["kind"]) == list(old.obs["kind"])
    assert purity(np.vstack([query.obsm["X_umap"], old.obsm["X_umap"]]), [*old.obs["kind"]] * 2) == 1


@pytest.mark.parametrize("name", FILES)
def test_a_file_of_format_1_is_laid_out_without_a_new_graph_and_loses_its_old_scores(name, tmp_path):
    old = written_by_the_release(name, tmp_path)
    graphs = as_bytes(old.obsp)
    ux.tl.umap(old)
    assert not graphs or as_bytes(old.obsp) == graphs
    assert not {"umap_reliability", "umap_sketch"} & set(old.obs)


@pytest.mark.parametrize("name", ["single.h5ad", "joint.h5ad"])
def test_a_reordered_view_is_noticed_in_a_file_of_format_1(name, tmp_path):
    old = written_by_the_release(name, tmp_path)
    old.obsm["X_pca"] = old.obsm["X_pca"][np.roll(np.arange(120), 3)]
    with pytest.warns(UserWarning, match="has changed.*It is rebuilt"):
        ux.tl.umap(old)
    assert old.uns["neighbors"]["sc_umapx"]["format"] == 2
