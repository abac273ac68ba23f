"""Plots that explain a joint graph: what each view shows alone, and how far the views agree."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._graph.current import read_parts
from .._graph.joint import JointRecipe, is_joint, read_sources
from .._runtime import Seed, working
from .._slots.changes import Changes, own_record
from .._slots.embeddings import EmbeddingKeys
from .._slots.graphs import DEFAULT_KEY, StoredGraph, find_graph
from .._slots.names import basis_key, read_basis, read_column
from ..core.arrays import Array
from ..core.backend.workers import Workers
from ..core.linalg import best_rotation
from ..pp import neighbors
from ..tl import umap
from ._common import Axes, color_values, draw, finish, panels


def views(
    adata: AnnData,
    color: str | None = None,
    *,
    basis: str = "umap",
    neighbors_key: str | None = None,
    random_state: Seed = 0,
    n_jobs: int | None = None,
    ncols: int = 4,
    ax: Sequence[Axes] | None = None,
    show: bool | None = None,
    **kwargs: Any,
) -> list[Axes] | None:
    """Draw a UMAP of each view alone, and then the joint one.

    Each view's UMAP is computed on the cells that have it, and turned to match the joint one.
    Views of labels get no panel. Nothing is stored.

    Parameters
    ----------
    adata
        The cells, with an embedding of a graph from :func:`~sc_umapx.pp.neighbors` with several views, or
        from :func:`~sc_umapx.pp.coalesce`.
    color
        A column of `obs`, or a variable.
    basis
        The joint embedding.
    neighbors_key
        The joint graph; by default the one that `basis` was laid out from.
    random_state, n_jobs
        As in :func:`~sc_umapx.tl.umap`.
    ncols
        The number of panels in a row.
    ax
        The axes to draw in: one for each view, and one for the joint embedding.
    show
        Show the figure, or return its axes.
    **kwargs
        Passed to :func:`scanpy.pl.embedding`.

    Returns
    -------
    The axes, unless the figure is shown.
    """
    joint, record = read_basis(adata, basis), _embedding_record(adata, basis)
    stored = _joint_graph(adata, neighbors_key, record, coalesced=True)
    values = None if color is None else color_values(adata, color, **kwargs)
    curve: dict[str, Any] = {
        name: float(record["params"][name]) for name in "ab" if name in record.get("params", {})
    }
    pictures = []
    with working(n_jobs) as workers:
        for title, present, alone in (_views if is_joint(stored) else _graphs)(adata, stored, workers):
            umap(alone, random_state=random_state, n_jobs=n_jobs, **curve)
            positions = np.full((adata.n_obs, 2), np.nan)
            positions[present] = _turned(alone.obsm["X_umap"], joint[present, :2])
            pictures.append((title, present, positions))
    pictures.append((f"joint ({(stored.own or {})['combine']})", np.ones(adata.n_obs, bool), joint))
    axes = panels(len(pictures), ncols=ncols, ax=ax)
    for (title, present, positions), panel in zip(pictures, axes, strict=True):
        # One legend in the margin serves all panels.
        is_repeated = panel is not axes[-1] and kwargs.get("legend_loc", "right margin") == "right margin"
        options = {"title": title} | kwargs | ({"legend_loc": "none"} if is_repeated else {})
        draw(adata, positions, panel, color=values, cells=present, basis=basis, **options)
    return finish(axes, show)


def view_agreement(
    adata: AnnData,
    groupby: str | None = None,
    *,
    basis: str | None = "umap",
    neighbors_key: str | None = None,
    ax: Sequence[Axes] | None = None,
    show: bool | None = None,
    **kwargs: Any,
) -> Axes | list[Axes] | None:
    """Draw each view's weight, agreement and structure, and each cell's agreement between views.

    Cells with a low agreement are doublets, cells whose second measurement failed, or states that only
    one view tells apart.

    Parameters
    ----------
    adata
        The cells, after :func:`~sc_umapx.pp.neighbors` with several views.
    groupby
        A column of `obs`. It adds a panel of the cells' agreement in each group.
    basis
        The embedding to draw the cells in, or None to leave that panel out.
    neighbors_key
        The joint graph; by default the one that `basis` was laid out from.
    ax
        The axes to draw in, one for each panel.
    show
        Show the figure, or return its axes.
    **kwargs
        Passed to :func:`scanpy.pl.embedding`.

    Returns
    -------
    The axes, unless the figure is shown.
    """
    record = {} if basis is None else _embedding_record(adata, basis)
    own = _joint_graph(adata, neighbors_key, record, coalesced=False).own or {}
    if own["agreement_key"] not in adata.obs:
        raise KeyError(f"`obs[{own['agreement_key']!r}]` is missing. Run `pp.neighbors` again.")
    by_cell = adata.obs[own["agreement_key"]]
    groups = None if groupby is None else read_column(adata, groupby, "groupby")
    axes = panels(1 + (basis is not None) + (groups is not None), ax=ax)
    _draw_table(own["views"], own["anchor"], axes[0])
    if basis is not None:
        style = {"title": "agreement of each cell", "vmin": 0, "vmax": 1, "cmap": "viridis", "sort_order": False}
        draw(adata, read_basis(adata, basis), axes[1], color=by_cell, basis=basis, **style | kwargs)
    if groups is not None:
        _draw_groups(by_cell, groups, axes[-1])
    return finish(axes, show)


def _embedding_record(adata: AnnData, basis: str) -> dict[str, Any]:
    record: dict[str, Any] = adata.uns.get(EmbeddingKeys.of(adata, basis_key(adata, basis)).uns, {})
    return record


def _joint_graph(adata: AnnData, key: str | None, embedding: dict[str, Any], *, coalesced: bool) -> StoredGraph:
    key = key or (own_record(embedding, "uns") or {}).get("neighbors_key", DEFAULT_KEY)
    stored = find_graph(adata, key)
    if stored is None or not (is_joint(stored) or (coalesced and "graphs" in (stored.own or {}))):
        raise ValueError(
            f"`uns[{key!r}]` records no graph of several views. Run `pp.neighbors` with a list as `use_rep`, "
            "or name such a graph by `neighbors_key`."
        )
    return stored


def _views(adata: AnnData, stored: StoredGraph, workers: Workers) -> Iterator[tuple[str, Array, AnnData]]:
    """Give each view's title, its cells, and a stand-in with its graph."""
    recipe, weights = JointRecipe.recorded(stored), (stored.own or {})["views"]["weight"]
    recipe.check_readable(adata, stored)
    sources = read_sources(adata, recipe, Changes(), workers)
    for source, view, weight in zip(sources, recipe.views, weights, strict=True):
        if source.kind != "labels":
            values = source.subset(np.flatnonzero(source.present)).values
            alone = AnnData(shape=(values.shape[0], 0), obsm={"view": values})
            how: dict[str, Any] = {
                "use_rep": "view",
                "metric": view.metric.function,
                "metric_kwds": view.metric.options,
            }
            how = {"distances": values} if source.kind == "distances" else how
            size = min(recipe.whole.n_neighbors, alone.n_obs)
            neighbors(alone, size, n_jobs=workers.n_threads, **how, **asdict(view.calibration))
            yield f"{source.name} (weight {weight:.2f})", source.present, alone


