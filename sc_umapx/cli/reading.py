"""Open a file as an AnnData or a MuData that holds in memory only what a job names.

The library reads the other matrices from the file if it turns out to need them. Other columns and tables are
there by name only, so that no result takes their place.
"""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
import zarr
from anndata.experimental import read_dispatched
from anndata.io import read_elem

from .._adata.records import OWN_KEY
from .._adata.slots import Data
from .._runtime import warn
from .drafts import format_of
from .elements import Entries, Group, is_group, texts
from .matrices import on_disk

# Arrays in `uns` with more values, such as images, are no record of a result.
MAX_RECORD_VALUES = 1 << 16
RECORD_PARTS = ("params", "connectivities_key", "distances_key", OWN_KEY)
# A graph needs no record under these keys.
USUAL_GRAPH = ("connectivities", "distances")


class UnusableError(ValueError):
    """A file is whole, but cannot be used as it is."""


@contextmanager
def root_of(path: Path) -> Iterator[Group]:
    """Open a file or a store for reading."""
    if format_of(path) == ".zarr":
        yield zarr.open_group(path, mode="r", use_consolidated=False)
    else:
        with h5py.File(path, "r") as root:
            yield root


def predates_groups(root: Group) -> bool:
    """Tell a file from before anndata 0.7, in which all columns are one array."""
    return not is_group(root["obs"])


@contextmanager
def opened(path: Path, names: Iterable[str], *, with_graph: bool = True) -> Iterator[Data]:
    """Give a file's cells. What `names` or the file's own records mention is in memory."""
    reader, kind = _Reader("\n".join(names)), format_of(path)
    with ExitStack() as stack:
        try:
            with warnings.catch_warnings(action="ignore"):  # about old layouts and repeated names
                root = stack.enter_context(root_of(path))
                if kind != ".zarr" and (own := ".h5mu" if "mod" in root else ".h5ad") != kind and "obs" in root:
                    raise UnusableError(f"it is an {own} file by its content. Give it that ending")
                if predates_groups(root):
                    data = anndata.read_zarr(root) if kind == ".zarr" else anndata.read_h5ad(path)
                else:
                    data = reader.read(root, with_graph=with_graph)
        except (UnusableError, PermissionError) as error:
            raise ValueError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error
        except BlockingIOError as error:
            raise OSError(f"cannot read {path}: another program has it open for writing") from error
        except MemoryError:
            raise
        except Exception as error:  # a foreign or damaged file can fail anywhere in the reader
            raise ValueError(f"{path} is not a whole {kind} file ({error})") from error
        for name in reader.unread:
            warn(f"{name} of {path} cannot be read, so it is not used. It stays as it is.")
        yield data


def recorded_names(data: Data) -> list[str]:
    """Return all text in the records of graphs and maps, which name the slots that they were made from."""
    parts = getattr(data, "mod", {}).values()
    return [*_in_records(data.uns), *(name for part in parts for name in recorded_names(part))]


def _in_records(uns: Mapping[str, Any]) -> list[str]:
    entries = [entry for entry in uns.values() if isinstance(entry, Mapping)]
    return [text for entry in entries for part in RECORD_PARTS for text in _texts_in(entry.get(part))]


def _texts_in(value: Any) -> list[str]:
    if isinstance(value, Mapping | pd.DataFrame):
        return [text for key, item in value.items() for text in (str(key), *_texts_in(item))]
    return texts(value) if isinstance(value, str | bytes | np.ndarray | pd.Series) else []


