"""What embeddings are scored against: the views that they stand for, and one sample of cells and pairs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from .._matrices import check_finite, magnitude
from .._runtime import check_memory, warn, whole_number
from ..core.arrays import Ints
from ..core.backend.workers import Workers
from ..core.neighbors.distances import Distances, Table, distances_for, distances_on_map
from ..core.neighbors.metric import Metric
from ..core.neighbors.search import euclidean_rows
from ..core.scores.distant import Triplets
from ..core.scores.estimate import MAX_FULLY_SCORED_CELLS, Estimate, sample_cells
from ..core.scores.local import Neighborhoods
from ..core.views import View, Views
from .maps import Embedding
from .records import GraphRecord
from .slots import LISTS, Data, Name, listed, read_group_column
from .sources import Use, check_readable, source_of
from .views import read_views, warn_if_changed, weigh_views

type UseArgument = Name | Sequence[Name] | None
type MetricArgument = str | Callable[..., float] | None

BASELINE = "PCA (2-D)"
JOINED = "the views "
MIN_SCORED_CELLS = 3
# Cells that are compared with all others in a large set; trustworthiness is then good to about 0.002.
N_SCORED_CELLS = 2048
# Keeping the nearest in order takes time by the square of their number.
MAX_NEIGHBORS = 1000
# Both sides' neighbors, distances and ranks, and their working copies.
BYTES_PER_RANK = 48


def read_scored(data: Data, basis: Name, workers: Workers) -> Embedding:
    """Return an embedding that can be scored."""
    embedding = Embedding.read(data, basis)
    slot, positions = f"obsm[{embedding.key!r}]", embedding.positions
    if len(positions) < MIN_SCORED_CELLS:
        raise ValueError(f"Scores need at least {MIN_SCORED_CELLS} cells, and `n_obs` is {len(positions)}.")
    check_finite(positions, slot, workers)
    if embedding.geometry.name == "poincare" and np.square(positions, dtype=np.float64).sum(axis=1).max() >= 1:
        raise ValueError(
            f"Its record in `uns` puts `{slot}` in the Poincaré disk, but it has points outside. "
            "Run `tl.umap` again, or delete that entry."
        )
    return embedding


def distances_of(embedding: Embedding, workers: Workers) -> Distances:
    """Return an embedding's distances, in its own space."""
    return distances_on_map(embedding.positions, embedding.geometry, workers)


def read_source(
    data: Data, embedding: Embedding | None, use: UseArgument, metric: MetricArgument, workers: Workers
) -> tuple[Views, GraphRecord]:
    """Return the present values of the views that an embedding stands for, or of those that `use` names."""
    named = Use.of(data, use)
    if embedding is None:
        record = source_of(data, named, workers, keeps_settings=False)
    else:
        record = embedding.source(data, named, workers, keeps_settings=False)
    if metric is not None:
        if len(record.views) > 1 and not named.views:
            raise ValueError("Each view of a joint graph has its own metric. Set `use` along with `metric`.")
        record = replace(record, views=[replace(view, metric=Metric(metric)) for view in record.views])
    check_readable(record)
    views = read_views(data, record.views, workers)
    warn_if_changed(record, views, workers)
    return weigh_views(record, views, workers), record


def as_one_view(views: Views, workers: Workers) -> View:
    """Return the views in which any two cells can be compared, side by side."""
    used = [view for view, weight in zip(views.views, views.weights, strict=True) if weight > 0]
    partial = ", ".join(f"`{view.name}`" for view in used if view.kind != "labels" and not view.present.all())
    if (joined := views.joined(workers)) is None:
        raise ValueError(f"Some cells lack each of {partial}. Score a subset of cells that share a view.")
    if partial:
        warn(f"Some cells lack {partial}, so the scores are those against the other views.")
    if joined.kind == "distances" and (sparse.issparse(joined.values) or np.isinf(joined.values).any()):
        raise ValueError(f"`{joined.name}` lacks the distances of most pairs. Name coordinates with `use`.")
    if len(views.views) > 1:
        weighed = zip(views.views, views.weights, strict=True)
        parts = [(view, weight) for view, weight in weighed if weight > 0 and view.kind != "labels"]
        names = [f"{view.name} ({weight:.2f})" for view, weight in parts if view.present.all()]
        return replace(joined, name=JOINED + " + ".join(names))
    return joined


def space_of(view: View) -> str:
    """Say what a view from `as_one_view` is, for the reader of a score. Several are named with their weights."""
    if view.kind == "distances" or view.name.startswith(JOINED):
        return view.name.removeprefix(JOINED)
    return f"{view.name} ({view.values.shape[1]} columns, {view.metric.name})"


