"""Euclidean neighbours from an inverted file, searched as widely as the data proves to need."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..arrays import Array, Floats, Groups, Ints, Neighbours
from ..linalg import multiply_rows, pad_columns
from ..workers import Workers
from .frame import Frame
from .partition import nearest_centre, partition, rank_centres
from .scan import Block, Codes, encode, scan_lists

# Up to here an exact search costs little more than tuning an approximate one.
MAX_EXACT_CELLS = 10_000
# The share of true neighbours that may be missed, by the number of cells. In a large atlas the
# next nearest cells are nearly as close, and the last few per cent cost the most.
MISS_RATE = {100_000: 0.01, 1_000_000: 0.016, 10_000_000: 0.1}
# The cells searched exactly to tune the reach; they measure recall to about 0.002.
N_PILOTS, PILOTS_PER_TASK = 512, 128
# The part of the miss rate that is spent on ignoring far lists altogether.
FAR_LIST_SHARE = 0.15
# The error of a coded distance has a standard deviation of 0.41 grid steps.
LIKELY_SLACK = 0.9
MAX_BLOCK = 1024


@dataclass(frozen=True)
class Reach:
    """How widely a query looks: among `n_lists` around its own, into those whose border is near.

    A border is near within `border` times the distance of the query's k-th neighbour.
    """

    n_lists: int
    border: float
    slack: float


@dataclass(frozen=True)
class Index:
    """Cells in lists, ready to give their `k` nearest to each other or to new cells."""

    frame: Frame
    points: Floats
    lists: Groups
    centres: Floats
    codes: Codes
    k: int
    reach: Reach

    @classmethod
    def build(cls, matrix: Array, metric: str, k: int, workers: Workers, *, exact: bool = False) -> Self:
        """Index the rows of `matrix`. The search is exact on request, and wherever that is cheap."""
        frame = Frame.fit(matrix, metric, workers)
        points = frame.apply(matrix, workers)
        lists, centres = partition(points, frame.n_features, _list_size(len(points)), workers)
        codes = encode(points, frame.n_features, lists, workers)
        # Rounding moves a query and a cell by at most half a step each along every axis.
        everything = Reach(lists.n_groups, np.inf, float(np.sqrt(frame.n_features)))
        index = cls(frame, points, lists, centres, codes, k, everything)
        if exact or len(points) <= MAX_EXACT_CELLS:
            return index
        return replace(index, reach=index._tune(workers))

    def neighbours(self, workers: Workers) -> Neighbours:
        """Return each indexed cell's nearest other cells."""
        return self._search(self.points, self.lists, workers, are_indexed=True)

    def query(self, matrix: Array, workers: Workers) -> Neighbours:
        """Return the nearest indexed cells of new rows. No row's result depends on the others."""
        queries = self.frame.apply(matrix, workers)
        rows, centres = np.arange(len(queries), dtype=np.int32), self.centres[:, : self.frame.n_features]
        homes = workers.ranges(lambda i, j: nearest_centre(queries, rows[i:j], centres), len(rows), MAX_BLOCK)
        by_home = Groups.from_labels(np.concatenate(homes), len(centres))
        return self._search(queries, by_home, workers, are_indexed=False)

    def _search(self, queries: Floats, by_home: Groups, workers: Workers, *, are_indexed: bool) -> Neighbours:
        shape = (len(queries), self.k)
        result = Neighbours(np.empty(shape, np.int32), np.empty(shape, np.float32))
        sizes = np.diff(self.lists.starts)
        tasks = [
            (home, at) for home, size in enumerate(np.diff(by_home.starts)) for at in range(0, size, MAX_BLOCK)
        ]

        def search_block(task: int) -> None:
            home, at = tasks[task]
            rows = by_home.of(home)[at : at + MAX_BLOCK]
            block = Block.of(queries[rows], rows if are_indexed else np.full_like(rows, -1), self.k)
            lists, squared = rank_centres(self.centres, home)
            enough = int(np.searchsorted(np.cumsum(sizes[lists[: self.k + 1]]), self.k + 1)) + 1
            n_lists = max(self.reach.n_lists, enough)
            self._scan(block, lists[:n_lists], squared[:n_lists])
            result.indices[rows] = block.found[:, : self.k]
            result.distances[rows] = self.frame.distances(block.squared)[:, : self.k]

        workers.map(search_block, len(tasks), "neighbours")
        return result

    def _scan(self, block: Block, lists: Ints, squared_apart: Floats) -> None:
        """Search `lists`, the first of which is the queries' home."""
        n_features, home = self.frame.n_features, self.centres[lists[0]]
        # gap = how much farther, squared, a list's centre is than the home's; the border between
        # the two lies at gap / (2 * the distance between the centres).
        across = pad_columns((home - block.points)[:, :n_features].T * 2)
        gaps = np.empty((len(lists), across.shape[1]), np.float32)
        everyone, no_bias = np.arange(len(lists), dtype=np.int32), np.zeros(across.shape[1], np.float32)
        multiply_rows(self.centres[lists] - home, everyone, across, no_bias, gaps)
        gaps += squared_apart[:, None]
        allowance = np.full(len(lists), np.inf, np.float32)
        np.multiply(np.sqrt(squared_apart), 2 * self.reach.border, out=allowance, where=squared_apart > 0)
        scan_lists(self.points, self.codes, lists, gaps, allowance, self.reach.slack, self.k, block)

    def _tune(self, workers: Workers) -> Reach:
        """Return the least reach that finds enough of a few pilot cells' true neighbours."""
        rng = np.random.default_rng(0)
        pilots = rng.choice(len(self.points), N_PILOTS, replace=False).astype(np.int32)
        n_lists = self.lists.n_groups
        # In random order the k-th distance falls soonest.
        lists = rng.permutation(n_lists).astype(np.int32)
        list_of = np.empty(len(self.points), np.int32)
        list_of[self.lists.members] = np.repeat(np.arange(n_lists, dtype=np.int32), np.diff(self.lists.starts))

        def needs(task: int) -> tuple[Array, Array]:
            rows = pilots[task * PILOTS_PER_TASK : (task + 1) * PILOTS_PER_TASK]
            block = Block.of(self.points[rows], rows, self.k)
            gaps, allowance = np.zeros((n_lists, len(rows)), np.float32), np.ones(n_lists, np.float32)
            scan_lists(self.points, self.codes, lists, gaps, allowance, LIKELY_SLACK, self.k, block)
            return self._needs(block, list_of[rows], list_of[block.found[:, : self.k][:, :: -(-self.k // 32)]])

        ranks, borders = map(np.concatenate, zip(*workers.map(needs, N_PILOTS // PILOTS_PER_TASK), strict=True))
        miss_rate = np.interp(len(self.points), list(MISS_RATE), list(MISS_RATE.values()))
        n_near = int(np.quantile(ranks, 1 - FAR_LIST_SHARE * miss_rate, method="higher")) + 1
        border = np.quantile(np.where(ranks < n_near, borders, np.inf), 1 - miss_rate, method="higher")
        return Reach(n_near, max(float(border), 0.05), LIKELY_SLACK)

    def _needs(self, block: Block, homes: Ints, targets: Ints) -> tuple[Array, Array]:
        """Return the rank and the border distance at which each query would look into its targets."""
        ranks = np.empty_like(targets)
        rank_of = np.empty(len(self.centres), np.int32)
        for query, home in enumerate(homes):
            rank_of[rank_centres(self.centres, home)[0]] = np.arange(len(rank_of))
            ranks[query] = rank_of[targets[query]]
        apart = self.centres[targets] - self.centres[homes, None]
        squared_apart = (apart * apart).sum(axis=2)
        gaps = squared_apart - 2 * (apart * (block.points - self.centres[homes])[:, None]).sum(axis=2)
        scale = 2 * np.sqrt(squared_apart) * np.sqrt(block.worst[: len(homes), None])
        # Among identical cells any will do, wherever the pilot happened to find them.
        return np.where(scale > 0, ranks, 0), np.divide(gaps, scale, out=np.zeros_like(gaps), where=scale > 0)


def _list_size(n_cells: int) -> int:
    """Smaller lists fit a neighbourhood more tightly; each costs a query a fixed overhead."""
    return int(max(256, 20 * np.sqrt(np.sqrt(n_cells))))
