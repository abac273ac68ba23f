"""Columns of the reference's `obs`, as the core transfers them and as the query gets them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..core.arrays import Array
from ..core.transform.labels import Annotation, Categories, Numbers
from .changes import Changes
from .slots import Name, read_column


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


def read_columns(reference: Any, obs: Name | Iterable[Name] | None, cells: Any) -> list[Column]:
    """Return the named columns, for those of the reference's `cells` that are searched."""
    names = [] if obs is None else obs if isinstance(obs, Iterable) and not isinstance(obs, str) else [obs]
    columns = [read_column(reference, name, "obs") for name in names]
    return list({column.name: _column(reference, column.name, column.iloc[cells]) for column in columns}.values())


def _column(reference: Any, name: str, values: pd.Series) -> Column:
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
            f"`adata_ref.obs[{name!r}]` has infinite values, which have no mean. Replace them by NaN."
        )
    known = numbers[~np.isnan(numbers)]
    return Column(name, Numbers(numbers, float(known.var()) if len(known) and np.ptp(known) else 0.0), float, None)
