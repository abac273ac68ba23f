"""Place new cells among their neighbors on a map that does not move."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..arrays import Array, Floats, Graph
from ..backend.jit import inline, kernel
from ..backend.workers import Workers
from ..layout.descent import Epoch, Motion, Phase
from ..layout.edges import interleave
from ..layout.geometry import Geometry
from ..layout.options import LayoutOptions
from ..layout.spaces import Curved, curved_space

# Neighbors this near to each other, in the units of the forces, count as one cluster.
CLUSTER_RADIUS = 1.5
# A new cell starts near its final position, and longer steps would empty the middle of small clusters.
# More settling epochs would draw it towards a cluster's middle.
N_PLACING_EPOCHS, FIRST_STEP, MAX_PLACED_SETTLING = 24, 0.12, 4
# All new cells share their negative samples, whose noise therefore shifts them together; more reduce that.
EXTRA_NEGATIVES = 2
# A new cell's weights are more even than the layout's, which draws it inwards. A larger factor makes a rim.
EXTRA_REPULSION = 1.1


@dataclass(frozen=True)
class Placer:
    """The reference's positions in the units of the forces, and each epoch's negative samples among them."""

    positions: Floats
    unit: float
    space: Curved | None
    epochs: list[Epoch]
    pools: list[Floats]

    @classmethod
    def on(cls, stored: Array, options: LayoutOptions, geometry: Geometry) -> Self:
        """Prepare to place cells on a map that was laid out under `options`."""
        space, unit = None, options.unit / geometry.scale
        if geometry.name == "euclidean":
            positions = np.ascontiguousarray(stored / np.float32(unit), np.float32)
        else:
            space = curved_space(geometry.name, stored.shape[1], geometry.scale / options.unit)
            positions = space.from_stored(stored)
        rng, epochs, pools = np.random.default_rng(0), [], []
        # UMAP's main forces would undo densMAP's densities.
        for phase in _phases(options, len(positions))[-1 if options.rewards_density else 0 :]:
            for number in range(phase.n_epochs):
                epochs.append(Epoch.of(phase, number, 0))
                # With a pool of exactly this size, a cell's negative samples do not depend on its row.
                pools.append(positions[rng.integers(len(positions), size=phase.n_negatives)])
        return cls(positions, unit, space, epochs, pools)

    def place(self, memberships: Graph) -> Floats:
        """Return a position for each row of edges into the reference, nearest first and at most MAX_DEGREE."""
        n_cells = memberships.n_nodes
        # The reference's cells are copied edge by edge, so that every epoch finds them in the cache.
        partners = self.positions.take(memberships.indices, axis=0)
        slots = np.arange(len(partners), dtype=np.int32)
        graph = memberships._replace(indices=slots)
        start, mass = np.zeros((n_cells, partners.shape[1]), np.float32), np.empty(n_cells, np.float32)
        _start_rows(graph, partners, start, mass)
        # In a curved space, a mean of coordinates need not lie between them.
        motion = Motion.starting_at(start if self.space is None else partners[graph.indptr[:-1]])
        edges = interleave(graph, mass, slots[:n_cells], slots, 0, Workers())
        for epoch, pool in zip(self.epochs, self.pools, strict=True):
            motion = motion.advance(edges, partners, pool, epoch, self.space)
        placed = motion.before[:n_cells]
        return placed * np.float32(self.unit) if self.space is None else self.space.to_stored(placed)


def _phases(options: LayoutOptions, n_cells: int) -> list[Phase]:
    """Return the phases that end a layout, but gentler."""
    shortened = replace(options, maxiter=N_PLACING_EPOCHS, dens_lambda=0.0)
    main, settling = shortened.fine_phases(n_cells, has_coarse_levels=True)
    n_negatives = main.n_negatives * EXTRA_NEGATIVES
    step, repulsion = FIRST_STEP * min(options.alpha, 1), EXTRA_REPULSION * main.repulsion
    return [
        replace(main, first_step=step, repulsion=repulsion, n_negatives=n_negatives),
        replace(settling, n_epochs=min(settling.n_epochs, MAX_PLACED_SETTLING), n_negatives=n_negatives),
    ]


@kernel
def _start_rows(memberships: Graph, positions: Floats, start: Floats, mass: Floats) -> None:
    """Average the neighbors in the cluster that holds most of a cell's weight, so that none starts in a gap."""
    cells, weights = memberships.indices, memberships.weights
    for row in range(len(mass)):
        first, end = memberships.indptr[row], memberships.indptr[row + 1]
        total = most = np.float32(0)
        centre = cells[first]
        for at in range(first, end):
            total += weights[at]
        for at in range(first, end):
            support = np.float32(0)
            for other in range(first, end):
                support += weights[other] * _are_close(positions, cells[at], cells[other])
            if support > most:
                most, centre = support, cells[at]
            if 2 * most > total:
                break
        for at in range(first, end):
            share = weights[at] / most * _are_close(positions, centre, cells[at])
            for axis in range(positions.shape[1]):
                start[row, axis] += share * positions[cells[at], axis]
        mass[row] = total


@inline
def _are_close(positions: Floats, cell: int, other: int) -> np.float32:
    squared = np.float32(0)
    for axis in range(positions.shape[1]):
        apart = positions[cell, axis] - positions[other, axis]
        squared += apart * apart
    return np.float32(squared < CLUSTER_RADIUS**2)
