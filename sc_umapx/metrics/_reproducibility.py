from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._adata.graphs import search
from .._adata.maps import Embedding
from .._adata.scorer import (
    MIN_SCORED_CELLS,
    MetricArgument,
    UseArgument,
    as_one_view,
    distances_of,
    read_scored,
    read_source,
)
from .._adata.slots import Data, Name
from .._adata.sources import check_refit
from .._matrices import as_matrix, check_finite
from .._runtime import Seed, resolve_seed, whole_number, working
from .._spelling import public
from ..core import model
from ..core.arrays import Matrix
from ..core.backend.workers import Workers
from ..core.scores.distant import Triplets, procrustes_correlation
from ..core.scores.estimate import pearson


@public("use_rep", "neighbors_key", "random_state")
def reproducibility(
    adata: Data,
    basis: Name = "umap",
    *,
    sizes: float | Sequence[float] = (0.1, 0.25, 0.5),
    n_repeats: int = 3,
    embed: Callable[[Any], Any] | None = None,
    use: UseArgument = None,
    metric: MetricArgument = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Embed random subsamples afresh, and score how well each agrees with the full embedding.

    Each subsample gets its own order of cells, search and seed, under the recorded parameters and the
    default start. Its coordinates are rows of the stored ones: a PCA is not computed again.

    Parameters
    ----------
    adata
        The cells, as AnnData or MuData. Nothing is written.
    basis
        The full embedding's key in `obsm`, with or without `"X_"`.
    sizes
        The sizes of the subsamples: numbers of cells, or shares of them up to 1.
    n_repeats
        The number of subsamples of each size.
    embed
        For another method than UMAP, a function from a subsample's coordinates to its embedding.
    {source}
    rng
        The seed of the subsamples and their layouts.
    {n_jobs}

    Returns
    -------
    A row for each subsample, with its `n_cells` and `repeat`, and three scores of which 1 is the best:

    `coordinate_correlation`
        The score of Becht et al. (2019): the absolute Pearson correlation along each axis, averaged.
        It forgives a mirrored axis, but not a rotation.
    `procrustes_correlation`
        The correlation after the best shift, rotation, reflection and scaling: the square root of 1
        minus the disparity of :func:`scipy.spatial.procrustes`.
    `distance_correlation`
        Pearson's correlation of the distances of random pairs. On the torus and the Poincaré disk,
        whose coordinates are not Euclidean, the other two are NaN.
    """
    n_repeats, draws, rows = whole_number("n_repeats", n_repeats, 1), np.random.default_rng(resolve_seed(rng)), []
    with working(n_jobs) as workers:
        full = read_scored(adata, basis, workers)
        counts = [_count(size, adata.n_obs) for size in np.ravel(sizes).tolist()]
        views, record = read_source(adata, full, use, metric, workers)
        check_refit(record)
        if embed is None:
            options = full.options("Pass the function that made it as `embed`.")
        else:
            whole = as_one_view(views, workers)
        for n_cells, repeat in ((count, repeat) for count in counts for repeat in range(n_repeats)):
            cells, seed = draws.choice(adata.n_obs, n_cells, replace=False).astype(np.int32), resolve_seed(draws)
            expected = replace(full, positions=full.positions[cells])
            if embed is None:
                layout = model.embed(search(record, views.take(cells), workers)[0], options, seed, workers)
                found = replace(expected, positions=layout.positions, geometry=layout.geometry)
            else:
                found = _embed_with(embed, whole.take(cells).values, expected, workers)
            rows.append((n_cells, repeat, *_agreement(expected, found, seed, workers)))
    scores = ["coordinate_correlation", "procrustes_correlation", "distance_correlation"]
    return pd.DataFrame(rows, columns=["n_cells", "repeat", *scores])


def _count(size: Any, n_cells: int) -> int:
    is_share = isinstance(size, int | float) and 0 < size <= 1
    count = round(size * n_cells) if is_share else whole_number("sizes", size, MIN_SCORED_CELLS)
    if not MIN_SCORED_CELLS <= count <= n_cells:
        raise ValueError(f"`sizes` asks for {count} cells, but a subsample needs {MIN_SCORED_CELLS} to {n_cells}.")
    return count


def _embed_with(embed: Callable[[Any], Any], sample: Matrix, expected: Embedding, workers: Workers) -> Embedding:
    positions = as_matrix(embed(sample), "embed(...)")
    if positions.shape != expected.positions.shape:
        raise ValueError(f"`embed` returned the shape {positions.shape}, not {expected.positions.shape}.")
    check_finite(positions, "embed(...)", workers)
    return replace(expected, positions=positions)


def _agreement(expected: Embedding, found: Embedding, seed: int, workers: Workers) -> tuple[float, float, float]:
    distances = Triplets.sample(
        distances_of(expected, workers), distances_of(found, workers), seed, workers
    ).distance_correlation()
    if not expected.geometry.is_euclidean:
        return np.nan, np.nan, float(distances)
    by_axis = np.abs(pearson(expected.positions, found.positions)).mean()
    return float(by_axis), procrustes_correlation(expected.positions, found.positions), float(distances)
