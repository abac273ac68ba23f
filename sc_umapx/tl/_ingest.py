from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from .._adata.batches import map_batches, map_cells, read_batches
from .._adata.changes import Changes, check_writable
from .._adata.labels import Column, Predicted, keep_own_columns, read_columns, read_matrices
from .._adata.leave_one_out import scores_as_new
from .._adata.maps import entry_key, new_map_key, write_map
from .._adata.query import Counterpart, QueryReader
from .._adata.records import own_entries
from .._adata.reference import Reference
from .._adata.slots import Data, Name, Slot
from .._adata.sources import Use
from .._runtime import real_numbers, working
from .._spelling import public
from ..core.arrays import Floats, Ints
from ..core.backend.workers import Workers
from ..core.mapping import Planner


@public("query", "reference", "use_rep", "neighbors_key", "key_added", "copy", "inplace")
def ingest(
    adata: Data,
    adata_ref: Data,
    obs: Name | Iterable[Name] | None = None,
    *,
    batch: Name | None = None,
    correct: bool = True,
    obsm: Name | Iterable[Name] | None = None,
    probabilities: bool = False,
    min_confidence: float = 0.0,
    basis: Name = "umap",
    use: Name | Sequence[Name] | None = None,
    layer: Name | None = None,
    embedding_method: str | Sequence[str] = ("umap", "pca"),
    labeling_method: Literal["knn"] = "knn",
    n_jobs: int | None = None,
    out: Name | None = None,
) -> None:
    """Place new cells on a reference's map, and give them its labels.

    This replaces :func:`scanpy.tl.ingest`. The reference is not changed. It may be integrated with Harmony.

    Cells are compared in the representation that the reference's graph was built from. Where that is a PCA or a
    correction of one, the query's genes are matched by name, brought to the reference's normalisation and
    projected with its loadings. Any other representation, the query must have under the same key. Of a joint
    graph's views, each cell is mapped by those that it has. A Dask array is mapped block by block on the
    active scheduler.

    A batch that is shifted against the reference is corrected, and one that fits nowhere is refused. Without a
    shift, a cell's result depends on that cell and the reference alone. No result depends on the cells' order,
    or on the number of threads or machines.

    Parameters
    ----------
    adata
        The query: the new cells.
    adata_ref
        The reference: cells embedded by :func:`~sc_umapx.tl.umap` or by scanpy or muon. It may be backed.
    obs
        Columns of the reference's `obs` to transfer. Measurements are averaged. Labels are voted on, among them
        whole numbers such as those of clusters. A corrected cell is placed among the neighbors that share its
        label in the first column of labels.
    batch
        The column of the query's `obs` that names its samples, each of which is corrected on its own. By default
        the query is one sample.
    correct
        Whether to look for shifts at all. If not, a cell has the same bits in any company, and no query is
        refused for lying apart.
    obsm
        Matrices of the reference to predict as the mean of each cell's neighbors: keys of `obsm`, such as
        proteins or another embedding, or a modality or a layer.
    probabilities
        Whether to store every label's share of the vote as well.
    min_confidence
        Cells whose label has less of the vote than this, from 0 to 1, are left with a missing value.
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
        From 0 to 1, how badly a cell fits among its neighbors: about uniform for types that the reference has,
        and near 1 for cells unlike any of them.
    `obs[name]` and `obs[f"{name}_confidence"]`, for each name in `obs`
        The label, and from 0 to 1 how well the neighbors agree. The reference's `uns[f"{name}_colors"]` comes
        along. The query's own column of that name becomes `obs[f"{name}_original"]`, with a warning.
    `obsm[f"{name}_probabilities"]`, for each column of labels
        With `probabilities`, a table of cells by labels.
    `obsm[f"{name}_predicted"]`, for each name in `obsm`
        The predicted values.
    `obsm["X_pca"]`
        The projected scores before any correction, if the query had none of its own.
    """
    check_writable(adata, min_cells=0)
    if adata is adata_ref:
        raise ValueError("The query is the reference itself, whose map would be overwritten. Pass a copy.")
    if not set(np.ravel(embedding_method)) <= {"umap", "pca"} or set(np.ravel(labeling_method)) != {"knn"}:
        raise ValueError("`embedding_method` must be 'umap' or 'pca', and `labeling_method` 'knn'.")
    if not 0 <= real_numbers(min_confidence=min_confidence)["min_confidence"] <= 1:
        raise ValueError(f"`min_confidence` must be between 0 and 1, not {min_confidence}.")
    changes, batches = Changes(), read_batches(adata, batch)
    with working(n_jobs) as workers:
        reference = Reference.read(adata_ref, basis, Use.of(adata_ref, use), workers)
        known, views = reference.embedding, reference.views
        key = new_map_key(adata, out) if out is not None or known.key == "umap" else known.key
        if Slot("obsm", key) in [view.slot for view in views.values()]:
            raise ValueError(f"`obsm[{key!r}]` is what cells are compared by. Choose another `out`.")
        columns = read_columns(adata_ref, obs, reference.cells, min_confidence, probabilities=bool(probabilities))
        transfers: list[Column | Predicted] = [
            *columns,
            *read_matrices(adata_ref, obsm, reference.cells, adata.n_obs),
        ]
        uns_key = entry_key(adata, key)
        earlier = [*own_entries(adata.uns.get(uns_key), f"uns[{uns_key!r}]").get("written", ())]
        reader = QueryReader(layer, earlier, workers)
        found = reader.read(adata, adata_ref, reference, changes)
        planner = _planner(adata_ref, reference, found, transfers, workers)
        streams = [view.stream for view in found.values()]
        mapped, corrected = (
            map_batches(planner, streams, batches) if correct else (map_cells(planner, streams), [])
        )
    results = iter(mapped.annotations)
    for transfer in transfers:
        transfer.write(results, adata, changes)
    own = {
        "n_reference_cells": adata_ref.n_obs,
        "mapped_by": [views[number].name for number in found],
        "corrected": corrected or None,
        "written": [*reader.written, *keep_own_columns(adata, [c.name for c in columns], earlier, changes)]
        or None,
        "scale": known.own.get("scale"),
    }
    write_map(adata, placed := replace(known, key=key, positions=mapped.positions, own=own), changes)
    changes["obs", f"{placed.name}_novelty"] = mapped.novelty
    changes.commit(adata)


def _planner(
    data: Data,
    reference: Reference,
    found: dict[int, Counterpart],
    transfers: Sequence[Column | Predicted],
    workers: Workers,
) -> Planner:
    slots = {number: view.slot or Slot("X") for number, view in reference.views.items()}
    pcas = {i: replace(slots[i], key=view.unintegrated) for i, view in found.items() if view.unintegrated}

    def as_new(number: int, cells: Ints) -> Floats | None:
        # A sketch's rows are not the reference's, and it is too large to bend a PCA.
        is_whole = isinstance(reference.cells, slice)
        return scores_as_new(data, (slots | pcas)[number], cells, workers) if is_whole else None

    annotations = [annotation for transfer in transfers for annotation in transfer.annotations]
    unintegrated = {number: reference.values_in(data, number, slot) for number, slot in pcas.items()}
    return Planner(reference.model, list(found), workers, annotations, unintegrated, as_new)
