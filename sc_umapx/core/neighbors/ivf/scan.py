"""The search kernel: filter by the scalar quantizer's codes, then re-rank by exact distances.

A query is rounded to a list's grid, so integer dot products give its distance to 64 cells at a time,
to within a known error. The few cells that might beat the query's current k-th neighbor are then
re-ranked in float32. A coarse grid therefore costs time, never correctness.

A cell's score is (the query's term from `_encode` - the quantized squared distance) / 2: higher is nearer.
"""

import numpy as np

from ...arrays import Floats, Groups, Ints, Scalar
from ...backend import simd
from ...backend.jit import inline, kernel
from ...backend.simd import LANES, PANEL, QUARTERS, Vector
from ...linalg import LOOK_AHEAD, TILE, multiply_rows, prefetch_row, squared_distance
from .block import MAX_HITS, Block, Queries
from .probes import NEAR_RANK, Probes, wanted_radii
from .quantizer import CODE_OFFSET, EMPTY_SCORE, QUERY_LIMIT, Codes, on_grid

N_BISECTIONS = 7
INF = np.float32(np.inf)


@kernel
def search_groups(
    points: Floats,
    centres: Floats,
    codes: Codes,
    queries: Queries,
    groups: Groups,
    lists: Ints,
    probes: Probes,
    block: Block,
) -> None:
    """For each group of queries, probe the lists in its row of `lists`. The first is the queries' own list.

    Unless the search is exact, the others follow by distance. It is fastest if queries that reach far come first.
    """
    k = queries.found.shape[1]
    for group in range(len(lists)):
        first, n_queries = groups.starts[group], groups.starts[group + 1] - groups.starts[group]
        n_reaching, own_list = n_queries, lists[group, 0]
        _take_queries(queries, groups.members[first : first + n_queries], centres, own_list, block)
        n_probed = 0
        for i in range(lists.shape[1]):
            apart = squared_distance(centres, own_list, centres, lists[group, i])
            if i % TILE == 0 and probes.max_cosine < INF:
                n_reaching = _count_reaching(n_reaching, apart, probes, block)
                if not n_reaching:
                    break
                bias = block.gap_bias[: (n_reaching + TILE - 1) // TILE * TILE]
                multiply_rows(centres, lists[group][i : i + TILE], block.gap_weights, bias, block.gaps)
            panel, end = codes.first_panel[lists[group, i]], codes.first_panel[lists[group, i] + 1]
            radii = codes.shells[panel, 0], codes.shells[end - 1, 1]
            n_active = _choose_queries(i % TILE, n_reaching, apart, radii, probes, block)
            is_seeded = i == 0 and 4 * (k + 1) <= 3 * PANEL and end - panel > 1
            # Skipped lists count too, or the batches of panels below would depend on the other queries.
            n_probed += end - panel
            while n_active and panel < end:
                _prefetch_panel(codes, panel)
                # Early batches are short: the k-th distance falls fast, and a stale threshold passes too much.
                stop = end if is_seeded else min(end, panel + max(1, n_probed - (end - panel)))
                _set_thresholds(codes, lists[group, i], n_active, probes.slack, block)
                if is_seeded:
                    _seed_thresholds(codes, panel, end, n_active, k + 1, probes, block)
                _filter_and_rerank(points, codes, panel, stop, n_active, k, probes.n_sure, block)
                panel = stop
        for query in range(n_queries):
            row = np.uint32(groups.members[first + query])
            for column in range(k):
                queries.found[row, column] = block.found[query, column]
                queries.squared[row, column] = block.squared[query, column]


@inline
def _take_queries(queries: Queries, rows: Ints, centres: Floats, own_list: int, block: Block) -> None:
    for query in range(len(rows)):
        prefetch_row(queries.points, rows[min(query + LOOK_AHEAD, len(rows) - 1)])
        bias = squared = simd.splat(0.0)
        for column in range(0, block.points.shape[1], LANES):
            values, centre = (
                simd.load(queries.points, (rows[query], column)),
                simd.load(centres, (own_list, column)),
            )
            simd.store(block.points, (query, column), values)
            residual = values - centre
            bias, squared = simd.fma(residual, centre, bias), simd.fma(residual, residual, squared)
        for column in range(0, block.squared.shape[1], LANES):
            simd.store(block.squared, (query, column), simd.splat(INF))
            simd.store(block.found, (query, column), simd.splat(-1))
        block.gap_bias[query], block.to_centre[query] = 2 * simd.total(bias), simd.total(squared)
        block.own_cell[query], block.bound[query] = queries.own_cell[rows[query]], INF
        block.near[query] = INF
    for first in range(0, len(rows), LANES):
        for feature in range(len(block.gap_weights)):
            for query in range(np.uint64(first), np.uint64(first + LANES)):
                block.gap_weights[feature, query] = block.points[query, feature]
            values = simd.load(block.gap_weights, (feature, first))
            simd.store(block.gap_weights, (feature, first), (centres[own_list, feature] - values) * 2.0)
    for query in range(len(rows), len(block.bound)):
        block.bound[query] = 0


@inline
def _count_reaching(n_queries: int, apart: float, probes: Probes, block: Block) -> int:
    """Return how many queries are left without those at the end that reach no list so far `apart`."""
    for first in range((n_queries - 1) // LANES * LANES, -1, -LANES):
        if _reaching(first, apart, probes, block):
            return first + LANES
    return 0


@inline
def _reaching(first: int, apart: float, probes: Probes, block: Block) -> int:
    bound = simd.load(block.bound, first)
    farther = simd.maximum(simd.load(block.to_centre, first), bound)
    return simd.bitmask(farther * probes.reach >= apart) & simd.bitmask(bound > 0)


@inline
def _choose_queries(
    gap_row: int, n_queries: int, apart: float, radii: tuple[float, float], probes: Probes, block: Block
) -> int:
    """List the queries that scan some of a list's `radii`. Every query scans the whole of its own list."""
    n_active = 0
    for first in range(0, n_queries, LANES):
        middle, span = simd.splat(0.0), simd.splat(INF)
        if apart > 0 and probes.max_cosine < INF:
            to_centre, near = simd.load(block.to_centre, first), simd.load(block.near, first)
            to_list = simd.maximum(simd.load(block.gaps, (gap_row, first)) + apart + to_centre, 0.0)
            middle, span = wanted_radii(to_list, simd.load(block.bound, first), to_centre, near, probes)
        simd.store(block.middle, first, middle)
        simd.store(block.span, first, span)
        miss = simd.minimum(simd.maximum(middle, radii[0]), radii[1]) - middle
        wanted = simd.bitmask(miss * miss < span) & _reaching(first, apart, probes, block)
        while wanted:
            block.active[np.uint64(n_active)] = first + simd.lowest_bit(wanted)
            n_active, wanted = n_active + 1, wanted & (wanted - 1)
    return n_active


@inline
def _set_thresholds(codes: Codes, group: int, n_active: int, slack: float, block: Block) -> None:
    """Quantize the active queries on a list's grid, and set the radii to scan and the threshold on scores."""
    for at in range(n_active):
        query = np.uint32(block.active[at])
        half = np.sqrt(block.span[query])
        block.inner[at], block.outer[at] = block.middle[query] - half, block.middle[query] + half
        base, outside = _encode(codes, group, query, at, block)
        radius = np.float64(np.sqrt(block.bound[query])) * codes.per_step[group] * 1.0001
        if outside > 0:
            remaining = radius * radius - outside
            radius = np.sqrt(remaining) if remaining >= 0 else -np.inf
        block.base[at] = -np.inf if outside > 0 else base
        block.threshold[at] = _threshold(base, radius + slack) if radius >= 0 else -EMPTY_SCORE


@inline
def _threshold(base: float, radius: float) -> float:
    return max(0.5 * (base - radius * radius) - 1, EMPTY_SCORE + 1.0)


@inline
def _encode(codes: Codes, group: int, query: Scalar, at: int, block: Block) -> tuple[float, float]:
    """Return the query's term of quantized squared distances, and its squared distance from the grid."""
    norm = outside = simd.splat(0.0)
    for column in range(0, block.points.shape[1], LANES):
        exact = on_grid(block.points, query, codes, group, column)
        # Clamping moves the query towards every cell, so no neighbor is lost.
        clamped = simd.minimum(simd.maximum(exact, -QUERY_LIMIT), QUERY_LIMIT)
        code = simd.rint(clamped)
        simd.store(block.codes, (at, column), simd.to_int(code))
        norm = simd.fma(code, code + 2 * CODE_OFFSET, norm)
        outside = simd.fma(exact - clamped, exact - clamped, outside)
    return simd.total(norm), min(simd.total(outside), 1e38) if simd.bitmask(outside > 0) else 0.0


@inline
def _seed_thresholds(
    codes: Codes, start: int, stop: int, n_active: int, count: int, probes: Probes, block: Block
) -> None:
    """Raise thresholds to a score that `count` cells of a list reach. Its first panel must be full.

    A query with no neighbors yet would otherwise have to re-rank whole panels.
    """
    # The radius is quantized too, but only an exact search must allow for both errors at their worst.
    slack = probes.slack * (2 if probes.max_cosine == INF else 1)
    for first in range(0, n_active, 4):
        i, j, m, n = np.uint64(first), np.uint64(first + 1), np.uint64(first + 2), np.uint64(first + 3)
        for panel in range(start, stop):
            a, b, c, d = _score_four(codes, panel, i, j, m, n, block)
            for row, scores in ((0, a), (1, b), (2, c), (3, d)):
                best = simd.to_float(scores)
                if panel > start:
                    best = simd.maximum(best, simd.load_stack(block.best, row, QUARTERS))
                simd.store(block.best, row, best)
        for at in range(first, min(first + 4, n_active)):
            base = block.base[at]
            if base > -INF:
                score = _score_reached_by(simd.load_stack(block.best, at - first, QUARTERS), count)
                block.threshold[at] = _threshold(base, np.sqrt(max(base - 2.0 * score, 0.0)) + slack)


@inline
def _score_reached_by(best: Vector, count: int) -> float:
    """Return a high score that `count` lanes reach."""
    low = simd.least(best)
    step = simd.greatest(best) - low
    for _ in range(N_BISECTIONS):
        step *= np.float32(0.5)
        n_reaching = simd.count_bits(simd.bitmask(best >= low + step))
        low += simd.from_bits(np.int32(simd.float_bits(step) & (count - 1 - n_reaching) >> 63))  # no branch
    return low


@inline
def _filter_and_rerank(
    points: Floats, codes: Codes, start: int, stop: int, n_active: int, k: int, n_sure: int, block: Block
) -> None:
    n_hits = np.int64(0)
    for first in range(0, n_active, PANEL):
        for panel in range(start, stop):
            if first == 0:
                _prefetch_panel(codes, min(panel + 1, stop - 1))
            wanted = simd.bitmask(simd.load_stack(block.inner, first, QUARTERS) <= codes.shells[panel, 1])
            wanted &= simd.bitmask(simd.load_stack(block.outer, first, QUARTERS) >= codes.shells[panel, 0])
            wanted &= (2 << min(n_active - first, PANEL) - 1) - 1
            n_hits = _filter(codes, panel, first, wanted, n_hits, block)
        # Re-rank only between queries: the order of hits breaks ties, and must not depend on other queries.
        if n_hits >= MAX_HITS or first + PANEL >= n_active:
            _rerank(points, codes, n_hits, block)
            n_hits = np.int64(0)
    for at in range(n_active):
        query = np.uint32(block.active[at])
        if block.squared[query, np.uint64(k - 1)] < INF:
            block.bound[query] = block.squared[query, np.uint64(n_sure - 1)]
            block.near[query] = block.squared[query, np.uint64(min(NEAR_RANK, n_sure - 1))]


@inline
def _prefetch_panel(codes: Codes, panel: int) -> None:
    for word in range(min(codes.words.shape[1], LANES)):
        for quarter in QUARTERS:
            simd.prefetch(codes.words, (panel, word, quarter * LANES))


@inline
def _filter(codes: Codes, panel: int, first: int, wanted: int, n_hits: Scalar, block: Block) -> Scalar:
    """Score a panel for the active queries from `first` on whose bits are set, four at a time."""
    while wanted:
        second = wanted & (wanted - 1)
        third = second & (second - 1)
        fourth = third & (third - 1)
        # If fewer than four bits are left, the rest index a spare query, whose scores are ignored.
        i, j = np.uint64(first + simd.lowest_bit(wanted)), np.uint64(first + simd.lowest_bit(second))
        m, n = np.uint64(first + simd.lowest_bit(third)), np.uint64(first + simd.lowest_bit(fourth))
        a, b, c, d = _score_four(codes, panel, i, j, m, n, block)
        n_hits += _record_hits(a, i, panel, n_hits, block)
        n_hits += _record_hits(b, j, panel, n_hits, block) & (second != 0)
        n_hits += _record_hits(c, m, panel, n_hits, block) & (third != 0)
        n_hits += _record_hits(d, n, panel, n_hits, block) & (fourth != 0)
        wanted = fourth & (fourth - 1)
    return n_hits


@inline
def _score_four(
    codes: Codes, panel: int, i: Scalar, j: Scalar, m: Scalar, n: Scalar, block: Block
) -> tuple[Vector, ...]:
    levels = simd.in_registers(QUARTERS)
    for slot in range(0, PANEL, len(levels) * LANES):
        a = b = c = d = simd.load_stack(codes.bias, (panel, slot), levels)
        for word in range(codes.words.shape[1]):
            cells = simd.load_stack(codes.words, (panel, word, slot), levels)
            a, b = simd.dot_bytes(a, cells, block.words[i, word]), simd.dot_bytes(b, cells, block.words[j, word])
            c, d = simd.dot_bytes(c, cells, block.words[m, word]), simd.dot_bytes(d, cells, block.words[n, word])
        for row, scores in ((0, a), (1, b), (2, c), (3, d)):
            simd.store(block.scores, (row, slot), scores)
    a, b = simd.load_stack(block.scores, 0, QUARTERS), simd.load_stack(block.scores, 1, QUARTERS)
    return a, b, simd.load_stack(block.scores, 2, QUARTERS), simd.load_stack(block.scores, 3, QUARTERS)


@inline
def _record_hits(scores: Vector, at: Scalar, panel: int, n_hits: int, block: Block) -> bool:
    # Writing every time and counting only some spares the CPU a branch it cannot predict.
    passed = simd.bitmask(scores >= block.threshold[at])
    row = np.uint64(n_hits)
    block.hits[row, 0], block.hits[row, 1] = passed, panel << 32 | np.int64(at)
    return bool(passed != 0)


@inline
def _rerank(points: Floats, codes: Codes, n_hits: Scalar, block: Block) -> None:
    while n_hits:
        # Each pass takes one cell per hit: no branch mispredicts, and consecutive inserts go to different queries.
        n_candidates, n_hits = n_hits, 0
        for hit in range(n_candidates):
            passed, place = block.hits[hit, 0], block.hits[hit, 1]
            block.candidates[hit, 0] = block.active[place & 0xFFFFFFFF]
            block.candidates[hit, 1] = codes.cells[np.uint64((place >> 32) * PANEL + simd.lowest_bit(passed))]
            rest, row = passed & (passed - 1), np.uint64(n_hits)
            block.hits[row, 0], block.hits[row, 1] = rest, place
            n_hits += rest != 0
        # Short loops of one job each keep their state in registers.
        for i in range(n_candidates):
            prefetch_row(points, block.candidates[np.uint64(min(i + LOOK_AHEAD, n_candidates - 1)), 1])
            slot, other = block.candidates[i, 0], block.candidates[i, 1]
            block.reranked[i] = squared_distance(block.points, slot, points, other)
        for i in range(n_candidates):
            query, cell = np.uint32(block.candidates[i, 0]), block.candidates[i, 1]
            _insert(query, cell, INF if cell == block.own_cell[query] else block.reranked[i], block)


@inline
def _insert(query: Scalar, cell: int, squared: Scalar, block: Block) -> None:
    """Put a cell in its place in a query's sorted neighbors, without a branch."""
    before, cells_before = simd.splat(-1.0), simd.splat(0)
    for column in range(0, block.squared.shape[1], LANES):
        kept, cells = simd.load(block.squared, (query, column)), simd.load(block.found, (query, column))
        moved, cells_moved = simd.shift_in(before, kept), simd.shift_in(cells_before, cells)
        # With min and max swapped, LLVM emits a masked store, which stalls the next load of this row.
        simd.store(block.squared, (query, column), simd.maximum(moved, simd.minimum(kept, squared)))
        staying = simd.where(kept > squared, cell, cells)
        simd.store(block.found, (query, column), simd.where(moved > squared, cells_moved, staying))
        before, cells_before = kept, cells
