"""Columns of the reference's `obs`, as the core transfers them and as the query gets them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._slots.changes import Changes
from .._slots.names import read_column
from ..core.arrays import Array
from ..core.transform.labels import Annotation, Categories, Numbers


@dataclass(frozen=True)
class Column:
    """One column to transfer. Its `dtype` is categorical, bool or float."""

    name: str
    annotation: Annotation
    dtype: Any
    colors: Any

    def write(self, values: Array, confidence: Array, changes: Changes) -> None:
        """Add the query's two columns to `changes`."""
        if isinstance(self.dtype, pd.CategoricalDtype):
            values = pd.Categorical.from_codes(values, dtype=self.dtype)
        changes["obs", self.name] = values.astype(bool) if self.dtype is bool else values
        changes["obs", f"{self.name}_confidence"] = confidence
        if self.colors is not None:
            changes["uns", f"{self.name}_colors"] = np.array(self.colors)


def read_columns(reference: Any, obs: str | Iterable[str] | None, cells: Any = slice(None)) -> list[Column]:
    """Return the named columns, for those of the reference's `cells` that are searched."""
    names = [] if obs is None else [obs] if isinstance(obs, str) or not isinstance(obs, Iterable) else obs
    return [_column(reference, name, cells) for name in dict.fromkeys(names)]


def _column(reference: Any, name: str, cells: Any) -> Column:
    values = read_column(reference, name, "obs")
    if not isinstance(values, pd.Series):  # from `read_lazy`
        values = reference.obs[[name]].to_memory()[name]
    values = values.iloc[cells]
    if values.dtype == bool:
        return Column(name, Categories(values.to_numpy(np.int32)), bool, None)
    if not pd.api.types.is_any_real_numeric_dtype(values):
        labels = pd.Categorical(values)
        return Column(
            name, Categories(labels.codes.astype(np.int32)), labels.dtype, reference.uns.get(f"{name}_colors")
        )
    numbers = values.to_numpy(np.float64, na_value=np.nan)
    if np.isinf(numbers).any():
        raise ValueError(
            f"`reference.obs[{name!r}]` has infinite values, which have no mean. Replace them by NaN."
        )
    known = numbers[~np.isnan(numbers)]
    return Column(name, Numbers(numbers, float(known.var()) if len(known) and np.ptp(known) else 0.0), float, None)
