"""Project a query onto the reference's principal components.

Scanpy stores the loadings, but not the mean that it subtracted, nor whether and where `pp.scale` cut
values off. Those are recovered from a sample of the reference's cells, and trusted only if they
reproduce these cells' stored scores.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from anndata import AnnData

from .._matrices import as_matrix
from .._runtime import warn
from ..core.arrays import Array, Floats, Matrix, dense
from ..core.backend.workers import Workers
from ..core.linalg import matmul
from .blocks import Stream, over_blocks, spaced
from .features import N_SAMPLED_CELLS, positions_of, scale_mismatch
from .slots import PCA_KEYS, Slot

# The share of the squared loadings that the query's genes must carry. Missing genes pull cells to the centre.
MIN_SHARED_WEIGHT = 0.7
# The error, against the scores' spread, up to which they count as reproduced.
SCORE_TOLERANCE = 0.02
GRAIN = 256


@dataclass(frozen=True)
class Projection:
    """scores = clip((values - centre) / spread, -limit, limit) @ loadings - offset."""

    centre: Floats
    spread: Floats
    limit: float
    loadings: Floats
    offset: Floats

    def scaled(self, values: Matrix) -> Floats:
        """Return the values as the PCA saw them."""
        return np.clip((dense(values).astype(np.float32) - self.centre) / self.spread, -self.limit, self.limit)

    def __call__(self, blocks: list[Matrix], workers: Workers) -> Floats:
        """Return the scores of a block of cells."""
        parts = workers.ranges(
            lambda i, j: matmul(self.scaled(blocks[0][i:j]), self.loadings), blocks[0].shape[0], GRAIN
        )
        return np.concatenate(parts) - self.offset

    def on(self, is_shared: Array, means: Array) -> Projection:
        """Return the projection for cells with only some genes. The others count as the reference's mean."""
        absent = (means[~is_shared, None] * self.loadings[~is_shared]).sum(axis=0).astype(np.float32)
        return Projection(
            self.centre[is_shared],
            self.spread[is_shared],
            self.limit,
            self.loadings[is_shared],
            self.offset - absent,
        )


def loadings_key(adata: AnnData, key: str) -> str | None:
    """Return the `varm` key of a PCA's loadings, if it has any."""
    names = ("PCs", "pca") if key in PCA_KEYS else (key,) if key in adata.obsm else ()
    is_pca = key in PCA_KEYS or "variance" in pca_record(adata, key)
    return next((name for name in names if is_pca and name in adata.varm), None)


def pca_record(adata: AnnData, key: str) -> Any:
    """Return what `uns` says of a PCA."""
    return adata.uns.get("pca" if key in PCA_KEYS else key, {})


def project(stream: Stream, var: Any, reference: AnnData, key: str, workers: Workers) -> Floats:
    """Return the scores of the query's cells, whose genes `var` describes."""
    projection, seen, genes = recover(reference, key, spaced(reference.n_obs, N_SAMPLED_CELLS))
    columns = positions_of(reference.var_names[genes], var.index, stream.slot)
    _check_shared(columns >= 0, projection.loadings, reference.var_names[genes], stream.slot)
    stream, is_shared = replace(stream, columns=columns[columns >= 0]), columns >= 0
    projection = projection.on(is_shared, seen.mean(axis=0, dtype=np.float64))
    if not stream.n_cells:
        return np.empty((0, len(projection.offset)), np.float32)

    ours, theirs = dense(stream.sample(N_SAMPLED_CELLS)), seen[:, is_shared]
    if _is_scaled_alike(
        ours, _scaling(var, stream.columns), _scaling(reference.var, genes[is_shared]), projection
    ):
        projection = replace(projection, centre=0 * projection.centre, spread=np.ones_like(projection.spread))
    if mismatch := scale_mismatch(ours, _unscaled(theirs, projection)):
        raise ValueError(
            f"`{stream.slot}` {mismatch}. Normalise the query as the reference was, but do not scale it; "
            "or name a `layer` that holds such values."
        )
    return np.concatenate(over_blocks(projection, [stream], "projection", workers))


def _check_shared(is_shared: Array, loadings: Array, names: Any, slot: str) -> None:
    weights = np.square(loadings, dtype=np.float64).sum(axis=1)
    share = weights[is_shared].sum() / weights.sum()
    finding = (
        f"`{slot}` has {is_shared.sum()} of the {len(names)} genes of the reference's PCA, with {share:.0%} of "
        f"its loadings; it lacks for example {list(names[~is_shared][:3])}."
    )
    if share < MIN_SHARED_WEIGHT:
        raise ValueError(
            f"{finding} That is too few. Give both the same kind of `var_names`, keep all of the query's genes, "
            "or compute the reference's PCA on the shared ones."
        )
    if not is_shared.all():
        warn(f"{finding} Missing genes count as the reference's mean.")


