"""Mapping new cells: speed and accuracy beside umap-learn's `transform`, and novelty.

python benchmarks/mapping.py speed                    100,000 simulated cells, both tools
python benchmarks/mapping.py study                    the genes of 100,000 shifted cells, beside symphonypy
python benchmarks/mapping.py one                      read a million-cell reference and map one cell
python benchmarks/mapping.py accuracy [FILE.h5ad ...] hold out 30%; files need a column of types
python benchmarks/mapping.py novelty [FILE.h5ad ...]  also remove each type from the reference in turn
"""

import argparse
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from common import as_adata, fresh_seed, in_turns, simulate
from scipy import sparse
from scipy.spatial import KDTree

import sc_umapx as ux

HELD_OUT, N_VOTERS = 0.3, 15
# A point is on the rim if its 50 nearest reference cells lie mostly to one side of it.
N_AROUND, ONE_SIDED = 50, 0.6
ONE_CELL = """
import sys, time
began = time.perf_counter()
import anndata, sc_umapx
imported = time.perf_counter()
reference = anndata.read_h5ad(sys.argv[1])
read = time.perf_counter()
query = anndata.AnnData(shape=(1, 0), obsm={"X_pca": reference.obsm["X_pca"][:1] + 0.1})
sc_umapx.tl.ingest(query, reference, "cell_type")
print(f"import {imported - began:.1f} s, read {read - imported:.1f} s, map {time.perf_counter() - read:.1f} s")
"""


def fitted(points, types):
    reference = as_adata(points)
    reference.obs["cell_type"] = pd.Categorical(types)
    ux.tl.umap(reference)
    return reference


def peer(points, backend="auto"):
    """umap-learn on its fast path: the new optimiser, and no seed, which would cost it its threads."""
    from umap import UMAP

    return UMAP(min_dist=0.5, compatibility_layout=False, nearest_neighbor_backend=backend).fit(points)


def speed(options):
    points, types = simulate(options.reference + options.cells, options.seed)
    known, new = points[: options.reference], points[options.reference :]
    reference = fitted(known, types[: options.reference])
    ingest = partial(ux.tl.ingest, as_adata(new), reference, "cell_type")
    print(f"{len(new):,} cells onto {len(known):,}")
    for backend in options.backends:
        # The first turn compiles, and builds umap-learn's search index.
        ours, theirs = in_turns([ingest, partial(peer(known, backend).transform, new)], 5)
        print(f"sc_umapx, with index, labels and novelty: {ours:.2f} s")
        print(f"umap-learn ({backend}), transform alone: {theirs:.2f} s, {theirs / ours:.1f} times as long")


