"""How far views agree, whether each is more than noise, and the weights that follow."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array, Floats, Ints
from ..backend.workers import Workers
from ..linalg import point_distances
from ..neighbors.ivf.index import InvertedFile
from .space import Space, sample_of, without_self

# Agreement is measured among this many cells, so that it means the same at any size of data.
N_AGREEMENT_CELLS = 4096
N_NEAREST, CELLS_PER_NEAREST = 8, 50
# Chance can give this much agreement, so a view with less gets no weight.
MIN_AGREEMENT = 0.05
# A view's weight is its agreement. But one that agrees a little, beyond chance, mostly tells apart what
# the anchor cannot, as among the cells of one type. It gets a multiple of its agreement, up to a cap.
WEAK_VIEW_FACTOR, WEAK_VIEW_CAP = 4.0, 0.5
# Fewer cells cannot show that a view is noise.
MIN_MEASURED_CELLS = 100
N_STRUCTURE_CELLS = 1024
# A view with less structure is mostly noise. As anchor it is replaced by a view that has this much more.
NOISE_STRUCTURE, STRUCTURE_MARGIN = 0.2, 0.3


@dataclass(frozen=True)
class ViewWeights:
    """Each view's weight and scores. Agreement is with the `anchor`, and NaN where it cannot be measured."""

    anchor: int
    weights: list[float]
    agreement: list[float]
    structure: list[float]
    cell_agreement: Floats


def weigh(spaces: list[Space], workers: Workers, weights: list[float] | None = None) -> ViewWeights:
    """Measure the views, and learn their weights unless these are given."""
    structure = [np.nan if space.is_label else _structure(space, workers) for space in spaces]
    non_labels = [view for view, space in enumerate(spaces) if not space.is_label]
    anchor = _anchor(non_labels, structure) if weights is None else next(v for v in non_labels if weights[v] > 0)
    by_cell = _agreement(spaces, anchor, workers)
    agreement = [_mean(values) for values in by_cell]
    if weights is None:
        weights = [
            1.0 if space.is_label else _weight_for(value) for space, value in zip(spaces, agreement, strict=True)
        ]
        weights[anchor] = 1.0
    others = np.delete(by_cell, anchor, axis=0)
    return ViewWeights(anchor, weights, agreement, structure, np.maximum(np.fmin.reduce(others, axis=0), -1))


def _anchor(non_labels: list[int], structure: list[float]) -> int:
    first, best = non_labels[0], max(non_labels, key=lambda view: np.nan_to_num(structure[view], nan=-np.inf))
    return best if structure[first] < min(NOISE_STRUCTURE, structure[best] - STRUCTURE_MARGIN) else first


def _weight_for(agreement: float) -> float:
    if np.isnan(agreement):
        return 1.0
    return 0.0 if agreement < MIN_AGREEMENT else max(agreement, min(WEAK_VIEW_FACTOR * agreement, WEAK_VIEW_CAP))


def _mean(values: Floats) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean(dtype=np.float64)) if len(known) >= MIN_MEASURED_CELLS else np.nan


def _agreement(spaces: list[Space], anchor: int, workers: Workers) -> Floats:
    """Return, by view and cell, 1 - the squared distance to the anchor's neighbors over that to any cell."""
    found = np.full((len(spaces), len(spaces[0].present)), np.nan, np.float32)
    searched: dict[bytes, Ints] = {}
    for view, space in enumerate(spaces):
        is_shared = space.present & spaces[anchor].present
        cells = np.flatnonzero(is_shared).astype(np.int32)
        if len(cells) > 1:
            if (key := is_shared.tobytes()) not in searched:
                searched[key] = _nearest_landmarks(spaces[anchor], cells, workers)
            apart = point_distances(space.points, cells, space.points, searched[key])
            is_constant = not apart.any() and (space.points[cells] == space.points[cells[0]]).all()
            found[view, cells] = 0 if is_constant else 1 - (apart * apart).mean(axis=1) / 2
    return found


def _nearest_landmarks(space: Space, cells: Ints, workers: Workers) -> Ints:
    """Return the nearest landmarks of `cells`, never a cell itself."""
    landmarks, points = sample_of(cells, N_AGREEMENT_CELLS), space.points[:, : space.n_features]
    k = min(max(1, len(landmarks) // CELLS_PER_NEAREST), N_NEAREST)
    index = InvertedFile.build(points[landmarks], "euclidean", k + 1, workers)
    near = landmarks[index.query(points if len(cells) == len(points) else points[cells], workers).indices]
    return without_self(near, cells)


def _structure(space: Space, workers: Workers) -> float:
    """Return 1 - the squared distance between neighbors over that in a Gaussian cloud of the same spread."""
    points = space.points[sample_of(np.flatnonzero(space.present), N_STRUCTURE_CELLS), : space.n_features]
    if len(points) < MIN_MEASURED_CELLS:
        return np.nan
    # A sum of twelve uniform numbers is normal enough, and needs no logarithm.
    normal = np.random.default_rng(0).random((12, *points.shape), np.float32).sum(axis=0) - 6

    def spacing(cloud: Array) -> float:
        near = InvertedFile.build(cloud, "euclidean", N_NEAREST, workers).neighbors(workers).distances
        return float(np.median(near * near))

    expected = spacing(normal * points.std(axis=0))
    return 1 - spacing(points) / expected if expected else 0.0
