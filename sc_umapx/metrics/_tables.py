from collections.abc import Sequence
from contextlib import suppress

import pandas as pd

from .._adata.graphs import find_graph
from .._adata.scorer import (
    MetricArgument,
    Scorer,
    UseArgument,
    as_one_view,
    read_compared,
    read_groups,
    read_scored,
    read_source,
    space_of,
)
from .._adata.slots import Data, Name
from .._adata.sources import Use
from .._runtime import Seed, resolve_seed, working
from .._spelling import public
from ._loss import loss_of


@public("use_rep", "neighbors_key", "random_state")
def quality(
    adata: Data,
    basis: Name = "umap",
    *,
    label_key: Name | None = None,
    batch_key: Name | None = None,
    n_neighbors: int = 15,
    use: UseArgument = None,
    metric: MetricArgument = None,
    n_samples: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Score what an embedding keeps of the data: neighbors, distances and density.

    Parameters
    ----------
    {scored}
    label_key, batch_key
        Columns of `obs` with cell types and with batches. Missing values are left out.
    {source}
    {samples}
    {n_jobs}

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
    seed = resolve_seed(rng)
    with working(n_jobs) as workers:
        embedding = read_scored(adata, basis, workers)
        groups = read_groups(adata, label_key, "label_key"), read_groups(adata, batch_key, "batch_key")
        view = as_one_view(read_source(adata, embedding, use, metric, workers)[0], workers)
        scores = Scorer.of(view, n_neighbors, n_samples, seed, workers).scores(embedding, *groups)
        key = Use.of(adata, use).graph
        stored = find_graph(adata, key or embedding.graph_key)
        if embedding.params and stored and (key or embedding.shows(adata, stored, workers)):
            with suppress(ValueError):  # the other scores do not need a graph, which may be past rebuilding
                scores["cross_entropy"] = loss_of(adata, embedding, embedding.options(), Use(key), seed, workers)
    rows = [(float(score), score.standard_error) for score in scores.values()]
    return pd.DataFrame(rows, pd.Index(list(scores), name="score"), ["value", "standard_error"])


@public("use_rep", "neighbors_key", "random_state")
def compare(
    adata: Data,
    bases: Name | Sequence[Name],
    *,
    baseline: bool = True,
    label_key: Name | None = None,
    batch_key: Name | None = None,
    n_neighbors: int = 15,
    use: UseArgument = None,
    metric: MetricArgument = None,
    n_samples: int | None = None,
    rng: Seed = None,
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
    {source}
    {samples}
    {n_jobs}

    Returns
    -------
    A row for each embedding, named as in `bases`, and a column for each score of :func:`quality` but
    the cross-entropy, which does not compare between methods. `attrs["standard_error"]` maps each score
    to its errors by row. The name of the columns, and `attrs["space"]`, say what all were scored against:
    an embedding made from that space has an advantage.
    """
    with working(n_jobs) as workers:
        embeddings, view = read_compared(adata, bases, use, metric, workers, baseline=baseline)
        groups = read_groups(adata, label_key, "label_key"), read_groups(adata, batch_key, "batch_key")
        scorer = Scorer.of(view, n_neighbors, n_samples, resolve_seed(rng), workers)
        rows = [scorer.scores(embedding, *groups) for embedding in embeddings.values()]
    names = pd.Index(list(embeddings), name="basis")
    table = pd.DataFrame(rows, names, dtype=float).rename_axis(columns=f"against {space_of(view)}")
    table.attrs["space"] = space_of(view)
    errors = pd.DataFrame([{name: score.standard_error for name, score in row.items()} for row in rows], names)
    table.attrs["standard_error"] = errors.to_dict()
    return table
