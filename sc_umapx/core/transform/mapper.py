"""Mapping, top to bottom: search, weigh, place, vote, rank."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..arrays import Array, Floats, Graph, Ints, Neighbors, has_values
from ..backend.workers import Workers
from ..graph.fuzzy import Calibration, memberships
from ..graph.space import sample_of
from ..layout.edges import MAX_DEGREE
from ..views import View
from .labels import Annotation
from .novelty import Novelty
from .place import Placer
from .residuals import N_AROUND, Residuals
from .search import Matrices, Search

# So many neighbors vote on a label, whatever the graph's `n_neighbors`.
N_VOTERS = 15
# A neighbor's weight, in a label or a place, is its membership plus this. Memberships alone leave the
# nearest few to decide.
BASE_WEIGHT = 0.25
# The reference cells that calibrate novelty; they resolve ranks to 1 in so many.
N_CALIBRATION_CELLS = 2048
# Cells whose edges stay in the cache through all epochs.
BATCH = 4096
# Takes a view's number and reference cells to the values that these would have had as new cells, if other.
type AsNew = Callable[[int, Ints], Floats | None]


class Mapped(NamedTuple):
    """Results with a row for each cell. `annotations` holds those of one annotation after another."""

    positions: Floats
    novelty: Floats
    nearest: Ints  # in the reference
    annotations: list[Array]

    @classmethod
    def joined(cls, parts: Sequence[Mapped]) -> Mapped:
        """Return consecutive blocks as one."""
        columns = zip(*([*part[:3], *part.annotations] for part in parts), strict=True)
        positions, novelty, nearest, *annotations = map(np.concatenate, columns)
        return cls(positions, novelty, nearest, annotations)

    def take(self, rows: Array) -> Mapped:
        """Return some cells' results."""
        annotations = [column[rows] for column in self.annotations]
        return Mapped(self.positions[rows], self.novelty[rows], self.nearest[rows], annotations)


@dataclass(frozen=True)
class Target:
    """What becomes of a cell's neighbors, however they were found."""

    placer: Placer
    annotations: Sequence[Annotation]
    calibration: Calibration
    n_neighbors: int

    @property
    def n_edges(self) -> int:
        """How many reference cells pull at a new one."""
        return min(self.n_neighbors, MAX_DEGREE)

    @property
    def n_sure(self) -> int:
        """How many neighbors pull or vote, and one more, since a reference cell finds itself."""
        return max(self.n_edges, N_VOTERS) + 1

    def n_to_find(self, n_cells: int) -> int:
        """Return a search's `k`."""
        return min(max(self.n_sure, N_AROUND + 1), n_cells)

    def edges(self, found: Neighbors) -> Graph:
        """Return the edges that pull at each row."""
        return _weights(found, self.n_edges, self.calibration)

    def votes(self, found: Neighbors) -> tuple[Ints, Floats]:
        """Return each row's voters, and their shares of the vote."""
        return _shares(_weights(found, N_VOTERS, Calibration()))

    def annotate(self, voters: Ints, shares: Floats) -> list[Array]:
        """Return the results of one annotation after another."""
        return [column for annotation in self.annotations for column in annotation.transfer(voters, shares)]

    def settle(self, found: Neighbors) -> tuple[Floats, list[Array]]:
        """Return positions, and the annotations' results."""
        edges, are_votes = self.edges(found), (self.n_edges, self.calibration) == (N_VOTERS, Calibration())
        return self.placer.place(edges), self.annotate(*(_shares(edges) if are_votes else self.votes(found)))


