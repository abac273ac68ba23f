"""Find the representation of the cells that a call means, by scanpy's rules."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from anndata import AnnData

from .._runtime import warn
from ..core.backend.workers import Workers
from ..core.neighbors.search import Matrix
from .changes import Changes
from .matrices import as_matrix, check_finite
from .modalities import align_rows, is_mudata, modality_names, positions_in, split_name

PCA_KEYS = ("pca", "X_pca")
# Scanpy takes `X` itself up to this many variables, and otherwise this many principal components.
N_PCS = 50


@dataclass(frozen=True)
class View:
    """One representation: "X" or an `obsm` key, and its values. They are not yet known to be finite.

    That of a modality is named like "rna:X_pca". Its rows are in the MuData's order, NaN for absent cells.
    """

    use_rep: str
    matrix: Matrix
    modality: str | None = None

    @property
    def slot(self) -> str:
        """The name for messages."""
        if self.modality is None:
            return slot_of(self.use_rep)
        return f"mod[{self.modality!r}].{slot_of(self.use_rep[len(self.modality) + 1 :])}"


def slot_of(use_rep: str) -> str:
    """Return how a user would write a representation's place."""
    return "X" if use_rep == "X" else f"obsm[{use_rep!r}]"


def has_x(adata: AnnData) -> bool:
    """Tell whether there is an `X`, without reading or subsetting it."""
    if is_mudata(adata):
        return False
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
    modality, key = split_name(adata, use_rep)
    if modality is not None:
        return has_view(adata.mod[modality], key or default_rep(adata.mod[modality], n_pcs), n_pcs)
    if use_rep in adata.obsm:
        return len(shape := adata.obsm[use_rep].shape) == 2 and shape[1] >= (n_pcs or 1)
    return use_rep == "X" and has_x(adata)


def read_view(adata: AnnData, use_rep: str, n_pcs: int | None) -> View:
    """Return a named representation, cut to `n_pcs` columns unless it is `X`."""
    if not isinstance(use_rep, str):
        raise TypeError(f"`use_rep` must be 'X' or a key of `obsm`, not {use_rep!r}.")
    modality, key = split_name(adata, use_rep)
    if modality is not None:
        part = adata.mod[modality]
        return _aligned(
            adata, modality, lambda: read_view(part, key or default_rep(part, n_pcs) or "X_pca", n_pcs)
        )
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
    use_rep = modality_names(adata)[0] if use_rep is None and is_mudata(adata) else use_rep
    modality, key = split_name(adata, use_rep) if isinstance(use_rep, str) else (None, use_rep)
    if modality is not None:
        part, own_changes = adata.mod[modality], changes.within(modality)
        return _aligned(adata, modality, lambda: choose_view(part, key, n_pcs, own_changes))
    use_rep = default_rep(adata, n_pcs) if use_rep is None else use_rep
    return _compute_pca(adata, n_pcs, changes) if use_rep is None else read_view(adata, use_rep, n_pcs)


def _aligned(mdata: Any, modality: str, read: Callable[[], View]) -> View:
    positions = positions_in(mdata, modality)
    try:
        view = read()
    except (KeyError, TypeError, ValueError) as error:
        raise type(error)(f"In `mod[{modality!r}]`: {error.args[0]}") from None
    return View(f"{modality}:{view.use_rep}", align_rows(view.matrix, positions, mdata.n_obs), modality)


def name_reps(data: Any, n_pcs_by_rep: dict[str, int | None]) -> dict[str, Any]:
    """Return `use_rep` and `n_pcs` as readers want them: scanpy one name, muon one for each modality."""
    if not is_mudata(data):
        return next(({"use_rep": name, "n_pcs": n_pcs} for name, n_pcs in n_pcs_by_rep.items()), {})
    parts = [(*split_name(data, name), n_pcs) for name, n_pcs in n_pcs_by_rep.items()]
    return {
        "use_rep": {modality: key for modality, key, _ in parts if modality},
        "n_pcs": {modality: n_pcs or -1 for modality, _, n_pcs in parts if modality},
    }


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
