"""Find the query's cells in the very representation that the reference's map was made from."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._runtime import warn
from .._slots.changes import Changes
from .._slots.names import choices
from .._slots.views import PCA_KEYS, View, has_x
from ..core.arrays import Array
from ..core.workers import Workers
from .blocks import Source
from .features import N_SAMPLED_CELLS, positions_of, scale_mismatch
from .projection import loadings_key, project


def query_source(
    query: AnnData, reference: AnnData, view: View, layer: str | None, changes: Changes, workers: Workers
) -> Source:
    """Return the query's counterpart of a reference's view. A PCA that had to be projected goes into `changes`."""
    if view.use_rep == "X":
        return _same_variables(query, reference, view, layer)
    names = [view.use_rep, *PCA_KEYS] if view.use_rep in PCA_KEYS else [view.use_rep]
    key = next((name for name in names if name in query.obsm), None)
    can_project = loadings_key(reference, view.use_rep) is not None
    if key is not None and _has_own_pca(query, reference, key, view.use_rep):
        problem = f"`query.obsm[{key!r}]` is the query's own PCA, whose axes are not the reference's"
        if not can_project:
            raise ValueError(
                f"{problem}, and the reference has no loadings in `varm` to project it with. "
                "Compute one representation for both."
            )
        warn(f"{problem}. It is left as it is, and the cells are projected with the reference's loadings.")
    elif key is not None:
        return _same_columns(query.obsm[key], f"query.obsm[{key!r}]", reference.obsm[view.use_rep], view)
    elif not can_project:
        reason = "The reference has no `varm['PCs']` to project it with. " if view.use_rep in PCA_KEYS else ""
        raise KeyError(
            f"`query.{view.slot}` is missing, and the reference's map was made from it. {reason}"
            "Compute it for the query with the model that made the reference's."
        )
    scores = project(_measurements(query, layer), query.var, reference, view.use_rep, workers)
    if key is None:
        changes["obsm", view.use_rep] = scores
    return Source(scores, f"query.{view.slot}", slice(view.matrix.shape[1]))


def _measurements(query: AnnData, layer: str | None) -> Source:
    if layer is not None:
        if layer not in query.layers:
            known = choices(layer, filter(None, query.layers))
            raise KeyError(f"`query.layers[{layer!r}]` is missing. Set `layer` to one of {known}.")
        return Source.of(query.layers[layer], f"query.layers[{layer!r}]")
    if not has_x(query):
        raise KeyError("`query.X` is missing, and cells are compared by it. Load it, or name a `layer`.")
    return Source.of(query.X, "query.X")


def _has_own_pca(query: AnnData, reference: AnnData, key: str, use_rep: str) -> bool:
    """Tell whether `sc.pp.pca` ran on the query apart from the reference."""
    if loadings_key(query, key) is None:
        return False
    ours, theirs = (
        data.uns.get("pca" if name in PCA_KEYS else name, {}).get("variance")
        for data, name in ((query, key), (reference, use_rep))
    )
    if ours is not None and theirs is not None:
        return not np.array_equal(ours, theirs)
    # Loadings that only the query has cannot be those of the reference's scores, unless they were dropped.
    return (name := loadings_key(reference, use_rep)) is not None and not np.array_equal(
        query.varm[loadings_key(query, key)], reference.varm[name]
    )


def _same_columns(values: Any, slot: str, theirs: Any, view: View) -> Source:
    width = view.matrix.shape[1]
    if isinstance(values, pd.DataFrame) and isinstance(theirs, pd.DataFrame):
        return Source.of(values.iloc[:, _all_of(theirs.columns[:width], values.columns, slot)], slot)
    source = Source.of(values, slot)
    if not width <= source.values.shape[1] <= int(np.prod(theirs.shape[1:])):
        raise ValueError(
            f"`{slot}` has {source.values.shape[1]} columns, and the reference's map was made from {width}. "
            "Compute it with the model that made the reference's."
        )
    return replace(source, columns=slice(width))


def _same_variables(query: AnnData, reference: AnnData, view: View, layer: str | None) -> Source:
    source = _measurements(query, layer)
    if not query.var_names.equals(reference.var_names):
        source = replace(source, columns=_all_of(reference.var_names, query.var_names, source.slot))
    theirs = Source(view.matrix, "reference.X").sample(N_SAMPLED_CELLS)
    # Only a warning, since here a query of nothing but unknown cells would look the same.
    if query.n_obs and (mismatch := scale_mismatch(source.sample(N_SAMPLED_CELLS), theirs)):
        warn(f"`{source.slot}` {mismatch}. Transform it as the reference was, or name a `layer` that is.")
    return source


def _all_of(wanted: pd.Index, present: pd.Index, slot: str) -> Array:
    columns = positions_of(wanted, present, slot)
    if len(missing := wanted[columns < 0]):
        raise KeyError(
            f"`{slot}` lacks {len(missing)} of the {len(wanted)} features that the reference's map was made from, "
            f"such as {list(missing[:5])}. Rename them to match, or embed the reference on the shared ones."
        )
    return columns
