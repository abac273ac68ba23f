"""What the search kernel works on: the queries, and its room for a block of them."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array, Floats, Ints, Offsets, aligned_zeros, round_up
from ...backend.simd import LANES
from ...linalg import TILE
from .quantizer import PANEL

MAX_QUERIES = 1024
# Hits are verified in batches of so many, so that their rows can be fetched ahead.
N_HITS = 2048


class Block(NamedTuple):
    """Room for queries that are searched together, and their nearest cells so far."""

    points: Floats
    own_cell: Ints  # the cell that a query must not find, or -1
    squared: Floats  # (queries, k rounded up to whole vectors), ascending
    found: Ints
    within: Floats  # the last of `squared` that counts
    from_home: Floats  # squared
    across: Floats  # (features, queries): twice the way to the home list's centre
    gap_bias: Floats
    gaps: Floats  # (TILE lists, queries)
    middle: Floats  # of the radii that are wanted in the current list
    room: Floats
    active: Ints  # the queries that want any; what follows is in their order
    inner: Floats
    outer: Floats
    codes: Array
    words: Ints  # the memory of `codes`
    base: Array  # its share of coded squared distances; -inf for a query off the grid
    pass_mark: Ints
    best: Floats  # (4 queries, PANEL)
    hits: Offsets  # rows of (bitmask of a panel, panel and query)
    survivors: Ints  # rows of (query, cell)
    verified: Floats  # their squared distances

    @classmethod
    def of(cls, n_queries: int, n_features: int, k: int, n_panels: int) -> Block:
        """Make room for up to `n_queries`, and lists of up to `n_panels`."""
        size, width = round_up(n_queries, TILE), round_up(n_features, LANES)
        n_slots, n_hits = round_up(n_queries, PANEL) + 1, N_HITS + PANEL * n_panels + 4
        codes, nearest = aligned_zeros((n_slots, width), np.int8), (size, round_up(k, LANES))
        return cls(
            aligned_zeros((size, width)),
            np.empty(size, np.int32),
            aligned_zeros(nearest),
            aligned_zeros(nearest, np.int32),
            np.empty(size, np.float32),
            np.zeros(size, np.float32),
            aligned_zeros((n_features, size)),
            np.zeros(size, np.float32),
            aligned_zeros((TILE, size)),
            aligned_zeros((size,)),
            aligned_zeros((size,)),
            np.empty(size, np.int32),
            aligned_zeros((n_slots,)),
            aligned_zeros((n_slots,)),
            codes,
            codes.view(np.int32),
            np.empty(n_slots),
            np.zeros(n_slots, np.int32),
            aligned_zeros((4, PANEL)),
            np.empty((n_hits, 2), np.int64),
            np.empty((n_hits, 2), np.int32),
            np.empty(n_hits, np.float32),
        )


class Queries(NamedTuple):
    """Rows to search for, the indexed cell that each is (or -1), and their results."""

    points: Floats
    own_cell: Ints
    found: Ints
    squared: Floats
