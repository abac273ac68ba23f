"""The graph to lay out: the stored one if it still describes the cells, or else a new one."""

from dataclasses import dataclass, replace

import numpy as np
from anndata import AnnData
from scipy import sparse

from .._runtime import warn
from .._slots.changes import Changes
from .._slots.graphs import DEFAULT_KEY, StoredGraph, as_connectivities, find_graph, reserve_graph_key, write_graph
from .._slots.matrices import as_csr, magnitude
from .._slots.views import View, choose_view, default_rep, has_view, pca_key, read_view
from ..core.arrays import Floats, Graph, Ints
from ..core.fingerprint import fingerprint
from ..core.layout.start import Coordinates
from ..core.search.frame import METRICS, Frame
from ..core.search.nearest import Metric, euclidean_rows
from ..core.workers import Workers
from .build import Recipe, build_graph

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


def current_graph(adata: AnnData, key: str, seed: int, changes: Changes, workers: Workers) -> Current:
    """Return the graph under `key`. One that had to be built goes into `changes`."""
    stored = find_graph(adata, key)
    if stored is None:
        if key != DEFAULT_KEY:
            raise KeyError(
                f"There is no graph under `uns[{key!r}]`. Run `pp.neighbors(adata, key_added={key!r})` first."
            )
        return _build(adata, Recipe(seed=seed), reserve_graph_key(adata, key, changes), changes, workers)
    recipe = Recipe.recorded(stored)
    graph = as_connectivities(adata.obsp[stored.connectivities_key], stored.slot, workers)
    views = _possible_views(adata, stored, recipe)
    view = next((view for view in views if _is_source(view, adata, stored, recipe, workers)), None)
    if _was_subset(adata, stored, graph):
        problem = f"Cells were removed or added after `{stored.slot}` was built"
    elif views and view is None:
        problem = f"`{views[0].slot}` has changed since `{stored.slot}` was built from it"
    else:
        return _with_view(graph, view, recipe.metric, workers)
    if not (views and recipe.is_repeatable and (stored.own or _is_scanpys(stored))):
        raise ValueError(
            f"{problem}, and `uns[{key!r}]` does not say enough to rebuild it. Compute the graph again, "
            f"or lay it out as it is with `neighbors_key={stored.connectivities_key!r}`."
        )
    fate = "It is rebuilt" if stored.own else "It is left as it is, and the layout uses one rebuilt"
    warn(f"{problem}. {fate} from the recorded parameters.")
    return _build(
        adata, replace(recipe, use_rep=(view or views[0]).use_rep), key if stored.own else None, changes, workers
    )


def _build(adata: AnnData, recipe: Recipe, key: str | None, changes: Changes, workers: Workers) -> Current:
    view = choose_view(adata, recipe.use_rep, recipe.n_pcs, changes)
    result = build_graph(view, recipe, workers)
    if key is not None:
        write_graph(result, key, changes)
    if recipe.method == "umap":
        return _with_view(Graph.from_csr(result.connectivities), view, recipe.metric, workers)
    return _with_view(
        as_connectivities(result.connectivities, "connectivities", workers), view, recipe.metric, workers
    )


def _with_view(graph: Graph, view: View | None, metric: Metric, workers: Workers) -> Current:
    if view is None:
        return Current(graph, None, ())

    def coordinates(cells: Ints) -> Floats:
        return euclidean_rows(view.matrix[cells], metric, workers)

    return Current(graph, coordinates, (view.use_rep,))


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
    if stored.own:
        return bool(stored.own["fingerprint"] == fingerprint(view.matrix, workers))
    if not (_is_scanpys(stored) and stored.distances_key and recipe.metric.is_tuned):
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