def _graphs(adata: AnnData, stored: StoredGraph, workers: Workers) -> Iterator[tuple[str, Array, AnnData]]:
    """Give the same for the graphs that were coalesced."""
    table = (stored.own or {})["graphs"]
    for part, weight in zip(read_parts(adata, table["name"], Changes(), workers), table["weight"], strict=True):
        present = np.diff(part.graph.indptr) > 0
        alone = AnnData(
            shape=(present.sum(), 0), obsp={"connectivities": part.graph.to_csr()[present][:, present]}
        )
        if part.coordinates is not None:
            alone.obsm["view"] = part.coordinates(np.flatnonzero(present).astype(np.int32))
            alone.uns[DEFAULT_KEY] = {"params": {"use_rep": "view", "metric": "euclidean"}}
        yield f"{part.name} (weight {weight:.2f})", present, alone


def _turned(positions: Array, like: Array) -> Array:
    if like.shape != positions.shape or not np.isfinite(like).all():
        return positions
    centred = positions - positions.mean(axis=0)
    return centred @ best_rotation(centred, like - like.mean(axis=0))


def _draw_table(table: dict[str, Any], anchor: str, ax: Axes) -> None:
    rows, height = np.arange(len(table["name"])), 0.27
    for shift, column in enumerate(("weight", "agreement", "structure"), -1):
        values = np.asarray(table[column], float)
        bars = ax.barh(rows + shift * height, np.nan_to_num(values).clip(0), height, label=column)
        ax.bar_label(bars, ["" if np.isnan(value) else f"{value:.2f}" for value in values], padding=2)
    _name_rows([f"{name}\n(anchor)" if name == anchor else name for name in table["name"]], ax)
    ax.set(title="views", xlim=(0, 1.15 * max(1, *table["weight"])))
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=3, frameon=False, columnspacing=1)


def _draw_groups(by_cell: pd.Series, groups: pd.Series, ax: Axes) -> None:
    known = pd.DataFrame({"value": by_cell.to_numpy(), "group": groups.array}).dropna()
    parts = sorted(known.groupby("group", observed=True)["value"], key=lambda part: -part[1].median())
    for row, (_, values) in enumerate(parts):
        low, first, middle, third, high = values.quantile([0.05, 0.25, 0.5, 0.75, 0.95])
        ax.hlines([row, row], [low, first], [high, third], linewidth=[1, 5], color="C1")
        ax.plot(middle, row, "k|")
    _name_rows([name for name, _ in parts], ax)
    ax.set(title=f"agreement by {groups.name}", xlabel="median, quartiles, 5% and 95%")


def _name_rows(names: list[Any], ax: Axes) -> None:
    ax.set_yticks(range(len(names)), [str(name) for name in names], parse_math=False)
    ax.invert_yaxis()
    ax.grid(False)
