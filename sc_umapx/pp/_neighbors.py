from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Literal

from anndata import AnnData

from .._graph.build import PRECOMPUTED, Recipe, build_single, graph_from_distances
from .._graph.joint import JointRecipe, ViewRecipe, build_joint
from .._runtime import Seed, resolve_seed, whole_number, working
from .._slots.changes import Changes, check_writable
from .._slots.graphs import GraphResult, read_distances, reserve_graph_key, write_graph
from .._slots.views import name_reps
from ..core.backend.workers import Workers
from ..core.graph.coalesce import Combine
from ._arguments import PerView, check_combine, checked_weights, view_names, view_recipes, whole_calibration


def neighbors(
    adata: AnnData,
    n_neighbors: int = 15,
    n_pcs: PerView[int | None] = None,
    *,
    distances: Any = None,
    use_rep: str | Sequence[str] | None = None,
    combine: Combine = "intersection",
    weights: Sequence[float] | Mapping[str, float] | None = None,
    knn: bool = True,
    method: Literal["umap", "gauss", "jaccard"] = "umap",
    transformer: Any = None,
    metric: PerView[str | Callable[..., float] | None] = None,
    metric_kwds: Mapping[str, Any] | Sequence[Mapping[str, Any] | None] = MappingProxyType({}),
    local_connectivity: PerView[float] = 1.0,
    set_op_mix_ratio: float = 1.0,
    bandwidth: PerView[float] = 1.0,
    random_state: Seed = 0,
    rng: Seed = None,
    n_jobs: int | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find each cell's nearest neighbors, and turn them into UMAP's fuzzy graph.

    This replaces :func:`scanpy.pp.neighbors`. The search is exact up to 10,000 cells. Above, it
    measures its own recall on a sample and looks as widely as the data needs.

    Several views of the cells, such as RNA and protein, give one joint graph. `n_pcs`, `metric`,
    `metric_kwds`, `local_connectivity` and `bandwidth` may then be lists with an item for each view,
    or dicts by view. A cell whose row in a view is all NaN, or that a modality lacks, is placed by its
    other views.

    Parameters
    ----------
    adata
        The cells, as an AnnData or a MuData.
    n_neighbors
        The size of a neighborhood, the cell itself included. Lowered, with a warning, to the number of cells.
    n_pcs
        Use only the first so many columns of the representation. 0 means `X`. With several views,
        one number applies to each PCA.
    distances
        Precomputed distances, or their key in `obsp`: a full matrix, or a sparse one with each
        cell's neighbors as the stored entries of its row. With several views, a dict of these by view.
    use_rep
        `"X"` or a key of `obsm`. By default `X` if it has at most 50 variables, and otherwise the
        PCA, which is computed with a warning if it is missing. A list names several views,
        the anchor first; these may also be categorical columns of `obs` and distances in `obsp`. In a
        MuData, `"rna"` is that modality's default and `"rna:X_pca"` any of its views; the default is
        every modality, with RNA as the anchor.
    combine
        With several views, `"intersection"` joins cells that are near in all of them, `"union"` in any.
    weights
        How much each view counts. By default this is learned from how well the views agree, and a view
        that does not agree at all is left out with a warning.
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
        So many nearest neighbors get the full weight of 1.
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
        The parameters. With several views, `["sc_umapx"]["views"]` holds each one's weight and agreement.
    `obs["view_agreement"]` or `obs[f"{key_added}_view_agreement"]`
        With several views, how near a cell's neighbors in the anchor are in the other views: 1 if
        identical, 0 if no nearer than any cell, NaN if the cell has no second view.
    """
    check_writable(adata, copy=copy)
    _check_search(method, transformer, knn=knn)
    check_combine(combine)
    names = view_names(adata, use_rep, distances)
    views = view_recipes(adata, names, n_pcs, metric, metric_kwds, local_connectivity, bandwidth, distances)
    recipe = Recipe(
        n_neighbors=whole_number("n_neighbors", n_neighbors, 2),
        calibration=whole_calibration(local_connectivity, bandwidth, set_op_mix_ratio),
        seed=resolve_seed(random_state, rng),
        transformer=transformer,
        method=method,
        knn=knn,
    )
    given_weights = None if weights is None else checked_weights(adata, [view.name for view in views], weights)
    changes = Changes()
    key = reserve_graph_key(adata, key_added, changes)
    with working(n_jobs) as workers:
        if len(views) > 1:
            if method != "umap" or transformer not in (None, "sklearn"):
                raise ValueError("Several views need `method='umap'`, and `transformer` None or 'sklearn'.")
            result = build_joint(adata, JointRecipe(views, recipe, combine, given_weights), changes, workers)[0]
        else:
            result = _single(adata, views[0], recipe, changes, workers)
    write_graph(result, key, changes)
    return changes.commit(adata, copy=copy)


def _single(adata: AnnData, view: ViewRecipe, recipe: Recipe, changes: Changes, workers: Workers) -> GraphResult:
    calibration = replace(view.calibration, set_op_mix_ratio=recipe.calibration.set_op_mix_ratio)
    recipe = replace(recipe, n_pcs=view.n_pcs, metric=view.metric, calibration=calibration)
    if view.distances is not None:
        result = graph_from_distances(*read_distances(adata, view.distances), adata.n_obs, recipe, workers)
        result.params.update(name_reps(adata, {}))
        return result
    use_rep = view.name or ("X" if view.metric.name == PRECOMPUTED else None)
    return build_single(adata, replace(recipe, use_rep=use_rep), changes, workers)[0]


def _check_search(method: str, transformer: Any, *, knn: bool) -> None:
    if method not in {"umap", "gauss", "jaccard"}:
        raise ValueError(f"`method` must be 'umap', 'gauss' or 'jaccard', not {method!r}.")
    if not knn and method != "gauss":
        raise ValueError("`knn=False` needs `method='gauss'`.")
    if transformer not in (None, "sklearn", "pynndescent") and not hasattr(transformer, "fit_transform"):
        raise ValueError(
            f"`transformer` must be 'sklearn', 'pynndescent' or have `fit_transform`, not {transformer!r}."
        )
