"""One panel of cells, as every plot draws it."""

from typing import Any

import numpy as np
import pandas as pd

from .._adata.graphs import find_graph
from .._adata.maps import Embedding
from .._adata.slots import Name
from ..core.arrays import Array
from ._colors import Groups, Levels, coloring
from ._density import bounds, placed
from ._figure import Axes, keep_text, panels
from ._legends import add_colorbar, add_legend
from ._style import Style, without_legend
from ._values import color_values

BACKGROUND, PLAIN_COLOR = "0.88", "#1f4e79"
# By default the dots' sizes, in scanpy's unit, add up to so many times the panel's area, within these limits.
COVERAGE, MIN_SIZE, MAX_SIZE = 2.5, 0.4, 60


def draw(
    data: Any,
    positions: Array,
    ax: Axes,
    *,
    color: Name | pd.Series | None = None,
    cells: Any = None,
    background: Array | None = None,
    basis: str = "umap",
    **kwargs: Any,
) -> None:
    """Draw one panel, without copying or changing `data`.

    `positions` has a row for each cell of `data`, and `cells` (a mask or rows) picks those to draw.
    `color` is a name, or a named Series with a value for each cell. `background` holds the positions of grey
    cells under them. `basis` only labels the axes, and `kwargs` are those of `Style`.
    """
    style, basis = Style.of(kwargs), basis.removeprefix("X_")
    columns = style.columns(positions.shape[1], basis)
    if (len(columns) == 3) != hasattr(ax, "zaxis"):
        raise ValueError("`projection='3d'` and `ax` made with `projection='3d'` go together.")
    positions, rows = positions[:, columns], np.arange(len(positions))[slice(None) if cells is None else cells]
    rows = rows[placed(positions)[rows]]
    values = color if color is None or isinstance(color, pd.Series) else color_values(data, color, **kwargs)
    colors = None if values is None else coloring(data, values, style)
    if colors is not None and style.sort_order is not False and len(rows):
        rows = rows[np.argsort(-colors.depths(rows, style.sort_order))]
    size = _fitting_size(ax, len(rows)) if style.size is None else np.asarray(style.size, float)
    if background is not None:
        background = background[:, columns][placed(background)]
        own = _fitting_size(ax, len(background))
        _scatter(ax, background, own, style, {"facecolors": BACKGROUND})
        # Dots of a few cells are larger than the background's, but not so large as to suggest many cells.
        size = own ** (2 / 3) * size ** (1 / 3) if style.size is None else size
    shown, size = positions.take(rows, axis=0), size[rows] if np.ndim(size) else size
    if style.edges:
        _draw_edges(data, ax, shown, rows, style)
    if style.add_outline:
        _draw_outline(ax, shown, size, style)
    paint = {"facecolors": style.na_color} if colors is None else colors.painted(rows)
    dots = _scatter(ax, shown, size, style, paint | dict(style.properties))
    _frame(ax, basis, columns, "" if values is None else str(values.name), style)
    match colors:
        case Groups() if style.legend_loc == "on data" and len(columns) == 2:
            from ._labels import Labels

            if (colors.codes[rows] >= 0).any():
                Labels(ax, shown, colors.codes[rows], colors.names, style)
        case Groups() if style.legend_loc not in (None, "none"):
            add_legend(ax, colors, style)
        case Levels() if style.colorbar_loc is not None:
            add_colorbar(ax, dots, colors, style)
    keep_text(ax)


def side_by_side(
    adata: Any,
    pictures: list[tuple[Embedding, str]],
    values: pd.Series | None,
    ncols: int,
    ax: Any,
    kwargs: dict[str, Any],
) -> list[Axes]:
    """Draw titled embeddings with one legend, at the end of the first row."""
    axes = panels(len(pictures), ncols=ncols, ax=ax)
    for number, (panel, (embedding, title)) in enumerate(zip(axes, pictures, strict=True)):
        style: dict[str, Any] = {"title": title} | (
            kwargs if number == min(ncols, len(axes)) - 1 else without_legend(kwargs)
        )
        draw(adata, embedding.positions, panel, color=values, basis=embedding.name, **style)
        panel.set(xlabel="", ylabel="")
        panel.title.set_fontsize("medium")
    return axes


def _fitting_size(ax: Axes, n_cells: int) -> Any:
    area = ax.bbox.width * ax.bbox.height * (72 / ax.figure.dpi) ** 2
    return np.clip(COVERAGE * area / max(n_cells, 1), MIN_SIZE, MAX_SIZE)


def _scatter(ax: Axes, positions: Array, size: Any, style: Style, properties: dict[str, Any]) -> Any:
    """Add dots, which a PDF or SVG file holds as one image."""
    from matplotlib.markers import MarkerStyle
    from matplotlib.transforms import IdentityTransform

    from ._dots import Dots, SolidDots

    marker, is_solid = MarkerStyle(style.marker), positions.shape[1] == 3
    shape = [marker.get_path().transformed(marker.get_transform())]
    places = {"offsets": positions[:, :2], "offset_transform": ax.transData, "sizes": np.atleast_1d(size)}
    dots = SolidDots(shape, zs=positions[:, 2], **places) if is_solid else Dots(shape, **places)
    dots.set(transform=IdentityTransform(), rasterized=True, in_layout=False)
    dots.set(edgecolor="none" if marker.is_filled() else "face")
    dots.set(**properties)
    ax.add_collection(dots, autolim=False)
    if len(positions) and is_solid:
        ax.auto_scale_xyz(*bounds(positions).T, had_data=len(ax.collections) > 1)
    elif len(positions):
        ax.update_datalim(bounds(positions))
        ax.autoscale_view()
    return dots


def _draw_outline(ax: Axes, positions: Array, size: Any, style: Style) -> None:
    rim, gap = style.outline_width
    for scale, color in zip((1 + 2 * gap + 2 * rim, 1 + 2 * gap), style.outline_color, strict=True):
        _scatter(ax, positions, size * scale**2, style, {"facecolors": color})


def _draw_edges(data: Any, ax: Axes, positions: Array, rows: Array, style: Style) -> None:
    from scipy.sparse import triu

    if (graph := find_graph(data, key := style.neighbors_key or "neighbors")) is None:
        raise KeyError(f"`edges` needs a graph under `uns[{key!r}]`. Run `pp.neighbors`.")
    pairs = triu(graph.slot.get(data)[rows][:, rows])
    # One line, which NaN breaks after each edge.
    line = np.stack([positions[pairs.row], positions[pairs.col], positions[pairs.col] * np.nan], axis=1)
    look = {"color": style.edges_color, "linewidth": style.edges_width, "zorder": 0, "rasterized": True}
    ax.plot(*line.reshape(-1, positions.shape[1]).T, **look)


def _frame(ax: Axes, basis: str, columns: list[int], title: str, style: Style) -> None:
    name = {"umap": "UMAP", "tsne": "tSNE", "pca": "PC", "diffmap": "DC"}.get(basis, basis)
    for axis, column in zip("xyz", columns, strict=False):
        ax.set(**{f"{axis}ticks": [], f"{axis}label": f"{name}{column + 1}"})
    ax.set_title(title if style.title is None else style.title)
    if style.fontsize is not None:
        for text in (ax.title, ax.xaxis.label, ax.yaxis.label):
            text.set_fontsize(style.fontsize)
    if style.frameon is False:
        ax.set_axis_off()
