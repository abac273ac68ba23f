"""Legends and colour bars."""

from typing import Any

import numpy as np

from ._colors import Groups, Levels
from ._figure import Axes
from ._style import Style

# The height of a legend's row, in font sizes, and the fewest rows that a column has room for.
ROW_HEIGHT, MIN_ROWS = 1.3, 12
# A colour bar's corner and size, in those of its panel.
BARS = {
    "right": (1.01, 0.3, 0.03, 0.4),
    "left": (-0.04, 0.65, 0.03, 0.35),
    "top": (0.7, 1.01, 0.3, 0.03),
    "bottom": (0.65, -0.04, 0.35, 0.03),
}


def add_legend(ax: Axes, groups: Groups, style: Style) -> None:
    """List the groups that any cell has, in as many columns as the panel's height needs."""
    from matplotlib import rcParams
    from matplotlib.font_manager import FontProperties
    from matplotlib.lines import Line2D

    sizes = np.bincount(groups.codes + 1, minlength=len(groups.names) + 1)
    codes, names = np.flatnonzero(sizes[1:]).tolist(), [*groups.names, "NA"]
    is_selection = style.groups is not None or style.mask_obs is not None
    codes += [-1] * bool(sizes[0] and style.na_in_legend and not is_selection)
    font = FontProperties(size=style.small_font or rcParams["legend.fontsize"]).get_size_in_points()
    n_rows = max(MIN_ROWS, int(ax.bbox.height * 72 / ax.figure.dpi / (ROW_HEIGHT * font)))
    dot: dict[str, Any] = {"marker": "o", "markersize": 0.7 * font, "markeredgewidth": 0, "linestyle": ""}
    margin = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "borderaxespad": 0}
    ax.legend(
        [Line2D([], [], color=groups.colors[code], **dot) for code in codes],
        [names[code] for code in codes],
        ncols=max(1, -(-len(codes) // n_rows)),
        fontsize=font,
        frameon=False,
        handlelength=0.8,
        handletextpad=0.4,
        labelspacing=ROW_HEIGHT - 1,
        columnspacing=0.8,
        **margin if style.legend_loc in ("right margin", "on data") else {"loc": style.legend_loc},
    )


def add_colorbar(ax: Axes, dots: Any, levels: Levels, style: Style) -> None:
    """Add a short bar beside the panel. It ends in a point where values lie beyond it."""
    from matplotlib.ticker import MaxNLocator

    is_cut = bool((levels.values < levels.norm.vmin).any()), bool((levels.values > levels.norm.vmax).any())
    bar = ax.figure.colorbar(
        dots,
        cax=ax.inset_axes(BARS[str(style.colorbar_loc)]),
        location=style.colorbar_loc,
        extend=["neither", "min", "max", "both"][is_cut[0] + 2 * is_cut[1]],
        ticks=MaxNLocator(4, steps=[1, 2, 5, 10]) if style.norm is None else None,
    )
    bar.solids.set_alpha(1)
    bar.outline.set_linewidth(0.4)
    bar.ax.tick_params(labelsize=style.small_font, length=2, width=0.4, pad=1.5)
    bar.set_label(style.units or "", fontsize=style.small_font, labelpad=2, parse_math=False)
    if style.small_font is not None:
        bar.long_axis.get_offset_text().set_fontsize(style.small_font)
