"""Mapping, top to bottom: search, weigh, place, vote, rank."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..arrays import Array, Floats, Neighbours
from ..fuzzy import Calibration, memberships
from ..layout.edges import MAX_DEGREE
from ..workers import Workers
from .labels import Annotation
from .novelty import Novelty
from .place import Placer
from .search import Search, Views

# Labels and novelty listen to so many neighbours, whatever the graph's `n_neighbors`.
N_VOTERS = 15
# Each voter's say is its membership plus this. Memberships alone leave the nearest few to decide.
BASE_VOTE = 0.25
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
    def joined(cls, parts: Sequence["Mapped"]) -> "Mapped":
        """Return consecutive blocks as one."""
        columns = zip(*([part.positions, part.novelty, *part.annotations] for part in parts), strict=True)
        positions, novelty, *annotations = map(np.concatenate, columns)
        return cls(positions, novelty, annotations)

    def take(self, rows: Array) -> "Mapped":
        """Return some cells' results."""
        return Mapped(self.positions[rows], self.novelty[rows], [column[rows] for column in self.annotations])


def n_to_find(n_neighbors: int, n_cells: int) -> int:
    """Return the `k` that a mapper's search needs: one more than it uses, for a reference cell finds itself."""
    return min(max(min(n_neighbors - 1, MAX_DEGREE), N_VOTERS) + 1, n_cells)


@dataclass(frozen=True)
class Mapper:
    """All that mapping needs of a reference. It can be pickled, and shared between threads."""

    search: Search
    placer: Placer
    annotations: Sequence[Annotation]
    calibration: Calibration
    n_edges: int
    novelty: Novelty

    @classmethod
    def build(
        cls,
        views: Views,
        search: Search,
        placer: Placer,
        annotations: Sequence[Annotation],
        calibration: Calibration,
        n_neighbors: int,
        workers: Workers,
    ) -> Self:
        """Calibrate on a sample of the reference's `views`, in which `search` finds `n_to_find` cells."""
        n_cells = views[0].shape[0]
        cells = np.sort(np.random.default_rng(0).choice(n_cells, min(n_cells, N_CALIBRATION_CELLS), replace=False))
        sample = [view[cells] for view in views]
        others = _without(_complete(search.nearest(sample, workers)), cells)
        novelty = Novelty.calibrated(search.misfit(sample, _first(others, N_VOTERS)))
        return cls(search, placer, annotations, calibration, min(n_neighbors - 1, MAX_DEGREE), novelty)

    def map(self, views: Views, workers: Workers) -> Mapped:
        """Map a block of at least one cell."""
        found = _complete(self.search.nearest(views, workers))

        def finish(batch: int) -> Mapped:
            rows = slice(batch * BATCH, (batch + 1) * BATCH)
            return self._finish(
                [view[rows] for view in views], Neighbours(found.indices[rows], found.distances[rows])
            )

        return Mapped.joined(workers.map(finish, -(-len(found.indices) // BATCH)))

    def _finish(self, views: Views, found: Neighbours) -> Mapped:
        edges = memberships(_first(found, self.n_edges), self.calibration, Workers())
        voters = _first(found, N_VOTERS)
        annotations: list[Array] = []
        if self.annotations:
            votes = memberships(voters, Calibration(), Workers()).weights.reshape(voters.indices.shape) + BASE_VOTE
            shares = votes / votes.sum(axis=1, keepdims=True)
            annotations = [column for one in self.annotations for column in one.transfer(voters.indices, shares)]
        return Mapped(self.placer.place(edges), self.novelty.rank(self.search.misfit(views, voters)), annotations)


def _complete(found: Neighbours) -> Neighbours:
    if (found.indices < 0).any() or not np.isfinite(found.distances).all():
        raise OutOfReachError
    return found


def _first(found: Neighbours, k: int) -> Neighbours:
    return Neighbours(np.ascontiguousarray(found.indices[:, :k]), np.ascontiguousarray(found.distances[:, :k]))


def _without(found: Neighbours, cells: Array) -> Neighbours:
    """Drop each cell from its own neighbours, or the farthest where twins have crowded it out."""
    is_dropped = found.indices == cells[:, None]
    is_dropped[:, -1] |= ~is_dropped.any(axis=1)
    return Neighbours(
        *(values[~is_dropped].reshape(len(cells), -1) for values in (found.indices, found.distances))
    )
