"""The start of a layout, as `init_pos` and `pin` name it."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import acc

from .._options import STARTS, as_start
from ..core.arrays import Array, has_values
from ..core.backend.workers import Workers
from ..core.layout.embed import Start
from ..core.layout.given import GivenStart
from ..core.layout.options import LayoutOptions
from .records import ViewRecord
from .slots import Data, Slot, read_column, scanpy_defaults
from .views import read_view

# Cells start within a square of this share of the PAGA layout's width around their group.
PAGA_SCATTER = 0.15


def read_start(data: Data, init_pos: Any, options: LayoutOptions, seed: int, workers: Workers) -> Start:
    """Return the name of a start that the layout makes itself, or a position for each cell."""
    if not isinstance(init_pos, str | acc.RefAcc | None):
        return as_start(init_pos, "init_pos", data.n_obs, options, workers)
    if init_pos in STARTS and (init_pos not in data.obsm or STARTS[init_pos] == init_pos):
        return STARTS[init_pos]
    if init_pos == "paga" and "paga" not in data.obsm:
        return GivenStart.free(_paga_start(data, options, seed))
    if not (slot := Slot.of(data, init_pos, "init_pos")).attribute or not slot.exists(data):
        choices = [*filter(None, STARTS), "paga", *data.obsm]
        raise KeyError(f"`{slot}` is missing. Set `init_pos` to one of {choices}.")
    values = read_view(data, ViewRecord.at(data, slot), workers).values if slot.modality else slot.get(data)
    return as_start(values, str(slot), data.n_obs, options, workers)


def read_pinned_start(
    data: Data, init_pos: Any, pin: Any, key: str, options: LayoutOptions, seed: int, workers: Workers
) -> GivenStart:
    """Return a start in which the cells that `pin` marks stay put. By default it is the stored map."""
    if options.output_metric != "euclidean" or options.rewards_density:
        raise ValueError("`pin` needs a flat map without `densmap`. Place new cells on others with `tl.ingest`.")
    if isinstance(init_pos, str | None) and init_pos in {"auto", None}:
        init_pos = next((name for name in (key, scanpy_defaults().umap) if name in data.obsm), init_pos)
    start = read_start(data, init_pos, options, seed, workers)
    if isinstance(start, str):
        raise ValueError("`pin` needs the cells' positions. Set `init_pos` to the map, with NaN for new cells.")
    is_pinned = _read_mask(data, pin)
    if len(lost := np.flatnonzero(is_pinned & ~has_values(start.positions))):
        raise ValueError(
            f"`pin` marks {len(lost)} cells whose start is NaN, first {data.obs_names[lost[0]]!r}. Unpin them."
        )
    return GivenStart(start.positions, is_pinned)


def _read_mask(data: Data, pin: Any) -> Array:
    """Return `pin` as a mask. Joining samples leaves a column missing in the new ones, which are not pinned."""
    if isinstance(pin, str | acc.AdRef):
        pin = read_column(data, pin, "pin")
    if np.shape(pin) != (data.n_obs,):
        raise ValueError(f"`pin` has shape {np.shape(pin)}, but needs True or False for {data.n_obs} cells.")
    if isinstance(pin, pd.Series) and not (
        isinstance(pin.index, pd.RangeIndex) or pin.index.equals(data.obs_names)
    ):
        raise ValueError("`pin` is a Series of other cells, or in another order. Pass `pin[adata.obs_names]`.")
    if isinstance(pin, np.ndarray) and pin.dtype == bool:
        return pin
    values = pd.Series(pin).astype(object)
    if pd.api.types.infer_dtype(values, skipna=True) != "boolean":
        raise TypeError("`pin` must hold True and False, as `adata.obs['sample'] == 'old'` does.")
    return values.eq(True).to_numpy(bool)


def _paga_start(data: Data, options: LayoutOptions, seed: int) -> Array:
    paga, n_columns = data.uns.get("paga", {}), options.n_columns
    if "pos" not in paga:
        raise KeyError("`uns['paga']['pos']` is missing. Run `sc.tl.paga` and then `sc.pl.paga` first.")
    if (output_metric := options.output_metric) != "euclidean":
        raise ValueError(f"`init_pos='paga'` is a flat layout. Use 'multilevel' with {output_metric=}.")
    groups, places = data.obs.get(paga["groups"]), np.asarray(paga["pos"], np.float64)[:, :n_columns]
    if (
        not hasattr(groups, "cat")
        or len(groups.cat.categories) != len(places)
        or groups.isna().any()
        or not np.isfinite(places).all()
    ):
        raise ValueError(
            f"`uns['paga']['pos']` does not match `obs[{paga['groups']!r}]`. Run and plot PAGA again."
        )
    scatter = np.random.default_rng(seed).random((data.n_obs, n_columns)) - 0.5
    positions = PAGA_SCATTER * (np.ptp(places) or 1) * scatter
    positions[:, : places.shape[1]] += places[groups.cat.codes]
    return positions
