from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from .._adata.blocks import over_blocks
from .._adata.changes import Changes, check_writable
from .._adata.labels import read_columns
from .._adata.leave_one_out import scores_as_new
from .._adata.maps import new_map_key, write_map
from .._adata.query import query_streams
from .._adata.reference import Reference
from .._adata.slots import Data, Name, Slot
from .._adata.sources import Use
from .._runtime import working
from .._spelling import public
from ..core.arrays import Floats, Ints
from ..core.transform.mapper import Mapped


@public("query", "reference", "use_rep", "neighbors_key", "key_added", "copy", "inplace")
def ingest(
    adata: Data,
    adata_ref: Data,
    obs: Name | Iterable[Name] | None = None,
    *,
    basis: Name = "umap",
    use: Name | Sequence[Name] | None = None,
    layer: Name | None = None,
    embedding_method: str | Sequence[str] = ("umap", "pca"),
    labeling_method: Literal["knn"] = "knn",
    n_jobs: int | None = None,
    out: Name | None = None,
) -> None:
    """Place new cells on a reference's map, and give them its labels.

    This replaces :func:`scanpy.tl.ingest`. The reference is not changed. A cell's result depends on that
    cell and the reference alone: it has the same bits in any batch, order, or number of threads or machines.

    Cells are compared in the representation that the reference's graph was built from, which the query must
    have under the same key. Only a PCA may be missing: the query is then projected with the reference's
    loadings and scaling, its genes matched by name. Of a joint graph's views, each cell is mapped by
    those that it has. Batch effects are not corrected. A representation that is a Dask array is mapped
    block by block on the active scheduler.

    Parameters
    ----------
    adata
        The query: the new cells.
    adata_ref
        The reference: cells embedded by :func:`~sc_umapx.tl.umap` or by scanpy or muon. It may be backed.
    obs
        Columns of the reference's `obs` to transfer. Numbers are averaged; anything else is voted on.
    basis
        The reference's embedding, as plots name it.
    use
        Compare cells in these views, named as for :func:`~sc_umapx.pp.neighbors`, instead of the recorded
        ones; this also chooses some of a joint graph's views. Or the graph that the embedding shows, which
        is needed only where scanpy laid out one of several.
    layer
        Read the query's values from this layer instead of `X`, where they are needed.
    embedding_method, labeling_method
        There for scanpy's signature. Cells are always placed on the map, and labelled by their neighbors.
    {n_jobs}
    out
        Where in `obsm` to store the positions, by default under the reference's key.

    Returns
    -------
    None. These slots of the query are written, with `out=A.obsm[key]` those in brackets:

    `obsm["X_umap"]` and `uns["umap"]` (`obsm[key]` and `uns[key]`)
        The positions, as float32, and the parameters of the reference's layout.
    `obs["umap_novelty"]` (`obs[f"{key}_novelty"]`)
        The share of reference cells that fit among their neighbors better than this cell does. It is
        uniform from 0 to 1 for cells like the reference's, and near 1 for cells unlike any of them.
    `obs[name]` and `obs[f"{name}_confidence"]`, for each name in `obs`
        The label, which replaces a column of that name, and from 0 to 1 how well the neighbors agree.
        The reference's `uns[f"{name}_colors"]` comes along.
    `obsm["X_pca"]`
        The projected scores, if the query had none.
    """
    check_writable(adata, min_cells=0)
    if adata is adata_ref:
        raise ValueError("The query is the reference itself, whose map would be overwritten. Pass a copy.")
    if not set(np.ravel(embedding_method)) <= {"umap", "pca"} or set(np.ravel(labeling_method)) != {"knn"}:
        raise ValueError("`embedding_method` must be 'umap' or 'pca', and `labeling_method` 'knn'.")
    changes = Changes()
    with working(n_jobs) as workers:
        reference = Reference.read(adata_ref, basis, Use.of(adata_ref, use), workers)
        known, views = reference.embedding, reference.views
        key = new_map_key(adata, out) if out is not None or known.key == "umap" else known.key
        if Slot("obsm", key) in [view.slot for view in views.values()]:
            raise ValueError(f"`obsm[{key!r}]` is what cells are compared by. Choose another `out`.")
        columns = read_columns(adata_ref, obs, reference.cells)
        streams = query_streams(adata, adata_ref, reference, layer, changes, workers)

        def as_new(number: int, cells: Ints) -> Floats | None:
            # A sketch's rows are not the reference's, and it is too large to bend a PCA.
            slot = views[number].slot if isinstance(reference.cells, slice) else None
            return scores_as_new(adata_ref, slot, cells) if slot else None

        mapper = reference.model.mapper(list(streams), workers, [column.annotation for column in columns], as_new)
        blocks = over_blocks(mapper, list(streams.values()), "mapping", workers)
        if not blocks:  # the results of no cells still have the shapes and types of any others
            stored = [reference.model.views.views[number] for number in streams]
            cell = [stored[0].present.argmax()]
            blocks = [mapper([view.values[cell] for view in stored], workers).take(np.arange(0))]
    mapped = Mapped.joined(blocks)
    own = {"n_reference_cells": adata_ref.n_obs, "mapped_by": [views[number].name for number in streams]}
    placed = replace(known, key=key, positions=mapped.positions, own=own | {"scale": known.own.get("scale")})
    write_map(adata, placed, changes)
    changes["obs", f"{placed.name}_novelty"] = mapped.novelty
    for column, values, confidence in zip(columns, mapped.annotations[::2], mapped.annotations[1::2], strict=True):
        column.write(values, confidence, changes)
    changes.commit(adata)
