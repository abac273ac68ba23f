"""The start of a layout, as `init_pos` names it."""

from typing import Any

import numpy as np
from anndata import acc

from .._options import STARTS, as_start
from ..core.arrays import Array
from ..core.backend.workers import Workers
from ..core.layout.options import LayoutOptions
from ..core.layout.start import NamedStart
from .records import ViewRecord
from .slots import Data, Slot
from .views import read_view

# Cells start within a square of this share of the PAGA layout's width around their group.
PAGA_SCATTER = 0.15


def read_start(
    data: Data, init_pos: Any, options: LayoutOptions, seed: int, workers: Workers
) -> NamedStart | Array:
    """Return the name of a start that the layout makes itself, or a position for each cell."""
    if not isinstance(init_pos, str | acc.RefAcc | None):
        return as_start(init_pos, "init_pos", data.n_obs, options, workers)
    if init_pos in STARTS and (init_pos not in data.obsm or STARTS[init_pos] == init_pos):
        return STARTS[init_pos]
    if init_pos == "paga" and "paga" not in data.obsm:
        return _paga_start(data, options, seed)
    if not (slot := Slot.of(data, init_pos, "init_pos")).attribute or not slot.exists(data):
        choices = [*filter(None, STARTS), "paga", *data.obsm]
        raise KeyError(f"`{slot}` is missing. Set `init_pos` to one of {choices}.")
    values = read_view(data, ViewRecord.at(data, slot), workers).values if slot.modality else slot.get(data)
    return as_start(values, str(slot), data.n_obs, options, workers)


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
