"""A scatter plot that draws a million dots in a fraction of a second. Importing this imports matplotlib."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import allow_rasterization
from matplotlib.collections import PathCollection
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, IdentityTransform
from mpl_toolkits.mplot3d.art3d import Path3DCollection

# Fewer dots are drawn one by one.
MIN_STAMPED = 10_000
# The dots are stamped in layers, a colour at a time. More layers follow their order better, and take more calls.
MAX_LAYERS, MAX_CALLS = 64, 4096


class Dots(PathCollection):
    """matplotlib outlines and fills each dot of a scatter plot anew. Its markers are filled once, and stamped."""

    @allow_rasterization  # type: ignore[untyped-decorator]
    def draw(self, renderer: Any) -> None:
        """Stamp the dots, if they are many and differ only in colour."""
        n_dots = len(offsets := np.asarray(self.get_offsets()))
        if n_dots < MIN_STAMPED or len(self.get_sizes()) > 1 or len(self.get_edgecolor()):
            return super().draw(renderer)
        if not self.get_visible():
            return None
        self.update_scalarmappable()
        colors = np.ascontiguousarray(np.asarray(self.get_facecolor()) * 255 + 0.5, np.uint8)
        colors = np.broadcast_to(colors.view(np.uint32)[:, 0], n_dots)
        places = self.get_offset_transform().transform(offsets)
        context = renderer.new_gc()
        context.set_linewidth(0)
        context.set_snap(False)
        context.set_clip_rectangle(self.get_clip_box())
        stamp = self.get_paths()[0], Affine2D().scale(renderer.points_to_pixels(np.sqrt(self.get_sizes()[0])))
        n_layers, unmoved = int(np.clip(MAX_CALLS // len(pd.unique(colors)), 1, MAX_LAYERS)), IdentityTransform()
        for layer, own in zip(np.array_split(places, n_layers), np.array_split(colors, n_layers), strict=True):
            # Colours in the order of their first dot: sorted dots stay sorted, and shuffled ones favour no colour.
            codes, found = pd.factorize(own)
            parts = np.split(
                layer[np.argsort(codes.astype(np.uint16), kind="stable")], np.bincount(codes).cumsum()
            )
            for part, color in zip(parts, (found.view(np.uint8).reshape(-1, 4) / 255).tolist(), strict=False):
                renderer.draw_markers(context, *stamp, Path(part), unmoved, color)
        context.restore()
        self.stale = False
        return None


class SolidDots(Path3DCollection):  # type: ignore[misc]
    """Dots in three dimensions that, unlike matplotlib's own, can be saved as an image."""

    @allow_rasterization  # type: ignore[untyped-decorator]
    def draw(self, renderer: Any) -> None:
        """Draw the dots one by one, the farthest first."""
        super().draw(renderer)
