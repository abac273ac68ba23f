"""Find the query's cells in the very representation that the reference's map was made from."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._runtime import warn
from ..core.arrays import Array, Matrix
from ..core.backend.workers import Workers
from .blocks import Stream, aligned
from .changes import Changes
from .features import N_SAMPLED_CELLS, positions_of, scale_mismatch
from .modalities import is_mudata, modality_names, part_of
from .projection import loadings_key, pca_record, project
from .reference import Reference
from .slots import PCA_KEYS, Name, Slot, layer_slot


class MissingViewError(KeyError):
    """The query has neither a view nor the means to make it."""


def query_streams(
    query: Any, data: Any, reference: Reference, layer: Name | None, changes: Changes, workers: Workers
) -> dict[int, Stream]:
    """Return by number the query's counterparts of the reference's views. A projected PCA goes into `changes`."""
    streams, missing, views = {}, {}, reference.model.views.views
    for number, view in reference.views.items():
        theirs = view.slot or Slot("X")
        try:
            ours = _modality(query, data, theirs.modality)
            parts, slot = (part_of(query, ours), part_of(data, theirs.modality)), replace(theirs, modality=None)
            stream = _stream(*parts, slot, views[number].values, layer, changes.within(ours), workers)
        except MissingViewError as error:
            missing[view.name] = error.args[0]
            continue
        stream = replace(
            stream, slot=stream.slot.replace("query.", f"query.mod[{ours!r}]." if ours else "query.", 1)
        )
        streams[number] = aligned(stream, query, ours, may_lack=len(views) > 1)
    if not streams:
        raise KeyError(" ".join(dict.fromkeys(missing.values())))
    if missing:
        warn(
            f"The query lacks the reference's views {list(missing)}, so it is mapped by the others. "
            f"To confirm that, pass `use={[reference.views[number].name for number in streams]}`."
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
    query: Any, reference: Any, slot: Slot, values: Matrix, layer: Name | None, changes: Changes, workers: Workers
) -> Stream:
    if slot.attribute != "obsm":
        return _same_variables(_measurements(query, layer, slot), query, reference, values)
    names = [slot.key, *PCA_KEYS] if slot.is_pca else [slot.key]
    key = next((name for name in names if name in query.obsm), None)
    can_project = loadings_key(reference, slot.key) is not None
    if key is not None and _has_own_pca(query, reference, key, slot.key):
        problem = f"`query.obsm[{key!r}]` is the query's own PCA, whose axes are not the reference's"
        if not can_project:
            raise ValueError(
                f"{problem}, and the reference has no loadings in `varm` to project it with. "
                "Compute one representation for both; if this is one, delete the query's stale loadings."
            )
        warn(f"{problem}. It is left as it is, and the cells are projected with the reference's loadings.")
    elif key is not None:
        return _same_columns(query.obsm[key], f"query.obsm[{key!r}]", reference.obsm[slot.key], values.shape[1])
    elif not can_project:
        reason = "The reference has no `varm['PCs']` to project it with. " if slot.is_pca else ""
        raise MissingViewError(
            f"`query.{slot}` is missing, and the reference's map was made from it. {reason}"
            "Compute it for the query with the model that made the reference's."
        )
    scores = project(_measurements(query, layer, Slot("X")), query.var, reference, slot.key, workers)
    if key is None:
        changes["obsm", slot.key] = scores
    return Stream(scores, f"query.{slot}", slice(values.shape[1]))


def _measurements(query: AnnData, layer: Name | None, usual: Slot) -> Stream:
    if layer is not None:
        slot = layer_slot(query, layer)
        return Stream.of(slot.get(query, "layer"), f"query.{slot}")
    if not usual.exists(query):
        raise MissingViewError(
            f"`query.{usual}` is missing, and cells are compared by it. Load it, or name a `layer`."
        )
    return Stream.of(usual.get(query), f"query.{usual}")


def _has_own_pca(query: AnnData, reference: AnnData, key: str, theirs_key: str) -> bool:
    """Tell whether `sc.pp.pca` ran on the query apart from the reference."""
    if loadings_key(query, key) is None:
        return False
    ours, theirs = pca_record(query, key).get("variance"), pca_record(reference, theirs_key).get("variance")
    if ours is not None and theirs is not None:
        return not np.array_equal(ours, theirs)
    # Loadings that only the query has cannot be those of the reference's scores, unless they were dropped.
    return (name := loadings_key(reference, theirs_key)) is not None and not np.array_equal(
        query.varm[loadings_key(query, key)], reference.varm[name]
    )


def _same_columns(values: Any, slot: str, theirs: Any, width: int) -> Stream:
    if isinstance(values, pd.DataFrame) and isinstance(theirs, pd.DataFrame):
        return Stream.of(values.iloc[:, _all_of(theirs.columns[:width], values.columns, slot)], slot)
    stream = Stream.of(values, slot)
    if not width <= stream.values.shape[1] <= int(np.prod(theirs.shape[1:])):
        raise ValueError(
            f"`{slot}` has {stream.values.shape[1]} columns, and the reference's map was made from {width}. "
            "Compute it with the model that made the reference's."
        )
    return replace(stream, columns=slice(width))


def _same_variables(stream: Stream, query: AnnData, reference: AnnData, values: Matrix) -> Stream:
    if not query.var_names.equals(reference.var_names):
        stream = replace(stream, columns=_all_of(reference.var_names, query.var_names, stream.slot))
    both = (replace(one, may_lack=True).sample(N_SAMPLED_CELLS) for one in (stream, Stream(values, "X")))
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
