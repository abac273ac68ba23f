"""The graph to lay out: the stored one if it still describes the cells, or else a new one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from .._runtime import warn
from .._slots.changes import Changes
from .._slots.graphs import DEFAULT_KEY, StoredGraph, as_connectivities, find_graph, reserve_graph_key, write_graph
from .._slots.matrices import as_csr, magnitude
from .._slots.modalities import align_pairs, is_mudata, modality_names, part_of, positions_in, split_name
from .._slots.sources import Source
from .._slots.spaces import pooled_distances
from .._slots.views import View, default_rep, has_view, pca_key, read_view
from ..core.arrays import Floats, Graph, Ints
from ..core.backend.workers import Workers
from ..core.fingerprint import fingerprint
from ..core.graph.space import side_by_side
from ..core.layout.start import Coordinates
from ..core.neighbors.frame import METRICS, Frame
from ..core.neighbors.search import Metric, euclidean_rows
from .build import Recipe, build_single
from .coalesce import Merger, Part, build_coalesced
from .joint import JointRecipe, ViewRecipe, build_joint, find_change, is_joint, remaining_sources

# What scanpy's own search records, and nothing more; bbknn's and muon's graphs have other entries.
SCANPY_PARAMS = {"n_neighbors", "method", "random_state", "metric"}
OPTIONAL_SCANPY_PARAMS = {"use_rep", "n_pcs", "metric_kwds"}
N_CHECKED_EDGES, DISTANCE_TOLERANCE = 64, 0.01


@dataclass(frozen=True)
class Current:
    """A graph that fits the cells, and the representations that it is known to come from."""

    graph: Graph
    coordinates: Coordinates | None
    use_reps: tuple[str, ...]
    distances: Any = None  # each cell's neighbors, as in `obsp`, where the graph has them


def current_graph(
    adata: AnnData, key: str, seed: int, changes: Changes, workers: Workers, *, needed_by: Sequence[str] = ()
) -> Current:
    """Return the graph under `key`. One that had to be built goes into `changes`.

    `needed_by` names the coalesced graphs that are being checked against this one.
    """
    stored = find_graph(adata, key)
    if stored is None:
        if key != DEFAULT_KEY:
            raise KeyError(
                f"There is no graph under `uns[{key!r}]`. Run `pp.neighbors(adata, key_added={key!r})` first."
            )
        key = reserve_graph_key(adata, key, changes)
        if is_mudata(adata) and len(adata.mod) > 1:
            everything = [ViewRecipe(name) for name in modality_names(adata)]
            return _build_joint(adata, JointRecipe(everything, Recipe(seed=seed)), key, changes, workers)
        return _build(adata, Recipe(seed=seed), key, changes, workers)
    graph = as_connectivities(adata.obsp[stored.connectivities_key], stored.slot, workers)
    as_stored = Current(graph, None, (), stored.distances_key and adata.obsp[stored.distances_key])
    if is_joint(stored):
        return _current_joint(adata, key, stored, as_stored, changes, workers)
    if "graphs" in (stored.own or {}):
        return _current_coalesced(adata, [*needed_by, key], stored, as_stored, changes, workers)
    recipe = Recipe.recorded(stored)
    views = _possible_views(adata, stored, recipe)
    view = next((view for view in views if _is_source(view, adata, stored, recipe, workers)), None)
    changed = f"`{views[0].slot}`" if views and view is None else None
    can_rebuild = bool(views and recipe.is_repeatable and (stored.own or _is_scanpys(stored)))
    if not _must_rebuild(adata, key, stored, graph, changed, can_rebuild=can_rebuild):
        return _with_view(as_stored, view, recipe.metric, workers)
    return _build(
        adata, replace(recipe, use_rep=(view or views[0]).use_rep), key if stored.own else None, changes, workers
    )


def _must_rebuild(
    adata: AnnData, key: str, stored: StoredGraph, graph: Graph, changed: str | None, *, can_rebuild: bool
) -> bool:
    """Tell whether a graph is out of date, and say so; or refuse it, if nothing can be done."""
    if _was_subset(adata, stored, graph):
        problem = f"Cells were removed or added after `{stored.slot}` was built"
    elif changed:
        problem = f"{changed} has changed since `{stored.slot}` was built from it"
    else:
        return False
    if not can_rebuild:
        raise ValueError(
            f"{problem}, and `uns[{key!r}]` does not say enough to rebuild it. Compute the graph again, "
            f"or lay it out as it is with `neighbors_key={stored.connectivities_key!r}`."
        )
    fate = "It is rebuilt" if stored.own else "It is left as it is, and the layout uses one rebuilt"
    warn(f"{problem}. {fate} from the recorded parameters.")
    return True


def _build(adata: AnnData, recipe: Recipe, key: str | None, changes: Changes, workers: Workers) -> Current:
    result, view = build_single(adata, recipe, changes, workers)
    if key is not None:
        write_graph(result, key, changes)
    if recipe.method == "umap":
        graph = Graph.from_csr(result.connectivities)
    else:
        graph = as_connectivities(result.connectivities, "connectivities", workers)
    return _with_view(Current(graph, None, (), result.distances), view, recipe.metric, workers)


def _with_view(current: Current, view: View | None, metric: Metric, workers: Workers) -> Current:
    if view is None:
        return current
    return replace(current, coordinates=_coordinates(view.matrix, metric, workers), use_reps=(view.use_rep,))


def _coordinates(matrix: Any, metric: Metric, workers: Workers) -> Coordinates:
    def coordinates(cells: Ints) -> Floats:
        return euclidean_rows(matrix[cells], metric, workers)

    return coordinates


def _current_joint(
    adata: AnnData, key: str, stored: StoredGraph, as_stored: Current, changes: Changes, workers: Workers
) -> Current:
    recipe, own = JointRecipe.recorded(stored), stored.own or {}
    sources = remaining_sources(adata, recipe, workers)
    changed = find_change(sources, own, workers, as_stored.distances)
    if _must_rebuild(adata, key, stored, as_stored.graph, changed, can_rebuild=recipe.can_read(adata)):
        return _build_joint(adata, recipe, key, changes, workers)
    return _with_sources(as_stored, sources, recipe, own["views"]["weight"], workers)


def _build_joint(adata: AnnData, recipe: JointRecipe, key: str, changes: Changes, workers: Workers) -> Current:
    result, joint = build_joint(adata, recipe, changes, workers)
    write_graph(result, key, changes)
    built = Current(Graph.from_csr(result.connectivities), None, (), result.distances)
    return _with_sources(built, joint.sources, recipe, joint.weights, workers)


def _with_sources(
    current: Current, sources: Sequence[Source | None], recipe: JointRecipe, weights: Any, workers: Workers
) -> Current:
    """Start from the views that all cells have: another would set apart the cells that lack it."""
    parts = [
        (_coordinates(source.values, view.metric, workers), float(weight))
        for source, view, weight in zip(sources, recipe.views, weights, strict=True)
        if source and source.kind == "coordinates" and source.present.all()
    ]
    return replace(current, coordinates=side_by_side(parts), use_reps=tuple(s.name for s in sources if s))


def read_parts(
    data: Any, names: Sequence[str], changes: Changes, workers: Workers, needed_by: Sequence[str] = ()
) -> list[Part]:
    """Return graphs to coalesce, each brought up to date. In a MuData, "rna" is that modality's own graph."""
    parts = []
    for name in names:
        modality, key = split_name(data, name)
        owner, positions = part_of(data, modality), positions_in(data, modality)
        current = current_graph(
            owner, key or DEFAULT_KEY, 0, changes.within(modality), workers, needed_by=needed_by
        )
        reps = current.use_reps if modality is None else ()
        part = Part.aligned(name, current.graph, current.coordinates, reps, positions, data.n_obs)
        distances = (
            align_pairs(current.distances, positions, data.n_obs) if sparse.issparse(current.distances) else None
        )
        parts.append(replace(part, distances=distances))
    return parts


