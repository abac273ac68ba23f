"""The recipe of a graph of several views, how it is carried out, and how it is recorded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy import sparse

from .._runtime import warn
from .._slots.changes import Changes
from .._slots.graphs import GraphResult, StoredGraph, read_distances
from .._slots.sources import Source, check_coverage, distance_source, kind_of, read_source
from .._slots.views import has_view, name_reps
from ..core.arrays import Array, Floats, Ints, Neighbors
from ..core.backend.workers import Workers
from ..core.fingerprint import fingerprint
from ..core.graph.coalesce import Combine
from ..core.graph.fuzzy import Calibration
from ..core.graph.intersection import Member
from ..core.graph.joint import Fusion
from ..core.graph.measured import distance_space, metric_space
from ..core.graph.space import Space, concatenate, label_space
from ..core.graph.weights import NOISE_STRUCTURE, ViewWeights, weigh
from ..core.neighbors.search import Metric
from .build import PRECOMPUTED, Recipe, count_others, fuzzy_result, storable_options


@dataclass(frozen=True)
class ViewRecipe:
    """The arguments that each view has for itself. `distances` stand in for whatever `name` points to."""

    name: str
    n_pcs: int | None = None
    metric: Metric = field(default_factory=Metric)
    calibration: Calibration = field(default_factory=Calibration)
    distances: Any = None


@dataclass(frozen=True)
class JointRecipe:
    """The views, how they are combined, and in `whole` the arguments that concern the joint graph."""

    views: list[ViewRecipe]
    whole: Recipe = field(default_factory=Recipe)
    combine: Combine = "intersection"
    weights: list[float] | None = None

    @classmethod
    def recorded(cls, stored: StoredGraph) -> JointRecipe:
        """Return what `uns` says of a joint graph."""
        own = stored.own or {}
        table = own["views"]
        views = [
            ViewRecipe(
                str(name),
                int(table["n_pcs"][view]) if table["n_pcs"][view] >= 0 else None,
                Metric(str(table["metric"][view]), table["metric_kwds"].get(str(view), {})),
                Calibration(float(table["local_connectivity"][view]), float(table["bandwidth"][view])),
                str(table["distances"][view]) or None,
            )
            for view, name in enumerate(table["name"])
        ]
        weights = None if own["learned_weights"] else [float(weight) for weight in table["weight"]]
        return cls(views, Recipe.recorded(stored), own["combine"], weights)

    def can_read(self, data: Any) -> bool:
        """Tell whether every view is still there, and is named well enough to be measured again."""
        return all(_is_there(data, view) and not view.metric.name.startswith("callable") for view in self.views)

    def check_readable(self, data: Any, stored: StoredGraph) -> None:
        """Refuse a recorded recipe whose views cannot be read again."""
        if not self.can_read(data):
            raise ValueError(
                f"`{stored.slot}` was built from {[view.name for view in self.views]}, of which one is gone "
                "or was given as a function or a matrix. Run `pp.neighbors` again."
            )


def is_joint(stored: StoredGraph | None) -> bool:
    """Tell whether `pp.neighbors` built a graph from several views."""
    return stored is not None and "views" in (stored.own or {})


@dataclass(frozen=True)
class Joint:
    """The weighted views of some cells, in the order of their recipe."""

    recipe: JointRecipe
    sources: list[Source]
    spaces: list[Space]
    weights: list[float]
    anchor: int
    evidence: ViewWeights | None = None

    @classmethod
    def weighed(cls, data: Any, recipe: JointRecipe, changes: Changes, workers: Workers) -> Joint:
        """Read the views and weigh them. A PCA that this needs goes into `changes`."""
        sources = read_sources(data, recipe, changes, workers)
        if recipe.weights and not any(
            w for w, s in zip(recipe.weights, sources, strict=True) if s.kind != "labels"
        ):
            raise ValueError(
                "`weights` must be positive for a view with coordinates or distances, not only labels."
            )
        spaces = _spaces(sources, recipe, workers)
        evidence = weigh(spaces, workers, recipe.weights)
        if recipe.weights is None:
            _warn_of_dropped(sources, evidence)
        return cls(recipe, sources, spaces, evidence.weights, evidence.anchor, evidence)

    @classmethod
    def recorded(cls, data: Any, stored: StoredGraph, workers: Workers) -> Joint:
        """Return the views of a stored graph as they are now, under the weights that it was built with."""
        recipe, own = JointRecipe.recorded(stored), stored.own or {}
        recipe.check_readable(data, stored)
        sources = read_sources(data, recipe, Changes(), workers)
        weights = [float(weight) for weight in own["views"]["weight"]]
        anchor = [view.name for view in recipe.views].index(own["anchor"])
        return cls(recipe, sources, _spaces(sources, recipe, workers), weights, anchor)

    @property
    def present(self) -> Array:
        """Whether each cell (row) has each view (column)."""
        return np.stack([source.present for source in self.sources], axis=1)

    def coordinates(self, cells: Ints | None = None, *, labels: bool = True) -> Floats:
        """Return the weighted views side by side, each of unit variance before; NaN where a cell lacks one."""
        cells = np.arange(len(self.spaces[0].present), dtype=np.int32) if cells is None else cells
        used = [m for m in self.fusion.members if m.weight > 0 and (labels or not m.space.is_label)]
        joined = concatenate([member.space for member in used], [member.rate for member in used], cells)
        widths = [member.space.n_features for member in used]
        for member, end, width in zip(used, np.cumsum(widths), widths, strict=True):
            joined[~member.space.present[cells], end - width : end] = np.nan
        return joined

    @cached_property
    def fusion(self) -> Fusion:
        """The views as the core searches them, the anchor first."""
        parts = zip(self.spaces, self.weights, self.recipe.views, strict=True)
        members = [Member(i, space, w, view.calibration) for i, (space, w, view) in enumerate(parts)]
        members.sort(key=lambda member: member.number != self.anchor)
        exact, is_learned = self.recipe.whole.transformer == "sklearn", self.recipe.weights is None
        return Fusion(members, self.recipe.combine, exact, protects_rare=is_learned)

    def query(self, matrices: Sequence[Any], k: int, workers: Workers) -> Neighbors:
        """Return the joint neighbors of new cells. No cell's result depends on the others.

        `matrices` has for each view None, or a matrix in which a cell that lacks the view is all NaN.
        """
        n_new = next(matrix.shape[0] for matrix in matrices if matrix is not None)
        placed = [_place(member.space, matrices[member.number], n_new, workers) for member in self.fusion.members]
        if not (has_view := np.logical_or.reduce([space.present for space in placed])).all():
            raise ValueError(f"Row {has_view.argmin()} of the new cells has none of the views. Remove such cells.")
        return self.fusion.neighbors(k, workers, placed)

    def graph(self, k: int, workers: Workers) -> GraphResult:
        """Return the cells' own graph."""
        return fuzzy_result(self.fusion.neighbors(k, workers), self.recipe.whole, workers)

    def subset(self, cells: Ints, workers: Workers) -> Joint:
        """Return the views of some cells alone, under the same weights."""
        sources = [source.subset(cells) for source in self.sources]
        used = [view for view, source in enumerate(sources) if source.present.sum() > 1 or view == self.anchor]
        sources, recipe = (
            [sources[i] for i in used],
            replace(self.recipe, views=[self.recipe.views[i] for i in used]),
        )
        weights = [self.weights[view] for view in used]
        return Joint(recipe, sources, _spaces(sources, recipe, workers), weights, used.index(self.anchor))


