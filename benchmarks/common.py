"""Simulated inputs and timing for the benchmarks. Each run draws a fresh seed, and prints it."""

import secrets
import time

import numpy as np
from anndata import AnnData


def fresh_seed(seed=None):
    seed = secrets.randbelow(10**6) if seed is None else seed
    print(f"seed {seed}", flush=True)
    return seed


def simulate(n_cells, seed, n_features=50, *, draw=0, rare_share=0.0):
    """Return float32 coordinates like a PCA of an atlas, and each cell's type.

    Types branch off each other, differ in size, and vary along a few programmes under noise of
    uneven depth. `seed` fixes the types and `draw` the cells, so an atlas can be made in blocks.
    With `rare_share`, the last type has that share of the cells.
    """
    n_types, n_programmes = 30, 8
    model, rng = np.random.default_rng(seed), np.random.default_rng([seed, draw])
    importance = np.arange(1, n_features + 1) ** -0.7
    centres = np.zeros((n_types, n_features))
    for child in range(1, n_types):
        jump = 5.0 if child < 6 else 2.0
        centres[child] = centres[model.integers(child)] + jump * importance * model.normal(size=n_features)
    programmes = 0.6 * np.sqrt(importance) * model.normal(size=(n_types, n_programmes, n_features))
    programmes /= np.arange(1, n_programmes + 1)[:, None] ** 0.7
    shares = model.dirichlet(np.ones(n_types))
    if rare_share:
        shares = np.append(shares[:-1] / shares[:-1].sum() * (1 - rare_share), rare_share)

    types = rng.choice(n_types, n_cells, p=shares)
    points = rng.standard_normal((n_cells, n_features), np.float32)
    points *= rng.uniform(0.45, 0.7, (n_cells, 1)).astype(np.float32)
    for cell_type in range(n_types):
        cells = np.flatnonzero(types == cell_type)
        points[cells] += centres[cell_type] + rng.normal(size=(len(cells), n_programmes)) @ programmes[cell_type]
    return points, types


def as_adata(points, **obsm):
    return AnnData(shape=(points.shape[0], 0), obsm={"X_pca": points, **obsm})


def seconds(call, repeats=1):
    """Return the shortest wall time of `call()`."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def in_turns(calls, repeats):
    """Return each call's shortest time. Taking turns lets a drift in the machine's speed hit all alike."""
    return np.min([[seconds(call) for call in calls] for _ in range(repeats)], axis=0)
