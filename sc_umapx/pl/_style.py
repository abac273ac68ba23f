"""How a panel of cells looks, under the names that scanpy's plots use."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from ._values import LOOKUP_ARGUMENTS

ALIASES = {"color_map": "cmap", "s": "size"}
# scanpy's spacing of panels, which the figure's own layout does here.
SPACING = ("wspace", "hspace")


@dataclass(frozen=True)
class Style:
    """The arguments that all plots of cells take. docs/plotting.md describes them."""

    title: str | None = None
    frameon: bool | None = None
    fontsize: float | str | None = None
    projection: str = "2d"
    dimensions: Any = None
    components: Any = None
    # Which cells have a colour, and which lie on top.
    groups: Any = None
    mask_obs: Any = None
    sort_order: bool | None = None
    # The dots.
    size: Any = None
    marker: Any = "."
    add_outline: bool = False
    outline_width: tuple[float, float] = (0.3, 0.05)
    outline_color: tuple[Any, Any] = ("black", "white")
    # Their colours.
    palette: Any = None
    cmap: Any = None
    vmin: Any = None
    vmax: Any = None
    vcenter: Any = None
    norm: Any = None
    na_color: Any = "lightgray"
    # What explains the colours.
    legend_loc: str | None = "right margin"
    legend_fontsize: float | str | None = None
    legend_fontweight: int | str = "normal"
    legend_fontoutline: float = 1.5
    na_in_legend: bool = True
    colorbar_loc: str | None = "right"
    units: str | None = None
    # The graph under the cells.
    edges: bool = False
    edges_width: float = 0.1
    edges_color: Any = "grey"
    neighbors_key: str | None = None
    # Anything else is a property of matplotlib's dots, such as `alpha`.
    properties: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """Sort and check a plot's keyword arguments."""
        from matplotlib.collections import PathCollection
        from matplotlib.legend import Legend

        if arguments.keys() & {"save", "return_fig"}:
            raise TypeError(
                "There is no `save` or `return_fig`. Pass `show=False`, and use the axes' `.figure.savefig`."
            )
        others = {ALIASES.get(name, name): value for name, value in arguments.items()}
        own = {each.name: others.pop(each.name) for each in fields(cls) if each.name in others}
        others = {name: value for name, value in others.items() if name not in (*LOOKUP_ARGUMENTS, *SPACING)}
        if unknown := [name for name in others if not hasattr(PathCollection, f"set_{name}")]:
            raise TypeError(f"The plots take no {unknown}. They take {[each.name for each in fields(cls)][:-1]}.")
        style = cls(**own, properties=others)
        allowed: dict[str, list[Any]] = {
            "legend_loc": ["right margin", "on data", "none", None, *Legend.codes],
            "colorbar_loc": ["right", "left", "top", "bottom", None],
            "projection": ["2d", "3d"],
        }
        for name, known in allowed.items():
            if getattr(style, name) not in known:
                raise ValueError(f"`{name}` must be one of {known}, not {getattr(style, name)!r}.")
        if style.norm is not None and (style.vmin, style.vmax, style.vcenter) != (None, None, None):
            raise ValueError("Pass either `norm`, or `vmin`, `vmax` and `vcenter`.")
        return style

    def columns(self, n_columns: int, basis: str) -> list[int]:
        """Return the embedding's columns to draw. `components` counts from 1, as in "1,3"."""
        n_axes = int(self.projection[0])
        columns = np.ravel(range(n_axes) if self.dimensions is None else self.dimensions).tolist()
        if self.components is not None:
            columns = [int(number) - 1 for number in ",".join(np.ravel(self.components)).split(",")]
        if len(columns) != n_axes or not all(0 <= column < n_columns for column in columns):
            held = "one dimension" if n_columns == 1 else f"{n_columns} dimensions"
            raise ValueError(f"The embedding {basis!r} has {held}, and the plot needs {n_axes}: {columns}.")
        return columns

    @property
    def small_font(self) -> float | str | None:
        """The size of the text in legends, labels and colour bars."""
        return self.legend_fontsize or self.fontsize


def without_legend(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of a panel that another's legend or colour bar serves. Labels on the map stay."""
    legend_loc = "on data" if arguments.get("legend_loc") == "on data" else None
    return {**arguments, "legend_loc": legend_loc, "colorbar_loc": None}
