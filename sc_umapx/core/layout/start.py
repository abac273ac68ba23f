"""Where the coarsest level of a graph starts. No named start but "random" depends on the seed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from ..arrays import Array, Floats, Graph, Groups, Ints, by_size
from ..backend.workers import Workers
from ..linalg import group_means, matmul, normalised, principal_scores
from .coarsen import Level
from .components import diameter, label_components
from .scaling import by_coordinates, by_paths, lower_stress
from .spectral import eigenmaps

type NamedStart = Literal["multilevel", "spectral", "pca", "random"]
# Gives some cells' coordinates in the data, padded to whole vectors.
type Coordinates = Callable[[Ints], Floats]

# A coarse node's coordinates are the mean of about this many of its cells.
SAMPLES_PER_NODE = 32
# Root-mean-square radius of a start, in the units of the forces: UMAP's natural size.
PLAIN_RADIUS = 4.0
# A wider start keeps clusters at their distances, but would tear a continuum. So the radius grows with the
# contrast, the data's variance over its edges' squared length, which is large only for separate clusters.
# Its limit grows with the cell count, since finer dots leave room for more gaps.
RADIUS_PER_CONTRAST = 2.45
MAX_RADIUS = {2_000: 7, 10_000: 12, 100_000: 26, 1_000_000: 34}
# A thin chain of cells is about this long per hop of the graph.
# Only a graph whose coarsest level is this many hops across can be such a chain.
LENGTH_PER_HOP, MIN_CHAIN_HOPS = 0.45, 25
# A sheet of n nodes is about sqrt(n) hops across. A graph of more than this many times that is thin.
THIN_HOPS = 1.5
# Below this contrast the coordinates are ignored as unrelated to the graph; random ones have 0.5.
MIN_CONTRAST = 0.6
# Outlying nodes start no farther out than this many radii, or they would shrink the picture.
MAX_OUTLIER = 2.5


@dataclass(frozen=True)
class CoarseGraph:
    """The coarsest level, the cells per node and, if known, the nodes' centred place in the data."""

    level: Level
    counts: Array
    points: Floats | None
    scores: Floats | None  # principal components of `points`

    @classmethod
    def of(cls, level: Level, owners: Ints, coordinates: Coordinates | None, n_components: int) -> CoarseGraph:
        """Aggregate the cells by their `owners`, the nodes of `level`."""
        counts = np.bincount(owners, minlength=level.graph.n_nodes)
        if coordinates is None:
            return cls(level, counts, None, None)
        chance = (SAMPLES_PER_NODE / counts).astype(np.float32)
        is_sampled = np.random.default_rng(0).random(len(owners), np.float32) < chance[owners]
        cells = np.flatnonzero(is_sampled).astype(np.int32)
        means = group_means(coordinates(cells), Groups.from_labels(owners[cells], len(counts)))
        points = normalised(_centred(means, counts)).astype(np.float32)
        return cls(level, counts, points, _signed_scores(points, counts, n_components))

    @cached_property
    def n_hops(self) -> int:
        """About the most edges between two nodes of the main component."""
        return diameter(self.level.graph)

    @property
    def is_one_chain(self) -> bool:
        """Whether the graph is long, and all of a piece."""
        return self.n_hops > MIN_CHAIN_HOPS and not label_components(self.level.graph).any()

    @property
    def is_thin(self) -> bool:
        """Whether the graph is a line or a tree, longer than a sheet of as many nodes could be."""
        return self.n_hops > max(MIN_CHAIN_HOPS, THIN_HOPS * math.sqrt(len(self.counts)))

    @cached_property
    def radius(self) -> float:
        """The radius of a start that follows the data; 0 if they are unknown, or unrelated to the graph."""
        if self.points is None or (ratio := contrast(self.level, self.points, self.counts)) <= MIN_CONTRAST:
            return 0
        return max(min(RADIUS_PER_CONTRAST * ratio, by_size(MAX_RADIUS, self.counts.sum())), PLAIN_RADIUS)

    def in_dimensions(self, n_components: int) -> CoarseGraph:
        """Return a copy with another number of principal components."""
        if self.points is None:
            return self
        return replace(self, scores=_signed_scores(self.points, self.counts, n_components))


def reordered(coordinates: Coordinates | None, rows: Ints) -> Coordinates | None:
    """Return the coordinates of cells that have the numbers `rows` in `coordinates`."""
    return coordinates and (lambda cells: coordinates(rows[cells]))


def _signed_scores(points: Floats, counts: Array, n_components: int) -> Floats:
    """Return principal components whose large loadings are mostly positive.

    `principal_scores` signs them by their skew, which is often too near zero for subsamples to agree.
    """
    scores = principal_scores(points, counts, n_components)
    loadings = matmul((points * counts[:, None]).T, scores).astype(np.float64)
    return np.where((loadings * loadings * loadings).sum(axis=0) < 0, -scores, scores)


