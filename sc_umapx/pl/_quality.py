"""Plots of how far an embedding can be trusted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._adata.maps import Embedding, is_replaced
from .._adata.scorer import (
    MetricArgument,
    Scorer,
    UseArgument,
    as_one_view,
    distances_in,
    distances_of,
    read_compared,
    read_scored,
    read_source,
    space_of,
)
from .._adata.slots import Data, Name
from .._runtime import Seed, resolve_seed, whole_number, working
from .._spelling import public
from ..core.backend.workers import Workers
from ..core.scores.distant import Triplets
from ._draw import draw, side_by_side
from ._figure import Axes, finish, panels
from ._values import color_values, names_of

N_SHEPARD_BINS, N_MEDIAN_BINS = 70, 25
# Most cells score near 1, so the colours span the best 99% by default, and at least this range.
LOWEST_SHARE, MIN_RANGE = 0.01, 0.1


@public("use_rep", "neighbors_key", "random_state")
def compare(
    adata: Data,
    bases: Name | Sequence[Name],
    *,
    color: Name | None = None,
    scores: str | Sequence[str] = ("trustworthiness", "neighbor_recall", "distance_correlation"),
    baseline: bool = True,
    n_neighbors: int = 15,
    use: UseArgument = None,
    metric: MetricArgument = None,
    n_samples: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    ncols: int = 4,
    ax: Sequence[Axes] | None = None,
    show: bool | None = None,
    **kwargs: Any,
) -> Axes | list[Axes] | None:
    """Draw embeddings side by side, each with its scores.

    Parameters
    ----------
    adata
        The cells, as AnnData or MuData.
    bases
        Keys of `obsm`. The first two columns of each are drawn, and all are scored.
    color
        A column of `obs`, or a variable.
    scores
        The scores to print: any columns of :func:`sc_umapx.metrics.compare` that need no labels.
    baseline, n_neighbors, use, metric, n_samples, rng, n_jobs
        As in :func:`sc_umapx.metrics.compare`.
    {ncols}
    {axes}
    """
    names = [scores] if isinstance(scores, str) else list(scores)
    values, captions = None if color is None else color_values(adata, color, **kwargs), []
    with working(n_jobs) as workers:
        embeddings, view = read_compared(adata, bases, use, metric, workers, baseline=baseline)
        scorer = Scorer.of(view, n_neighbors, n_samples, resolve_seed(rng), workers)
        for embedding in embeddings.values():
            found = scorer.scores(embedding)
            if unknown := [name for name in names if name not in found]:
                raise ValueError(f"`scores` must be among {list(found)}, not {unknown}.")
            captions.append("\n".join(f"{name.replace('_', ' ')} {found[name]:.3f}" for name in names))
    axes = side_by_side(adata, [(each, name) for name, each in embeddings.items()], values, ncols, ax, kwargs)
    for panel, caption in zip(axes, captions, strict=True):
        # Not an axis label, which `frameon=False` would hide.
        panel.text(1, -0.02, caption, transform=panel.transAxes, ha="right", va="top", fontsize="small")
    if ax is None:
        axes[0].figure.supxlabel(f"scored against {space_of(view)}", fontsize="small", parse_math=False)
    return finish(axes, show)


@public("use_rep", "neighbors_key", "random_state")
def shepard(
    adata: Data,
    basis: Name = "umap",
    *,
    n_pairs: int = 100_000,
    use: UseArgument = None,
    metric: MetricArgument = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    cmap: Any = None,
    ax: Axes = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw the distances of random pairs of cells in the embedding against those in the data.

    A rising, narrow band means that distances can be read off the picture. The line is the median.

    Parameters
    ----------
    adata
        The cells, as AnnData or MuData.
    basis
        The embedding's key in `obsm`, with or without `"X_"`.
    n_pairs
        The number of pairs.
    use, metric, rng, n_jobs
        As in :func:`sc_umapx.metrics.quality`.
    cmap
        The colour map of the counts.
    ax
        The axes to draw into.
    show
        Show the figure, or return the axes.

    Returns
    -------
    None if shown, else the axes.
    """
    n_pairs, seed = whole_number("n_pairs", n_pairs, N_MEDIAN_BINS), resolve_seed(rng)
    with working(n_jobs) as workers:
        embedding = read_scored(adata, basis, workers)
        view = as_one_view(read_source(adata, embedding, use, metric, workers)[0], workers)
        sample = Triplets.sample(
            distances_in(view, workers), distances_of(embedding, workers), seed, workers, n_pairs
        )
    true, shown = sample.true[0].astype(np.float64), sample.shown[0].astype(np.float64)
    (ax,) = panels(1, ax=ax)
    counts = ax.hexbin(true, shown, gridsize=N_SHEPARD_BINS, bins="log", mincnt=1, linewidths=0, cmap=cmap)
    ax.figure.colorbar(counts, ax=ax, label="pairs", pad=0.01, fraction=0.08, aspect=30)
    bins = np.array_split(np.argsort(true), N_MEDIAN_BINS)
    ax.plot(*([np.median(side[part]) for part in bins] for side in (true, shown)), color="tab:red")
    ax.grid(visible=False)
    ax.title.set_fontsize("medium")
    ax.set(
        xlabel="distance in the data",
        ylabel=f"distance in {basis if isinstance(basis, str) else embedding.key}",
        title=f"Pearson {sample.distance_correlation():.2f}, Spearman {sample.rank_correlation():.2f}",
    )
    return finish([ax], show)


