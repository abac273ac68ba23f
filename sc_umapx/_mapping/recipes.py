"""The views that a map was made from, whichever tool recorded its graph."""

from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from .._graph.build import PRECOMPUTED, Recipe
from .._graph.coalesce import Merger
from .._graph.joint import JointRecipe, ViewRecipe, is_joint
from .._slots.graphs import DEFAULT_KEY, StoredGraph, find_graph
from .._slots.modalities import is_mudata, modality_names, part_of, split_name
from .._slots.views import default_rep
from ..core.neighbors.search import Metric


def graph_keys(data: Any) -> list[str]:
    """Return the keys of `uns` that record a graph."""
    return [key for key, record in data.uns.items() if isinstance(record, dict) and "connectivities_key" in record]


def recorded_graph(data: Any, key: str) -> StoredGraph | None:
    """Return a graph's record. The graph itself is not needed, and may have been deleted."""
    record = data.uns.get(key)
    if not isinstance(record, dict) or "n_neighbors" not in record.get("params", {}):
        return None
    present = [record.get("connectivities_key", "connectivities")]
    return find_graph(SimpleNamespace(uns=data.uns, obsp=present), key)


def full_name(data: Any, name: str | None, n_pcs: int | None = None) -> str:
    """Spell out the defaults in a view's name: "rna" may be "rna:X_pca", and None "X"."""
    modality, key = (
        split_name(data, name) if name else (modality_names(data)[0] if is_mudata(data) else None, None)
    )
    key = key or default_rep(part_of(data, modality), n_pcs) or "X_pca"
    return key if modality is None else f"{modality}:{key}"


def recipe_of(data: Any, stored: StoredGraph | None, names: Sequence[str] | None) -> JointRecipe | None:
    """Return the recorded views, or those of `names` with what is recorded of them. None if there are none."""
    recorded = None if stored is None else _recorded(data, stored)
    if names is None:
        return recorded
    known = {view.name: view for view in recorded.views} if recorded else {}
    views = [known.get(name, ViewRecipe(name)) for name in dict.fromkeys(full_name(data, name) for name in names)]
    whole = replace(Recipe.recorded(stored), metric=Metric()) if stored else Recipe()
    return JointRecipe(views, whole, recorded.combine if recorded else "intersection")


def _recorded(data: Any, stored: StoredGraph) -> JointRecipe | None:
    if is_joint(stored):
        return JointRecipe.recorded(stored)
    whole = Recipe.recorded(stored)
    if "graphs" in (stored.own or {}):
        merger = Merger.recorded(stored)
        views = [_view_of_graph(data, name) for name in merger.names]
        known = [view for view in views if view]
        is_known = len({view.name for view in known}) == len(views)
        return (
            JointRecipe(known, replace(whole, metric=Metric()), merger.combine, list(merger.weights))
            if is_known
            else None
        )
    if isinstance(whole.use_rep, dict):  # muon's, where -1 stands for None
        n_pcs = {modality: int(n) if n and n > 0 else None for modality, n in stored.params["n_pcs"].items()}
        names = {m: f"{m}:{key}" if isinstance(key, str) else m for m, key in whole.use_rep.items()}
        views = [ViewRecipe(full_name(data, name), n_pcs.get(modality)) for modality, name in names.items()]
        return JointRecipe(views, whole) if views else None
    if whole.metric.name == PRECOMPUTED or whole.metric.name.startswith("callable"):
        return None
    if stored.own and "fingerprint" not in stored.own:  # from distances, whatever their metric is called
        return None
    view = ViewRecipe(full_name(data, whole.use_rep, whole.n_pcs), whole.n_pcs, whole.metric, whole.calibration)
    return JointRecipe([view], whole)


def _view_of_graph(data: Any, name: str) -> ViewRecipe | None:
    """Return the one view of a graph that was coalesced with others."""
    modality, key = split_name(data, name)
    stored = recorded_graph(part := part_of(data, modality), key or DEFAULT_KEY)
    recipe = None if stored is None or "graphs" in (stored.own or {}) else _recorded(part, stored)
    if recipe is None or len(recipe.views) > 1:
        return None
    view = recipe.views[0]
    return view if modality is None else replace(view, name=f"{modality}:{view.name}")
