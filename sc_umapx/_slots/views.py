"""Find the representation of the cells that a call means, by scanpy's rules."""

from dataclasses import dataclass
from typing import Any

from anndata import AnnData

from .._runtime import warn
from ..core.search.nearest import Matrix
from ..core.workers import Workers
from .changes import Changes
from .matrices import as_matrix, check_finite

PCA_KEYS = ("pca", "X_pca")
# Scanpy takes `X` itself up to this many variables, and otherwise this many principal components.
N_PCS = 50


@dataclass(frozen=True)
class View:
    """One representation: "X" or an `obsm` key, and its values. They are not yet known to be finite."""

    use_rep: str
    matrix: Matrix

    @property
    def slot(self) -> str:
        """The name for messages."""
        return slot_of(self.use_rep)


def slot_of(use_rep: str) -> str:
    """Return how a user would write a representation's place."""
    return "X" if use_rep == "X" else f"obsm[{use_rep!r}]"


def has_x(adata: AnnData) -> bool:
    """Tell whether there is an `X`, without reading or subsetting it."""
    if adata.isbacked:
        return adata.n_vars > 0 and "X" in adata.file
    return adata.n_vars > 0 and (adata.is_view or adata.X is not None)


def pca_key(adata: AnnData) -> str | None:
    """Return the `obsm` key of the PCA, if there is one."""
    return next((key for key in PCA_KEYS if key in adata.obsm), None)


def default_rep(adata: AnnData, n_pcs: int | None) -> str | None:
    """Return what `use_rep=None` means, or None if that is a PCA which is not there."""
    return "X" if n_pcs == 0 or (adata.n_vars <= N_PCS and has_x(adata)) else pca_key(adata)


def has_view(adata: AnnData, use_rep: Any, n_pcs: int | None) -> bool:
    """Tell whether a recorded representation is still there."""
    if not isinstance(use_rep, str):
        return False
    if use_rep in adata.obsm:
        return len(shape := adata.obsm[use_rep].shape) == 2 and shape[1] >= (n_pcs or 1)
    return use_rep == "X" and has_x(adata)


def read_view(adata: AnnData, use_rep: str, n_pcs: int | None) -> View:
    """Return a named representation, cut to `n_pcs` columns unless it is `X`."""
    if not isinstance(use_rep, str):
        raise TypeError(f"`use_rep` must be 'X' or a key of `obsm`, not {use_rep!r}.")
    if use_rep == "X" and has_x(adata):
        return View(use_rep, as_matrix(adata.X, "X"))
    if use_rep not in adata.obsm:
        raise KeyError(
            f"`{slot_of(use_rep)}` is missing. Compute it, or set `use_rep` to one of {list(adata.obsm)}."
        )
    matrix = as_matrix(adata.obsm[use_rep], slot_of(use_rep))
    if n_pcs and n_pcs > matrix.shape[1]:
        raise ValueError(f"`n_pcs` is {n_pcs}, but `{slot_of(use_rep)}` has {matrix.shape[1]} columns. Lower it.")
    return View(use_rep, matrix[:, :n_pcs] if n_pcs else matrix)


def choose_view(adata: AnnData, use_rep: str | None, n_pcs: int | None, changes: Changes) -> View:
    """Return the representation that scanpy would take. A PCA that this needs goes into `changes`."""
    use_rep = default_rep(adata, n_pcs) if use_rep is None else use_rep
    return _compute_pca(adata, n_pcs, changes) if use_rep is None else read_view(adata, use_rep, n_pcs)


def _compute_pca(adata: AnnData, n_pcs: int | None, changes: Changes) -> View:
    if not has_x(adata) or adata.isbacked:
        raise KeyError(
            f"`obsm['X_pca']` is missing. Run `sc.pp.pca`, or set `use_rep` to one of {['X', *adata.obsm]}."
        )
    import scanpy as sc

    values = as_matrix(adata.X, "X")
    check_finite(values, "X", Workers())
    warn(
        f"`obsm['X_pca']` is missing, so `sc.pp.pca` computes it with default settings. "
        f"To use all {adata.n_vars} variables instead, pass `use_rep='X'`."
    )
    stand_in = AnnData(values, var=adata.var.filter(["highly_variable"]).reset_index(drop=True).rename(index=str))
    sc.pp.pca(stand_in, n_comps=n_pcs)
    for attribute in ("obsm", "varm", "uns"):
        for key, value in getattr(stand_in, attribute).items():
            changes[attribute, key] = value
    return read_view(stand_in, pca_key(stand_in) or "X_pca", None)
