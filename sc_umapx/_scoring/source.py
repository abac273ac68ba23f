"""The coordinates that an embedding is meant to show, and their graph built afresh."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from .._graph.build import PRECOMPUTED, Recipe, build_graph, count_others
from .._graph.joint import Joint, JointRecipe, ViewRecipe, is_joint
from .._runtime import warn
from .._slots.changes import Changes
from .._slots.graphs import DEFAULT_KEY, GraphResult, StoredGraph, find_graph
from .._slots.matrices import check_finite, magnitude
from .._slots.modalities import is_mudata, modality_names
from .._slots.views import View, default_rep, read_view
from ..core.arrays import Ints
from ..core.backend.workers import Workers
from ..core.neighbors.distances import Distances, ruler_for
from ..core.neighbors.search import Matrix, Metric, euclidean_rows
from .embedding import Embedding

BASELINE = "PCA (2-D)"
RepArgument = str | Sequence[str] | None
MetricArgument = str | Callable[..., float] | None


@dataclass(frozen=True)
class Source:
    """Finite rows, and the recipe of their graph, which holds the metric between them."""

    matrix: Matrix
    recipe: Recipe

    def ruler(self, workers: Workers) -> Distances:
        """Return the distances between the rows."""
        metric = self.recipe.metric
        if isinstance(metric.function, str) and not metric.is_tuned:
            from sklearn.neighbors import VALID_METRICS

            if metric.name not in (known := set(VALID_METRICS["brute"]) - {PRECOMPUTED}):
                raise ValueError(
                    f"Scores cannot be measured by {metric.name!r}. "
                    f"Set `metric` to a function or one of {sorted(known)}."
                )
        return ruler_for(self.matrix, metric, workers)

    def baseline(self, workers: Workers) -> Embedding:
        """Return the first two principal components; under an angular metric, those of the rows' directions."""
        from sklearn.decomposition import PCA

        rows, metric = self.matrix, self.recipe.metric
        if not (sparse.issparse(rows) and min(rows.shape) > 2 and metric.name == "euclidean"):
            rows = euclidean_rows(rows, metric, workers)
            rows -= rows.mean(axis=0, dtype=np.float64)
            rows /= magnitude(rows, workers) or 1
        with np.errstate(invalid="ignore"):  # identical cells have no variance to explain
            return Embedding(BASELINE, BASELINE, PCA(2, random_state=0).fit_transform(rows))

    def of(self, cells: Ints) -> Source:
        """Return some of the cells, in that order."""
        return replace(self, matrix=self.matrix[cells])

    def search(self, workers: Workers, n_neighbors: int | None = None) -> GraphResult:
        """Build the graph afresh, and store it nowhere."""
        if not self.recipe.is_repeatable and not callable(self.recipe.metric.function):
            raise ValueError(
                "The graph was built with a function or a transformer object, which `uns` cannot hold, so it "
                "cannot be built again. Set `use_rep` and `metric`."
            )
        recipe = replace(self.recipe, n_neighbors=n_neighbors or self.recipe.n_neighbors)
        return build_graph(View(str(recipe.use_rep), self.matrix), recipe, workers)


@dataclass(frozen=True)
class JointSource(Source):
    """Several views. `matrix` holds those side by side that all cells have, labels apart."""

    joint: Joint
    cells: Ints | None = None

    @classmethod
    def from_joint(cls, joint: Joint) -> JointSource:
        """Take the weighted views of all cells."""
        matrix = joint.coordinates(labels=False)
        is_complete = ~np.isnan(matrix).any(axis=0)
        return cls(
            matrix if is_complete.all() else matrix[:, is_complete],
            replace(joint.recipe.whole, metric=Metric()),
            joint,
        )

    def ruler(self, workers: Workers) -> Distances:
        """Return the distances in the complete views. Filling in the others would invent distances."""
        used = [view for view, weight in zip(self.joint.sources, self.joint.weights, strict=True) if weight > 0]
        partial = ", ".join(f"`{view.slot}`" for view in used if view.kind != "labels" and not view.present.all())
        if not self.matrix.shape[1]:
            raise ValueError(f"Some cells lack each of {partial}. Score a subset of cells that share a view.")
        if partial:
            warn(f"Some cells lack {partial}, so the scores are those against the other views.")
        return super().ruler(workers)

    def of(self, cells: Ints) -> JointSource:
        """Return some of all the cells, in that order."""
        return replace(self, matrix=self.matrix[cells], cells=cells)

    def search(self, workers: Workers, n_neighbors: int | None = None) -> GraphResult:
        """Build the joint graph afresh under the same weights, and store it nowhere."""
        joint = self.joint if self.cells is None else self.joint.subset(self.cells, workers)
        return joint.graph(count_others(n_neighbors or self.recipe.n_neighbors, len(self.matrix)), workers)


