"""Where a graph starts in a curved space.

Descent cannot change how a layout winds round a sphere or a torus, so the start must get that
right. The flat start is the default. One that goes right round replaces it when the data is closed
itself: on the sphere if it puts fewer strangers on top of each other, on the torus if the graph has a loop.
"""

from collections.abc import Callable

import numpy as np

from ..arrays import Array, Floats, Graph
from ..backend import simd
from ..backend.jit import kernel
from ..backend.simd import LANES
from ..backend.workers import Workers
from .circles import wound_angles
from .options import LayoutOptions
from .spaces import SPACES, Curved, Disk, Sphere, separation
from .start import PLAIN_RADIUS, CoarseGraph, NamedStart, named_start, spread_of

# A space's size, over the radius of the flat start. The sphere and the torus just hold that start.
# A smaller disk is more curved: it has more room for branches, and crowds more cells at its rim.
SIZES = {"sphere": 0.9, "torus": 0.6, "poincare": 0.3}
# A start that covers it gets a space so much smaller, since more room would tear holes in it.
CLOSED_SHRINK = 0.4
# A single loop gets one so much larger, to keep the length that it has as a flat ring.
BAND_GROWTH = 1.5
# Overlaps within this factor of each other are a tie, which only a loop on the torus wins.
MARGIN = 1.15
# Overlap is measured at so many nodes, among so many nearest to each.
N_PROBES, N_NEAREST = 128, 6

type Overlap = Callable[[Curved, Floats], float]


def given_curved_start(stored: Array, options: LayoutOptions) -> tuple[Curved, Floats]:
    """Return a space, and a user's coordinates as positions in it."""
    space = _space(options, PLAIN_RADIUS)
    return space, space.from_stored(stored)


def named_curved_start(
    name: NamedStart, summary: CoarseGraph, options: LayoutOptions, seed: int, workers: Workers
) -> tuple[Curved, Floats]:
    """Return a space of a size to suit the data, and the positions of the summary's nodes in it."""
    flat, own_radius = spread_of(named_start(name, summary, options.n_components, seed, workers), summary.counts)
    radius = max(own_radius, PLAIN_RADIUS)
    roomy, snug = _space(options, radius), _space(options, max(CLOSED_SHRINK * radius, PLAIN_RADIUS))
    flat_start = roomy.from_flat(flat * (radius / (own_radius or 1)))
    if name == "random" or isinstance(roomy, Disk):
        return roomy, flat_start
    if isinstance(roomy, Sphere):
        solid = named_start(name, summary.in_dimensions(options.n_columns), options.n_columns, seed, workers)
        closed, handicap = spread_of(solid, summary.counts)[0], MARGIN
    else:
        (closed, n_loops), handicap = wound_angles(summary.level, options.n_components, workers), 1 / MARGIN
        if not n_loops:
            return roomy, flat_start
        if n_loops < options.n_components:  # a band has no holes to tear, and buckles if it lacks room
            snug = _space(options, BAND_GROWTH * radius)
    closed_start, overlap = snug.from_stored(closed), _overlap_on(summary.level.graph)
    if overlap(snug, closed_start) * handicap < overlap(roomy, flat_start):
        return snug, closed_start
    return roomy, flat_start


def _space(options: LayoutOptions, radius: float) -> Curved:
    return SPACES[options.output_metric].of(options.n_columns, SIZES[options.output_metric] * radius)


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
