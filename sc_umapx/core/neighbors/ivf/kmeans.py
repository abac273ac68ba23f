"""The coarse quantizer: hierarchical k-means, which splits the cells into compact lists of similar size."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...arrays import Array, Floats, Groups, Ints, offsets, round_up, stable_order
from ...backend import simd
from ...backend.jit import inline, kernel
from ...backend.simd import LANES
from ...backend.workers import Workers
from ...linalg import TILE, group_means, multiply_rows, point_distances, prefetch_row, squared_distance

# Centres per k-means: more give rounder lists and cost more per cell.
MAX_BRANCHES = 64
SAMPLES_PER_CENTRE = 32
N_LLOYD_STEPS = 4
# After the recursive splits, a cell may move to one of this many lists near its own.
N_CANDIDATE_CENTRES = 32
N_REFINEMENTS = 3
# A list's farthest cells may belong anywhere, as those of a rare type do. This many try every centre, and those
# that they prefer are among the list's candidates.
N_STRAYS = 32
# A list is split again above this multiple of the wanted size.
OVERSIZE = 2
# k-means leaves a noisy cell that it starts from alone in its list. Lists below this size are dissolved.
MIN_LIST_SIZE = 16
# A cell this many median radii from its centre is an outlier. It would drag the centre off a tight list.
OUTLIER_RADII = 8
# A task takes 2**LIST_BITS lists, which stay in the cache. A sort key holds their number and a rough radius.
LIST_BITS = 4
SIGN_BIT = np.int64(-(2**63))
ASSIGN_GRAIN, LIST_GRAIN = 4096, 1 << LIST_BITS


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
    """Return the lists, none of them empty, and the centres that their cells were last assigned to."""
    finished: list[Ints] = []
    pending = [np.arange(len(points), dtype=np.int32)]
    while pending:
        finished += [rows for rows in pending if len(rows) <= OVERSIZE * list_size]
        large = [rows for rows in pending if len(rows) > OVERSIZE * list_size]
        pending = _split_all(points, n_features, large, list_size, workers)
    lists = Groups(offsets(np.array([len(rows) for rows in finished])), np.concatenate(finished))
    for _ in range(N_REFINEMENTS):
        lists, centres = _refine(points, n_features, lists, workers)
        lists, origins = lists.cut(2 * OVERSIZE * list_size)
    return lists, centres[origins]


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


def _refine(points: Floats, n_features: int, lists: Groups, workers: Workers) -> tuple[Groups, Floats]:
    """Move each cell to its nearest centre, across the borders of the earlier splits."""
    sizes, labels = np.diff(lists.starts), np.empty(len(points), np.int32)
    parts = workers.map(lambda task: _centres_and_strays(points, _part(lists, task)), _count_parts(lists))
    kept = np.concatenate([centres for centres, _ in parts])[sizes >= min(MIN_LIST_SIZE, sizes.max())]

    def reassign(task: int) -> None:
        centres, strays = parts[task]
        keys = _distance_keys(centres, kept)
        if len(kept) > N_CANDIDATE_CENTRES:
            best = nearest_centre(points, strays.ravel(), kept, n_features, Workers()).reshape(strays.shape)
            preferred = np.arange(len(keys))[:, None], np.column_stack([keys.argmin(axis=1), best])
            keys[preferred] |= SIGN_BIT
        candidates = _lowest(keys, N_CANDIDATE_CENTRES)
        scratch = CentreScores.between(candidates.shape[1], n_features)
        _label_lists(points, _part(lists, task), kept, candidates, scratch, labels)

    workers.map(reassign, len(parts))
    moved = Groups.from_labels(labels, len(kept))
    return Groups(moved.starts, lists.members[moved.members]), kept


def _centres_and_strays(points: Floats, lists: Groups) -> tuple[Floats, Ints]:
    """Return each list's mean without its outliers, and its farthest cells."""
    centres = group_means(points, lists)
    ordered, radii = _outside_in(points, lists, centres)
    if (n_outliers := count_outliers(ordered, radii)).any():
        starts = np.insert(ordered.starts, np.arange(1, len(ordered.starts)), ordered.starts[:-1] + n_outliers)
        centres = group_means(points, Groups(starts, ordered.members))[1::2].copy()
    places = np.minimum(ordered.starts[:-1, None] + np.arange(N_STRAYS), ordered.starts[1:, None] - 1)
    return centres, ordered.members[places]


