"""Each cell's nearest neighbours over several views, among the cells themselves or for new cells."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..arrays import Array, Floats, Ints, Neighbours
from ..fuzzy import Calibration, memberships
from ..search.index import Index
from ..workers import Workers
from .sets import Combine, cost_of
from .space import Space, concatenate

# Candidates per neighbour. More come nearer to ranking all cells, and slow the search.
CANDIDATES_PER_NEIGHBOUR, MIN_CANDIDATES = 2, 32
BLOCK = 2048


@dataclass(frozen=True)
class Member:
    """A view's part in a fusion: its cells, the cells that ask for neighbours, and its settings."""

    number: int
    space: Space
    asking: Space
    weight: float
    calibration: Calibration

    @property
    def rate(self) -> float:
        """What a unit of its distance costs in an intersection."""
        return self.weight / self.calibration.bandwidth


@dataclass(frozen=True)
class Fusion:
    """Views of the same cells, the anchor first, and how to combine them."""

    members: list[Member]
    combine: Combine = "intersection"
    exact: bool = False
    # What searches for new cells have worked out, so that further blocks of them cost little.
    kept: dict[Any, Any] = field(default_factory=dict, compare=False, repr=False)

    def neighbours(self, k: int, workers: Workers, queries: list[Space] | None = None) -> Neighbours:
        """Return the `k` nearest cells of every cell, or of new cells, which `Space.place` gives.

        A cell starts from its neighbours in the first view that it has. It then takes in its other
        views one by one: neighbours that lack the next view keep their slots, and the other slots are
        refilled by all views so far. So whether a view was measured never draws two cells together.
        """
        members = self.members
        if queries is not None:
            members = [replace(member, asking=query) for member, query in zip(members, queries, strict=True)]
        shape = (len(members[0].asking.present), k)
        result = Neighbours(np.full(shape, -1, np.int32), np.full(shape, np.inf, np.float32))
        for views, (rows, is_first) in sorted(_steps(members).items(), key=lambda step: len(step[0])):
            chosen = [members[view] for view in views]
            is_among = np.logical_and.reduce([member.space.present for member in chosen])
            cells, kept = np.flatnonzero(is_among).astype(np.int32), self.kept.setdefault(views, {})
            search = _Search(cells, rows, queries is None, self.exact, workers, kept)
            if len(search.cells) > search.is_own:
                found = (_union if self.combine == "union" and len(views) > 1 else _intersection)(
                    chosen, search, k
                )
                if len(rows) == shape[0] and is_first.all() and found.indices.shape == shape:
                    result = found
                else:
                    _refill(result, rows, is_first, is_among, found)
        return result


def _steps(members: list[Member]) -> dict[tuple[int, ...], tuple[Ints, Array]]:
    """Return the sets of views to search, each with the cells that ask and whether it is their first."""
    n_asking = len(members[0].asking.present)
    groups: list[tuple[tuple[int, ...], Array]] = [((), np.arange(n_asking))]
    for view, member in enumerate(members):
        split = [(views, rows, member.asking.present[rows]) for views, rows in groups]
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
            if (is_among & ~following).any():  # or else no neighbour would keep its slot
                steps[chain[:length]][rows], turn = turn, 2
            is_among = is_among & following
    return {
        views: (np.flatnonzero(turns).astype(np.int32), turns[turns > 0] == 1) for views, turns in steps.items()
    }


def _refill(result: Neighbours, rows: Ints, is_first: Array, is_among: Array, found: Neighbours) -> None:
    """Put `found` in the slots held by cells that it was chosen among. Every slot takes its rank's distance."""
    held, width = result.indices[rows], found.indices.shape[1]
    ranks = np.arange(held.shape[1])
    is_free = np.where(is_first[:, None], ranks < width, (held >= 0) & is_among[held])
    order = np.clip(np.cumsum(is_free, axis=1) - 1, 0, width - 1)
    held = np.where(is_free, np.take_along_axis(found.indices, order, axis=1), held)
    result.indices[rows] = held
    result.distances[rows] = np.where(held >= 0, found.distances[:, np.minimum(ranks, width - 1)], np.inf)


