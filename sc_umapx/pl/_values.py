"""The values that colour cells: a column of `obs`, a variable, or a protein in a table of `obsm`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import acc

from .._adata.modalities import on_all_cells
from .._adata.proteins import PROTEIN_KEY, as_column
from .._adata.slots import LISTS, Name, Slot, as_accessor, choices, layer_slot, read_column
from .._matrices import as_matrix
from ..core.arrays import dense

# scanpy's arguments that say where a gene's values are.
LOOKUP_ARGUMENTS = ("use_raw", "layer", "gene_symbols")


def color_values(data: Any, color: Name, **kwargs: Any) -> pd.Series:
    """Return each cell's value, named for a title. Other `kwargs` than the lookup arguments are ignored."""
    if isinstance(color, str) and color in data.obs:
        return read_column(data, color, "color")
    is_variable = isinstance(color, str) and color in data.var_names
    if not is_variable and isinstance(accessor := as_accessor(data, color), acc.AdRef):
        return _accessed_values(data, accessor)
    if not isinstance(color, str):
        raise TypeError(f"`color` must name one column of `obs` or one variable, not {color!r}.")
    if hasattr(data, "mod"):
        return _modality_values(data, color, kwargs)
    return _measured_values(data, color, *(kwargs.get(name) for name in LOOKUP_ARGUMENTS))


def _measured_values(data: Any, color: str, use_raw: bool | None, layer: Any, symbols: str | None) -> pd.Series:
    """Return a variable or a protein. "X:CD4" and "X_protein:CD4" say which."""
    if use_raw and layer is not None:
        raise ValueError("Pass either `use_raw=True` or `layer`, not both.")
    if use_raw and data.raw is None:
        raise ValueError("There is no `raw`. Leave out `use_raw=True`.")
    use_raw = data.raw is not None and (layer is None if use_raw is None else use_raw)
    var = data.raw.var if use_raw else data.var
    variables = var.index if symbols is None else pd.Index(var[symbols])
    tables = {key: table for key, table in data.obsm.items() if isinstance(table, pd.DataFrame)}
    place, colon, name = color.partition(":")
    if color in variables or not colon or place not in ("X", *tables):
        place, name = "", color
    places = ["X"] * (name in variables) + [key for key in tables if _column(tables[key], name) in tables[key]]
    if place:
        places = [place] * (place in places)
    elif "X" in places and layer is not None:  # proteins in `obsm` have no layers
        places = ["X"]
    elif "X" not in places and PROTEIN_KEY in places:  # `pp.clr` leaves the counts beside it
        places = [PROTEIN_KEY]
    if not places:
        known = [*data.obs, *variables, *(f"{key}:{column}" for key in tables for column in tables[key])]
        raise KeyError(
            f"{color!r} is neither a column of `obs`, a variable nor a protein in a table of `obsm`. "
            f"Set `color` to one of {choices(color, known)}."
        )
    if len(places) > 1:
        raise ValueError(
            f"{color!r} is in several places. Set `color` to one of {[f'{key}:{name}' for key in places]}."
        )
    if (key := places[0]) != "X":
        if (values := tables[key][_column(tables[key], name)]).ndim > 1:
            raise ValueError(f"Several columns of `obsm[{key!r}]` are called {name!r}. Rename them.")
        return values.rename(f"{name} ({key.removeprefix('X_')})")
    if len(column := np.flatnonzero(variables == name)) > 1:
        raise ValueError(f"Several variables are called {name!r}. Run `.var_names_make_unique()`.")
    slot = Slot("X") if layer is None else layer_slot(data, layer)
    matrix = data.raw.X if use_raw else slot.get(data, "layer")
    return pd.Series(dense(as_matrix(matrix[:, column], name))[:, 0], data.obs_names, name=name)


def _column(table: pd.DataFrame, antibody: str) -> str:
    return antibody if antibody in table else as_column(antibody)


def _accessed_values(data: Any, accessor: acc.AdRef) -> pd.Series:
    if isinstance(accessor.acc, acc.MetaAcc):
        return read_column(data, accessor, "color")
    name = accessor.idx[1] if isinstance(accessor.acc, acc.LayerAcc) else repr(accessor).removeprefix("A.")
    values = pd.Series(np.ravel(dense(accessor.acc.get(data, accessor.idx))), name=name)
    modality = getattr(accessor.acc.scope, "mod", None)
    return values if modality is None else on_all_cells(data, modality, values)


def names_of(color: Name | Sequence[Name] | None) -> list[Name]:
    """Return no, one or several names as a list."""
    return [] if color is None else list(color) if isinstance(color, LISTS) else [color]


def _modality_values(mdata: Any, color: str, kwargs: Mapping[str, Any]) -> pd.Series:
    prefix, _, name = color.partition(":")
    owners = (
        [prefix] if prefix in mdata.mod else [key for key, part in mdata.mod.items() if color in part.var_names]
    )
    if not owners:
        return read_column(mdata, color, "color")
    if len(owners) > 1:
        raise ValueError(
            f"{color!r} is in several modalities. Set `color` to one of {[f'{key}:{color}' for key in owners]}."
        )
    values = color_values(mdata.mod[owners[0]], name if prefix in mdata.mod else color, **kwargs)
    return on_all_cells(mdata, owners[0], values).rename(color)