def named_start(name: NamedStart, coarse: CoarseGraph, n_components: int, seed: int, workers: Workers) -> Floats:
    """Return the positions of the coarse nodes."""
    counts, points, scores = coarse.counts, coarse.points, coarse.scores
    by_data = None
    if points is not None and scores is not None:
        if name == "pca":
            return _resized(scores, counts, 2 * PLAIN_RADIUS)
        if coarse.radius:
            distances = by_coordinates(points)
            if coarse.is_one_chain:
                # Seen from the side a coiled chain crosses itself, and would tear there. Its paths draw it out.
                paths = by_paths(coarse.level.graph, counts)
                distances = distances + paths * (distances.mean(dtype=np.float64) / paths.mean())
                scores = lower_stress(paths, counts, scores)
            by_data = _resized(lower_stress(distances, counts, scores), counts, coarse.radius)
            if name == "multilevel":
                return by_data
    if name == "random":
        within = 3 * (np.random.default_rng(seed).random((len(counts), n_components)) - 0.5)
    else:
        within = eigenmaps(coarse.level, n_components, workers)
        # Eigenmaps crowd the ends of a chain, where it would buckle, and stretch its middle until it tears.
        if name == "multilevel" and coarse.is_one_chain:
            return _resized(
                lower_stress(by_paths(coarse.level.graph, counts), counts, within), counts, PLAIN_RADIUS
            )
    return _by_component(within, coarse, by_data)


def chain_factor(positions: Floats, coarse: CoarseGraph, graph: Graph) -> float:
    """Return the factor that gives a long line or ring its natural length. Shorter it buckles, longer it tears."""
    if coarse.n_hops <= MIN_CHAIN_HOPS:
        return 1
    from scipy.sparse.csgraph import dijkstra

    nodes = coarse.level.graph
    apart = positions[nodes.sources] - positions[nodes.indices]
    lengths = nodes._replace(weights=np.sqrt((apart * apart).sum(axis=1)) + np.float32(1e-9)).to_csr()
    end = np.diff(nodes.indptr).argmax()
    for _ in range(2):
        paths = dijkstra(lengths, directed=False, indices=end)
        end = np.where(is_reached := np.isfinite(paths), paths, 0).argmax()
    factor = float(LENGTH_PER_HOP * diameter(graph) / paths[end])
    # Other components need their room, however short the chain is.
    return factor if 2 * coarse.counts[is_reached].sum() > coarse.counts.sum() else max(factor, 1)


def spread_of(positions: Array, counts: Array) -> tuple[Array, float]:
    """Return weighted positions about their mean, and their root-mean-square radius."""
    centred = _centred(positions, counts)
    return centred, _radius(centred, counts)


def _by_component(within: Array, coarse: CoarseGraph, by_data: Floats | None) -> Floats:
    """Give each component an area in keeping with its cells, around its place in the data."""
    labels = label_components(coarse.level.graph)
    sizes = np.bincount(labels, coarse.counts)
    if by_data is None:
        centres = 4 * PLAIN_RADIUS * (np.random.default_rng(0).random((len(sizes), within.shape[1])) - 0.5)
    else:
        centres = np.stack([np.bincount(labels, axis * coarse.counts) / sizes for axis in by_data.T], axis=1)
    widths = PLAIN_RADIUS * np.sqrt(sizes / sizes.sum())[labels, None]
    return (centres[labels] + widths * np.clip(within, -3, 3)).astype(np.float32)


def contrast(level: Level, points: Floats, counts: Array) -> float:
    """Return the variance of `points` over the squared mean length of the edges between them."""
    graph = level.graph
    edges = slice(None, None, 1 + len(graph.indices) // 8192)
    apart, weights = points[graph.sources[edges]] - points[graph.indices[edges]], graph.weights[edges]
    length = float((np.sqrt((apart * apart).sum(axis=1)) * weights).sum()) / (float(weights.sum()) or 1)
    radius = _radius(points, counts)
    return radius * radius / (length * length + 1e-12)


def _centred(positions: Array, counts: Array) -> Array:
    return positions - (positions * counts[:, None]).sum(axis=0) / counts.sum()


def _radius(centred: Array, counts: Array) -> float:
    return float(np.sqrt(((centred * centred).sum(axis=1) * counts).sum() / counts.sum()))


def _resized(positions: Array, counts: Array, radius: float) -> Floats:
    """Return weighted positions about their mean at that root-mean-square radius, with remote ones drawn in."""
    centred, own_radius = spread_of(positions, counts)
    centred /= own_radius or 1
    excess = (centred * centred).sum(axis=1, keepdims=True) / (MAX_OUTLIER * MAX_OUTLIER)
    return (centred * radius / np.sqrt(np.sqrt(1 + excess * excess))).astype(np.float32)