@dataclass(frozen=True)
class _Search:
    """The cells to choose among, and the `rows` that ask: some of these if `is_own`, or else new cells."""

    cells: Ints
    rows: Ints
    is_own: bool
    exact: bool
    workers: Workers
    kept: dict[Any, Any]


def _intersection(members: list[Member], search: _Search, k: int) -> Neighbours:
    """Rank the nearest cells in the views' concatenation by the product of their memberships."""
    cells, rows, workers = search.cells, search.rows, search.workers
    is_alone = len(members) == 1
    rates = [1.0] if is_alone else [member.rate / max(other.rate for other in members) for member in members]
    is_plain = is_alone and members[0].space.measure is None
    wanted = k if is_plain else max(MIN_CANDIDATES, CANDIDATES_PER_NEIGHBOUR * k)
    k, wanted = (min(count, len(cells) - search.is_own) for count in (k, wanted))
    spaces, asking = [member.space for member in members], [member.asking for member in members]
    kept, key = {} if search.is_own else search.kept, (wanted, *(member.number for member in members))
    if key not in kept:
        built = Index.build(concatenate(spaces, rates, cells), "euclidean", wanted, workers, exact=search.exact)
        kept[key] = built, np.full((len(members), len(spaces[0].present)), np.nan, np.float32)
    index, their_radii = kept[key]

    def ask(cells_of: list[Space], some: Ints) -> Neighbours:
        return index.query(concatenate(cells_of, rates, some), workers)

    # Among the cells themselves all ask, because a candidate's own candidates tell its radius.
    askers = cells if search.is_own else rows
    near = index.neighbours(workers) if search.is_own else ask(asking, rows)
    candidates = near.indices if len(cells) == len(spaces[0].present) else cells[near.indices]
    if is_plain:
        found = Neighbours(candidates, near.distances)
    else:
        del near
        apart, radii = _measure(
            members, asking, askers, candidates := _with_listed(asking, askers, candidates, cells), workers
        )
        if is_alone:
            radii[:] = their_radii[:] = 0
        elif search.is_own:
            their_radii[:, cells] = radii
        elif len(met := np.unique(candidates[np.isnan(their_radii[-1].take(candidates))])):
            theirs = cells[ask(spaces, met).indices]
            theirs = np.where(theirs == met[:, None], theirs[:, -1:], theirs)  # each finds itself
            their_radii[:, met] = _measure(members, spaces, met, theirs, workers)[1]
        found = _rank(candidates, apart, radii, their_radii, rates, k, workers)
    if not search.is_own or np.array_equal(rows, cells):
        return found
    places = np.searchsorted(cells, rows)
    return Neighbours(found.indices[places], found.distances[places])


def _with_listed(spaces: list[Space], rows: Ints, candidates: Ints, cells: Ints) -> Ints:
    """Add the neighbours that precomputed views name. Gaps repeat the row's first candidate."""
    for space in spaces:
        if space.listed is not None:
            listed = space.listed[rows]
            is_new = np.isin(listed, cells)
            for column in candidates.T:
                is_new &= listed != column[:, None]
            candidates = np.hstack([candidates, np.where(is_new, listed, candidates[:, :1])])
    return candidates


