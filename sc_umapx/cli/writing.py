"""Copy the input byte for byte, and write into the copy what the library has changed."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import anndata
import h5py
import pandas as pd
import zarr
from anndata.io import write_elem

from .._adata.slots import Data
from .._runtime import warn, working
from .drafts import format_of, writing_to
from .elements import OLD_TABLE, Entries, Group, encoding, is_group
from .reading import predates_groups, root_of
from .signals import Signals

MAPPINGS = ("obsm", "obsp", "varm", "uns")
COPY_BYTES = 1 << 22
# Every reader of HDF5 has these filters. Higher levels take much longer, and gain little on numbers.
COMPRESSED = {"compression": "gzip", "compression_opts": 1, "shuffle": True}


class Change(NamedTuple):
    """A new value for an entry of a group such as "mod/rna/obsm". None removes the entry."""

    group: str
    key: str
    value: Any


@dataclass(frozen=True)
class Snapshot:
    """What each slot held before the work. The library replaces values, and never edits one in place."""

    obs: pd.DataFrame
    mappings: dict[str, dict[str, Any]]
    modalities: dict[str, Snapshot]

    @classmethod
    def of(cls, data: Data) -> Self:
        """Take one, without copying any values."""
        modalities = {name: Snapshot.of(part) for name, part in getattr(data, "mod", {}).items()}
        return cls(data.obs.copy(deep=False), {name: dict(getattr(data, name)) for name in MAPPINGS}, modalities)

    def changes(self, data: Data, prefix: str = "") -> list[Change]:
        """Return what was written or removed since, group by group."""
        found = [Change(f"{prefix}obs", key, None) for key in self.obs if key not in data.obs]
        found += [
            Change(f"{prefix}obs", key, _storable(column))
            for key, column in data.obs.items()
            if key not in self.obs or not _is_same(column, self.obs[key])
        ]
        for name, before in self.mappings.items():
            now = dict(getattr(data, name))
            found += [Change(prefix + name, key, None) for key in before if key not in now]
            found += [Change(prefix + name, key, v) for key, v in now.items() if v is not before.get(key)]
        for name, part in self.modalities.items():
            found += part.changes(data.mod[name], f"{prefix}mod/{name}/")
        return found


def _is_same(one: pd.Series, other: pd.Series) -> bool:
    if not (one.dtype == other.dtype and one.array.equals(other.array)):
        return False
    return one.dtype != "category" or bool(one.cat.categories.equals(other.cat.categories))  # in their order


def _storable(column: pd.Series) -> Any:
    """Return a column's values. Text gets one of the two encodings that all readers know."""
    if isinstance(column.dtype, pd.StringDtype):
        return pd.Categorical(column) if column.hasnans else column.to_numpy(object)
    return column.to_numpy() if isinstance(column.array, pd.arrays.NumpyExtensionArray) else column.array


def copy_input(source: Path, data: Data, draft: Path, signals: Signals) -> None:
    """Make `draft` a copy of `source` that can take new slots. `data` is what was read of it."""
    with root_of(source) as root:
        is_too_old = predates_groups(root)
        if isinstance(root, h5py.File):
            _check_self_contained(root)
        options = _options_like(root)
    if is_too_old:
        warn(f"{source} is from before anndata 0.7 and cannot take new slots, so the output has today's layout.")
        with _editing(draft, "w", signals) as root:
            write_elem(root, "/", data, dataset_kwargs={"compression": "gzip"} if options else {})
            if data.raw is None and "raw" in root:
                del root["raw"]  # a null element, which older readers do not know
        return
    files = [(source, draft)]
    if source.is_dir():
        # Links are followed: through a copied link, we would write into the input.
        tree = source.walk(on_error=_raise, follow_symlinks=True)
        files = [
            (folder / name, draft / folder.relative_to(source) / name) for folder, _, ns in tree for name in ns
        ]
    n_bytes, n_copied = sum(path.stat().st_size for path, _ in files), 0
    with working(1) as workers:
        for path, copy in files:
            with path.open("rb") as original, writing_to(draft):
                copy.parent.mkdir(parents=True, exist_ok=True)
                with copy.open("wb") as file:
                    while block := original.read(COPY_BYTES):
                        n_copied += file.write(block)
                        workers.report("copying", n_copied / n_bytes)


def _raise(error: OSError) -> None:
    raise error


def _check_self_contained(root: h5py.File) -> None:
    """Refuse links to other files, which a copy elsewhere would lose and which we might write through."""
    name = root.visititems_links(lambda name, link: name if isinstance(link, h5py.ExternalLink) else None)
    if name is not None:
        raise ValueError(f"{root.filename} keeps {name} in another file, so it cannot be copied; write a .csv")


def _options_like(root: Group) -> dict[str, Any]:
    """Compress in an HDF5 file that has anything compressed. In zarr, that is the default."""
    if isinstance(root, h5py.Group) and root.visititems(lambda _, element: getattr(element, "compression", None)):
        return COMPRESSED
    return {}


def add_changes(changes: list[Change], draft: Path, signals: Signals) -> None:
    """Carry out changes in a copy, and leave every other element as it is."""
    with _editing(draft, "r+", signals) as root, working(1) as workers:
        options, is_old, n_done = _options_like(root), encoding(root["obs"]) == OLD_TABLE, 0
        for path, own in groupby(changes, lambda change: change.group):
            parent, _, attribute = path.rpartition("/")
            if path not in root or not is_group(root[path]):
                write_elem(root[parent] if parent else root, attribute, {})
                if is_old:
                    _label_as_old(root[path])
            entries, listed = Entries(root[path]), list(own)
            for change in listed:  # all first, since HDF5 reuses space only until the file is closed
                entries.erase(change.key)
            for _, key, value in listed:
                workers.report("writing", n_done / len(changes))
                signals.check()
                if value is None:
                    entries.remove(key)
                else:
                    element = entries.write(key, value, {} if attribute == "uns" else options)
                    if is_old:
                        _label_as_old(element)
                n_done += 1


def _label_as_old(element: Any) -> None:
    """Keep a file from anndata 0.7 readable there, which refuses a mapping that states its encoding."""
    if encoding(element)[0] == "dict":
        for name in ("encoding-type", "encoding-version"):
            del element.attrs[name]
        for key in element:
            _label_as_old(element[key])


@contextmanager
def _editing(draft: Path, mode: str, signals: Signals) -> Iterator[Group]:
    """Open a draft for writing. An interruption waits: it could crash HDF5, and zarr's threads would write on."""
    with (
        signals.held(),
        writing_to(draft),
        warnings.catch_warnings(action="ignore"),  # about the future of formats
        anndata.settings.override(allow_write_nullable_strings=False, disallow_forward_slash_in_h5ad=False),
    ):
        if format_of(draft) == ".zarr":
            is_consolidated = mode == "w" or zarr.open_group(draft, mode="r").metadata.consolidated_metadata
            yield zarr.open_group(draft, mode=mode, use_consolidated=False)
            if is_consolidated:
                zarr.consolidate_metadata(draft)
            return
        with _PatientFile(draft, "r+") as file:
            try:
                with h5py.File(file, mode) as root:
                    yield root
            finally:
                if file.failure:
                    raise file.failure


class _PatientFile(io.FileIO):
    """A file that keeps its first failure for later. HDF5 can crash the process after a failed write."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        with self._deferring():
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        return size

    def truncate(self, size: int | None = None) -> int:
        with self._deferring():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _deferring(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or error
