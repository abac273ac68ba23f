"""Read the views that a record lists, wherever they lie, as checked arrays in the order of the cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._matrices import as_distances, as_matrix, check_finite, label_codes, measured_rows
from .._runtime import warn
from ..core.arrays import Array
from ..core.backend.workers import Workers
from ..core.fingerprint import checksum, fingerprint, row_digests
from ..core.graph.weights import NOISE_STRUCTURE, ViewWeights
from ..core.views import View, Views
from .changes import Changes
from .modalities import align_pairs, align_rows, is_mudata, part_of, positions_in
from .records import GraphRecord, ViewRecord
from .slots import Data, Slot


def read_views(
    data: Data, records: Sequence[ViewRecord], workers: Workers, changes: Changes | None = None
) -> list[View]:
    """Return views that together place every cell. With `changes`, a missing default PCA is computed into them."""
    views = [read_view(data, record, workers, changes, may_lack=len(records) > 1) for record in records]
    check_coverage(data, views, slice(None))
    return views


def check_coverage(data: Data, views: Sequence[View], cells: Array | slice) -> None:
    """Refuse views that leave one of `cells` without a place, or that no cells tie together."""
    placing = [view for view in views if view.kind != "labels"]
    if not placing:
        raise ValueError("Labels alone cannot place cells. Add a view with coordinates or distances to `use`.")
    for view in views:
        if (count := view.present.sum()) < 2:
            raise ValueError(f"`{view.name}` has values for {count} cells. Leave it out of `use`.")
    if len(lost := np.flatnonzero(~np.logical_or.reduce([view.present for view in placing]))):
        remedy = "Remove those cells" + (", or call `mdata.update()` if you did" if is_mudata(data) else "")
        raise ValueError(
            f"{len(lost)} cells, first {data.obs_names[cells][lost[0]]!r}, are in none of "
            f"{', '.join(f'`{view.name}`' for view in placing)}. {remedy}."
        )
    reached = placing[0].present
    for _ in placing:
        reached = np.logical_or.reduce([view.present for view in placing if (view.present & reached).any()])
    if apart := [view for view in placing if not (view.present & reached).any()]:
        raise ValueError(
            f"`{apart[0].name}` has no cell in common with `{placing[0].name}`. "
            "Views are matched cell by cell, in a MuData by `obs_names`: give a cell the same name in each."
        )


def read_view(
    data: Data, record: ViewRecord, workers: Workers, changes: Changes | None = None, *, may_lack: bool = False
) -> View:
    """Return one view. With `may_lack`, a row of NaN is a cell that lacks it."""
    slot, positions = record.slot, positions_in(data, record.slot.modality if record.slot else None)
    label = str(slot) if slot else f"distances[{record.name!r}]" if may_lack else "distances"
    if slot is None:
        values = record.given
    elif changes is not None and slot.is_pca and not record.is_named and not slot.exists(data):
        values = _compute_pca(data, slot, record.n_pcs, changes.within(slot.modality))
    else:
        values = slot.get(data, "distances" if slot.attribute == "obsp" else "use")
    if record.kind == "labels":
        values = _codes(values, label, positions, data.n_obs)
        present = values >= 0
    elif record.kind == "distances":
        n_cells = data.n_obs if positions is None else len(positions)
        values = align_pairs(as_distances(values, label, n_cells, may_lack=may_lack), positions, data.n_obs)
        has_row = np.diff(values.indptr) > 0 if sparse.issparse(values) else ~np.isnan(values.diagonal())
        present = has_row | (not may_lack)
    else:
        values = as_matrix(values, label)
        if record.width and record.width > values.shape[1]:
            raise ValueError(f"`n_pcs` is {record.n_pcs}, but `{label}` has {values.shape[1]} columns. Lower it.")
        values = align_rows(values[:, : record.width] if record.width else values, positions, data.n_obs)
        if not may_lack:
            check_finite(values, label, workers)
        present = measured_rows(values, label, workers) if may_lack else np.ones(data.n_obs, bool)
    return View(label, values, present, record.kind, record.metric, record.calibration)


def _codes(column: pd.Series, label: str, positions: Array | None, n_cells: int) -> Array:
    if pd.api.types.is_numeric_dtype(column.dtype) and not pd.api.types.is_bool_dtype(column.dtype):
        raise TypeError(
            f"`{label}` holds numbers. Make them labels with `.astype('category')`, or coordinates in `obsm`."
        )
    codes = np.full(n_cells, -1, np.int32)
    codes[slice(None) if positions is None else positions] = label_codes(column)
    return codes


def _compute_pca(data: Data, slot: Slot, n_pcs: int | None, changes: Changes) -> Any:
    part = part_of(data, slot.modality)
    if not Slot("X").exists(part) or part.isbacked:
        raise KeyError(f"`{slot}` is missing. Run `sc.pp.pca`, or set `use` to one of {['X', *part.obsm]}.")
    import scanpy as sc

    check_finite(values := as_matrix(part.X, "X"), "X", Workers())
    warn(
        f"`{slot}` is missing, so `sc.pp.pca` computes it with default settings. "
        f"To use all {part.n_vars} variables instead, pass `use={Slot('X', '', slot.modality).name!r}`."
    )
    alone = AnnData(values, var=part.var.filter(["highly_variable"]).reset_index(drop=True).rename(index=str))
    sc.pp.pca(alone, n_comps=n_pcs)
    found = {(name, key): value for name in ("obsm", "varm", "uns") for key, value in getattr(alone, name).items()}
    # Loadings that are there already belong to scores that were deleted. They stay, and these are not stored.
    if not any(key in getattr(part, name) for name, key in found):
        changes.values.update(found)
    return alone.obsm[slot.key]


def weigh_views(record: GraphRecord, views: Sequence[View], workers: Workers) -> Views:
    """Return the views under their recorded weights, or else under those that they earn."""
    given, names = record.options.weights, [view.name for view in record.views]
    if record.weights is not None and record.anchor in names:
        return Views(views, record.options, record.weights, names.index(record.anchor))
    if given and not any(weight for weight, view in zip(given, views, strict=True) if view.kind != "labels"):
        raise ValueError("`weights` must be positive for a view with coordinates or distances, not only labels.")
    weighed = Views.weighed(views, record.options, workers)
    if weighed.evidence and given is None:
        _warn_of_dropped(views, weighed.evidence)
    return weighed


def _warn_of_dropped(views: Sequence[View], evidence: ViewWeights) -> None:
    first, anchor = next(i for i, view in enumerate(views) if view.kind != "labels"), views[evidence.anchor]
    if first != evidence.anchor and evidence.weights[first] > 0:
        warn(
            f"`{views[first].name}` has little more structure than noise, so `{anchor.name}` is the anchor "
            f"instead, and the former gets the weight {evidence.weights[first]:.2f}. "
            "To decide yourself, pass `weights`."
        )
    for number, view in enumerate(views):
        if evidence.weights[number] == 0:
            cause = "Its measurement may have failed; if not, check that its rows belong to the same cells."
            if not evidence.structure[number] >= NOISE_STRUCTURE:
                cause = "It has no more structure than noise, as after a failed measurement."
            warn(
                f"`{view.name}` is left out of the graph: cells that are neighbors in `{anchor.name}` are no "
                f"closer in it than any others (agreement {evidence.agreement[number]:.2f}). {cause} "
                "To use it anyway, pass `weights`."
            )


def digest_views(views: Sequence[View], workers: Workers) -> tuple[list[str], list[Array]]:
    """Return each view's fingerprint, and its digest of each cell. Reordering the cells changes neither."""
    fingerprints, digests = [], []
    for view in views:
        values = view.values[:, None] if view.kind == "labels" else view.values
        digests.append(row_digests(values, workers, any_column_order=view.kind == "distances"))
        if view.kind == "distances":
            fingerprints.append(f"{len(view.present)}x{len(view.present)}:{checksum(digests[-1:])}")
        else:
            fingerprints.append(fingerprint(values, workers, digests[-1]))
    return fingerprints, digests


def warn_if_changed(record: GraphRecord, views: Sequence[View], workers: Workers) -> list[Array]:
    """Report a view whose values are no longer the recorded ones, and return the views' digests."""
    fingerprints, digests = digest_views(views, workers)
    for view, recorded, now in zip(views, record.views, fingerprints, strict=True):
        if recorded.fingerprint != now and recorded.fingerprint.partition("x")[0] == str(len(view.present)):
            warn(
                f"`{view.name}` has changed since the map was made from it. Its present values are used; "
                "to confirm that, name it with `use`."
            )
    return digests
