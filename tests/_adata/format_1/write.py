"""Write the files beside this script. It was run once, with the commit 0d62d5e installed."""

import shutil
from pathlib import Path

import numpy as np
from anndata import AnnData
from mudata import MuData
from sklearn.neighbors import kneighbors_graph

import sc_umapx as ux

HERE, VIEWS = Path(__file__).parent, ["X_pca", "X_protein"]


def cells():
    rng, types = np.random.default_rng(0), np.arange(120) % 3
    views = {name: (rng.normal(size=(120, 4)) + 9 * np.eye(4)[types]).astype(np.float32) for name in VIEWS}
    return AnnData(obs={"kind": types.astype(str)}, obsm=views)


def finish(name, data, **options):
    ux.tl.umap(data, **options)
    if "sketch" not in options:
        ux.tl.reliability(data)
    data.write(HERE / name)


ux.pp.neighbors(adata := cells(), 6, 3, metric="cosine")
finish("single.h5ad", adata, output_metric="torus")
adata.write_zarr(HERE / "single.zarr")
shutil.make_archive(HERE / "single.zarr", "zip", HERE / "single.zarr")
shutil.rmtree(HERE / "single.zarr")

(adata := cells()).obsp["lists"] = kneighbors_graph(adata.obsm["X_pca"], 5, mode="distance")
ux.pp.neighbors(adata, 6, use_rep=[*VIEWS, "kind", "lists"])
finish("joint.h5ad", adata)

adata = cells()
for view in VIEWS:
    ux.pp.neighbors(adata, 6, use_rep=view, key_added=view[2:])
ux.pp.coalesce(adata, [view[2:] for view in VIEWS], n_neighbors=6)
finish("coalesced.h5ad", adata)

finish("sketch.h5ad", cells(), sketch=60, use_rep=VIEWS)

adata = cells()
rna = AnnData(obs=adata.obs, obsm={"X_pca": adata.obsm["X_pca"]})
mdata = MuData({"rna": rna, "prot": AnnData(adata.obsm["X_protein"])[:100].copy()})
mdata.obs["kind"] = adata.obs["kind"]
ux.pp.neighbors(mdata, 6)
finish("joint.h5mu", mdata)
