"""The nearest cells by a weighted intersection of views, among cells that have them all.

Memberships fall exponentially with distance, so their weighted product is a weighted sum of distances:
a pair's cost. The nearest cells in the views' concatenation are the candidates that it ranks.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Array, Floats, Ints, Neighbors
from ..backend.simd import LANES
from ..backend.workers import Workers
from ..neighbors.ivf.index import InvertedFile
from ..neighbors.top_k import cheapest
from .fuzzy import Calibration
from .space import Space, concatenate, sample_of, without_self

# Candidates per neighbor. More come nearer to ranking all cells, and slow the search; so there are
# more only among few cells, where a neighborhood is wide and the choice matters most.
CANDIDATES_PER_NEIGHBOR, AMONG_FEW, FEW_CELLS = 2, 3, 30_000
# A cell is forgiven this share of how far it lies from its own neighbors. Without that, the cells
# with the least noise, and those of abundant types, would be everyone's neighbors.
HUB_SHARE = 0.8
# Where a cell's last neighbor in the anchor is this many times the usual distance away, its type is
# too rare to leave a choice, and other views could only trade its like for strangers. They fade out.
RARE_FROM, RARE_AT = 1.5, 2.5
# The usual distance counts as at least this share of the anchor's scale: nearer than that is the same type.
MIN_USUAL, N_USUAL_CELLS = 0.25, 512
BLOCK = 2048


@dataclass(frozen=True)
class Member:
    """A view's part in a fusion. `number` is its place among the views as they were given."""

    number: int
    space: Space
    weight: float
    calibration: Calibration

    @property
    def rate(self) -> float:
        """What a unit of its distance costs."""
        return self.weight / self.calibration.bandwidth


