"""densMAP against umap-learn's, and closed surfaces in their own space against the plane.

    python benchmarks/density.py densmap [FILE.h5ad ...] [--cache FOLDER]
    python benchmarks/density.py surfaces

Files are embedded from `obsm["X_pca"]`, or else `X`; without files, a simulated set is. Times run from
coordinates to layout, on all cores, after a warm-up. Scores are computed here, not by sc_umapx.
"""

import argparse
import time
import warnings
from functools import cache, partial
from pathlib import Path

import anndata
import numpy as np
from common import as_adata, fresh_seed, simulate
from sklearn.neighbors import NearestNeighbors

import sc_umapx as ux

N_NEIGHBORS, MIN_DIST = 15, 0.5
PEER_SETTINGS = {"umap-learn": {"compatibility_layout": True}, "umap-learn, Adam": {"compatibility_layout": False}}


def ours(points, seed, **arguments):
    adata = as_adata(points)
    ux.pp.neighbors(adata, N_NEIGHBORS, use="X_pca")
    ux.tl.umap(adata, min_dist=MIN_DIST, rng=seed, **arguments)
    return adata.obsm["X_umap"]


@cache
def peer(**arguments):
    """Return umap-learn's densMAP, compiled for both of its searches. A seed would limit it to one thread."""
    import umap

    warnings.filterwarnings("ignore", module="umap")
    model = partial(umap.UMAP, densmap=True, n_neighbors=N_NEIGHBORS, min_dist=MIN_DIST, **arguments)
    for approximate in (False, True):
        model(n_epochs=20, force_approximation_algorithm=approximate).fit(simulate(500, 0)[0])
    return model().fit_transform


def timed(embed, points):
    start = time.perf_counter()
    return {"positions": embed(points), "seconds": time.perf_counter() - start}


def peer_result(points, settings, path):
    if path and path.exists():
        return dict(np.load(path))
    result = timed(peer(**settings), points)
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **result)
    return result


def neighbors(points):
    return NearestNeighbors(n_neighbors=N_NEIGHBORS).fit(points).kneighbors()


def recall(true, shown):
    return (true[1][:, :, None] == shown[1][:, None]).any(axis=2).mean()


def density_correlation(true, shown):
    """Pearson's r of the log mean squared distance to the neighbors, each found in its own space."""
    radii = np.stack([(distances**2).mean(axis=1) for distances, _ in (true, shown)])
    return np.corrcoef(np.log(radii[:, (radii > 0).all(axis=0)]))[0, 1]


def read(path):
    adata = anndata.read_h5ad(path)
    return np.asarray(adata.obsm["X_pca"] if "X_pca" in adata.obsm else adata.to_df(), np.float32)


def densmap(files, folder, seed):
    sets = {path.stem: read(path) for path in files} or {f"simulated_{seed}": simulate(5000, seed)[0]}
    print(f"{'data':18}{'cells':>7}  {'method':20}{'density r':>10}{'recall':>8}{'seconds':>9}")
    for name, points in sets.items():
        ours(points, seed, densmap=True)
        results = {
            "sc_umapx, plain": timed(partial(ours, seed=seed), points),
            "sc_umapx": timed(partial(ours, seed=seed, densmap=True), points),
        }
        for method, settings in PEER_SETTINGS.items():
            results[method] = peer_result(points, settings, folder and folder / f"{name} {method}.npz")
        true = neighbors(points)
        for method, result in results.items():
            shown = neighbors(result["positions"])
            scores = f"{density_correlation(true, shown):10.3f}{recall(true, shown):8.3f}{result['seconds']:9.2f}"
            print(f"{name:18}{len(points):7}  {method:20}{scores}", flush=True)


def circles(angles):
    """Return points on a flat torus, whose near neighbors are those of the angles."""
    return np.hstack([np.cos(angles), np.sin(angles)])


def surfaces(seed, n_cells=5000, n_repeats=5):
    rng = np.random.default_rng(seed)

    def sample(shape):
        if shape == "sphere":
            points = rng.normal(size=(n_cells, 3))
            return points / np.linalg.norm(points, axis=1, keepdims=True)
        u, v = angles = rng.uniform(0, 2 * np.pi, (2, n_cells))
        ring = 2.5 + np.cos(v)
        return circles(angles.T) if shape == "flat torus" else np.c_[ring * np.cos(u), ring * np.sin(u), np.sin(v)]

    print(f"Neighbor recall of {n_cells} points: mean (least to most) of {n_repeats} samples")
    for shape, space in {"sphere": "sphere", "flat torus": "torus", "doughnut": "torus"}.items():
        samples = [sample(shape) for _ in range(n_repeats)]
        for name in ("euclidean", space):
            layouts = [ours(points, seed, output_metric=name) for points in samples]
            scores = [
                recall(neighbors(points), neighbors(circles(layout) if name == "torus" else layout))
                for points, layout in zip(samples, layouts, strict=True)
            ]
            print(f"{shape:12}{name:11}{np.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["densmap", "surfaces"])
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--cache", type=Path, help="keep umap-learn's layouts and times here, by file name")
    parser.add_argument("--seed", type=int)
    options = parser.parse_args()
    if options.part == "densmap":
        densmap(options.files, options.cache, fresh_seed(options.seed))
    else:
        surfaces(fresh_seed(options.seed))
