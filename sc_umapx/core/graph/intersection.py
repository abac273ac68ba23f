"""The nearest cells by a weighted intersection of views, among cells that have them all.

Memberships fall exponentially with distance, so their weighted product is a weighted sum of distances:
a pair's cost. The nearest cells in the views' concatenation are the candidates, re-ranked by cost.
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
CANDIDATES_PER_NEIGHBOR, CANDIDATES_IF_FEW, FEW_CELLS = 2, 3, 30_000
# Hubness correction: this share of a candidate's own radius is taken off its distance. Without it, the
# cells with the least noise, and those of abundant types, would be every cell's neighbors.
HUB_SHARE = 0.8
# A cell's sparseness is the mean k-th distance in the anchor of itself and its nearer neighbors there, since noise
# raises only its own. Where that is this many times the usual, and that of its densest joint neighbors, the other
# views have swapped common cells in for a rare type's. Their weights fall to zero between these two ratios.
RARE_FROM, RARE_AT = 1.1, 1.3
# The usual distance counts as at least this share of the anchor's scale: nearer cells are of one type.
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
    """A search for the `k` nearest of `cells`. Indexes and radii are cached between blocks of new cells."""

    members: list[Member]
    cells: Ints
    k: int
    exact: bool
    protects_rare: bool
    _indexes: dict[tuple[int, int], InvertedFile] = field(default_factory=dict)

    def __post_init__(self) -> None:
        top = max(member.rate for member in self.members)
        self._rates = [member.rate / top if top else 1.0 for member in self.members]
        # Squared distances add up in the concatenation, so each view is scaled by the root of its rate.
        self._scales = [math.sqrt(rate) for rate in self._rates]
        factor = CANDIDATES_IF_FEW if len(self.cells) <= FEW_CELLS else CANDIDATES_PER_NEIGHBOR
        self._n_candidates = factor * max(self.k, LANES)
        self._spaces = [member.space for member in self.members]
        self._is_plain = len(self.members) == 1 and self._spaces[0].measure is None
        self._radii = np.full((len(self.members), len(self._spaces[0].present)), np.nan, np.float32)
        self._kth_distances = np.empty_like(self._radii[0])  # in the anchor; known where the radii are

    def neighbors(self, rows: Ints, queries: list[Space] | None, workers: Workers) -> Neighbors:
        """Return the neighbors of `rows`: some of the cells themselves, or of `queries`, a space per member."""
        is_own = queries is None
        # Without `queries`, all cells are searched, because a candidate's radius comes from its own candidates.
        spaces, query_rows = (self._spaces, self.cells) if queries is None else (queries, rows)
        wanted = self.k if self._is_plain else self._n_candidates
        k, wanted = (min(count, len(self.cells) - is_own) for count in (self.k, wanted))
        if is_own:
            found = self._as_cells(self._build(len(spaces), wanted, workers).neighbors(workers))
        else:
            found = self._query(spaces, query_rows, wanted, workers)
        if not self._is_plain:
            candidates = found.indices
            del found
            for listed in (space.listed for space in spaces if space.listed is not None):
                candidates = self._widened(candidates, listed[query_rows])
            found = self._choose(spaces, query_rows, candidates, k, workers, is_own=is_own)
        if len(rows) == len(query_rows):
            return found
        places = np.searchsorted(query_rows, rows)
        return Neighbors(found.indices[places], found.distances[places])

    def _build(self, n_views: int, k: int, workers: Workers) -> InvertedFile:
        points = concatenate(self._spaces[:n_views], self._scales[:n_views], self.cells)
        return InvertedFile.build(points, "euclidean", k, workers, exact=self.exact)

    def _query(self, spaces: list[Space], rows: Ints, k: int, workers: Workers) -> Neighbors:
        """Return the nearest cells in the concatenation of the first `len(spaces)` views."""
        if (key := (len(spaces), k)) not in self._indexes:
            self._indexes[key] = self._build(*key, workers)
        points = concatenate(spaces, self._scales[: len(spaces)], rows)
        return self._as_cells(self._indexes[key].query(points, workers))

    def _as_cells(self, near: Neighbors) -> Neighbors:
        has_all_cells = len(self.cells) == len(self._spaces[0].present)
        return near if has_all_cells else Neighbors(self.cells[near.indices], near.distances)

    def _widened(self, candidates: Ints, more: Ints) -> Ints:
        """Add further candidates. A repeated or ineligible one becomes padding: a copy of the row's first."""
        is_new = np.isin(more, self.cells)
        for column in candidates.T:
            is_new &= more != column[:, None]
        return np.hstack([candidates, np.where(is_new, more, candidates[:, :1])])

    def _choose(
        self, spaces: list[Space], rows: Ints, candidates: Ints, k: int, workers: Workers, *, is_own: bool
    ) -> Neighbors:
        apart, radii, kth_distance = self._measure(spaces, rows, candidates, workers)
        if is_own:
            self._radii[:, rows], self._kth_distances[rows] = radii, kth_distance
        found = self._rank(candidates, apart, radii, None, k, workers)
        del apart
        if not (self.protects_rare and len(spaces) > 1 and spaces[0].measure is None):
            return found
        rare, nearest, shares = self._rare(spaces[0], rows, kth_distance, found.indices, workers, is_own=is_own)
        if len(rare):
            candidates = self._widened(candidates[rare], nearest)
            apart = self._measure(spaces, rows[rare], candidates, workers)[0]
            again = self._rank(candidates, apart, radii[:, rare], shares, k, workers)
            found.indices[rare], found.distances[rare] = again.indices, again.distances
        return found

    def _measure(
        self, spaces: list[Space], rows: Ints, candidates: Ints, workers: Workers
    ) -> tuple[Floats, Floats, Floats]:
        """Return by view the candidates' distances and each row's radius, and its k-th distance in the anchor."""
        apart = np.empty((len(spaces), *candidates.shape), np.float32)
        radii, kth_distance = np.zeros(apart.shape[:2], np.float32), np.empty(len(rows), np.float32)
        last = max(1, min(self.k, len(self.cells) - 1, candidates.shape[1])) - 1
        n_unpadded = min(self._n_candidates, len(self.cells) - 1)  # the columns that hold no padding

        def measure(block: int) -> None:
            at = slice(block * BLOCK, (block + 1) * BLOCK)
            is_padding = _is_padding(candidates[at])
            for view, member in enumerate(self.members):
                distances = apart[view, at]
                distances[:] = spaces[view].distances(rows[at], member.space, candidates[at])
                if member.space.is_label or len(spaces) == 1:
                    continue
                masked = np.where(is_padding, np.float32(np.inf), distances) if is_padding.any() else distances
                ascending = np.sort(masked, axis=1)
                radii[view, at] = ascending[:, (last + 1) // 2]
                if view == 0:
                    kth_distance[at] = ascending[:, last]
                if (connectivity := member.calibration.local_connectivity) > 1:
                    np.maximum(
                        distances, _interpolated(ascending[:, :n_unpadded], connectivity - 1), out=distances
                    )

        workers.map(measure, -(-len(rows) // BLOCK), "views")
        return apart, radii, kth_distance

    def _rank(
        self, candidates: Ints, apart: Floats, radii: Floats, shares: Floats | None, k: int, workers: Workers
    ) -> Neighbors:
        """Keep the `k` cheapest candidates. `shares` scale each row's views other than the anchor."""
        self._cache_radii(candidates, workers)
        found = Neighbors(np.empty((len(candidates), k), np.int32), np.empty((len(candidates), k), np.float32))

        def rank(block: int) -> None:
            at = slice(block * BLOCK, (block + 1) * BLOCK)
            others = candidates[at]
            costs = np.zeros(others.shape, np.float32)
            for view, member in enumerate(self.members):
                # Exact radii differ by at most the cells' distance. Clipped to that, only duplicates cost 0.
                cost = radii[view, at, None] - self._radii[view].take(others)
                cost = apart[view, at] + np.float32(HUB_SHARE) * np.clip(cost, -apart[view, at], apart[view, at])
                rate = np.float32(self._rates[view])
                costs += cost * (
                    rate if shares is None or view == 0 or member.space.is_label else rate * shares[at]
                )
            costs[_is_padding(others)] = np.inf
            found.indices[at], found.distances[at] = cheapest(others, costs, k)

        workers.map(rank, -(-len(candidates) // BLOCK))
        return found

    def _cache_radii(self, candidates: Ints, workers: Workers) -> None:
        """Compute and cache the radii of any candidates that have none yet."""
        is_unknown = np.isnan(self._radii[-1])
        if is_unknown[self.cells].any() and len(missing := np.unique(candidates[is_unknown[candidates]])):
            wanted = min(self._n_candidates, len(self.cells))
            theirs = self._query(self._spaces, missing, wanted, workers).indices
            measured = self._measure(self._spaces, missing, without_self(theirs, missing), workers)
            _, self._radii[:, missing], self._kth_distances[missing] = measured

    def _rare(
        self, anchor: Space, rows: Ints, kth_distance: Floats, joint: Ints, workers: Workers, *, is_own: bool
    ) -> tuple[Array, Ints, Floats]:
        """Return which of `rows` are of rare types, their neighbors in the anchor, and the other views' share.

        `kth_distance` is the k-th distance among the candidates, and so an upper bound on the true one.
        `joint` holds the neighbors that all views chose.
        """
        none = rows[:0], rows[:0], kth_distance[:0]
        if not (kth_distance > RARE_FROM * MIN_USUAL).any():
            return none
        count, sample = min(self.k + 1, len(self.cells)), sample_of(self.cells, N_USUAL_CELLS)
        sampled = self._query(self._spaces[:1], sample, count, workers).indices
        usual = max(np.median(self._sparseness(sampled, workers)), np.float32(MIN_USUAL))
        sparse = np.flatnonzero(kth_distance > RARE_FROM * usual)
        densest = np.sort(self._kth_distances[joint[sparse]], axis=1)[:, : 1 + self.k // 4].mean(axis=1)
        standard = np.maximum(densest, usual)
        is_suspect = kth_distance[sparse] > RARE_FROM * standard
        if not len(maybe_rare := sparse[is_suspect]):
            return none
        nearest = self._query([anchor], rows[maybe_rare], count, workers).indices
        ratios = self._sparseness(nearest, workers) / standard[is_suspect]
        shares: Array = np.clip((RARE_AT - ratios) / (RARE_AT - RARE_FROM), 0, 1)
        nearest = without_self(nearest, rows[maybe_rare]) if is_own else nearest
        return maybe_rare[shares < 1], nearest[shares < 1], shares[shares < 1, None]

    def _sparseness(self, nearest: Ints, workers: Workers) -> Floats:
        nearer = nearest[:, : 1 + self.k // 2]
        self._cache_radii(nearer, workers)
        return self._kth_distances[nearer].mean(axis=1)


def _is_padding(candidates: Ints) -> Array:
    is_padding = candidates == candidates[:, :1]
    is_padding[:, 0] = False
    return is_padding


def _interpolated(ascending: Floats, position: float) -> Floats:
    below, above = (ascending[:, [min(int(position) + step, ascending.shape[1] - 1)]] for step in (0, 1))
    return below + np.float32(position % 1) * (above - below)
