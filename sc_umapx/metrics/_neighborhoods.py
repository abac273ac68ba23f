from .._adata.scorer import MetricArgument, Scorer, UseArgument, as_one_view, read_scored, read_source
from .._adata.slots import Data, Name
from .._runtime import Seed, resolve_seed, working
from .._spelling import public
from ..core.scores.estimate import Estimate


@public("use_rep", "neighbors_key", "random_state")
def trustworthiness(
    adata: Data,
    basis: Name = "umap",
    *,
    n_neighbors: int = 15,
    use: UseArgument = None,
    metric: MetricArgument = None,
    n_samples: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> Estimate:
    """Score whether cells that look like neighbors are near each other in the data.

    This is :func:`sklearn.manifold.trustworthiness` in linear memory, and from a sample in large sets.
    Cells at equal distances all take the best of their ranks.

    Parameters
    ----------
    {scored}
    {source}
    {samples}
    {n_jobs}

    Returns
    -------
    A float with a `standard_error`: 1 if there are no false neighbors, and about 0.5 for random places.
    """
    with working(n_jobs) as workers:
        embedding = read_scored(adata, basis, workers)
        view = as_one_view(read_source(adata, embedding, use, metric, workers)[0], workers)
        return (
            Scorer.of(view, n_neighbors, n_samples, resolve_seed(rng), workers)
            .neighborhoods(embedding)
            .trustworthiness()
        )


@public("use_rep", "neighbors_key", "random_state")
def continuity(
    adata: Data,
    basis: Name = "umap",
    *,
    n_neighbors: int = 15,
    use: UseArgument = None,
    metric: MetricArgument = None,
    n_samples: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> Estimate:
    """Score whether neighbors in the data stay near each other in the embedding.

    This is :func:`trustworthiness` with the two sides exchanged.

    Parameters
    ----------
    {scored}
    {source}
    {samples}
    {n_jobs}

    Returns
    -------
    A float with a `standard_error`: 1 if no neighbors are torn apart, and about 0.5 for random places.
    """
    with working(n_jobs) as workers:
        embedding = read_scored(adata, basis, workers)
        view = as_one_view(read_source(adata, embedding, use, metric, workers)[0], workers)
        return (
            Scorer.of(view, n_neighbors, n_samples, resolve_seed(rng), workers)
            .neighborhoods(embedding)
            .continuity()
        )