def _place(space: Space, matrix: Any, n_new: int, workers: Workers) -> Space:
    if matrix is None or space.is_label:
        return space.place(None, np.zeros(n_new, bool), workers)
    first = matrix[:, [0]].toarray() if sparse.issparse(matrix) else matrix[:, :1]
    return space.place(matrix, ~np.isnan(first[:, 0]), workers)


def _is_there(data: Any, view: ViewRecipe) -> bool:
    if view.distances is not None:
        return view.distances in data.obsp
    kind = kind_of(data, view.name)
    return has_view(data, view.name, view.n_pcs) if kind == "coordinates" else kind is not None


def _read(data: Any, view: ViewRecipe, changes: Changes, workers: Workers) -> Source:
    if view.distances is not None:
        value, slot = read_distances(data, view.distances)
        slot = slot if isinstance(view.distances, str) else f"distances[{view.name!r}]"
        return distance_source(view.name, slot, value, data.n_obs)
    source = read_source(data, view.name, view.n_pcs, changes, workers)
    if view.metric.name == PRECOMPUTED and source.kind == "coordinates":
        return distance_source(source.name, source.slot, source.values, data.n_obs)
    return source


def read_sources(data: Any, recipe: JointRecipe, changes: Changes, workers: Workers) -> list[Source]:
    """Return the checked values of a recipe's views."""
    sources: list[Source] = []
    for view in recipe.views:
        source = _read(data, view, changes, workers)
        if source.name in [other.name for other in sources]:
            raise ValueError(f"`use_rep` names `{source.slot}` twice. To give it more say, use `weights`.")
        sources.append(source)
    check_coverage(data, sources)
    return sources


def _spaces(sources: list[Source], recipe: JointRecipe, workers: Workers) -> list[Space]:
    def space(source: Source, view: ViewRecipe) -> Space:
        if source.kind == "labels":
            return label_space(source.values)
        if source.kind == "distances":
            k = min(recipe.whole.n_neighbors, len(source.present)) - 1
            return distance_space(source.values, source.present, k, workers)
        return metric_space(source.values, source.present, view.metric, workers)

    return [space(source, view) for source, view in zip(sources, recipe.views, strict=True)]


