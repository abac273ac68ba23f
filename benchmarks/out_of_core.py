"""Embed a simulated atlas from a zarr store on a Dask cluster whose workers could not hold it.

python benchmarks/out_of_core.py [--cells 20000000] [--sketch 200000] [--picture atlas.png]

The store takes 200 bytes a cell in a temporary folder, and is deleted afterwards.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import anndata as ad
import numpy as np
import zarr
from common import as_adata, fresh_seed, simulate
from distributed import Client, LocalCluster
from scipy.spatial import KDTree

import sc_umapx as ux

CHUNK, N_FEATURES, RARE_SHARE, RARE_TYPE, N_NEAREST = 1 << 17, 50, 1e-4, 29, 15


def write_store(path, n_cells, seed, client):
    """Let the workers simulate the cells chunk by chunk. Return their types."""
    ad.AnnData(shape=(n_cells, 0)).write_zarr(path)
    store = zarr.open_group(path, mode="a", use_consolidated=False)
    values = store["obsm"].create_array(
        "X_pca", shape=(n_cells, N_FEATURES), chunks=(CHUNK, N_FEATURES), dtype="f4", compressors=None
    )
    values.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
    zarr.consolidate_metadata(path)

    def write_chunk(start):
        points, types = simulate(min(CHUNK, n_cells - start), seed, draw=start, rare_share=RARE_SHARE)
        values[start : start + CHUNK] = points
        return types.astype(np.int8)

    return np.concatenate(client.gather(client.map(write_chunk, range(0, n_cells, CHUNK))))


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def report_rare(positions, is_rare, in_sketch):
    print(
        f"rare type: {is_rare.sum():,} cells, {(is_rare & in_sketch).sum():,} in the sketch "
        f"(a uniform one would hold {is_rare.sum() * in_sketch.mean():.0f})"
    )
    for name, among in (("sketch", in_sketch), ("all", slice(None))):
        tree = KDTree(positions[among], balanced_tree=False, compact_nodes=False)
        nearest = tree.query(positions[is_rare], range(2, N_NEAREST + 2))[1]
        share = is_rare[among][nearest].mean()
        print(f"  rare share of their {N_NEAREST} nearest in the map, of {name} cells: {share:.2f}")


def draw(path, positions, types):
    import matplotlib.pyplot as plt

    shown = slice(None, None, max(1, len(types) // 300_000))
    _, ax = plt.subplots(figsize=(8, 8), layout="constrained")
    ax.scatter(*positions[shown].T, c=types[shown] % 20, cmap="tab20", s=0.5, linewidths=0)
    ax.scatter(*positions[types == RARE_TYPE].T, c="black", s=2, linewidths=0, label="1 in 10,000")
    ax.legend(loc="upper right")
    plt.savefig(path, dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cells", type=int, default=20_000_000)
    parser.add_argument("--sketch", type=int, default=200_000)
    parser.add_argument("--picture", type=Path)
    parser.add_argument("--seed", type=int)
    options = parser.parse_args()
    seed = fresh_seed(options.seed)
    ux.tl.umap(as_adata(simulate(30_000, seed)[0]), sketch=12_000)  # compiles
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, memory_limit="2GB", host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
        tempfile.TemporaryDirectory() as folder,
    ):
        types = write_store(path := Path(folder) / "atlas.zarr", options.cells, seed, client)
        started, began = client.run(lambda: None).keys(), time.perf_counter()
        atlas = ad.experimental.read_lazy(path)
        opened = time.perf_counter()
        ux.tl.umap(atlas, sketch=options.sketch)
        took = time.perf_counter() - opened
        print(f"{options.cells:,} cells: opened in {opened - began:.0f} s, embedded in {took:.0f} s")
        peaks = client.run(peak_gigabytes)
        print(
            f"peak memory: workers {' and '.join(f'{peak:.2f}' for peak in peaks.values())} GB, client "
            f"{peak_gigabytes():.1f} GB; workers restarted: {len(peaks.keys() - started)}",
            flush=True,
        )
        positions, in_sketch = atlas.obsm["X_umap"], np.asarray(atlas.obs["umap_sketch"])
    report_rare(positions, types == RARE_TYPE, in_sketch)
    if options.picture:
        draw(options.picture, positions, types)
