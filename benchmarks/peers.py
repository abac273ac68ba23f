"""Time sc_umapx beside other UMAPs, from a PCA to the layout.

    pip install umap-learn rinnd
    python benchmarks/peers.py sizes --plot docs/_static/time_by_cells.png
    python benchmarks/peers.py breadth [--pixels FOLDER]

Each contender first runs on a small input, so compiling is not timed. Run it on an idle machine.
"""

import argparse
import gzip
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import scanpy as sc
from anndata import AnnData
from anndata.acc import A
from common import as_adata, fresh_seed, seconds, simulate
from matplotlib.figure import Figure
from scipy import sparse
from umap import UMAP

import sc_umapx as ux

N_WARM_UP = 12_000
MAX_SCANPY_CELLS = 100_000


def in_scverse(package, matrix, n_neighbors=15, metric="euclidean", n_components=2):
    adata = as_adata(matrix)
    package.pp.neighbors(adata, n_neighbors, use=A.obsm["X_pca"], metric=metric)
    package.tl.umap(adata, n_components=n_components)


def umap_fast(matrix, **options):
    """umap-learn's opt-in parallel pipeline, with its Rust search where that takes the input."""
    is_plain = not sparse.issparse(matrix) and options.get("metric", "euclidean") in {"euclidean", "cosine"}
    backend = "rinnd" if is_plain else "pynndescent"
    UMAP(min_dist=0.5, compatibility_layout=False, nearest_neighbor_backend=backend, **options).fit(matrix)


CONTENDERS = {
    "sc_umapx": partial(in_scverse, ux),
    "umap-learn, fast": umap_fast,
    "scanpy": partial(in_scverse, sc),
}


def warm_seconds(run, data, repeats, **options):
    run(data[:N_WARM_UP].copy(), **options)
    return seconds(lambda: run(data, **options), repeats)


def sizes(arguments, seed):
    figure = Figure(figsize=(5.5, 4), layout="tight")
    axes = figure.subplots()
    for name, run in CONTENDERS.items():
        counts = [count for count in arguments.cells if name != "scanpy" or count <= MAX_SCANPY_CELLS]
        for count in (counts[0], N_WARM_UP):  # small inputs take other code paths
            run(simulate(count, seed)[0])
        times = [seconds(partial(run, simulate(count, seed)[0])) for count in counts]
        print(
            f"{name:18}", *(f"{n:,}: {t:.3g} s" for n, t in zip(counts, times, strict=True)), sep="  ", flush=True
        )
        axes.loglog(counts, times, "o-", label=name)
    axes.set(xlabel="Cells", ylabel="Seconds, PCA to layout")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    if arguments.plot:
        figure.savefig(arguments.plot, dpi=130)


def report(case, ours, theirs):
    print(f"{case:28} {ours:7.2f} s  umap-learn, fast {theirs:7.2f} s  {theirs / ours:5.1f}x", flush=True)


def breadth(arguments, seed):
    points, _ = simulate(arguments.cells, seed)
    cases = {f"n_neighbors={k}": (points, {"n_neighbors": k}) for k in (5, 30, 100)}
    cases |= {metric: (points, {"metric": metric}) for metric in ("cosine", "manhattan")}
    cases |= {f"n_components={n}": (points, {"n_components": n}) for n in (3, 10)}
    cases["sparse, 5,000 genes"] = sparse_counts(points[:20_000], 5000, seed), {}
    if arguments.pixels:
        files = sorted(arguments.pixels.glob("*-images-idx3-ubyte.gz"))
        images = np.concatenate(
            [np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=16) for f in files]
        )
        cases["784 pixels to 3-D"] = images.reshape(-1, 784).astype(np.float32), {"n_components": 3}
    for case, (matrix, options) in cases.items():
        if arguments.only in case:
            runs = CONTENDERS["sc_umapx"], umap_fast
            report(case, *(warm_seconds(run, matrix, arguments.repeats, **options) for run in runs))
    for maker in [name for name in ("scanpy", "bbknn") if arguments.only in name]:
        small, large = (foreign_graph(maker, points[:count]) for count in (N_WARM_UP, None))
        for run in (ux.tl.umap, umap_fast_layout):
            run(small)
        report(f"a graph by {maker}", *(seconds(partial(run, large)) for run in (ux.tl.umap, umap_fast_layout)))


def sparse_counts(points, n_genes, seed):
    rng = np.random.default_rng(seed)
    rates = np.exp(points @ rng.normal(scale=0.05, size=(points.shape[1], n_genes)).astype(np.float32) - 3)
    return sparse.csr_matrix(np.log1p(rng.poisson(rates)).astype(np.float32))


def foreign_graph(maker, points):
    adata = AnnData(points, obsm={"X_pca": points})
    if maker == "scanpy":
        sc.pp.neighbors(adata, use=A.obsm["X_pca"])
    else:
        adata.obs["batch"] = (np.arange(len(points)) % 4).astype(str)
        sc.pp.bbknn(adata, use=A.obsm["X_pca"])
    return adata


def umap_fast_layout(adata):
    from umap.umap_ import simplicial_set_embedding

    forces = {"initial_alpha": 1.0, "a": 0.583, "b": 1.334, "gamma": 1.0, "negative_sample_rate": 5}
    plain = {"metric": "euclidean", "metric_kwds": {}, "densmap": False, "densmap_kwds": {}, "output_dens": False}
    fast = {"init": "recursive", "optimizer": "adam", "compatibility_layout": False, "parallel": True}
    graph, rng = adata.obsp["connectivities"].copy(), np.random.RandomState(0)
    simplicial_set_embedding(adata.X, graph, 2, n_epochs=None, random_state=rng, **forces, **plain, **fast)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("sizes")
    command.add_argument(
        "--cells", type=int, nargs="+", default=[3000, 10_000, 30_000, 100_000, 300_000, 1_000_000]
    )
    command.add_argument("--plot")
    command.set_defaults(run=sizes)
    command = commands.add_parser("breadth")
    command.add_argument("--cells", type=int, default=50_000)
    command.add_argument("--pixels", type=Path, help="a folder with Fashion-MNIST's idx files")
    command.add_argument("--only", default="", help="run the cases whose name holds this")
    command.add_argument("--repeats", type=int, default=1, help="take the fastest of so many runs")
    command.set_defaults(run=breadth)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    sc.settings.n_jobs = -1
    arguments.run(arguments, fresh_seed(arguments.seed))