def count_outliers(lists: Groups, radii: Floats) -> Array:
    """Return how many of each list's first cells lie far outside the rest, in the order of `outside_in`."""
    medians = radii[(lists.starts[:-1] + lists.starts[1:]) // 2]
    is_outlier = radii > np.repeat(OUTLIER_RADII * medians, np.diff(lists.starts))
    return np.add.reduceat(is_outlier, lists.starts[:-1], dtype=np.int64)


def outside_in(points: Floats, lists: Groups, centres: Floats, workers: Workers) -> tuple[Groups, Floats]:
    """Return the lists with their cells in order of falling distance from the centre, and those distances."""
    parts = workers.map(
        lambda task: _outside_in(points, _part(lists, task), centres[task * LIST_GRAIN :]), _count_parts(lists)
    )
    members = np.concatenate([part.members for part, _ in parts])
    return Groups(lists.starts, members), np.concatenate([radii for _, radii in parts])


def _count_parts(lists: Groups) -> int:
    return -(-lists.n_groups // LIST_GRAIN)


def _part(lists: Groups, task: int) -> Groups:
    return Groups(lists.starts[task * LIST_GRAIN :][: LIST_GRAIN + 1], lists.members)


def _outside_in(points: Floats, lists: Groups, centres: Floats) -> tuple[Groups, Floats]:
    cells = lists.members[lists.starts[0] : lists.starts[-1]]
    numbers = np.repeat(np.arange(lists.n_groups, dtype=np.int32), np.diff(lists.starts))
    radii = point_distances(centres, numbers, points, cells[:, None])[:, 0]
    order = stable_order((numbers << 31 - LIST_BITS) + (np.int32(2**31 - 1) - radii.view(np.int32) >> LIST_BITS))
    return Groups(lists.starts - lists.starts[0], cells[order]), radii[order]


@kernel
def _label_lists(
    points: Floats, lists: Groups, centres: Floats, candidates: Ints, scratch: CentreScores, labels: Ints
) -> None:
    for group in range(len(candidates)):
        first, end = lists.starts[group], lists.starts[group + 1]
        _label_rows(points, lists.members[first:end], centres, candidates[group], scratch, labels[first:end])


def nearest_lists(origins: Floats, centres: Floats) -> Ints:
    """Return, for each row of `origins`, all centres from the nearest on."""
    return _lowest(_distance_keys(origins, centres), len(centres))


def squared_distances(origins: Floats, points: Floats) -> Floats:
    """Return the squared distances from each row of `origins` to all `points`."""
    return (_distance_keys(origins, points) >> 32).astype(np.int32).view(np.float32)


def _distance_keys(origins: Floats, centres: Floats) -> Array:
    """Return numbers that sort by squared distance and then by centre, which are their upper and lower half."""
    keys = np.empty((len(origins), len(centres)), np.int64)
    _key_by_distance(origins, centres, keys)
    return keys


def _lowest(keys: Array, count: int) -> Ints:
    if 2 * count < keys.shape[1]:
        keys.partition(count, axis=1)
        keys = keys[:, :count]
    keys.sort(axis=1)
    return keys[:, :count].astype(np.int32)


@kernel
def _key_by_distance(origins: Floats, centres: Floats, keys: Array) -> None:
    for at in range(len(origins)):
        for other in range(len(centres)):
            keys[at, other] = (
                np.int64(simd.float_bits(squared_distance(origins, at, centres, other))) << 32 | other
            )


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