class Sample(NamedTuple):
    """Reference cells, their values and, where that differs, the values that they would have as new cells."""

    cells: Ints
    stored: Matrices
    as_new: Matrices = ()

    @classmethod
    def of(cls, views: Sequence[View], given: Sequence[int], as_new: AsNew | None) -> Self:
        """Choose the cells that calibrate novelty. The choice does not depend on which views are `given`."""
        is_complete = np.logical_and.reduce([view.present for view in views if view.kind == "coordinates"])
        cells = sample_of(np.arange(len(is_complete)), N_CALIBRATION_CELLS)
        if not is_complete.all():
            cells = np.union1d(cells, sample_of(np.flatnonzero(is_complete), N_CALIBRATION_CELLS))
        stored = [views[number].values[cells] for number in given]
        others, differs = list(stored), False
        for at, (number, values) in enumerate(zip(given, stored, strict=True)):
            if as_new and (scores := as_new(number, cells[rows := has_values(values)])) is not None:
                others[at], differs = values.copy(), True
                others[at][rows] = scores[:, : values.shape[1]]
        return cls(cells, stored, others if differs else ())


@dataclass(frozen=True)
class Mapper:
    """All that mapping needs of a reference. It can be pickled, and shared between threads."""

    search: Search
    target: Target
    sample: Sample
    novelty: Novelty

    @classmethod
    def build(cls, search: Search, target: Target, sample: Sample, workers: Workers) -> Self:
        """Calibrate novelty on `sample`."""

        def residuals(matrices: Matrices) -> Residuals:
            others = _without(_complete(search.nearest(matrices, workers)), sample.cells)
            return search.assess(matrices, others)[0]

        novelty = Novelty.calibrated(residuals(sample.stored))
        novelty = novelty.against(residuals(sample.as_new)) if sample.as_new else novelty
        return cls(search, target, sample, novelty)

    def nearest(self, matrices: Matrices, workers: Workers) -> Neighbors:
        """Return each row's nearest reference cells."""
        return _complete(self.search.nearest(matrices, workers))

    def map(self, matrices: Matrices, workers: Workers) -> Mapped:
        """Map a block of at least one cell."""
        found = self.nearest(matrices, workers)
        return in_batches(
            lambda rows: self._finish([matrix[rows] for matrix in matrices], found.rows(rows)),
            len(found.indices),
            workers,
        )

    def of_views(self, bits: tuple[int, ...], workers: Workers) -> Self:
        """Return the mapper for some of the views, of which there is one."""
        return self

    def _finish(self, matrices: Matrices, found: Neighbors) -> Mapped:
        residuals, ranked = self.search.assess(matrices, found)
        positions, annotations = self.target.settle(_complete(ranked))
        return Mapped(positions, self.novelty.rank(residuals), found.indices[:, 0], annotations)


def in_batches(finish: Callable[[slice], Mapped], n_cells: int, workers: Workers) -> Mapped:
    """Return the results of `finish` for all cells, a few thousand at a time."""
    return Mapped.joined(workers.map(lambda i: finish(slice(i * BATCH, (i + 1) * BATCH)), -(-n_cells // BATCH)))


def _shares(votes: Graph) -> tuple[Ints, Floats]:
    weights = votes.weights.reshape(votes.n_nodes, -1)
    return votes.indices.reshape(weights.shape), weights / weights.sum(axis=1, keepdims=True)


def _weights(found: Neighbors, k: int, calibration: Calibration) -> Graph:
    graph = memberships(found.first(k), calibration, Workers())
    return graph._replace(weights=graph.weights + np.float32(BASE_WEIGHT))


def _complete(found: Neighbors) -> Neighbors:
    if (found.indices < 0).any() or not np.isfinite(found.distances).all():
        raise ValueError(
            "Some new cells have no finite distance to the reference's. "
            "Put both on the same scale, or remove those cells."
        )
    return found


def _without(found: Neighbors, cells: Array) -> Neighbors:
    """Drop each cell from its own neighbors, or the farthest where duplicates have crowded it out."""
    is_dropped = found.indices == cells[:, None]
    is_dropped[:, -1] |= ~is_dropped.any(axis=1)
    return Neighbors(*(values[~is_dropped].reshape(len(cells), -1) for values in (found.indices, found.distances)))
