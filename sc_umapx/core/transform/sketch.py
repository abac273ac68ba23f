"""Choose a subset of cells that shows the common types in proportion and keeps the rare ones.

k-means on a uniform sample puts centres where cells are many. A type too rare for a centre of its
own lies far from all of them, so cells are drawn the more often the farther they lie. One that overlaps
a common type lies no farther than noisy cells do, but its cells lie off in one direction: they form a clump.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..arrays import Array, Floats, Ints, dense, stable_order
from ..backend.workers import Workers
from ..linalg import matmul, orthonormal, principal_scores
from ..neighbors.frame import METRICS, Frame
from ..neighbors.ivf.index import InvertedFile
from ..neighbors.ivf.kmeans import nearest_centre, partition, squared_distances
from .search import Matrices

N_TRAINING_CELLS = 32_768
# One centre per this many cells of the sketch: a type that has its own is well represented without help.
CELLS_PER_CENTRE, MIN_CENTRES, MAX_CENTRES = 100, 64, 256
# k-means may drift to a few remote cells. A centre with less than this share of the usual number is dropped.
MIN_CENTRE_SHARE = 0.5
# Noise fills all dimensions and types mostly the leading ones, so distance is measured along this many
# leading axes as well as in full. The most unusual of them counts.
LEADING_AXES = (4, 12)
# The share of a sketch that is drawn uniformly, which keeps the common types' shapes and proportions.
UNIFORM_SHARE = 0.5
# This many of the remotest cells, as a share of the sketch, are nearly sure to be drawn.
SURE_SHARE = 1 / 32
# A clump is a training cell and its nearest. More clumps cover more rare types, and give each fewer cells.
CLUMP_SIZE, N_CLUMPS, N_CANDIDATE_CLUMPS = 3, 64, 1024
# Clumps in a wide view are sought among fewer cells, since its search is slow.
MAX_SEARCHED_VALUES = 1 << 22
TAIL_BATCH = 4096


@dataclass(frozen=True)
class OutlierScore:
    """Centres and clumps of one view, and how unusual the training cells are: a sorted row for each measure."""

    frame: Frame
    centres: Floats
    axes: Array
    clumps: Floats
    training: Floats

    @classmethod
    def fit(cls, sample: Array, metric: str, size: int, workers: Workers) -> Self:
        """Learn from a uniform sample of the cells, for a sketch of `size`."""
        frame = Frame.fit(sample, metric if metric in METRICS else "euclidean", workers)
        points = frame.apply(sample, workers)
        n_centres = min(max(size // CELLS_PER_CENTRE, MIN_CENTRES), MAX_CENTRES)
        lists, centres = partition(points, frame.n_features, max(64, len(points) // n_centres), workers)
        counts = np.diff(lists.starts)
        centres = centres[counts >= MIN_CENTRE_SHARE * counts.mean()]
        scores = principal_scores(centres, np.ones(len(centres)), max(LEADING_AXES))
        axes = orthonormal(matmul((centres - centres.mean(axis=0)).T, scores))
        clumps = _clumps(points, frame, centres, workers)
        return cls(frame, centres, axes, clumps, np.sort(_measures(points, frame, centres, axes, clumps), axis=1))

    def tail(self, matrix: Array) -> Floats:
        """Return the share of cells that are more unusual than each row."""
        distances = _measures(
            self.frame.apply(matrix, Workers()), self.frame, self.centres, self.axes, self.clumps
        )
        ranks = [np.searchsorted(training, own) for training, own in zip(self.training, distances, strict=True)]
        return (1 - np.max(ranks, axis=0) / self.training.shape[1]).astype(np.float32)


def _offsets(points: Floats, frame: Frame, centres: Floats) -> Floats:
    rows = np.arange(len(points), dtype=np.int32)
    return points - centres[nearest_centre(points, rows, centres, frame.n_features, Workers())]


def _clumps(points: Floats, frame: Frame, centres: Floats, workers: Workers) -> Floats:
    """Return the means of the clumps that lie farthest off the centres for their spread, one for each place."""
    points = points[:: -(-points.size // MAX_SEARCHED_VALUES)]
    if len(points) < CLUMP_SIZE:
        return centres
    index = InvertedFile.build(points[:, : frame.n_features], "euclidean", CLUMP_SIZE - 1, workers)
    members = points[np.column_stack([np.arange(len(points)), index.neighbors(workers).indices])]
    means = members.mean(axis=1)
    spread = np.square(members - means[:, None]).sum(axis=(1, 2))
    shift = np.square(_offsets(means, frame, centres)).sum(axis=1)
    best = stable_order(_share(shift, spread))[::-1][:N_CANDIDATE_CLUMPS]
    apart, chosen = squared_distances(means[best], means[best]), [0]
    for at in range(1, len(best)):
        if len(chosen) < N_CLUMPS and (apart[at, chosen] > shift[best[at]]).all():
            chosen.append(at)
    return means[best[chosen]]


def _measures(points: Floats, frame: Frame, centres: Floats, axes: Array, clumps: Floats) -> Floats:
    """Return squared distances from the nearest centre, and how much nearer than that the nearest clump is."""
    offsets = _offsets(points, frame, centres)
    leading, full = np.square(matmul(offsets, axes)), np.square(offsets).sum(axis=1)
    to_clump = np.square(_offsets(points, frame, clumps)).sum(axis=1)
    return np.stack([*(leading[:, :n].sum(axis=1) for n in LEADING_AXES), full, _share(full, to_clump)])


def _share(part: Floats, rest: Floats) -> Floats:
    return np.divide(part, part + rest + np.float32(1e-30), dtype=np.float32)


def tails(models: list[OutlierScore], views: Matrices, workers: Workers) -> Floats:
    """Return each cell's smallest tail in any view. A row of NaN is a cell that lacks the view."""

    def of_range(start: int, stop: int) -> Floats:
        smallest = np.ones(stop - start, np.float32)
        for model, view in zip(models, views, strict=True):
            matrix = dense(view[start:stop])
            if (is_present := ~np.isnan(matrix[:, 0])).any():
                rows = slice(None) if is_present.all() else is_present
                smallest[rows] = np.minimum(smallest[rows], model.tail(matrix[rows]))
        return smallest

    n_cells = views[0].shape[0]
    return np.concatenate(
        workers.map(
            lambda i: of_range(i * TAIL_BATCH, min((i + 1) * TAIL_BATCH, n_cells)), -(-n_cells // TAIL_BATCH)
        )
    )


def draw(tail: Floats, size: int, seed: int) -> Ints:
    """Return `size` different cells, in ascending order (priority sampling)."""
    weights = 1 / (tail + np.float32(SURE_SHARE * size / len(tail)))
    weights *= np.float32((1 - UNIFORM_SHARE) / weights.mean(dtype=np.float64))
    weights += np.float32(UNIFORM_SHARE)
    keys = np.random.default_rng([seed, 1]).random(len(tail), np.float32) / weights
    best = np.flatnonzero(keys <= np.partition(keys, size - 1)[size - 1]).astype(np.int32)
    return np.sort(best[stable_order(keys[best])[:size]])
