"""Where a graph starts in a curved space.

Descent cannot change how a layout winds round a sphere or a torus, so the start must get that
right. The flat start is the default. One that goes right round replaces it when the data is closed
itself: on the sphere if it puts fewer strangers on top of each other, on the torus if the graph has a loop.
"""

from collections.abc import Callable

import numpy as np

from .. import simd
from ..arrays import Array, Floats, Graph
from ..geometry import TURN
from ..jit import kernel
from ..simd import LANES
from ..workers import Workers
from .options import LayoutOptions
from .spaces import SPACES, Curved, Disk, Sphere, separation
from .spectral import eigenmaps
from .start import PLAIN_RADIUS, NamedStart, Summary, named_start, spread_of

# A space's size, over the radius of the flat start. The sphere and the torus just hold that start.
# A smaller disk is more curved: it has more room for branches, and crowds more cells at its rim.
SIZES = {"sphere": 0.9, "torus": 0.6, "poincare": 0.3}
# A start that goes right round gets a space so much smaller, since more room would tear holes in it.
CLOSED_SHRINK = 0.4
# Overlaps within this factor of each other count as a tie. Near 1, chance would decide.
MARGIN = 1.15
# Circles are sought among so many eigenmaps, for so many axes.
N_EIGENMAPS, N_CIRCLE_STEPS, MAX_CIRCLES = 14, 60, 3
# A node's own direction counts so much beside its neighbours', or they could swap for ever.
LAZINESS = 0.2
# In a circle, the mean of the directions around any node is at least this long, and no gap between
# angles exceeds so many quarter turns.
MIN_ACCORD, MAX_GAP = 0.5, 0.5
# Overlap is measured at so many nodes, among so many nearest to each.
N_PROBES, N_NEAREST = 128, 6

Overlap = Callable[[Curved, Floats], float]


def given_curved_start(stored: Array, options: LayoutOptions) -> tuple[Curved, Floats]:
    """Return a space, and a user's coordinates as positions in it."""
    space = _space(options, PLAIN_RADIUS)
    return space, space.from_stored(stored)


def named_curved_start(
    name: NamedStart, summary: Summary, options: LayoutOptions, seed: int, workers: Workers
) -> tuple[Curved, Floats]:
    """Return a space of a size to suit the data, and the positions of the summary's nodes in it."""
    flat, own_radius = spread_of(named_start(name, summary, options.n_components, seed, workers), summary.counts)
    radius = max(own_radius, PLAIN_RADIUS)
    roomy, snug = _space(options, radius), _space(options, max(CLOSED_SHRINK * radius, PLAIN_RADIUS))
    flat_start = roomy.from_flat(flat * (radius / (own_radius or 1)))
    if name == "random" or isinstance(roomy, Disk):
        return roomy, flat_start
    overlap = _overlap_on(summary.level.graph)
    flat_overlap = overlap(roomy, flat_start)
    if isinstance(roomy, Sphere):
        solid = named_start(name, summary.in_dimensions(options.n_columns), options.n_columns, seed, workers)
        closed_start = snug.from_stored(spread_of(solid, summary.counts)[0])
        if overlap(snug, closed_start) * MARGIN < flat_overlap:
            return snug, closed_start
    elif len(circles := _circles(summary.level.graph, maps := eigenmaps(summary.level, N_EIGENMAPS, workers))):
        # What is left beside the circles may be a plain axis, as along a cylinder.
        plain = np.pi + np.clip(maps.T, -2, 2)
        closed_start = _fill_axes(snug, snug.from_stored(circles), snug.from_stored(plain), overlap)
        if overlap(snug, closed_start) < flat_overlap * MARGIN:
            return snug, closed_start
    return roomy, flat_start


def _space(options: LayoutOptions, radius: float) -> Curved:
    return SPACES[options.output_metric].of(options.n_columns, SIZES[options.output_metric] * radius)


def _circles(graph: Graph, maps: Array) -> Array:
    """Return rows of angles that go smoothly round the graph's loops, smoothest first.

    Each pair of eigenmaps gives every node a direction, which then turns to follow its neighbours'.
    Without a loop to hold them apart, the directions end up alike or swirl about one node.
    """
    ties = graph.to_csr().astype(np.float64)
    ties = ties + ties.T
    degrees = (ties @ np.ones(graph.n_nodes))[:, None]
    x, y = (maps[:, columns] for columns in np.triu_indices(maps.shape[1], 1))
    for _ in range(N_CIRCLE_STEPS):
        x, y = (ties @ axis + (LAZINESS * degrees + 1e-12) * axis for axis in (x, y))
        lengths = np.sqrt(x * x + y * y) + 1e-30
        x, y = x / lengths, y / lengths
    accord = (lengths / ((1 + LAZINESS) * degrees + 1e-12))[degrees[:, 0] > 0]
    # The way round a diamond is within 5 degrees of the angle, and needs no libm.
    y = y / (np.abs(x) + np.abs(y) + 1e-30)
    quarters = np.where(x < 0, 2 - y, y).T % 4
    is_round = np.diff(np.sort(quarters), append=quarters.min(axis=1, keepdims=True) + 4).max(axis=1) < MAX_GAP
    found = np.flatnonzero(is_round & (accord.min(axis=0, initial=1) > MIN_ACCORD))
    return quarters[found[np.argsort(-accord.sum(axis=0)[found], kind="stable")]] * (TURN / 4)


def _fill_axes(torus: Curved, circles: Floats, plain: Floats, overlap: Overlap) -> Floats:
    """Start from the smoothest circle, and add for each axis the simplest choice that is about the best."""
    axes = np.arange(len(torus.axes))
    start = np.where(axes == 0, circles[0][:, None], plain[0].mean())
    for axis in axes[1:MAX_CIRCLES]:
        trials = [np.where(axes == axis, choice[:, None], start) for choice in (*plain, *circles)]
        trials.insert(0, start)
        overlaps = np.array([overlap(torus, trial) for trial in trials])
        start = trials[np.argmax(overlaps <= overlaps.min() * MARGIN)]
    return start


def _overlap_on(graph: Graph) -> Overlap:
    """Return a measure of starts: the mean number of hops to the nodes that lie nearest."""
    from scipy.sparse.csgraph import dijkstra

    probes = np.linspace(0, graph.n_nodes, N_PROBES, endpoint=False).astype(int)
    hops = dijkstra(graph.to_csr(), directed=False, indices=probes, unweighted=True).T
    hops = np.minimum(hops, hops[np.isfinite(hops)].max() + 1)
    rank = min(N_NEAREST, graph.n_nodes - 1)

    def overlap(space: Curved, positions: Floats) -> float:
        squared = np.empty((len(positions), N_PROBES), np.float32)
        _measure_pairs(space, positions, positions[probes], squared)
        return float(hops[squared <= np.partition(squared, rank, axis=0)[rank]].mean())

    return overlap


@kernel
def _measure_pairs(space: Curved, positions: Floats, probes: Floats, squared: Floats) -> None:
    for node in range(len(positions)):
        here = simd.splat_point(positions, node, space.axes)
        for first in range(0, len(probes), LANES):
            there = simd.load_points(probes, first, space.axes)
            simd.store(squared, (node, first), separation(space, here, there)[1])
