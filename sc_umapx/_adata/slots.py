"""Find what a user names, by an accessor, an accessor's string or a plain key. For AnnData and MuData alike."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData, acc

from .modalities import is_mudata, on_all_cells, part_of, split_name

if TYPE_CHECKING:
    from mudata import MuData

type Data = AnnData | MuData
type Name = str | acc.RefAcc | acc.AdRef | acc.AdAcc

LISTS = (list, tuple, np.ndarray, pd.Index)
PCA_KEYS = ("X_pca", "pca")
MAX_LISTED = 20


class Key(str):
    """The key of a graph or a result, which is never taken for a view or an accessor."""


class Defaults(NamedTuple):
    """What scanpy's settings decide. It takes `X` itself up to `n_pcs` variables, and else so many components."""

    n_pcs: int = 50
    pca: str = "X_pca"
    umap: str = "X_umap"


def scanpy_defaults() -> Defaults:
    """Return scanpy's settings. Importing it takes seconds, so that is left where nothing can have set them."""
    if "scanpy" not in sys.modules and not any(name.upper().startswith("SCANPY_") for name in os.environ):
        return Defaults()
    from scanpy import settings

    preset = settings.preset
    return Defaults(settings.N_PCS, preset.pca.key_added or "X_pca", preset.umap.key_added or "X_umap")


@dataclass(frozen=True)
class Slot:
    """A place with a row for each cell. Without an `attribute`, it is a modality's default representation."""

    attribute: str
    key: str = ""
    modality: str | None = None

    @classmethod
    def of(cls, data: Data, name: Name, parameter: str = "use") -> Slot:
        """Return where a name points. An existing key wins over an accessor; a missing one is in `obsm`."""
        if not isinstance(name, str):
            return cls._of_accessor(data, name, parameter)
        modality, key = split_name(data, name)
        if key is None or name.removeprefix("mod.") in getattr(data, "mod", ()):
            return cls("", "", modality or name.removeprefix("mod."))
        for slot in (cls("obsm", key, modality), cls("obs", key, modality), cls("obs", name)):
            if slot.exists(data) and (key != "X" or slot.attribute == "obsm"):
                return slot
        if (slot := cls("obsp", key, modality)).exists(data):
            return slot
        if (accessor := as_accessor(part_of(data, modality), key)) is not None:
            slot = cls._of_accessor(data, accessor, parameter)
            return replace(slot, modality=slot.modality or modality)
        return cls("obsm", key, modality)

    @classmethod
    def _of_accessor(cls, data: Data, accessor: Any, parameter: str) -> Slot:
        scope = getattr(getattr(accessor, "acc", accessor), "scope", None)
        if (modality := getattr(scope, "mod", None)) not in (None, *getattr(data, "mod", ())):
            raise KeyError(f"`mod[{modality!r}]`, which `{parameter}` names, is missing.")
        match accessor:
            case acc.LayerAcc(k=key):
                return cls("X" if key is None else "layers", key or "", modality)
            case acc.MultiAcc(dim="obs", k=key):
                return cls("obsm", key, modality)
            case acc.GraphAcc(dim="obs", k=key):
                return cls("obsp", key, modality)
            case acc.AdRef(acc=acc.MetaAcc(dim="obs"), idx=str(key)):
                return cls("obs", key, modality)
            case acc.AdAcc() if modality is not None:
                return cls("", "", modality)
        raise TypeError(
            f"`{parameter}` must be a key or an accessor of a slot with a row a cell, not {accessor!r}."
        )

    @property
    def name(self) -> str:
        """The short name, such as "X_pca" or "rna:X_pca"."""
        key = {"X": "X", "layers": f"layers.{self.key}"}.get(self.attribute, self.key)
        return ":".join(filter(None, (self.modality, key)))

    @property
    def is_pca(self) -> bool:
        """Whether it has a name that scanpy or Bioconductor give a PCA."""
        return self.attribute == "obsm" and self.key.lower().removeprefix("x_") == "pca"

    def __str__(self) -> str:
        own = "X" if self.attribute == "X" else f"{self.attribute}[{self.key!r}]"
        return own if self.modality is None else f"mod[{self.modality!r}].{own}"

    def exists(self, data: Data) -> bool:
        """Tell whether it is there, without reading or subsetting it."""
        if self.modality not in (None, *getattr(data, "mod", ())):
            return False
        part = part_of(data, self.modality)
        if self.attribute != "X":
            return self.key in (getattr(part, self.attribute) if self.attribute != "layers" else part.layers or ())
        if is_mudata(part) or not part.n_vars:
            return False
        return "X" in part.file if part.isbacked else part.is_view or part.X is not None

    def get(self, data: Data, parameter: str = "use") -> Any:
        """Return what is there, in the order of its modality's cells."""
        part = part_of(data, self.modality)
        if not self.exists(data):
            others = getattr(part, "obsm" if self.attribute == "X" else self.attribute) or ()
            known = choices(self.key, dict.fromkeys([*getattr(part, "mod", ()), *filter(None, others)]))
            raise KeyError(f"`{self}` is missing. Compute it, or set `{parameter}` to one of {known}.")
        return part.X if self.attribute == "X" else getattr(part, self.attribute)[self.key]


