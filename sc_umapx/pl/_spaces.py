"""Layouts on the sphere, on the torus and in the Poincaré disk."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from .._adata.maps import Embedding, basis_key
from .._adata.slots import Name
from .._spelling import public
from ..core.arrays import Array
from ..core.layout.geometry import TURN
from ._draw import draw
from ._figure import Axes, finish, panels
from ._values import color_values, names_of

Color = str | Sequence[str] | None
Projection = Literal["2d", "3d"]

GRID_STYLE = {"color": "0.85", "linewidth": 0.6, "zorder": -1}
RIM_STYLE = {"color": "0.3", "linewidth": 0.8, "zorder": -1}
# Points per curve of a grid.
N_POINTS = 181
# The doughnut's radius, in radii of its tube.
DOUGHNUT = 2.5
# Cells on a circle are scattered over a band so wide, or they would hide each other.
BAND, GOLDEN_RATIO = 0.25, (1 + 5**0.5) / 2
# matplotlib leaves room for the corners of a box, which round shapes do not have.
ZOOM = 1.4


@public()
def sphere(
    adata: Any,
    basis: Name = "umap",
    *,
    color: Color = None,
    longitude: float = 0.0,
    projection: Projection = "2d",
    ncols: int = 4,
    ax: Axes = None,
    show: bool | None = None,
    **kwargs: Any,
) -> Axes:
    """Draw a layout made with `output_metric="sphere"`, as a map of the world that keeps areas (Hammer's).

    The left and right rims are the same meridian.

    Parameters
    ----------
    adata
        The cells.
    basis
        The key of the layout in `obsm`, with or without `X_`.
    color
        Columns of `obs` or variables; a panel for each.
    longitude
        The meridian in the middle of the map, in degrees. Change it to bring a cluster off the rim.
    projection
        `"3d"` draws the globe itself.
    {ncols}
    {axes}
    """
    points = _read(adata, basis, "sphere", (3,))
    around = (np.arctan2(points[:, 1], points[:, 0]) - np.radians(longitude) + np.pi) % TURN - np.pi
    up = np.arcsin(np.clip(points[:, 2], -1, 1))
    chart = _globe if _is_solid(projection) else _hammer
    grid = _grid(chart, np.linspace(-np.pi, np.pi, 13), np.linspace(-np.pi / 2, np.pi / 2, 7))
    rim = [] if chart is _globe else [grid[0], grid[12]]
    return _plot(adata, basis, chart(around, up), grid, rim, color, ncols, ax, show, kwargs)


def torus(
    adata: Any,
    basis: Name = "umap",
    *,
    color: Color = None,
    shift: tuple[float, float] = (0.0, 0.0),
    projection: Projection = "2d",
    ncols: int = 4,
    ax: Axes = None,
    show: bool | None = None,
    **kwargs: Any,
) -> Axes:
    """Draw a layout made with `output_metric="torus"`, as a square whose opposite sides are joined.

    The grid marks quarter turns. A layout with one component is drawn as a ring, across which the
    cells are scattered to be seen.

    Parameters
    ----------
    adata, basis, color, ncols, ax, show, **kwargs
        As in :func:`~sc_umapx.pl.sphere`.
    shift
        Degrees to add to the two angles. Change them to bring a cluster off the sides.
    projection
        `"3d"` rolls the square into a doughnut.

    Returns
    -------
    None, or the axes if the figure is not shown.
    """
    angles, is_solid = _read(adata, basis, "torus", (1, 2)), _is_solid(projection)
    if np.shape(shift) != (2,):
        raise ValueError(f"`shift` must be two angles in degrees, not {shift!r}.")
    angles, quarters = (angles + np.radians(shift)[: angles.shape[1]]) % TURN, np.linspace(0, TURN, 5)
    rim: list[Array] = []
    if angles.shape[1] == 1:
        radii = 1 - BAND * (np.arange(len(angles)) * GOLDEN_RATIO % 1)
        positions, grid = _polar(angles[:, 0], radii), _grid(_polar, quarters, np.array([1 - BAND, 1]))
    elif is_solid:
        twelfths = np.linspace(0, TURN, 13)
        positions, grid = _doughnut(*angles.T), _grid(_doughnut, twelfths, twelfths[::2])
    else:
        positions, grid, rim = angles, _grid(_square, quarters, quarters), _grid(_square, *[quarters[::4]] * 2)
    return _plot(adata, basis, positions, grid, rim, color, ncols, ax, show, kwargs)


def poincare(
    adata: Any,
    basis: Name = "umap",
    *,
    color: Color = None,
    ncols: int = 4,
    ax: Axes = None,
    show: bool | None = None,
    **kwargs: Any,
) -> Axes:
    """Draw a layout made with `output_metric="poincare"` inside the rim of its disk.

    The rings are equally far apart in the disk's own distance, which shows how much it shrinks what
    lies near the rim.

    Parameters
    ----------
    adata, basis, color, ncols, ax, show, **kwargs
        As in :func:`~sc_umapx.pl.sphere`.

    Returns
    -------
    None, or the axes if the figure is not shown.
    """
    points, around = _read(adata, basis, "poincare", (2,)), np.linspace(0, TURN, N_POINTS)
    rings = [_polar(around, np.tanh(distance / 2)) for distance in range(1, 5)]
    return _plot(adata, basis, points, rings, [_polar(around, 1)], color, ncols, ax, show, kwargs)


def _read(adata: Any, basis: Name, space: str, widths: tuple[int, ...]) -> Array:
    key = (embedding := Embedding.read(adata, basis)).key
    if (found := embedding.geometry.name) != space:
        other = "pl.umap" if found == "euclidean" else f"pl.{found}"
        raise ValueError(
            f"`obsm[{key!r}]` was not laid out with `output_metric={space!r}`. "
            f"Draw it with `{other}`, or run `tl.umap(adata, output_metric={space!r})`."
        )
    points = embedding.positions.astype(np.float64)
    if points.shape[1] not in widths:
        raise ValueError(
            f"`obsm[{key!r}]` has {points.shape[1]} columns, which `pl.{space}` cannot draw. "
            "Run `tl.umap` with `n_components=2`."
        )
    return points


def _is_solid(projection: str) -> bool:
    if projection not in {"2d", "3d"}:
        raise ValueError(f"`projection` must be '2d' or '3d', not {projection!r}.")
    return projection == "3d"


def _plot(
    adata: Any,
    basis: Name,
    positions: Array,
    grid: list[Array],
    rim: list[Array],
    color: Color,
    ncols: int,
    ax: Axes,
    show: bool | None,
    kwargs: dict[str, Any],
) -> Axes:
    """Draw the cells over the curves that outline their space, which stand in for the frame."""
    colors = [color_values(adata, name, **kwargs) for name in names_of(color)] or [None]
    basis = basis_key(adata, basis)
    solid: dict[str, Any] = {"projection": "3d"} if positions.shape[1] == 3 else {}
    titles = kwargs.pop("title", None)
    titles = [titles] * len(colors) if titles is None or isinstance(titles, str) else titles
    if len(titles) != len(colors):
        raise ValueError(f"`title` must be one text, or one for each of the {len(colors)} panels.")
    axes = panels(len(colors), ncols=ncols, ax=ax, **solid)
    if solid and not all(hasattr(panel, "zaxis") for panel in axes):
        raise ValueError("`projection='3d'` needs `ax` made with `projection='3d'`.")
    for panel, values, title in zip(axes, colors, titles, strict=True):
        style: dict[str, Any] = {"frameon": False, "title": title} | solid | kwargs
        draw(adata, positions, panel, color=values, basis=basis, **style)
        for curves, look in ((grid, GRID_STYLE), (rim, RIM_STYLE)):
            for curve in curves:
                panel.plot(*curve.T, **look)
        panel.set_aspect("equal")
        if solid:
            panel.set_box_aspect(np.ptp([panel.get_xlim(), panel.get_ylim(), panel.get_zlim()], axis=1), zoom=ZOOM)
    return finish(axes, show)


def _grid(chart: Callable[[Any, Any], Array], firsts: Array, seconds: Array) -> list[Array]:
    """Return the curves along which a chart's first coordinate is constant, and then its second."""
    along_first, along_second = (np.linspace(ticks[0], ticks[-1], N_POINTS) for ticks in (firsts, seconds))
    return [chart(tick, along_second) for tick in firsts] + [chart(along_first, tick) for tick in seconds]


def _square(*coordinates: Any) -> Array:
    return np.stack(np.broadcast_arrays(*coordinates), axis=1)


def _polar(angle: Any, radius: Any) -> Array:
    return _square(radius * np.cos(angle), radius * np.sin(angle))


def _hammer(longitude: Any, latitude: Any) -> Array:
    scale = np.sqrt(1 + np.cos(latitude) * np.cos(longitude / 2))
    return _square(2 * np.cos(latitude) * np.sin(longitude / 2) / scale, np.sin(latitude) / scale)


def _globe(longitude: Any, latitude: Any) -> Array:
    return _square(*_polar(longitude, np.cos(latitude)).T, np.sin(latitude))


def _doughnut(around: Any, through: Any) -> Array:
    return _square(*_polar(around, DOUGHNUT + np.cos(through)).T, np.sin(through))
