from .._adata.changes import Changes
from .._adata.graphs import find_graph
from .._adata.maps import Embedding
from .._adata.scorer import UseArgument, distances_of, read_scored
from .._adata.slots import Data, Name
from .._adata.sources import Use
from .._options import layout_options
from .._runtime import Seed, resolve_seed, working
from .._spelling import public
from ..core.backend.workers import Workers
from ..core.layout.options import LayoutOptions
from ..core.scores import loss
from ..core.scores.estimate import MAX_FULLY_SCORED_CELLS, Estimate


@public("neighbors_key", "random_state")
def cross_entropy(
    adata: Data,
    basis: Name = "umap",
    *,
    a: float | None = None,
    b: float | None = None,
    use: UseArgument = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> Estimate:
    """Return UMAP's loss: how far the embedding's similarities q are from the graph's memberships p.

    It is the sum over all pairs of cells of p log(p / q) + (1 - p) log((1 - p) / (1 - q)), where
    q = 1 / (1 + a d^2b) is kept 1e-12 away from 0 and 1. Above 20,000 cells, every edge counts and the
    other pairs are sampled. It depends on the embedding's scale and grows with the square of the
    number of cells, so compare it only between layouts of one graph under one `a` and `b`.

    Parameters
    ----------
    {scored}
    a, b
        The similarity's parameters. By default those recorded with the embedding.
    use
        The graph, by default the one that the embedding was made from. An outdated one is rebuilt.
    rng
        The seed of the sample.
    {n_jobs}

    Returns
    -------
    A float with a `standard_error`. Lower is better.
    """
    with working(n_jobs) as workers:
        embedding, named = read_scored(adata, basis, workers), Use.of(adata, use)
        options = embedding.options("Pass `a` and `b`.") if a is None and b is None else layout_options(a=a, b=b)
        if not (any(named) or embedding.made_from(adata) or find_graph(adata, embedding.graph_key)):
            raise KeyError(
                f"There is no graph under `uns[{embedding.graph_key!r}]`. Run `pp.neighbors`, or set `use`."
            )
        return loss_of(adata, embedding, options, named, resolve_seed(rng), workers)


def loss_of(
    adata: Data, embedding: Embedding, options: LayoutOptions, use: Use, seed: int, workers: Workers
) -> Estimate:
    """Return the loss against the embedding's graph."""
    graph = embedding.graph(adata, use, seed, Changes(), workers).graph.connectivities
    scaled_a = options.a * embedding.geometry.scale ** (2 * options.b)
    sampling_seed = None if adata.n_obs <= MAX_FULLY_SCORED_CELLS else seed
    return loss.cross_entropy(graph, distances_of(embedding, workers), scaled_a, options.b, sampling_seed, workers)
