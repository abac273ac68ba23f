"""Linear algebra that gives the same bits on every CPU, which BLAS and LAPACK do not."""

import numpy as np

from .arrays import Array, Floats, Groups, Ints, Scalar, round_up
from .backend import simd
from .backend.jit import inline, kernel
from .backend.simd import LANES

TILE = 2 * LANES
# A loop over scattered rows prefetches this many rows ahead.
LOOK_AHEAD = 8
# Squarings of the covariance: 2**7 power iterations separate any two axes whose variances differ by 5%.
N_SQUARINGS = 7
# Wider data is first reduced to its leading subspace, by this many subspace iterations.
MAX_PCA_WIDTH, N_SUBSPACE_STEPS = 64, 6
N_POLAR_STEPS = 40
# The share of the mean variance that is added to each, so that a constant feature cannot decide alone.
RIDGE = 0.01


@inline
def squared_distance(left: Floats, i: Scalar, right: Floats, j: Scalar) -> float:
    """Return the squared distance between two rows that are padded to whole vectors."""
    sums = simd.splat(0.0)
    for column in range(0, left.shape[1], LANES):
        difference = simd.load(left, (i, column)) - simd.load(right, (j, column))
        sums = simd.fma(difference, difference, sums)
    return simd.total(sums)


@inline
def prefetch_row(points: Floats, row: int) -> None:
    """Prefetch the first cache lines of a row; the hardware prefetcher loads the rest."""
    for column in range(0, min(points.shape[1], 8 * LANES), LANES):
        simd.prefetch(points, (row, column))


def point_distances(left: Floats, rows: Ints, right: Floats, others: Ints) -> Floats:
    """Return the Euclidean distance from each of `left[rows]` to its row of `others` in `right`."""
    found = np.empty(others.shape, np.float32)
    _measure_pairs(left, np.ascontiguousarray(rows), right, np.ascontiguousarray(others), found)
    return np.sqrt(found, out=found)


@kernel
def _measure_pairs(left: Floats, rows: Ints, right: Floats, others: Ints, squared: Floats) -> None:
    for i in range(len(rows)):
        ahead = min(i + 1, len(rows) - 1)
        for j in range(others.shape[1]):
            prefetch_row(right, others[ahead, j])
            squared[i, j] = squared_distance(left, rows[i], right, others[i, j])


@kernel
def multiply_rows(left: Floats, rows: Ints, right: Floats, bias: Floats, out: Floats) -> None:
    """Write `left[rows] @ right + bias`, in as many columns as `bias` has: a multiple of TILE."""
    last, levels = len(rows) - 1, simd.in_registers((0, 1))
    for column in range(0, len(bias), len(levels) * LANES):
        for i in range(0, last + 1, 4):
            j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            row_i, row_j = np.uint32(rows[i]), np.uint32(rows[j])
            row_k, row_m = np.uint32(rows[k]), np.uint32(rows[m])
            a = b = c = d = simd.load_stack(bias, column, levels)
            for inner in range(right.shape[0]):
                values = simd.load_stack(right, (inner, column), levels)
                a, b = simd.fma(values, left[row_i, inner], a), simd.fma(values, left[row_j, inner], b)
                c, d = simd.fma(values, left[row_k, inner], c), simd.fma(values, left[row_m, inner], d)
            for at, sums in ((i, a), (j, b), (k, c), (m, d)):
                simd.store(out, (at, column), sums)


def pad_columns(matrix: Array) -> Floats:
    """Return a float32 copy that is padded with zeros to a width that `multiply_rows` takes."""
    padded = np.zeros((*matrix.shape[:-1], round_up(matrix.shape[-1], TILE)), np.float32)
    padded[..., : matrix.shape[-1]] = matrix
    return padded


def matmul(left: Array, right: Array) -> Floats:
    """Return `left @ right` in float32."""
    padded = pad_columns(right)
    out = np.empty((len(left), padded.shape[1]), np.float32)
    rows, bias = np.arange(len(left), dtype=np.int32), np.zeros(padded.shape[1], np.float32)
    multiply_rows(np.require(left, np.float32, ["C", "W"]), rows, padded, bias, out)
    return out[:, : right.shape[1]]


@kernel
def _average_groups(points: Floats, groups: Groups, means: Floats) -> None:
    for group in range(len(means)):
        first, end = groups.starts[group], groups.starts[group + 1]
        for at in range(first, end):
            prefetch_row(points, groups.members[min(at + LOOK_AHEAD, end - 1)])
            for column in range(0, points.shape[1], LANES):
                # Summing differences keeps the mean of identical rows exact.
                origin = simd.load(points, (groups.members[first], column))
                difference = simd.load(points, (groups.members[at], column)) - origin
                sums = simd.load(means, (group, column)) + difference
                simd.store(means, (group, column), sums if at < end - 1 else origin + sums / (end - first))


