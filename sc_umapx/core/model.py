"""UMAP on arrays, top to bottom.

`fit` finds each cell's neighbors in one view or several, turns their distances into a fuzzy graph,
and lays that out. `Model.transform` takes new cells through the same stages on a map that stays put.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy import sparse

from .arrays import Array, Floats, Graph, Ints, Matrix, Neighbors, has_values
from .backend.workers import Workers
from .graph.coalesce import pooled_distances
from .graph.fuzzy import Calibration, as_graph, fuzzy_graph
from .graph.space import side_by_side
from .layout.density import log_radii
from .layout.embed import Start, lay_out
from .layout.geometry import Geometry
from .layout.given import without_outliers
from .layout.options import LayoutOptions
from .layout.start import Coordinates, reordered
from .transform.joint import JointMapper
from .transform.labels import Annotation
from .transform.mapper import AsNew, Mapped, Mapper, Sample, Target
from .transform.place import Placer
from .transform.search import search_of
from .views import Views

NO_EDGES = Graph.from_csr(sparse.csr_matrix((0, 0)))
# A UMAP's cells lie 4 to 13 units of its forces from their centre, unless there are very few.
USUAL_RADIUS, MIN_GAUGED_CELLS = 6, 100


def fit(views: Views, options: LayoutOptions, seed: int, workers: Workers, start: Start = "multilevel") -> Model:
    """Embed the cells."""
    graph = build_graph(views, workers)
    layout = embed(graph, options, seed, workers, start)
    return Model(views, layout, graph.connectivities)


def build_graph(views: Views, workers: Workers) -> NeighborGraph:
    """Search for neighbors, and calibrate and symmetrise their distances."""
    neighbors = views.neighbors(workers)
    return NeighborGraph.of(neighbors, views.options.calibration, views.coordinates(workers), workers)


def embed(
    graph: NeighborGraph,
    options: LayoutOptions,
    seed: int,
    workers: Workers,
    start: Start = "multilevel",
) -> Layout:
    """Lay out a graph, whoever built it."""
    if isinstance(start, str) and start == "pca" and graph.coordinates is None:
        raise ValueError(
            "`init_pos='pca'` needs the representation that the graph was built from. Use 'spectral'."
        )
    radii = graph.radii(workers) if options.rewards_density else None
    lay = partial(lay_out, graph.connectivities, coordinates=graph.coordinates, options=options, seed=seed)
    if isinstance(start, str) or not start.is_pinned.any():
        return Layout(*lay(start, workers=workers, radii=radii), options)
    # Pinned cells keep the map's scale, so the forces have to take it on.
    known = without_outliers(start.positions[has_values(start.positions)])
    scale = Layout(known, Geometry(), options).gauged(trusts_options=True).geometry.scale
    positions, geometry = lay(start.scaled(scale), workers=workers)
    return Layout(start.holding(positions / np.float32(scale)), geometry, options)


@dataclass(frozen=True)
class NeighborGraph:
    """Symmetric weights and, where they are known, the distances to the neighbors and the cells' coordinates."""

    connectivities: Graph
    distances: sparse.csr_matrix | None = None
    coordinates: Coordinates | None = None

    @classmethod
    def of(
        cls, neighbors: Neighbors, calibration: Calibration, coordinates: Coordinates | None, workers: Workers
    ) -> Self:
        """Return the fuzzy graph of `neighbors`."""
        return cls(fuzzy_graph(neighbors, calibration, workers), as_graph(neighbors).to_csr(), coordinates)

    @classmethod
    def merged(cls, connectivities: Graph, parts: Sequence[NeighborGraph], weights: Sequence[float]) -> Self:
        """Give coalesced weights their parts' coordinates and distances; their own are alike at every density."""
        distances = pooled_distances([part.distances for part in parts], weights)
        return cls(connectivities, distances, side_by_side([part.coordinates for part in parts], weights))

    def take(self, cells: Ints) -> Self:
        """Return the edges among `cells`, in that order."""
        weights = self.connectivities.to_csr()[cells][:, cells].sorted_indices()
        distances = None if self.distances is None else self.distances[cells]  # only the rows' lengths count
        return type(self)(Graph.from_csr(weights), distances, reordered(self.coordinates, cells))

    def radii(self, workers: Workers) -> Floats:
        """Return the size of each cell's neighborhood in the data, which densMAP keeps."""
        if self.distances is None:
            raise ValueError(
                "`densmap` needs each cell's distances to its neighbors, and the graph has no sparse matrix of "
                "them in `obsp`. Run `pp.neighbors`."
            )
        if not self.distances.data.min(initial=0) >= -1e-6:  # 1 - cos rounds to just below zero
            raise ValueError("The graph's `obsp` has negative or NaN distances. Run `pp.neighbors` again.")
        return log_radii(Graph.from_csr(self.distances), workers)


@dataclass(frozen=True)
class Layout:
    """The cells' positions, the space that they lie in, and the forces that put them there."""

    positions: Array
    geometry: Geometry
    options: LayoutOptions

    def gauged(self, *, trusts_options: bool) -> Self:
        """Return it with the scale that its size shows, for a flat map that may have been rescaled."""
        radius = float(np.sqrt(self.positions.var(axis=0, dtype=np.float64).sum())) / self.options.unit
        is_plausible = len(self.positions) < MIN_GAUGED_CELLS or USUAL_RADIUS / 4 < radius < USUAL_RADIUS * 8
        if self.geometry.name != "euclidean" or not radius or (trusts_options and is_plausible):
            return self
        return replace(self, geometry=Geometry(scale=float(f"{USUAL_RADIUS / radius:.3g}")))


@dataclass(frozen=True)
class Model:
    """Cells and their map: all that it takes to place new cells."""

    views: Views
    layout: Layout
    connectivities: Graph = NO_EDGES  # new cells do not need them

    def transform(self, matrices: Sequence[Matrix], workers: Workers) -> Mapped:
        """Place new cells, given in the first views. No cell's result depends on the others."""
        return self.mapper(range(len(matrices)), self.target(), workers).map(matrices, workers)

    def target(self, annotations: Sequence[Annotation] = ()) -> Target:
        """Return what turns new cells' neighbors into positions and annotations."""
        layout, options = self.layout, self.views.options
        placer = Placer.on(layout.positions, layout.options, layout.geometry)
        return Target(placer, annotations, options.calibration, options.n_neighbors)

    def mapper(
        self, given: Sequence[int], target: Target, workers: Workers, as_new: AsNew | None = None
    ) -> Mapper | JointMapper:
        """Prepare to map block after block of cells in the views numbered `given`. The result can be pickled."""
        sample = Sample.of(self.views.views, given, as_new)
        if len(self.views.views) > 1:
            return JointMapper(self.views.fusion(workers), self.views.views, given, target, sample)
        view = self.views.views[0]
        search = search_of(view.values, view.metric, target.n_to_find(self.views.n_cells), target.n_sure, workers)
        return Mapper.build(search, target, sample, workers)
