"""What sc_umapx asks of a machine.

python benchmarks/resources.py growth --cells 1000000 10000000    time, recall and peak memory
python benchmarks/resources.py threads --cells 1000000            speed-up, and time on one thread only
python benchmarks/resources.py startup [--file pbmc3k.h5ad]       a fresh process, cold and warm
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from common import as_adata, fresh_seed, in_turns, seconds, simulate

import sc_umapx as ux
from sc_umapx.core.backend.workers import Workers

BLOCK, N_SAMPLED = 250_000, 500


def atlas(n_cells, seed):
    points = np.empty((n_cells, 50), np.float32)
    for start in range(0, n_cells, BLOCK):
        points[start : start + BLOCK] = simulate(min(BLOCK, n_cells - start), seed, draw=start)[0]
    ux.tl.umap(as_adata(points[:20_000]))
    return points


def recall(points, distances):
    """Return the share of some cells' stored neighbors that are as near as their true last one."""
    sample = np.random.default_rng(0).choice(len(points), N_SAMPLED, replace=False)
    found, queries = distances[sample].data.reshape(N_SAMPLED, -1), points[sample].astype(np.float64)
    k, nearest = found.shape[1], []
    for start in range(0, len(points), BLOCK // 5):
        block = points[start : start + BLOCK // 5].astype(np.float64)
        squared = (queries**2).sum(axis=1)[:, None] + (block**2).sum(axis=1) - 2 * queries @ block.T
        nearest.append(np.partition(squared, k, axis=1)[:, : k + 1].copy())
    return (found**2 <= np.sort(np.hstack(nearest), axis=1)[:, [k]] * (1 + 1e-5)).mean()


def grow(n_cells, seed):
    adata = as_adata(atlas(n_cells, seed))
    graph, layout = seconds(partial(ux.pp.neighbors, adata)), seconds(partial(ux.tl.umap, adata))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    found = recall(adata.obsm["X_pca"], adata.obsp["distances"])
    return f"{n_cells:,} cells: {graph:.1f} + {layout:.1f} s, recall {found:.3f}, peak {peak:.2f} GiB"


def growth(arguments, seed):
    for n_cells in arguments.cells:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(process.submit(grow, n_cells, seed).result(), flush=True)


def serial_seconds(call):
    """Return the time that `call` spends outside the thread pool, by the parallel stage that follows."""
    serial, parallel_map, last = Counter(), Workers.map, time.perf_counter()

    def timed_map(workers, task, n_tasks, stage=None, n_threads=0):
        nonlocal last
        if min(n_threads or workers.n_threads, n_tasks) < 2:
            return parallel_map(workers, task, n_tasks, stage, n_threads)
        frame = sys._getframe(1)
        serial[(frame.f_back if frame.f_code.co_name == "ranges" else frame).f_code.co_name] += (
            time.perf_counter() - last
        )
        result = parallel_map(workers, task, n_tasks, stage, n_threads)
        last = time.perf_counter()
        return result

    Workers.map = timed_map
    call()
    Workers.map = parallel_map
    serial["the end"] = time.perf_counter() - last
    return serial


def threads(arguments, seed):
    for n_cells in arguments.cells:
        points = atlas(n_cells, seed)
        calls = [partial(ux.tl.umap, as_adata(points), n_jobs=n, out=True) for n in (1, None)]
        one, every = in_turns(calls, 2)
        print(f"{n_cells:,} cells: {one:.2f} s on one thread, {every:.2f} s on all, {one / every:.2f}x")
        serial = serial_seconds(partial(ux.tl.umap, as_adata(points)))
        longest = ", ".join(f"{share / every:.1%} before {stage}" for stage, share in serial.most_common(4))
        print(f"serial: {serial.total() / every:.1%} of the time on all threads; {longest}")


def startup(arguments, seed):
    with tempfile.TemporaryDirectory() as folder:
        path = arguments.file or Path(folder, "cells.h5ad")
        if not arguments.file:
            as_adata(simulate(2700, seed)[0]).write_h5ad(path)
        read = f"import anndata, numba; adata = anndata.read_h5ad({str(path)!r})"
        embed = f"{read}; import sc_umapx; sc_umapx.tl.umap(adata)"
        run = partial(subprocess.run, env=os.environ | {"NUMBA_CACHE_DIR": folder}, check=True)
        first = seconds(partial(run, [sys.executable, "-c", embed]))
        base, later = in_turns([partial(run, [sys.executable, "-c", code]) for code in (read, embed)], 7)
    print(f"import and read {base:.2f} s; embedding adds {first - base:.1f} s at first, then {later - base:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["growth", "threads", "startup"])
    parser.add_argument("--cells", type=int, nargs="+", default=[1_000_000])
    parser.add_argument("--file", type=Path)
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()
    {"growth": growth, "threads": threads, "startup": startup}[arguments.what](
        arguments, fresh_seed(arguments.seed)
    )