def simulated_study(n_cells, number, options):
    """Return log-normalised counts of 20 types. Each study detects each gene more or less well."""
    shared, own = np.random.default_rng(options.seed), np.random.default_rng([options.seed, number])
    profiles = shared.lognormal(-2.8, 1.3, options.genes) * shared.lognormal(0, 0.5, (20, options.genes))
    profiles *= own.lognormal(0, 0.5, options.genes)
    types = own.integers(20, size=n_cells)
    blocks = np.array_split(types, -(-n_cells // 2000))
    counts = sparse.vstack([sparse.csr_matrix(own.poisson(profiles[block]), dtype="f4") for block in blocks])
    adata = ad.AnnData(counts, {"cell_type": types.astype(str), "study": [str(number)] * n_cells})
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


def study(options):
    import symphonypy

    parts = [simulated_study(options.reference // 3, number, options) for number in range(3)]
    reference, new = ad.concat(parts, index_unique="-"), simulated_study(options.cells, 3, options)
    sc.pp.highly_variable_genes(reference, n_top_genes=2000, subset=True)
    sc.pp.scale(reference, max_value=10)
    sc.pp.pca(reference, 30)
    symphonypy.pp.harmony_integrate(reference, "study")
    ux.tl.umap(reference, use="X_pca_harmony")
    queries = [ad.AnnData(new.X, var=new.var) for _ in range(2)]

    def ingest():
        queries[0] = ad.AnnData(new.X, var=new.var)
        ux.tl.ingest(queries[0], reference, "cell_type")

    def symphony():
        symphonypy.tl.map_embedding(queries[1], reference)
        symphonypy.tl.per_cell_confidence(queries[1], reference)
        symphonypy.tl.transfer_labels_kNN(queries[1], reference, "cell_type", n_neighbors=N_VOTERS)

    print(f"{new.n_obs:,} cells of {new.n_vars:,} genes onto {reference.n_obs:,}")
    calls = {"sc_umapx, with positions": ingest, "symphonypy, without": symphony}
    for number, ((name, call), time) in enumerate(zip(calls.items(), in_turns([*calls.values()], 3), strict=True)):
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        right = np.mean(np.asarray(queries[number].obs["cell_type"]) == np.asarray(new.obs["cell_type"]))
        print(f"{name}: {time:.2f} s, {peak / 1e6:,.0f} MB allocated at the peak, {right:.3f} right")
    print("corrected:", queries[0].uns["umap"]["sc_umapx"].get("corrected"))


def one(options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "reference.h5ad"
        reference = fitted(*simulate(options.cells, options.seed))
        ux.tl.ingest(as_adata(reference.obsm["X_pca"][:1]), reference, "cell_type")
        reference.write_h5ad(path)
        print(f"a reference of {options.cells:,} cells, {path.stat().st_size / 1e6:.0f} MB", flush=True)
        subprocess.run([sys.executable, "-c", ONE_CELL, path], check=True)


def data_sets(options):
    """Yield each data set's name, points and types."""
    for path in options.files or [None]:
        if path is None:
            points, types = simulate(20_000, options.seed)
        else:
            adata = ad.read_h5ad(path)
            points, types = adata.obsm.get("X_pca", adata.X), adata.obs[options.labels].astype(str)
        yield path.stem if path else "simulated", np.asarray(points), np.asarray(types)


def vote(neighbors, types):
    names, codes = np.unique(types, return_inverse=True)
    return names[[np.bincount(row).argmax() for row in codes[neighbors]]]


def on_rim(positions, fixed, skip=0):
    around = fixed[KDTree(fixed).query(positions, range(1 + skip, N_AROUND + 1 + skip))[1]] - positions[:, None]
    return np.mean(
        np.linalg.norm(around.mean(axis=1), axis=1) > ONE_SIDED * np.linalg.norm(around, axis=2).mean(axis=1)
    )


def scores_of_split(points, types, is_new):
    from sklearn.neighbors import NearestNeighbors

    known, new, labels, truth = points[~is_new], points[is_new], types[~is_new], types[is_new]
    reference, query, model = fitted(known, labels), as_adata(new), peer(known)
    ux.tl.ingest(query, reference, "cell_type")
    nearest = NearestNeighbors(n_neighbors=N_VOTERS).fit(known).kneighbors(new)[1]
    scores = {
        "labels": np.mean(np.asarray(query.obs["cell_type"]) == truth),
        "vote in the input space": np.mean(vote(nearest, labels) == truth),
    }
    maps = {
        "sc_umapx": (reference.obsm["X_umap"], query.obsm["X_umap"]),
        "umap-learn": (model.embedding_, model.transform(new)),
    }
    for tool, (fixed, placed) in maps.items():
        scores[f"{tool}: vote in the map"] = np.mean(
            vote(KDTree(fixed).query(placed, N_VOTERS)[1], labels) == truth
        )
        scores[f"{tool}: new cells on the rim"] = on_rim(placed, fixed)
        scores[f"{tool}: reference cells on the rim"] = on_rim(fixed, fixed, skip=1)
    return scores


def accuracy(options):
    rng = np.random.default_rng(options.seed)
    for name, points, types in data_sets(options):
        n_splits = 20 if len(points) < 20_000 else 3
        table = pd.DataFrame(
            scores_of_split(points, types, rng.random(len(points)) < HELD_OUT) for _ in range(n_splits)
        )
        print(f"{name}, {n_splits} splits", table.agg(["mean", "sem"]).T.round(4), sep="\n", flush=True)


def novelty(options):
    from sklearn.metrics import roc_auc_score

    for name, points, types in data_sets(options):
        is_new = np.random.default_rng(options.seed).random(len(points)) < HELD_OUT
        whole = fitted(points[~is_new], types[~is_new])
        counts, found = pd.Series(types[is_new]).value_counts(), {}
        for label in counts.index[counts >= 5]:
            # Novelty is measured in the input space, so the map need not be made again.
            query = as_adata(points[is_new])
            ux.tl.ingest(query, whole[(whole.obs["cell_type"] != label).to_numpy()].copy())
            found[label] = roc_auc_score(types[is_new] == label, query.obs["umap_novelty"])
        ranked = pd.Series(found).sort_values(ascending=False)
        print(
            f"{name}, AUROC: " + ", ".join(f"{label} {value:.3f}" for label, value in ranked.items()), flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {part.__name__: part for part in (speed, study, one, accuracy, novelty)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--cells", type=int, help="new cells; for `one`, reference cells")
    parser.add_argument("--reference", type=int, default=50_000, help="reference cells for `speed` and `study`")
    parser.add_argument("--genes", type=int, default=4000, help="genes for `study`")
    parser.add_argument("--backends", nargs="+", default=["auto"], help="umap-learn's neighbor searches")
    parser.add_argument("--labels", default="cell_type", help="the column of `obs` with the types")
    parser.add_argument("--seed", type=int)
    options = parser.parse_args()
    options.seed = fresh_seed(options.seed)
    options.cells = options.cells or (1_000_000 if options.part == "one" else 100_000)
    parts[options.part](options)