def reliability(
    adata: Data,
    basis: Name = "umap",
    *,
    color: Name | Sequence[Name] = (),
    key: str | None = None,
    ncols: int = 4,
    ax: Axes | Sequence[Axes] = None,
    show: bool | None = None,
    **kwargs: Any,
) -> Axes | list[Axes] | None:
    """Draw the scores of :func:`sc_umapx.tl.reliability` on the embedding, with the worst cells on top.

    Parameters
    ----------
    adata
        The cells, as AnnData or MuData.
    basis
        The embedding's key in `obsm`, with or without `"X_"`.
    color
        Columns of `obs` or variables for further panels, after reliability and, if it is there, stability.
    key
        The `key_added` that the scores were stored under.
    ncols
        The number of panels in a row.
    ax
        Axes to draw into, one for each panel.
    show
        Show the figure, or return the axes.
    **kwargs
        The look of the cells; see :doc:`/plotting`. `vmin` and `vmax` are those of the scores; by default the
        colours span all but the worst 1% of the cells.

    Returns
    -------
    None if shown, else the axes.
    """
    embedding = Embedding.read(adata, basis)
    positions, prefix = embedding.positions, key or embedding.name
    if f"{prefix}_reliability" not in adata.obs:
        raise KeyError(f"`obs['{prefix}_reliability']` is missing. Run `tl.reliability(adata, {basis!r})` first.")
    if is_replaced(adata, embedding, Workers()):
        raise ValueError(f"`obsm[{embedding.key!r}]` has changed since it was scored. Run `tl.reliability` again.")
    scores = [adata.obs[name] for name in (f"{prefix}_reliability", f"{prefix}_stability") if name in adata.obs]
    others = [color_values(adata, name, **kwargs) for name in names_of(color)]
    limits = {name: kwargs.pop(name) for name in ("vmin", "vmax") if name in kwargs}
    axes = panels(len(scores) + len(others), ncols=ncols, ax=ax)
    for panel, values in zip(axes, scores, strict=False):
        style = {"vmin": min(1 - MIN_RANGE, values.quantile(LOWEST_SHARE)), "vmax": 1, "sort_order": False}
        best_first = np.argsort(-values.fillna(np.inf).to_numpy())
        draw(
            adata,
            positions,
            panel,
            color=values,
            cells=best_first,
            basis=embedding.name,
            **style | limits | kwargs,
        )
    for panel, values in zip(axes[len(scores) :], others, strict=True):
        draw(adata, positions, panel, color=values, basis=embedding.name, **kwargs)
    return finish(axes, show)