def read_source(
    data: Any, key: str, workers: Workers, use_rep: RepArgument = None, metric: MetricArgument = None
) -> Source:
    """Return `use_rep`, or else what the graph under `key` was built from, or else what `pp.neighbors` would take.

    These are the present values, whether or not they have changed since the graph was built.
    """
    if not (metric is None or isinstance(metric, str) or callable(metric)):
        raise TypeError(f"`metric` must be a name or a function, not {metric!r}.")
    stored = find_graph(data, key)
    if stored is None and use_rep is None:
        if key != DEFAULT_KEY:
            raise KeyError(f"There is no graph under `uns[{key!r}]`. Set `neighbors_key` or `use_rep`.")
        use_rep = modality_names(data) if is_mudata(data) else None
    if use_rep is not None:
        # The stored graph's size of neighborhood stays, for those who search again.
        recipe = Recipe(Recipe.recorded(stored).n_neighbors) if stored else Recipe()
        return _named(data, use_rep, replace(recipe, metric=Metric(metric or "euclidean")), workers)
    if stored and is_joint(stored):
        if metric is not None:
            raise ValueError("Each view of a joint graph has its own metric. Set `use_rep` along with `metric`.")
        return JointSource.from_joint(Joint.recorded(data, stored, workers))
    if (single := _single_recipe(data, stored)) is None:
        raise ValueError(
            f"`uns[{key!r}]` does not name the coordinates that the embedding stands for. Set `use_rep` to "
            f"one or several of {list(data.mod) if is_mudata(data) else ['X', *data.obsm]}."
        )
    return _read(data, single if metric is None else replace(single, metric=Metric(metric)), workers)


def _single_recipe(data: Any, stored: StoredGraph | None) -> Recipe | None:
    """Return a recipe that names its one view; None for coalesced graphs, muon's and precomputed distances."""
    recipe = Recipe()
    if stored and (stored.params or stored.own):
        if stored.params.get("metric") == PRECOMPUTED or (stored.own and "fingerprint" not in stored.own):
            return None
        recipe = Recipe.recorded(stored)
        recipe = recipe if "metric" in stored.params else replace(recipe, metric=Metric())
    use_rep = default_rep(data, recipe.n_pcs) if recipe.use_rep is None else recipe.use_rep
    return replace(recipe, use_rep=use_rep) if isinstance(use_rep, str) else None


def _named(data: Any, use_rep: Any, recipe: Recipe, workers: Workers) -> Source:
    names = list(use_rep) if isinstance(use_rep, list | tuple) else [use_rep]
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"`use_rep` must name one or several representations, not {use_rep!r}.")
    if len(names) == 1:
        return _read(data, replace(recipe, use_rep=names[0]), workers)
    views = [ViewRecipe(name, metric=recipe.metric) for name in names]
    return JointSource.from_joint(Joint.weighed(data, JointRecipe(views, recipe), Changes(), workers))


def _read(data: Any, recipe: Recipe, workers: Workers) -> Source:
    view = read_view(data, str(recipe.use_rep), recipe.n_pcs)
    check_finite(view.matrix, view.slot, workers)
    return Source(view.matrix, recipe)
