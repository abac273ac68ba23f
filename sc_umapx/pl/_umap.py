"""The plot for atlases: a panel for each colour, density and group of cells."""

from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._adata.maps import Embedding
from .._adata.slots import LISTS, Data, Name, choices, read_group_column
from .._runtime import real_numbers, whole_number
from .._spelling import public
from ..core.arrays import Array
from ._colors import as_categories, coloring, is_numeric
from ._density import Grid, bounds, placed
from ._draw import PLAIN_COLOR, draw
from ._figure import Axes, add_axis_arrows, add_letter, finish, fit_figure, name_row, panels
from ._style import Style, without_legend
from ._values import color_values, names_of

# The side of a panel in inches, and the resolution of a new figure.
PANEL_SIDE, DPI = 2.1, 200
# The free space around the cells, as a share of the map's size.
MARGIN = 0.04
# A panel's shorter side is at least this share of its longer one.
MIN_SHAPE = 0.75
# A few extreme cells would otherwise take up most of the colour map.
USUAL_LIMITS = {"vmin": "p0.5", "vmax": "p99.5"}
# Densities peak sharply, so their colours end at this percentile.
DENSE = 97
MAX_PANELS = 400
# Arguments that may be lists with an item for each colour.
PER_COLOR = ("title", "units", "legend_loc", "cmap", "vmin", "vmax", "vcenter", "norm")


class Layer(NamedTuple):
    """What colours a panel, or a row of them: the cells' values, and the arguments that suit those."""

    values: pd.Series | None
    arguments: dict[str, Any]


