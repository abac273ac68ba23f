"""A graph's recipe, how it is carried out, and how it is recorded."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from anndata import AnnData

from .._runtime import check_memory, graph_bytes, warn
from .._slots.changes import Changes
from .._slots.graphs import GraphResult, StoredGraph, as_neighbors
from .._slots.matrices import check_finite
from .._slots.modalities import is_mudata
from .._slots.views import View, choose_view, name_reps
from ..core.arrays import Neighbors
from ..core.backend.workers import Workers
from ..core.fingerprint import fingerprint
from ..core.graph.fuzzy import Calibration, as_graph, fuzzy_graph
from ..core.neighbors.search import Metric, nearest_neighbors, nn_descent

PRECOMPUTED = "precomputed"
# What scipy's 32-bit indices hold; such a graph takes some 70 GB to build.
MAX_EDGES = 2**31 - 1


@dataclass(frozen=True)
class Recipe:
    """The arguments of `pp.neighbors` that decide a graph of one view."""

    n_neighbors: int = 15
    use_rep: str | None = None
    n_pcs: int | None = None
    metric: Metric = field(default_factory=Metric)
    calibration: Calibration = field(default_factory=Calibration)
    seed: int = 0
    transformer: Any = None
    method: str = "umap"
    knn: bool = True

    @classmethod
    def recorded(cls, stored: StoredGraph) -> Recipe:
        """Return what `uns` says of a graph, with scanpy's defaults for the rest."""
        own = stored.own or {}
        params = stored.params | own.get("view", {})
        metric, options, seed = params.get("metric"), params.get("metric_kwds"), params.get("random_state")
        return cls(
            n_neighbors=int(params.get("n_neighbors", 15)),
            use_rep=params.get("use_rep"),
            n_pcs=params.get("n_pcs") if "view" not in own else own["view"].get("n_pcs"),
            metric=Metric(metric if isinstance(metric, str) else PRECOMPUTED, options or {}),
            calibration=Calibration(**{f.name: float(own[f.name]) for f in fields(Calibration) if f.name in own}),
            seed=seed if isinstance(seed, int) else 0,
            transformer=own.get("transformer"),
            method=params.get("method", "umap"),
            knn=bool(own.get("knn", True)),
        )

    @property
    def is_repeatable(self) -> bool:
        """Whether its record is enough to carry it out again."""
        by_name = isinstance(self.metric.function, str) and not self.metric.name.startswith("callable")
        return by_name and self.metric.name != PRECOMPUTED and self.transformer in {None, "sklearn", "pynndescent"}


def build_single(data: Any, recipe: Recipe, changes: Changes, workers: Workers) -> tuple[GraphResult, View]:
    """Find the representation that a recipe means, and search it."""
    view = choose_view(data, recipe.use_rep, recipe.n_pcs, changes)
    result = build_graph(view, recipe, workers)
    if is_mudata(data):  # muon's form of `params` cannot name every view
        result.own["view"] = {"use_rep": view.use_rep} | ({} if recipe.n_pcs is None else {"n_pcs": recipe.n_pcs})
        result.params.update(name_reps(data, {view.use_rep: recipe.n_pcs}))
    return result, view


def build_graph(view: View, recipe: Recipe, workers: Workers) -> GraphResult:
    """Search one representation."""
    n_cells = view.matrix.shape[0]
    if recipe.metric.name == PRECOMPUTED:
        return graph_from_distances(view.matrix, view.slot, n_cells, recipe, workers)
    k = count_others(recipe.n_neighbors, n_cells)
    check_finite(view.matrix, view.slot, workers)
    if recipe.method == "umap":
        result = fuzzy_result(search_view(view, recipe, k, workers), recipe, workers)
    else:
        result = _scanpy_result(view, recipe, k)
    result.params.update(use_rep=view.use_rep, n_pcs=recipe.n_pcs)
    result.own.update(fingerprint=fingerprint(view.matrix, workers))
    return result


