"""What a stored AnnData says of its map: where its cells lie, under which forces, and from which views."""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._graph.build import PRECOMPUTED, Recipe
from .._runtime import warn
from .._slots.changes import own_record
from .._slots.embeddings import EmbeddingKeys, is_embedding_record
from .._slots.graphs import DEFAULT_KEY, StoredGraph, find_graph
from .._slots.matrices import check_finite
from .._slots.names import basis_key, read_basis
from .._slots.spaces import read_geometry
from .._slots.views import View, default_rep, has_view, read_view, slot_of
from ..core.fingerprint import fingerprint
from ..core.layout.curve import fit_curve
from ..core.layout.options import LayoutOptions
from ..core.mapping.place import Placer
from ..core.search.nearest import Metric
from ..core.workers import Workers

# What shapes the forces on a single cell. The others steer a whole layout.
FORCE_PARAMS = ("a", "b", "alpha", "gamma", "negative_sample_rate")


@dataclass(frozen=True)
class Reference:
    """A map, and how to find cells on it. `params` and `own` are its record in `uns`."""

    key: str
    params: dict[str, Any]
    own: dict[str, Any]
    placer: Placer
    recipe: Recipe
    view: View


def read_reference(
    data: Any, basis: str, neighbors_key: str | None, use_rep: str | None, workers: Workers
) -> Reference:
    """Read and check a reference. `use_rep` overrides the representation that its graph records."""
    key = basis_key(data, basis)
    if data.n_obs < 2:
        raise ValueError(f"A reference needs at least 2 cells, and its `n_obs` is {data.n_obs}.")
    params, own = _read_record(data, key)
    if (geometry := read_geometry(data, key)).name != "euclidean":
        raise ValueError(f"The reference was laid out with `output_metric={geometry.name!r}`.")
    positions = read_basis(data, key)
    check_finite(positions, f"reference.obsm[{key!r}]", workers)
    options = LayoutOptions(
        n_components=positions.shape[1], **{name: float(params[name]) for name in FORCE_PARAMS if name in params}
    )
    stored = _find_graph(data, neighbors_key or own.get("neighbors_key"), is_named=neighbors_key is not None)
    recipe = _recipe(data, stored, use_rep)
    view = read_view(data, str(recipe.use_rep), recipe.n_pcs)
    check_finite(view.matrix, f"reference.{view.slot}", workers)
    built = stored.own if use_rep is None and stored else None
    if built and built["n_obs"] == data.n_obs and built["fingerprint"] != fingerprint(view.matrix, workers):
        warn(
            f"`reference.{view.slot}` has changed since the map was made from it. Cells are matched by its "
            f"present values; to confirm that, pass `use_rep={view.use_rep!r}`."
        )
    return Reference(key, params, own, Placer.on(positions, options), recipe, view)


def _read_record(data: Any, key: str) -> tuple[dict[str, Any], dict[str, Any]]:
    uns_key = EmbeddingKeys.of(data, key).uns
    record = data.uns.get(uns_key)
    if not is_embedding_record(record):
        warn(f"`reference.uns[{uns_key!r}]` is missing, so the default `min_dist` and `spread` are assumed.")
        return dict(zip("ab", fit_curve(min_dist=0.5, spread=1.0), strict=True)), {}
    params = {
        name: np.asarray(value).item() if name in FORCE_PARAMS else value
        for name, value in record["params"].items()
    }
    return params, own_record(record, f"reference.uns[{uns_key!r}]") or {}


def _find_graph(data: Any, key: str | None, *, is_named: bool) -> StoredGraph | None:
    """Return the record of the map's graph. The graph itself is not needed, and may have been deleted."""
    known = [
        name for name, record in data.uns.items() if isinstance(record, dict) and "connectivities_key" in record
    ]
    if is_named and key not in known:
        raise KeyError(f"There is no graph under `reference.uns[{key!r}]`. Set `neighbors_key` to one of {known}.")
    if key is None:  # scanpy does not record which graph it laid out
        key = known[0] if len(known) == 1 else DEFAULT_KEY
        if len(known) > 1 and key in known:
            warn(
                f"The reference does not record which of the graphs {known} its map shows, so {key!r} is "
                "assumed. Say which with `neighbors_key`."
            )
    record = data.uns.get(key)
    if not isinstance(record, dict) or "params" not in record or is_embedding_record(record):
        return None
    return find_graph(
        SimpleNamespace(uns=data.uns, obsp=[record.get("connectivities_key", "connectivities")]), key
    )


def _recipe(data: Any, stored: StoredGraph | None, use_rep: str | None) -> Recipe:
    recipe = Recipe.recorded(stored) if stored else Recipe(metric=Metric(PRECOMPUTED))
    is_known = recipe.metric.name != PRECOMPUTED and not recipe.metric.name.startswith("callable")
    if use_rep is not None:
        n_pcs = recipe.n_pcs if use_rep == (recipe.use_rep or default_rep(data, recipe.n_pcs)) else None
        return replace(recipe, use_rep=use_rep, n_pcs=n_pcs, metric=recipe.metric if is_known else Metric())
    if not is_known:
        raise ValueError(
            "The reference does not record a representation and a named metric for its map. Give its graph's "
            "`neighbors_key`, or a `use_rep` in which Euclidean distances compare the cells."
        )
    use_rep = recipe.use_rep or default_rep(data, recipe.n_pcs) or "X_pca"
    if not has_view(data, use_rep, recipe.n_pcs):
        raise KeyError(
            f"The reference's map was made from `{slot_of(use_rep)}`, which it no longer has in full. "
            "Restore it, or name another shared representation with `use_rep`."
        )
    return replace(recipe, use_rep=use_rep)
