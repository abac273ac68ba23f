"""The cost of the scores, and whether they tell what they claim to.

python benchmarks/trust.py speed                 # against the embedding of a million simulated cells
python benchmarks/trust.py peer                  # against scikit-learn's trustworthiness
python benchmarks/trust.py sampling [FILE ...]   # sampled scores against exact ones
python benchmarks/trust.py moved [FILE ...]      # does reliability find cells that were moved?

A FILE is an .h5ad with a PCA or few variables. Without any, the cells are simulated.
"""

import argparse
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from common import as_adata, fresh_seed, seconds, simulate
from sklearn.manifold import trustworthiness
from sklearn.metrics import roc_auc_score

import sc_umapx as ux

MOVED_SHARE = 0.02
N_SAMPLINGS = 20


def simulated(n_cells, seed):
    points, types = simulate(n_cells, seed)
    adata = as_adata(points)
    adata.obs["cell_type"] = pd.Categorical(types)
    adata.obs["batch"] = pd.Categorical(np.arange(n_cells) % 4)
    return adata


def embedded(files, n_cells, seed):
    for file in files or [None]:
        adata = anndata.read_h5ad(file) if file else simulated(n_cells, seed)
        ux.tl.umap(adata, rng=seed)
        yield f"{file.stem if file else 'simulated'} ({adata.n_obs:,} cells)", adata


def speed(files, n_cells, seed):
    def steps(adata):
        return {
            "pp.neighbors + tl.umap": lambda: (ux.pp.neighbors(adata), ux.tl.umap(adata)),
            "metrics.quality": lambda: ux.metrics.quality(adata, label_key="cell_type", batch_key="batch"),
            "tl.reliability": lambda: ux.tl.reliability(adata),
        }

    for compile_kernels in steps(simulated(21_000, seed)).values():
        compile_kernels()
    times = {name: seconds(step) for name, step in steps(simulated(n_cells or 1_000_000, seed)).items()}
    for name, time in times.items():
        print(f"{name:24} {time:6.2f} s  {time / times['pp.neighbors + tl.umap']:5.2f} of the embedding")


def peer(files, n_cells, seed):
    ((_, adata),) = embedded([], n_cells or 10_000, seed)
    sides = adata.obsm["X_pca"], adata.obsm["X_umap"]
    calls = {
        "sc_umapx": lambda: ux.metrics.trustworthiness(adata),
        "scikit-learn": lambda: trustworthiness(*sides, n_neighbors=15),
    }
    for name, call in calls.items():
        print(f"{name:14} {call():.8f}  {seconds(call):6.2f} s")


def sampling(files, n_cells, seed):
    for name, adata in embedded(files, n_cells or 50_000, seed):
        exact = ux.metrics.quality(adata, n_samples=adata.n_obs, rng=seed)["value"]
        samples = pd.concat(ux.metrics.quality(adata, rng=seed + 1 + i) for i in range(N_SAMPLINGS))
        by_score = samples.groupby("score", sort=False)
        table = {
            "all cells": exact,
            "sampled": by_score["value"].mean(),
            "spread": by_score["value"].std(),
            "stated error": by_score["standard_error"].mean(),
        }
        print(name, pd.DataFrame(table).to_string(float_format="{:.5g}".format), sep="\n")


def moved(files, n_cells, seed):
    for name, adata in embedded(files, n_cells or 100_000, seed):
        rng, positions = np.random.default_rng(seed), adata.obsm["X_umap"]
        is_moved = rng.permutation(adata.n_obs) < MOVED_SHARE * adata.n_obs
        positions[is_moved] = positions[rng.choice(np.flatnonzero(~is_moved), is_moved.sum())]
        ux.tl.reliability(adata)
        scores = adata.obs["umap_reliability"]
        print(f"{name:40} AUROC {roc_auc_score(is_moved, -scores):.3f}  median {scores[~is_moved].median():.3f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, peer, sampling, moved)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--cells", type=int, help="the number of simulated cells")
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()
    parts[arguments.part](arguments.files, arguments.cells, fresh_seed(arguments.seed))