@public()
def umap(
    adata: Data,
    color: Name | Sequence[Name] | None = None,
    *,
    basis: Name = "umap",
    split: Name | None = None,
    density: bool = False,
    difference: tuple[Name, Any, Any] | None = None,
    legend_loc: str | Sequence[str | None] | None = "right margin",
    units: str | Sequence[str | None] | None = None,
    title: str | Sequence[str | None] | None = None,
    letters: bool | Sequence[str] = False,
    axis_arrows: bool = True,
    width: float | None = None,
    fontsize: float = 7,
    ncols: int = 4,
    ax: Axes | Sequence[Axes] = None,
    show: bool | None = None,
    **kwargs: Any,
) -> Axes | list[Axes] | None:
    """Draw an embedding at print size, coloured by cell types, genes, proteins or density.

    Cells are drawn in a fixed random order, with groups of under 1% of them nearer the top. Colour bars span
    all but the lowest and highest 0.5% of the values. In a PDF or SVG file the cells are an image and the
    text stays text. Nothing is stored.

    Parameters
    ----------
    adata
        The cells, as AnnData or MuData.
    color
        Columns of `obs`, variables, or proteins in a table of `obsm`; a panel for each. A name that is both a
        gene and a protein needs its place, as in `"X:CD4"` and `"X_protein:CD4"`, or in a MuData `"prot:CD4"`.
    basis
        The embedding's key in `obsm`, with or without `"X_"`.
    split
        A column of `obs`. Each of its groups gets a panel, over all cells in grey, and each colour a row of them.
    density
        Add a panel coloured by the percentage of the cells per unit of area. With `split`, of each group's.
    difference
        A column of `obs` and two of its groups, as in `("tissue", "Lung", "Blood")`. It adds a panel of the
        first group's density minus the second's. This describes the cells, and is no test between donors.
    legend_loc
        `"right margin"`, `"on data"` for labels on the map, a place of matplotlib's legends, or None.
    units
        The text beside the colour bars of `color`, such as `"arcsinh(x / 5)"`.
    title
        Titles in place of the names. This, `legend_loc`, `units`, `cmap`, `vmin`, `vmax`, `vcenter` and `norm`
        may be lists, with an item for each colour and then for `density` and `difference`.
    letters
        Mark the panels a, b, c and so on, or with these letters.
    axis_arrows
        Name the axes by arrows in the corner of the bottom left panel.
    width
        The width of the whole figure in inches, legends included. By default each panel takes 2.1.
    fontsize
        The size of the text in points. Titles are one point larger, and legends and labels one smaller.
    {ncols}
    {axes}
    """
    embedding = Embedding.read(adata, basis)
    positions, parts = embedding.positions, _parts(adata, split)
    layers = [_measured(color_values(adata, name, **kwargs)) for name in names_of(color)]
    n_colors = len(layers)
    shared = Style.of({name: value for name, value in kwargs.items() if name not in PER_COLOR})
    flat = positions[:, shared.columns(positions.shape[1], embedding.name)]
    if flat.shape[1] != 2 or not placed(flat).any():
        raise ValueError(f"`pl.umap` needs cells with two coordinates. Choose those of {embedding.key!r}.")
    layers += [_density(flat, parts)] if density else []
    layers += [] if difference is None else [_difference(adata, flat, parts, difference)]
    layers = layers or [Layer(None, {"na_color": PLAIN_COLOR})]
    given = {"frameon": False, "fontsize": fontsize, "legend_loc": legend_loc, "units": units, "title": title}
    layers = _with_arguments(adata, layers, n_colors, given | {"legend_fontsize": fontsize - 1} | kwargs)
    n_panels, ncols = len(layers) * len(parts), whole_number("ncols", ncols, 1)
    ncols = len(parts) if min(len(layers), len(parts)) > 1 else min(ncols, n_panels)
    if n_panels > MAX_PANELS:
        raise ValueError(f"This would be {n_panels} panels. Name fewer colours, or `split` by fewer groups.")
    marks = _letters(letters, n_panels)
    if width is not None and (ax is not None or not real_numbers(width=width)["width"] > 0):
        raise ValueError("`width` is that of a new figure, in inches. Make it positive, and leave out `ax`.")
    limits, side = _limits(flat), PANEL_SIDE if width is None else width / ncols
    shape = float(np.ptp(limits[1]) / np.ptp(limits[0]))
    axes = panels(n_panels, ncols=ncols, ax=ax, size=(side, side * shape))
    for number, panel in enumerate(axes):
        row, column = divmod(number, len(parts))
        (values, arguments), (part, cells) = layers[row], parts[column]
        if split is not None:
            name = arguments["title"] or ("" if values is None else str(values.name))
            arguments = arguments | {"background": positions, "title": "" if row else part}
            arguments = arguments if column == min(ncols, len(parts)) - 1 else without_legend(arguments)
            if column % ncols == 0:
                name_row(panel, name, fontsize + 1)
        panel.set(xlim=limits[0], ylim=limits[1], aspect="equal")
        draw(adata, positions, panel, color=values, cells=cells, basis=embedding.name, **arguments)
        panel.set_title(panel.get_title(), fontsize=fontsize + (split is None), pad=3)
        if marks:
            add_letter(panel, marks[number], fontsize + 2)
    if axis_arrows and not kwargs.get("frameon"):
        add_axis_arrows(axes[(n_panels - 1) // ncols * ncols], fontsize - 1)
    if ax is None:
        axes[0].figure.set_dpi(DPI)
        fit_figure(axes, ncols, PANEL_SIDE, shape, width)
    return finish(axes, show)


def _parts(adata: Data, split: Name | None) -> list[tuple[str, Array]]:
    """Return the title and the cells of each group that has any."""
    if split is None:
        return [("", np.arange(adata.n_obs))]
    groups = as_categories(read_group_column(adata, split, "split")).remove_unused_categories()
    if not 0 < len(groups.categories) <= MAX_PANELS:
        raise ValueError(f"`split` needs 1 to {MAX_PANELS} groups, and {split!r} has {len(groups.categories)}.")
    parts = [(name, np.flatnonzero(groups.codes == code)) for code, name in enumerate(groups.categories)]
    return [(f"{name}\nn = {len(cells):,}", cells) for name, cells in parts]


def _measured(values: pd.Series) -> Layer:
    return Layer(values, USUAL_LIMITS if is_numeric(values) else {})


def _densities(positions: Array, parts: list[tuple[str, Array]], counted: Array) -> Array:
    """Return, at each cell's place, the density of the `counted` cells of its part."""
    has_place, values = placed(positions), np.full(len(positions), np.nan)
    grid = Grid.around(positions[has_place])
    for _, cells in parts:
        bins = grid.bins(positions[cells := cells[has_place[cells]]])
        values[cells] = grid.density(bins[counted[cells]])[bins]
    return values


def _density(positions: Array, parts: list[tuple[str, Array]]) -> Layer:
    values = pd.Series(_densities(positions, parts, np.ones(len(positions), bool)), name="density")
    return Layer(values, {"vmin": 0, "vmax": f"p{DENSE}", "cmap": "plasma", "units": "% of cells per unit area"})


def _difference(adata: Data, positions: Array, parts: list[tuple[str, Array]], difference: Any) -> Layer:
    if not isinstance(difference, LISTS) or len(difference) != 3:
        raise TypeError("`difference` must be a column and two of its groups, as in ('tissue', 'Lung', 'Blood').")
    column, sides = read_group_column(adata, difference[0], "difference"), []
    for name in difference[1:]:
        if not (cells := column.isin([name]).to_numpy()).any():
            known = choices(name, column.dropna().unique())
            raise KeyError(f"No cell has {name!r} in `obs[{column.name!r}]`. Set `difference` to two of {known}.")
        sides.append(_densities(positions, parts, cells))
    values = pd.Series(sides[0] - sides[1], name=f"{difference[1]} \N{MINUS SIGN} {difference[2]}")
    reach = float(values.abs().fillna(0).quantile(DENSE / 100)) or 1
    units = "\N{GREEK CAPITAL LETTER DELTA} % of cells per unit area"
    return Layer(values, {"vmin": -reach, "vmax": reach, "cmap": "coolwarm", "units": units})


def _with_arguments(adata: Data, layers: list[Layer], n_colors: int, given: dict[str, Any]) -> list[Layer]:
    """Give each layer its share of the user's arguments, and check them before there is a figure."""
    lists = {name: given.pop(name) for name in PER_COLOR if isinstance(given.get(name), list | tuple)}
    for name, items in lists.items():
        if len(items) != len(layers):
            raise ValueError(f"`{name}` has {len(items)} items for {len(layers)} colours. Give one for each.")
    chosen = []
    for number, (values, usual) in enumerate(layers):
        own = given | {name: items[number] for name, items in lists.items()}
        if n_colors and number >= n_colors:  # one value for all is meant for `color`, not for the densities
            own |= dict.fromkeys({"units", "cmap", "vmin", "vmax", "vcenter", "norm"} - lists.keys())
        if own.get("norm") is not None:
            usual = {name: value for name, value in usual.items() if name not in USUAL_LIMITS}
        own |= {name: value for name, value in usual.items() if own.get(name) is None}
        style = Style.of(own)
        if values is not None:
            coloring(adata, values, style)
        chosen.append(Layer(values, own))
    return chosen


def _limits(positions: Array) -> Array:
    """Return the limits of x and y, which all panels share."""
    low, high = bounds(positions[placed(positions)])
    longest = (high - low).max() or 1
    sides = np.maximum(high - low, MIN_SHAPE * longest) + 2 * MARGIN * longest
    return np.stack([low + high - sides, low + high + sides], axis=1) / 2


def _letters(letters: bool | Sequence[str], n_panels: int) -> Sequence[str]:
    marks = (ascii_lowercase if letters else "") if isinstance(letters, bool) else letters
    if letters and len(marks) < n_panels:
        raise ValueError(f"There are {n_panels} panels and {len(marks)} letters. Set `letters` to one for each.")
    return marks
