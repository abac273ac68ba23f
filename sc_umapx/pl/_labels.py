"""Names of groups on the map, which do not collide. Importing this imports matplotlib."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.artist import Artist
from matplotlib.patheffects import withStroke
from matplotlib.text import Text
from scipy.ndimage import gaussian_filter

from ..core.arrays import Array
from ._density import Grid
from ._style import Style

N_BINS, SMOOTHING = 64, 2.0
# The places that a label tries, in sizes of the panel: a sunflower's spiral, which is finest near the group.
SPIRAL = np.linspace(0, 1, 1500)[:, None] * np.stack(
    [wave(np.pi * (3 - 5**0.5) * np.arange(1500)) for wave in (np.cos, np.sin)], axis=1
)
# The cost of a place is its distance from the group in heights of a label, and these: for needing a line, for
# hiding all of a group's cells, for a label over a line or another anchor, and for touching a label or the edge.
LEAVING, HIDING, COVERING, COLLIDING = 0.5, 4.0, 8.0, 1e3
# In a second pass, early labels make way for the lines of later ones. Only the best places are checked for lines.
N_PASSES, N_SHORTLISTED, N_LINE_POINTS = 2, 200, 12
# The free space around a label, in its heights.
PADDING = 0.12


@dataclass(frozen=True)
class Crowding:
    """Where each group is densest, and the groups' shares of their cells in each bin, summed up from a corner."""

    grid: Grid
    anchors: Array
    summed: Array

    @classmethod
    def of(cls, positions: Array, codes: Array, groups: Array) -> Self:
        """Find the anchors. A group's median could lie between two of its islands."""
        grid = Grid.around(positions, N_BINS)
        bins, anchors, shares = grid.bins(positions), [], np.zeros((N_BINS, N_BINS))
        for group in groups:
            cells = np.flatnonzero(codes == group)
            counts = grid.counts(bins[cells])
            densest = np.argmax(gaussian_filter(counts, SMOOTHING, mode="constant") * (counts > 0))
            anchors.append(positions[cells[bins[cells] == densest]].mean(axis=0))
            shares += counts / len(cells)
        return cls(grid, np.array(anchors), np.pad(shares.cumsum(0).cumsum(1), (1, 0)))

    def hidden(self, corner: Array, opposite: Array) -> Array:
        """Return the shares of the groups' cells that lie within each box."""
        (x0, y0), (x1, y1) = (
            np.rint((points - self.grid.corner) / self.grid.step).clip(0, N_BINS).astype(int).T
            for points in (corner, opposite)
        )
        return np.abs(self.summed[x1, y1] - self.summed[x0, y1] - self.summed[x1, y0] + self.summed[x0, y0])


