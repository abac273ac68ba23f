"""Results are gathered first and written together, so a failure leaves the data as it was."""

from dataclasses import dataclass, field
from typing import Any

from anndata import AnnData

from .._runtime import warn
from .modalities import is_mudata

WITHOUT_X = "`AnnData(obs=adata.obs, obsm=dict(adata.obsm))`"


def check_writable(adata: Any, *, copy: bool = False, min_cells: int = 2) -> None:
    """Refuse, before any work, data that could not take the result."""
    if not (isinstance(adata, AnnData) or is_mudata(adata)):
        raise TypeError(
            f"Expected an AnnData or a MuData, not {type(adata).__name__}. Wrap a matrix as `AnnData(matrix)`."
        )
    if is_mudata(adata) and adata.isbacked and (adata.is_view or copy):
        raise ValueError("A backed MuData has no copy, and its views are read-only. Read it without `backed`.")
    if adata.isbacked and (adata.is_view or copy):
        problem = "A view of a backed AnnData is read-only" if adata.is_view else "A backed AnnData has no copy"
        raise ValueError(f"{problem}. Load it with `.to_memory()`, or leave `X` on disk with {WITHOUT_X}.")
    if adata.n_obs < min_cells:
        raise ValueError(f"Neighbors need at least {min_cells} cells, and `n_obs` is {adata.n_obs}.")


@dataclass
class Changes:
    """Values for (attribute, key) slots, such as `changes["obsm", "X_umap"]` or `changes["X", ""]`.

    None removes a key.
    """

    values: dict[tuple[str, str], Any] = field(default_factory=dict)
    modalities: dict[str, Changes] = field(default_factory=dict)

    def __setitem__(self, slot: tuple[str, str], value: Any) -> None:
        self.values[slot] = value

    def within(self, modality: str | None) -> Changes:
        """Return the changes to one modality of a MuData, which are committed with these."""
        return self if modality is None else self.modalities.setdefault(modality, Changes())

    def commit(self, adata: AnnData) -> None:
        """Write everything to `adata`."""
        if adata.is_view and is_mudata(adata):
            warn("This MuData is a view, so storing the result copies it. To accept that, call `.copy()` first.")
            adata.uns = dict(adata.uns)
        elif adata.is_view:
            warn(
                "This AnnData is a view, so storing the result copies it, `X` included. To spare that, "
                f"work on {WITHOUT_X}; to accept it, call `.copy()` first."
            )
        parts = [(adata, self.values)]
        parts += [(adata.mod[name], part.values) for name, part in self.modalities.items() if part.values]
        before = [(data, {(name, key): _read(data, name, key) for name, key in new}) for data, new in parts]
        try:
            for data, values in parts:
                _write(data, values)
        except BaseException:
            for data, values in before:
                _write(data, values)
            raise


def _read(adata: AnnData, attribute: str, key: str) -> Any:
    if attribute == "X":
        return adata.X
    return getattr(adata, attribute).get(key)


def _write(adata: AnnData, values: dict[tuple[str, str], Any]) -> None:
    if adata.is_view:
        adata.uns = dict(adata.uns)  # assigning an attribute makes a view actual, without a second warning
    for (attribute, key), value in values.items():
        if attribute == "X":
            adata.X = value
        elif value is not None:
            getattr(adata, attribute)[key] = value
        elif key in getattr(adata, attribute):
            del getattr(adata, attribute)[key]


def check_key(name: str, key: Any) -> None:
    """Refuse a key that h5ad and zarr could not store."""
    if key is not None and (not isinstance(key, str) or not key or "/" in key):
        raise ValueError(f"`{name}` must be a non-empty string without a slash, not {key!r}.")


def free_key(mapping: Any, key: str) -> str:
    """Return `key`, numbered if it is taken."""
    candidates = (key if number == 1 else f"{key}_{number}" for number in range(1, len(mapping) + 2))
    return next(candidate for candidate in candidates if candidate not in mapping)
