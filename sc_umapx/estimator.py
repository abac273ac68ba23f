"""scikit-learn's face of the model: arrays in, arrays out."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ._matrices import as_distances, as_matrix, check_finite, label_codes
from ._options import STARTS, as_start, fitting_neighbors, layout_options
from ._runtime import Seed, real_numbers, resolve_seed, whole_number, working
from .core import model
from .core.arrays import Array, Matrix, Neighbors
from .core.backend.workers import Workers
from .core.graph.fuzzy import Calibration
from .core.layout.geometry import OutputMetric
from .core.neighbors.metric import Metric
from .core.transform.search import search_of
from .core.views import GraphOptions, View, Views


class _OnRows(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """What both estimators do with their input."""

    def _checked(self, X: Any, workers: Workers, *, reset: bool) -> Matrix:
        checked = validate_data(
            self, X, reset=reset, accept_sparse="csr", ensure_min_samples=1 + reset, copy=reset
        )
        check_finite(matrix := as_matrix(checked, "X"), "X", workers)
        return matrix

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.transformer_tags.preserves_dtype = True, ["float32"]
        tags.input_tags.pairwise = self.metric == "precomputed"
        return tags


class UMAP(_OnRows):
    """UMAP for any matrix, with umap-learn's names for the arguments and this package's defaults.

    It gives the same bits as :func:`~sc_umapx.tl.umap`, where the arguments are described in full.

    Parameters
    ----------
    n_neighbors, metric, metric_kwds, local_connectivity, set_op_mix_ratio
        As in :func:`~sc_umapx.pp.neighbors`. With `metric="precomputed"`, `X` holds distances, and there is
        no `transform`.
    n_components, min_dist, spread, a, b, negative_sample_rate, densmap, dens_lambda, dens_frac, output_metric
        As in :func:`~sc_umapx.tl.umap`.
    n_epochs, learning_rate, repulsion_strength, init, random_state, n_jobs
        Its `maxiter`, `alpha`, `gamma`, `init_pos`, `rng` and `n_jobs`.
    target_metric, target_weight
        How `y` is compared: as labels (`"categorical"`), of which -1 and missing ones are unknown, or by a
        metric. Its weight runs from 0, where it does not count, over 0.5, where it counts as `X` does, to 1.

    Attributes
    ----------
    embedding_
        The positions of the fitted rows, as float32.
    graph_
        Their symmetric fuzzy graph, as a CSR matrix.
    """

    def __init__(
        self,
        n_neighbors: int = 15,
        n_components: int = 2,
        *,
        metric: str | Callable[..., float] = "euclidean",
        metric_kwds: Mapping[str, Any] | None = None,
        output_metric: OutputMetric = "euclidean",
        n_epochs: int | None = None,
        learning_rate: float = 1.0,
        init: Any = "auto",
        min_dist: float = 0.5,
        spread: float = 1.0,
        n_jobs: int | None = None,
        set_op_mix_ratio: float = 1.0,
        local_connectivity: float = 1.0,
        repulsion_strength: float = 1.0,
        negative_sample_rate: float = 5,
        a: float | None = None,
        b: float | None = None,
        random_state: Seed = None,
        target_metric: str = "categorical",
        target_weight: float = 0.5,
        densmap: bool = False,
        dens_lambda: float = 2.0,
        dens_frac: float = 0.3,
    ) -> None:
        for name, value in list(locals().items())[1:]:
            setattr(self, name, value)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Embed the rows of `X`. `y` is a second view of them, which draws rows with one label together."""
        same = ("n_components", "min_dist", "spread", "a", "b", "negative_sample_rate", "output_metric")
        options = layout_options(
            **{name: getattr(self, name) for name in (*same, "densmap", "dens_lambda", "dens_frac")},
            maxiter=self.n_epochs,
            alpha=self.learning_rate,
            gamma=self.repulsion_strength,
        )
        with working(self.n_jobs) as workers:
            views, seed = (
                self._views(self._checked(X, workers, reset=True), y, workers),
                resolve_seed(self.random_state),
            )
            if not isinstance(start := self.init, str | None):
                start = as_start(start, "init", views.n_cells, options, workers)
            elif (start := STARTS.get(start)) is None:
                raise ValueError(
                    f"`init` must be an array or one of {[*filter(None, STARTS)]}, not {self.init!r}."
                )
            self._model = model.fit(views, options, seed, workers, start)
        self.embedding_, self.graph_ = self._model.layout.positions, self._model.connectivities.to_csr()
        self._n_features_out = options.n_columns
        return self

    def _views(self, matrix: Matrix, y: Any, workers: Workers) -> Views:
        present, weights = np.ones(matrix.shape[0], bool), None
        views = [View("X", matrix, present, "coordinates", Metric(self.metric, self.metric_kwds or {}))]
        if self.metric == "precomputed":
            views = [View("X", as_distances(matrix, "X", len(present)), present, "distances")]
        if not 0 <= (share := real_numbers(target_weight=self.target_weight)["target_weight"]) <= 1:
            raise ValueError(f"`target_weight` must be between 0 and 1, not {share}.")
        if y is not None and share and (target := self._target(y, len(present), workers)).present.sum() > 1:
            # Labels alone cannot place a row, so `X` always keeps some weight.
            views, weights = [*views, target], None if share == 0.5 else [max(1 - share, 0.01), share]
        n_neighbors = fitting_neighbors(whole_number("n_neighbors", self.n_neighbors, 2), len(present))
        calibration = real_numbers(
            local_connectivity=self.local_connectivity, set_op_mix_ratio=self.set_op_mix_ratio
        )
        return Views.weighed(
            views, GraphOptions(n_neighbors, Calibration(**calibration), weights=weights), workers
        )

    def _target(self, y: Any, n_rows: int, workers: Workers) -> View:
        if len(y := np.asarray(y)) != n_rows:
            raise ValueError(f"`y` has {len(y)} rows, and `X` has {n_rows}.")
        if self.target_metric != "categorical":
            check_finite(values := as_matrix(y, "y"), "y", workers)
            return View("y", values, np.ones(n_rows, bool), "coordinates", Metric(self.target_metric))
        if y.size != n_rows or (y.dtype.kind == "f" and (y % 1 > 0).any()):
            raise ValueError("`y` holds measurements. Give one column of labels, or set `target_metric`.")
        codes = label_codes(y.ravel())
        codes[np.isin(y.ravel().astype(str), ["-1", "-1.0"])] = -1
        return View("y", codes, codes >= 0, "labels")

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Embed the rows of `X`, and return their positions."""
        return self.fit(X, y).embedding_.copy()

    def transform(self, X: Any) -> Array:
        """Place each row of `X` on the fitted map, on its own. A row that was fitted gets its fitted position."""
        check_is_fitted(self)
        if (fitted := self._model.views.views[0]).kind == "distances":
            raise ValueError("New rows have no place among precomputed distances. Fit on coordinates.")
        with working(self.n_jobs) as workers:
            mapped = self._model.transform([matrix := self._checked(X, workers, reset=False)], workers)
        is_fitted = np.ravel((matrix != fitted.values[mapped.nearest]).sum(axis=1)) == 0
        return np.where(is_fitted[:, None], self.embedding_[mapped.nearest], mapped.positions)


class NeighborsTransformer(_OnRows):
    """The search of `pp.neighbors`, for whatever takes a :class:`~sklearn.neighbors.KNeighborsTransformer`.

    It is exact up to 10,000 fitted rows. Above, it measures its own recall and looks as widely as the data needs.

    Parameters
    ----------
    n_neighbors
        The number of neighbors. As in scikit-learn, distances come with one more, since a fitted row finds itself.
    mode
        Whether the result holds each neighbor's `"distance"`, or 1 for `"connectivity"`.
    metric, metric_params, n_jobs
        The `metric`, `metric_kwds` and `n_jobs` of :func:`~sc_umapx.pp.neighbors`.
    """

    def __init__(
        self,
        n_neighbors: int = 15,
        *,
        mode: Literal["distance", "connectivity"] = "distance",
        metric: str | Callable[..., float] = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.mode, self.n_jobs = n_neighbors, mode, n_jobs
        self.metric, self.metric_params = metric, metric_params

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep the rows to search among. `y` is ignored."""
        if self.mode not in {"distance", "connectivity"}:
            raise ValueError(f"`mode` must be 'distance' or 'connectivity', not {self.mode!r}.")
        with working(self.n_jobs) as workers:
            matrix = self._checked(X, workers, reset=True)
        self._view = View(
            "X", matrix, np.ones(matrix.shape[0], bool), metric=Metric(self.metric, self.metric_params or {})
        )
        self.n_samples_fit_ = self._n_features_out = matrix.shape[0]
        return self

    @property
    def _k(self) -> int:
        return min(
            whole_number("n_neighbors", self.n_neighbors, 1) + (self.mode == "distance"), self.n_samples_fit_
        )

    def fit_transform(self, X: Any, y: Any = None) -> sparse.csr_matrix:
        """Return each row's neighbors among the rows themselves, itself first."""
        own = np.arange(self.fit(X).n_samples_fit_, dtype=np.int32)[:, None]
        with working(self.n_jobs) as workers:
            size = fitting_neighbors(max(self._k, 2), len(own))
            found = Views([self._view], GraphOptions(size)).neighbors(workers).first(self._k - 1)
        return self._as_matrix(
            Neighbors(np.hstack([own, found.indices]), np.pad(found.distances, ((0, 0), (1, 0))))
        )

    def transform(self, X: Any) -> sparse.csr_matrix:
        """Return each row's neighbors among the fitted rows, nearest first."""
        check_is_fitted(self)
        with working(self.n_jobs) as workers:
            matrix = self._checked(X, workers, reset=False)
            search = search_of(self._view.values, self._view.metric, self._k, self._k, workers)
            return self._as_matrix(search.nearest([matrix], workers))

    def _as_matrix(self, found: Neighbors) -> sparse.csr_matrix:
        if (found.indices < 0).any():
            raise ValueError("Some rows have no finite distance to the fitted ones. Put both on the same scale.")
        values = found.distances if self.mode == "distance" else np.ones_like(found.distances)
        indptr = np.arange(len(values) + 1) * values.shape[1]
        return sparse.csr_matrix(
            (values.ravel(), found.indices.ravel(), indptr), (len(values), self.n_samples_fit_)
        )