def _measure(
    members: list[Member], asking: list[Space], rows: Ints, candidates: Ints, workers: Workers
) -> tuple[Floats, Floats]:
    """Return, by view, the candidates' distances and each row's radius of full membership."""
    apart = np.empty((len(members), *candidates.shape), np.float32)
    radii = np.zeros((len(members), len(rows)), np.float32)

    def measure(block: int) -> None:
        at = slice(block * BLOCK, (block + 1) * BLOCK)
        for view, member in enumerate(members):
            apart[view, at] = asking[view].distances(rows[at], member.space, candidates[at])
            if not member.space.is_label:
                radii[view, at] = _radius(apart[view, at], member.calibration.local_connectivity)

    workers.map(measure, -(-len(rows) // BLOCK), "views")
    return apart, radii


def _radius(apart: Floats, connectivity: float) -> Floats:
    """Interpolate the distance of each row's `connectivity`-th nearest. A twin is the nearest."""
    if connectivity == 1:
        return apart.min(axis=1)
    ladder = np.hstack([np.zeros_like(apart[:, :1]), np.sort(apart, axis=1)])
    below, above = (ladder[:, min(int(connectivity) + step, apart.shape[1])] for step in (0, 1))
    return below + np.float32(connectivity % 1) * (above - below)


def _rank(
    candidates: Ints,
    apart: Floats,
    radii: Floats,
    their_radii: Floats,
    rates: list[float],
    k: int,
    workers: Workers,
) -> Neighbours:
    """Keep the `k` candidates of the least cost: the sum of rate * max(0, d - the mean of both radii)."""
    found = Neighbours(np.empty((len(candidates), k), np.int32), np.empty((len(candidates), k), np.float32))

    def rank(block: int) -> None:
        at = slice(block * BLOCK, (block + 1) * BLOCK)
        others = candidates[at]
        costs = np.zeros(others.shape, np.float32)
        for view, rate in enumerate(rates):
            own = radii[view, at, None]
            excess = apart[view, at] - (own + their_radii[view].take(others)) * np.float32(0.5)
            # The cell's own radius is added back, so that only twins are at distance 0.
            costs += (np.maximum(excess, 0, out=excess) + np.minimum(own, apart[view, at])) * np.float32(rate)
        costs[:, 1:][others[:, 1:] == others[:, :1]] = np.inf
        found.indices[at], found.distances[at] = _cheapest(others, costs, k)

    workers.map(rank, -(-len(candidates) // BLOCK))
    return found


def _cheapest(others: Ints, costs: Floats, k: int) -> tuple[Ints, Floats]:
    """Return each row's `k` cheapest, ties in the order given."""
    pairs = costs.view(np.uint32).astype(np.uint64) << np.uint64(32) | np.arange(costs.shape[1], dtype=np.uint64)
    pairs.sort(axis=1)
    order = pairs[:, :k].astype(np.uint32) + np.arange(0, costs.size, costs.shape[1])[:, None]
    return others.take(order), costs.take(order)


def _union(members: list[Member], search: _Search, k: int) -> Neighbours:
    """Rank every view's own neighbours by 1 - the product of (1 - weight * membership)."""
    # Labels have no nearest neighbours of their own: they choose among the anchor's.
    lists = [
        _intersection([members[0], member] if member.space.is_label else [member], search, k) for member in members
    ]
    top, k = max(member.weight for member in members), lists[0].indices.shape[1]
    strengths = np.hstack(
        [
            memberships(near, member.calibration, search.workers).weights.reshape(-1, k) * (member.weight / top)
            for near, member in zip(lists, members, strict=True)
        ]
    )
    candidates = np.hstack([near.indices for near in lists])
    found = Neighbours(np.empty_like(lists[0].indices), np.empty_like(lists[0].distances))

    def merge(block: int) -> None:
        at = slice(block * BLOCK, (block + 1) * BLOCK)
        order = np.argsort(candidates[at], axis=1, kind="stable")
        others, either = (np.take_along_axis(values[at], order, axis=1) for values in (candidates, strengths))
        is_repeated = others[:, :-1] == others[:, 1:]
        for column, is_same in enumerate(is_repeated.T):
            either[:, column + 1] += is_same * either[:, column] * (1 - either[:, column + 1])
        # Costs start at 1, because a distance of 0 would mark a twin.
        costs = (1 + cost_of(either)).astype(np.float32)
        costs[:, :-1][is_repeated] = np.inf
        found.indices[at], found.distances[at] = _cheapest(others, costs, k)

    search.workers.map(merge, -(-len(candidates) // BLOCK))
    return found
