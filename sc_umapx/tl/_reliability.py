from typing import Any

import numpy as np
from anndata import AnnData

from .._graph.build import Recipe
from .._graph.current import Current, current_graph
from .._runtime import Seed, resolve_seed, whole_number, working
from .._scoring.embedding import Embedding
from .._scoring.source import Source
from .._slots.changes import Changes, check_key, check_writable
from ..core.arrays import Floats
from ..core.backend.workers import Workers
from ..core.scores import cells
from ._rerun import lay_out, recorded_arguments


def reliability(
    adata: AnnData,
    basis: str = "umap",
    *,
    n_runs: int = 0,
    neighbors_key: str | None = None,
    random_state: Seed = 0,
    n_jobs: int | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Score each cell by whether the embedding puts it among its true neighbors.

    A cell's true neighbors are those in the graph. Draw the smallest circle around the cell that
    holds half of them: if it also holds a share s of all other cells, the score is 1 - 2 s, and at
    least 0. Above 20,000 cells, s is counted among 4,096 random cells.

    Parameters
    ----------
    adata
        The cells, as AnnData or MuData.
    basis
        The embedding's key in `obsm`, with or without `"X_"`. Any method may have made it.
    n_runs
        Lay the graph out so many more times, with the embedding's recorded parameters and the default
        start, and score how stable each cell's place is. Each run has another seed and another order
        of the cells, because the seed alone would leave the arrangement of the whole as it is.
    neighbors_key
        The graph. By default the one that the embedding was made from, or else `"neighbors"`.
        As in :func:`umap`, a missing one is built and an outdated one rebuilt.
    random_state
        The seed of the samples and the runs.
    n_jobs
        The number of threads, by default all CPUs that the process may use. It never changes the result.
    key_added
        The start of the columns' names, by default `basis` without `"X_"`.
    copy
        Return a changed copy and leave `adata` as it is.

    Returns
    -------
    None, or the copy. These slots are written, and those of :func:`~sc_umapx.pp.neighbors` if a graph was built:

    `obs["umap_reliability"]` or `obs[f"{key_added}_reliability"]`
        From 0, for a place no better than a random one, to 1. NaN for a cell without neighbors.
    `obs["umap_stability"]` or `obs[f"{key_added}_stability"]`
        With `n_runs`: the correlation of the cell's distances to random cells in the embedding with
        those in a further run, averaged over the runs. It is 1 if every run puts the cell in the same place.
    """
    check_writable(adata, copy=copy)
    check_key("key_added", key_added)
    n_runs, seed, changes = whole_number("n_runs", n_runs, 0), resolve_seed(random_state), Changes()
    with working(n_jobs) as workers:
        embedding = Embedding.read(adata, basis, workers, neighbors_key)
        arguments = recorded_arguments(embedding, "Leave `n_runs` at 0.") if n_runs else {}
        current, prefix = (
            current_graph(adata, embedding.neighbors_key, seed, changes, workers),
            key_added or embedding.name,
        )
        changes["obs", f"{prefix}_reliability"] = cells.reliability(
            current.graph, embedding.ruler(workers), seed, workers
        )
        if n_runs:
            changes["obs", f"{prefix}_stability"] = _stability(
                embedding, current, arguments, n_runs, seed, workers
            )
    return changes.commit(adata, copy=copy)


def _stability(
    embedding: Embedding,
    current: Current,
    arguments: dict[str, Any],
    n_runs: int,
    seed: int,
    workers: Workers,
) -> Floats:
    n_cells, rng = current.graph.n_nodes, np.random.default_rng(seed)
    graphs = current.graph.to_csr(), current.distances if arguments.get("densmap") else None
    ruler, total = embedding.ruler(workers), np.zeros(n_cells)
    for _ in range(n_runs):
        order, run_seed = rng.permutation(n_cells).astype(np.int32), resolve_seed(rng)
        connectivities, distances = (
            None if graph is None else graph[order][:, order].sorted_indices() for graph in graphs
        )
        source = None if current.coordinates is None else Source(current.coordinates(order), Recipe())
        run = lay_out(connectivities, distances, source, workers, random_state=run_seed, **arguments)
        run.positions[order] = run.positions.copy()
        total += cells.agreement(ruler, run.ruler(workers), run_seed, workers)
    return (total / n_runs).astype(np.float32)
