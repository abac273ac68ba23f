"""The reference's columns and matrices, as the core transfers them and as the query gets them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from .._matrices import as_matrix
from .._runtime import check_memory, warn
from ..core.arrays import Array, dense
from ..core.fingerprint import checksum
from ..core.transform.labels import Annotation, Categories, Numbers, Probabilities, Table
from .changes import Changes, free_key
from .modalities import align_rows, part_of, positions_in
from .slots import Data, Name, Slot, read_column

# Whole numbers are labels if they repeat, and there are at most so many or they count up from 0 or 1.
MAX_SCATTERED_LABELS = 100


@dataclass(frozen=True)
class Column:
    """One column to transfer. Its `dtype` is categorical, bool or float."""

    name: str
    annotations: list[Annotation]
    dtype: Any
    colors: Any = None
    min_confidence: float = 0.0

    def write(self, results: Iterator[Array], query: Data, changes: Changes) -> None:
        """Take its results, and add them to `changes`."""
        values, confidence = next(results), next(results)
        if self.dtype is not float:
            dtype = pd.CategoricalDtype([False, True]) if self.dtype is bool else self.dtype
            values = pd.Categorical.from_codes(np.where(confidence < self.min_confidence, -1, values), dtype=dtype)
            if self.dtype is bool:
                values = values.astype("boolean" if self.min_confidence else bool)
            if len(self.annotations) > 1:
                changes["obsm", f"{self.name}_probabilities"] = _table(next(results), query, dtype.categories)
        changes["obs", self.name], changes["obs", f"{self.name}_confidence"] = values, confidence
        if self.colors is not None:
            changes["uns", f"{self.name}_colors"] = np.array(self.colors)


@dataclass(frozen=True)
class Predicted:
    """One matrix to transfer, and the names of its columns if it has any."""

    name: str
    annotations: list[Annotation]
    columns: pd.Index | None

    def write(self, results: Iterator[Array], query: Data, changes: Changes) -> None:
        """Take its result, and add it to `changes`."""
        values = next(results)
        named = values if self.columns is None else _table(values, query, self.columns)
        changes["obsm", f"{self.name}_predicted"] = named


def _table(values: Array, query: Data, columns: pd.Index) -> pd.DataFrame:
    """Return named columns that h5ad and zarr can store, which take a slash for a folder."""
    names = columns.astype(str).str.replace("/", "_")
    return pd.DataFrame(values, query.obs_names, make_index_unique(names))


def read_columns(
    reference: Data, obs: Name | Iterable[Name] | None, cells: Any, min_confidence: float, *, probabilities: bool
) -> list[Column]:
    """Return the named columns, for those of the reference's `cells` that are searched."""
    found = [read_column(reference, name, "obs") for name in _names(obs)]
    columns = {series.name: _column(reference, series.name, series.iloc[cells]) for series in found}
    for name, column in columns.items():
        if isinstance(labels := column.annotations[0], Categories):
            more = [Probabilities(labels)] * probabilities
            columns[name] = replace(column, annotations=[labels, *more], min_confidence=min_confidence)
    return list(columns.values())


def read_matrices(
    reference: Data, obsm: Name | Iterable[Name] | None, cells: Any, n_query: int
) -> list[Predicted]:
    """Return the named matrices: keys of `obsm`, or the values of a layer or a modality."""
    matrices = []
    for name in _names(obsm):
        slot = Slot.of(reference, name, "obsm")
        key, slot = slot.key or slot.modality or "X", replace(slot, attribute=slot.attribute or "X")
        if slot.attribute not in {"obsm", "layers", "X"}:
            raise TypeError(f"`obsm` must name a matrix with a row for each cell, and `{slot}` is none.")
        stored = slot.get(reference, "obsm")
        values = as_matrix(stored, f"adata_ref.{slot}")
        n_bytes = 4 * values.shape[1] * (reference.n_obs + 2 * n_query)
        check_memory(n_bytes, f"Transferring `{slot}`", "Put the columns that you need into `obsm`.")
        values = align_rows(dense(values), positions_in(reference, slot.modality), reference.n_obs)[cells]
        names = (
            part_of(reference, slot.modality).var_names
            if slot.attribute != "obsm"
            else getattr(stored, "columns", None)
        )
        matrices.append(Predicted(key, [Table(_finite(values.astype(np.float32, order="C"), str(slot)))], names))
    return matrices


def keep_own_columns(query: Data, names: list[str], earlier: list[str], changes: Changes) -> list[str]:
    """Move aside what the columns in `changes` would replace, unless an `earlier` mapping wrote it.

    Return the checksums by which the next mapping knows the new columns.
    """
    written = []
    for name in names:
        new = {key: pd.Series(changes.values["obs", key]) for key in (name, f"{name}_confidence")}
        written.append(_checksum(name, new.values()))
        own = {key: read_column(query, key, "obs").reset_index(drop=True) for key in new if key in query.obs}
        if len(own) == len(new) and _checksum(name, own.values()) in earlier:
            changes.values.setdefault(("obsm", f"{name}_probabilities"), None)  # of the vote that is replaced
            continue
        for key in (key for key, values in own.items() if not values.equals(new[key])):
            kept, colors = free_key([*query.obs, *names], f"{key}_original"), f"{key}_colors"
            changes["obs", kept], changes["uns", f"{kept}_colors"] = own[key].array, query.uns.get(colors)
            changes.values.setdefault(("uns", colors), None)
            warn(f"The query's own `obs[{key!r}]` is now `obs[{kept!r}]`: the transferred one takes its name.")
    return written


def _checksum(name: str, columns: Iterable[pd.Series]) -> str:
    """Return a checksum of the cells' labels with their confidence, in whatever order."""
    digests = [pd.util.hash_pandas_object(column, index=False).to_numpy() for column in columns]
    return f"{name}:{checksum(digests)}"


def _names(names: Name | Iterable[Name] | None) -> Iterable[Name]:
    return (
        [] if names is None else names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    )


def _column(reference: Data, name: str, values: pd.Series) -> Column:
    if values.dtype == bool:
        return Column(name, [Categories(values.to_numpy(np.int32), 2)], bool)
    if pd.api.types.is_any_real_numeric_dtype(values):
        numbers = _finite(values.to_numpy(np.float64, na_value=np.nan), f"obs[{name!r}]")
        if not _are_labels(known := numbers[~np.isnan(numbers)]):
            return Column(
                name, [Numbers(numbers, float(known.var()) if len(known) and np.ptp(known) else 0.0)], float
            )
        values = pd.Series(pd.Categorical(numbers, np.unique(known))).cat.rename_categories(int)
    labels = pd.Categorical(values)
    return Column(
        name,
        [Categories(labels.codes.astype(np.int32), len(labels.categories))],
        labels.dtype,
        reference.uns.get(f"{name}_colors"),
    )


def _are_labels(numbers: Array) -> bool:
    """Tell numbers of clusters from measurements, among them counts."""
    if not len(numbers) or (numbers != np.rint(numbers)).any():
        return False
    distinct = np.unique(numbers)
    counts_up = distinct[0] <= 1 and distinct[-1] < 1.1 * len(distinct)
    return bool(counts_up or len(distinct) <= MAX_SCATTERED_LABELS) and 2 * len(distinct) <= len(numbers)


def _finite(values: Array, slot: str) -> Array:
    if np.isinf(values).any():
        raise ValueError(f"`adata_ref.{slot}` has infinite values, which have no mean. Replace them by NaN.")
    return values
