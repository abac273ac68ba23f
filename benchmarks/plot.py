"""Time `pl.umap` beside scanpy's plot, from the call to a saved file of the same size.

python benchmarks/plot.py [--cells 422000 1000000]

Both draw on one core, so this counts processor time, which other jobs disturb less than they do the clock.
"""

import argparse
import time
from io import BytesIO

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scanpy as sc
from common import as_adata, fresh_seed, simulate

import sc_umapx as ux

DPI, PANEL_INCHES = 300, 3.5
CASES = [
    (["cell_type"], "png"),
    (["marker"], "png"),
    (["cell_type", "marker"], "png"),
    (["cell_type", "marker"], "pdf"),
]


def ours(adata, colors, suffix):
    ux.pl.umap(adata, colors, width=PANEL_INCHES * len(colors), show=False)
    save(suffix)


def scanpys(adata, colors, suffix):
    sc.pl.legacy.embedding(adata, "umap", color=colors, show=False)
    plt.gcf().set_size_inches(PANEL_INCHES * len(colors), PANEL_INCHES)
    save(suffix)


def save(suffix):
    plt.gcf().savefig(BytesIO(), format=suffix, dpi=DPI)  # `plt.savefig` would draw it once more
    plt.close("all")


def processor_seconds(plot, *arguments):
    start = time.process_time()
    plot(*arguments)
    return time.process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cells", type=int, nargs="+", default=[422_000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()
    seed = fresh_seed(arguments.seed)
    plt.switch_backend("agg")
    for n_cells in arguments.cells:
        points, types = simulate(n_cells, seed)
        adata = as_adata(points)
        adata.obs["cell_type"], adata.obs["marker"] = pd.Categorical(types.astype(str)), points[:, 0]
        ux.tl.umap(adata)
        for colors, suffix in CASES:
            turns = [ours, scanpys] * arguments.repeats
            times = [processor_seconds(plot, adata, colors, suffix) for plot in turns]
            own, theirs = np.reshape(times, (-1, 2)).min(axis=0)
            print(f"{n_cells:,} cells, {colors}, {suffix}: {own:.2f} s, scanpy {theirs:.2f} s", flush=True)
