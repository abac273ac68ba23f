"""The figure around the cells: panels, room for legends, letters, axis arrows, and showing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._runtime import whole_number

type Axes = Any  # matplotlib's, which must not be imported with the package

OWN_FIGURE = "sc_umapx"
# The length of the axis arrows, in font sizes.
ARROW_LENGTH = 4.0
# In inches: the space around a panel and its text, and the least side of a panel.
GAP, MIN_SIDE = 0.04, 0.3


def panels(
    n_panels: int,
    *,
    ncols: int = 4,
    ax: Axes | Sequence[Axes] = None,
    size: tuple[float, float] | None = None,
    **subplot_kw: Any,
) -> list[Axes]:
    """Return the user's axes, or those of a new figure whose panels each have scanpy's size.

    With `size`, a first guess at a panel's, the figure is left for `fit_figure` to arrange.
    """
    import matplotlib.pyplot as plt

    if ax is not None:
        axes = list(np.ravel(np.asarray(ax, dtype=object)))
        if len(axes) != n_panels:
            raise ValueError(
                f"This plot has {n_panels} panels, but `ax` holds {len(axes)}. Pass as many, or none."
            )
        return axes
    ncols = min(whole_number("ncols", ncols, 1), n_panels)
    nrows, (width, height) = -(-n_panels // ncols), size or plt.rcParams["figure.figsize"]
    figure = plt.figure(figsize=(ncols * width, nrows * height), layout="none" if size else "constrained")
    figure.set_gid(OWN_FIGURE)
    return [figure.add_subplot(nrows, ncols, panel + 1, **subplot_kw) for panel in range(n_panels)]


def finish(axes: Sequence[Axes], show: bool | None) -> Axes | list[Axes] | None:
    """Show the figure and return None, or return the axes (one, or a list), by scanpy's rule.

    Titles, labels and legends are marked as plain text first, so that a `$` in them stays one.
    """
    import matplotlib.pyplot as plt

    for ax in axes:
        keep_text(ax)
    if axes[0].figure.get_gid() == OWN_FIGURE:
        _make_room_for_legends(axes[0].figure)
    if show is None:
        import scanpy as sc

        show = sc.settings.autoshow
    if show:
        plt.show()
        return None
    return axes[0] if len(axes) == 1 else list(axes)


def _make_room_for_legends(figure: Any) -> None:
    """Widen a figure, once, by the legends beside its panels, which would otherwise squeeze those."""
    overhangs: dict[float, float] = {}
    for ax in figure.axes:
        if legend := ax.get_legend():
            overhang = legend.get_window_extent().x1 - ax.bbox.x1
            overhangs[ax.bbox.x1] = max(overhang, overhangs.get(ax.bbox.x1, 0))
    figure.set_figwidth(figure.get_figwidth() + sum(overhangs.values()) / figure.dpi)
    figure.set_gid(None)


def fit_figure(axes: Sequence[Axes], ncols: int, side: float, shape: float, width: float | None) -> None:
    """Size a new figure to hold its panels and their text.

    A panel is `side` inches wide, unless the figure must be `width`, and `shape` times as high.
    """
    figure, nrows = axes[0].figure, -(-len(axes) // ncols)
    figure.set_gid(None)
    # How far titles and legends reach beyond each panel: left and below, then right and above.
    reach = np.zeros((nrows * ncols, 2, 2))
    for _ in range(2):  # what overhangs a panel depends a little on the panel's size
        for number, ax in enumerate(axes):
            box = ax.get_tightbbox(for_layout_only=True)
            reach[number] = np.array([ax.bbox.min - box.min, box.max - ax.bbox.max]).clip(0) / figure.dpi
        grid = reach.reshape(nrows, ncols, 2, 2) + GAP
        (left, right), (below, above) = grid[..., 0].max(axis=0).T, grid[..., 1].max(axis=1).T
        side = side if width is None else (width - (left + right).sum()) / ncols
        if side < MIN_SIDE:
            raise ValueError(
                f"`width={width}` leaves the panels no room. Raise it, or lower `ncols` or `fontsize`."
            )
        ends, bottoms = np.cumsum(left + side + right), np.cumsum(above + side * shape + below)
        figure.set_size_inches(size := (ends[-1], bottoms[-1]))
        for number, ax in enumerate(axes):
            row, column = divmod(number, ncols)
            corner = ends[column] - right[column] - side, size[1] - bottoms[row] + below[row]
            ax.set_position(np.divide([corner, (side, side * shape)], size).ravel())
            ax.set_in_layout(True)  # which setting the position turns off, and saving a tight box needs


def keep_text(ax: Axes) -> None:
    """Make matplotlib print the labels of `ax` as they are."""
    legend = ax.get_legend()
    texts = [ax.title, ax.xaxis.label, ax.yaxis.label, *ax.texts]
    texts += [*legend.get_texts(), legend.get_title()] if legend else []
    texts += [ax.zaxis.label] if hasattr(ax, "zaxis") else []
    for text in texts:
        text.set_parse_math(False)


def add_letter(ax: Axes, letter: str, fontsize: float) -> None:
    """Put a panel's letter at its top left corner."""
    ax.set_title(letter, loc="left", fontsize=fontsize, fontweight="bold", pad=3, parse_math=False)


def name_row(ax: Axes, name: str, fontsize: float) -> None:
    """Write the name of a row of panels along the left side of its first."""
    place = {"xycoords": "axes fraction", "xytext": (-1.2 * fontsize, 0), "textcoords": "offset points"}
    ax.annotate(name, (0, 0.5), ha="right", va="center", rotation=90, fontsize=fontsize, **place)


def add_axis_arrows(ax: Axes, fontsize: float) -> None:
    """Name the axes by two short arrows at the bottom left corner, in place of a frame."""
    length, corner = ARROW_LENGTH * fontsize, {"xy": (0, 0), "xycoords": "axes fraction"}
    arrow = {"arrowstyle": "<|-", "color": "black", "linewidth": 0.6, "shrinkA": 0, "shrinkB": 0}
    place = corner | {"textcoords": "offset points", "fontsize": fontsize}
    for tip in ((length, 0), (0, length)):
        ax.annotate("", xytext=tip, arrowprops=arrow, **place)
    ax.annotate(ax.get_xlabel(), xytext=(0, -2.5), ha="left", va="top", **place)
    ax.annotate(ax.get_ylabel(), xytext=(-1.5, 0), ha="right", va="bottom", rotation=90, **place)
