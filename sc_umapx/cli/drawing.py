"""The picture of an embedding, drawn from the few columns that it shows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.blocks import MAX_BLOCK_VALUES
from .._adata.modalities import on_all_cells, part_of, split_name
from .._adata.slots import Data, choices, read_column
from ..core.arrays import Array, dense
from .drafts import writing_to


class Panel(NamedTuple):
    """A value for each cell, and the colours that the file gives its categories."""

    title: str
    values: Any
    palette: Any = None


def colours(data: Data, key: str) -> list[Panel]:
    """Return the panel of a column of `obs`, or else one for each gene of that name."""
    modality, name = split_name(data, key)
    with suppress(KeyError, TypeError):
        column = read_column(data, key, "color")
        palette = data.uns.get(f"{key}_colors", part_of(data, modality).uns.get(f"{name}_colors"))
        if pd.api.types.is_any_real_numeric_dtype(column):
            return [Panel(key, column.to_numpy(np.float64, na_value=np.nan))]
        labels = pd.Categorical(column)
        return [Panel(key, labels.rename_categories([str(label) for label in labels.categories]), palette)]
    panels = []
    for owner in [modality] if modality else getattr(data, "mod", [None]):
        for values in _genes(part_of(data, owner), name):
            column = pd.Series(values) if owner is None else on_all_cells(data, owner, pd.Series(values))
            panels.append(Panel(f"{owner}:{name}" if owner else key, column.to_numpy()))
    if not panels:
        raise KeyError(f"--color {key} is neither a gene nor one of the obs columns {choices(key, data.obs)}")
    return panels


def _genes(adata: AnnData, name: str | None) -> Iterator[Array]:
    """Yield the values of the genes of a name. Like scanpy, prefer `.raw`."""
    holder = adata.raw if adata.raw is not None and name in adata.raw.var_names else adata
    matrix = holder.X
    for gene in np.flatnonzero(holder.var_names == name) if matrix is not None else ():
        column, step = slice(int(gene), int(gene) + 1), max(1, MAX_BLOCK_VALUES // matrix.shape[1])
        if getattr(matrix, "format", None) == "csr":  # whose rows are read whole
            blocks = [dense(matrix[start : start + step][:, column]) for start in range(0, adata.n_obs, step)]
        else:
            blocks = [dense(matrix[:, column])]
        yield np.concatenate(blocks).ravel().astype(np.float64)


def draw(data: Data, key: str, panels: Sequence[Panel], path: Path) -> None:
    """Save a picture of `obsm[key]`."""
    if data.obsm[key].shape[1] < 2:
        raise ValueError("--plot needs at least two components")
    import matplotlib as mpl

    mpl.use("agg")
    import matplotlib.pyplot as plt
    import scanpy as sc

    # Panels go by number, since titles may repeat.
    shown, names = AnnData(shape=(data.n_obs, 0), obsm={key: data.obsm[key]}), []
    for number, panel in enumerate(panels):
        names.append(name := f"panel_{number}")
        shown.obs[name] = panel.values
        if panel.palette is not None:
            shown.uns[f"{name}_colors"] = panel.palette
    titles = [panel.title for panel in panels]
    with mpl.rc_context({"text.parse_math": False, "figure.figsize": (5, 5)}):  # a label's dollar signs are text
        figure = sc.pl.legacy.embedding(
            shown, key, color=names or None, title=titles or None, return_fig=True, show=False
        )
        with writing_to(path):
            figure.savefig(path, dpi=150, bbox_inches="tight")
        plt.close(figure)
