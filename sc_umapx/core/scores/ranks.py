"""Exact neighbors and ranks for sampled query cells, in one pass over the others and little memory."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, Floats, Ints
from ..backend import simd
from ..backend.jit import kernel
from ..backend.simd import LANES, PANEL, QUARTERS
from ..backend.workers import Workers
from ..neighbors.distances import Distances

# Cells measured at a time; their keys to a panel of queries fill half of a level 2 cache.
TILE_CELLS = 2048


class Ranks(NamedTuple):
    """Neighbors and ranks, a row for each query cell."""

    nearest: Ints  # its k nearest other cells, nearest first
    distances: Floats  # how far those are
    n_nearer: Ints  # for each of its targets, how many other cells are nearer, or with `count_ties` no farther


def rank_cells(
    distances: Distances,
    queries: Ints,
    workers: Workers,
    *,
    k: int = 0,
    targets: Ints | None = None,
    among: Ints | None = None,
    count_ties: bool = False,
) -> Ranks:
    """Find each query's `k` nearest, and rank its row of `targets`, among all cells or some in ascending order."""
    cells = np.arange(distances.n_cells, dtype=np.int32) if among is None else among
    wanted = np.empty((len(queries), 0), np.int32) if targets is None else targets
    # Tiles are shuffled, because in sorted data each cell would be nearer than the last and displace it.
    starts = np.random.default_rng(0).permutation(np.arange(0, len(cells), TILE_CELLS)).tolist()
    tiles, lanes = [cells[at : at + TILE_CELLS] for at in starts], np.arange(PANEL)

    def rank_panel(panel: int) -> tuple[Array, Array, Array]:
        rows = np.minimum(panel * PANEL + lanes, len(queries) - 1)
        own = queries[rows]
        measure = distances.from_queries(own)
        thresholds = np.empty((wanted.shape[1], PANEL), np.float32)
        for column, threshold in zip(wanted[rows].T, thresholds, strict=True):
            threshold[:] = measure(np.ascontiguousarray(column)).diagonal()
        thresholds = np.nextafter(thresholds, np.inf) if count_ties else thresholds
        counts = np.zeros(thresholds.shape, np.int32)
        best, found = np.full((k, PANEL), np.inf, np.float32), np.zeros((k, PANEL), np.int32)
        for tile in tiles:
            _scan_tile(measure(tile), tile, own, thresholds, counts, best, found)
        return found.T, distances.distances(best).T, counts.T

    parts = workers.map(rank_panel, -(-len(queries) // PANEL), "scores")
    return Ranks(*(np.concatenate(part)[: len(queries)] for part in zip(*parts, strict=True)))


@kernel
def _scan_tile(
    keys: Floats, cells: Ints, queries: Ints, thresholds: Floats, counts: Ints, best: Floats, found: Ints
) -> None:
    """Count the keys below each threshold, and keep the lowest. Every array has a column per query."""
    for lane in range(PANEL):
        low, high = 0, len(cells) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if cells[middle] < queries[lane] else (low, middle)
        if cells[low] == queries[lane]:
            keys[low, lane] = np.inf
    for first in range(0, len(cells), PANEL):  # this many rows stay in the level 1 cache
        for target in range(len(thresholds)):
            for lane in range(0, PANEL, LANES):
                threshold, count = simd.load(thresholds, (target, lane)), simd.load(counts, (target, lane))
                for i in range(first, min(first + PANEL, len(cells))):
                    count += simd.where(simd.load(keys, (i, lane)) < threshold, simd.splat(1), 0)
                simd.store(counts, (target, lane), count)
    for i in range(len(cells) if len(best) else 0):
        nearer = simd.bitmask(simd.load_stack(keys, i, QUARTERS) < simd.load_stack(best, len(best) - 1, QUARTERS))
        while nearer:
            lane, nearer, place = simd.lowest_bit(nearer), nearer & (nearer - 1), len(best) - 1
            while place and best[place - 1, lane] > keys[i, lane]:
                best[place, lane], found[place, lane] = best[place - 1, lane], found[place - 1, lane]
                place -= 1
            best[place, lane], found[place, lane] = keys[i, lane], cells[i]