def distances_in(view: View, workers: Workers) -> Distances:
    """Return the distances between a view's cells."""
    if view.kind == "distances":
        return Table(view.values.astype(np.float32, copy=False))
    return distances_for(view.values, view.metric, workers)


def read_compared(
    data: Data,
    bases: Name | Sequence[Name],
    use: UseArgument,
    metric: MetricArgument,
    workers: Workers,
    *,
    baseline: bool,
) -> tuple[dict[str, Embedding], View]:
    """Return embeddings by the names that the user gave them, and the view that the first stands for."""
    if isinstance(bases, LISTS) and not len(bases):
        raise ValueError("`bases` is empty. Name at least one key of `obsm`.")
    embeddings = [(basis, read_scored(data, basis, workers)) for basis in listed("bases", bases)]
    view = as_one_view(read_source(data, embeddings[0][1], use, metric, workers)[0], workers)
    named = {basis if isinstance(basis, str) else embedding.key: embedding for basis, embedding in embeddings}
    return named | ({BASELINE: _two_components(view, workers)} if baseline else {}), view


def _two_components(view: View, workers: Workers) -> Embedding:
    """Return the first two principal components; under an angular metric, those of the rows' directions."""
    from sklearn.decomposition import PCA

    rows = view.space(1, workers).points if view.kind == "distances" else view.values
    if not (sparse.issparse(rows) and min(rows.shape) > 2 and view.metric.name == "euclidean"):
        rows = euclidean_rows(rows, view.metric, workers)
        rows -= rows.mean(axis=0, dtype=np.float64)
        rows /= magnitude(rows, workers) or 1
    with np.errstate(invalid="ignore"):  # identical cells have no variance to explain
        return Embedding(BASELINE, PCA(2, random_state=0).fit_transform(rows))


@dataclass(frozen=True)
class Scorer:
    """The distances in the data, the cells whose neighborhoods are scored, and the size of those."""

    data: Distances
    cells: Ints
    k: int
    seed: int
    workers: Workers

    @classmethod
    def of(cls, view: View, n_neighbors: int, n_samples: int | None, seed: int, workers: Workers) -> Self:
        """Check the public arguments, and draw the sample."""
        n_cells, k = len(view.present), whole_number("n_neighbors", n_neighbors, 1)
        if k > (most := (n_cells - 1) // 2):  # beyond half of the cells, the scores have no fixed range
            warn(f"There are only {n_cells} cells, so `n_neighbors` is {most}, not {k}.")
        if min(k, most) > MAX_NEIGHBORS:
            raise ValueError(
                f"`n_neighbors` can be at most {MAX_NEIGHBORS}, not {k}. "
                "For a wider scale, read the triplets and distances of `metrics.quality`."
            )
        if n_samples is None:
            n_samples = n_cells if n_cells <= MAX_FULLY_SCORED_CELLS else N_SCORED_CELLS
        cells, k = sample_cells(n_cells, whole_number("n_samples", n_samples, 2), seed), min(k, most)
        what = f"Scoring {len(cells):,} cells with `n_neighbors={k}`"
        check_memory(BYTES_PER_RANK * len(cells) * k, what, "Lower `n_neighbors` or `n_samples`.")
        return cls(distances_in(view, workers), cells, k, seed, workers)

    def neighborhoods(self, embedding: Embedding) -> Neighborhoods:
        """Return the local scores of an embedding, not yet computed."""
        return Neighborhoods(self.data, distances_of(embedding, self.workers), self.cells, self.k, self.workers)

    def scores(
        self, embedding: Embedding, labels: Ints | None = None, batches: Ints | None = None
    ) -> dict[str, Estimate]:
        """Return all scores that do not depend on the embedding's scale."""
        near = self.neighborhoods(embedding)
        far = Triplets.sample(self.data, near.embedding, self.seed, self.workers)
        scores = {
            "trustworthiness": near.trustworthiness(),
            "continuity": near.continuity(),
            "neighbor_recall": near.recall(),
            "triplet_accuracy": far.accuracy(),
            "distance_correlation": far.distance_correlation(),
            "distance_rank_correlation": far.rank_correlation(),
            "density_correlation": near.density_correlation(),
        }
        if labels is not None:
            scores["label_purity"] = near.purity(labels)
        if batches is not None:
            scores["batch_mixing"] = near.mixing(batches)
        return scores


def read_groups(data: Any, name: Name | None, parameter: str) -> Ints | None:
    """Return a column of `obs` as group numbers, with -1 for a missing value."""
    if name is None:
        return None
    return pd.factorize(read_group_column(data, name, parameter))[0].astype(np.int32)