@dataclass
class Intersection:
    """A search for `k` of `cells`. What it works out for new cells is kept for the next block of them."""

    members: list[Member]
    cells: Ints
    k: int
    exact: bool
    protects_rare: bool
    _indexes: dict[tuple[int, int], InvertedFile] = field(default_factory=dict)

    def __post_init__(self) -> None:
        top = max(member.rate for member in self.members)
        self._rates = [member.rate / top if top else 1.0 for member in self.members]
        # The concatenation adds squares, so it takes the rates' roots.
        self._stretch = [math.sqrt(rate) for rate in self._rates]
        factor = AMONG_FEW if len(self.cells) <= FEW_CELLS else CANDIDATES_PER_NEIGHBOR
        self._n_candidates = factor * max(self.k, LANES)
        self._spaces = [member.space for member in self.members]
        self._is_plain = len(self.members) == 1 and self._spaces[0].measure is None
        self._radii = np.full((len(self.members), len(self._spaces[0].present)), np.nan, np.float32)

    def neighbors(self, rows: Ints, queries: list[Space] | None, workers: Workers) -> Neighbors:
        """Return the neighbors of `rows`: some of the cells themselves, or of `queries`, a space per member."""
        is_own = queries is None
        # Among the cells themselves all ask, because a candidate's own candidates tell its radius.
        asking, askers = (self._spaces, self.cells) if queries is None else (queries, rows)
        wanted = self.k if self._is_plain else self._n_candidates
        k, wanted = (min(count, len(self.cells) - is_own) for count in (self.k, wanted))
        if is_own:
            found = self._named(self._build(len(asking), wanted, workers).neighbors(workers))
        else:
            found = self._ask(asking, askers, wanted, workers)
        if not self._is_plain:
            candidates = found.indices
            del found
            for listed in (space.listed for space in asking if space.listed is not None):
                candidates = self._widened(candidates, listed[askers])
            found = self._choose(asking, askers, candidates, k, workers, is_own=is_own)
        if len(rows) == len(askers):
            return found
        places = np.searchsorted(askers, rows)
        return Neighbors(found.indices[places], found.distances[places])

    def _build(self, n_views: int, k: int, workers: Workers) -> InvertedFile:
        points = concatenate(self._spaces[:n_views], self._stretch[:n_views], self.cells)
        return InvertedFile.build(points, "euclidean", k, workers, exact=self.exact)

    def _ask(self, asking: list[Space], rows: Ints, k: int, workers: Workers) -> Neighbors:
        """Return the nearest cells in the concatenation of the first so many views as `asking` has."""
        if (key := (len(asking), k)) not in self._indexes:
            self._indexes[key] = self._build(*key, workers)
        return self._named(
            self._indexes[key].query(concatenate(asking, self._stretch[: len(asking)], rows), workers)
        )

    def _named(self, near: Neighbors) -> Neighbors:
        is_everyone = len(self.cells) == len(self._spaces[0].present)
        return near if is_everyone else Neighbors(self.cells[near.indices], near.distances)

    def _widened(self, candidates: Ints, more: Ints) -> Ints:
        """Add further candidates. Any that will not do repeats the row's first, which marks it as a gap."""
        is_new = np.isin(more, self.cells)
        for column in candidates.T:
            is_new &= more != column[:, None]
        return np.hstack([candidates, np.where(is_new, more, candidates[:, :1])])

    def _choose(
        self, asking: list[Space], rows: Ints, candidates: Ints, k: int, workers: Workers, *, is_own: bool
    ) -> Neighbors:
        apart, radii, reach = self._measure(asking, rows, candidates, workers)
        if is_own:
            self._radii[:, rows] = radii
        found = self._rank(candidates, apart, radii, None, k, workers)
        del apart
        if not (self.protects_rare and len(asking) > 1 and asking[0].measure is None):
            return found
        rare, nearest, shares = self._rare(asking[0], rows, reach, k, workers, is_own=is_own)
        if len(rare):
            candidates = self._widened(candidates[rare], nearest)
            apart = self._measure(asking, rows[rare], candidates, workers)[0]
            again = self._rank(candidates, apart, radii[:, rare], shares, k, workers)
            found.indices[rare], found.distances[rare] = again.indices, again.distances
        return found

    def _measure(
        self, asking: list[Space], rows: Ints, candidates: Ints, workers: Workers
    ) -> tuple[Floats, Floats, Floats]:
        """Return by view the candidates' distances and each row's radius, and its k-th distance in the anchor."""
        apart = np.empty((len(asking), *candidates.shape), np.float32)
        radii, reach = np.zeros(apart.shape[:2], np.float32), np.empty(len(rows), np.float32)
        last = max(1, min(self.k, len(self.cells) - 1, candidates.shape[1])) - 1
        n_sure = min(self._n_candidates, len(self.cells) - 1)  # the columns that hold no gap

        def measure(block: int) -> None:
            at = slice(block * BLOCK, (block + 1) * BLOCK)
            is_gap = _gaps(candidates[at])
            for view, member in enumerate(self.members):
                distances = apart[view, at]
                distances[:] = asking[view].distances(rows[at], member.space, candidates[at])
                if member.space.is_label or len(asking) == 1:
                    continue
                ladder = np.sort(
                    np.where(is_gap, np.float32(np.inf), distances) if is_gap.any() else distances, axis=1
                )
                radii[view, at] = ladder[:, (last + 1) // 2]
                if view == 0:
                    reach[at] = ladder[:, last]
                if (connectivity := member.calibration.local_connectivity) > 1:
                    np.maximum(distances, _interpolated(ladder[:, :n_sure], connectivity - 1), out=distances)

        workers.map(measure, -(-len(rows) // BLOCK), "views")
        return apart, radii, reach

    def _rank(
        self, candidates: Ints, apart: Floats, radii: Floats, shares: Floats | None, k: int, workers: Workers
    ) -> Neighbors:
        """Keep the `k` cheapest candidates. `shares` scale each row's views other than the anchor."""
        self._learn_radii(candidates, workers)
        found = Neighbors(np.empty((len(candidates), k), np.int32), np.empty((len(candidates), k), np.float32))

        def rank(block: int) -> None:
            at = slice(block * BLOCK, (block + 1) * BLOCK)
            others = candidates[at]
            costs = np.zeros(others.shape, np.float32)
            for view, member in enumerate(self.members):
                # Two radii differ by no more than the cells' distance, were they exact. So only twins cost 0.
                cost = radii[view, at, None] - self._radii[view].take(others)
                cost = apart[view, at] + np.float32(HUB_SHARE) * np.clip(cost, -apart[view, at], apart[view, at])
                rate = np.float32(self._rates[view])
                costs += cost * (
                    rate if shares is None or view == 0 or member.space.is_label else rate * shares[at]
                )
            costs[_gaps(others)] = np.inf
            found.indices[at], found.distances[at] = cheapest(others, costs, k)

        workers.map(rank, -(-len(candidates) // BLOCK))
        return found

    def _learn_radii(self, candidates: Ints, workers: Workers) -> None:
        """Find the radii of the cells that new cells have met."""
        is_unknown = np.isnan(self._radii[-1])
        if is_unknown[self.cells].any() and len(met := np.unique(candidates[is_unknown[candidates]])):
            wanted = min(self._n_candidates, len(self.cells))
            theirs = self._ask(self._spaces, met, wanted, workers).indices
            self._radii[:, met] = self._measure(self._spaces, met, without_self(theirs, met), workers)[1]

    def _rare(
        self, asking: Space, rows: Ints, reach: Floats, k: int, workers: Workers, *, is_own: bool
    ) -> tuple[Array, Ints, Floats]:
        """Return which of `rows` are of rare types, their neighbors in the anchor, and the other views' share.

        `reach` is known from the candidates, and is never less than a cell's true k-th distance.
        """
        if not (reach > RARE_FROM * MIN_USUAL).any():
            return rows[:0], rows[:0], reach[:0]
        count, stretch = min(self.k + 1, len(self.cells)), np.float32(self._stretch[0])
        sampled = self._ask(self._spaces[:1], sample_of(self.cells, N_USUAL_CELLS), count, workers)
        usual = max(np.median(sampled.distances[:, -1]) / stretch, np.float32(MIN_USUAL))
        if not len(doubtful := np.flatnonzero(reach > RARE_FROM * usual)):
            return rows[:0], rows[:0], reach[:0]
        near = self._ask([asking], rows[doubtful], count, workers)
        ratios = near.distances[:, k - 1 + is_own] / (stretch * usual)
        shares: Array = np.clip((RARE_AT - ratios) / (RARE_AT - RARE_FROM), 0, 1)
        nearest = without_self(near.indices, rows[doubtful]) if is_own else near.indices
        return doubtful[shares < 1], nearest[shares < 1], shares[shares < 1, None]


def _gaps(candidates: Ints) -> Array:
    is_gap = candidates == candidates[:, :1]
    is_gap[:, 0] = False
    return is_gap


def _interpolated(ladder: Floats, rung: float) -> Floats:
    below, above = (ladder[:, [min(int(rung) + step, ladder.shape[1] - 1)]] for step in (0, 1))
    return below + np.float32(rung % 1) * (above - below)
