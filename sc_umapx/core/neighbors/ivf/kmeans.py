"""The coarse quantizer: hierarchical k-means, which splits the cells into compact lists of similar size."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...arrays import Array, Floats, Groups, Ints, offsets, round_up
from ...backend import simd
from ...backend.jit import inline, kernel
from ...backend.simd import LANES
from ...backend.workers import Workers
from ...linalg import TILE, group_means, multiply_rows, prefetch_row, squared_distance

# Centres per k-means: more give rounder lists and cost more per cell.
MAX_BRANCHES = 64
SAMPLES_PER_CENTRE = 32
N_LLOYD_STEPS = 4
# After the recursive splits, a cell may move to one of this many lists nearest to its own.
N_CANDIDATE_CENTRES = 32
N_REFINEMENTS = 2
# A list is split again above this multiple of the wanted size.
OVERSIZE = 2
ASSIGN_GRAIN, LIST_GRAIN = 4096, 16


class CentreScores(NamedTuple):
    """Scratch arrays for scoring a few cells at a time against centres."""

    directions: Floats
    bias: Floats
    scores: Floats

    @classmethod
    def between(cls, n_centres: int, n_features: int) -> CentreScores:
        """Allocate for `n_centres` centres."""
        width = round_up(n_centres, TILE)
        directions, scores = np.zeros((n_features, width), np.float32), np.empty((TILE, width), np.float32)
        return cls(directions, np.full(width, np.inf, np.float32), scores)


def partition(points: Floats, n_features: int, list_size: int, workers: Workers) -> tuple[Groups, Floats]:
    """Return the lists, none of them empty, and their centres."""
    finished: list[Ints] = []
    pending = [np.arange(len(points), dtype=np.int32)]
    while pending:
        finished += [rows for rows in pending if len(rows) <= OVERSIZE * list_size]
        large = [rows for rows in pending if len(rows) > OVERSIZE * list_size]
        pending = _split_all(points, n_features, large, list_size, workers)
    lists = Groups(offsets(np.array([len(rows) for rows in finished])), np.concatenate(finished))
    for _ in range(N_REFINEMENTS):
        lists = _refine(points, n_features, lists, 2 * OVERSIZE * list_size, workers)
    return lists, _centres(points, lists, workers)


def _split_all(points: Floats, n_features: int, parts: list[Ints], list_size: int, workers: Workers) -> list[Ints]:
    inner = workers if len(parts) == 1 else Workers()
    pieces = workers.map(lambda i: _split(points, n_features, parts[i], list_size, inner), len(parts))
    return [rows for piece in pieces for rows in piece]


def _split(points: Floats, n_features: int, rows: Ints, list_size: int, workers: Workers) -> list[Ints]:
    n_lists = -(-len(rows) // list_size)
    n_centres = n_lists if n_lists <= MAX_BRANCHES else min(MAX_BRANCHES, int(np.sqrt(n_lists)))
    sample = np.random.default_rng(0).choice(rows, min(len(rows), n_centres * SAMPLES_PER_CENTRE), replace=False)
    centres, all_centres = points[sample[:n_centres]], np.arange(n_centres, dtype=np.int32)
    scratch, counts = CentreScores.between(n_centres, n_features), np.empty_like(all_centres)
    _train(points, sample, centres, all_centres, scratch, np.empty_like(sample), counts)
    groups = Groups.from_labels(nearest_centre(points, rows, centres, n_features, workers), n_centres)
    members = rows[groups.members]
    parts = [members[start:stop] for start, stop in pairwise(groups.starts.tolist()) if stop > start]
    # Identical cells cannot be told apart, but must not stay one long list.
    return parts if len(parts) > 1 else np.array_split(rows, n_centres)


@kernel
def _train(
    points: Floats,
    sample: Ints,
    centres: Floats,
    all_centres: Ints,
    scratch: CentreScores,
    labels: Ints,
    counts: Ints,
) -> None:
    """Run Lloyd's iterations. A running mean keeps the centre of identical rows exact."""
    for _ in range(N_LLOYD_STEPS):
        _label_rows(points, sample, centres, all_centres, scratch, labels)
        for centre in range(len(counts)):
            counts[centre] = 0
        for at in range(len(sample)):
            centre = labels[at]
            counts[centre] += 1
            for column in range(0, points.shape[1], LANES):
                mean, values = simd.load(centres, (centre, column)), simd.load(points, (sample[at], column))
                simd.store(centres, (centre, column), simd.fma(mean - values, 1 - 1 / counts[centre], values))


