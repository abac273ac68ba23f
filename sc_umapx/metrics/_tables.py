from collections.abc import Sequence

import pandas as pd
from anndata import AnnData

from .._runtime import Seed, resolve_seed, working
from .._scoring.embedding import Embedding
from .._scoring.judge import Judge, read_groups
from .._scoring.source import MetricArgument, RepArgument, read_source
from ._docs import with_shared_parameters
from ._loss import stored_loss


@with_shared_parameters
def quality(
    adata: AnnData,
    basis: str = "umap",
    *,
    label_key: str | None = None,
    batch_key: str | None = None,
    n_neighbors: int = 15,
    use_rep: RepArgument = None,
    metric: MetricArgument = None,
    neighbors_key: str | None = None,
    n_samples: int | None = None,
    random_state: Seed = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Score what an embedding keeps of the data: neighbors, distances and density.

    Parameters
    ----------
    adata
        The cells, as AnnData or MuData. Nothing is written.
    basis
        The embedding's key in `obsm`, with or without `"X_"`.
    label_key, batch_key
        Columns of `obs` with cell types and with batches. Missing values are left out.
    {shared}

    Returns
    -------
    The columns `value` and `standard_error`, and these rows. Higher is better in all but the last.
    A score that the data leaves undefined, such as the mixing of one batch, is NaN.

    `trustworthiness`, `continuity`
        See :func:`trustworthiness` and :func:`continuity`.
    `neighbor_recall`
        The share of a cell's neighbors in the embedding that are its neighbors in the data.
    `triplet_accuracy`
        How often the nearer of two random cells to a third is the same on both sides. Chance is 0.5.
    `distance_correlation`, `distance_rank_correlation`
        Pearson's and Spearman's correlation of the distances of random pairs.
    `density_correlation`
        Pearson's correlation of the log of the mean squared distance to a cell's neighbors.
    `label_purity`
        With `label_key`, the share of neighbors in the embedding that have the cell's label.
    `batch_mixing`
        With `batch_key`, the share of those from other batches, over what shuffled batches would give.
    `cross_entropy`
        For a UMAP whose graph is stored; see :func:`cross_entropy`.
    """
    seed = resolve_seed(random_state)
    with working(n_jobs) as workers:
        embedding = Embedding.read(adata, basis, workers, neighbors_key)
        groups = read_groups(adata, label_key, "label_key"), read_groups(adata, batch_key, "batch_key")
        source = read_source(adata, embedding.neighbors_key, workers, use_rep, metric)
        scores = Judge.of(source, n_neighbors, n_samples, seed, workers).scores(embedding, *groups)
        if (
            embedding.params
            and (loss := stored_loss(adata, embedding, embedding.params, seed, workers)) is not None
        ):
            scores["cross_entropy"] = loss
    rows = [(float(score), score.standard_error) for score in scores.values()]
    return pd.DataFrame(rows, pd.Index(list(scores), name="score"), ["value", "standard_error"])


@with_shared_parameters
def compare(
    adata: AnnData,
    bases: str | Sequence[str],
    *,
    baseline: bool = True,
    label_key: str | None = None,
    batch_key: str | None = None,
    n_neighbors: int = 15,
    use_rep: RepArgument = None,
    metric: MetricArgument = None,
    neighbors_key: str | None = None,
    n_samples: int | None = None,
    random_state: Seed = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Score several embeddings against the same data, on the same samples, beside a 2-D PCA.

    Parameters
    ----------
    adata
        The cells, as AnnData or MuData. Nothing is written.
    bases
        Keys of `obsm`, with or without `"X_"`, from any method. All columns of each count. The first
        decides which graph's coordinates all are scored against.
    baseline
        Add the first two principal components of those coordinates, as the row `"PCA (2-D)"`.
    label_key, batch_key
        Columns of `obs` with cell types and with batches. Missing values are left out.
    {shared}

    Returns
    -------
    A row for each embedding, named as in `bases`, and a column for each score of :func:`quality` but
    the cross-entropy, which does not compare between methods. `attrs["standard_error"]` maps each score
    to its errors by row.
    """
    with working(n_jobs) as workers:
        embeddings = Embedding.read_all(adata, bases, workers, neighbors_key)
        groups = read_groups(adata, label_key, "label_key"), read_groups(adata, batch_key, "batch_key")
        source = read_source(adata, embeddings[0].neighbors_key, workers, use_rep, metric)
        judge = Judge.of(source, n_neighbors, n_samples, resolve_seed(random_state), workers)
        embeddings += [source.baseline(workers)] if baseline else []
        rows = [judge.scores(embedding, *groups) for embedding in embeddings]
    names = pd.Index([embedding.label for embedding in embeddings], name="basis")
    table = pd.DataFrame(rows, names, dtype=float)
    errors = pd.DataFrame([{name: score.standard_error for name, score in row.items()} for row in rows], names)
    table.attrs["standard_error"] = errors.to_dict()
    return table
