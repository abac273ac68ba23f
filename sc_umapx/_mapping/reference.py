"""What stored data says of its map: where its cells lie, under which forces, and from which views."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._graph.build import Recipe
from .._graph.joint import Joint, JointRecipe, build_joint, find_change, is_joint
from .._runtime import warn
from .._slots.changes import Changes, own_record
from .._slots.embeddings import EmbeddingKeys, is_embedding_record
from .._slots.graphs import DEFAULT_KEY, StoredGraph
from .._slots.matrices import check_finite
from .._slots.names import basis_key, read_basis
from .._slots.spaces import read_geometry
from .._slots.views import has_view, read_view
from ..core.arrays import Array
from ..core.backend.workers import Workers
from ..core.fingerprint import fingerprint
from ..core.layout.curve import fit_curve
from ..core.layout.options import LayoutOptions
from ..core.neighbors.search import Matrix
from ..core.transform.place import Placer
from .recipes import graph_keys, recipe_of, recorded_graph
from .sketch import stored_sketch

# What shapes the forces on a single cell. The others steer a whole layout.
FORCE_PARAMS = ("a", "b", "alpha", "gamma", "negative_sample_rate")


@dataclass(frozen=True)
class Views:
    """The views in which new cells are compared with the reference's, by name. `joint` combines several."""

    matrices: dict[str, Matrix]
    recipe: Recipe
    joint: Joint | None = None


@dataclass(frozen=True)
class Reference:
    """A map, and how to find cells on it. `params` and `own` are its record; `cells` those that count."""

    key: str
    params: dict[str, Any]
    own: dict[str, Any]
    cells: Array | slice
    placer: Placer
    views: Views


def read_reference(
    data: Any, basis: str, neighbors_key: str | None, names: Sequence[str] | None, workers: Workers
) -> Reference:
    """Read and check a reference. `names` choose among the views that its graph records, or replace them."""
    key = basis_key(data, basis)
    if data.n_obs < 2:
        raise ValueError(f"A reference needs at least 2 cells, and its `n_obs` is {data.n_obs}.")
    params, own = _read_record(data, key)
    cells: Array | slice = slice(None)
    if "sketch" in own and neighbors_key is None:
        cells, fitted, names = stored_sketch(data, own["sketch"], names)
        stored = recorded_graph(fitted, DEFAULT_KEY)
    else:
        fitted, stored = data, _find_graph(data, neighbors_key, own)
    positions = read_basis(data, key)[cells]
    check_finite(positions, f"reference.obsm[{key!r}]", workers)
    forces: dict[str, Any] = {
        name: float(np.asarray(params[name]).item()) for name in FORCE_PARAMS if name in params
    }
    placer = Placer.on(positions, LayoutOptions(**forces), read_geometry(data, key), is_dense="densmap" in params)
    return Reference(key, params, own, cells, placer, read_views(fitted, stored, names, workers))


def _read_record(data: Any, key: str) -> tuple[dict[str, Any], dict[str, Any]]:
    uns_key = EmbeddingKeys.of(data, key).uns
    record = data.uns.get(uns_key)
    if not is_embedding_record(record):
        warn(f"`reference.uns[{uns_key!r}]` is missing, so the default `min_dist` and `spread` are assumed.")
        return dict(zip("ab", fit_curve(min_dist=0.5, spread=1.0), strict=True)), {}
    return dict(record["params"]), own_record(record, f"reference.uns[{uns_key!r}]") or {}


def _find_graph(data: Any, key: str | None, own: dict[str, Any]) -> StoredGraph | None:
    known = graph_keys(data)
    if key is not None and key not in known:
        raise KeyError(f"There is no graph under `reference.uns[{key!r}]`. Set `neighbors_key` to one of {known}.")
    if key is None and own:  # a map that was itself made by `tl.ingest` has none
        return recorded_graph(data, own["neighbors_key"]) if "neighbors_key" in own else None
    if key is None and len(known) > 1 and DEFAULT_KEY in known:
        warn(
            f"The reference does not record which of the graphs {known} its map shows, so {DEFAULT_KEY!r} is "
            "assumed. Say which with `neighbors_key`."
        )
    return recorded_graph(data, key or (known[0] if len(known) == 1 else DEFAULT_KEY))


def read_views(data: Any, stored: StoredGraph | None, names: Sequence[str] | None, workers: Workers) -> Views:
    """Return the views of a recorded graph, or those of `names`."""
    recipe = recipe_of(data, stored, names)
    if recipe is None:
        raise ValueError(
            "The reference does not record a representation and a named metric for its map. Give its graph's "
            "`neighbors_key`, or a `use_rep` in which Euclidean distances compare the cells."
        )
    wanted, built = [view.name for view in recipe.views], (stored.own if stored else None) or {}
    is_checked = names is None and built.get("n_obs") == data.n_obs
    if stored and is_joint(stored) and set(wanted) <= set(built["views"]["name"]):
        joint = Joint.recorded(data, stored, workers)
        _warn_if_changed(is_checked and find_change(joint.sources, built, workers))
        return _joint_views(joint, wanted)
    for view in recipe.views:
        if not has_view(data, view.name, view.n_pcs):
            raise KeyError(
                f"Cells are to be compared in {view.name!r}, which the reference does not have in full. "
                "Restore it, or name another shared representation with `use_rep`."
            )
    if len(recipe.views) > 1:
        return _joint_views(build_joint(data, recipe, Changes(), workers)[1], wanted)
    return _single_view(data, recipe, built.get("fingerprint") if is_checked else None, workers)


def _single_view(data: Any, recipe: JointRecipe, digest: str | None, workers: Workers) -> Views:
    view = read_view(data, recipe.views[0].name, recipe.views[0].n_pcs)
    check_finite(view.matrix, f"reference.{view.slot}", workers)
    _warn_if_changed(digest and digest != fingerprint(view.matrix, workers) and f"`{view.slot}`")
    return Views({view.use_rep: view.matrix}, replace(recipe.whole, metric=recipe.views[0].metric))


def _joint_views(joint: Joint, wanted: Sequence[str]) -> Views:
    # New cells have no place in a view of labels or of precomputed distances.
    matrices = {s.name: s.values for s in joint.sources if s.kind == "coordinates" and s.name in wanted}
    if not matrices:
        raise ValueError(f"None of the reference's views {list(wanted)} has coordinates. Name one with `use_rep`.")
    return Views(matrices, joint.recipe.whole, joint)


def _warn_if_changed(change: Any) -> None:
    if change:
        warn(
            f"{change} has changed since the reference's map was made from it. Cells are matched by the "
            "present values; to confirm that, name them with `use_rep`."
        )