def has_graph(data: Any, name: str) -> bool:
    """Tell whether a graph to coalesce is there."""
    modality, key = split_name(data, name)
    return find_graph(part_of(data, modality), key or DEFAULT_KEY) is not None


def _current_coalesced(
    adata: AnnData, keys: list[str], stored: StoredGraph, current: Current, changes: Changes, workers: Workers
) -> Current:
    merger, table = Merger.recorded(stored), (stored.own or {})["graphs"]
    # A graph that has replaced one of its own parts cannot be checked against it.
    if not all(has_graph(adata, name) and name not in keys for name in merger.names):
        _must_rebuild(adata, keys[-1], stored, current.graph, None, can_rebuild=False)
        return replace(current, distances=None)
    parts = read_parts(adata, merger.names, changes, workers, keys)
    stale = [
        part for part, digest in zip(parts, table["fingerprint"], strict=True) if part.digest(workers) != digest
    ]
    changed = f"The graph {stale[0].name!r}" if stale else None
    if _must_rebuild(adata, keys[-1], stored, current.graph, changed, can_rebuild=True):
        result = build_coalesced(adata, parts, merger, workers)
        write_graph(result, keys[-1], changes)
        current = Current(Graph.from_csr(result.connectivities), None, (), result.distances)
    weighted = [(p.coordinates, weight) for p, weight in zip(parts, merger.weights, strict=True) if p.coordinates]
    use_reps = tuple(name for part in parts for name in part.use_reps)
    distances = pooled_distances([(p.distances, weight) for p, weight in zip(parts, merger.weights, strict=True)])
    return replace(current, coordinates=side_by_side(weighted), use_reps=use_reps, distances=distances)


