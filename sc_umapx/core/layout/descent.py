"""Gradient descent on one graph.

An epoch reads frozen positions and each cell writes only its own row, so neither threads nor
their number can change the result. Steps are Adam's, so that a hub moves no faster than a leaf.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from .. import approx, simd
from ..arrays import Floats, Graph, Ints, aligned_zeros, round_up
from ..jit import kernel
from ..simd import LANES
from ..workers import Workers
from .density import Density
from .edges import Edges, interleave, visiting_order
from .forces import attraction, repulsion
from .spaces import Flat, Space, moved, separation

# Adam's forgetting rates. Long memories average out more noise, and overshoot more.
FORGET_MOMENTUM, FORGET_POWER = 0.3, 0.1
# Forces weaker than this take short steps, or a lone cluster would drift away at full speed.
FAINT_FORCE = 2e-3
# Cells drawn per epoch to repel the others; few enough to stay in the fastest cache.
POOL_SIZE = 1024
# Blocks worth a thread's waking.
GRAIN = 192


@dataclass(frozen=True)
class Phase:
    """A run of epochs whose step length falls from `first_step` to zero."""

    n_epochs: int
    first_step: float
    b: float
    repulsion: float  # the weight of a cell's mean repulsion against its mean attraction
    n_negatives: int
    density: float = 0.0  # the weight of densMAP's reward
    taut: float = math.inf  # the squared length from which edges are springs


class Epoch(NamedTuple):
    """What is common to all cells in one epoch."""

    seed: int
    step: float
    b: float
    repulsion: float
    n_negatives: int
    forget_momentum: float
    forget_power: float
    taut: float

    @classmethod
    def of(cls, phase: Phase, number: int, seed: int) -> "Epoch":
        """Return the `number`-th epoch of a phase."""
        step = phase.first_step * (1 - number / phase.n_epochs)
        # At first the averages are plain means, which is Adam's bias correction.
        rates = max(FORGET_MOMENTUM, 1 / (number + 1)), max(FORGET_POWER, 1 / (number + 1))
        return cls(
            seed, step, float(phase.b), phase.repulsion / phase.n_negatives, phase.n_negatives, *rates, phase.taut
        )


class Motion(NamedTuple):
    """Positions before and after an epoch, and Adam's averages, padded to whole blocks."""

    before: Floats
    after: Floats
    momentum: Floats
    power: Floats

    @classmethod
    def starting_at(cls, positions: Floats) -> "Motion":
        """Return cells at rest."""
        shape = (round_up(len(positions), LANES), positions.shape[1])
        motion = cls(aligned_zeros(shape), aligned_zeros(shape), aligned_zeros(shape), aligned_zeros(shape[:1]))
        motion.before[: len(positions)] = positions
        return motion

    def advance(
        self,
        edges: Edges,
        partners: Floats,
        pool: Floats,
        epoch: Epoch,
        workers: Workers,
        space: Space | None = None,
    ) -> "Motion":
        """Run one epoch, in which `edges` pull towards rows of `partners` and rows of `pool` push."""
        space = space or Flat((0,) * pool.shape[1])
        workers.ranges(
            partial(_move_blocks, edges, partners, pool, epoch, self, space), len(self.power) // LANES, GRAIN
        )
        return Motion(self.after, self.before, self.momentum, self.power)


def descend(
    graph: Graph,
    mass: Floats,
    repellers: Ints,
    start: Floats,
    phases: Sequence[Phase],
    seed: int,
    workers: Workers,
    on_epoch: Callable[[], None],
    space: Space,
    radii: Floats | None = None,
) -> Floats:
    """Return the positions after `phases`. Nodes repel as often as they stand in `repellers`.

    `radii` are the data's `log_radii`, for the phases that reward density.
    """
    order = visiting_order(start, np.diff(graph.indptr).astype(np.int32), workers)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order), dtype=np.int32)
    edges = interleave(graph, mass, order, rank, seed, workers)
    density = None if radii is None else Density.of(edges, radii, mass, order)
    motion = Motion.starting_at(start.take(order, axis=0))
    rng = np.random.default_rng(seed)
    for phase in phases:
        pool = np.empty((max(POOL_SIZE, phase.n_negatives), start.shape[1]), np.float32)
        for number, epoch_seed in enumerate(rng.integers(2**62, size=phase.n_epochs).tolist()):
            _draw_pool(motion.before, repellers, rank, epoch_seed, pool)
            epoch, pulls = Epoch.of(phase, number, epoch_seed), edges
            if density and phase.density:
                pulls = density.reweighted(space, motion.before, epoch.b, phase.density, workers)
            motion = motion.advance(pulls, motion.before, pool, epoch, workers, space)
            on_epoch()
    return motion.before.take(rank, axis=0)


def displace(space: Space, positions: Floats, ways: Floats) -> Floats:
    """Return where each cell's way leads it."""
    if isinstance(space, Flat):  # spares the usual layout a kernel to compile
        return positions + ways
    motion = Motion.starting_at(positions)
    motion.momentum[: len(ways)] = ways
    _follow_momentum(space, motion)
    return motion.after[: len(ways)]


@kernel
def _follow_momentum(space: Space, motion: Motion) -> None:
    for first in range(0, len(motion.power), LANES):
        here = simd.load_points(motion.before, first, space.axes)
        way = simd.load_points(motion.momentum, first, space.axes)
        simd.store_points(motion.after, first, moved(space, here, way, 1.0))


@kernel
def _draw_pool(positions: Floats, repellers: Ints, rank: Ints, seed: int, pool: Floats) -> None:
    for i in range(len(pool)):
        row = rank[repellers[approx.scramble(i, ~seed) * len(repellers) >> 32]]
        for axis in range(pool.shape[1]):
            pool[i, axis] = positions[row, axis]


@kernel
def _move_blocks(
    edges: Edges,
    partners: Floats,
    pool: Floats,
    epoch: Epoch,
    motion: Motion,
    space: Space,
    start: int,
    stop: int,
) -> None:
    axes = space.axes
    for block in range(start, stop):
        first = block * LANES
        here = simd.load_points(motion.before, first, axes)
        pull = push = simd.zeros_like(here)
        for row in range(edges.first_row[block], edges.first_row[block + 1]):
            towards, squared = separation(space, here, simd.gather_points(partners, edges.targets, row, axes))
            pull = simd.fma(towards, attraction(squared, simd.load(edges.weights, row), epoch.b, epoch.taut), pull)
        drawn = approx.scramble(block, epoch.seed) * (len(pool) - epoch.n_negatives + 1) >> 32
        for other in range(drawn, drawn + epoch.n_negatives):
            towards, squared = separation(space, here, simd.splat_point(pool, other, axes))
            push = simd.fma(towards, repulsion(squared, epoch.b), push)
        force = simd.fma(push, -epoch.repulsion, pull)

        momentum, power = simd.load_points(motion.momentum, first, axes), simd.load(motion.power, first)
        momentum = simd.fma(force - momentum, epoch.forget_momentum, momentum)
        power = simd.fma(simd.dot(force, force) - power, epoch.forget_power, power)
        simd.store_points(motion.momentum, first, momentum)
        simd.store(motion.power, first, power)
        length = epoch.step / (simd.sqrt(power) + FAINT_FORCE)
        simd.store_points(motion.after, first, moved(space, here, momentum, length))
