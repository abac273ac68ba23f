"""Cut the cells into compact lists of similar size, by k-means within k-means."""

import numpy as np

from .. import simd
from ..arrays import Array, Floats, Groups, Ints, offsets, stable_order
from ..jit import kernel
from ..linalg import group_means, multiply_rows, pad_columns, prefetch_row, squared_distance
from ..simd import LANES
from ..workers import Workers

# Centres per k-means: more give rounder lists and cost more per cell.
MAX_BRANCHES = 64
SAMPLES_PER_CENTRE = 32
N_ROUNDS = 4
# After the recursive cuts, a cell may move to one of this many lists around its own.
N_RIVALS = 32
N_REFINEMENTS = 2
# A list is cut again above this multiple of the wanted size.
OVERSIZE = 2
BATCH = 2048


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
    n_sampled = min(len(rows), n_centres * SAMPLES_PER_CENTRE)
    sample = points[np.random.default_rng(0).choice(rows, n_sampled, replace=False)]
    centres, everyone = sample[:n_centres], np.arange(n_sampled, dtype=np.int32)
    for _ in range(N_ROUNDS):
        groups = Groups.from_labels(nearest_centre(sample, everyone, centres[:, :n_features]), len(centres))
        centres = group_means(sample, groups)[np.diff(groups.starts) > 0]
    labels = workers.ranges(
        lambda i, j: nearest_centre(points, rows[i:j], centres[:, :n_features]), len(rows), BATCH
    )
    groups = Groups.from_labels(np.concatenate(labels), len(centres))
    parts = [rows[groups.of(group)] for group in range(len(centres)) if len(groups.of(group))]
    # Identical cells cannot be told apart, but must not stay one long list.
    return parts if len(parts) > 1 else np.array_split(rows, n_centres)


def _refine(points: Floats, n_features: int, lists: Groups, max_size: int, workers: Workers) -> Groups:
    """Move each cell to its nearest centre, across the borders of the earlier cuts."""
    centres = _centres(points, lists, workers)

    def reassign(home: int) -> Ints:
        rivals = rank_centres(centres, home)[0][:N_RIVALS]
        return rivals[nearest_centre(points, lists.of(home), centres[rivals, :n_features])]

    moved = Groups.from_labels(np.concatenate(workers.map(reassign, lists.n_groups)), lists.n_groups)
    cuts = [np.arange(start, stop, max_size) for start, stop in zip(moved.starts, moved.starts[1:], strict=False)]
    return Groups(np.concatenate([*cuts, [len(points)]]), lists.members[moved.members])


def _centres(points: Floats, lists: Groups, workers: Workers) -> Floats:
    def means(start: int, stop: int) -> Floats:
        return group_means(points, Groups(lists.starts[start : stop + 1], lists.members))

    return np.concatenate(workers.ranges(means, lists.n_groups, 16))


def rank_centres(centres: Floats, home: int) -> tuple[Ints, Floats]:
    """Return all lists by their centre's distance from `home`'s, itself first, and the squared distances."""
    squared = np.empty(len(centres), np.float32)
    _distances_from(centres, home, squared)
    keys = squared.view(np.int32) + np.int32(1)
    keys[home] = 0
    order = stable_order(keys)
    return order, squared[order]


@kernel
def _distances_from(centres: Floats, home: int, squared: Floats) -> None:
    for other in range(len(centres)):
        squared[other] = squared_distance(centres, home, centres, other)


def nearest_centre(points: Floats, rows: Ints, centres: Array) -> Ints:
    """Return the nearest centre of each of `points[rows]`, the first among equals."""
    # Measuring from one of the centres keeps the dot products from cancelling.
    shifted = centres - centres[0]
    directions = pad_columns(-2 * shifted.T)
    bias = pad_columns((shifted * (centres + centres[0])).sum(axis=1), np.inf)
    labels = np.empty(len(rows), np.int32)
    _label_rows(points, rows, directions, bias, np.empty((2 * LANES, len(bias)), np.float32), labels)
    return labels


@kernel
def _label_rows(
    points: Floats, rows: Ints, directions: Floats, bias: Floats, scores: Floats, labels: Ints
) -> None:
    for start in range(0, len(rows), len(scores)):
        stop = min(start + len(scores), len(rows))
        for ahead in range(stop, min(stop + len(scores), len(rows))):
            prefetch_row(points, rows[ahead])
        multiply_rows(points, rows[start:stop], directions, bias, scores)
        for i in range(stop - start):
            lowest = simd.load(scores, (i, 0))
            for column in range(LANES, len(bias), LANES):
                lowest = simd.minimum(lowest, simd.load(scores, (i, column)))
            best, label = simd.least(lowest), 0
            for column in range(len(bias) - LANES, -1, -LANES):
                hits = simd.bitmask(simd.load(scores, (i, column)) <= best)
                label = column + simd.lowest_bit(hits) if hits else label
            labels[start + i] = label
