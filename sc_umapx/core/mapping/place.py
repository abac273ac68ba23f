"""Place new cells among their neighbours on a map that does not move."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..arrays import Floats, Graph
from ..jit import inline, kernel
from ..layout.descent import Epoch, Motion, Phase
from ..layout.edges import interleave
from ..layout.options import LayoutOptions
from ..workers import Workers

# Neighbours within this many of the forces' units of each other count as one cluster.
CLUSTER_RADIUS = 1.5
# A new cell starts beside its place, so few epochs do.
N_EPOCHS = 48
# All new cells meet the same repellers, whose noise therefore shifts them together: more keep that small.
EXTRA_NEGATIVES = 2


@dataclass(frozen=True)
class Placer:
    """The reference's positions in the forces' units, and each epoch's repellers among them."""

    positions: Floats
    unit: float
    epochs: list[Epoch]
    pools: list[Floats]

    @classmethod
    def on(cls, stored: Floats, options: LayoutOptions) -> Self:
        """Prepare to place cells on a map that was laid out under `options`."""
        positions = np.ascontiguousarray(stored / np.float32(options.unit), np.float32)
        rng, epochs, pools = np.random.default_rng(0), [], []
        for phase in _phases(options, len(positions)):
            for number in range(phase.n_epochs):
                epochs.append(Epoch.of(phase, number, 0))
                # A pool of exactly this size leaves a cell's row no say in what repels it.
                pools.append(positions[rng.integers(len(positions), size=phase.n_negatives)])
        return cls(positions, options.unit, epochs, pools)

    def place(self, memberships: Graph) -> Floats:
        """Return a position for each row of edges into the reference. Rows hold at most MAX_DEGREE."""
        n_cells, alone = memberships.n_nodes, Workers()
        start, mass = np.zeros((n_cells, self.positions.shape[1]), np.float32), np.empty(n_cells, np.float32)
        _start_rows(memberships, self.positions, start, mass)
        # The reference's cells are copied edge by edge, so that every epoch finds them in the cache.
        partners, slots = self.positions[memberships.indices], np.arange(len(memberships.indices), dtype=np.int32)
        edges = interleave(memberships._replace(indices=slots), mass, slots[:n_cells], slots, 0, alone)
        motion = Motion.starting_at(start)
        for epoch, pool in zip(self.epochs, self.pools, strict=True):
            motion = motion.advance(edges, partners, pool, epoch, alone)
        return motion.before[:n_cells] * np.float32(self.unit)


def _phases(options: LayoutOptions, n_cells: int) -> list[Phase]:
    """Return the phases that ended the reference's own layout, but shorter."""
    main, settling = replace(options, maxiter=N_EPOCHS).fine_phases(n_cells, has_summaries=True)
    return [replace(phase, n_negatives=phase.n_negatives * EXTRA_NEGATIVES) for phase in (main, settling)]


@kernel
def _start_rows(memberships: Graph, positions: Floats, start: Floats, mass: Floats) -> None:
    """Average the neighbours in the cluster that holds most of a cell's weight, so that none starts in a gap."""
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
            if most == total:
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
