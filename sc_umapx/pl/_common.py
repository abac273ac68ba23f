"""What all plots share: panels, `sc.pl.embedding` on a stand-in for the user's data, and showing."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData, acc

from .._adata.modalities import on_all_cells
from .._adata.slots import LISTS, Name, Slot, as_accessor, choices, layer_slot, read_column
from .._matrices import as_matrix
from .._runtime import whole_number
from ..core.arrays import Array, dense

type Axes = Any  # matplotlib's, which must not be imported with the package

# matplotlib leaves labels that start with "_" out of legends, so they carry this while it builds one.
GUARD = "\N{ZERO WIDTH SPACE}"
OWN_FIGURE = "sc_umapx"
# The arguments of `sc.pl.embedding` that say where a gene's values are.
LOOKUP_ARGUMENTS = ("use_raw", "layer", "gene_symbols")


def panels(n_panels: int, *, ncols: int = 4, ax: Axes | Sequence[Axes] = None, **subplot_kw: Any) -> list[Axes]:
    """Return the user's axes, or those of a new figure whose panels each have scanpy's size."""
    import matplotlib.pyplot as plt

    if ax is not None:
        axes = list(np.ravel(np.asarray(ax, dtype=object)))
        if len(axes) != n_panels:
            raise ValueError(
                f"This plot has {n_panels} panels, but `ax` holds {len(axes)}. Pass as many, or none."
            )
        return axes
    ncols = min(whole_number("ncols", ncols, 1), n_panels)
    nrows, (width, height) = -(-n_panels // ncols), plt.rcParams["figure.figsize"]
    figure = plt.figure(figsize=(ncols * width, nrows * height), layout="constrained")
    figure.set_gid(OWN_FIGURE)
    return [figure.add_subplot(nrows, ncols, panel + 1, **subplot_kw) for panel in range(n_panels)]


def finish(axes: Sequence[Axes], show: bool | None) -> Axes | list[Axes] | None:
    """Show the figure and return None, or return the axes (one, or a list), by scanpy's rule.

    Titles, labels and legends are marked as plain text first, so that a `$` in them stays one.
    """
    import matplotlib.pyplot as plt
    import scanpy as sc

    for ax in axes:
        keep_text(ax)
    if axes[0].figure.get_gid() == OWN_FIGURE:
        _make_room_for_legends(axes[0].figure)
    if sc.settings.autoshow if show is None else show:
        plt.show()
        return None
    return axes[0] if len(axes) == 1 else list(axes)


def _make_room_for_legends(figure: Any) -> None:
    """Widen a figure, once, by the legends beside its panels, which would otherwise squeeze those."""
    overhangs: dict[float, float] = {}
    for ax in figure.axes:
        if legend := ax.get_legend():
            overhang = legend.get_window_extent().x1 - ax.bbox.x1
            overhangs[ax.bbox.x1] = max(overhang, overhangs.get(ax.bbox.x1, 0))
    figure.set_figwidth(figure.get_figwidth() + sum(overhangs.values()) / figure.dpi)
    figure.set_gid(None)


def keep_text(ax: Axes) -> None:
    """Make matplotlib print the labels of `ax` as they are."""
    legend = ax.get_legend()
    texts = [ax.title, ax.xaxis.label, ax.yaxis.label, *ax.texts]
    texts += [*legend.get_texts(), legend.get_title()] if legend else []
    texts += [ax.zaxis.label] if hasattr(ax, "zaxis") else []
    for text in texts:
        text.set(text=text.get_text().removeprefix(GUARD), parse_math=False)


def guarded(label: Any) -> Any:
    """Return a label that a legend will not drop. `keep_text` restores it."""
    return GUARD + label if isinstance(label, str) and label.startswith("_") else label


def color_values(data: Any, color: Name, **kwargs: Any) -> pd.Series:
    """Return a column of `obs` or a variable's values, named `color`. Other `kwargs` than scanpy's are ignored."""
    if isinstance(color, str) and color in data.obs:
        return data.obs[color]
    is_variable = isinstance(color, str) and color in data.var_names
    if not is_variable and isinstance(accessor := as_accessor(data, color), acc.AdRef):
        return _accessed_values(data, accessor)
    if not isinstance(color, str):
        raise TypeError(f"`color` must name one column of `obs` or one variable, not {color!r}.")
    if hasattr(data, "mod"):
        return _modality_values(data, color, kwargs)
    use_raw, layer, symbols = (kwargs.get(name) for name in LOOKUP_ARGUMENTS)
    if use_raw and layer is not None:
        raise ValueError("Pass either `use_raw=True` or `layer`, not both.")
    use_raw = data.raw is not None and (layer is None if use_raw is None else use_raw)
    var = data.raw.var if use_raw else data.var
    variables = var.index if symbols is None else pd.Index(var[symbols])
    if color not in variables:
        raise KeyError(
            f"{color!r} is neither a column of `obs` nor a variable. "
            f"Set `color` to one of {choices(color, [*data.obs, *variables])}."
        )
    if len(column := np.flatnonzero(variables == color)) > 1:
        raise ValueError(f"Several variables are called {color!r}. Run `.var_names_make_unique()`.")
    slot = Slot("X") if layer is None else layer_slot(data, layer)
    values = data.raw.X if use_raw else slot.get(data, "layer")
    return pd.Series(dense(as_matrix(values[:, column], color))[:, 0], data.obs_names, name=color)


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


def draw(
    data: Any,
    positions: Array,
    ax: Axes,
    *,
    color: Name | pd.Series | None = None,
    cells: Any = None,
    basis: str = "umap",
    **kwargs: Any,
) -> None:
    """Draw one panel with `sc.pl.embedding`, without copying or changing `data`.

    `positions` has a row for each cell of `data`, and `cells` (a mask or rows) picks those to draw.
    `color` is a name, or a named Series with a value for each cell. `basis` only labels the axes.
    """
    import scanpy as sc

    if kwargs.keys() & {"save", "return_fig"}:
        raise TypeError(
            "There is no `save` or `return_fig`. Pass `show=False`, and use the axes' `.figure.savefig`."
        )
    if positions.shape[1] < 2:
        raise ValueError(f"The embedding {basis!r} has one dimension, and a plot needs two.")
    if isinstance(kwargs.get("mask_obs"), str | acc.AdRef):
        kwargs["mask_obs"] = read_column(data, kwargs["mask_obs"], "mask_obs").to_numpy()
    cells, basis = slice(None) if cells is None else cells, basis.removeprefix("X_")
    for name in ("mask_obs", "size"):
        if np.ndim(kwargs.get(name, 0)):
            kwargs[name] = np.asarray(kwargs[name])[cells]
    stand_in = AnnData(shape=(len(positions[cells]), 0), obsm={f"X_{basis}": positions[cells]})
    if color is not None:
        values = color if isinstance(color, pd.Series) else color_values(data, color, **kwargs)
        color = str(values.name)
        stand_in.obs[color] = _drawable(values)[cells]
        if (palette := _stored_palette(data, color)) is not None:
            stand_in.uns[f"{color}_colors"] = list(palette)
    if isinstance(kwargs.get("palette"), Mapping):
        kwargs["palette"] = {guarded(label): value for label, value in kwargs["palette"].items()}
    if (groups := kwargs.get("groups")) is not None:
        kwargs["groups"] = [guarded(label) for label in ([groups] if isinstance(groups, str) else groups)]
    if kwargs.get("edges"):
        key = kwargs.get("neighbors_key") or "neighbors"
        stand_in.uns[key] = record = data.uns[key]
        stand_in.obsp[record["connectivities_key"]] = data.obsp[record["connectivities_key"]][cells][:, cells]
    kwargs = {name: value for name, value in kwargs.items() if name not in LOOKUP_ARGUMENTS}
    sc.pl.legacy.embedding(stand_in, basis, color=color, ax=ax, show=False, **kwargs)
    keep_text(ax)


def _stored_palette(data: Any, color: str) -> Any:
    prefix, _, name = color.partition(":")
    part = getattr(data, "mod", {}).get(prefix)
    return data.uns.get(f"{color}_colors", None if part is None else part.uns.get(f"{name}_colors"))


def _drawable(values: pd.Series) -> Any:
    """Return numbers as they are, and anything else as categories in scanpy's order."""
    if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
        return values.to_numpy(np.float64, na_value=np.nan)
    frame = pd.DataFrame({"values": values.array})
    if pd.api.types.is_bool_dtype(values):
        frame["values"] = pd.Categorical(values.map({False: "False", True: "True"}), ["False", "True"])
    AnnData().strings_to_categoricals(frame)
    return pd.Categorical(frame["values"]).rename_categories(guarded)