class Labels(Artist):
    """Moves the labels apart whenever the figure is drawn, since only then is the panel's size known."""

    zorder = -10  # before the labels themselves
    axes: Any

    def __init__(self, ax: Any, positions: Array, codes: Array, names: list[str], style: Style) -> None:
        super().__init__()
        sizes = np.bincount(codes + 1, minlength=len(names) + 1)[1:]
        groups = np.flatnonzero(sizes)
        self.crowding, self.turns = Crowding.of(positions, codes, groups), np.argsort(-sizes[groups])
        line = {"arrowstyle": "-", "linewidth": 0.4, "color": "black", "shrinkA": 0, "shrinkB": 0}
        halo = [withStroke(linewidth=style.legend_fontoutline, foreground="white", alpha=0.85)]
        font: dict[str, Any] = {
            "fontsize": style.small_font,
            "fontweight": style.legend_fontweight,
            "parse_math": False,
        }
        font |= {"ha": "center", "va": "center", "in_layout": False}
        self.labels = [
            ax.annotate(
                names[group], anchor, (0, 0), textcoords="offset points", arrowprops=line, zorder=5, **font
            )
            for group, anchor in zip(groups, self.crowding.anchors, strict=True)
        ]
        # Text with an outline is saved as curves, so the outline is a copy under the text, which stays editable.
        self.halos = [Text(text=names[group], color="white", path_effects=halo, **font) for group in groups]
        for text in self.halos if style.legend_fontoutline else ():
            ax.add_artist(Halo(text))
        self.set_in_layout(False)
        ax.add_artist(self)

    def draw(self, renderer: Any) -> None:
        """Give each label, the largest group's first, the cheapest place that the others leave."""
        anchors, point = self.axes.transData.transform(self.crowding.anchors), renderer.points_to_pixels(1)
        heights = [label.get_fontsize() * point for label in self.labels]
        halves = np.array([Text.get_window_extent(label, renderer).size for label in self.labels]) / 2
        halves += PADDING * np.array(heights)[:, None]
        moves = SPIRAL * max(self.axes.bbox.size)
        costs = [
            self._own_costs(anchors, turn, moves, halves[turn], heights[turn]) for turn in range(len(anchors))
        ]
        centres = np.full_like(anchors, np.nan)
        for turn in np.tile(self.turns, N_PASSES):
            centres[turn] = np.nan
            centres[turn] = _cheapest(anchors[turn] + moves, costs[turn], turn, anchors, centres, halves)
        for label, halo, anchor, centre, half in zip(
            self.labels, self.halos, anchors, centres, halves, strict=True
        ):
            label.xyann = (centre - anchor) / point
            label.arrow_patch.set_visible(bool((np.abs(centre - anchor) > half).any()))
            halo.set(position=centre, text=label.get_text(), font=label.get_fontproperties())

    def _own_costs(self, anchors: Array, turn: int, moves: Array, half: Array, height: float) -> Array:
        """Return the costs of a label's places that do not depend on where the other labels are."""
        places, panel, to_data = anchors[turn] + moves, self.axes.bbox, self.axes.transData.inverted()
        low, high = places - half, places + half
        return (
            np.hypot(*moves.T) / height
            + LEAVING * (np.abs(moves) > half).any(axis=1)
            + HIDING * self.crowding.hidden(to_data.transform(low), to_data.transform(high))
            + COVERING * _touches(places, half, np.delete(anchors, turn, 0), 0)
            + COLLIDING / 2 * ((low < panel.min) | (high > panel.max)).any(axis=1)
        )


class Halo(Artist):
    """A label's outline, at a place on the screen. It is not among the axes' texts."""

    zorder = 4

    def __init__(self, text: Text) -> None:
        super().__init__()
        self.text = text
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        """Draw the outline."""
        self.text.set_figure(self.figure)
        self.text.draw(renderer)


def _cheapest(places: Array, costs: Array, turn: int, anchors: Array, centres: Array, halves: Array) -> Array:
    """Return the best place for one label, among the others at `centres`, which are NaN until placed."""
    costs = costs + COLLIDING * _touches(places, halves[turn], centres, halves)
    best = np.argsort(costs, kind="stable")[:N_SHORTLISTED]
    places, along = places[best], np.linspace(0, 1, N_LINE_POINTS)[:, None, None]
    lines, own_lines = anchors + along * (centres - anchors), anchors[turn] + along * (places - anchors[turn])
    is_crossed = _touches(places, halves[turn], lines.reshape(-1, 2), 0)
    is_crossing = _touches(own_lines.reshape(-1, 2), np.zeros(2), centres, halves).reshape(len(along), -1).any(0)
    return places[np.argmin(costs[best] + COVERING * is_crossed + COVERING * is_crossing)]


def _touches(places: Array, half: Array, centres: Array, halves: Any) -> Array:
    """Tell for each place whether a box there touches any of the other boxes."""
    reach = np.broadcast_to(half + halves, centres.shape)
    across, up = (np.abs(places[:, axis, None] - centres[:, axis]) < reach[:, axis] for axis in range(2))
    return (across & up).any(axis=1)
