"""Time every public function and the command, on a small and a large freshly seeded input.

    python benchmarks/functions.py [--cells 3000 200000]

The downloads in `datasets` are left out: they time the network.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import flowio
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata.acc import A
from common import as_adata, fresh_seed, seconds, simulate

import sc_umapx as ux

SPACES = ("sphere", "torus", "poincare")
N_WARM_UP = 21_000


def cells(n_cells, seed, draw=0):
    points, types = simulate(n_cells, seed, draw=draw)
    counts = np.random.default_rng(seed).poisson(np.exp(3 + np.clip(points[:, :20], -8, 8) / 2))
    adata = as_adata(points, protein_counts=counts)
    adata.obs["cell_type"] = pd.Categorical(types)
    return adata


def drawn(plot, *data, **options):
    plot(*data, show=False, **options)
    plt.gcf().canvas.draw()
    plt.close("all")


def steps(n_cells, seed, folder):
    """Yield names and calls, in an order in which each finds what it needs."""
    adata, query = cells(n_cells, seed), cells(n_cells, seed, draw=1)
    source, fcs, markers = Path(folder, "in.h5ad"), Path(folder, "cells.fcs"), [f"CD{i}" for i in range(20)]
    adata.write_h5ad(source)
    with fcs.open("wb") as file:
        flowio.create_fcs(file, adata.obsm["protein_counts"].ravel().astype(float), markers, markers)
    joint = A.obsp["joint"]

    yield "pp.neighbors", partial(ux.pp.neighbors, adata)
    yield "pp.clr", partial(ux.pp.clr, adata, use="protein_counts")
    yield "pp.neighbors, protein", partial(ux.pp.neighbors, adata, use="X_protein", out=A.obsp["protein"])
    yield "pp.neighbors, two views", partial(ux.pp.neighbors, adata, use=["X_pca", "X_protein"], out=joint)
    yield "pp.coalesce", partial(ux.pp.coalesce, adata, ["neighbors", "protein"], out=A.obsp["merged"])
    yield "tl.umap", partial(ux.tl.umap, adata)
    yield "tl.umap, joint graph", partial(ux.tl.umap, adata, use=joint, out=A.obsm["X_joint"])
    yield "tl.umap, spectral start", partial(ux.tl.umap, adata, init_pos="spectral", out=A.obsm["X_spectral"])
    yield "tl.umap, densmap", partial(ux.tl.umap, adata, densmap=True, out=A.obsm["X_dense"])
    for space in SPACES:
        yield f"tl.umap, {space}", partial(ux.tl.umap, adata, output_metric=space, out=A.obsm[f"X_{space}"])
    yield "tl.umap, sketch of a tenth", partial(ux.tl.umap, cells(n_cells, seed), sketch=n_cells // 10)
    yield "tl.ingest", partial(ux.tl.ingest, query, adata, obs="cell_type")
    yield "tl.reliability", partial(ux.tl.reliability, adata)
    for name in ("trustworthiness", "continuity", "cross_entropy", "quality", "reproducibility"):
        yield f"metrics.{name}", partial(getattr(ux.metrics, name), adata)
    yield "metrics.compare", partial(ux.metrics.compare, adata, ["umap", "dense"])
    yield "pl.compare", partial(drawn, ux.pl.compare, adata, ["umap", "dense"])
    for name in ("umap", "parameter_grid", "shepard", "reliability"):
        yield f"pl.{name}", partial(drawn, getattr(ux.pl, name), adata)
    for name in ("views", "view_agreement"):
        yield f"pl.{name}", partial(drawn, getattr(ux.pl, name), adata, basis="joint", use=joint)
    for space in SPACES:
        yield f"pl.{space}", partial(drawn, getattr(ux.pl, space), adata, basis=space)
    yield "pl.query", partial(drawn, ux.pl.query, query, adata)
    yield "datasets.read_fcs", partial(ux.datasets.read_fcs, [fcs], markers)
    command = [sys.executable, "-m", "sc_umapx", "embed", source, "-o", Path(folder, "out.h5ad")]
    yield "sc-umapx embed", partial(subprocess.run, command, check=True)


def timings(n_cells, seed):
    with tempfile.TemporaryDirectory() as folder:
        return {name: seconds(call) for name, call in steps(n_cells, seed, folder)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cells", type=int, nargs="+", default=[3000, 200_000])
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()
    seed = fresh_seed(arguments.seed)
    plt.switch_backend("agg")
    warnings.simplefilter("ignore")
    timings(N_WARM_UP, seed)
    print(pd.DataFrame({f"{n:,} cells": timings(n, seed) for n in arguments.cells}).round(3).to_string())