def _refine(points: Floats, n_features: int, lists: Groups, max_size: int, workers: Workers) -> Groups:
    """Move each cell to its nearest centre, across the borders of the earlier splits."""
    centres, labels = _centres(points, lists, workers), np.empty(len(points), np.int32)

    def reassign(start: int, stop: int) -> None:
        candidates = nearest_lists(centres, np.arange(start, stop, dtype=np.int32), N_CANDIDATE_CENTRES)
        some = Groups(lists.starts[start : stop + 1], lists.members)
        _label_lists(
            points, some, centres, candidates, CentreScores.between(candidates.shape[1], n_features), labels
        )

    workers.ranges(reassign, lists.n_groups, LIST_GRAIN // 4)
    moved = Groups.from_labels(labels, lists.n_groups)
    return Groups(moved.starts, lists.members[moved.members]).cut(max_size)[0]


@kernel
def _label_lists(
    points: Floats, lists: Groups, centres: Floats, candidates: Ints, scratch: CentreScores, labels: Ints
) -> None:
    for group in range(len(candidates)):
        first, end = lists.starts[group], lists.starts[group + 1]
        _label_rows(points, lists.members[first:end], centres, candidates[group], scratch, labels[first:end])


def _centres(points: Floats, lists: Groups, workers: Workers) -> Floats:
    def means(start: int, stop: int) -> Floats:
        return group_means(points, Groups(lists.starts[start : stop + 1], lists.members))

    return np.concatenate(workers.ranges(means, lists.n_groups, LIST_GRAIN))


def nearest_lists(centres: Floats, own_lists: Ints, count: int) -> Ints:
    """Return, for each of `own_lists`, up to `count` lists by the distance of their centres, itself first."""
    keys = np.empty((len(own_lists), len(centres)), np.int64)
    _key_by_distance(centres, own_lists, keys)
    if 2 * count < len(centres):
        keys.partition(count, axis=1)
        keys = keys[:, :count]
    keys.sort(axis=1)
    return keys[:, :count].astype(np.int32)


def squared_distances(points: Floats, rows: Ints) -> Floats:
    """Return the squared distances from some rows to all."""
    keys = np.empty((len(rows), len(points)), np.int64)
    _key_by_distance(points, rows, keys)
    return np.maximum((keys >> 32) - 1, 0).astype(np.int32).view(np.float32)


@kernel
def _key_by_distance(centres: Floats, rows: Ints, keys: Array) -> None:
    for at in range(len(rows)):
        for other in range(len(centres)):
            bits = np.int64(simd.float_bits(squared_distance(centres, rows[at], centres, other)))
            keys[at, other] = (bits + 1) << 32 | other
        keys[at, rows[at]] = rows[at]


def nearest_centre(points: Floats, rows: Ints, centres: Floats, n_features: int, workers: Workers) -> Ints:
    """Return the nearest centre of each of `points[rows]`, the first among equals."""
    labels, all_centres = np.empty_like(rows), np.arange(len(centres), dtype=np.int32)

    def label(start: int, stop: int) -> None:
        scratch = CentreScores.between(len(centres), n_features)
        _label_rows(points, rows[start:stop], centres, all_centres, scratch, labels[start:stop])

    workers.ranges(label, len(rows), ASSIGN_GRAIN)
    return labels


@kernel
def _label_rows(
    points: Floats, rows: Ints, centres: Floats, candidates: Ints, scratch: CentreScores, labels: Ints
) -> None:
    # Measuring from one of the centres keeps the dot products from cancelling.
    for at in range(len(candidates)):
        bias = 0.0
        for feature in range(len(scratch.directions)):
            origin, centre = centres[candidates[0], feature], centres[candidates[at], feature]
            scratch.directions[feature, at] = 2 * (origin - centre)
            bias += np.float64(centre - origin) * (np.float64(centre) + origin)
        scratch.bias[at] = bias
    for start in range(0, len(rows), TILE):
        stop = min(start + TILE, len(rows))
        multiply_rows(points, rows[start:stop], scratch.directions, scratch.bias, scratch.scores)
        for at in range(start, stop):
            prefetch_row(points, rows[min(at + TILE, len(rows) - 1)])
            labels[at] = candidates[_first_lowest(scratch.scores, at - start)]


@inline
def _first_lowest(scores: Floats, row: int) -> int:
    lowest = simd.load(scores, (row, 0))
    for column in range(LANES, scores.shape[1], LANES):
        lowest = simd.minimum(lowest, simd.load(scores, (row, column)))
    best, place = simd.least(lowest), 0
    for column in range(scores.shape[1] - LANES, -1, -LANES):
        hits = simd.bitmask(simd.load(scores, (row, column)) <= best)
        place = column + simd.lowest_bit(hits) if hits else place
    return place
