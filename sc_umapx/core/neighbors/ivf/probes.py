"""Which lists a query probes, and which cells of a probed list it may skip.

A list's cells are stored in shells around its centre. A cell at radius r comes within R of a query
at D from that centre only if the cosine between the two, seen from the centre, is at least

    (D^2 + r^2 - R^2) / (2 D r).

Under noise in many dimensions large cosines hardly occur, so shells that would need one are skipped.
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...backend import simd
from ...backend.jit import inline
from ...backend.simd import Vector

# A list's gap is the query's squared distance to its centre, minus that to the query's own centre. Lists end
# at their borders, so this share of the gap raises the cosine needed. More suits few dimensions, less many.
GAP_SHARE = 0.2
# The weight of the squared excess over `usual_cosine`. It buys recall for cells unlike the recall sample.
EXCESS_WEIGHT = 4.0


class Probes(NamedTuple):
    """A query probes the `n_lists` nearest to its own, and in them the shells that need at most `max_cosine`."""

    n_sure: int  # the neighbors that recall is tuned for; any further ones are the best that the scan meets
    n_lists: int
    max_cosine: float
    # A query whose own neighbors show a larger cosine than this lies in fewer dimensions than most
    # cells, like a trajectory or a rare type. Its `max_cosine` rises by that excess, and more.
    usual_cosine: float
    slack: float  # the error allowed for in a quantized distance, in grid steps


@inline
def wanted_radii(gap: Vector, to_centre: Vector, bound: Vector, probes: Probes) -> tuple[Vector, Vector]:
    """Return the middle of the radii to scan, and the square of half their range. `bound` is R^2."""
    excess = simd.maximum(1 - probes.usual_cosine - bound / (to_centre * 2.0), 0.0)
    cosine = excess * (excess * EXCESS_WEIGHT + 1.0) + probes.max_cosine
    middle = cosine * simd.sqrt(simd.maximum(to_centre + gap, 0.0))
    return middle, middle * middle - (gap * (1 + GAP_SHARE) + to_centre - bound)


def own_cosines(to_centre: Array, bound: Array) -> Array:
    """Return the cosine between a query and a cell that is as far from its centre, at the k-th distance."""
    with np.errstate(divide="ignore", over="ignore"):
        return 1 - bound / (2 * to_centre)


def needed_cosines(gap: Array, to_centre: Array, bound: Array, shells: Array, usual_cosine: float) -> Array:
    """Return the least `max_cosine` at which `wanted_radii` meets each of `shells`."""
    lead = gap * (1 + GAP_SHARE) + to_centre - bound
    radius = np.clip(np.sqrt(np.maximum(lead, 0)), shells[..., 0], shells[..., 1])
    scale = 2 * radius * np.sqrt(np.maximum(to_centre + gap, 0))
    cosines = np.divide(lead + radius * radius, scale, out=np.zeros_like(lead), where=scale > 0)
    excess = np.maximum(own_cosines(to_centre, bound) - usual_cosine, 0)
    return cosines - excess * (excess * EXCESS_WEIGHT + 1)
