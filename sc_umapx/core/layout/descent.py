"""Gradient descent on one graph.

An epoch reads frozen positions and each cell writes only its own row, so neither threads nor
their number can change the result. Steps are Adam's, so that a hub moves no faster than a leaf.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Floats, Ints, Offsets, aligned_zeros, round_up
from ..backend import approx, simd
from ..backend.barrier import OVER, claim, finish, run_rounds
from ..backend.jit import inline, kernel
from ..backend.simd import LANES
from ..backend.workers import Workers
from .coarsen import Level
from .density import Density
from .edges import Edges, interleave, visiting_order
from .forces import attraction, repulsion
from .spaces import Flat, Space, moved, separation

# Adam's 1 - beta1 and 1 - beta2. Lower rates average out more noise, and overshoot more.
FORGET_MOMENTUM, FORGET_POWER = 0.3, 0.1
# Adam's epsilon. Weaker forces take short steps, or a lone cluster would drift away at full speed.
ADAM_EPSILON = 2e-3
# The pool of negative samples that is drawn per epoch; small enough to stay in the level 1 cache.
POOL_SIZE = 1024
# The blocks of 16 cells in a piece of the barrier, at least and at most: about 4 and 60 microseconds' work.
MIN_PIECE, MAX_PIECE, PIECES_PER_THREAD = 16, 256, 8
# The blocks that a thread moves between checks for Ctrl-C, and all threads between reports of progress.
BLOCKS_PER_BATCH, BLOCKS_PER_RUN = 1 << 14, 1 << 19


@dataclass(frozen=True)
class Phase:
    """A run of epochs whose step length falls from `first_step` to zero."""

    n_epochs: int
    first_step: float
    b: float
    repulsion: float  # the weight of a cell's mean repulsion against its mean attraction
    n_negatives: int
    density: float = 0.0  # the weight of densMAP's reward
    spring_from: float = math.inf  # the squared length from which edges are springs


class Epoch(NamedTuple):
    """What is common to all cells in one epoch."""

    seed: int
    step: float
    b: float
    repulsion: float
    n_negatives: int
    forget_momentum: float
    forget_power: float
    spring_from: float

    @classmethod
    def of(cls, phase: Phase, number: int, seed: int) -> Epoch:
        """Return the `number`-th epoch of a phase."""
        step = phase.first_step * (1 - number / phase.n_epochs)
        # At first the averages are plain means, which is Adam's bias correction.
        rates = max(FORGET_MOMENTUM, 1 / (number + 1)), max(FORGET_POWER, 1 / (number + 1))
        return cls(
            seed,
            step,
            float(phase.b),
            phase.repulsion / phase.n_negatives,
            phase.n_negatives,
            *rates,
            phase.spring_from,
        )


EPOCH_RECORD = np.dtype(list(Epoch.__annotations__.items()))


class Motion(NamedTuple):
    """Positions before and after an epoch, and Adam's averages, padded to whole blocks."""

    before: Floats
    after: Floats
    momentum: Floats
    power: Floats  # Adam's second moment, one per cell

    @classmethod
    def starting_at(cls, positions: Floats, pinned: Floats | None = None) -> Motion:
        """Return cells at rest. The `pinned` ones follow the last block, so no epoch writes them."""
        shape, pinned = (
            (round_up(len(positions), LANES), positions.shape[1]),
            positions[:0] if pinned is None else pinned,
        )
        before, after = (aligned_zeros((shape[0] + len(pinned), shape[1])) for _ in range(2))
        before[: len(positions)] = positions
        before[shape[0] :] = after[shape[0] :] = pinned
        return cls(before, after, aligned_zeros(shape), aligned_zeros(shape[:1]))

    def swapped(self) -> Motion:
        """Return the state after an epoch has written `after`."""
        return Motion(self.after, self.before, self.momentum, self.power)

    def advance(
        self, edges: Edges, partners: Floats, pool: Floats, epoch: Epoch, space: Space | None = None
    ) -> Motion:
        """Run one epoch, in which `edges` pull towards rows of `partners` and rows of `pool` push."""
        _move_all(edges, partners, pool, epoch, self, space or Flat((0,) * pool.shape[1]))
        return self.swapped()


