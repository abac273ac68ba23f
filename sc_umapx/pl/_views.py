"""Plots that explain a joint graph: what each view shows alone, and how far the views agree."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._adata.changes import Changes
from .._adata.current import Graphs
from .._adata.graphs import find_graph
from .._adata.maps import Embedding
from .._adata.records import DEFAULT_GRAPH, GraphRecord
from .._adata.slots import Data, Name, read_column
from .._adata.sources import Use, check_readable
from .._adata.views import read_views
from .._options import layout_options
from .._runtime import Seed, resolve_seed, working
from .._spelling import public
from ..core.arrays import Array
from ..core.backend.workers import Workers
from ..core.linalg import best_rotation
from ..core.model import NeighborGraph, build_graph, embed
from ..core.views import GraphOptions, Views
from ._draw import draw
from ._figure import Axes, finish, panels
from ._style import without_legend
from ._values import color_values


@public("neighbors_key", "random_state")
def views(
    adata: Data,
    color: Name | None = None,
    *,
    basis: Name = "umap",
    use: Name | None = None,
    rng: Seed = None,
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
    use
        The joint graph; by default the one that `basis` was laid out from.
    rng, n_jobs
        As in :func:`~sc_umapx.tl.umap`.
    {ncols}
    {axes}
    """
    embedding = Embedding.read(adata, basis)
    joint, record = embedding.positions, _joint_record(adata, embedding, use)
    values = None if color is None else color_values(adata, color, **kwargs)
    forces, pictures = layout_options(a=embedding.params.get("a"), b=embedding.params.get("b")), []
    with working(n_jobs) as workers:
        for name, weight, present, graph in _graphs_alone(adata, record, workers):
            positions = np.full((adata.n_obs, 2), np.nan)
            positions[present] = _turned(
                embed(graph, forces, resolve_seed(rng), workers).positions, joint[present, :2]
            )
            pictures.append((f"{name} (weight {weight:.2f})", present, positions))
    pictures.append((f"joint ({record.options.combine})", np.ones(adata.n_obs, bool), joint))
    axes = panels(len(pictures), ncols=ncols, ax=ax)
    for (title, present, positions), panel in zip(pictures, axes, strict=True):
        options: dict[str, Any] = {"title": title} | (kwargs if panel is axes[-1] else without_legend(kwargs))
        draw(adata, positions, panel, color=values, cells=present, basis=embedding.name, **options)
    return finish(axes, show)


@public("neighbors_key")
def view_agreement(
    adata: Data,
    groupby: Name | None = None,
    *,
    basis: Name | None = "umap",
    use: Name | None = None,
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
    use
        The joint graph; by default the one that `basis` was laid out from.
    {axes}
    """
    embedding = None if basis is None else Embedding.read(adata, basis)
    record = _joint_record(adata, embedding, use)
    stored = find_graph(adata, record.keys.uns)
    column = stored and stored.checks.get("agreement_key")
    if (
        not stored
        or not column
        or stored.checks.get("graph_fingerprint") != record.checks.get("graph_fingerprint")
    ):
        raise ValueError(
            f"`uns[{record.keys.uns!r}]` records no graph of several views that the embedding shows. "
            "Run `pp.neighbors` with a list as `use`, and then `tl.umap`."
        )
    by_cell = read_column(adata, column, "use")
    groups = None if groupby is None else read_column(adata, groupby, "groupby")
    axes = panels(1 + (basis is not None) + (groups is not None), ax=ax)
    _draw_table(stored, axes[0])
    if embedding is not None:
        style: dict[str, Any] = {"title": "agreement of each cell", "vmin": 0, "vmax": 1, "cmap": "viridis"}
        draw(adata, embedding.positions, axes[1], color=by_cell, basis=embedding.name, **style | kwargs)
    if groups is not None:
        _draw_groups(by_cell, groups, axes[-1])
    return finish(axes, show)


def _joint_record(adata: Data, embedding: Embedding | None, use: Name | None) -> GraphRecord:
    named = Use.of(adata, use).graph
    key = named or (embedding.graph_key if embedding else DEFAULT_GRAPH)
    record = (embedding.made_from(adata) if embedding and not named else None) or find_graph(adata, key)
    if record is None or not (record.anchor or record.parts):
        raise ValueError(
            f"`uns[{key!r}]` records no graph of several views. Run `pp.neighbors` with a list as `use`, "
            "or name such a graph by `use`."
        )
    return record


def _graphs_alone(
    adata: Data, record: GraphRecord, workers: Workers
) -> Iterator[tuple[str, float, Array, NeighborGraph]]:
    """Give the name, weight, cells and own graph of each view, or of each graph that was coalesced."""
    if record.parts:
        parts = Graphs(adata, Changes(), workers).parts(record)
        for name, weight, graph in zip(record.parts.names, record.options.weights or (), parts, strict=True):
            present = np.diff(graph.connectivities.indptr) > 0
            yield name, weight, present, graph.take(np.flatnonzero(present).astype(np.int32))
        return
    check_readable(record)
    for named, weight, view in zip(
        record.views, record.weights or (), read_views(adata, record.views, workers), strict=True
    ):
        if view.kind != "labels":
            alone = Views(
                [view.take(np.flatnonzero(view.present))],
                GraphOptions(record.options.n_neighbors, view.calibration),
            )
            yield named.name, weight, view.present, build_graph(alone, workers)


def _turned(positions: Array, like: Array) -> Array:
    if like.shape != positions.shape or not np.isfinite(like).all():
        return positions
    centred = positions - positions.mean(axis=0)
    return centred @ best_rotation(centred, like - like.mean(axis=0))


def _draw_table(record: GraphRecord, ax: Axes) -> None:
    table = {"name": [view.name for view in record.views], "weight": record.weights, **record.evidence}
    rows, height = np.arange(len(table["name"])), 0.27
    for shift, column in enumerate(("weight", "agreement", "structure"), -1):
        values = np.asarray(table[column], float)
        bars = ax.barh(rows + shift * height, np.nan_to_num(values).clip(0), height, label=column)
        ax.bar_label(bars, ["" if np.isnan(value) else f"{value:.2f}" for value in values], padding=2)
    _name_rows([f"{name}\n(anchor)" if name == record.anchor else name for name in table["name"]], ax)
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
