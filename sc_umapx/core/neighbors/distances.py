"""Distances between cells, whatever they are measured by: in pairs, or from a few cells to many."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from ..arrays import Array, Floats, Ints, Matrix, aligned_zeros
from ..backend import simd
from ..backend.jit import inline, kernel
from ..backend.simd import LANES, PANEL, Vector
from ..backend.workers import Workers
from ..layout.geometry import TURN, Geometry
from ..linalg import LOOK_AHEAD, prefetch_row, squared_distance
from .frame import Frame
from .metric import Metric
from .search import dense_if_cheap

# Under a slow metric, so few cells have fewer distances than the scores would ask for one by one.
MAX_TABLE_CELLS = 4096
# Takes cells, and gives a row of keys for each: one to every query. Keys grow with distance.
type Measure = Callable[[Ints], Floats]


class Distances(ABC):
    """The distances among `n_cells` cells."""

    n_cells: int

    @abstractmethod
    def from_queries(self, queries: Ints) -> Measure:
        """Return a function that measures from exactly PANEL cells. A pair always gets the same key."""

    @abstractmethod
    def pairs(self, left: Ints, right: Ints) -> Floats:
        """Return the distance from each cell of `left` to its partner in `right`."""

    def distances(self, keys: Floats) -> Floats:
        """Turn keys into distances, perhaps in place."""
        return keys


def distances_for(matrix: Matrix, metric: Metric, workers: Workers) -> Distances:
    """Return the fastest way to measure the rows of `matrix`."""
    matrix = dense_if_cheap(matrix)
    if metric.is_tuned and not sparse.issparse(matrix):
        return EuclideanDistances.of(matrix, metric.name, workers)
    precise = matrix.astype(np.float64)
    if matrix.shape[0] <= MAX_TABLE_CELLS:
        return Table(metric.pairwise(precise, precise).astype(np.float32))
    return Blockwise(precise, metric)


def distances_on_map(positions: Array, geometry: Geometry, workers: Workers) -> Distances:
    """Return the distances in an embedding, in its own space."""
    if geometry.is_euclidean:
        return EuclideanDistances.of(positions, "euclidean", workers)
    return Curved(positions, geometry)


@dataclass
class EuclideanDistances(Distances):
    """The metrics of our own search. Keys are squared distances in its frame."""

    n_cells: int
    frame: Frame
    points: Floats

    @classmethod
    def of(cls, matrix: Array, metric: str, workers: Workers) -> Self:
        """Measure the rows of `matrix`."""
        frame = Frame.fit(matrix, metric, workers)
        return cls(len(matrix), frame, frame.apply(matrix, workers))

    def from_queries(self, queries: Ints) -> Measure:  # noqa: D102
        across = aligned_zeros((self.frame.n_features, PANEL))
        across[:] = self.points[queries, : len(across)].T

        def measure(cells: Ints) -> Floats:
            keys = np.empty((len(cells), PANEL), np.float32)
            _squared_to_queries(self.points, cells, across, keys)
            return keys

        return measure

    def pairs(self, left: Ints, right: Ints) -> Floats:  # noqa: D102
        squared = np.empty(len(left), np.float32)
        _squared_in_pairs(self.points, left, right, squared)
        return self.distances(squared)

    def distances(self, keys: Floats) -> Floats:  # noqa: D102
        return self.frame.distances(keys)


@kernel
def _squared_to_queries(points: Floats, cells: Ints, across: Floats, keys: Floats) -> None:
    """Sum squared differences, since the quicker form with dot products would blur close ranks."""
    last = len(cells) - 1
    for i in range(0, last + 1, 4):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        rows = points[cells[i]], points[cells[j]], points[cells[k]], points[cells[m]]
        for lane in range(0, PANEL, LANES):
            a = b = c = d = simd.splat(0.0)
            for feature in range(len(across)):
                values = simd.load(across, (feature, lane))
                a, b = _add_square(a, values - rows[0][feature]), _add_square(b, values - rows[1][feature])
                c, d = _add_square(c, values - rows[2][feature]), _add_square(d, values - rows[3][feature])
            for at, sums in ((i, a), (j, b), (k, c), (m, d)):
                simd.store(keys, (at, lane), sums)


@inline
def _add_square(sums: Vector, difference: Vector) -> Vector:
    return simd.fma(difference, difference, sums)


@kernel
def _squared_in_pairs(points: Floats, left: Ints, right: Ints, squared: Floats) -> None:
    for i in range(len(left)):
        prefetch_row(points, right[min(i + LOOK_AHEAD, len(left) - 1)])
        squared[i] = squared_distance(points, left[i], points, right[i])


class Curved(Distances):
    """The torus and the Poincaré disk. Keys spare the last steps of `Geometry.distances`, and its float64."""

    def __init__(self, points: Array, geometry: Geometry) -> None:
        self.n_cells, self.points, self.geometry = len(points), points.astype(np.float32), geometry
        self.room = (1 - np.square(self.points, dtype=np.float64).sum(axis=1)).astype(np.float32)

    def from_queries(self, queries: Ints) -> Measure:  # noqa: D102
        def measure(cells: Ints) -> Floats:
            apart = np.ascontiguousarray(self.points[cells].T)[..., None] - self.points[queries].T.copy()[:, None]
            if self.geometry.name == "torus":
                apart -= TURN * np.rint(apart / TURN)
            keys = np.square(apart, out=apart).sum(axis=0)
            return keys if self.geometry.name == "torus" else keys / (self.room[cells, None] * self.room[queries])

        return measure

    def pairs(self, left: Ints, right: Ints) -> Floats:  # noqa: D102
        return self.geometry.distances(self.points[left], self.points[right]).astype(np.float32)

    def distances(self, keys: Floats) -> Floats:  # noqa: D102
        return np.sqrt(keys) if self.geometry.name == "torus" else 2 * np.arcsinh(np.sqrt(keys))


class Table(Distances):
    """A full matrix of distances."""

    def __init__(self, table: Floats) -> None:
        self.n_cells, self.table = len(table), table

    def from_queries(self, queries: Ints) -> Measure:  # noqa: D102
        return lambda cells: self.table[cells[:, None], queries]

    def pairs(self, left: Ints, right: Ints) -> Floats:  # noqa: D102
        return self.table[left, right]


class Blockwise(Distances):
    """Any other metric, and large sparse matrices, measured as they are asked for."""

    def __init__(self, matrix: Matrix, metric: Metric) -> None:
        self.n_cells, self.matrix, self.metric = matrix.shape[0], matrix, metric

    def _between(self, left: Ints, right: Ints) -> Floats:
        return np.ascontiguousarray(self.metric.pairwise(self.matrix[left], self.matrix[right]), np.float32)

    def from_queries(self, queries: Ints) -> Measure:  # noqa: D102
        return lambda cells: self._between(cells, queries)

    def pairs(self, left: Ints, right: Ints) -> Floats:  # noqa: D102
        # Libraries measure all pairs of two blocks. Under a Python function, the unwanted ones cost most.
        step = 1 if callable(self.metric.function) else PANEL
        blocks = [slice(at, at + step) for at in range(0, len(left), step)]
        return np.concatenate([self._between(left[at], right[at]).diagonal().copy() for at in blocks])