def as_accessor(data: Data, name: Any) -> Any:
    """Return the accessor that a string spells, or None if it spells none. Anything else is returned as it is."""
    if not isinstance(name, str):
        return name
    if is_mudata(data):
        from mudata.acc import A
    else:
        from anndata.acc import A
    with suppress(AssertionError):  # mudata's answer to "mod.rna"
        return None if isinstance(name, Key) else A.resolve(name, strict=False)
    return None


def default_slot(data: Data, n_pcs: int | None = None, modality: str | None = None) -> Slot:
    """Return the representation that scanpy would take. It may be a PCA that is not there yet."""
    part, defaults = part_of(data, modality), scanpy_defaults()
    if n_pcs == 0 or (part.n_vars <= defaults.n_pcs and Slot("X").exists(part)):
        return Slot("X", "", modality)
    return Slot("obsm", pca_key(part) or defaults.pca, modality)


def pca_key(adata: Data) -> str | None:
    """Return the `obsm` key of the PCA, if there is one."""
    return next((key for key in (*PCA_KEYS, *adata.obsm) if key in adata.obsm and Slot("obsm", key).is_pca), None)


def layer_slot(adata: AnnData, layer: Name) -> Slot:
    """Return `X` or the layer that `layer` names."""
    is_key = isinstance(layer, str) and (layer in (adata.layers or ()) or as_accessor(adata, layer) is None)
    if (slot := Slot("layers", str(layer)) if is_key else Slot.of(adata, layer, "layer")).attribute not in {
        "X",
        "layers",
    }:
        raise TypeError(f"`layer` must name a layer, not {layer!r}.")
    return slot


def result_key(data: Data, out: Name, attribute: str) -> str:
    """Return the key in `obsm` or `obsp` that `out` names."""
    accessor = as_accessor(data, out)
    slot = Slot(attribute, str(out)) if accessor is None else Slot.of(data, accessor, "out")
    if slot.attribute != attribute or slot.modality or not slot.key or "/" in slot.key:
        raise ValueError(f"`out` must name a key of `{attribute}` that has no slash, not {out!r}.")
    return slot.key


def listed(parameter: str, value: Any) -> list[Name]:
    """Return one name or several as a list."""
    names = list(value) if isinstance(value, LISTS) else [value]
    if not names or not all(
        isinstance(name, str | acc.RefAcc | acc.AdRef | acc.AdAcc) and name != "" for name in names
    ):
        raise TypeError(f"`{parameter}` must be a name or a list of names, not {value!r}.")
    return [str(name) if isinstance(name, np.str_) else name for name in names]


def choices(name: Any, known: Any) -> list[str]:
    """Return the names to offer in place of a wrong one: all of a few, or the most alike of many."""
    names = [str(other) for other in known]
    return names if len(names) <= MAX_LISTED else get_close_matches(str(name), names, MAX_LISTED // 2, 0)


def read_column(data: Data, name: Name, parameter: str) -> pd.Series:
    """Return a column of `obs` under its short name. In a MuData, "rna:name" may also be that modality's."""
    is_own = isinstance(name, str) and name in data.obs
    slot = Slot("obs", name) if is_own else Slot.of(data, name, parameter)
    if slot.attribute != "obs" or not slot.exists(data):
        known = [*data.obs, *(f"{key}:{c}" for key, part in getattr(data, "mod", {}).items() for c in part.obs)]
        raise KeyError(
            f"`obs[{slot.name!r}]` is missing. Set `{parameter}` to one of {choices(name, dict.fromkeys(known))}."
        )
    if not isinstance(column := slot.get(data), pd.Series):  # from `read_lazy`
        column = part_of(data, slot.modality).obs[[slot.key]].to_memory()[slot.key]
    return column if slot.modality is None else on_all_cells(data, slot.modality, column).rename(slot.name)


def read_group_column(data: Data, name: Name, parameter: str) -> pd.Series:
    """Return a column of `obs` that names groups of cells."""
    column = read_column(data, name, parameter)
    if pd.api.types.is_float_dtype(column) and (column.dropna() % 1 != 0).any():
        raise TypeError(
            f"`obs[{column.name!r}]` holds measurements, not groups. Set `{parameter}` to a categorical column."
        )
    return column