def graph_from_distances(distances: Any, slot: str, n_cells: int, recipe: Recipe, workers: Workers) -> GraphResult:
    """Take the neighbors from a full or sparse matrix of distances."""
    if recipe.method != "umap":
        raise ValueError(f"Precomputed distances need `method='umap'`, not {recipe.method!r}.")
    k = count_others(recipe.n_neighbors, n_cells)
    found = as_neighbors(distances, slot, n_cells, k, workers)
    if (width := found.indices.shape[1]) < k:
        warn(f"`{slot}` holds at most {width} neighbors a cell, so `n_neighbors` is {width + 1}, not {k + 1}.")
    return fuzzy_result(found, recipe, workers)


def count_others(n_neighbors: int, n_cells: int) -> int:
    """Return the number of other cells to find. Scanpy's `n_neighbors` counts the cell itself."""
    if n_neighbors > n_cells:
        warn(f"There are only {n_cells} cells, so `n_neighbors` is {n_cells}, not {n_neighbors}.")
    k = min(n_neighbors, n_cells) - 1
    what = f"A graph of {n_cells:,} cells with `n_neighbors={k + 1}`"
    check_memory(graph_bytes(n_cells, k), what, "Lower `n_neighbors`.")
    if k * n_cells > MAX_EDGES:
        raise ValueError(f"`n_neighbors` times the number of cells exceeds {MAX_EDGES:,}. Lower `n_neighbors`.")
    return k


def search_view(view: View, recipe: Recipe, k: int, workers: Workers) -> Neighbors:
    """Return each cell's `k` nearest other cells, by the search that the recipe names."""
    if recipe.transformer in (None, "sklearn"):
        exact = recipe.transformer is not None
        return nearest_neighbors(view.matrix, recipe.metric, k, recipe.seed, workers, exact=exact)
    if recipe.transformer == "pynndescent":
        return nn_descent(view.matrix, recipe.metric, k, recipe.seed)
    distances = recipe.transformer.fit_transform(view.matrix.copy())
    n_cells = view.matrix.shape[0]
    return as_neighbors(
        distances, "transformer", n_cells, getattr(recipe.transformer, "n_neighbors", k + 1) - 1, workers
    )


def fuzzy_result(found: Neighbors, recipe: Recipe, workers: Workers) -> GraphResult:
    """Calibrate and symmetrise neighbors."""
    connectivities = fuzzy_graph(found, recipe.calibration, workers).to_csr()
    return _result(connectivities, as_graph(found).to_csr(), recipe, found.indices.shape[1])


def _scanpy_result(view: View, recipe: Recipe, k: int) -> GraphResult:
    """Leave the kernels that are not UMAP's to scanpy."""
    import scanpy as sc

    if not recipe.knn:
        what = "`knn=False`, with its full matrix of distances,"
        check_memory(32 * view.matrix.shape[0] ** 2, what, "Use `knn=True`.")
    stand_in = AnnData(view.matrix.copy())
    sc.pp.neighbors(
        stand_in,
        k + 1,
        use_rep="X",
        knn=recipe.knn,
        method=recipe.method,
        transformer=recipe.transformer,
        metric=recipe.metric.function,
        metric_kwds=recipe.metric.options,
        random_state=recipe.seed % 2**32,
    )
    return _result(stand_in.obsp["connectivities"], stand_in.obsp["distances"], recipe, k)


def _result(connectivities: Any, distances: Any, recipe: Recipe, k: int) -> GraphResult:
    params = {
        "n_neighbors": k + 1,
        "method": recipe.method,
        "metric": recipe.metric.name,
        "metric_kwds": storable_options(recipe.metric) or None,
        "random_state": recipe.seed,
    }
    own = {"n_obs": connectivities.shape[0], "knn": recipe.knn, **asdict(recipe.calibration)}
    if recipe.transformer is not None:
        own["transformer"] = (
            recipe.transformer if isinstance(recipe.transformer, str) else type(recipe.transformer).__name__
        )
    return GraphResult(connectivities, distances, params, own)


def storable_options(metric: Metric) -> dict[str, Any]:
    """Return a metric's options in a form that files can hold."""
    return {name: list(value) if isinstance(value, tuple) else value for name, value in metric.options.items()}
