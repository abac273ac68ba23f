"""Embeddings in `obsm` and `uns`, and the starting positions that users give."""

from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from anndata import AnnData
from scipy import sparse

from .._runtime import warn
from ..core.arrays import Array, Floats
from ..core.backend.workers import Workers
from ..core.layout.start import NamedStart
from .changes import FORMAT_VERSION, OWN_KEY, Changes, check_key, free_key
from .matrices import as_matrix, check_finite

# Cells start within a square of this share of the PAGA layout's width around their group.
PAGA_SCATTER = 0.15


@dataclass(frozen=True)
class EmbeddingKeys:
    """Where an embedding and its record lie."""

    obsm: str
    uns: str

    @classmethod
    def of(cls, adata: AnnData, key: str | None) -> EmbeddingKeys:
        """Return scanpy's keys, unless the one in `uns` belongs to another result, such as the graph."""
        check_key("key_added", key)
        uns_key = "umap" if key in {None, "X_umap"} else str(key)
        while uns_key in adata.uns and not is_embedding_record(adata.uns[uns_key]):
            uns_key += "_umap"
        return cls(key or "X_umap", uns_key)


def is_embedding_record(record: Any) -> bool:
    """Tell whether a `uns` entry is a UMAP's, ours or scanpy's."""
    params = record.get("params") if isinstance(record, dict) else None
    return isinstance(params, dict) and {"a", "b"} <= params.keys()


def write_embedding(
    adata: AnnData,
    keys: EmbeddingKeys,
    positions: Floats,
    params: dict[str, Any],
    own: dict[str, Any],
    changes: Changes,
) -> None:
    """Add an embedding to `changes`, and move aside whatever scanpy's plots would show in its place."""
    changes["obsm", keys.obsm] = positions
    changes["uns", keys.uns] = {
        "params": {name: value for name, value in params.items() if value is not None},
        OWN_KEY: {"format": FORMAT_VERSION, **own},
    }
    if (rival := keys.obsm.removeprefix("X_")) != keys.obsm and rival in adata.obsm:
        kept = free_key(adata.obsm, f"{rival}_previous")
        changes["obsm", kept], changes["obsm", rival] = adata.obsm[rival].copy(), None
        warn(f"`obsm[{rival!r}]` would hide `obsm[{keys.obsm!r}]` in plots, so it is now `obsm[{kept!r}]`.")


def read_start(
    adata: AnnData, init_pos: Any, n_components: int, seed: int, workers: Workers
) -> NamedStart | Array:
    """Return the name of a start that the layout makes itself, or a position for each cell."""
    name = "multilevel" if init_pos is None else init_pos
    slot = "init_pos"
    if isinstance(name, str):
        if name in get_args(NamedStart.__value__):
            return name  # type: ignore[return-value]
        if name == "paga" and name not in adata.obsm:
            return _paga_start(adata, n_components, seed)
        if name not in adata.obsm:
            choices = [*get_args(NamedStart.__value__), "paga", *adata.obsm]
            raise KeyError(f"`obsm[{name!r}]` is missing. Set `init_pos` to one of {choices}.")
        slot, init_pos = f"obsm[{name!r}]", adata.obsm[name]
    positions = as_matrix(init_pos, slot)
    if positions.shape[0] != adata.n_obs or positions.shape[1] < n_components:
        raise ValueError(
            f"`{slot}` has shape {positions.shape}, but a start needs ({adata.n_obs}, {n_components})."
        )
    positions = positions[:, :n_components]
    check_finite(positions, slot, workers)
    return (positions.toarray() if sparse.issparse(positions) else positions).astype(np.float64, order="C")


def _paga_start(adata: AnnData, n_components: int, seed: int) -> Array:
    paga = adata.uns.get("paga", {})
    if "pos" not in paga:
        raise KeyError("`uns['paga']['pos']` is missing. Run `sc.tl.paga` and then `sc.pl.paga` first.")
    groups, places = adata.obs.get(paga["groups"]), np.asarray(paga["pos"], np.float64)[:, :n_components]
    if (
        not hasattr(groups, "cat")
        or len(groups.cat.categories) != len(places)
        or groups.isna().any()
        or not np.isfinite(places).all()
    ):
        raise ValueError(
            f"`uns['paga']['pos']` does not match `obs[{paga['groups']!r}]`. Run and plot PAGA again."
        )
    scatter = np.random.default_rng(seed).random((adata.n_obs, n_components)) - 0.5
    positions = PAGA_SCATTER * (np.ptp(places) or 1) * scatter
    positions[:, : places.shape[1]] += places[groups.cat.codes]
    return positions
