from collections.abc import Iterator
from contextlib import contextmanager

from anndata import AnnData

from .._runtime import Seed, resolve_seed, working
from .._scoring.embedding import Embedding
from .._scoring.judge import Judge
from .._scoring.source import MetricArgument, RepArgument, read_source
from ..core.scores.estimate import Estimate
from ..core.scores.local import Neighborhoods
from ._docs import with_shared_parameters


@with_shared_parameters
def trustworthiness(
    adata: AnnData,
    basis: str = "umap",
    *,
    n_neighbors: int = 15,
    use_rep: RepArgument = None,
    metric: MetricArgument = None,
    neighbors_key: str | None = None,
    n_samples: int | None = None,
    random_state: Seed = 0,
    n_jobs: int | None = None,
) -> Estimate:
    """Score whether cells that look like neighbors are near each other in the data.

    This is :func:`sklearn.manifold.trustworthiness` in linear memory, and from a sample in large sets.
    Cells at equal distances all take the best of their ranks.

    Parameters
    ----------
    adata
        The cells, as AnnData or MuData. Nothing is written.
    basis
        The embedding's key in `obsm`, with or without `"X_"`.
    {shared}

    Returns
    -------
    A float with a `standard_error`: 1 if there are no false neighbors, and about 0.5 for random places.
    """
    with _opened(
        adata, basis, n_neighbors, use_rep, metric, neighbors_key, n_samples, random_state, n_jobs
    ) as near:
        return near.trustworthiness()


@with_shared_parameters
def continuity(
    adata: AnnData,
    basis: str = "umap",
    *,
    n_neighbors: int = 15,
    use_rep: RepArgument = None,
    metric: MetricArgument = None,
    neighbors_key: str | None = None,
    n_samples: int | None = None,
    random_state: Seed = 0,
    n_jobs: int | None = None,
) -> Estimate:
    """Score whether neighbors in the data stay near each other in the embedding.

    This is :func:`trustworthiness` with the two sides exchanged.

    Parameters
    ----------
    adata
        The cells, as AnnData or MuData. Nothing is written.
    basis
        The embedding's key in `obsm`, with or without `"X_"`.
    {shared}

    Returns
    -------
    A float with a `standard_error`: 1 if no neighbors are torn apart, and about 0.5 for random places.
    """
    with _opened(
        adata, basis, n_neighbors, use_rep, metric, neighbors_key, n_samples, random_state, n_jobs
    ) as near:
        return near.continuity()


@contextmanager
def _opened(
    adata: AnnData,
    basis: str,
    n_neighbors: int,
    use_rep: RepArgument,
    metric: MetricArgument,
    neighbors_key: str | None,
    n_samples: int | None,
    random_state: Seed,
    n_jobs: int | None,
) -> Iterator[Neighborhoods]:
    with working(n_jobs) as workers:
        embedding = Embedding.read(adata, basis, workers, neighbors_key)
        source = read_source(adata, embedding.neighbors_key, workers, use_rep, metric)
        judge = Judge.of(source, n_neighbors, n_samples, resolve_seed(random_state), workers)
        yield judge.neighborhoods(embedding.ruler(workers))
