"""Time `sc.pp.bbknn` with its own search and with `NeighborsTransformer`, and count the true neighbors of each.

python benchmarks/bbknn.py [--cells 200000] [--batches 4]
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from common import fresh_seed, seconds, simulate
from sklearn.neighbors import NearestNeighbors

import sc_umapx as ux

N_WARM_UP, N_CHECKED = 60_000, 1000


def study(n_cells, n_batches, seed):
    points, batches = simulate(n_cells, seed)[0], np.arange(n_cells) % n_batches
    points += 0.3 * np.random.default_rng(seed).normal(size=(n_batches, points.shape[1]))[batches]
    return AnnData(points, {"batch": pd.Categorical(batches)})


def recall(adata):
    """Return the share of the three nearest cells in the last batch that some cells of the first were given."""
    batches = adata.obs["batch"].cat.codes.to_numpy()
    cells, others = np.flatnonzero(batches == 0)[:N_CHECKED], np.flatnonzero(batches == batches.max())
    nearest = others[NearestNeighbors(n_neighbors=3).fit(adata.X[others]).kneighbors(adata.X[cells])[1]]
    return np.mean(adata.obsp["distances"][cells[:, None], nearest].toarray() > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cells", type=int, default=200_000)
    parser.add_argument("--batches", type=int, default=4)
    arguments, seed = parser.parse_args(), fresh_seed()
    sc.settings.n_jobs = -1
    for name, transformer in (("NeighborsTransformer", ux.NeighborsTransformer()), ("scanpy's own", None)):
        sc.pp.bbknn(study(N_WARM_UP, arguments.batches, seed), transformer=transformer)
        adata = study(arguments.cells, arguments.batches, seed)
        time = seconds(partial(sc.pp.bbknn, adata, transformer=transformer))
        print(f"{name}: {time:.1f} s, recall {recall(adata):.3f}", flush=True)
