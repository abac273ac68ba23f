"""Find the query's cells in the very representation that the reference's map was made from."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._runtime import warn
from .._slots.changes import Changes
from .._slots.modalities import is_mudata, modality_names, part_of, split_name
from .._slots.names import choices
from .._slots.views import PCA_KEYS, View, has_x
from ..core.arrays import Array
from ..core.backend.workers import Workers
from .blocks import Stream, aligned
from .features import N_SAMPLED_CELLS, positions_of, scale_mismatch
from .projection import loadings_key, pca_record, project
from .reference import Views


class MissingViewError(KeyError):
    """The query has neither a view nor the means to make it."""


def query_streams(
    query: Any, reference: Any, views: Views, layer: str | None, changes: Changes, workers: Workers
) -> dict[str, Stream]:
    """Return the query's counterparts of the reference's views. A projected PCA goes into `changes`."""
    streams, missing = {}, {}
    for name, matrix in views.matrices.items():
        theirs, key = split_name(reference, name)
        try:
            ours = _modality(query, reference, theirs)
            parts = part_of(query, ours), part_of(reference, theirs)
            stream = _stream(*parts, View(str(key), matrix), layer, changes.within(ours), workers)
        except MissingViewError as error:
            missing[name] = error.args[0]
            continue
        if ours is not None:
            stream = replace(stream, slot=stream.slot.replace("query.", f"query.mod[{ours!r}].", 1))
        streams[name] = aligned(stream, query, ours, may_lack=views.joint is not None)
    if not streams:
        raise KeyError(" ".join(dict.fromkeys(missing.values())))
    if missing:
        warn(
            f"The query lacks the reference's views {list(missing)}, so it is mapped by the others. "
            f"To confirm that, pass `use_rep={list(streams)}`."
        )
    return streams


def _modality(query: Any, reference: Any, modality: str | None) -> str | None:
    """Return the part of the query that answers to a part of the reference; None is the query itself."""
    if modality is None:
        return None
    if is_mudata(query):
        if modality not in query.mod:
            raise MissingViewError(
                f"`query.mod[{modality!r}]` is missing. Name its modalities like the reference's."
            )
        return modality
    shares = {
        name: part.var_names.isin(query.var_names).mean() for name, part in reference.mod.items() if part.n_vars
    }
    if len(reference.mod) > 1 and not (shares.get(modality, 0) > 0 and shares[modality] == max(shares.values())):
        raise MissingViewError(
            "The query's `var_names` do not show that it is one of the modalities that the reference's map was "
            f"made from. Say which it is, as in `MuData({{{modality_names(reference)[0]!r}: query}})`."
        )
    return None


def _stream(
    query: Any, reference: Any, view: View, layer: str | None, changes: Changes, workers: Workers
) -> Stream:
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
                "Compute one representation for both; if this is one, delete the query's stale loadings."
            )
        warn(f"{problem}. It is left as it is, and the cells are projected with the reference's loadings.")
    elif key is not None:
        return _same_columns(query.obsm[key], f"query.obsm[{key!r}]", reference.obsm[view.use_rep], view)
    elif not can_project:
        reason = "The reference has no `varm['PCs']` to project it with. " if view.use_rep in PCA_KEYS else ""
        raise MissingViewError(
            f"`query.{view.slot}` is missing, and the reference's map was made from it. {reason}"
            "Compute it for the query with the model that made the reference's."
        )
    scores = project(_measurements(query, layer), query.var, reference, view.use_rep, workers)
    if key is None:
        changes["obsm", view.use_rep] = scores
    return Stream(scores, f"query.{view.slot}", slice(view.matrix.shape[1]))


def _measurements(query: AnnData, layer: str | None) -> Stream:
    if layer is not None:
        if layer not in query.layers:
            known = choices(layer, filter(None, query.layers))
            raise KeyError(f"`query.layers[{layer!r}]` is missing. Set `layer` to one of {known}.")
        return Stream.of(query.layers[layer], f"query.layers[{layer!r}]")
    if not has_x(query):
        raise MissingViewError("`query.X` is missing, and cells are compared by it. Load it, or name a `layer`.")
    return Stream.of(query.X, "query.X")


def _has_own_pca(query: AnnData, reference: AnnData, key: str, use_rep: str) -> bool:
    """Tell whether `sc.pp.pca` ran on the query apart from the reference."""
    if loadings_key(query, key) is None:
        return False
    ours, theirs = pca_record(query, key).get("variance"), pca_record(reference, use_rep).get("variance")
    if ours is not None and theirs is not None:
        return not np.array_equal(ours, theirs)
    # Loadings that only the query has cannot be those of the reference's scores, unless they were dropped.
    return (name := loadings_key(reference, use_rep)) is not None and not np.array_equal(
        query.varm[loadings_key(query, key)], reference.varm[name]
    )


def _same_columns(values: Any, slot: str, theirs: Any, view: View) -> Stream:
    width = view.matrix.shape[1]
    if isinstance(values, pd.DataFrame) and isinstance(theirs, pd.DataFrame):
        return Stream.of(values.iloc[:, _all_of(theirs.columns[:width], values.columns, slot)], slot)
    stream = Stream.of(values, slot)
    if not width <= stream.values.shape[1] <= int(np.prod(theirs.shape[1:])):
        raise ValueError(
            f"`{slot}` has {stream.values.shape[1]} columns, and the reference's map was made from {width}. "
            "Compute it with the model that made the reference's."
        )
    return replace(stream, columns=slice(width))


def _same_variables(query: AnnData, reference: AnnData, view: View, layer: str | None) -> Stream:
    stream = _measurements(query, layer)
    if not query.var_names.equals(reference.var_names):
        stream = replace(stream, columns=_all_of(reference.var_names, query.var_names, stream.slot))
    both = (replace(one, may_lack=True).sample(N_SAMPLED_CELLS) for one in (stream, Stream(view.matrix, "X")))
    # Only a warning, since here a query of nothing but unknown cells would look the same.
    if query.n_obs and (mismatch := scale_mismatch(*both)):
        warn(f"`{stream.slot}` {mismatch}. Transform it as the reference was, or name a `layer` that is.")
    return stream


def _all_of(wanted: pd.Index, present: pd.Index, slot: str) -> Array:
    columns = positions_of(wanted, present, slot)
    if len(missing := wanted[columns < 0]):
        raise KeyError(
            f"`{slot}` lacks {len(missing)} of the {len(wanted)} features that the reference's map was made from, "
            f"such as {list(missing[:5])}. Rename them to match, or embed the reference on the shared ones."
        )
    return columns
