"""A UMAP for each combination of settings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from itertools import batched, product
from typing import Any

import numpy as np

from .._adata.arguments import check_combine, checked_weights, is_per_view, with_settings
from .._adata.changes import Changes
from .._adata.graphs import build_graph
from .._adata.maps import Embedding
from .._adata.records import GraphRecord
from .._adata.scorer import MetricArgument, UseArgument, read_source
from .._adata.slots import LISTS, Data, Name
from .._adata.sources import check_refit
from .._adata.starts import read_start
from .._adata.views import read_views, weigh_views
from .._options import fitting_neighbors, layout_options
from .._runtime import Seed, real_numbers, resolve_seed, whole_number, working
from .._spelling import public
from ..core.backend.workers import Workers
from ..core.layout.options import LayoutOptions
from ..core.model import NeighborGraph, embed
from ..pp._neighbors import _check_search
from ._draw import side_by_side
from ._figure import Axes, finish
from ._style import Style
from ._values import color_values

type Settings = dict[str, Any]

USUAL_NEIGHBORS, USUAL_MIN_DIST = (5, 15, 50), (0.05, 0.5, 1.0)
CALIBRATION = ("local_connectivity", "bandwidth")
# The arguments of `pp.neighbors` that decide the search. `n_neighbors` only cuts its result.
SEARCH = ("use", "n_pcs", "metric", "metric_kwds", "combine", "weights", "method", "knn", "transformer")
SEARCH_AND_WEIGHTS = (*SEARCH, *CALIBRATION, "set_op_mix_ratio")
LAYOUT = (*signature(layout_options).parameters.keys() - {"forces"}, "alpha", "gamma", "negative_sample_rate")
# Longer values, such as arrays of positions, are numbered in the titles.
MAX_SHOWN = 40


@public("use_rep", "neighbors_key", "random_state")
def parameter_grid(
    adata: Data,
    n_neighbors: int | Sequence[int] | None = None,
    min_dist: float | Sequence[float] | None = None,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    color: Name | None = None,
    use: UseArgument = None,
    metric: MetricArgument = None,
    umap_kwargs: dict[str, Any] | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    ax: Sequence[Axes] | None = None,
    show: bool | None = None,
    **kwargs: Any,
) -> Axes | list[Axes] | None:
    """Draw a UMAP for each combination of settings.

    What looks the same in every panel is in the data, not in the settings. Panels that differ only in
    `n_neighbors` or in the layout share one search. Nothing is stored.

    Parameters
    ----------
    adata
        The cells, as AnnData or MuData.
    n_neighbors, min_dist
        The settings of the rows, and of the columns. Without `vary`, by default 5, 15 and 50, and 0.05, 0.5 and 1.
        With it, by default the stored graph's `n_neighbors`, and a `min_dist` of 0.5.
    vary
        Other arguments of :func:`~sc_umapx.pp.neighbors` or of the layout in :func:`~sc_umapx.tl.umap`, each with
        a list of values, as in `{"n_pcs": [10, 30], "gamma": [1, 4]}`. They come between `n_neighbors` and
        `min_dist`, and the last setting with several values makes the columns.
    color
        A column of `obs`, or a variable.
    use, metric
        The views and their distance, or a graph whose views and other parameters are taken. By default the
        stored graph's, or the default views. A graph that is more than a search, such as BBKNN's, is refused.
    umap_kwargs
        Further arguments of the layout in :func:`~sc_umapx.tl.umap`, for every panel.
    rng, n_jobs
        As in :func:`~sc_umapx.tl.umap`.
    {axes}
    """
    fixed = {"rng" if name == "random_state" else name: value for name, value in (umap_kwargs or {}).items()}
    if graph_arguments := [name for name in fixed if name not in (*LAYOUT, "init_pos", "rng")]:
        raise ValueError(f"`umap_kwargs` is for the layout. Put {graph_arguments} in `vary`, each with a list.")
    swept = _swept(n_neighbors, min_dist, vary, fixed | _stated(use=use, metric=metric))
    # A panel is the position of its value in each list, since values may be arrays, which do not compare.
    cells = [dict(zip(swept, at, strict=True)) for at in product(*(range(len(each)) for each in swept.values()))]
    fixed = {"rng": resolve_seed(fixed.pop("rng", rng))} | fixed | _stated(use=use, metric=metric)
    settings = [fixed | {name: swept[name][at] for name, at in cell.items()} for cell in cells]
    layouts, searches = [_layout(each) for each in settings], dict[tuple[int, ...], list[int]]()
    for number, cell in enumerate(cells):
        searches.setdefault(tuple(at for name, at in cell.items() if name in SEARCH_AND_WEIGHTS), []).append(
            number
        )
    Style.of(kwargs)
    values, maps = None if color is None else color_values(adata, color, **kwargs), {}
    with working(n_jobs) as workers:
        records = [_record(adata, settings[numbers[0]], workers) for numbers in searches.values()]
        for record, numbers in zip(records, searches.values(), strict=True):
            sizes = {number: settings[number].get("n_neighbors", record.options.n_neighbors) for number in numbers}
            for size, graph in _graphs(adata, record, sorted(set(sizes.values())), workers):
                for number in (number for number in numbers if sizes[number] == size):
                    seed, options = resolve_seed(settings[number]["rng"]), layouts[number]
                    start = read_start(adata, settings[number].get("init_pos"), options, seed, workers)
                    maps[number] = Embedding("umap", embed(graph, options, seed, workers, start).positions)
    named = [[f"{name}={_shown(swept[name], at)}" for name, at in cell.items()] for cell in cells]
    titles = [",\n".join(", ".join(line) for line in batched(each, 2, strict=False)) for each in named]
    ncols = next((len(each) for each in reversed(swept.values()) if len(each) > 1), 1)
    pictures = [(maps[number], title) for number, title in enumerate(titles)]
    return finish(side_by_side(adata, pictures, values, ncols, ax, kwargs), show)


def _stated(**arguments: Any) -> Settings:
    return {name: value for name, value in arguments.items() if value is not None}


def _swept(n_neighbors: Any, min_dist: Any, vary: Any, fixed: Settings) -> dict[str, list[Any]]:
    """Return the values of each setting that the panels name, in the order of the grid."""
    if vary is None:
        n_neighbors = USUAL_NEIGHBORS if n_neighbors is None else n_neighbors
        min_dist = USUAL_MIN_DIST if min_dist is None else min_dist
    elif (
        not isinstance(vary, Mapping) or not vary or not all(isinstance(v, (*LISTS, range)) for v in vary.values())
    ):
        raise TypeError(f"`vary` must give each setting a list, as in {{'n_pcs': [10, 30]}}, not {vary!r}.")
    known = ["n_neighbors", *SEARCH_AND_WEIGHTS, *sorted(LAYOUT), "init_pos", "rng"]
    if unknown := [name for name in vary or () if name not in known]:
        raise ValueError(f"`vary` cannot hold {unknown}. Choose among {known}.")
    first, last = (
        {name: np.ravel(values).tolist() for name, values in _stated(**{name: given}).items()}
        for name, given in (("n_neighbors", n_neighbors), ("min_dist", min_dist))
    )
    names = [*first, *(vary or ()), *last, *fixed]
    if twice := [name for name in dict.fromkeys(names) if names.count(name) > 1]:
        raise ValueError(f"{twice} would be both varied and set. Give each in one place.")
    if {"a", "b"} & set(names) and (unused := {"min_dist", "spread"} & set(names)):
        raise ValueError(f"`a` and `b` would override {sorted(unused)}. Leave out either.")
    swept = first | {name: list(values) for name, values in (vary or {}).items()} | last
    if empty := [name for name, values in swept.items() if not values]:
        raise ValueError(f"{empty} each need at least one value.")
    if "n_neighbors" in swept:
        swept["n_neighbors"] = [whole_number("n_neighbors", size, 2) for size in swept["n_neighbors"]]
    return swept


def _layout(settings: Settings) -> LayoutOptions:
    return layout_options(**{name: value for name, value in settings.items() if name in LAYOUT})


def _record(adata: Data, settings: Settings, workers: Workers) -> GraphRecord:
    """Return the stored graph's record, or that of `use`, with the settings in place of its own."""
    # Naming the metric here lets it stand in for a function, of which a record keeps only the name.
    metric = None if is_per_view(settings.get("metric")) else settings.get("metric")
    record = read_source(adata, None, settings.get("use"), metric, workers)[1]
    check_refit(record)
    if not settings.keys() & set(SEARCH_AND_WEIGHTS) - {"use"}:
        return replace(record, method="umap", knn=True)
    own = {name: [getattr(view.calibration, name) for view in record.views] for name in CALIBRATION}
    given = {name: settings[name] for name in CALIBRATION if name in settings}
    per_view = (settings.get(name) for name in ("n_pcs", "metric", "metric_kwds"))
    views = with_settings(adata, list(record.views), *per_view, **own | given)
    shared = {name: value for name, value in given.items() if not is_per_view(value)}
    shared = {name: getattr(views[0].calibration, name) for name in given} if len(views) == 1 else shared
    shared |= _stated(set_op_mix_ratio=settings.get("set_op_mix_ratio"))
    method, knn = settings.get("method", "umap"), settings.get("knn", True)
    transformer = settings.get("transformer", record.options.transformer)
    if settings.keys() & {"method", "knn", "transformer"}:
        _check_search(method, settings.get("transformer"), knn=knn)
        if len(views) > 1 and (method != "umap" or transformer not in (None, "sklearn")):
            raise ValueError("Several views need `method='umap'`, and `transformer` None or 'sklearn'.")
    if (weights := settings.get("weights", record.options.weights)) is not None:
        weights = checked_weights(adata, [view.name for view in views], weights)
    is_named = isinstance(transformer, str | None)
    options = replace(
        record.options,
        calibration=replace(record.options.calibration, **real_numbers(**shared)),
        combine=check_combine(settings.get("combine", record.options.combine)),
        weights=weights,
        transformer=transformer if is_named else type(transformer).__name__,
    )
    return GraphRecord(views, options, record.keys, method, knn, None if is_named else transformer)


def _graphs(
    adata: Data, record: GraphRecord, sizes: list[int], workers: Workers
) -> Iterator[tuple[int, NeighborGraph]]:
    """Give the graph for each `n_neighbors`. UMAP's own come from one search for the largest."""
    if record.method != "umap" or record.transformer is not None:
        for size in sizes:
            sized = replace(record, options=replace(record.options, n_neighbors=size))
            yield size, build_graph(adata, sized, Changes(), workers).graph
        return
    fitting = {size: fitting_neighbors(size, adata.n_obs) for size in sizes}
    views = weigh_views(record, read_views(adata, record.views, workers), workers)
    widest = replace(views, options=replace(views.options, n_neighbors=max(fitting.values()))).neighbors(workers)
    for size in sizes:
        nearest = widest.first(fitting[size] - 1)
        yield size, NeighborGraph.of(nearest, views.options.calibration, views.coordinates(workers), workers)


def _shown(values: list[Any], at: int) -> str:
    text = f"{values[at]:g}" if isinstance(values[at], float) else str(getattr(values[at], "__name__", values[at]))
    return text if len(text) <= MAX_SHOWN else f"no. {at + 1}"
