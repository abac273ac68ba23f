"""One sample of cells and pairs, by which any number of embeddings of them are scored alike."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from .._runtime import check_memory, warn, whole_number
from .._slots.names import read_column
from ..core.arrays import Ints
from ..core.backend.workers import Workers
from ..core.neighbors.distances import Distances
from ..core.scores.distant import Triplets
from ..core.scores.estimate import MAX_EXACT_CELLS, Estimate, sample_cells
from ..core.scores.local import Neighborhoods
from .embedding import Embedding
from .source import Source

# Cells that are compared with all others in a large set; trustworthiness is then good to about 0.002.
N_PROBES = 2048
# Keeping the nearest in order takes time by the square of their number.
MAX_NEIGHBORS = 1000
# Both sides' neighbors, distances and ranks, and their working copies.
BYTES_PER_NEIGHBOR = 48


@dataclass(frozen=True)
class Judge:
    """The distances in the data, the cells to look from, and the size of a neighborhood."""

    data: Distances
    probes: Ints
    k: int
    seed: int
    workers: Workers

    @classmethod
    def of(cls, source: Source, n_neighbors: int, n_samples: int | None, seed: int, workers: Workers) -> Self:
        """Check the public arguments, and draw the sample."""
        n_cells, k = source.matrix.shape[0], whole_number("n_neighbors", n_neighbors, 1)
        if k > (most := (n_cells - 1) // 2):  # beyond half of the cells, the scores have no fixed range
            warn(f"There are only {n_cells} cells, so `n_neighbors` is {most}, not {k}.")
        if min(k, most) > MAX_NEIGHBORS:
            raise ValueError(
                f"`n_neighbors` can be at most {MAX_NEIGHBORS}, not {k}. "
                "For a wider scale, read the triplets and distances of `metrics.quality`."
            )
        if n_samples is None:
            n_samples = n_cells if n_cells <= MAX_EXACT_CELLS else N_PROBES
        probes, k = sample_cells(n_cells, whole_number("n_samples", n_samples, 2), seed), min(k, most)
        what = f"Scoring {len(probes):,} cells with `n_neighbors={k}`"
        check_memory(BYTES_PER_NEIGHBOR * len(probes) * k, what, "Lower `n_neighbors` or `n_samples`.")
        return cls(source.ruler(workers), probes, k, seed, workers)

    def neighborhoods(self, embedding: Distances) -> Neighborhoods:
        """Return the local scores of an embedding, not yet computed."""
        return Neighborhoods(self.data, embedding, self.probes, self.k, self.workers)

    def scores(
        self, embedding: Embedding, labels: Ints | None = None, batches: Ints | None = None
    ) -> dict[str, Estimate]:
        """Return all scores that do not depend on the embedding's scale."""
        ruler = embedding.ruler(self.workers)
        near, far = self.neighborhoods(ruler), Triplets.sample(self.data, ruler, self.seed, self.workers)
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


def read_groups(data: Any, name: str | None, parameter: str) -> Ints | None:
    """Return a column of `obs` as group numbers, with -1 for a missing value."""
    if name is None:
        return None
    column = read_column(data, name, parameter)
    if pd.api.types.is_float_dtype(column) and (column.dropna() % 1 != 0).any():
        raise TypeError(
            f"`obs[{name!r}]` holds measurements, not groups. Set `{parameter}` to a categorical column."
        )
    return pd.factorize(column)[0].astype(np.int32)