def recover(reference: AnnData, key: str, cells: Array) -> tuple[Projection, Floats, Array]:
    """Return the projection of unscaled values, some `cells` as the PCA saw them, and the genes that it used."""
    loadings = dense(as_matrix(reference.varm[loadings_key(reference, key)], "adata_ref.varm"))
    genes = np.flatnonzero(loadings.any(axis=1))
    layer = pca_record(reference, key).get("params", {}).get("layer")
    slot = "adata_ref.X" if layer is None else f"adata_ref.layers[{layer!r}]"
    remedy = f"Compute the reference's PCA again, or give the query its own `obsm[{key!r}]` on the same axes."
    if not (Slot("X").exists(reference) if layer is None else layer in reference.layers):
        raise KeyError(f"`{slot}` is missing, and projecting a query needs its mean and scale. {remedy}")
    stream = replace(Stream.of(reference.X if layer is None else reference.layers[layer], slot), columns=genes)
    values = dense(stream.rows(cells)).astype(np.float32)
    scores = dense(Stream.of(reference.obsm[key], f"adata_ref.obsm[{key!r}]").rows(cells))
    loadings = loadings[genes, : scores.shape[1]].astype(np.float32)
    for projection, seen in _candidates(values, _scaling(reference.var, genes), loadings):
        errors = matmul(seen, loadings) - scores[:, : loadings.shape[1]].astype(np.float64)
        offset = errors.mean(axis=0)
        if (errors - offset).std() <= SCORE_TOLERANCE * (scores - scores.mean(axis=0)).std():
            return replace(projection, offset=offset.astype(np.float32)), seen, genes
    raise ValueError(
        f"`{slot}` and the loadings in `varm` do not give `adata_ref.obsm[{key!r}]`: it was corrected "
        f"afterwards, or values or genes have changed. So they cannot project a query. {remedy}"
    )


def _scaling(var: Any, genes: Any) -> tuple[Floats, Floats] | None:
    """Return the means and deviations that `sc.pp.scale` left, if it ran."""
    if "mean" not in var or "std" not in var:
        return None
    mean, std = (np.asarray(var[name], np.float32)[genes] for name in ("mean", "std"))
    return mean, np.where(std > 0, std, np.float32(1))


def _candidates(
    values: Floats, scaling: tuple[Floats, Floats] | None, loadings: Floats
) -> list[tuple[Projection, Floats]]:
    """Return what may have happened between the query's kind of values and the PCA."""
    zeros = np.zeros(len(loadings), np.float32)
    plain = Projection(zeros, zeros + 1, np.inf, loadings, zeros[:0])
    if scaling is None:
        return [(plain, values)]
    (mean, std), found = scaling, values.mean(axis=0)
    centred, uncentred = replace(plain, centre=mean, spread=std), replace(plain, spread=std)
    misses = [np.abs(found - expected).sum() for expected in (0, mean / std, mean)]
    # Where the means were 0 to begin with, only the deviations tell scaled values from unscaled ones.
    misses += np.array([np.abs(values.std(axis=0) - expected).sum() for expected in (1, 1, std)])
    if (state := np.argmin(misses)) < 2:
        # No two genes share their largest value, unless both were cut off at it.
        tops = np.abs(values).max(axis=0)
        limit = float(tops.max()) if (tops == tops.max()).sum() > 1 and tops.max() % 0.5 == 0 else np.inf
        return [(replace((centred, uncentred)[state], limit=limit), values)]
    # The scaled values were not kept, so the usual limits are tried.
    tried = [replace(one, limit=limit) for one in (centred, uncentred) for limit in (10, np.inf)]
    return [(plain, values), *((one, one.scaled(values)) for one in tried)]


def _is_scaled_alike(values: Array, ours: Any, theirs: Any, projection: Projection) -> bool:
    """Tell whether the query was scaled together with the reference, as when both are parts of one object."""
    if ours is None or theirs is None or not np.array_equal(ours, theirs):
        return False
    if projection.centre.any():
        return bool(values.min() < 0)
    levels = [np.abs(np.abs(values).mean() - (theirs[0] / spread).mean()) for spread in (projection.spread, 1)]
    return bool(levels[0] < levels[1])


def _unscaled(seen: Floats, projection: Projection) -> Floats:
    """Undo the scaling, and the rounding that it leaves on zeros."""
    values = seen * projection.spread + projection.centre
    return np.where(np.abs(values) > 1e-4 * np.abs(projection.centre), values, np.float32(0))
