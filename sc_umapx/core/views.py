"""Views of the same cells, their weights, and the cells' nearest neighbors by them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from .arrays import Array, Floats, Ints, Matrix, Neighbors
from .backend.workers import Workers
from .graph.coalesce import Combine
from .graph.fuzzy import Calibration
from .graph.intersection import Member
from .graph.joint import Fusion
from .graph.measured import distance_space, metric_space
from .graph.space import Space, concatenate, label_space, side_by_side
from .graph.weights import ViewWeights, weigh
from .layout.start import Coordinates
from .neighbors import top_k
from .neighbors.metric import Metric
from .neighbors.search import euclidean_rows, nearest_neighbors, nn_descent

type Kind = Literal["coordinates", "distances", "labels"]


@dataclass(frozen=True)
class View:
    """One description of the cells, of which only those `present` have it. Labels are codes, -1 if unknown."""

    name: str  # for messages
    values: Matrix
    present: Array
    kind: Kind = "coordinates"
    metric: Metric = field(default_factory=Metric)
    calibration: Calibration = field(default_factory=Calibration)

    def take(self, cells: Array) -> Self:
        """Return the view of some cells alone."""
        values = self.values[cells][:, cells] if self.kind == "distances" else self.values[cells]
        return replace(self, values=values, present=self.present[cells])

    def space(self, k: int, workers: Workers) -> Space:
        """Return it as points of unit variance, which can be compared with other views'."""
        if self.kind == "labels":
            return label_space(self.values)
        if self.kind == "distances":
            return distance_space(self.values, self.present, k, workers)
        return metric_space(self.values, self.present, self.metric, workers)

    def coordinates(self, workers: Workers) -> Coordinates | None:
        """Return what a layout can start from. A view that some cells lack would set those apart."""
        if self.kind != "coordinates" or not self.present.all():
            return None
        return lambda cells: euclidean_rows(self.values[cells], self.metric, workers)


@dataclass(frozen=True)
class GraphOptions:
    """UMAP's parameters for the graph, under scanpy's names. Without `weights`, they are learned."""

    n_neighbors: int = 15
    calibration: Calibration = field(default_factory=Calibration)
    combine: Combine = "intersection"
    weights: Sequence[float] | None = None
    transformer: str | None = None  # "sklearn" is exact; only "pynndescent" uses the seed
    seed: int = 0


@dataclass(frozen=True)
class Views:
    """One or more weighted views. A joint search starts from the view numbered `anchor`."""

    views: Sequence[View]
    options: GraphOptions
    weights: Sequence[float] = (1.0,)
    anchor: int = 0
    evidence: ViewWeights | None = None
    _spaces: list[Space] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def weighed(cls, views: Sequence[View], options: GraphOptions, workers: Workers) -> Self:
        """Measure how far the views agree, and weigh them by that unless `options` has weights."""
        if len(views) == 1:
            return cls(views, options)
        spaces = cls(views, options).spaces(workers)
        evidence = weigh(spaces, workers, None if options.weights is None else list(options.weights))
        weighed = cls(views, options, evidence.weights, evidence.anchor, evidence)
        weighed._spaces.extend(spaces)
        return weighed

    @property
    def n_cells(self) -> int:
        """The number of cells."""
        return len(self.views[0].present)

    @property
    def k(self) -> int:
        """The number of other cells to find: `n_neighbors` counts the cell itself."""
        return min(self.options.n_neighbors, self.n_cells) - 1

    def take(self, cells: Ints) -> Self:
        """Return the views of some cells alone, under the same weights."""
        views = [view.take(cells) for view in self.views]
        kept = [number for number, view in enumerate(views) if view.present.sum() > 1 or number == self.anchor]
        weights, anchor = [self.weights[number] for number in kept], kept.index(self.anchor)
        return type(self)([views[number] for number in kept], self.options, weights, anchor)

    def spaces(self, workers: Workers) -> list[Space]:
        """Return each view's space, which is made once."""
        self._spaces[:] = self._spaces or [view.space(self.k, workers) for view in self.views]
        return self._spaces

    def fusion(self, workers: Workers) -> Fusion:
        """Return the search over several views."""
        parts = zip(self.spaces(workers), self.weights, self.views, strict=True)
        members = [Member(i, space, weight, view.calibration) for i, (space, weight, view) in enumerate(parts)]
        members.sort(key=lambda member: member.number != self.anchor)
        is_exact, is_learned = self.options.transformer == "sklearn", self.options.weights is None
        return Fusion(members, self.options.combine, is_exact, protects_rare=is_learned)

    def neighbors(self, workers: Workers) -> Neighbors:
        """Return each cell's nearest other cells: `k` of them, unless given distances hold fewer."""
        view, search, seed = self.views[0], self.options.transformer, self.options.seed
        if len(self.views) > 1:
            return self.fusion(workers).neighbors(self.k, workers)
        if view.kind == "distances":
            found = top_k.from_matrix(view.values, self.k, workers)
            if len(alone := np.flatnonzero(found.indices[:, 0] < 0)):
                raise ValueError(
                    f"`{view.name}` gives {len(alone)} cells no neighbor, first row {alone[0]}. "
                    "Remove those cells."
                )
            return found.first(int((found.indices >= 0).any(axis=0).sum()))
        if search == "pynndescent":
            return nn_descent(view.values, view.metric, self.k, seed)
        return nearest_neighbors(view.values, view.metric, self.k, seed, workers, exact=search == "sklearn")

    def coordinates(self, workers: Workers) -> Coordinates | None:
        """Return what a layout can start from."""
        parts = [view.coordinates(workers) for view in self.views]
        return parts[0] if len(parts) == 1 else side_by_side(parts, self.weights)

    def joined(self, workers: Workers) -> View | None:
        """Return the views that all cells have as one, labels apart. Filling in others would invent distances."""
        if len(self.views) == 1:
            return self.views[0]
        members = [m for m in self.fusion(workers).members if m.weight > 0 and not m.space.is_label]
        if not (members := [member for member in members if member.space.present.all()]):
            return None
        cells = np.arange(self.n_cells, dtype=np.int32)
        joined: Floats = concatenate([m.space for m in members], [m.rate for m in members], cells)
        return View("views", joined, members[0].space.present)
