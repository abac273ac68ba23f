from collections.abc import Callable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Literal

from anndata import AnnData

from .._graph.build import PRECOMPUTED, Recipe, build_graph, graph_from_distances
from .._runtime import Seed, real_numbers, resolve_seed, whole_number, working
from .._slots.changes import Changes, check_writable
from .._slots.graphs import read_distances, reserve_graph_key, write_graph
from .._slots.views import choose_view
from ..core.fuzzy import Calibration
from ..core.search.nearest import Metric


def neighbors(
    adata: AnnData,
    n_neighbors: int = 15,
    n_pcs: int | None = None,
    *,
    distances: Any = None,
    use_rep: str | None = None,
    knn: bool = True,
    method: Literal["umap", "gauss", "jaccard"] = "umap",
    transformer: Any = None,
    metric: str | Callable[..., float] | None = None,
    metric_kwds: Mapping[str, Any] = MappingProxyType({}),
    local_connectivity: float = 1.0,
    set_op_mix_ratio: float = 1.0,
    bandwidth: float = 1.0,
    random_state: Seed = 0,
    rng: Seed = None,
    n_jobs: int | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find each cell's nearest neighbours, and turn them into UMAP's fuzzy graph.

    This replaces :func:`scanpy.pp.neighbors`. The search is exact up to 10,000 cells. Above, it
    measures its own recall on a sample and looks as widely as the data needs.

    Parameters
    ----------
    adata
        The cells.
    n_neighbors
        The size of a neighbourhood, the cell itself included. Lowered, with a warning, to the number of cells.
    n_pcs
        Use only the first so many columns of the representation. 0 means `X`.
    distances
        Precomputed distances, or their key in `obsp`: a full matrix, or a sparse one with each
        cell's neighbours as the stored entries of its row.
    use_rep
        `"X"` or a key of `obsm`. By default `X` if it has at most 50 variables, and otherwise the
        PCA, which is computed with a warning if it is missing.
    knn, method
        Anything but the defaults asks for another kernel than UMAP's, which scanpy then computes.
    transformer
        `"sklearn"` for an exact search at any size, `"pynndescent"`, or an object like
        :class:`~sklearn.neighbors.KNeighborsTransformer`, whose own settings then hold.
    metric
        `"euclidean"` (the default), `"cosine"` and `"correlation"` take the fast path. Other names
        and functions of two rows go to pynndescent. Under cosine an all-zero row, and under
        correlation a constant one, is at distance 0 from its like and 1 from all others.
    metric_kwds
        Options for the metric.
    local_connectivity
        So many nearest neighbours get the full weight of 1.
    set_op_mix_ratio
        1 keeps an edge that either of its cells chose (fuzzy union), 0 only those that both did.
    bandwidth
        Each cell's weights sum to this multiple of log2(`n_neighbors`).
    random_state, rng
        The seed, under either name. Only pynndescent uses it; our own search depends on the data alone.
    n_jobs
        The number of threads, by default all CPUs that the process may use. It never changes the result.
    key_added
        Store the graph under this name instead of the default keys.
    copy
        Return a changed copy and leave `adata` as it is.

    Returns
    -------
    None, or the copy. These slots are written:

    `obsp["connectivities"]` or `obsp[f"{key_added}_connectivities"]`
        The symmetric weights, in (0, 1].
    `obsp["distances"]` or `obsp[f"{key_added}_distances"]`
        The distances to each cell's `n_neighbors - 1` nearest other cells, nearest first.
    `uns["neighbors"]` or `uns[key_added]`
        The parameters.
    """
    check_writable(adata, copy=copy)
    _check_search(method, transformer, metric, knn=knn)
    calibration = real_numbers(
        local_connectivity=local_connectivity, bandwidth=bandwidth, set_op_mix_ratio=set_op_mix_ratio
    )
    recipe = Recipe(
        n_neighbors=whole_number("n_neighbors", n_neighbors, 2),
        use_rep=use_rep,
        n_pcs=None if n_pcs is None else whole_number("n_pcs", n_pcs, 0),
        metric=Metric(metric or "euclidean", metric_kwds or {}),
        calibration=Calibration(**calibration),
        seed=resolve_seed(random_state, rng),
        transformer=transformer,
        method=method,
        knn=knn,
    )
    changes = Changes()
    key = reserve_graph_key(adata, key_added, changes)
    with working(n_jobs) as workers:
        if distances is None:
            use_rep = "X" if use_rep is None and metric == PRECOMPUTED else use_rep
            result = build_graph(choose_view(adata, use_rep, recipe.n_pcs, changes), recipe, workers)
        else:
            recipe = replace(recipe, metric=Metric(metric or PRECOMPUTED))
            result = graph_from_distances(*read_distances(adata, distances), adata.n_obs, recipe, workers)
    write_graph(result, key, changes)
    return changes.commit(adata, copy=copy)


def _check_search(method: str, transformer: Any, metric: Any, *, knn: bool) -> None:
    if method not in {"umap", "gauss", "jaccard"}:
        raise ValueError(f"`method` must be 'umap', 'gauss' or 'jaccard', not {method!r}.")
    if not knn and method != "gauss":
        raise ValueError("`knn=False` needs `method='gauss'`.")
    if transformer not in (None, "sklearn", "pynndescent") and not hasattr(transformer, "fit_transform"):
        raise ValueError(
            f"`transformer` must be 'sklearn', 'pynndescent' or have `fit_transform`, not {transformer!r}."
        )
    if not (metric is None or isinstance(metric, str) or callable(metric)):
        raise TypeError(f"`metric` must be a name or a function, not {metric!r}.")
