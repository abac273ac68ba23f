from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from anndata import AnnData

from .._mapping.annotations import read_columns
from .._mapping.mapping import map_cells
from .._mapping.query import query_streams
from .._mapping.reference import read_reference
from .._mapping.unseen import as_unseen
from .._runtime import working
from .._slots.changes import Changes, check_writable
from .._slots.embeddings import EmbeddingKeys, write_embedding
from ..pp._arguments import listed_names

if TYPE_CHECKING:
    from mudata import MuData


def ingest(
    query: AnnData | MuData,
    reference: AnnData | MuData,
    obs: str | Iterable[str] | None = None,
    *,
    basis: str = "umap",
    neighbors_key: str | None = None,
    use_rep: str | Sequence[str] | None = None,
    layer: str | None = None,
    n_jobs: int | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | MuData | None:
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
    query
        The new cells.
    reference
        Cells that were embedded by :func:`~sc_umapx.tl.umap` or by scanpy or muon. It may be backed.
    obs
        Columns of the reference's `obs` to transfer. Numbers are averaged; anything else is voted on.
    basis
        The reference's embedding, as plots name it.
    neighbors_key
        The graph that the embedding shows. Needed only where scanpy laid out one of several.
    use_rep
        Compare cells in these views, named as for :func:`~sc_umapx.pp.neighbors`, instead of the recorded
        ones. This also chooses some of a joint graph's views.
    layer
        Read the query's values from this layer instead of `X`, where they are needed.
    n_jobs
        The number of threads, by default all CPUs that the process may use. It never changes the result.
    key_added
        Store the positions under this name instead of the reference's.
    copy
        Return a changed copy and leave `query` as it is.

    Returns
    -------
    None, or the copy. These slots of the query are written:

    `obsm["X_umap"]` and `uns["umap"]`, or both under `key_added`
        The positions, as float32, and the parameters of the reference's layout.
    `obs["umap_novelty"]` or `obs[f"{key_added}_novelty"]`
        The share of reference cells that fit among their neighbors better than this cell does. It is
        uniform from 0 to 1 for cells like the reference's, and near 1 for cells unlike any of them.
    `obs[key]` and `obs[f"{key}_confidence"]`, for each key of `obs`
        The label, which replaces a column of that name, and from 0 to 1 how well the neighbors agree.
        The reference's `uns[f"{key}_colors"]` comes along.
    `obsm["X_pca"]`
        The projected scores, if the query had none.
    """
    check_writable(query, copy=copy, min_cells=0)
    if query is reference and not copy:
        raise ValueError("`query` is the reference itself, whose map would be overwritten. Pass `copy=True`.")
    names, changes = None if use_rep is None else listed_names("use_rep", use_rep), Changes()
    with working(n_jobs) as workers:
        known = read_reference(reference, basis, neighbors_key, names, workers)
        keys = EmbeddingKeys.of(query, key_added if key_added is not None or known.key == "umap" else known.key)
        if keys.obsm in known.views.matrices:
            raise ValueError(f"`obsm[{keys.obsm!r}]` is what cells are compared by. Choose another `key_added`.")
        columns = read_columns(reference, obs, known.cells)
        streams = query_streams(query, reference, known.views, layer, changes, workers)
        # A sketch's rows are not the reference's, and it is too large to bend a PCA.
        unseen = partial(as_unseen, reference) if isinstance(known.cells, slice) else None
        mapped = map_cells(streams, known.views, known.placer, [c.annotation for c in columns], unseen, workers)
    for column, values, confidence in zip(columns, mapped.annotations[::2], mapped.annotations[1::2], strict=True):
        column.write(values, confidence, changes)
    changes["obs", f"{keys.obsm.removeprefix('X_')}_novelty"] = mapped.novelty
    own = {"n_reference_cells": reference.n_obs, "mapped_by": list(streams)}
    own |= {"scale": known.own["scale"]} if "scale" in known.own else {}
    write_embedding(query, keys, mapped.positions, known.params, own, changes)
    return changes.commit(query, copy=copy)
