"""Each cell's nearest neighbors over several views, among the cells themselves or for new cells."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Array, Ints, Neighbors
from ..backend.workers import Workers
from ..neighbors.top_k import cheapest
from .coalesce import Combine, cost_of
from .fuzzy import memberships
from .intersection import BLOCK, Intersection, Member
from .space import Space


@dataclass(frozen=True)
class Fusion:
    """Views of the same cells, the anchor first, and how to combine them."""

    members: list[Member]
    combine: Combine = "intersection"
    exact: bool = False
    protects_rare: bool = False
    # The searches that new cells have needed, so that further blocks of them cost little.
    _searches: dict[tuple[object, ...], Intersection] = field(default_factory=dict, compare=False, repr=False)

    def neighbors(self, k: int, workers: Workers, queries: list[Space] | None = None) -> Neighbors:
        """Return the `k` nearest cells of every cell, or of new cells, which `Space.place` gives.

        A cell starts from its neighbors in the first view that it has. It then takes in its other
        views one by one: neighbors that lack the next view keep their slots, and the other slots are
        refilled by all views so far. So whether a view was measured never draws two cells together.
        """
        asking = queries or [member.space for member in self.members]
        shape = (len(asking[0].present), k)
        result = Neighbors(np.full(shape, -1, np.int32), np.full(shape, np.inf, np.float32))
        for views, (rows, is_first) in sorted(_steps(self.members, asking).items(), key=lambda step: len(step[0])):
            is_among = np.logical_and.reduce([self.members[view].space.present for view in views])
            if is_among.sum() > (queries is None):
                found = self._among(views, np.flatnonzero(is_among).astype(np.int32), rows, queries, k, workers)
                if found.indices.shape == shape and is_first.all():
                    result = found
                else:
                    _refill(result, rows, is_first, is_among, found)
        return result

    def _among(
        self,
        views: tuple[int, ...],
        cells: Ints,
        rows: Ints,
        queries: list[Space] | None,
        k: int,
        workers: Workers,
    ) -> Neighbors:
        """Return the neighbors of `rows` among `cells`, all of which have `views`."""

        def intersect(some: tuple[int, ...]) -> Neighbors:
            searches, key = {} if queries is None else self._searches, (views, some, k)
            if key not in searches:
                protects_rare = self.protects_rare and self.combine == "intersection" and some[0] == 0
                searches[key] = Intersection(
                    [self.members[view] for view in some], cells, k, self.exact, protects_rare
                )
            return searches[key].neighbors(rows, queries and [queries[view] for view in some], workers)

        if self.combine == "intersection" or len(views) == 1:
            return intersect(views)
        # Labels have no nearest neighbors of their own: they choose among those of the first view.
        lists = [intersect((views[0], view) if self.members[view].space.is_label else (view,)) for view in views]
        return _union([self.members[view] for view in views], lists, workers)


def _steps(members: list[Member], asking: list[Space]) -> dict[tuple[int, ...], tuple[Ints, Array]]:
    """Return the sets of views to search, each with the cells that ask and whether it is their first."""
    n_asking = len(asking[0].present)
    groups: list[tuple[tuple[int, ...], Array]] = [((), np.arange(n_asking))]
    for view, space in enumerate(asking):
        split = [(views, rows, space.present[rows]) for views, rows in groups]
        groups = [
            part for views, rows, has in split for part in (((*views, view), rows[has]), (views, rows[~has]))
        ]
        groups = [group for group in groups if len(group[1])]
    steps: dict[tuple[int, ...], Array] = defaultdict(lambda: np.zeros(n_asking, np.int8))
    for views, rows in groups:
        # A view without weight still places the cells that have no other. A label alone places none.
        placing = [view for view in views if not members[view].space.is_label]
        first = next((view for view in placing if members[view].weight > 0), placing[0])
        chain = (first, *(view for view in views if view != first and members[view].weight > 0))
        is_among, turn = members[first].space.present, 1
        for length in range(1, len(chain) + 1):
            following = members[chain[length]].space.present if length < len(chain) else np.False_
            if (is_among & ~following).any():  # or else no neighbor would keep its slot
                steps[chain[:length]][rows], turn = turn, 2
            is_among = is_among & following
    return {
        views: (np.flatnonzero(turns).astype(np.int32), turns[turns > 0] == 1) for views, turns in steps.items()
    }


def _refill(result: Neighbors, rows: Ints, is_first: Array, is_among: Array, found: Neighbors) -> None:
    """Put `found` in the slots held by cells that it was chosen among. Every slot takes its rank's distance."""
    held, width = result.indices[rows], found.indices.shape[1]
    ranks = np.arange(held.shape[1])
    is_free = np.where(is_first[:, None], ranks < width, (held >= 0) & is_among[held])
    order = np.clip(np.cumsum(is_free, axis=1) - 1, 0, width - 1)
    held = np.where(is_free, np.take_along_axis(found.indices, order, axis=1), held)
    result.indices[rows] = held
    result.distances[rows] = np.where(held >= 0, found.distances[:, np.minimum(ranks, width - 1)], np.inf)


def _union(members: list[Member], lists: list[Neighbors], workers: Workers) -> Neighbors:
    """Rank every view's own neighbors by 1 - the product of (1 - weight * membership)."""
    top, k = max(member.weight for member in members), lists[0].indices.shape[1]
    strengths = np.hstack(
        [
            memberships(near, member.calibration, workers).weights.reshape(-1, k) * (member.weight / top)
            for near, member in zip(lists, members, strict=True)
        ]
    )
    candidates = np.hstack([near.indices for near in lists])
    found = Neighbors(np.empty_like(lists[0].indices), np.empty_like(lists[0].distances))

    def merge(block: int) -> None:
        at = slice(block * BLOCK, (block + 1) * BLOCK)
        order = np.argsort(candidates[at], axis=1, kind="stable")
        others, either = (np.take_along_axis(values[at], order, axis=1) for values in (candidates, strengths))
        is_repeated = others[:, :-1] == others[:, 1:]
        for column, is_same in enumerate(is_repeated.T):
            either[:, column + 1] += is_same * either[:, column] * (1 - either[:, column + 1])
        # Costs start at 1, because a distance of 0 would mark a duplicate.
        costs = (1 + cost_of(either)).astype(np.float32)
        costs[:, :-1][is_repeated] = np.inf
        found.indices[at], found.distances[at] = cheapest(others, costs, k)

    workers.map(merge, -(-len(candidates) // BLOCK))
    return found
