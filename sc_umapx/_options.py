"""The core's parameters, checked once and alike for AnnData and for arrays."""

from typing import Any, get_args

import numpy as np

from ._matrices import as_matrix, measured_rows
from ._runtime import check_memory, graph_bytes, real_numbers, warn, whole_number
from .core.arrays import dense
from .core.backend.workers import Workers
from .core.layout.curve import fit_curve
from .core.layout.geometry import OutputMetric
from .core.layout.given import GivenStart
from .core.layout.options import LayoutOptions
from .core.layout.start import NamedStart

# umap-learn's "recursive" start is a multilevel one too, and its "tswspectral" only another eigensolver.
STARTS: dict[str | None, NamedStart] = {name: name for name in get_args(NamedStart.__value__)}
STARTS |= {None: "multilevel", "auto": "multilevel", "recursive": "multilevel", "tswspectral": "spectral"}
# What scipy's 32-bit indices hold; such a graph takes some 70 GB to build.
MAX_EDGES = 2**31 - 1


def layout_options(
    *,
    min_dist: float = 0.5,
    spread: float = 1.0,
    a: float | None = None,
    b: float | None = None,
    n_components: int = 2,
    maxiter: int | None = None,
    densmap: bool = False,
    dens_lambda: float = 2.0,
    dens_frac: float = 0.3,
    output_metric: OutputMetric = "euclidean",
    **forces: float,
) -> LayoutOptions:
    """Return the options that the arguments of `tl.umap` mean."""
    if (a is None) != (b is None):
        raise ValueError("Give both `a` and `b`, or neither.")
    if not isinstance(densmap, bool | np.bool_):
        raise TypeError(f"`densmap` must be True or False, not {densmap!r}. Its weight is `dens_lambda`.")
    if a is None:
        a, b = fit_curve(**real_numbers(min_dist=min_dist, spread=spread))
    return LayoutOptions(
        n_components=whole_number("n_components", n_components, 1),
        maxiter=None if maxiter is None else whole_number("maxiter", maxiter, 0),
        output_metric=output_metric,
        **real_numbers(a=a, b=b, **forces),
        **(real_numbers(dens_lambda=dens_lambda, dens_frac=dens_frac) if densmap else {}),
    )


def as_start(value: Any, slot: str, n_cells: int, options: LayoutOptions, workers: Workers) -> GivenStart:
    """Return given positions to start a layout from. Rows of NaN are new cells."""
    positions, n_columns = as_matrix(value, slot), options.n_columns
    if positions.shape[0] != n_cells or positions.shape[1] < n_columns:
        raise ValueError(f"`{slot}` has shape {positions.shape}, but a start needs ({n_cells}, {n_columns}).")
    positions = dense(positions[:, :n_columns]).astype(np.float64, order="C")
    is_known = measured_rows(positions, slot, workers)
    if not is_known.any():
        raise ValueError(f"`{slot}` is NaN in every cell. Give some cells a position, or use the default start.")
    if options.output_metric != "euclidean" and not is_known.all():
        raise ValueError(f"`{slot}` has rows of NaN, and only a flat map can grow. Place them with `tl.ingest`.")
    if options.output_metric == "poincare" and (np.square(positions).sum(axis=1) >= 1).any():
        raise ValueError("`init_pos` has points outside the Poincaré disk. Scale them to norms below 1.")
    return GivenStart.free(positions)


def fitting_neighbors(n_neighbors: int, n_cells: int) -> int:
    """Return `n_neighbors` for so many cells, and refuse a graph that would not fit."""
    if n_neighbors > n_cells:
        warn(f"There are only {n_cells} cells, so `n_neighbors` is {n_cells}, not {n_neighbors}.")
    k = min(n_neighbors, n_cells) - 1
    what = f"A graph of {n_cells:,} cells with `n_neighbors={k + 1}`"
    check_memory(graph_bytes(n_cells, k), what, "Lower `n_neighbors`.")
    if k * n_cells > MAX_EDGES:
        raise ValueError(f"`n_neighbors` times the number of cells exceeds {MAX_EDGES:,}. Lower `n_neighbors`.")
    return k + 1
