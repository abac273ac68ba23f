"""Euclidean neighbors from an inverted file, whose probes are tuned to a target recall on the data."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...arrays import Array, Floats, Groups, Ints, Neighbors, by_size, stable_order
from ...backend.simd import PANEL
from ...backend.workers import Workers
from ...linalg import point_distances
from ..frame import Frame
from .block import MAX_QUERIES, Block, Queries
from .duplicates import unite_duplicates
from .kmeans import count_outliers, nearest_centre, nearest_lists, outside_in, partition
from .probes import NEAR_RANK, Probes, needed_cosines, own_cosines
from .quantizer import EMPTY_SCORE, Codes, encode, quantization_errors
from .scan import search_groups

# Up to here an exact search costs little more than tuning an approximate one.
MAX_EXACT_CELLS = 10_000
# The share of true neighbors that may be missed, by the number of cells. A small type that borders a large
# one misses about four times as many. In a large atlas the last per cent costs the most.
MISS_RATE = {100_000: 0.005, 1_000_000: 0.01, 10_000_000: 0.016}
# Smaller lists fit a neighborhood more tightly; each costs a query a fixed overhead.
LIST_SIZE = {10_000: 256, 100_000: 448, 1_000_000: 1000, 10_000_000: 2200}
# The recall sample: cells that are searched exactly to tune the probes. They measure recall to about 0.002.
N_RECALL_CELLS, RECALL_CELLS_PER_TASK = 512, 128
# The part of the miss rate that is spent on ignoring far lists altogether.
FAR_LIST_SHARE = 0.15
# The error of a quantized distance has a standard deviation of 0.41 grid steps, if values round at random.
LIKELY_SLACK, SHARE_BEYOND_SLACK = 0.9, 0.025
MAX_RECALL_NEIGHBORS = 32
# Lower limits on the tuned probes, for rare cells unlike any in the recall sample. With this reach, a query
# probes every centre that lies nearer to it than its own.
MIN_REACH = 4.0
# Among few cells a common type fits into a few lists, so the sample asks for less than rare types need.
MIN_COSINE = {10_000: 0.56, 50_000: 0.51, 150_000: 0.45}
# The share of cells that count as lying in fewer dimensions than usual.
UNUSUAL_SHARE = 0.5
# Tasks differ in cost, so there are many; and none is long, so that Ctrl-C takes effect soon.
SCANS_PER_THREAD, LISTS_PER_TASK, WORK_PER_TASK = 16, 4096, 1 << 28
# Each task allocates its scratch arrays, which fewer queries would not repay.
MIN_QUERIES_PER_TASK = 200


@dataclass(frozen=True)
class InvertedFile:
    """Cells in lists, ready to give their `k` nearest to each other or to new cells."""

    frame: Frame
    points: Floats
    lists: Groups
    centres: Floats
    codes: Codes
    k: int
    probes: Probes

    @classmethod
    def build(
        cls,
        matrix: Array,
        metric: str,
        k: int,
        workers: Workers,
        *,
        exact: bool = False,
        max_exact: int | None = None,
        n_sure: int | None = None,
    ) -> Self:
        """Index the rows of `matrix`. The search is exact on request, and up to `max_exact` rows or where cheap.

        Elsewhere, neighbors after the first `n_sure` are near but need not be the nearest.
        """
        frame = Frame.fit(matrix, metric, workers)
        points = frame.apply(matrix, workers)
        lists, centres = partition(points, frame.n_features, int(by_size(LIST_SIZE, len(points))), workers)
        lists, radii = outside_in(points, lists, centres, workers)
        # Outliers get a list of their own around the same centre, or they would coarsen the others' grid.
        n_outliers = count_outliers(lists, radii)
        lists = Groups(np.union1d(lists.starts, lists.starts[:-1] + n_outliers), lists.members)
        centres = np.repeat(centres, 1 + (n_outliers > 0), axis=0)
        codes = encode(points, frame.n_features, lists, radii, workers)
        # Rounding moves a query and a cell by at most half a step each along every axis.
        exhaustive = Probes(k, np.inf, np.inf, 0.0, float(np.sqrt(frame.n_features)))
        index = cls(frame, points, lists, centres, codes, k, exhaustive)
        if exact or len(points) <= (max_exact or MAX_EXACT_CELLS):
            return index
        return replace(index, probes=index._tune(min(n_sure or k, k), workers))

    def neighbors(self, workers: Workers) -> Neighbors:
        """Return each indexed cell's nearest other cells."""
        found = self._search(self.points, np.arange(len(self.points), dtype=np.int32), self.lists, workers)
        unite_duplicates(self.points, found)
        return found

    def query(self, matrix: Array, workers: Workers) -> Neighbors:
        """Return the nearest indexed cells of new rows. No row's result depends on the others."""
        points, rows = self.frame.apply(matrix, workers), np.arange(len(matrix), dtype=np.int32)
        labels = nearest_centre(points, rows, self.centres, self.frame.n_features, workers)
        by_list, _ = outside_in(points, Groups.from_labels(labels, len(self.centres)), self.centres, workers)
        return self._search(points, np.full_like(rows, -1), by_list, workers)

    def _search(self, points: Floats, own_cell: Ints, by_list: Groups, workers: Workers) -> Neighbors:
        queries = self._queries(points, own_cell)
        groups, own_lists = by_list.cut(min(MAX_QUERIES, 1 + WORK_PER_TASK // self.k**2))
        n_tasks = min(SCANS_PER_THREAD * workers.n_threads, 1 + len(points) // MIN_QUERIES_PER_TASK)
        step = max(1, min(len(own_lists) // n_tasks, LISTS_PER_TASK // max(len(self.centres), 4 * self.k)))

        def search(task: int) -> None:
            lists = self._by_distance(own_lists[task * step : (task + 1) * step])
            some = Groups(groups.starts[task * step :][: step + 1], groups.members)
            self._scan(queries, some, lists, self.probes)

        workers.map(search, -(-len(own_lists) // step), "neighbors")
        workers.ranges(lambda start, stop: self.frame.distances(queries.squared[start:stop]), len(points), 1 << 14)
        return Neighbors(queries.found, queries.squared)

    def _by_distance(self, own_lists: Ints) -> Ints:
        return nearest_lists(self.centres[own_lists], self.centres)

    def _queries(self, points: Floats, own_cell: Ints) -> Queries:
        shape = (len(points), self.k)
        return Queries(points, own_cell, np.empty(shape, np.int32), np.empty(shape, np.float32))

    def _scan(self, queries: Queries, groups: Groups, lists: Ints, probes: Probes) -> None:
        n_queries, n_panels = (int(np.diff(starts).max()) for starts in (groups.starts, self.codes.first_panel))
        block = Block.of(n_queries, self.frame.n_features, self.k, n_panels)
        search_groups(self.points, self.centres, self.codes, queries, groups, lists, probes, block)

    def _tune(self, n_sure: int, workers: Workers) -> Probes:
        """Return the fewest probes that find enough of the recall sample's true neighbors."""
        n_cells, n_lists = len(self.points), len(self.centres)
        list_of = np.empty(n_cells, np.int32)
        list_of[self.lists.members] = np.repeat(np.arange(n_lists, dtype=np.int32), np.diff(self.lists.starts))
        slots, panel_of = np.flatnonzero(self.codes.bias.ravel() > EMPTY_SCORE), np.empty_like(list_of)
        panel_of[self.codes.cells[slots]] = slots // PANEL
        # Cells at even steps through the lists sample every region in its proportion.
        places = (2 * np.arange(N_RECALL_CELLS) + 1) * n_cells // (2 * N_RECALL_CELLS)
        sample, slack = self.lists.members[places], self._slack(places, list_of)
        exhaustive = Probes(n_sure, np.inf, np.inf, 0.0, slack)

        def measure(task: int) -> list[Array]:
            rows = sample[task * RECALL_CELLS_PER_TASK : (task + 1) * RECALL_CELLS_PER_TASK]
            queries, own_lists = self._queries(self.points[rows], rows), list_of[rows]
            lists = self._by_distance(own_lists)
            ranks = np.empty_like(lists)
            np.put_along_axis(ranks, lists, np.arange(n_lists, dtype=np.int32), axis=1)
            together = Groups(np.array([0, len(rows)]), np.arange(len(rows), dtype=np.int32))
            self._scan(queries, together, stable_order(ranks.min(axis=0))[None], exhaustive)
            found = queries.found[:, : n_sure : -(-n_sure // MAX_RECALL_NEIGHBORS)]
            apart = point_distances(self.centres, own_lists, self.centres, list_of[found]) ** 2
            to_list = point_distances(self.points, rows, self.centres, list_of[found]) ** 2
            to_centre = point_distances(self.points, rows, self.centres, own_lists[:, None]) ** 2
            bound, near = queries.squared[:, [n_sure - 1]], queries.squared[:, [min(NEAR_RANK, n_sure - 1)]]
            # A cell among its duplicates finds them at once, so it is no evidence of what other cells need.
            return [part[bound[:, 0] > 0] for part in (apart, to_list, bound, to_centre, near, panel_of[found])]

        parts = zip(*workers.map(measure, N_RECALL_CELLS // RECALL_CELLS_PER_TASK), strict=True)
        apart, to_list, bound, to_centre, near, panels = map(np.concatenate, parts)
        miss_rate = by_size(MISS_RATE, n_cells)
        reaches = apart / np.maximum(to_centre, bound)
        reach = max(_upper_quantile(reaches, FAR_LIST_SHARE * miss_rate), MIN_REACH)
        usual = _upper_quantile(own_cosines(to_centre, near), UNUSUAL_SHARE)
        cosines = needed_cosines(to_list, bound, to_centre, near, self.codes.shells[panels], usual)
        max_cosine = _upper_quantile(np.where(reaches <= reach, np.where(apart, cosines, 0), np.inf), miss_rate)
        return Probes(n_sure, reach, max(max_cosine, by_size(MIN_COSINE, n_cells)), usual, slack)

    def _slack(self, places: Array, list_of: Ints) -> float:
        """Return an error that few quantized distances exceed. On count data, rounding errors are correlated."""
        left, right = self.lists.members[places], self.lists.members[places - 1]
        is_pair = list_of[left] == list_of[right]
        left, right = left[is_pair], right[is_pair]
        errors = quantization_errors(self.points[left], self.points[right], list_of[left], self.codes)
        return max(LIKELY_SLACK, _upper_quantile(errors, SHARE_BEYOND_SLACK))


def _upper_quantile(values: Array, share_above: float) -> float:
    return float(np.sort(np.append(values, 0))[-1 - int(share_above * values.size)])
