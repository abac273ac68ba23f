"""Angles that go round a graph's loops, to start a layout on the torus.

The cosine and sine of such an angle change slowly along edges, so they are mixtures of the slowest
modes of a random walk. A second loop shows in the modes that are left once the first angle is known.
"""

from typing import Any

import numpy as np
from scipy import sparse

from ..arrays import Array
from ..backend.workers import Workers
from ..linalg import orthonormal
from .coarsen import Level
from .geometry import TURN
from .spectral import eigenmaps

type Walk = Any  # a sparse matrix whose rows sum to 1

N_MODES, N_MODE_ROUNDS, MODE_ROUND_STEPS = 6, 100, 4
# The chance that the walk stays put. Without it, neighbors could swap values for ever.
LAZINESS = 0.25
N_UNMIXING_STEPS, N_TURNING_STEPS, N_VORTEX_STEPS = 15, 30, 3
# Sectors of the first angle, within which the second must go round.
N_SECTORS = 24
# An angle follows a loop if the mean resultant length of its directions is at least this around every node
# and at most this within sectors, and if no gap between its values exceeds this.
MIN_RESULTANT, MAX_SECTOR_RESULTANT, MAX_GAP = 0.5, 0.8, TURN / 8
# Axes without a loop start this many radians wide, as standard deviation.
PLAIN_WIDTH = 0.5


def wound_angles(level: Level, n_axes: int, workers: Workers) -> tuple[Array, int]:
    """Return the nodes' angles, and how many of the first columns follow loops: up to two."""
    n_nodes, directed = level.graph.n_nodes, level.graph.to_csr().astype(np.float64)
    adjacency = directed + directed.T + 1e-12 * sparse.eye(n_nodes)
    walk = sparse.diags((1 - LAZINESS) / (adjacency @ np.ones(n_nodes))) @ adjacency + LAZINESS * sparse.eye(
        n_nodes
    )
    sectors = np.zeros(n_nodes, np.int64)
    first = _circle(walk, _slow_modes(walk, eigenmaps(level, N_MODES, workers), sectors), sectors)
    if first is None:
        return np.zeros((n_nodes, n_axes)), 0
    sectors = (first * (N_SECTORS / TURN)).astype(np.int64)
    modes = _slow_modes(walk, np.random.default_rng(0).random((n_nodes, N_MODES)), sectors)
    circles = [first] if (second := _circle(walk, modes, sectors)) is None else [first, second]
    # The remaining modes may be an axis without a loop, as along a cylinder.
    plain = np.pi + PLAIN_WIDTH * np.sqrt(n_nodes) * modes[:, np.arange(n_axes) % N_MODES]
    return np.column_stack([*circles, plain])[:, :n_axes], min(len(circles), n_axes)


def _sector_means(values: Array, sectors: Array) -> Array:
    sizes = np.bincount(sectors)[sectors]
    return np.stack([np.bincount(sectors, column)[sectors] / sizes for column in values.T], axis=1)


def _slow_modes(walk: Walk, vectors: Array, sectors: Array) -> Array:
    """Return the orthonormal vectors that the walk changes least, of those with mean 0 in each sector."""
    for _ in range(N_MODE_ROUNDS):
        for _ in range(MODE_ROUND_STEPS):
            vectors = walk @ vectors
        vectors = orthonormal(vectors - _sector_means(vectors, sectors))
    return vectors


def _circle(walk: Walk, modes: Array, sectors: Array) -> Array | None:
    """Return the smoothest angle that some pair of modes leads to, if one goes all the way round.

    Each pair gives every node a direction (x, y). Projecting in turn onto unit length and onto the
    modes unmixes two circles. Directions then turn to follow their neighbors'; without a loop to
    hold them apart, they end up alike or form a vortex about one node.
    """
    firsts, seconds = np.triu_indices(N_MODES, 1)
    x, y = modes[:, firsts], modes[:, seconds]
    # Modes of a circle come in pairs. Faster modes are left out, or the projection would drift to them.
    is_used = np.arange(N_MODES)[:, None] <= (seconds | 1)
    for _ in range(N_UNMIXING_STEPS):
        shares = ((modes[:, :, None] * axis[:, None]).sum(axis=0) * is_used for axis in _directions(x, y))
        x, y = ((modes[:, :, None] * share).sum(axis=1) for share in shares)
    for _ in range(N_TURNING_STEPS):
        x, y = (walk @ axis for axis in _directions(x, y))
    is_circle = _lengths(x, y).min(axis=0) > MIN_RESULTANT
    x, y = _directions(x, y)
    is_circle &= _lengths(_sector_means(x, sectors), _sector_means(y, sectors)).mean(axis=0) < MAX_SECTOR_RESULTANT
    # The arc length on the unit diamond is within 5 degrees of the angle, and needs no libm.
    rise = y / (np.abs(x) + np.abs(y) + 1e-30)
    angles = np.where(x < 0, 2 - rise, rise).T % 4 * (TURN / 4)
    is_circle &= np.diff(np.sort(angles), append=angles.min(axis=1, keepdims=True) + TURN).max(axis=1) < MAX_GAP
    # A vortex centred on a hole among the cells passes the tests above, but shows in a mean over more hops.
    for _ in range(N_VORTEX_STEPS):
        x, y = walk @ x, walk @ y
    return angles[np.argmax(_lengths(x, y).min(axis=0) * is_circle)] if is_circle.any() else None


def _lengths(x: Array, y: Array) -> Array:
    return np.sqrt(x * x + y * y)


def _directions(x: Array, y: Array) -> tuple[Array, Array]:
    lengths = _lengths(x, y) + 1e-30
    return x / lengths, y / lengths
