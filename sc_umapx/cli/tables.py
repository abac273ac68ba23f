"""Coordinates by barcode, as a CSV file."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from .._adata.slots import Data
from .._runtime import warn
from .drafts import writing_to

# A spreadsheet runs text that starts like this as a formula, quoted or not.
FORMULA = r"\s*[=+\-@]|[\t\r]"


def write_csv(data: Data, key: str, columns: Sequence[str], path: Path) -> None:
    """Write each cell's name, its place in `obsm[key]`, and some columns of `obs`."""
    positions = data.obsm[key]
    values = {"Barcode": data.obs_names.array}
    values |= {f"UMAP_{axis + 1}": positions[:, axis] for axis in range(positions.shape[1])}
    if taken := [name for name in columns if name in values]:
        raise ValueError(f"--obs {taken[0]} is the name of one of the table's own columns; write a copy instead")
    table = pd.DataFrame(values | {name: data.obs[name].array for name in columns})
    if not data.obs_names.is_unique:
        warn(
            f"Barcodes repeat, first {data.obs_names[data.obs_names.duplicated()][0]!r}. Match the rows by order."
        )
    for name, column in table.items():
        kind = column.cat.categories.dtype if column.dtype == "category" else column.dtype
        if not pd.api.types.is_numeric_dtype(kind):
            table[name] = _as_text(column)
    with writing_to(path):
        table.to_csv(path, header=list(_as_text(pd.Series(table.columns))), index=False, lineterminator="\n")


def _as_text(values: pd.Series) -> pd.Series:
    names = values.astype(str)
    if (is_formula := names.str.match(FORMULA, na=False)).any():
        warn(
            f"A spreadsheet would run {is_formula.sum()} names as formulas, first {names[is_formula].iloc[0]!r}, "
            "so each is written after an apostrophe."
        )
    return names.mask(is_formula, "'" + names[is_formula])
