"""The search kernel: filter on bytes, verify on floats.

Each list holds its cells as 7-bit codes on a grid of its own. A query is rounded to the same grid,
so integer dot products give its distance to 64 cells at a time, to within a known error. The few
cells that might beat the query's current k-th neighbour are then measured directly. A coarse grid
therefore costs time, never correctness.
"""

from typing import NamedTuple

import numpy as np

from .. import simd
from ..arrays import Array, Floats, Groups, Ints, Offsets, Scalar, aligned_zeros, offsets, round_up
from ..jit import inline, kernel
from ..linalg import prefetch_row, squared_distance
from ..simd import LANES, Vector
from ..workers import Workers

QUARTERS = (0, 1, 2, 3)
PANEL = len(QUARTERS) * LANES
N_AT_ONCE = 4
# Cells take the codes -63..63, stored with SHIFT added; queries have twice that range.
SHIFT, QUERY_LIMIT = 64, 127
NEVER = -(2**30)
# Survivors are verified in batches, so that their rows can be fetched ahead.
N_SURVIVORS, LOOK_AHEAD = 4096, 8


class Codes(NamedTuple):
    """The lists on their grids. List l owns the panels `first_panel[l]:first_panel[l + 1]`."""

    first_panel: Offsets
    origin: Floats  # (lists, width): the middle of the grid
    step: Floats  # (lists,): its spacing
    words: Ints  # (panels, features / 4, PANEL): four codes each
    bias: Ints  # (panels, PANEL): the cell's share of the squared distance, times -1/2
    cells: Ints  # (panels * PANEL,)


class Block(NamedTuple):
    """Queries that are searched together, their nearest cells so far, and room to work."""

    points: Floats
    own_cell: Ints  # the cell that a query must not find, or -1
    squared: Floats  # (queries, k rounded up to whole vectors), ascending
    found: Ints
    worst: Floats  # the k-th of `squared`
    active: Ints
    codes: Array
    words: Ints  # the memory of `codes`
    pass_mark: Ints
    hits: Offsets  # rows of (bitmask of a panel, panel and query)
    survivors: Ints  # rows of (query, cell)

    @classmethod
    def of(cls, points: Floats, own_cell: Ints, k: int) -> "Block":
        """Prepare to find `k` neighbours for each row."""
        n_queries, shape = len(points), (len(points), round_up(k, LANES))
        n_padded = round_up(n_queries, LANES)
        codes = np.zeros((n_padded, points.shape[1]), np.int8)
        worst = np.full(n_padded, np.inf, np.float32)
        worst[n_queries:] = 0
        return cls(
            points,
            own_cell,
            np.full(shape, np.inf, np.float32),
            np.full(shape, -1, np.int32),
            worst,
            np.empty(n_padded, np.int32),
            codes,
            codes.view(np.int32),
            np.empty(n_padded, np.int32),
            np.empty((N_SURVIVORS, 2), np.int64),
            np.empty((N_SURVIVORS, 2), np.int32),
        )


