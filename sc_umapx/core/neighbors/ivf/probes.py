"""Which cells a query may pass over.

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

# Lists end at their borders. So a list needs a larger cosine by this share of its gap: how much
# farther, squared, its centre is than the home's. More suits few dimensions, less suits many.
GAP_SHARE = 0.2
# The weight of the square of the excess over `usual_cosine`. It spends time on cells that no pilot stands for.
STEEPNESS = 4.0


class Probes(NamedTuple):
    """How widely a query looks: among `n_lists` around its own, into shells that need at most a cosine."""

    n_sure: int  # the neighbors that it looks for; it fills any further places with what it meets
    n_lists: int
    max_cosine: float
    # A query whose own neighbors show a larger cosine than this lies in fewer dimensions than most
    # cells, like a trajectory or a rare type. It is allowed that excess on top, and more.
    usual_cosine: float
    slack: float  # the error of a coded distance, in grid steps


@inline
def wanted_radii(gap: Vector, from_home: Vector, within: Vector, reach: Probes) -> tuple[Vector, Vector]:
    """Return the middle of the radii that queries want, and half their range, squared. Arguments are squared."""
    excess = simd.maximum(1 - reach.usual_cosine - within / (from_home * 2.0), 0.0)
    cosine = excess * (excess * STEEPNESS + 1.0) + reach.max_cosine
    middle = cosine * simd.sqrt(simd.maximum(from_home + gap, 0.0))
    return middle, middle * middle - (gap * (1 + GAP_SHARE) + from_home - within)


def own_cosines(from_home: Array, within: Array) -> Array:
    """Return the cosine between a query and a cell that is as far from home, at the k-th distance."""
    with np.errstate(divide="ignore", over="ignore"):
        return 1 - within / (2 * from_home)


def needed_cosines(gap: Array, from_home: Array, within: Array, shells: Array, usual_cosine: float) -> Array:
    """Return the least `max_cosine` at which `wanted_radii` meets each of `shells`."""
    lead = gap * (1 + GAP_SHARE) + from_home - within
    radius = np.clip(np.sqrt(np.maximum(lead, 0)), shells[..., 0], shells[..., 1])
    scale = 2 * radius * np.sqrt(np.maximum(from_home + gap, 0))
    cosines = np.divide(lead + radius * radius, scale, out=np.zeros_like(lead), where=scale > 0)
    excess = np.maximum(own_cosines(from_home, within) - usual_cosine, 0)
    return cosines - excess * (excess * STEEPNESS + 1)
