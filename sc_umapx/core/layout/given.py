"""Start from the user's positions, which may be on any scale, lack new cells, or have to stay where they are.

The start is averaged over each level of the graph. Only the coarsest level starts there; a finer one keeps each
node's offset from its parent.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..arrays import Array, Floats, Graph, Ints, has_values
from ..backend.workers import Workers
from ..linalg import normalised
from ..neighbors.ivf.kmeans import nearest_centre
from .start import PLAIN_RADIUS, RADIUS_PER_CONTRAST, CoarseGraph, chain_factor, contrast, named_start, spread_of

# A cell counts as no farther out than this many times the radius that holds nine in ten.
MAX_DECILE_RADII = 4
# Below this contrast a start is unrelated to the graph. Random positions have 0.6 to 0.8.
MIN_START_CONTRAST = 1.2
# Such a start is averaged over the edges this often. More steps undo more tangles, and leave less of it.
N_SMOOTHING_STEPS = 200
# With no epochs to run, a start is rescaled only if it is narrower than PLAIN_RADIUS, or wider than this.
MAX_KEPT_RADIUS = 32
# A longer offset from the parent, in the units of the forces, is at odds with the graph and is dropped.
MAX_OFFSET = 1.0
# A coarse node is pinned if its share of pinned cells is at least this part of their share overall. A new type's
# node may hold an old cell by chance, and must not stick to it.
MIN_PINNED_SHARE = 0.5
# A new component starts at the nearest in the data of at most this many nodes.
MAX_LANDMARKS = 1024


@dataclass(frozen=True)
class GivenStart:
    """A position for each cell or coarse node, NaN for a new one, and which of them must not move."""

    positions: Array
    is_pinned: Array

    @classmethod
    def free(cls, positions: Array) -> Self:
        """Return a start without pinned cells."""
        return cls(positions, np.zeros(len(positions), bool))

    def scaled(self, factor: float) -> Self:
        """Return it in other units."""
        return type(self)(self.positions * factor, self.is_pinned)

    def averaged(self, owners: Ints, n_nodes: int) -> Self:
        """Return the start of the nodes that own the cells. A pinned node is at the mean of its pinned cells."""
        n_pinned, counts = np.bincount(owners, self.is_pinned, n_nodes), np.bincount(owners, minlength=n_nodes)
        is_pinned = (n_pinned > 0) & (n_pinned >= MIN_PINNED_SHARE * self.is_pinned.mean() * counts)
        counted = np.flatnonzero(np.where(is_pinned[owners], self.is_pinned, has_values(self.positions)))
        sums = [np.bincount(owners[counted], axis[counted], n_nodes) for axis in self.positions.T]
        with np.errstate(invalid="ignore"):
            return type(self)(np.stack(sums, 1) / np.bincount(owners[counted], None, n_nodes)[:, None], is_pinned)

    def following(self, inherited: Floats, parents_start: Array) -> Floats:
        """Return the nodes' positions, given where each one's parent is now and where it started."""
        offsets = self.positions - parents_start
        is_kept = (offsets * offsets).sum(axis=1, keepdims=True) < MAX_OFFSET * MAX_OFFSET
        return (inherited + np.where(is_kept, offsets, 0)).astype(np.float32)

    def holding(self, positions: Floats) -> Floats:
        """Return `positions` with the pinned nodes in their places."""
        return np.where(self.is_pinned[:, None], self.positions, positions).astype(np.float32)


def without_outliers(positions: Array) -> Array:
    """Return positions about their median, with remote ones drawn in. They would shrink the rest to a dot."""
    if not (is_known := has_values(positions)).any():
        return positions
    centred = positions - np.median(positions[is_known], axis=0)
    radii = np.sqrt((centred * centred).sum(axis=1, keepdims=True))
    limit = MAX_DECILE_RADII * np.quantile(radii[is_known], 0.9, method="higher")
    return centred * (limit / np.maximum(radii, limit)) if limit else centred


def on_levels(
    start: GivenStart, owners: list[Ints], coarse: CoarseGraph, graph: Graph, workers: Workers, *, has_epochs: bool
) -> tuple[list[GivenStart], Floats]:
    """Return the start of each level, and a position for every node of the coarsest.

    Unless cells are pinned, the start takes the size that the default one would have.
    """
    if is_free := not start.is_pinned.any():
        start = GivenStart.free(without_outliers(start.positions))
    starts = [start, *(start.averaged(nodes, int(nodes.max()) + 1) for nodes in owners[1:])]
    positions = _filled(starts[-1].positions, coarse)
    if not is_free:
        return starts, positions.astype(np.float32)
    centred, own_radius = spread_of(positions, coarse.counts)
    shape = (centred / (own_radius or 1)).astype(np.float32)
    if not has_epochs:
        radius = min(max(own_radius, PLAIN_RADIUS), MAX_KEPT_RADIUS)
    elif (ratio := contrast(coarse.level, shape, coarse.counts)) > MIN_START_CONTRAST:
        radius = max(min(coarse.radius, RADIUS_PER_CONTRAST * ratio), PLAIN_RADIUS)
        radius *= chain_factor(shape * np.float32(radius), coarse, graph)
    else:
        positions = _untangled(shape, coarse, workers)
        return [], positions * np.float32(chain_factor(positions, coarse, graph))
    return [one.scaled(radius / (own_radius or 1)) for one in starts], shape * np.float32(radius)


def _untangled(positions: Floats, coarse: CoarseGraph, workers: Workers) -> Floats:
    """Return the default start, reached from positions that are unrelated to the graph and not from the PCA."""
    if coarse.scores is not None:
        weights = coarse.level.graph.to_csr()
        totals = weights @ np.ones((len(positions), 1), np.float32) + np.float32(1e-30)
        for _ in range(N_SMOOTHING_STEPS):
            positions = (positions + weights @ positions / totals) / 2
        # A trace of the principal components unfolds a start that has all cells on one spot.
        coarse = replace(coarse, scores=np.float32(1e-3) * normalised(coarse.scores) + normalised(positions))
    return named_start("multilevel", coarse, positions.shape[1], 0, workers)


def _filled(positions: Array, coarse: CoarseGraph) -> Array:
    """Put each new node at the mean of its placed neighbors, working outwards from the known ones."""
    is_placed, weights = has_values(positions), coarse.level.graph.to_csr().astype(np.float64)
    positions = np.where(is_placed[:, None], positions, 0)
    while (is_next := ~is_placed & ((totals := weights @ is_placed) > 0)).any():
        positions[is_next] = (weights @ positions)[is_next] / totals[is_next, None]
        is_placed |= is_next
    if is_placed.all() or not is_placed.any():
        return positions
    # No path leads from the others to a known node.
    placed, others = np.flatnonzero(is_placed), np.flatnonzero(~is_placed).astype(np.int32)
    if coarse.points is None:
        positions[others] = positions[placed].mean(axis=0)
    else:
        placed, width = placed[:: -(-len(placed) // MAX_LANDMARKS)], coarse.points.shape[1]
        nearest = nearest_centre(coarse.points, others, coarse.points[placed], width, Workers())
        positions[others] = positions[placed[nearest]]
    return positions
