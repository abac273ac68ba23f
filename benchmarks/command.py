"""Show that the memory of `sc-umapx embed` does not grow with `X` when a PCA is stored.

python benchmarks/command.py [--cells 1000000] [--genes 2000]

The dense case takes 8 bytes a value in a temporary folder, for input and output, which is deleted afterwards.
"""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
from common import fresh_seed, simulate
from scipy import sparse

BLOCK, DETECTED_SHARE = 10_000, 0.1


def write_input(path, kind, n_cells, n_genes, seed):
    """Write a PCA, and an `X` that repeats one block of counts."""
    adata = ad.AnnData(shape=(n_cells, n_genes), obsm={"X_pca": simulate(n_cells, seed)[0]})
    adata.write_h5ad(path)
    counts = np.random.default_rng(seed).poisson(-np.log1p(-DETECTED_SHARE), (BLOCK, n_genes)).astype(np.float32)
    with h5py.File(path, "r+") as file:
        if kind == "dense":
            values = file.create_dataset("X", adata.shape, np.float32)
            values.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
            for start in range(0, n_cells, BLOCK):
                values[start : start + BLOCK] = counts[: n_cells - start]
        elif kind == "sparse":
            rows = sparse.csr_matrix(counts)
            ad.io.write_elem(file, "X", rows[:n_cells], dataset_kwargs={"indptr_dtype": np.int64})
            for start in range(BLOCK, n_cells, BLOCK):
                ad.io.sparse_dataset(file["X"]).append(rows[: n_cells - start])


def measured(*arguments):
    """Return the command's seconds, and its peak resident memory in GB."""
    began = time.perf_counter()
    child = os.posix_spawn(sys.executable, [sys.executable, "-m", "sc_umapx", *map(str, arguments)], os.environ)
    _, status, usage = os.wait4(child, 0)
    if status:
        sys.exit("the command failed")
    return time.perf_counter() - began, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--genes", type=int, default=2000)
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()
    seed = fresh_seed(arguments.seed)
    print("| `X` | Input, GB | Peak memory, GB | Seconds |\n|---|---|---|---|")
    for kind in ("none", "sparse", "dense"):
        # A child's peak counts its parent's, so another process makes the file.
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as pool:
            source = Path(folder, "in.h5ad")
            pool.submit(write_input, source, kind, arguments.cells, arguments.genes, seed).result()
            seconds, peak = measured("embed", source, "-o", Path(folder, "out.h5ad"))
            print(f"| {kind} | {source.stat().st_size / 1e9:.2f} | {peak:.2f} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
