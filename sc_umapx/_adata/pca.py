"""Recover the PCA behind a reference's coordinates, which may have been integrated since.

Scanpy stores the loadings, but not the mean that it subtracted, nor whether and where `pp.scale` cut
values off. Other tools store less. So each possibility is tried on a sample of the reference's cells, and
trusted only if it reproduces these cells' stored scores.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from .._matrices import as_matrix
from ..core.arrays import Array, Floats, Matrix, dense
from ..core.backend.workers import Workers
from ..core.linalg import matmul
from .blocks import Stream, over_blocks, spaced
from .features import N_SAMPLED_CELLS
from .scales import Measured, Scaling
from .slots import Slot

# The error, against the scores' spread, up to which they count as reproduced.
SCORE_TOLERANCE = 0.02
# An integration such as Harmony moves cells by less than this share of a typical component's variance.
MAX_INTEGRATION_SHARE = 0.7
USUAL_LIMITS = (10, np.inf)
LOADINGS_KEYS = ("PCs", "pca", "X_pca", "PCA")


@dataclass(frozen=True)
class Pca:
    """scores = seen @ loadings - offset, for the cells in `obsm[key]`."""

    key: str
    measured: Measured
    loadings: Floats
    offset: Floats

    @classmethod
    def recover(cls, reference: AnnData, keys: list[str], cells: Array | None = None) -> Self:
        """Return the first of the PCAs that can be reproduced on `cells`, by default a sample."""
        cells, last_resort = spaced(reference.n_obs, N_SAMPLED_CELLS) if cells is None else cells, None
        for key, name in [(one, name) for one in keys for name in loadings_keys(reference, one)]:
            scores = dense(Stream.of(reference.obsm[key], f"adata_ref.obsm[{key!r}]").rows(cells))
            # Seurat's converters give NaN to the genes that were not used.
            loadings = np.nan_to_num(dense(as_matrix(reference.varm[name], f"adata_ref.varm[{name!r}]")))
            genes = np.flatnonzero(loadings.any(axis=1))
            loadings = loadings[genes, : scores.shape[1]].astype(np.float32)
            for measured in _possibilities(reference, key, genes, cells):
                errors = matmul(measured.seen, loadings) - scores[:, : loadings.shape[1]].astype(np.float64)
                offset = errors.mean(axis=0)
                if (errors - offset).std() <= SCORE_TOLERANCE * (scores - scores.mean(axis=0)).std():
                    found = cls(key, measured, loadings, offset.astype(np.float32))
                    if not measured.has_lost_scaling:
                        return found
                    last_resort = last_resort or found
        if last_resort:
            return last_resort
        remedy = f"Compute its PCA again, or give the query `obsm[{keys[0]!r}]` on the same axes."
        if not any(_matrices_of(reference)):
            raise KeyError(f"`adata_ref.X` is missing, and projecting a query needs its mean and scale. {remedy}")
        raise ValueError(
            f"`adata_ref.X` and the loadings in `varm` do not give `adata_ref.obsm[{keys[0]!r}]`: it was "
            f"corrected afterwards, or values or genes have changed. So they cannot project a query. {remedy}"
        )


def loadings_keys(adata: AnnData, key: str) -> list[str]:
    """Return the keys of `varm` that may hold the loadings of `obsm[key]`, likeliest first."""
    names = ["PCs", key] if key == "X_pca" else [key, key.removeprefix("X_")]
    is_pca = "pca" in key.lower() or "variance" in pca_record(adata, key)
    return [name for name in dict.fromkeys([*names, *LOADINGS_KEYS]) if is_pca and name in adata.varm]


def pca_record(adata: AnnData, key: str) -> Any:
    """Return what `uns` says of a PCA."""
    entries = map(adata.uns.get, [key, "pca"] if Slot("obsm", key).is_pca else [key])
    return next((entry for entry in entries if hasattr(entry, "get")), {})


def pcas_behind(reference: AnnData, key: str, width: int) -> list[str]:
    """Return the keys of PCAs with loadings that `obsm[key]` may be, or be a correction of."""
    keys = [other for other in reference.obsm if other != key and loadings_keys(reference, other)]
    keys = [other for other in keys if _is_near(reference, key, other, width)]
    keys.sort(key=lambda other: not Slot("obsm", other).is_pca)
    if not loadings_keys(reference, key):
        return keys
    return [key, *keys] if Slot("obsm", key).is_pca or "variance" in pca_record(reference, key) else [*keys, key]


def _is_near(reference: AnnData, key: str, other: str, width: int) -> bool:
    if len(shape := reference.obsm[other].shape) != 2 or shape[1] < width:
        return False
    cells = spaced(reference.n_obs, N_SAMPLED_CELLS)
    one, two = (Stream.of(reference.obsm[name], name).unchecked(cells)[:, :width] for name in (key, other))
    return bool(np.median((one - two).var(axis=0) - MAX_INTEGRATION_SHARE * two.var(axis=0)) < 0)


def _matrices_of(reference: AnnData, first: str | None = None) -> Iterator[tuple[Stream, Any]]:
    """Yield the layer `first`, `X`, the other layers and `.raw`, each with its `var`."""
    for name in dict.fromkeys([first, None, *(reference.layers or ())]):
        if (slot := Slot("X") if name is None else Slot("layers", name)).exists(reference):
            yield Stream.of(slot.get(reference), f"adata_ref.{slot}"), reference.var
    if reference.raw is not None:
        yield Stream.of(reference.raw.X, "adata_ref.raw.X"), reference.raw.var


def measured_in(
    reference: AnnData, names: pd.Index, seen: Floats, scaling: Scaling, recorded: Scaling | None
) -> Measured:
    """Return a sample of the reference, with what the file says of its normalisation."""

    def whole_rows(count: int) -> list[Array]:
        cells = spaced(reference.n_obs, count)
        rows = (stream.unchecked(cells) for stream, _ in _matrices_of(reference))
        return [values for values in rows if values.min() >= 0]

    record = reference.uns.get("log1p")
    log_base = float(f"{np.log(record.get('base') or np.e):.9g}") if hasattr(record, "get") else None
    return Measured(names, seen, scaling, recorded, log_base, whole_rows)


def _possibilities(reference: AnnData, key: str, genes: Array, cells: Array) -> Iterator[Measured]:
    """Yield what the PCA may have seen of `cells`. Those that take a pass over all cells come last."""
    names, recorded, unscaled = reference.var_names[genes], Scaling.recorded(reference.var, genes), []
    layer = pca_record(reference, key).get("params", {}).get("layer")
    for stream, var in _matrices_of(reference, layer):
        if var.index.equals(reference.var_names):
            columns = genes
        elif not var.index.is_unique or ((columns := var.index.get_indexer(names)) < 0).any():
            continue
        stream = replace(stream, columns=columns)
        values = stream.unchecked(cells).astype(np.float32)
        if not np.isfinite(values).all():
            continue
        if recorded and (applied := recorded.applied_to(values)):
            yield measured_in(reference, names, values, applied, recorded)
            continue
        yield (plain := measured_in(reference, names, values, Scaling.none(len(genes)), recorded))
        if plain.has_lost_scaling:
            continue
        for scaling in _variants(recorded) if recorded else ():
            yield measured_in(reference, names, scaling(values), scaling, recorded)
        unscaled.append((stream, values))
    for stream, values in unscaled:
        for scaling in _variants(_scaling_of(stream)):
            yield measured_in(reference, names, scaling(values), scaling, recorded)


def _variants(scaling: Scaling) -> list[Scaling]:
    return [Scaling(scaling.centre * by, scaling.spread, limit) for by in (1, 0) for limit in USUAL_LIMITS]


def _scaling_of(stream: Stream) -> Scaling:
    """Return the means and deviations of all cells."""
    sums, squares = np.sum(over_blocks(_moments, [stream], "projection", Workers()), axis=0)
    variances = (squares - sums * sums / stream.n_cells) / (stream.n_cells - 1)
    return Scaling.of(sums / stream.n_cells, np.sqrt(np.maximum(variances, 0)))


def _moments(blocks: list[Matrix], workers: Workers) -> Array:
    values = dense(blocks[0]).astype(np.float64, order="C")
    return np.stack([values.sum(axis=0), (values * values).sum(axis=0)])