def group_means(points: Floats, groups: Groups) -> Floats:
    """Return each group's mean row; zeros for an empty group. Rows are padded to whole vectors."""
    means = np.zeros((groups.n_groups, points.shape[1]), np.float32)
    _average_groups(points, groups, means)
    return means


def normalised(matrix: Array) -> Array:
    """Return `matrix` with a largest magnitude of 1, unless it is all zeros."""
    return matrix / (np.abs(matrix).max(initial=0) or 1)


def orthonormal(columns: Array) -> Array:
    """Gram-Schmidt. A column that depends on the earlier ones becomes zero."""
    rows = np.array(columns.T, np.float64, order="C")
    floors = 1e-6 * np.sqrt((rows * rows).sum(axis=1))
    for i, row in enumerate(rows):
        length = np.sqrt((row * row).sum())
        row *= 1 / length if length > floors[i] else 0
        rows[i + 1 :] -= (rows[i + 1 :] * row).sum(axis=1, keepdims=True) * row
    return rows.T


def covariance(centred: Array) -> Array:
    """Return the covariance of rows, shrunk the more the fewer there are."""
    n_cells, n_features = centred.shape
    products = matmul(centred.T, centred).astype(np.float64) / n_cells
    return products + max(RIDGE, n_features / n_cells) * products.diagonal().mean() * np.eye(n_features)


def whitening(matrix: Array) -> Array:
    """Return W such that W.T @ matrix @ W is the identity, by symmetric Gaussian elimination."""
    rows = np.hstack([matrix, np.eye(len(matrix))])
    _eliminate(rows)
    return rows[:, len(matrix) :].T


@kernel
def _eliminate(rows: Array) -> None:
    for i in range(len(rows)):
        root = np.sqrt(rows[i, i])
        for column in range(rows.shape[1]):
            rows[i, column] /= root
        for other in range(i + 1, len(rows)):
            factor = rows[i, other]
            for column in range(rows.shape[1]):
                rows[other, column] -= factor * rows[i, column]


def inverse(matrix: Array) -> Array:
    """Return the inverse of a positive definite matrix."""
    root = whitening(matrix)
    return matmul(root, root.T).astype(np.float64)


def leading_eigenvectors(matrix: Array, count: int) -> Array:
    """Return eigenvectors of a small positive semi-definite matrix as columns, largest first."""
    rest = normalised(matrix).astype(np.float64)
    vectors = np.zeros((len(matrix), count))
    for axis in range(min(count, len(matrix))):
        power = rest
        for _ in range(N_SQUARINGS):
            power = normalised(matmul(power, power))
        vectors[:, axis] = orthonormal(power[:, [power.diagonal().argmax()]])[:, 0]
        vector = vectors[:, axis]
        rest = rest - vector[:, None] * (rest * vector[:, None]).sum(axis=0)
        rest = normalised(rest - (rest * vector).sum(axis=1, keepdims=True) * vector)
    return vectors


def principal_scores(points: Array, mass: Array, count: int) -> Floats:
    """Return the leading principal components of weighted points, each skewed to the positive side."""
    share = (mass / mass.sum())[:, None]
    centred = normalised(points - (points * share).sum(axis=0))
    if centred.shape[1] > max(MAX_PCA_WIDTH, 2 * count):
        basis = np.random.default_rng(0).random((centred.shape[1], 2 * count + 16)) - 0.5
        weighted = np.ascontiguousarray((centred * share).T, np.float32)
        for _ in range(N_SUBSPACE_STEPS):
            basis = orthonormal(matmul(weighted, matmul(centred, basis)))
        centred = matmul(centred, basis)
    scores = matmul(centred, leading_eigenvectors(matmul((centred * share).T, centred), count))
    return np.where((scores * scores * scores * share).sum(axis=0) < 0, -scores, scores)


def best_rotation(moving: Array, fixed: Array) -> Floats:
    """Return the rotation or reflection that takes centred `moving` closest to `fixed`."""
    identity = np.eye(moving.shape[1])
    # Adding a little of the identity fixes the directions that `fixed` leaves undetermined.
    rotation: Array = normalised(matmul(normalised(moving).T, normalised(fixed))) + 1e-3 * identity
    rotation /= np.sqrt((rotation * rotation).sum())
    for _ in range(N_POLAR_STEPS):
        rotation = matmul(rotation, 1.5 * identity - 0.5 * matmul(rotation.T, rotation))
    return rotation
