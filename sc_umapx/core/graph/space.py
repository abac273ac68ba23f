"""One view as points of unit total variance, so that distances in different views can be compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ..arrays import Array, Floats, Ints, aligned_zeros, dense, round_up
from ..backend.simd import LANES
from ..backend.workers import Workers
from ..layout.start import Coordinates
from ..linalg import point_distances
from ..neighbors.frame import Frame

# Takes some cells' values to coordinates, each cell on its own.
type Project = Callable[[Any, Workers], Floats]
# Takes (values, rows, reference values, a row of reference cells for each) to their distances.
type Measure = Callable[[Any, Ints, Any, Ints], Array]

# So many cells give a view's variance to about 1%.
N_VARIANCE_CELLS = 16_384
# With more categories than this, labels get random codes of this length instead of an axis each.
MAX_LABEL_AXES = 32


@dataclass(frozen=True)
class Space:
    """A view's cells. Those that are not `present` have rows of zeros.

    Where `measure` is given, `points` only approximate the view's distances and serve to find
    candidates. `listed` holds cells already known to be near each cell, padded with -1.
    """

    points: Floats
    n_features: int
    present: Array
    values: Any
    project: Project
    scale: float  # the root of the total variance, in the view's own units
    measure: Measure | None = None
    listed: Ints | None = None
    is_label: bool = False

    @classmethod
    def fit(cls, values: Any, present: Array, points: Floats, project: Project, n_features: int) -> Self:
        """Scale `points`, which `project` made of the present cells, in place."""
        scale = _scale_of(points)
        points *= np.float32(1 / scale)
        return cls(_spread(points, present), n_features, present, values, partial(_scaled, project, scale), scale)

    def place(self, values: Any, present: Array, workers: Workers) -> Self:
        """Return new cells in this space."""
        points = self.project(_present_rows(values, present), workers) if present.any() else self.points[:0]
        return replace(self, points=_spread(points, present), present=present, values=values, listed=None)

    def distances(self, rows: Ints, reference: Space, others: Ints) -> Floats:
        """Return the distance from each of `rows` to its row of `others`, in units of `scale`."""
        if self.measure is not None:
            return (self.measure(self.values, rows, reference.values, others) / self.scale).astype(np.float32)
        return point_distances(self.points, rows, reference.points, others)


def coordinate_space(matrix: Any, present: Array, metric: str, workers: Workers) -> Space:
    """Return the space of a dense matrix under one of the search's own metrics."""
    rows = _present_rows(matrix, present)
    frame = Frame.fit(rows, metric, workers)
    project = partial(_framed, frame)
    space = Space.fit(matrix, present, project(rows, workers), project, frame.n_features)
    return replace(space, scale=float(np.ldexp(space.scale, -frame.exponent)))


def label_space(codes: Ints) -> Space:
    """Return a space in which all categories are equally far apart. Code -1 is an unknown label."""
    n_labels, present = int(codes.max()) + 1, codes >= 0
    n_axes = min(n_labels, MAX_LABEL_AXES)
    corners = np.zeros((n_labels, round_up(n_axes, LANES)), np.float32)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (n_labels, n_axes))
    corners[:, :n_axes] = np.eye(n_labels) if n_labels == n_axes else signs / np.sqrt(n_axes)
    space = Space.fit(codes, present, corners[codes[present]], no_projection, n_axes)
    return replace(space, is_label=True)


def concatenate(spaces: list[Space], weights: list[float], cells: Ints) -> Floats:
    """Return some cells' weighted points side by side."""
    is_everyone = len(cells) == len(spaces[0].points) and bool((np.diff(cells) == 1).all())
    ends = np.cumsum([space.n_features for space in spaces])
    joined = np.empty((len(cells), ends[-1]), np.float32)
    for space, weight, end in zip(spaces, weights, ends, strict=True):
        points = space.points if is_everyone else space.points[cells]
        np.multiply(points[:, : space.n_features], np.float32(weight), out=joined[:, end - space.n_features : end])
    return joined


def side_by_side(parts: Sequence[Coordinates | None], weights: Sequence[float]) -> Coordinates | None:
    """Join functions that give cells' coordinates, each scaled to unit variance among those cells and weighted."""
    used = [(part, weight) for part, weight in zip(parts, weights, strict=True) if part and weight > 0]

    def coordinates(cells: Ints) -> Floats:
        blocks = [(part(cells), weight) for part, weight in used]
        return np.hstack([block * np.float32(weight / _scale_of(block)) for block, weight in blocks])

    return coordinates if used else None


def _scale_of(points: Floats) -> float:
    sample = points[sample_of(np.arange(len(points)), N_VARIANCE_CELLS)].astype(np.float64)
    sample -= sample.mean(axis=0)
    scale = float(np.sqrt((sample * sample).sum(axis=0).sum() / len(sample)))
    # A view may vary only among cells that the sample missed, or not at all.
    return scale or float(np.abs(points - points[0]).max()) or float(np.abs(points[0]).max()) or 1.0


def sample_of(cells: Array, size: int) -> Ints:
    """Return at most `size` of `cells`, always the same ones, in their order."""
    if len(cells) > size:
        cells = cells[np.sort(np.random.default_rng(0).choice(len(cells), size, replace=False))]
    return cells.astype(np.int32)


def without_self(nearest: Ints, cells: Ints) -> Ints:
    """Drop a column from cells' nearest: the cell itself, or if duplicates crowded it out the farthest."""
    return np.where(nearest[:, :-1] == cells[:, None], nearest[:, -1:], nearest[:, :-1])


def no_projection(values: Any, workers: Workers) -> Floats:
    """Stand in as the projection of a view that has none."""
    raise ValueError("New cells have no place in a view of labels or of precomputed distances.")


def _framed(frame: Frame, values: Any, workers: Workers) -> Floats:
    return frame.apply(dense(values), workers)


def _scaled(project: Project, scale: float, values: Any, workers: Workers) -> Floats:
    return project(values, workers) * np.float32(1 / scale)


def _present_rows(values: Any, present: Array) -> Any:
    return values if present.all() else values[present]


def _spread(points: Floats, present: Array) -> Floats:
    if present.all():
        return points
    everyone = aligned_zeros((len(present), points.shape[1]))
    everyone[present] = points
    return everyone
