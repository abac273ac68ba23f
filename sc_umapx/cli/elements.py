"""The named entries of a stored table or mapping, one at a time, in each of anndata's layouts.

anndata reads and writes a table only as a whole, and only writes the newer layouts.
"""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import zarr
from anndata.io import read_elem, write_elem

type Group = h5py.Group | zarr.Group

# The layouts that number their children: the attribute or else the array that names them, and their prefix.
NUMBERED = {
    ("dataframe", "0.3.0"): ("df:columns", "columns", "column"),
    ("dict", "0.2.0"): ("dict:keys", "keys", "item"),
}
# The tables of anndata 0.7 and SeuratDisk. Each column is one array, and categories lie apart.
OLD_TABLE, OLD_CATEGORIES = ("dataframe", "0.1.0"), "__categories"


def is_group(element: Any) -> bool:
    """Tell a group from an array."""
    return isinstance(element, h5py.Group | zarr.Group)


def texts(values: Any) -> list[str]:
    """Return one name or several as strings. R's writers store some as bytes, and one as a list or not."""
    return [v.decode() if isinstance(v, bytes) else str(v) for v in np.asarray(values, object).ravel()]


def encoding(element: Any) -> tuple[str, str]:
    """Return an element's type and version, which are empty in older files."""
    kind, version = ("".join(texts(element.attrs.get(f"encoding-{name}", ""))) for name in ("type", "version"))
    return kind, version


class Entries:
    """A table's columns or a mapping's items. `keys` has the child that holds each, and `index` a table's own."""

    def __init__(self, group: Group) -> None:
        self.group, self.layout = group, encoding(group)
        self._list()

    def _list(self) -> None:
        group, attrs = self.group, self.group.attrs
        self.index: str | None = None
        if self.layout in NUMBERED:
            self._names = texts(attrs[NUMBERED[self.layout][0]] if self._lists_in_attribute else self._listed())
            self.index = None if attrs.get("df:index") is None else self._numbered(int(attrs["df:index"]))
            children = [(name, self._numbered(number)) for number, name in enumerate(self._names)]
            self.keys = {name: key for name, key in children if key != self.index}
        elif "column-order" in attrs:
            self.index = texts(attrs["_index"])[0]
            # R stores an empty list as an attribute without a value.
            order = () if isinstance(order := attrs["column-order"], h5py.Empty) else order
            self.keys = {name: name for name in texts(order)}
        else:
            index = texts(attrs.get("_index", "_index"))[0]
            self.index = index if index in group else None
            self.keys = {name: name for name in group if name not in (self.index, OLD_CATEGORIES)}

    @property
    def _lists_in_attribute(self) -> bool:
        return NUMBERED[self.layout][0] in self.group.attrs

    def _listed(self) -> Any:
        return read_elem(self.group[NUMBERED[self.layout][1]])

    def _numbered(self, number: int) -> str:
        return f"{NUMBERED[self.layout][2]}_{number}"

    def __getitem__(self, name: str) -> Any:
        return self.group[self.keys[name]]

    def column(self, key: str) -> Any:
        """Read a table's child."""
        values = _decoded(read_elem(element := self.group[key]))
        if is_group(element) or "categories" not in element.attrs:
            return values
        categories = self.group[element.attrs["categories"]]
        is_ordered = bool(categories.attrs.get("ordered", False))
        return pd.Categorical.from_codes(values, pd.Index(_decoded(read_elem(categories))), is_ordered)

    def erase(self, name: str) -> None:
        """Free the space of an entry, which is then to be written or removed."""
        old = [f"{OLD_CATEGORIES}/{name}"] if self.layout == OLD_TABLE else []
        for key in [self.keys[name], *old] if name in self.keys else ():
            if key in self.group:
                del self.group[key]

    def write(self, name: str, value: Any, options: dict[str, Any]) -> Any:
        """Store an entry in the place of an erased one, or else after the others. Return its element."""
        if name == self.index:
            raise ValueError(f"the new column {name!r} would replace the cells' names, which are stored under it")
        key = self.keys.get(name, self._numbered(len(self._names)) if self.layout in NUMBERED else name)
        if self.layout not in NUMBERED:  # first, since anndata extends only a list that is stored as it stores one
            self._name(list(self.keys | {name: key}))
        elif name not in self.keys:
            self._name([*self._names, name])
        if self.layout == OLD_TABLE and not isinstance(value, np.ndarray):
            self._write_old_categorical(key, pd.Categorical(value), options)
        else:
            write_elem(self.group, key, value, dataset_kwargs=options)
        return self.group[key]

    def remove(self, name: str) -> None:
        """Take an erased entry off the list."""
        if name not in self.keys:
            return
        if self.layout not in NUMBERED:
            self._name([other for other in self.keys if other != name])
            return
        gap = int(self.keys[name].rpartition("_")[2])
        for number in range(gap + 1, len(self._names)):
            if self._numbered(number) in self.group:  # unless it is erased too
                self._rename(self._numbered(number), self._numbered(number - 1))
        if self.index and (position := int(self.group.attrs["df:index"])) > gap:
            self.group.attrs["df:index"] = position - 1
        self._name(self._names[:gap] + self._names[gap + 1 :])

    def _name(self, names: list[str]) -> None:
        attrs = self.group.attrs
        if self.layout not in NUMBERED:
            if "column-order" in attrs:
                attrs["column-order"] = names
            self.keys = {name: name for name in names}
            return
        if self._lists_in_attribute:
            attrs[NUMBERED[self.layout][0]] = names
        else:
            write_elem(self.group, NUMBERED[self.layout][1], np.array(names, object))
        if "df:shape" in attrs:
            attrs["df:shape"] = [int(attrs["df:shape"][0]), len(names)]
        self._list()

    def _rename(self, old: str, new: str) -> None:
        if isinstance(self.group, h5py.Group):
            self.group.move(old, new)
        else:  # zarr has not implemented `move`
            folder = Path(self.group.store.root, self.group.path)
            (folder / old).rename(folder / new)

    def _write_old_categorical(self, key: str, values: pd.Categorical, options: dict[str, Any]) -> None:
        write_elem(self.group, key, values.codes, dataset_kwargs=options)
        write_elem(folder := self.group.require_group(OLD_CATEGORIES), key, values.categories.to_numpy())
        folder[key].attrs["ordered"] = bool(values.ordered)
        pointer = folder[key].ref if isinstance(folder, h5py.Group) else f"{OLD_CATEGORIES}/{key}"
        self.group[key].attrs["categories"] = pointer


def _decoded(values: Any) -> Any:
    """Return text as an array of strings. anndata leaves ASCII as bytes, and unpacks an array of one."""
    if isinstance(values, str) or (
        isinstance(values, np.ndarray) and values.size and isinstance(values.flat[0], bytes)
    ):
        return np.array(texts(values), object)
    return values
