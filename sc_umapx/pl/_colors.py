"""From values to colours, and the order in which cells are drawn."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData, acc

from .._adata.slots import LISTS, choices, read_column
from ..core.arrays import Array
from ._style import Style

# A group with a smaller share of the cells is moved towards the top, the more so the smaller it is.
RARE_SHARE = 0.01
# Colours that are paler (in luma) or greyer (in the range of R, G and B) would be lost on white or grey cells.
MAX_LUMA, MIN_CHROMA, LUMA = 0.76, 0.2, (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Groups:
    """Cells coloured by category. A cell without one has the code -1, and the last colour."""

    codes: Array
    names: list[str]
    colors: Array

    @classmethod
    def of(cls, data: Any, values: pd.Series, style: Style) -> Self:
        """Colour the categories by `palette`, or as stored in `uns`, or by our own palette."""
        from matplotlib.colors import to_rgba_array

        column = as_categories(values)
        names, codes = [str(name) for name in column.categories], column.codes.astype(np.int32)
        if style.groups is not None:
            chosen = [str(name) for name in (style.groups if isinstance(style.groups, LISTS) else [style.groups])]
            if unknown := [name for name in chosen if name not in names]:
                raise KeyError(f"`groups` names {unknown}. Set it to some of {choices(unknown[0], names)}.")
            codes[~np.isin(codes, [names.index(name) for name in chosen])] = -1
        codes[~unmasked(data, style)] = -1
        palette = _palette(style.palette, _stored_palette(data, str(values.name)), names)
        return cls(codes, names, to_rgba_array([*palette, style.na_color]))

    def depths(self, cells: Array, sort_order: bool | None) -> Array:
        """Return how deep each cell lies: at random, with rare groups higher and cells without one lowest."""
        codes = self.codes[cells]
        shares = np.bincount(codes + 1) / len(codes)
        return _shuffled(len(codes)) * np.minimum(shares / RARE_SHARE, 1)[codes + 1] + (codes < 0)

    def painted(self, cells: Array) -> dict[str, Any]:
        """Return the properties that colour the dots of `cells`."""
        return {"facecolors": self.colors[self.codes[cells]]}


@dataclass(frozen=True)
class Levels:
    """Cells coloured by a number. A cell without one has NaN."""

    values: Array
    norm: Any
    cmap: Any

    @classmethod
    def of(cls, data: Any, values: pd.Series, style: Style) -> Self:
        """Span the colour map over the values, or between `vmin` and `vmax`."""
        from matplotlib import colormaps
        from matplotlib.colors import Normalize, TwoSlopeNorm

        numbers = values.to_numpy(np.float64, na_value=np.nan)
        numbers = np.where(np.isfinite(numbers) & unmasked(data, style), numbers, np.nan)
        known = numbers[~np.isnan(numbers)]
        known = known if len(known) else np.array([0.0, 1.0])
        low, high, centre = (_limit(name, getattr(style, name), known) for name in ("vmin", "vmax", "vcenter"))
        if low == high and isinstance(style.vmax, str):  # percentiles of a gene that few cells express
            low = high = None
        if style.norm is not None:
            norm = copy(style.norm)
        else:
            norm = Normalize(low, high) if centre is None else TwoSlopeNorm(centre, low, high)
        norm.autoscale_None(known)
        return cls(numbers, norm, colormaps.get_cmap(style.cmap).with_extremes(bad=style.na_color))

    def depths(self, cells: Array, sort_order: bool | None) -> Array:
        """Return how deep each cell lies: at random or by its value, with cells without one lowest."""
        values = self.values[cells]
        return np.where(np.isnan(values), np.inf, -values if sort_order else _shuffled(len(values)))

    def painted(self, cells: Array) -> dict[str, Any]:
        """Return the properties that colour the dots of `cells`."""
        return {"array": self.values[cells], "norm": self.norm, "cmap": self.cmap}


def coloring(data: Any, values: pd.Series, style: Style) -> Groups | Levels:
    """Return the colours of all cells, so that panels of some of them agree."""
    return (Levels if is_numeric(values) else Groups).of(data, values, style)


def is_numeric(values: pd.Series) -> bool:
    """Tell measurements from categories."""
    return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)


def as_categories(values: pd.Series) -> pd.Categorical:
    """Return the values as categories in scanpy's order, which the palettes in `uns` follow."""
    if pd.api.types.is_bool_dtype(values) and values.dtype != "category":
        return pd.Categorical(values, [False, True])
    frame = pd.DataFrame({"values": values.array})
    AnnData().strings_to_categoricals(frame)
    return pd.Categorical(frame["values"])


def unmasked(data: Any, style: Style) -> Array:
    """Return which cells `mask_obs` leaves their colour."""
    if (mask := style.mask_obs) is None:
        return np.ones(data.n_obs, bool)
    mask = np.asarray(read_column(data, mask, "mask_obs") if isinstance(mask, str | acc.AdRef) else mask)
    if mask.shape != (data.n_obs,) or mask.dtype != bool:
        raise ValueError(f"`mask_obs` must be True or False for each of the {data.n_obs} cells.")
    return mask


@cache
def distinct_colors() -> Array:
    """Return Glasbey's colours, each far from all before it, starting with matplotlib's usual ones."""
    from colorcet import glasbey_category10

    colors = np.array(glasbey_category10)
    return colors[(colors @ LUMA <= MAX_LUMA) & (np.ptp(colors, axis=1) >= MIN_CHROMA)]


def _palette(palette: Any, stored: Any, names: list[str]) -> list[Any]:
    from matplotlib import colormaps

    if isinstance(palette, Mapping):
        by_name = {str(name): color for name, color in palette.items()}
        if missing := [name for name in names if name not in by_name]:
            raise KeyError(f"`palette` has no colour for {missing}. Add them.")
        return [by_name[name] for name in names]
    if isinstance(palette, str):
        return list(colormaps[palette](np.linspace(0, 1, len(names))))
    if palette is None:
        palette = np.asarray(stored).tolist() if len(stored) >= len(names) else distinct_colors()
    colors = [color["color"] if isinstance(color, dict) else color for color in palette]  # a cycler gives dicts
    return [colors[number % len(colors)] for number in range(len(names))]


def _stored_palette(data: Any, color: str) -> Any:
    prefix, _, name = color.partition(":")
    part = getattr(data, "mod", {}).get(prefix)
    return data.uns.get(f"{color}_colors", () if part is None else part.uns.get(f"{name}_colors", ()))


def _limit(name: str, limit: Any, values: Array) -> float | None:
    if limit is None or callable(limit):
        return limit and float(limit(values))
    try:
        is_percentile = isinstance(limit, str) and limit.startswith("p")
        return float(np.percentile(values, float(limit[1:])) if is_percentile else limit)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must be a number or a percentile such as 'p99', not {limit!r}.") from error


def _shuffled(n_cells: int) -> Array:
    return np.random.default_rng(0).random(n_cells, np.float32)
