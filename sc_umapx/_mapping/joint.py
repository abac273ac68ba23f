"""Map onto a reference of several views, each cell by those that it has."""

from dataclasses import dataclass, field

import numpy as np

from .._graph.joint import Joint
from ..core.arrays import Array, Ints, Neighbors, stable_order
from ..core.backend.workers import Workers
from ..core.neighbors.search import Matrix
from ..core.transform.mapper import Mapped, Mapper, Sample, Target
from ..core.transform.residuals import Residuals, measure
from ..core.transform.search import Views, dense


@dataclass(frozen=True)
class JointSearch:
    """The search for cells that have exactly the views `numbers`."""

    joint: Joint
    numbers: tuple[int, ...]
    k: int

    def nearest(self, views: Views, workers: Workers) -> Neighbors:
        """Return each row's nearest reference cells, by the rule that built the reference's graph."""
        given = dict(zip(self.numbers, map(dense, views), strict=True))
        return self.joint.query([given.get(number) for number in range(len(self.joint.spaces))], self.k, workers)

    def assess(self, views: Views, found: Neighbors) -> tuple[Residuals, Neighbors]:
        """Put the weighted views side by side, and keep the ranks: the joint rule has its own way with hubs."""
        weights = [self.joint.weights[number] for number in self.numbers]
        parts = [
            (self._misfit_in(number, view, found.indices), np.float32(weight or 1))
            for number, view, weight in zip(self.numbers, views, weights, strict=True)
            if weight or not any(weights)
        ]
        offsets = np.hstack([part.offsets[:, : part.n_features] * weight for part, weight in parts])
        ways = np.hstack([part.ways[:, : part.n_features] * (weight * weight) for part, weight in parts])
        return Residuals.padded(offsets, ways), found

    def _misfit_in(self, number: int, view: Matrix, neighbors: Ints) -> Residuals:
        space = self.joint.spaces[number]
        has_view = space.present[neighbors]
        # A neighbor that lacks the view is replaced by the nearest that has it.
        nearest = np.take_along_axis(neighbors, has_view.argmax(axis=1)[:, None], axis=1)
        points = space.project(dense(view), Workers())
        misfit = measure(points, space.points, np.where(has_view, neighbors, nearest), space.n_features)[0]
        is_lost = ~has_view.any(axis=1)
        misfit.offsets[is_lost] = misfit.ways[is_lost] = 0
        return misfit


@dataclass(frozen=True)
class JointMapper:
    """A mapper for each set of views that turns up, since novelty must be calibrated on the same set."""

    joint: Joint
    names: list[str]
    target: Target
    sample: Sample  # in the views `names`
    mappers: dict[tuple[int, ...], Mapper] = field(default_factory=dict)

    def map(self, views: Views, workers: Workers) -> Mapped:
        """Map a block of cells that are given in the views `names`, NaN where they lack one."""
        codes = sum(has_values(view) * (1 << bit) for bit, view in enumerate(views))
        parts, order = [], stable_order(np.asarray(codes, np.int32))
        for code in np.unique(codes):
            if not code:
                raise ValueError(f"Some cells of the query have none of the views {self.names}. Remove them.")
            rows, bits = np.flatnonzero(codes == code), [bit for bit in range(len(views)) if code >> bit & 1]
            parts.append(self._mapper(tuple(bits), workers).map([views[bit][rows] for bit in bits], workers))
        return Mapped.joined(parts).take(stable_order(order))

    def _mapper(self, bits: tuple[int, ...], workers: Workers) -> Mapper:
        """Return the mapper for some of the views. Whoever builds it, and when, it is the same."""
        if bits not in self.mappers:
            known, names = [source.name for source in self.joint.sources], [self.names[bit] for bit in bits]
            numbers = tuple(map(known.index, names))
            is_complete = np.asarray(self.joint.present[:, numbers].all(axis=1))
            if len(rows := np.flatnonzero(is_complete[self.sample.cells])) < 2:
                raise ValueError(
                    f"Some of the query's cells have all of {names}, and hardly any of the reference's do. "
                    "Choose fewer views with `use_rep`."
                )
            views, unseen = (
                [group[bit][rows] for bit in bits if group]
                for group in (self.sample.views, self.sample.unseen or ())
            )
            search = JointSearch(self.joint, numbers, self.target.n_to_find(int(is_complete.sum())))
            self.mappers[bits] = Mapper.build(
                search, self.target, Sample(self.sample.cells[rows], views, unseen or None), workers
            )
        return self.mappers[bits]


def has_values(view: Matrix) -> Array:
    """Return which rows do not stand for a cell that lacks the view."""
    return ~np.isnan(dense(view[:, [0]])[:, 0])