def descend(
    level: Level,
    repellers: Ints,
    start: Floats,
    phases: Sequence[Phase],
    seed: int,
    workers: Workers,
    on_epochs: Callable[[int], None],
    space: Space,
    radii: Floats | None,
    is_pinned: Array | None,
) -> Floats:
    """Return the positions after `phases`. Negative samples are drawn from the entries of `repellers`.

    `radii` are the data's `log_radii`, for the phases that reward density. Pinned nodes only pull and push.
    """
    graph, mass = level.graph, level.mass
    order = visiting_order(start, np.diff(graph.indptr).astype(np.int32), workers)
    order, pinned = (
        (order, order[:0]) if is_pinned is None else (order[~is_pinned[order]], order[is_pinned[order]])
    )
    if not len(order):
        return start
    rank = np.empty(len(start), np.int32)
    rank[order], rank[pinned] = np.arange(len(order)), round_up(len(order), LANES) + np.arange(len(pinned))
    edges = interleave(graph, mass, order, rank, seed, workers)
    density = None if radii is None else Density.of(edges, radii, mass, order)
    motion = Motion.starting_at(start.take(order, axis=0), start.take(pinned, axis=0))
    rng, repellers = np.random.default_rng(seed), rank[repellers]
    for phase in phases:
        seeds = rng.integers(2**62, size=phase.n_epochs).tolist()
        epochs = np.array([Epoch.of(phase, *pair) for pair in enumerate(seeds)], EPOCH_RECORD)
        step = 1 if density and phase.density else -(-BLOCKS_PER_RUN * LANES // len(order))
        for first in range(0, len(epochs), step):
            some, pulls = epochs[first : first + step], edges
            if density and phase.density:
                pulls = density.reweighted(space, motion.before, float(phase.b), phase.density, workers)
            motion = _run(pulls, repellers, some, motion, space, workers)
            on_epochs(len(some))
    return motion.before.take(rank, axis=0)


def _run(edges: Edges, repellers: Ints, epochs: Array, motion: Motion, space: Space, workers: Workers) -> Motion:
    n_blocks = len(motion.power) // LANES
    size = min(max(n_blocks // (PIECES_PER_THREAD * workers.n_threads), MIN_PIECE), MAX_PIECE)
    per_epoch, states = -(-n_blocks // size), (motion, motion.swapped())

    def run_batch(counters: Offsets, count: int) -> int:
        pool = np.empty((max(POOL_SIZE, epochs["n_negatives"][0]), motion.before.shape[1]), np.float32)
        return _move_pieces(edges, repellers, pool, epochs, states, space, size, counters, count)

    n_threads = min(workers.n_threads, -(-per_epoch // PIECES_PER_THREAD))
    run_rounds(run_batch, per_epoch * len(epochs), BLOCKS_PER_BATCH // size, n_threads, workers)
    return states[len(epochs) % 2]


def displace(space: Space, positions: Floats, deltas: Floats) -> Floats:
    """Return the positions after each cell has moved by its tangent vector in `deltas`."""
    if isinstance(space, Flat):  # spares the usual layout a kernel to compile
        return positions + deltas
    motion = Motion.starting_at(positions)
    motion.momentum[: len(deltas)] = deltas
    _follow_momentum(space, motion)
    return motion.after[: len(deltas)]


@kernel
def _follow_momentum(space: Space, motion: Motion) -> None:
    for first in range(0, len(motion.power), LANES):
        here = simd.load_points(motion.before, first, space.axes)
        delta = simd.load_points(motion.momentum, first, space.axes)
        simd.store_points(motion.after, first, moved(space, here, delta, 1.0))


@kernel
def _move_pieces(
    edges: Edges,
    repellers: Ints,
    pool: Floats,
    epochs: Array,
    states: tuple[Motion, Motion],
    space: Space,
    size: int,
    counters: Offsets,
    count: int,
) -> int:
    n_blocks, drawn_for = len(states[0].power) // LANES, -1
    per_epoch = (n_blocks + size - 1) // size
    for n_done in range(count):
        piece = claim(counters, per_epoch, per_epoch * len(epochs))
        if piece < 0:
            return 0 if piece == OVER else count - n_done
        number, start = piece // per_epoch, piece % per_epoch * size
        epoch, motion = epochs[number], states[number % 2]
        if number != drawn_for:  # each thread draws the same pool for itself
            _draw_pool(motion.before, repellers, epoch.seed, pool)
            drawn_for = number
        _move_blocks(edges, motion.before, pool, epoch, motion, space, start, min(start + size, n_blocks))
        finish(counters)
    return 0


@inline
def _draw_pool(positions: Floats, repellers: Ints, seed: int, pool: Floats) -> None:
    for i in range(len(pool)):
        row = repellers[approx.scramble(i, ~seed) * len(repellers) >> 32]
        for axis in range(pool.shape[1]):
            pool[i, axis] = positions[row, axis]


@kernel
def _move_all(edges: Edges, partners: Floats, pool: Floats, epoch: Epoch, motion: Motion, space: Space) -> None:
    _move_blocks(edges, partners, pool, epoch, motion, space, 0, len(motion.power) // LANES)


@inline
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
            pull = simd.fma(
                towards, attraction(squared, simd.load(edges.weights, row), epoch.b, epoch.spring_from), pull
            )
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
        length = epoch.step / (simd.sqrt(power) + ADAM_EPSILON)
        simd.store_points(motion.after, first, moved(space, here, momentum, length))
