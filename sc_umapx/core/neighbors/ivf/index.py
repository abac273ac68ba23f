"""Euclidean neighbors from an inverted file, searched as widely as the data proves to need."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...arrays import Array, Floats, Groups, Ints, Neighbors, by_size, stable_order
from ...backend.workers import Workers
from ..frame import Frame
from .block import MAX_QUERIES, Block, Queries
from .duplicates import unite_duplicates
from .kmeans import nearest_centre, nearest_lists, partition
from .probes import Probes, needed_cosines, own_cosines
from .quantizer import NEVER, PANEL, Codes, coding_errors, encode
from .scan import search_groups

# Up to here an exact search costs little more than tuning an approximate one.
MAX_EXACT_CELLS = 10_000
# The share of true neighbors that may be missed, by the number of cells. In a large atlas the
# next nearest cells are nearly as close, and the last few per cent cost the most.
MISS_RATE = {100_000: 0.007, 1_000_000: 0.017, 3_000_000: 0.06, 10_000_000: 0.13}
# Smaller lists fit a neighborhood more tightly; each costs a query a fixed overhead.
LIST_SIZE = {10_000: 256, 100_000: 448, 1_000_000: 1000, 10_000_000: 2200}
# The cells searched exactly to tune the reach; they measure recall to about 0.002.
N_PILOTS, PILOTS_PER_TASK = 512, 128
# The part of the miss rate that is spent on ignoring far lists altogether.
FAR_LIST_SHARE = 0.15
# Far lists matter to a few odd cells, so the pilots' need is rough. A list that nobody wants costs little.
LIST_MARGIN = 1.25
# The error of a coded distance has a standard deviation of 0.41 grid steps, if values round at random.
LIKELY_SLACK, SHARE_BEYOND_SLACK = 0.9, 0.025
MAX_PILOT_NEIGHBORS = 32
# A floor under the tuned reach, for the rare cells that no pilot stood for.
MIN_LISTS, MIN_COSINE = 16, 0.4
# The share of cells that count as lying in fewer dimensions than usual.
UNUSUAL_SHARE = 0.25
# Tasks differ in cost, so there are many; and none is long, so that Ctrl-C is heard.
TASKS_PER_THREAD, LISTS_PER_TASK, WORK_PER_TASK = 16, 4096, 1 << 28


@dataclass(frozen=True)
class InvertedFile:
    """Cells in lists, ready to give their `k` nearest to each other or to new cells."""

    frame: Frame
    points: Floats
    lists: Groups
    centres: Floats
    codes: Codes
    k: int
    reach: Probes

    @classmethod
    def build(
        cls,
        matrix: Array,
        metric: str,
        k: int,
        workers: Workers,
        *,
        exact: bool = False,
        n_sure: int | None = None,
    ) -> Self:
        """Index the rows of `matrix`. The search is exact on request, and wherever that is cheap.

        Elsewhere, neighbors after the first `n_sure` are near but need not be the nearest.
        """
        frame = Frame.fit(matrix, metric, workers)
        points = frame.apply(matrix, workers)
        lists, centres = partition(points, frame.n_features, int(by_size(LIST_SIZE, len(points))), workers)
        codes = encode(points, frame.n_features, lists, centres, workers)
        # Rounding moves a query and a cell by at most half a step each along every axis.
        everything = Probes(k, lists.n_groups, np.inf, 0.0, float(np.sqrt(frame.n_features)))
        index = cls(frame, points, lists, centres, codes, k, everything)
        if exact or len(points) <= MAX_EXACT_CELLS:
            return index
        return replace(index, reach=index._tune(min(n_sure or k, k), workers))

    def neighbors(self, workers: Workers) -> Neighbors:
        """Return each indexed cell's nearest other cells."""
        found = self._search(self.points, np.arange(len(self.points), dtype=np.int32), self.lists, workers)
        unite_duplicates(self.points, found)
        return found

    def query(self, matrix: Array, workers: Workers) -> Neighbors:
        """Return the nearest indexed cells of new rows. No row's result depends on the others."""
        points, rows = self.frame.apply(matrix, workers), np.arange(len(matrix), dtype=np.int32)
        homes = nearest_centre(points, rows, self.centres, self.frame.n_features, workers)
        return self._search(points, np.full_like(rows, -1), Groups.from_labels(homes, len(self.centres)), workers)

    def _search(self, points: Floats, own_cell: Ints, by_home: Groups, workers: Workers) -> Neighbors:
        queries, (groups, homes) = (
            self._queries(points, own_cell),
            by_home.cut(min(MAX_QUERIES, 1 + WORK_PER_TASK // self.k**2)),
        )
        enough = int(np.searchsorted(np.cumsum(np.sort(np.diff(self.lists.starts))), self.k + 1)) + 1
        n_lists = min(max(self.reach.n_lists, enough), len(self.centres))
        step = max(
            1,
            min(len(homes) // (TASKS_PER_THREAD * workers.n_threads), LISTS_PER_TASK // max(n_lists, 4 * self.k)),
        )

        def search(task: int) -> None:
            lists = nearest_lists(self.centres, homes[task * step : (task + 1) * step], n_lists)
            self._scan(
                queries, Groups(groups.starts[task * step :][: step + 1], groups.members), lists, self.reach
            )

        workers.map(search, -(-len(homes) // step), "neighbors")
        workers.ranges(lambda start, stop: self.frame.distances(queries.squared[start:stop]), len(points), 1 << 14)
        return Neighbors(queries.found, queries.squared)

    def _queries(self, points: Floats, own_cell: Ints) -> Queries:
        shape = (len(points), self.k)
        return Queries(points, own_cell, np.empty(shape, np.int32), np.empty(shape, np.float32))

    def _scan(self, queries: Queries, groups: Groups, lists: Ints, reach: Probes) -> None:
        n_queries, n_panels = (int(np.diff(starts).max()) for starts in (groups.starts, self.codes.first_panel))
        block = Block.of(n_queries, self.frame.n_features, self.k, n_panels)
        search_groups(self.points, self.centres, self.codes, queries, groups, lists, reach, block)

    def _tune(self, n_sure: int, workers: Workers) -> Probes:
        """Return the least reach that finds enough of a few pilot cells' true neighbors."""
        n_cells, n_lists = len(self.points), len(self.centres)
        list_of = np.empty(n_cells, np.int32)
        list_of[self.lists.members] = np.repeat(np.arange(n_lists, dtype=np.int32), np.diff(self.lists.starts))
        slots, panel_of = np.flatnonzero(self.codes.bias.ravel() > NEVER), np.empty_like(list_of)
        panel_of[self.codes.cells[slots]] = slots // PANEL
        # Cells at even steps through the lists sample every region in its proportion.
        places = (2 * np.arange(N_PILOTS) + 1) * n_cells // (2 * N_PILOTS)
        pilots, slack = self.lists.members[places], self._slack(places, list_of)
        widest = Probes(n_sure, n_lists, np.inf, 0.0, slack)

        def needs(task: int) -> list[Array]:
            rows = pilots[task * PILOTS_PER_TASK : (task + 1) * PILOTS_PER_TASK]
            queries, homes = self._queries(self.points[rows], rows), list_of[rows]
            lists = nearest_lists(self.centres, homes, n_lists)
            ranks = np.empty_like(lists)
            np.put_along_axis(ranks, lists, np.arange(n_lists, dtype=np.int32), axis=1)
            together = Groups(np.array([0, len(rows)]), np.arange(len(rows), dtype=np.int32))
            self._scan(queries, together, stable_order(ranks.min(axis=0))[None], widest)
            found = queries.found[:, : n_sure : -(-n_sure // MAX_PILOT_NEIGHBORS)]
            gaps, from_home = self._gaps(queries.points, homes, list_of[found])
            ranks, within = np.take_along_axis(ranks, list_of[found], axis=1), queries.squared[:, [n_sure - 1]]
            # A cell among its own copies finds them at once, and says nothing of the others' needs.
            return [values[within[:, 0] > 0] for values in (ranks, gaps, from_home, within, panel_of[found])]

        parts = zip(*workers.map(needs, N_PILOTS // PILOTS_PER_TASK), strict=True)
        ranks, gaps, from_home, within, panels = map(np.concatenate, parts)
        miss_rate = by_size(MISS_RATE, n_cells)
        n_near = int(_upper_quantile(ranks, FAR_LIST_SHARE * miss_rate)) + 1
        usual = max(_upper_quantile(own_cosines(from_home, within), UNUSUAL_SHARE), -1.0)
        cosines = needed_cosines(gaps, from_home, within, self.codes.shells[panels], usual)
        max_cosine = _upper_quantile(np.where(ranks < n_near, np.where(ranks, cosines, 0), np.inf), miss_rate)
        n_near = max(int(LIST_MARGIN * n_near), MIN_LISTS)
        return Probes(n_sure, n_near, max(max_cosine, usual, MIN_COSINE), usual, slack)

    def _slack(self, places: Array, list_of: Ints) -> float:
        """Return an error that few coded distances exceed. Counts round alike, so their errors add up."""
        left, right = self.lists.members[places], self.lists.members[places - 1]
        is_pair = list_of[left] == list_of[right]
        left, right = left[is_pair], right[is_pair]
        errors = coding_errors(self.points[left], self.points[right], list_of[left], self.codes)
        return max(LIKELY_SLACK, _upper_quantile(errors, SHARE_BEYOND_SLACK))

    def _gaps(self, points: Floats, homes: Ints, targets: Ints) -> tuple[Array, Array]:
        """Return how much farther, squared, each query's target lists are than its home, and how far that is."""
        apart, way = self.centres[targets] - self.centres[homes, None], (points - self.centres[homes])[:, None]
        return (apart * (apart - 2 * way)).sum(axis=2), (way * way).sum(axis=2)


def _upper_quantile(values: Array, share_above: float) -> float:
    return float(np.sort(np.append(values, 0))[-1 - int(share_above * values.size)])
