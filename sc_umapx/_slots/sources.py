"""The views of a joint graph, wherever they lie: coordinates, labels or distances, and who has them."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from ..core.arrays import Array
from ..core.backend.workers import Workers
from .changes import Changes
from .graphs import as_distances
from .matrices import check_finite, magnitude
from .modalities import align_pairs, is_mudata, part_of, positions_in, split_name
from .views import choose_view, has_view, slot_of

Kind = Literal["coordinates", "labels", "distances"]


@dataclass(frozen=True)
class Source:
    """A view's values in the order of the cells. Labels are codes, -1 if unknown."""

    name: str
    slot: str
    kind: Kind
    values: Any
    present: Array

    def subset(self, cells: Array) -> Source:
        """Return the view of some cells alone."""
        values = self.values[cells][:, cells] if self.kind == "distances" else self.values[cells]
        return replace(self, values=values, present=self.present[cells])


def kind_of(data: Any, name: str) -> Kind | None:
    """Return what a view's name points to, or None if there is no such thing."""
    modality, key = split_name(data, name)
    part = part_of(data, modality)
    if key is None or key in part.obsm or has_view(part, key, None):
        return "coordinates"
    return "labels" if key in part.obs or name in data.obs else "distances" if key in part.obsp else None


def read_source(data: Any, name: str, n_pcs: int | None, changes: Changes, workers: Workers) -> Source:
    """Return a checked view. A PCA that this needs goes into `changes`."""
    kind = kind_of(data, name)
    modality, key = split_name(data, name)
    part, prefix = part_of(data, modality), "" if modality is None else f"mod[{modality!r}]."
    if kind is None:
        choices = [*(data.mod if is_mudata(part) else ["X"]), *part.obsm, *part.obsp]
        raise KeyError(
            f"The view {name!r} is missing: there is no `{prefix}{slot_of(str(key))}`. "
            f"Name one of {list(dict.fromkeys(choices))}, or a categorical column of `{prefix}obs`."
        )
    if kind == "coordinates":
        view = choose_view(data, name, n_pcs, changes)
        return Source(view.use_rep, view.slot, kind, view.matrix, _measured_rows(view.matrix, view.slot, workers))
    if kind == "distances":
        slot = f"{prefix}obsp[{key!r}]"
        return distance_source(name, slot, part.obsp[key], data.n_obs, positions_in(data, modality))
    if key not in part.obs:
        return _label_source(name, f"obs[{name!r}]", data.obs[name], data.n_obs, None)
    return _label_source(name, f"{prefix}obs[{key!r}]", part.obs[key], data.n_obs, positions_in(data, modality))


def distance_source(name: str, slot: str, value: Any, n_cells: int, positions: Array | None = None) -> Source:
    """Return precomputed distances as a view. A cell lacks it if its row is empty, or all NaN."""
    matrix = as_distances(value, slot, n_cells if positions is None else len(positions), may_lack=True)
    matrix = align_pairs(matrix, positions, n_cells)
    if sparse.issparse(matrix):
        pairs = matrix.tocoo()
        keep = np.isfinite(pairs.data) & (pairs.row != pairs.col)
        lengths = np.maximum(pairs.data[keep], 0).astype(np.float32)
        matrix = sparse.csr_matrix((lengths, (pairs.row[keep], pairs.col[keep])), matrix.shape)
        return Source(name, slot, "distances", matrix, np.diff(matrix.indptr) > 0)
    return Source(name, slot, "distances", np.maximum(matrix, 0), ~np.isnan(matrix).all(axis=1))


def _label_source(name: str, slot: str, column: pd.Series, n_cells: int, positions: Array | None) -> Source:
    if pd.api.types.is_numeric_dtype(column.dtype) and not pd.api.types.is_bool_dtype(column.dtype):
        raise TypeError(
            f"`{slot}` holds numbers. Make them labels with `.astype('category')`, or coordinates in `obsm`."
        )
    # Codes follow the sorted names, so neither the categories' order nor saving to a file changes them.
    own_codes, names = pd.factorize(column)
    ranks = pd.factorize(np.array([str(label) for label in names], object), sort=True)[0]
    codes = np.full(n_cells, -1, np.int32)
    codes[slice(None) if positions is None else positions] = np.append(ranks, -1)[own_codes]
    return Source(name, slot, "labels", codes, codes >= 0)


def _measured_rows(matrix: Any, slot: str, workers: Workers) -> Array:
    """Return which rows are not all NaN, having checked those."""
    present = np.ones(matrix.shape[0], bool)
    if np.isnan(magnitude(matrix, workers)):
        if sparse.issparse(matrix):
            n_stored = np.diff(matrix.indptr)
            n_nan = np.bincount(matrix.tocoo().row[np.isnan(matrix.data)], minlength=len(present))
        else:
            n_stored, n_nan = matrix.shape[1], np.isnan(matrix).sum(axis=1)
        present = n_nan == 0
        if len(partly := np.flatnonzero(~present & (n_nan < n_stored))):
            raise ValueError(
                f"`{slot}` is partly NaN in {len(partly)} cells, first in row {partly[0]}. "
                "Fill in those values, or set the whole row to NaN to say that a cell lacks this view."
            )
    if present.any():
        check_finite(matrix if present.all() else matrix[present], slot, workers)
    return present


def check_coverage(data: Any, sources: list[Source]) -> None:
    """Refuse views that leave a cell without a place, or that no cells tie together."""
    placing = [source for source in sources if source.kind != "labels"]
    if not placing:
        raise ValueError("Labels alone cannot place cells. Add a view with coordinates or distances to `use_rep`.")
    for source in sources:
        if (count := source.present.sum()) < 2:
            raise ValueError(f"`{source.slot}` has values for {count} cells. Leave it out of `use_rep`.")
    if len(lost := np.flatnonzero(~np.logical_or.reduce([source.present for source in placing]))):
        remedy = "Remove those cells" + (", or call `mdata.update()` if you did" if is_mudata(data) else "")
        raise ValueError(
            f"{len(lost)} cells, first {data.obs_names[lost[0]]!r}, are in none of "
            f"{', '.join(f'`{source.slot}`' for source in placing)}. {remedy}."
        )
    reached = placing[0].present
    for _ in placing:
        reached = np.logical_or.reduce([source.present for source in placing if (source.present & reached).any()])
    if apart := [source for source in placing if not (source.present & reached).any()]:
        raise ValueError(
            f"`{apart[0].slot}` has no cell in common with `{placing[0].slot}`. "
            "Views are matched cell by cell, in a MuData by `obs_names`: give a cell the same name in each."
        )
