"""Draw a corrected cell to where the map shows its label.

A flat map cannot keep all neighbors together, so those of a cell from another study often lie in several places.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..arrays import Array, Floats, Graph, Ints
from ..backend.approx import whole_power
from ..backend.jit import kernel
from ..backend.workers import Workers
from ..neighbors.metric import Metric
from ..neighbors.search import nearest_neighbors
from .labels import Categories

# A voter pulls by this power of its label's share among so many neighbors on the map; if outvoted, hardly at all.
N_MAP_NEIGHBORS, PURITY_POWER, DISSENT = 15, 4, 1e-4
# The strongest voter decides where: others pull less beyond this distance from it, in the units of the forces.
REACH = 0.5


@dataclass(frozen=True)
class Guide:
    """Labels, and how strongly each reference cell pulls a new one that has its label."""

    labels: Categories
    strengths: Floats

    @classmethod
    def of(cls, labels: Categories, positions: Array, workers: Workers) -> Self:
        """Measure how far each cell's neighbors on the map share its label."""
        near = nearest_neighbors(positions, Metric(), min(N_MAP_NEIGHBORS, len(positions) - 1), 0, workers).indices
        alike = np.count_nonzero(labels.codes[near] == labels.codes[:, None], axis=1)
        return cls(labels, whole_power((alike + 1) / (near.shape[1] + 1), PURITY_POWER).astype(np.float32))

    def redirect(self, edges: Graph, voters: Ints, shares: Floats, positions: Floats) -> Graph:
        """Return edges of the same total weight, of which the first now leads to each row's strongest voter."""
        edges = edges._replace(indices=edges.indices.copy(), weights=edges.weights.copy())
        winners = self.labels.transfer(voters, shares)[0]
        _redirect(edges, voters, shares, winners, self.labels.codes, self.strengths, positions)
        return edges


@kernel
def _redirect(
    edges: Graph, voters: Ints, shares: Floats, winners: Ints, codes: Ints, strengths: Floats, positions: Floats
) -> None:
    for row in range(len(voters)):
        strongest, most = voters[row, 0], 0.0
        for at in range(voters.shape[1]):
            cell = np.uint32(voters[row, at])
            pull = shares[row, at] * strengths[cell] * (1.0 if codes[cell] == winners[row] else DISSENT)
            if pull > most:
                strongest, most = voters[row, at], pull
        first, end = edges.indptr[row], edges.indptr[row + 1]
        edges.indices[end - 1], edges.indices[first] = edges.indices[first], strongest
        before = after = 0.0
        for at in range(first, end):
            cell, apart = np.uint32(edges.indices[at]), 1.0
            for axis in range(positions.shape[1]):
                offset = (positions[cell, axis] - positions[strongest, axis]) / REACH
                apart += offset * offset
            before += edges.weights[at]
            edges.weights[at] *= (
                strengths[cell] * (1.0 if codes[cell] == winners[row] else DISSENT) / (apart * apart)
            )
            after += edges.weights[at]
        for at in range(first, end):
            edges.weights[at] *= before / after
