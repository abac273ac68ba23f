"""A distance between rows, and the one place that knows which library computes it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from ..arrays import Array, Matrix, dense
from .frame import METRICS

ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "taxicab": "manhattan"}
SPARSE_METRICS = {"euclidean", "cosine", "manhattan"}
SCIKIT_LEARN_ONLY = {"haversine", "nan_euclidean"}
# scipy's name for the one option of these metrics. Without it, scipy would estimate it from each block anew.
REQUIRED_OPTION = {"seuclidean": "V", "mahalanobis": "VI"}
# Sparse rows are made dense so many values at a time.
DENSE_BLOCK_VALUES = 1 << 20


@dataclass(frozen=True)
class Metric:
    """A distance, by name or as a function of two rows, and its options."""

    function: str | Callable[..., float] = "euclidean"
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (isinstance(self.function, str) or callable(self.function)):
            raise TypeError(f"`metric` must be a name or a function, not {self.function!r}.")

    @property
    def name(self) -> str:
        """The usual name."""
        if isinstance(self.function, str):
            return ALIASES.get(self.function, self.function)
        return f"callable {getattr(self.function, '__name__', type(self.function).__name__)}"

    @property
    def is_tuned(self) -> bool:
        """Whether our own index searches by it."""
        return self.name in METRICS and not self.options

    @property
    def is_lost(self) -> bool:
        """Whether it was a function, of which a record has kept only the name."""
        return isinstance(self.function, str) and self.function.startswith("callable")

    def pairwise(self, left: Matrix, right: Matrix) -> Array:
        """Return the distance from each row of `left` to each row of `right`."""
        from scipy.spatial import distance

        if sparse.issparse(right) and self.name in SPARSE_METRICS:
            from sklearn.metrics import pairwise_distances

            return pairwise_distances(sparse.csr_matrix(left, dtype=right.dtype), right, self.name, **self.options)
        if sparse.issparse(right):
            step = max(1, DENSE_BLOCK_VALUES // right.shape[1])
            blocks = (dense(right[at : at + step]) for at in range(0, right.shape[0], step))
            return np.hstack([self.pairwise(left, block) for block in blocks])
        # Unlike scikit-learn, scipy never calls BLAS, whose rounding depends on the other rows.
        left, name, options = dense(left), self.name.replace("manhattan", "cityblock"), self.options
        if name in REQUIRED_OPTION:
            if not options:
                raise ValueError(f"The metric {name!r} needs its variances in `metric_kwds`.")
            options = dict(zip([REQUIRED_OPTION[name]], options.values(), strict=False))
        if name in SCIKIT_LEARN_ONLY:
            from sklearn.metrics import pairwise_distances

            found = np.vstack([pairwise_distances(row[None], right, name, **options) for row in left])
        elif name in {"dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule"}:
            found = distance.cdist(left != 0, right != 0, name, **options)
        elif hasattr(distance, name) or callable(self.function):
            found = distance.cdist(left, right, self.function if callable(self.function) else name, **options)
        else:
            function = self.compiled()
            found = distance.cdist(left, right, lambda one, other: function(one, other, *options.values()))
        # Ratios such as the cosine are 0 / 0 on empty rows, which are at 0 from their like and 1 from the rest.
        if np.isnan(found.sum()):
            for row, distances in zip(left, found, strict=True):
                distances[np.isnan(distances)] = (row != right[np.isnan(distances)]).any(axis=1)
        return np.maximum(found, 0, out=found)

    def compiled(self) -> Callable[..., float]:
        """Return it as a numba function, as pynndescent needs it."""
        import numba
        from pynndescent.distances import named_distances

        if callable(self.function):
            return self.function if numba.extending.is_jitted(self.function) else numba.njit(self.function)
        if self.name not in named_distances:
            raise ValueError(
                f"`metric` must be a function or one of {sorted(named_distances)}, not {self.name!r}."
            )
        return named_distances[self.name]
