from anndata import AnnData

from .._runtime import Seed, real_numbers, resolve_seed, working
from .._scoring.embedding import Embedding
from .._slots.graphs import as_connectivities, find_graph
from ..core.backend.workers import Workers
from ..core.layout.options import LayoutOptions
from ..core.scores import loss
from ..core.scores.estimate import MAX_EXACT_CELLS, Estimate


def cross_entropy(
    adata: AnnData,
    basis: str = "umap",
    *,
    a: float | None = None,
    b: float | None = None,
    neighbors_key: str | None = None,
    random_state: Seed = 0,
    n_jobs: int | None = None,
) -> Estimate:
    """Return UMAP's loss: how far the embedding's similarities q are from the graph's memberships p.

    It is the sum over all pairs of cells of p log(p / q) + (1 - p) log((1 - p) / (1 - q)), where
    q = 1 / (1 + a d^2b) is kept 1e-12 away from 0 and 1. Above 20,000 cells, every edge counts and the
    other pairs are sampled. It depends on the embedding's scale and grows with the square of the
    number of cells, so compare it only between layouts of one graph under one `a` and `b`.

    Parameters
    ----------
    adata
        The cells, as AnnData or MuData. Nothing is written.
    basis
        The embedding's key in `obsm`, with or without `"X_"`.
    a, b
        The similarity's parameters. By default those recorded with the embedding.
    neighbors_key
        The graph, which is taken as stored. By default the one that the embedding was made from.
    random_state
        The seed of the sample.
    n_jobs
        The number of threads, by default all CPUs that the process may use. It never changes the result.

    Returns
    -------
    A float with a `standard_error`. Lower is better.
    """
    if (a is None) != (b is None):
        raise ValueError("Give both `a` and `b`, or neither.")
    with working(n_jobs) as workers:
        embedding = Embedding.read(adata, basis, workers, neighbors_key)
        if a is None and not embedding.params:
            raise ValueError(f"`obsm[{embedding.key!r}]` has no UMAP's record in `uns`. Pass `a` and `b`.")
        curve = embedding.params if a is None else real_numbers(a=a, b=b)
        found = stored_loss(adata, embedding, curve, resolve_seed(random_state), workers)
    if found is None:
        raise KeyError(
            f"There is no graph under `uns[{embedding.neighbors_key!r}]`. "
            "Run `pp.neighbors`, or set `neighbors_key`."
        )
    return found


def stored_loss(
    adata: AnnData, embedding: Embedding, curve: dict[str, float], seed: int, workers: Workers
) -> Estimate | None:
    """Return the loss against the embedding's graph, if that is there."""
    if (stored := find_graph(adata, embedding.neighbors_key)) is None:
        return None
    options = LayoutOptions(a=curve["a"], b=curve["b"])
    graph = as_connectivities(adata.obsp[stored.connectivities_key], stored.slot, workers)
    scaled_a = options.a * embedding.geometry.scale ** (2 * options.b)
    sampling_seed = None if adata.n_obs <= MAX_EXACT_CELLS else seed
    return loss.cross_entropy(graph, embedding.ruler(workers), scaled_a, options.b, sampling_seed, workers)
