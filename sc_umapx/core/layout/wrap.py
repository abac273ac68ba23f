"""Where a graph starts in a curved space.

Descent cannot change how a layout winds round a sphere or a torus, so the start must get that
right. The flat start is the default. A closed start, which goes all the way round, replaces it for closed
data: on the sphere if it puts fewer distant nodes on top of each other, on the torus if the graph has a loop.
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
from .spaces import Curved, Disk, Sphere, curved_space, separation
from .start import PLAIN_RADIUS, CoarseGraph, NamedStart, named_start, spread_of

# A space's size, over the radius of the flat start. The sphere and the torus just hold that start.
# A smaller disk is more curved: it has more room for branches, and crowds more cells at its rim.
SIZES = {"sphere": 0.9, "torus": 0.6, "poincare": 0.3}
# A closed start gets a space of this relative size, since a larger one would tear holes in the layout.
CLOSED_SHRINK = 0.4
# A single loop gets a space of this relative size, to keep the length that it has as a flat ring.
BAND_GROWTH = 1.5
# Overlaps within this factor are a tie, which the closed start wins on the torus and loses on the sphere.
OVERLAP_MARGIN = 1.15
# Overlap is measured at this many nodes, among this many nearest to each.
N_OVERLAP_NODES, N_OVERLAP_NEIGHBORS = 128, 6

type Overlap = Callable[[Curved, Floats], float]


def given_curved_start(stored: Array, options: LayoutOptions) -> tuple[Curved, Floats]:
    """Return a space, and a user's coordinates as positions in it."""
    space = _space(options, PLAIN_RADIUS)
    return space, space.from_stored(stored)


def named_curved_start(
    name: NamedStart, coarse: CoarseGraph, options: LayoutOptions, seed: int, workers: Workers
) -> tuple[Curved, Floats]:
    """Return a space of a size to suit the data, and the positions of the coarse nodes in it."""
    flat, own_radius = spread_of(named_start(name, coarse, options.n_components, seed, workers), coarse.counts)
    radius = max(own_radius, PLAIN_RADIUS)
    flat_space, closed_space = _space(options, radius), _space(options, max(CLOSED_SHRINK * radius, PLAIN_RADIUS))
    flat_start = flat_space.from_flat(flat * (radius / (own_radius or 1)))
    if name == "random" or isinstance(flat_space, Disk):
        return flat_space, flat_start
    if isinstance(flat_space, Sphere):
        solid = named_start(name, coarse.in_dimensions(options.n_columns), options.n_columns, seed, workers)
        closed, margin = spread_of(solid, coarse.counts)[0], OVERLAP_MARGIN
    else:
        (closed, n_loops), margin = wound_angles(coarse.level, options.n_components, workers), 1 / OVERLAP_MARGIN
        if not n_loops:
            return flat_space, flat_start
        if n_loops < options.n_components:  # a band has no holes to tear, and buckles if it lacks room
            closed_space = _space(options, BAND_GROWTH * radius)
    closed_start, overlap = closed_space.from_stored(closed), _overlap_on(coarse.level.graph)
    if overlap(closed_space, closed_start) * margin < overlap(flat_space, flat_start):
        return closed_space, closed_start
    return flat_space, flat_start


def _space(options: LayoutOptions, radius: float) -> Curved:
    return curved_space(options.output_metric, options.n_columns, SIZES[options.output_metric] * radius)


def _overlap_on(graph: Graph) -> Overlap:
    """Return a function that scores a start: the mean number of hops to the nodes that it places nearest."""
    from scipy.sparse.csgraph import dijkstra

    sample = np.linspace(0, graph.n_nodes, N_OVERLAP_NODES, endpoint=False).astype(int)
    hops = dijkstra(graph.to_csr(), directed=False, indices=sample, unweighted=True).T
    hops = np.minimum(hops, hops[np.isfinite(hops)].max() + 1)
    rank = min(N_OVERLAP_NEIGHBORS, graph.n_nodes - 1)

    def overlap(space: Curved, positions: Floats) -> float:
        squared = np.empty((len(positions), N_OVERLAP_NODES), np.float32)
        _measure_pairs(space, positions, positions[sample], squared)
        return float(hops[squared <= np.partition(squared, rank, axis=0)[rank]].mean())

    return overlap


@kernel
def _measure_pairs(space: Curved, positions: Floats, sample: Floats, squared: Floats) -> None:
    for node in range(len(positions)):
        here = simd.splat_point(positions, node, space.axes)
        for first in range(0, len(sample), LANES):
            there = simd.load_points(sample, first, space.axes)
            simd.store(squared, (node, first), separation(space, here, there)[1])
