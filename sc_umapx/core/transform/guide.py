"""Draw a corrected cell to where the map shows its label.

A flat map cannot keep all neighbors together, so those of a cell from another study often lie in several places.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..arrays import Array, Floats, Graph, Ints, Scalar
from ..backend.approx import whole_power
from ..backend.jit import inline, kernel
from ..backend.workers import Workers
from ..neighbors.metric import Metric
from ..neighbors.search import nearest_neighbors
from .labels import Categories

# A voter pulls by this power of its label's share among so many neighbors on the map; if outvoted, hardly at all.
N_MAP_NEIGHBORS, PURITY_POWER, DISSENT = 15, 4, 1e-4
# The strongest voter decides where: others pull less beyond this distance from it, in the units of the forces.
REACH = 0.8
# A cell whose neighbors lack less than this share of their full pull is left alone: guided cells pile up.
MIN_DOUBT = 0.4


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
        """Return edges of the same total weight, which in doubtful rows lead towards the strongest voter."""
        edges = edges._replace(indices=edges.indices.copy(), weights=edges.weights.copy())
        winners = self.labels.transfer(voters, shares)[0]
        _redirect(edges, voters, shares, winners, self.labels.codes, self.strengths, positions)
        return edges


@kernel
def _redirect(
    edges: Graph, voters: Ints, shares: Floats, winners: Ints, codes: Ints, strengths: Floats, positions: Floats
) -> None:
    for row in range(len(voters)):
        first, end = edges.indptr[row], edges.indptr[row + 1]
        total, agreed = 0.0, 0.0
        for at in range(first, end):
            total += edges.weights[at]
            agreed += edges.weights[at] * _strength(edges.indices[at], winners[row], codes, strengths)
        doubt = 1 - agreed / total
        if doubt < MIN_DOUBT:
            continue
        strongest, most = voters[row, 0], 0.0
        for at in range(voters.shape[1]):
            pull = shares[row, at] * _strength(voters[row, at], winners[row], codes, strengths)
            if pull > most:
                strongest, most = voters[row, at], pull
        edges.indices[end - 1], edges.indices[first] = edges.indices[first], strongest
        kept = 0.0
        for at in range(first, end):
            cell, apart = np.uint32(edges.indices[at]), 1.0
            for axis in range(positions.shape[1]):
                offset = (positions[cell, axis] - positions[strongest, axis]) * doubt / REACH
                apart += offset * offset
            edges.weights[at] *= _strength(cell, winners[row], codes, strengths) / (apart * apart)
            kept += edges.weights[at]
        for at in range(first, end):
            edges.weights[at] *= total / kept


@inline
def _strength(cell: Scalar, label: Scalar, codes: Ints, strengths: Floats) -> Scalar:
    return strengths[np.uint32(cell)] * (1.0 if codes[np.uint32(cell)] == label else DISSENT)
