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

# A query's own cosine is read from this neighbor, counting from 0. A later one may lie beyond a very rare type.
NEAR_RANK = 1
# The weights of its excess over `usual_cosine`, and of the square. They buy recall for cells unlike the others.
EXCESS_WEIGHT, SQUARED_EXCESS_WEIGHT = 0.5, 12.0


class Probes(NamedTuple):
    """A query probes the lists within its reach, and in them the shells that need at most `max_cosine`."""

    n_sure: int  # the neighbors that recall is tuned for; any further ones are the best that the scan meets
    # The squared distance from the centre of the query's list to the farthest centre that it probes, as a multiple
    # of the query's own from that centre or from its k-th neighbor, whichever is farther.
    reach: float
    max_cosine: float
    # A query whose own neighbors show a larger cosine than this lies in fewer dimensions than most
    # cells, like a trajectory or a rare type. Its `max_cosine` rises by that excess, and more.
    usual_cosine: float
    slack: float  # the error allowed for in a quantized distance, in grid steps


@inline
def wanted_radii(
    to_list: Vector, bound: Vector, to_centre: Vector, near: Vector, probes: Probes
) -> tuple[Vector, Vector]:
    """Return the middle of the radii to scan, and the square of half their range.

    All four are squared distances of the query: D, R, to the centre of its own list, and to a near neighbor.
    """
    excess = simd.maximum(1 - probes.usual_cosine - near / (to_centre * 2.0), 0.0)
    cosine = simd.minimum(excess * (excess * SQUARED_EXCESS_WEIGHT + EXCESS_WEIGHT) + probes.max_cosine, 1.0)
    return cosine * simd.sqrt(to_list), bound - to_list * (1.0 - cosine * cosine)


def own_cosines(to_centre: Array, near: Array) -> Array:
    """Return the cosine between a query and a near neighbor that is as far from their centre."""
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        return np.fmax(1 - near / (2 * to_centre), -1)


def needed_cosines(
    to_list: Array, bound: Array, to_centre: Array, near: Array, shells: Array, usual_cosine: float
) -> Array:
    """Return the least `max_cosine` at which `wanted_radii` meets each of `shells`."""
    radius = np.clip(np.sqrt(np.maximum(to_list - bound, 0)), shells[..., 0], shells[..., 1])
    scale = 2 * radius * np.sqrt(to_list)
    cosines = np.divide(to_list - bound + radius * radius, scale, out=np.zeros_like(scale), where=scale > 0)
    excess = np.maximum(own_cosines(to_centre, near) - usual_cosine, 0)
    return cosines - excess * (excess * SQUARED_EXCESS_WEIGHT + EXCESS_WEIGHT)
