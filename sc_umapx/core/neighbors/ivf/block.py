"""The search kernel's arguments: the queries, and scratch arrays for a block of them."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array, Floats, Ints, Offsets, aligned_zeros, round_up
from ...backend.simd import LANES, PANEL
from ...linalg import TILE

MAX_QUERIES = 1024
# Hits are re-ranked in batches of this many, so that their rows can be prefetched.
MAX_HITS = 2048


class Block(NamedTuple):
    """Scratch arrays for queries that are searched together, and their nearest cells so far."""

    points: Floats
    own_cell: Ints  # the cell that a query must not find, or -1
    squared: Floats  # (queries, k rounded up to whole vectors), ascending
    found: Ints
    bound: Floats  # the entry of `squared` that a cell must beat
    near: Floats  # the entry of `squared` that shows the query's own cosine
    to_centre: Floats  # the squared distance to the centre of the query's own list
    gap_weights: Floats  # (features, queries): twice the vector from the query to that centre
    gap_bias: Floats
    gaps: Floats  # (TILE lists, queries): the cross term of the squared distance to a list's centre
    middle: Floats  # of the radii that are wanted in the current list
    span: Floats  # the square of half their range
    active: Ints  # the queries that scan the current list; the arrays below are in their order
    inner: Floats  # the least and the greatest radius to scan
    outer: Floats
    codes: Array
    words: Ints  # the memory of `codes`
    base: Array  # the query's term of quantized squared distances; -inf for a query off the grid
    threshold: Ints  # the score at which a cell becomes a candidate
    scores: Ints  # (4 queries, PANEL)
    best: Floats  # their greatest over the panels of a list
    hits: Offsets  # rows of (bitmask of a panel, panel and query)
    candidates: Ints  # rows of (query, cell)
    reranked: Floats  # their exact squared distances

    @classmethod
    def of(cls, n_queries: int, n_features: int, k: int, n_panels: int) -> Block:
        """Allocate for up to `n_queries`, and lists of up to `n_panels`."""
        size, width = round_up(n_queries, TILE), round_up(n_features, LANES)
        n_slots, n_hits = round_up(n_queries, PANEL) + 1, MAX_HITS + PANEL * n_panels + 4
        codes, nearest = aligned_zeros((n_slots, width), np.int8), (size, round_up(k, LANES))
        return cls(
            aligned_zeros((size, width)),
            np.empty(size, np.int32),
            aligned_zeros(nearest),
            aligned_zeros(nearest, np.int32),
            np.empty(size, np.float32),
            np.zeros(size, np.float32),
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
            aligned_zeros((4, PANEL), np.int32),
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