def build_joint(data: Any, recipe: JointRecipe, changes: Changes, workers: Workers) -> tuple[GraphResult, Joint]:
    """Read, weigh and search the views."""
    k = count_others(recipe.whole.n_neighbors, data.n_obs)
    joint = Joint.weighed(data, recipe, changes, workers)
    sources, evidence = joint.sources, cast("ViewWeights", joint.evidence)
    result = joint.graph(k, workers)
    pairs = list(zip(sources, recipe.views, strict=True))
    whole_reps = {s.name: view.n_pcs for s, view in pairs if s.kind == "coordinates" and s.present.all()}
    result.params.update(name_reps(data, whole_reps))
    result.own.update(
        combine=recipe.combine,
        anchor=sources[evidence.anchor].name,
        learned_weights=recipe.weights is None,
        views=_table(joint, evidence, workers),
        pairing=_pairing(sources, None, workers),
        graph_pairing=_pairing(sources[:1], result.distances, workers),
    )
    return replace(result, agreement=evidence.cell_agreement), joint


def _table(joint: Joint, evidence: ViewWeights, workers: Workers) -> dict[str, Any]:
    """Return a column per property and a row per view: names may hold slashes, which keys in a file may not."""
    sources, views = joint.sources, joint.recipe.views
    return {
        "name": [source.name for source in sources],
        "kind": [source.kind for source in sources],
        "weight": np.array(evidence.weights),
        "agreement": np.array(evidence.agreement),
        "structure": np.array(evidence.structure),
        "scale": np.array([space.scale for space in joint.spaces]),
        "n_cells": joint.present.sum(axis=0),
        "n_pcs": np.array([-1 if view.n_pcs is None else view.n_pcs for view in views]),
        "metric": [view.metric.name for view in views],
        "metric_kwds": {
            str(i): storable_options(view.metric) for i, view in enumerate(views) if view.metric.options
        },
        "local_connectivity": np.array([view.calibration.local_connectivity for view in views]),
        "bandwidth": np.array([view.calibration.bandwidth for view in views]),
        # A matrix that was passed in has no key to be found under again.
        "distances": [
            "" if view.distances is None else view.distances if isinstance(view.distances, str) else "(given)"
            for view in views
        ],
        "fingerprint": [_fingerprint(source, workers) for source in sources],
    }


def remaining_sources(data: Any, recipe: JointRecipe, workers: Workers) -> list[Source | None]:
    """Return the views of a recorded recipe; None for one that is no longer there."""
    return [_read(data, view, Changes(), workers) if _is_there(data, view) else None for view in recipe.views]


def find_change(
    sources: Sequence[Source | None], own: Mapping[str, Any], workers: Workers, distances: Any = None
) -> str | None:
    """Return what has changed in the views since a graph recorded them, if anything."""
    for source, recorded in zip(sources, own["views"]["fingerprint"], strict=True):
        if source and _fingerprint(source, workers) != recorded:
            return f"`{source.slot}`"
    found = [source for source in sources if source]
    if len(found) < len(sources):
        return None
    if _pairing(found, None, workers) != own["pairing"]:
        return "The order of one view's rows"
    is_reordered = sparse.issparse(distances) and _pairing(found[:1], distances, workers) != own["graph_pairing"]
    return "The order of the views' rows" if is_reordered else None


def _fingerprint(source: Source, workers: Workers) -> str:
    values = source.values
    if source.kind != "coordinates":  # reordering the cells moves the columns of distances too
        values = (values.data if sparse.issparse(values) else values).reshape(-1, 1)
    return fingerprint(values, workers)


def _pairing(sources: list[Source], distances: Any, workers: Workers) -> str:
    """Return a digest of which rows go together, which the views' own digests do not see."""
    columns = [source.present[:, None] for source in sources]
    if distances is not None:
        rows = distances.tocsr()
        columns.append(np.maximum.reduceat(np.append(rows.data, np.float32(0)), rows.indptr[:-1])[:, None])
    for source in sources:
        if source.kind != "distances":
            first = source.values[:, None] if source.kind == "labels" else source.values[:, :2]
            columns.append(first.toarray() if sparse.issparse(first) else first)
    return fingerprint(np.hstack(columns), workers)


def _warn_of_dropped(sources: list[Source], evidence: ViewWeights) -> None:
    first = next(view for view, source in enumerate(sources) if source.kind != "labels")
    if first != evidence.anchor and evidence.weights[first] > 0:
        warn(
            f"`{sources[first].slot}` has little more structure than noise, so `{sources[evidence.anchor].slot}` "
            f"is the anchor instead, and the former gets the weight {evidence.weights[first]:.2f}. "
            "To decide yourself, pass `weights`."
        )
    for view, source in enumerate(sources):
        if evidence.weights[view] == 0:
            is_noise = not evidence.structure[view] >= NOISE_STRUCTURE
            cause = (
                "It has no more structure than noise, as after a failed measurement."
                if is_noise
                else "Its measurement may have failed; if not, check that its rows belong to the same cells."
            )
            warn(
                f"`{source.slot}` is left out of the graph: cells that are neighbors in "
                f"`{sources[evidence.anchor].slot}` are no closer in it than any others "
                f"(agreement {evidence.agreement[view]:.2f}). {cause} To use it anyway, pass `weights`."
            )
