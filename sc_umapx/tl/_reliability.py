import numpy as np

from .._adata.changes import Changes, check_key, check_writable
from .._adata.maps import write_derived
from .._adata.scorer import UseArgument, distances_of, read_scored
from .._adata.slots import Data, Name
from .._adata.sources import Use
from .._runtime import Seed, resolve_seed, whole_number, working
from .._spelling import public
from ..core.arrays import Floats, stable_order
from ..core.backend.workers import Workers
from ..core.layout.options import LayoutOptions
from ..core.model import NeighborGraph, embed
from ..core.neighbors.distances import Distances, distances_on_map
from ..core.scores import cells


@public("neighbors_key", "random_state", "copy")
def reliability(
    adata: Data,
    basis: Name = "umap",
    *,
    n_runs: int = 0,
    use: UseArgument = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    key_added: str | None = None,
) -> None:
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
    use
        The graph, or views to build it from. By default the one that the embedding was made from, or else
        the stored one. As in :func:`umap`, a missing one is built and an outdated one rebuilt.
    rng
        The seed of the samples and the runs.
    {n_jobs}
    key_added
        The start of the columns' names, by default `basis` without `"X_"`.

    Returns
    -------
    None. These columns are written, and a new layout removes them:

    `obs["umap_reliability"]` or `obs[f"{key_added}_reliability"]`
        From 0, for a place no better than a random one, to 1. NaN for a cell without neighbors.
    `obs["umap_stability"]` or `obs[f"{key_added}_stability"]`
        With `n_runs`: the correlation of the cell's distances to random cells in the embedding with
        those in a further run, averaged over the runs. It is 1 if every run puts the cell in the same place.
    """
    check_writable(adata)
    check_key("key_added", key_added)
    n_runs, seed, changes = whole_number("n_runs", n_runs, 0), resolve_seed(rng), Changes()
    with working(n_jobs) as workers:
        embedding = read_scored(adata, basis, workers)
        options = embedding.options("Leave `n_runs` at 0.") if n_runs else None
        graph = embedding.graph(adata, Use.of(adata, use), seed, changes, workers).graph
        shown, prefix = distances_of(embedding, workers), key_added or embedding.name
        columns = {f"{prefix}_reliability": cells.reliability(graph.connectivities, shown, seed, workers)}
        if options:
            columns[f"{prefix}_stability"] = _stability(shown, graph, options, n_runs, seed, workers)
        write_derived(adata, embedding, columns, changes, workers)
    changes.commit(adata)


def _stability(
    shown: Distances, graph: NeighborGraph, options: LayoutOptions, n_runs: int, seed: int, workers: Workers
) -> Floats:
    rng, total = np.random.default_rng(seed), np.zeros(shown.n_cells)
    for _ in range(n_runs):
        order, run_seed = rng.permutation(shown.n_cells).astype(np.int32), resolve_seed(rng)
        run = embed(graph.take(order), options, run_seed, workers)
        again = distances_on_map(run.positions[stable_order(order)], run.geometry, workers)
        total += cells.agreement(shown, again, run_seed, workers)
    return (total / n_runs).astype(np.float32)
