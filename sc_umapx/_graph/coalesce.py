"""The recipe of a graph merged from finished ones, how it is carried out, and how it is recorded."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._slots.graphs import GraphResult, StoredGraph
from .._slots.modalities import align_pairs
from .._slots.views import name_reps
from ..core.arrays import Array, Floats, Graph, Ints
from ..core.backend.workers import Workers
from ..core.fingerprint import fingerprint
from ..core.graph.coalesce import Combine, combine_graphs, reset_local_connectivity
from ..core.graph.fuzzy import as_graph
from ..core.layout.start import Coordinates
from ..core.neighbors import top_k as rows
from .build import count_others


@dataclass(frozen=True)
class Merger:
    """The arguments of `pp.coalesce`."""

    names: list[str]
    weights: list[float]
    combine: Combine
    floor: float
    n_neighbors: int

    @classmethod
    def recorded(cls, stored: StoredGraph) -> Merger:
        """Return what `uns` says of a coalesced graph."""
        own = stored.own or {}
        names, weights = [str(name) for name in own["graphs"]["name"]], [float(w) for w in own["graphs"]["weight"]]
        return cls(names, weights, own["combine"], float(own["floor"]), int(stored.params["n_neighbors"]))


@dataclass(frozen=True)
class Part:
    """A finished graph over all cells, and the coordinates that it came from if every cell has them."""

    name: str
    graph: Graph
    coordinates: Coordinates | None
    use_reps: tuple[str, ...]
    distances: Any = None  # over all cells, where the graph has them

    @classmethod
    def aligned(
        cls,
        name: str,
        graph: Graph,
        coordinates: Coordinates | None,
        use_reps: tuple[str, ...],
        positions: Array | None,
        n_cells: int,
    ) -> Part:
        """Take a graph whose cells lie at `positions` among all."""
        if positions is None:
            return cls(name, graph, coordinates, use_reps)
        graph = Graph.from_csr(align_pairs(graph.to_csr(), positions, n_cells))
        if coordinates is None or len(positions) < n_cells:
            return cls(name, graph, None, use_reps)
        own_rows = np.argsort(positions).astype(np.int32)

        def reordered(cells: Ints) -> Floats:
            return coordinates(own_rows[cells])

        return cls(name, graph, reordered, use_reps)

    def digest(self, workers: Workers) -> str:
        """Return a checksum of the weights, which reordering the cells does not change."""
        return fingerprint(self.graph.weights[:, None], workers)


def build_coalesced(data: Any, parts: list[Part], merger: Merger, workers: Workers) -> GraphResult:
    """Combine the graphs, and reset local connectivity."""
    k = count_others(merger.n_neighbors, data.n_obs)
    # Sums round by their order, so that is fixed.
    order = sorted(range(len(parts)), key=merger.names.__getitem__)
    graphs, weights = [parts[i].graph for i in order], [merger.weights[i] for i in order]
    costs = combine_graphs(graphs, weights, merger.combine, merger.floor, workers)
    if len(alone := np.flatnonzero(np.diff(costs.indptr) == 0)):
        raise ValueError(
            f"{len(alone)} cells, first {data.obs_names[alone[0]]!r}, have no edge in any graph of positive "
            f"weight among {merger.names}. Remove those cells, or add a graph that has them."
        )
    # Distances start at 1, because 0 would mark a twin.
    distances = as_graph(rows.from_graph(costs._replace(weights=costs.weights + 1), k))
    table = {
        "name": merger.names,
        "weight": np.array(merger.weights),
        "fingerprint": [part.digest(workers) for part in parts],
    }
    reps = name_reps(data, dict.fromkeys(name for part in parts for name in part.use_reps if part.coordinates))
    return GraphResult(
        reset_local_connectivity(costs, k + 1, workers).to_csr(),
        distances.to_csr(),
        {"n_neighbors": k + 1, "method": "umap", "metric": "euclidean", "random_state": 0, **reps},
        {"n_obs": data.n_obs, "combine": merger.combine, "floor": merger.floor, "graphs": table},
    )
