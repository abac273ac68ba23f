from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from .._adata.arguments import PerView, check_combine, checked_weights, choose_views, is_per_view, with_settings
from .._adata.changes import Changes, check_writable
from .._adata.graphs import GraphMatrices, build_graph, matrices_of, new_graph_keys, write_graph
from .._adata.records import GraphRecord
from .._adata.slots import Data, Name
from .._runtime import Seed, real_numbers, resolve_seed, whole_number, working
from .._spelling import public
from ..core.graph.coalesce import Combine
from ..core.graph.fuzzy import Calibration
from ..core.views import GraphOptions


@public("use_rep", "random_state", "key_added", "copy")
def neighbors(
    adata: Data,
    n_neighbors: int = 15,
    n_pcs: PerView[int | None] = None,
    *,
    distances: Any = None,
    use: Name | Sequence[Name] | None = None,
    combine: Combine = "intersection",
    weights: Sequence[float] | Mapping[Name, float] | None = None,
    knn: bool = True,
    method: Literal["umap", "gauss", "jaccard"] = "umap",
    transformer: Any = None,
    metric: PerView[str | Callable[..., float] | None] = None,
    metric_kwds: Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None = None,
    local_connectivity: PerView[float] = 1.0,
    set_op_mix_ratio: float = 1.0,
    bandwidth: PerView[float] = 1.0,
    rng: Seed = None,
    n_jobs: int | None = None,
    out: Name | Mapping[str, Name] | bool = False,
) -> GraphMatrices | None:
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
        Precomputed distances, or their place in `obsp`: a full matrix, or a sparse one with each
        cell's neighbors as the stored entries of its row. One triangle is enough. With several views,
        a dict of these by view.
    use
        The representation: `A.X`, `A.layers[key]` or `A.obsm[key]`, such an accessor's string, or a plain key.
        By default `X` if it has at most 50 variables, and otherwise the PCA, which is computed with a warning
        if it is missing. A list names several views, the anchor first; these may also be categorical columns
        of `obs` and distances in `obsp`. In a MuData, `"rna:X_pca"` is a view of a modality, and `"rna"` the
        one that its own graph was built from, or else its default. The default there is every modality.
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
    rng
        The seed. Only pynndescent uses it; our own search depends on the data alone.
    {n_jobs}
    out
        Where in `obsp` to store the weights, as in `A.obsp["rna"]`, or a dict of the places of
        `"connectivities"` and `"distances"`. True returns both, and stores nothing.

    Returns
    -------
    None, unless `out` is True. With `out=A.obsp[key]`, the slots in brackets are written instead.

    `obsp["connectivities"]` (`obsp[key]`)
        The symmetric weights, in (0, 1].
    `obsp["distances"]` (`obsp[f"{key}_distances"]`)
        The distances to each cell's `n_neighbors - 1` nearest other cells, nearest first.
    `uns["neighbors"]` (`uns[key]`)
        The parameters. With several views, `["sc_umapx"]["views"]` holds each one's weight and agreement.
    `obs["view_agreement"]` (`obs[f"{key}_view_agreement"]`)
        With several views, how near a cell's neighbors in the anchor are in the other views: 1 if
        identical, 0 if no nearer than any cell, NaN if the cell has no second view.
    """
    check_writable(adata)
    _check_search(method, transformer, knn=knn)
    changes, keys = Changes(), new_graph_keys(adata, out)
    calibration = {"local_connectivity": local_connectivity, "bandwidth": bandwidth}
    with working(n_jobs) as workers:
        views = choose_views(adata, use, distances, metric, workers)
        views = with_settings(adata, views, n_pcs, metric, metric_kwds, **calibration)
        if len(views) > 1 and (method != "umap" or transformer not in (None, "sklearn")):
            raise ValueError("Several views need `method='umap'`, and `transformer` None or 'sklearn'.")
        shared = real_numbers(**{name: value for name, value in calibration.items() if not is_per_view(value)})
        whole = views[0].calibration if len(views) == 1 else Calibration(**shared)
        is_named = isinstance(transformer, str | None)
        options = GraphOptions(
            whole_number("n_neighbors", n_neighbors, 2),
            replace(whole, **real_numbers(set_op_mix_ratio=set_op_mix_ratio)),
            check_combine(combine),
            None if weights is None else checked_weights(adata, [view.name for view in views], weights),
            transformer if is_named else type(transformer).__name__,
            resolve_seed(rng),
        )
        record = GraphRecord(views, options, keys, method, knn, None if is_named else transformer)
        built = build_graph(adata, record, changes, workers)
    if out is True:
        return matrices_of(built)
    write_graph(adata, built, changes)
    changes.commit(adata)
    return None


def _check_search(method: str, transformer: Any, *, knn: bool) -> None:
    if method not in {"umap", "gauss", "jaccard"}:
        raise ValueError(f"`method` must be 'umap', 'gauss' or 'jaccard', not {method!r}.")
    if not knn and method != "gauss":
        raise ValueError("`knn=False` needs `method='gauss'`.")
    if transformer not in (None, "sklearn", "pynndescent") and not hasattr(transformer, "fit_transform"):
        raise ValueError(
            f"`transformer` must be 'sklearn', 'pynndescent' or have `fit_transform`, not {transformer!r}."
        )