def _possible_views(adata: AnnData, stored: StoredGraph, recipe: Recipe) -> list[View]:
    """Return where the graph may have come from. Scanpy records no `use_rep` for its default."""
    if stored.own and "fingerprint" not in stored.own:
        return []
    names = [default_rep(adata, recipe.n_pcs), pca_key(adata)] if recipe.use_rep is None else [recipe.use_rep]
    present = dict.fromkeys(name for name in names if name and has_view(adata, name, recipe.n_pcs))
    views = [read_view(adata, name, recipe.n_pcs) for name in present]
    # Another tool's graph is good without them, so broken coordinates only cost it the better start.
    return views if stored.own else [view for view in views if np.isfinite(magnitude(view.matrix, Workers()))]


def _is_scanpys(stored: StoredGraph) -> bool:
    return stored.params.keys() - OPTIONAL_SCANPY_PARAMS == SCANPY_PARAMS and stored.params["method"] in {
        "umap",
        "gauss",
        "jaccard",
    }


def _was_subset(adata: AnnData, stored: StoredGraph, graph: Graph) -> bool:
    if stored.own:
        return bool(stored.own["n_obs"] != adata.n_obs)
    if stored.distances_key is None or stored.params.get("method") != "umap" or "n_neighbors" not in stored.params:
        return False
    # Twins can shorten a row too, but only a subset takes away a cell's edge of full weight.
    lengths = np.diff(as_csr(adata.obsp[stored.distances_key], f"obsp[{stored.distances_key!r}]").indptr)
    short = np.flatnonzero(lengths < stored.params["n_neighbors"] - 1)
    return bool(len(short) and graph.to_csr()[short].max(axis=1).toarray().min() < 0.999)


def _is_source(view: View, adata: AnnData, stored: StoredGraph, recipe: Recipe, workers: Workers) -> bool:
    """Tell whether the graph came from these very values, or True where there is no telling."""
    if stored.own and stored.own["fingerprint"] != fingerprint(view.matrix, workers):
        return False
    # A fingerprint does not see the order of the rows, so some edges are measured too.
    if not (_is_scanpys(stored) and stored.distances_key and recipe.metric.is_tuned and recipe.is_repeatable):
        return True
    distances = Graph.from_csr(as_csr(adata.obsp[stored.distances_key], f"obsp[{stored.distances_key!r}]"))
    edges = np.linspace(0, len(distances.indices), N_CHECKED_EDGES, endpoint=False).astype(int)[
        : len(distances.indices)
    ]
    ends = (np.searchsorted(distances.indptr, edges, side="right") - 1, distances.indices[edges])
    left, right = (
        view.matrix[rows].toarray() if sparse.issparse(view.matrix) else view.matrix[rows] for rows in ends
    )
    recorded = distances.weights[edges]
    # With a transformer, scanpy records "euclidean" whatever was used.
    return not recorded.any() or any(
        np.median(np.abs(measured - recorded))
        <= DISTANCE_TOLERANCE * np.median(recorded) + 1e-6 * np.abs(left).max()
        for measured in _common_distances(left.astype(np.float64), right.astype(np.float64))
    )


def _common_distances(left: Floats, right: Floats) -> list[Floats]:
    both, apart = np.vstack([left, right]), left - right
    found = [np.abs(apart).sum(axis=1), (apart * apart).sum(axis=1)]
    for metric in METRICS:
        frame = Frame.fit(both, metric, Workers())
        apart = np.subtract(*np.split(frame.apply(both, Workers()), 2))
        found.append(frame.distances((apart * apart).sum(axis=1)))
    return found
