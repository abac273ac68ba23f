"""Map onto a reference of several views, each cell by those that it has."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Floats, Ints, Matrix, Neighbors, dense, has_values, stable_order
from ..backend.workers import Workers
from ..graph.joint import Fusion
from ..graph.space import Space
from ..views import View
from .mapper import Mapped, Mapper, Sample, Target
from .residuals import Residuals, measure
from .search import Matrices


@dataclass(frozen=True)
class JointSearch:
    """The search for cells that have exactly the views `numbers`."""

    fusion: Fusion
    numbers: tuple[int, ...]
    k: int

    def nearest(self, matrices: Matrices, workers: Workers) -> Neighbors:
        """Return each row's nearest reference cells, by the rule that built the reference's graph."""
        given, n_cells = dict(zip(self.numbers, map(dense, matrices), strict=True)), matrices[0].shape[0]
        placed = [
            member.space.place(given.get(member.number), np.full(n_cells, member.number in given), workers)
            for member in self.fusion.members
        ]
        return self.fusion.neighbors(self.k, workers, placed)

    def assess(self, matrices: Matrices, found: Neighbors) -> tuple[Residuals, Neighbors]:
        """Put the weighted views side by side, and keep the ranks: the joint search has corrected for hubs."""
        parts = [(_residuals_in(space, m, found.indices), w) for space, m, w in self._weighted(matrices)]
        offsets = np.hstack([part.offsets[:, : part.n_features] * weight for part, weight in parts])
        squares = np.hstack([part.squares[:, : part.n_features] * (weight * weight) for part, weight in parts])
        return Residuals.padded(offsets, squares), found

    def points(self, matrices: Matrices) -> Floats:
        """Return the weighted views side by side."""
        parts = self._weighted(matrices)
        return np.hstack([space.project(dense(m), Workers())[:, : space.n_features] * w for space, m, w in parts])

    def _weighted(self, matrices: Matrices) -> list[tuple[Space, Matrix, np.float32]]:
        by_number = {member.number: member for member in self.fusion.members}
        members = [by_number[number] for number in self.numbers]
        return [
            (member.space, matrix, np.float32(member.weight or 1))
            for member, matrix in zip(members, matrices, strict=True)
            if member.weight or not any(other.weight for other in members)
        ]


def _residuals_in(space: Space, matrix: Matrix, neighbors: Ints) -> Residuals:
    has_view = space.present[neighbors]
    # A neighbor that lacks the view is replaced by the nearest that has it.
    nearest = np.take_along_axis(neighbors, has_view.argmax(axis=1)[:, None], axis=1)
    points = space.project(dense(matrix), Workers())
    residuals = measure(points, space.points, np.where(has_view, neighbors, nearest), space.n_features)[0]
    is_lost = ~has_view.any(axis=1)
    residuals.offsets[is_lost] = residuals.squares[is_lost] = 0
    return residuals


@dataclass(frozen=True)
class JointMapper:
    """A mapper for each set of views that turns up, since novelty must be calibrated on the same set."""

    fusion: Fusion
    views: Sequence[View]
    given: Sequence[int]
    target: Target
    sample: Sample
    mappers: dict[tuple[int, ...], Mapper] = field(default_factory=dict)

    def map(self, matrices: Matrices, workers: Workers) -> Mapped:
        """Map a block of cells in the `given` views, NaN where they lack one."""
        codes = sum(has_values(matrix) * (1 << bit) for bit, matrix in enumerate(matrices))
        parts, order = [], stable_order(np.asarray(codes, np.int32))
        for code in np.unique(codes):
            if not code:
                names = [self.views[number].name for number in self.given]
                raise ValueError(f"Some cells of the query have none of the views {names}. Remove them.")
            rows, bits = np.flatnonzero(codes == code), [bit for bit in range(len(matrices)) if code >> bit & 1]
            parts.append(self.of_views(tuple(bits), workers).map([matrices[bit][rows] for bit in bits], workers))
        return Mapped.joined(parts).take(stable_order(order))

    def of_views(self, bits: tuple[int, ...], workers: Workers) -> Mapper:
        """Return the mapper for some of the views. Whoever builds it, and when, it is the same."""
        if bits not in self.mappers:
            numbers = tuple(self.given[bit] for bit in bits)
            is_complete = np.logical_and.reduce([self.views[number].present for number in numbers])
            if len(rows := np.flatnonzero(is_complete[self.sample.cells])) < 2:
                raise ValueError(
                    f"Some of the query's cells have all of {[self.views[number].name for number in numbers]}, "
                    "and hardly any of the reference's do. Choose fewer views with `use`."
                )
            stored, as_new = (
                [group[bit][rows] for bit in bits if group] for group in (self.sample.stored, self.sample.as_new)
            )
            search = JointSearch(self.fusion, numbers, self.target.n_to_find(int(is_complete.sum())))
            sample = Sample(self.sample.cells[rows], stored, as_new)
            self.mappers[bits] = Mapper.build(search, self.target, sample, workers)
        return self.mappers[bits]