def encode(points: Floats, n_features: int, lists: Groups, workers: Workers) -> Codes:
    """Put each list on its grid."""
    first_panel = offsets(-(-np.diff(lists.starts) // PANEL))
    n_panels = int(first_panel[-1])
    codes = Codes(
        first_panel,
        aligned_zeros((lists.n_groups, points.shape[1])),
        np.empty(lists.n_groups, np.float32),
        aligned_zeros((n_panels, -(-n_features // 4), PANEL), np.int32),
        np.full((n_panels, PANEL), NEVER, np.int32),
        np.zeros(n_panels * PANEL, np.int32),
    )

    def encode_range(start: int, stop: int) -> None:
        row = np.empty(points.shape[1], np.int8)
        _encode_lists(points, lists, start, stop, row, row.view(np.int32), codes)

    workers.ranges(encode_range, lists.n_groups, 8)
    return codes


@kernel
def _encode_lists(
    points: Floats, lists: Groups, start: int, stop: int, row: Array, words: Ints, codes: Codes
) -> None:
    for group in range(start, stop):
        first, end = lists.starts[group], lists.starts[group + 1]
        extent = simd.splat(2.0**-60)
        for column in range(0, points.shape[1], LANES):
            low = high = simd.load(points, (lists.members[first], column))
            for at in range(first, end):
                values = simd.load(points, (lists.members[at], column))
                low, high = simd.minimum(low, values), simd.maximum(high, values)
            middle = (low + high) * 0.5
            simd.store(codes.origin, (group, column), middle)
            extent = simd.maximum(extent, simd.maximum(high - middle, middle - low))
        codes.step[group] = simd.greatest(extent) / (SHIFT - 1)
        for at in range(first, end):
            slot, cell = codes.first_panel[group] * PANEL + at - first, lists.members[at]
            norm = simd.splat(0.0)
            for column in range(0, points.shape[1], LANES):
                code = simd.rint(_on_grid(points, cell, codes, group, column))
                norm = simd.fma(code, code, norm)
                simd.store(row, column, simd.to_int(code + SHIFT))
            for word in range(codes.words.shape[1]):
                codes.words[slot // PANEL, word, slot % PANEL] = words[word]
            codes.bias[slot // PANEL, slot % PANEL] = -np.int32(simd.total(norm) * 0.5)
            codes.cells[slot] = cell


@inline
def _on_grid(points: Floats, row: int, codes: Codes, group: int, column: int) -> Vector:
    per_step = np.float32(1) / codes.step[group]
    return (simd.load(points, (row, column)) - simd.load(codes.origin, (group, column))) * per_step


@kernel
def scan_lists(
    points: Floats, codes: Codes, lists: Ints, gaps: Floats, allowance: Floats, slack: float, k: int, block: Block
) -> None:
    """Offer the cells of `lists`, in that order, to the queries of `block`.

    A query skips list `lists[i]` unless `gaps[i, query]` is below `allowance[i]` times the distance
    of its k-th neighbour so far. `slack` is the error of a coded distance, in grid steps.
    """
    n_offered = 0
    for i in range(len(lists)):
        n_active = 0
        for first in range(0, len(block.worst), LANES):
            radius = simd.sqrt(simd.load(block.worst, first))
            wanted = simd.bitmask(simd.load(gaps, (i, first)) < radius * allowance[i]) & simd.bitmask(radius > 0)
            while wanted:
                block.active[n_active] = first + simd.lowest_bit(wanted)
                n_active, wanted = n_active + 1, wanted & (wanted - 1)
        panel, end = codes.first_panel[lists[i]], codes.first_panel[lists[i] + 1]
        while n_active and panel < end:
            # Early on the k-th distance falls fast, and a stale one would let too many through.
            stop = min(end, panel + max(1, n_offered))
            _encode_queries(codes, lists[i], n_active, slack, block)
            _filter_and_verify(points, codes, panel, stop, n_active, k, block)
            n_offered, panel = n_offered + stop - panel, stop


@inline
def _encode_queries(codes: Codes, group: int, n_active: int, slack: float, block: Block) -> None:
    """Round the active queries to a list's grid, and find the score that a cell must reach."""
    for at in range(n_active):
        query = block.active[at]
        norm = outside = simd.splat(0.0)
        for column in range(0, block.points.shape[1], LANES):
            exact = _on_grid(block.points, query, codes, group, column)
            # Clamping moves the query towards every cell, so no neighbour is lost.
            clamped = simd.minimum(simd.maximum(exact, -QUERY_LIMIT), QUERY_LIMIT)
            code = simd.rint(clamped)
            simd.store(block.codes, (at, column), simd.to_int(code))
            norm = simd.fma(code, code + 2 * SHIFT, norm)
            outside = simd.fma(exact - clamped, exact - clamped, outside)
        step = np.float64(codes.step[group])
        room = block.worst[query] * (1.0001 / (step * step)) - min(simd.total(outside), 1e38)
        radius = np.sqrt(max(room, 0.0)) + slack
        mark = max(0.5 * (simd.total(norm) - radius * radius) - 1, NEVER + 1.0)
        block.pass_mark[at] = mark if room >= 0 else -NEVER
    for at in range(n_active, (n_active + N_AT_ONCE - 1) // N_AT_ONCE * N_AT_ONCE):
        block.pass_mark[at] = -NEVER


@inline
def _filter_and_verify(
    points: Floats, codes: Codes, start: int, stop: int, n_active: int, k: int, block: Block
) -> None:
    n_hits, room = 0, N_SURVIVORS - N_AT_ONCE * (stop - start)
    for at in range(0, n_active, N_AT_ONCE):
        for panel in range(start, stop):
            a = b = c = d = simd.load_stack(codes.bias, panel, QUARTERS)
            for word in range(codes.words.shape[1]):
                cells = simd.load_stack(codes.words, (panel, word), QUARTERS)
                a = simd.dot_bytes(a, cells, block.words[at, word])
                b = simd.dot_bytes(b, cells, block.words[at + 1, word])
                c = simd.dot_bytes(c, cells, block.words[at + 2, word])
                d = simd.dot_bytes(d, cells, block.words[at + 3, word])
            n_hits = _note_hits(a, at, panel, n_hits, block)
            n_hits = _note_hits(b, at + 1, panel, n_hits, block)
            n_hits = _note_hits(c, at + 2, panel, n_hits, block)
            n_hits = _note_hits(d, at + 3, panel, n_hits, block)
        if n_hits >= room or at + N_AT_ONCE >= n_active:
            _verify(points, codes, n_hits, k, block)
            n_hits = 0


@inline
def _note_hits(scores: Vector, at: int, panel: int, n_hits: int, block: Block) -> int:
    # Writing every time and counting only some spares the CPU a branch it cannot predict.
    passed = simd.bitmask(scores >= block.pass_mark[np.uint64(at)])
    row = np.uint64(n_hits)
    block.hits[row, 0], block.hits[row, 1] = passed, panel << 32 | at
    return n_hits + (passed != 0)


@inline
def _verify(points: Floats, codes: Codes, n_hits: int, k: int, block: Block) -> None:
    n_survivors = 0
    for hit in range(n_hits):
        passed, place = block.hits[hit, 0], block.hits[hit, 1]
        query, first_slot = block.active[place & 0xFFFFFFFF], (place >> 32) * PANEL
        while passed:
            block.survivors[n_survivors, 0] = query
            block.survivors[n_survivors, 1] = codes.cells[np.uint64(first_slot + simd.lowest_bit(passed))]
            n_survivors, passed = n_survivors + 1, passed & (passed - 1)
        if n_survivors > N_SURVIVORS - PANEL or hit == n_hits - 1:
            for i in range(n_survivors):
                prefetch_row(points, block.survivors[min(i + LOOK_AHEAD, n_survivors - 1), 1])
                query, cell = np.uint32(block.survivors[i, 0]), block.survivors[i, 1]
                squared = squared_distance(block.points, query, points, cell)
                _insert(query, cell, np.float32(np.inf) if cell == block.own_cell[query] else squared, block)
                block.worst[query] = block.squared[query, np.uint64(k - 1)]
            n_survivors = 0


@inline
def _insert(query: Scalar, cell: int, squared: Scalar, block: Block) -> None:
    """Put a cell in its place in a query's sorted neighbours, without a branch."""
    before, cells_before = simd.splat(-1.0), simd.splat(0)
    for column in range(0, block.squared.shape[1], LANES):
        kept, cells = simd.load(block.squared, (query, column)), simd.load(block.found, (query, column))
        moved, cells_moved = simd.shift_in(before, kept), simd.shift_in(cells_before, cells)
        simd.store(block.squared, (query, column), simd.minimum(kept, simd.maximum(moved, squared)))
        incoming = simd.where(moved > squared, cells_moved, cell)
        simd.store(block.found, (query, column), simd.where(kept > squared, incoming, cells))
        before, cells_before = kept, cells
