"""The coordinates that an embedding is meant to show, and their graph built afresh."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from .._graph.build import PRECOMPUTED, Recipe, build_graph
from .._slots.graphs import DEFAULT_KEY, GraphResult, find_graph
from .._slots.matrices import check_finite, magnitude
from .._slots.views import View, default_rep, read_view
from ..core.arrays import Ints
from ..core.scores.rulers import Ruler, ruler_for
from ..core.search.nearest import Matrix, Metric, euclidean_rows
from ..core.workers import Workers
from .embedding import Embedding

BASELINE = "PCA (2-D)"
MetricArgument = str | Callable[..., float] | None


@dataclass(frozen=True)
class Source:
    """Finite rows, and the recipe of their graph, which holds the metric between them."""

    matrix: Matrix
    recipe: Recipe

    def ruler(self, workers: Workers) -> Ruler:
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

    def of(self, cells: Ints) -> "Source":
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


def read_source(
    data: Any, key: str, workers: Workers, use_rep: str | None = None, metric: MetricArgument = None
) -> Source:
    """Return `use_rep`, or else what the graph under `key` was built from, or else scanpy's default."""
    if not (metric is None or isinstance(metric, str) or callable(metric)):
        raise TypeError(f"`metric` must be a name or a function, not {metric!r}.")
    source = graph_source(data, key, workers) if use_rep is None else _read(data, Recipe(use_rep=use_rep), workers)
    if source is None:
        raise ValueError(
            f"The coordinates that the embedding stands for are unknown: `uns[{key!r}]` names none. "
            f"Set `use_rep` to one of {['X', *data.obsm]}."
        )
    return source if metric is None else replace(source, recipe=replace(source.recipe, metric=Metric(metric)))


def graph_source(data: Any, key: str, workers: Workers) -> Source | None:
    """Return the present values of what the graph under `key` was built from, if that is known."""
    stored = find_graph(data, key)
    if stored is None:
        if key != DEFAULT_KEY:
            raise KeyError(f"There is no graph under `uns[{key!r}]`. Set `neighbors_key` or `use_rep`.")
        return _read(data, Recipe(), workers)
    recipe = Recipe.recorded(stored)
    if stored.params.get("metric") == PRECOMPUTED or (stored.own and "fingerprint" not in stored.own):
        return None
    return _read(data, recipe if "metric" in stored.params else replace(recipe, metric=Metric()), workers)


def _read(data: Any, recipe: Recipe, workers: Workers) -> Source | None:
    if (use_rep := default_rep(data, recipe.n_pcs) if recipe.use_rep is None else recipe.use_rep) is None:
        return None
    view = read_view(data, use_rep, recipe.n_pcs)
    check_finite(view.matrix, view.slot, workers)
    return Source(view.matrix, replace(recipe, use_rep=use_rep))
