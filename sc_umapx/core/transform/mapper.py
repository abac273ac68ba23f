"""Mapping, top to bottom: search, weigh, place, vote, rank."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..arrays import Array, Floats, Graph, Ints, Neighbors
from ..backend.workers import Workers
from ..graph.fuzzy import Calibration, memberships
from ..layout.edges import MAX_DEGREE
from .labels import Annotation
from .novelty import Novelty
from .place import Placer
from .residuals import N_AROUND, Residuals
from .search import Search, Views

# Labels listen to so many neighbors, whatever the graph's `n_neighbors`.
N_VOTERS = 15
# A neighbor's say, in a label or a place, is its membership plus this. Memberships alone leave the
# nearest few to decide.
BASE_SAY = 0.25
# The reference cells that calibrate novelty; they resolve ranks to 1 in so many.
N_CALIBRATION_CELLS = 2048
# Cells whose edges stay in the cache through all epochs.
BATCH = 4096


class OutOfReachError(ValueError):
    """A cell's distances to the reference are not finite."""


class Mapped(NamedTuple):
    """Results with a row for each cell. `annotations` alternate between values and their confidence."""

    positions: Floats
    novelty: Floats
    annotations: list[Array]

    @classmethod
    def joined(cls, parts: Sequence[Mapped]) -> Mapped:
        """Return consecutive blocks as one."""
        columns = zip(*([part.positions, part.novelty, *part.annotations] for part in parts), strict=True)
        positions, novelty, *annotations = map(np.concatenate, columns)
        return cls(positions, novelty, annotations)

    def take(self, rows: Array) -> Mapped:
        """Return some cells' results."""
        return Mapped(self.positions[rows], self.novelty[rows], [column[rows] for column in self.annotations])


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
        """How many neighbors have a say, and one more, since a reference cell finds itself."""
        return max(self.n_edges, N_VOTERS) + 1

    def n_to_find(self, n_cells: int) -> int:
        """Return a search's `k`."""
        return min(max(self.n_sure, N_AROUND + 1), n_cells)

    def settle(self, found: Neighbors) -> tuple[Floats, list[Array]]:
        """Return positions, and each annotation's values and their confidence."""
        edges = votes = _says(found, self.n_edges, self.calibration)
        if (self.n_edges, self.calibration) != (N_VOTERS, Calibration()):
            votes = _says(found, N_VOTERS, Calibration())
        voters, says = votes.indices.reshape(votes.n_nodes, -1), votes.weights.reshape(votes.n_nodes, -1)
        shares = says / says.sum(axis=1, keepdims=True)
        columns = [column for annotation in self.annotations for column in annotation.transfer(voters, shares)]
        return self.placer.place(edges), columns

    def nobody(self) -> Mapped:
        """Return the results of no cells, with the shapes and types of any other."""
        one = Neighbors(np.zeros((1, 1), np.int32), np.ones((1, 1), np.float32))
        positions, annotations = self.settle(one)
        return Mapped(positions, one.distances[0], annotations).take(np.arange(0))


class Sample(NamedTuple):
    """Reference cells, their values, and where that differs, the values that they would have as new cells."""

    cells: Ints
    views: Views
    unseen: Views | None = None


@dataclass(frozen=True)
class Mapper:
    """All that mapping needs of a reference. It can be pickled, and shared between threads."""

    search: Search
    target: Target
    novelty: Novelty

    @classmethod
    def build(cls, search: Search, target: Target, sample: Sample, workers: Workers) -> Self:
        """Calibrate novelty on `sample`."""

        def misfit(views: Views) -> Residuals:
            others = _without(_complete(search.nearest(views, workers)), sample.cells)
            return search.assess(views, others)[0]

        novelty = Novelty.calibrated(misfit(sample.views))
        return cls(search, target, novelty if sample.unseen is None else novelty.against(misfit(sample.unseen)))

    def map(self, views: Views, workers: Workers) -> Mapped:
        """Map a block of at least one cell."""
        found = _complete(self.search.nearest(views, workers))

        def finish(batch: int) -> Mapped:
            rows = slice(batch * BATCH, (batch + 1) * BATCH)
            return self._finish(
                [view[rows] for view in views], Neighbors(found.indices[rows], found.distances[rows])
            )

        return Mapped.joined(workers.map(finish, -(-len(found.indices) // BATCH)))

    def _finish(self, views: Views, found: Neighbors) -> Mapped:
        misfit, found = self.search.assess(views, found)
        positions, annotations = self.target.settle(_complete(found))
        return Mapped(positions, self.novelty.rank(misfit), annotations)


def _says(found: Neighbors, k: int, calibration: Calibration) -> Graph:
    first = Neighbors(np.ascontiguousarray(found.indices[:, :k]), np.ascontiguousarray(found.distances[:, :k]))
    graph = memberships(first, calibration, Workers())
    return graph._replace(weights=graph.weights + np.float32(BASE_SAY))


def _complete(found: Neighbors) -> Neighbors:
    if (found.indices < 0).any() or not np.isfinite(found.distances).all():
        raise OutOfReachError
    return found


def _without(found: Neighbors, cells: Array) -> Neighbors:
    """Drop each cell from its own neighbors, or the farthest where twins have crowded it out."""
    is_dropped = found.indices == cells[:, None]
    is_dropped[:, -1] |= ~is_dropped.any(axis=1)
    return Neighbors(*(values[~is_dropped].reshape(len(cells), -1) for values in (found.indices, found.distances)))