@dataclass(frozen=True)
class _Reader:
    """Reads what the lines of `mentions` name, as in "rna:X_pca". What could not be read goes into `unread`."""

    mentions: str
    unread: list[str] = field(default_factory=list)

    def read(self, root: Group, *, with_graph: bool = True) -> Data:
        stored = _entries(root, "uns")
        uns = {key: self._if_readable(_record, stored[key]) for key in stored.keys} if stored else {}
        wider = replace(self, mentions="\n".join([self.mentions, *USUAL_GRAPH, *_in_records(uns)]))
        obs = _table(Entries(root["obs"]), wider.is_named, Entries.column)
        aligned = {
            "obsm": wider._matrices(root, "obsm", (len(obs), 0)),
            "obsp": (wider if with_graph else self)._matrices(root, "obsp", (len(obs), len(obs))),
        }
        if "mod" in root:
            return wider._mudata(root, obs, uns, aligned)
        var, layers = self._variables(root), _entries(root, "layers")
        has_raw = "raw" in root and is_group(root["raw"]) and "X" in root["raw"]
        values = {key: on_disk(layers[key]) for key in layers.keys} if layers else {}
        return anndata.AnnData(
            on_disk(root["X"]) if "X" in root else None,
            obs=obs,
            var=var,
            uns=uns,
            varm=wider._matrices(root, "varm", (0 if var is None else len(var), 0)),
            layers={key: matrix for key, matrix in values.items() if matrix is not None},
            raw={"X": on_disk(root["raw/X"]), "var": self._variables(root["raw"])} if has_raw else None,
            **aligned,
        )

    def is_named(self, key: str) -> bool:
        return re.search(rf"(?<!\w){re.escape(key)}(?!\w)", self.mentions) is not None

    def _if_readable(self, read: Callable[[Any], Any], element: Any) -> Any:
        """Return None for an element in an encoding that anndata lacks: few jobs need it."""
        try:
            return read(element)
        except MemoryError:
            raise
        except Exception:
            self.unread.append(element.name.lstrip("/"))
            return None

    def _variables(self, root: Group) -> pd.DataFrame | None:
        def read(entries: Entries, key: str) -> Any:
            return self._if_readable(lambda _: entries.column(key), entries.group[key])

        return _table(entries, lambda _: True, read) if (entries := _entries(root, "var")) else None

    def _matrices(self, root: Group, attribute: str, blank: tuple[int, int]) -> dict[str, Any]:
        matrices: dict[str, Any] = {}
        if (entries := _entries(root, attribute)) is None:
            return matrices
        for key in entries.keys:
            if self.is_named(key) or "pca" in key.lower():  # a PCA is the default, under several names
                matrices[key] = read_elem(entries[key])
            elif (matrix := on_disk(entries[key])) is not None:
                matrices[key] = matrix
            else:
                matrices[key] = np.broadcast_to(np.float32(np.nan), blank)
        return matrices

    def _mudata(self, root: Group, obs: pd.DataFrame, uns: dict[str, Any], aligned: dict[str, Any]) -> Data:
        try:
            from mudata import MuData
        except ModuleNotFoundError:
            raise UnusableError("it needs mudata. Run `pip install 'sc-umapx[mudata]'`") from None

        order = texts(root["mod"].attrs.get("mod-order", ()))
        names = order if set(order) == set(root["mod"]) else list(root["mod"])
        mdata = MuData(
            {name: self.read(root["mod"][name]) for name in names},
            axis=int(np.ravel(root.attrs.get("axis", 0))[0]),
            obs=obs[[]],
            obsmap=read_elem(root["obsmap"]) if "obsmap" in root else None,
            uns=uns,
        )
        # mudata lists the cells anew, and results in another order than the file's would go to the wrong cells.
        if list(mdata.obs_names) != list(obs.index):
            raise UnusableError(
                "it lists other cells than its modalities do. Read it with mudata and save it again"
            )
        # These come afterwards, since the constructor would read and copy them all.
        mdata.obs = obs
        for attribute, matrices in aligned.items():
            getattr(mdata, attribute).update({key: v for key, v in matrices.items() if key not in mdata.mod})
        return mdata


def _entries(root: Group, attribute: str) -> Entries | None:
    return Entries(root[attribute]) if attribute in root and is_group(root[attribute]) else None


def _table(
    entries: Entries, is_wanted: Callable[[str], bool], read: Callable[[Entries, str], Any]
) -> pd.DataFrame:
    if entries.index is None:
        index = pd.RangeIndex(int(entries.group.attrs["df:shape"][0])).astype(str)
    else:
        index = pd.Index(entries.column(entries.index)).astype(str)
    blank = pd.Categorical.from_codes(np.full(len(index), -1, np.int8), [])
    columns = {name: read(entries, key) if is_wanted(name) else blank for name, key in entries.keys.items()}
    return pd.DataFrame({name: v for name, v in columns.items() if v is not None}, index, copy=False)


def _record(element: Any) -> Any:
    def read_if_small(read: Callable[[Any], Any], elem_name: str, elem: Any, *, iospec: Any) -> Any:
        return read(elem) if is_group(elem) or (elem.size or 0) <= MAX_RECORD_VALUES else elem

    return read_dispatched(element, read_if_small)
