"""The scalar quantizer: 7-bit codes on a grid per list, stored in panels of 64 cells that are scored at once.

A list's panels are shells around its centre, from the inside out.
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Array, Floats, Groups, Ints, Offsets, aligned_zeros, offsets
from ...backend import simd
from ...backend.jit import inline, kernel
from ...backend.simd import LANES, PANEL, Vector
from ...backend.workers import Workers
from .kmeans import LIST_GRAIN

# Cells take the codes -63..63, stored with CODE_OFFSET added; queries have twice that range.
CODE_OFFSET, QUERY_LIMIT = 64, 127
# The bias, and so the score, of an empty slot. Every query's threshold is above it.
EMPTY_SCORE = -(2**30)


class Codes(NamedTuple):
    """The scalar quantizer's codes. List l owns the panels `first_panel[l]:first_panel[l + 1]`."""

    first_panel: Offsets
    origin: Floats  # (lists, width): the middle of the grid
    per_step: Floats  # (lists,): one over its spacing
    words: Ints  # (panels, features / 4, PANEL): four codes each
    bias: Ints  # (panels, PANEL): the cell's term of the squared distance, times -1/2
    cells: Ints  # (panels * PANEL,)
    shells: Floats  # (panels, 2): the least and greatest distance of their cells from the centre


def encode(points: Floats, n_features: int, lists: Groups, radii: Floats, workers: Workers) -> Codes:
    """Fit each list's grid, and quantize its cells. They come as `outside_in` gives them."""
    first_panel = offsets(-(-np.diff(lists.starts) // PANEL))
    n_panels = int(first_panel[-1])
    codes = Codes(
        first_panel,
        aligned_zeros((lists.n_groups, points.shape[1])),
        np.empty(lists.n_groups, np.float32),
        aligned_zeros((n_panels, -(-n_features // 4), PANEL), np.int32),
        np.full((n_panels, PANEL), EMPTY_SCORE, np.int32),
        np.zeros(n_panels * PANEL, np.int32),
        np.tile(np.array([np.inf, 0], np.float32), (n_panels, 1)),
    )

    def encode_some(start: int, stop: int) -> None:
        row = np.empty(points.shape[1], np.int8)
        _encode_lists(points, lists, radii, start, stop, row, row.view(np.int32), codes)

    workers.ranges(encode_some, lists.n_groups, LIST_GRAIN // 4)
    return codes


def quantization_errors(left: Floats, right: Floats, groups: Ints, codes: Codes) -> Array:
    """Return the quantized minus the true distance of pairs of rows, in steps of the grids of `groups`."""
    one, other = ((rows - codes.origin[groups]) * codes.per_step[groups, None] for rows in (left, right))
    quantized, real = np.rint(one) - np.rint(other), one - other
    return np.sqrt((quantized * quantized).sum(axis=1)) - np.sqrt((real * real).sum(axis=1))


@kernel
def _encode_lists(
    points: Floats, lists: Groups, radii: Floats, start: int, stop: int, row: Array, words: Ints, codes: Codes
) -> None:
    for group in range(start, stop):
        first, end = lists.starts[group], lists.starts[group + 1]
        extent = simd.splat(2.0**-56)
        for column in range(0, points.shape[1], LANES):
            low = high = simd.load(points, (lists.members[first], column))
            for at in range(first, end):
                values = simd.load(points, (lists.members[at], column))
                low, high = simd.minimum(low, values), simd.maximum(high, values)
            middle = (low + high) * 0.5
            simd.store(codes.origin, (group, column), middle)
            extent = simd.maximum(extent, simd.maximum(high - middle, middle - low))
        codes.per_step[group] = (CODE_OFFSET - 1) / simd.greatest(extent)
        for at in range(first, end):
            slot, cell = codes.first_panel[group] * PANEL + end - 1 - at, lists.members[at]
            norm = simd.splat(0.0)
            for column in range(0, points.shape[1], LANES):
                code = simd.rint(on_grid(points, cell, codes, group, column))
                norm = simd.fma(code, code, norm)
                simd.store(row, column, simd.to_int(code + CODE_OFFSET))
            for word in range(codes.words.shape[1]):
                codes.words[slot // PANEL, word, slot % PANEL] = words[word]
            codes.bias[slot // PANEL, slot % PANEL] = -np.int32(simd.total(norm) * 0.5)
            codes.cells[slot] = cell
            codes.shells[slot // PANEL, 0] = min(codes.shells[slot // PANEL, 0], radii[at])
            codes.shells[slot // PANEL, 1] = max(codes.shells[slot // PANEL, 1], radii[at])


@inline
def on_grid(points: Floats, row: int, codes: Codes, group: int, column: int) -> Vector:
    """Return sixteen features of a row in the steps of a list's grid, not yet rounded."""
    return (simd.load(points, (row, column)) - simd.load(codes.origin, (group, column))) * codes.per_step[group]
