"""The graph to lay out: the stored one if it still describes the cells, or else one rebuilt from its record."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .._options import fitting_neighbors
from .._runtime import warn
from ..core.arrays import Graph
from ..core.backend.workers import Workers
from ..core.fingerprint import fingerprint
from ..core.graph.coalesce import combine_graphs, reset_local_connectivity
from ..core.graph.fuzzy import as_graph
from ..core.graph.space import side_by_side
from ..core.layout.start import reordered
from ..core.model import NeighborGraph
from ..core.neighbors import top_k
from .changes import Changes
from .graphs import (
    Sourced,
    build_graph,
    find_graph,
    graph_fingerprint,
    stored_distances,
    stored_graph,
    write_graph,
)
from .modalities import align_pairs, part_of, positions_in, split_name
from .origins import UNKNOWN_SEARCH, examine
from .records import DEFAULT_GRAPH, FORMAT_VERSION, GraphRecord, Parts, ViewRecord
from .slots import Data, Name, Slot
from .sources import Use, named_views, require_graph, source_of, with_views_of_parts
from .views import digest_views, read_views, weigh_views

# Of bare distances, so many a cell count at most. More are no list of neighbors, but all pairs within a radius.
MAX_BARE_NEIGHBORS = 100


@dataclass(frozen=True)
class Graphs:
    """An object's graphs. One that has to be built goes into `changes`, unless another's has its place."""

    data: Data
    changes: Changes
    workers: Workers
    seed: int = 0
    needed_by: Sequence[str] = ()  # the coalesced graphs that are being checked against these

    def chosen(self, use: Use, rep: Sequence[Name]) -> Sourced:
        """Return the graph that `use` names or is to be built from, with `rep` as its coordinates if given."""
        data, workers, is_stored = self.data, self.workers, require_graph(self.data, use.graph) is not None
        if use.views or (rep and not is_stored):
            found = self._new(use._replace(views=use.views or rep), store=not is_stored)
        else:
            found = self.current(use.graph)
        if not rep:
            return found
        named = found.record.with_views(named_views(data, rep, workers, found.record.views))
        views = weigh_views(named, read_views(data, named.views, workers, self.changes), workers)
        record = found.record if found.record.views else replace(named, correction=UNKNOWN_SEARCH)
        return found._replace(graph=replace(found.graph, coordinates=views.coordinates(workers)), record=record)

    def current(self, key: str | None) -> Sourced:
        """Return the graph under `key`, up to date."""
        data, workers = self.data, self.workers
        if (record := require_graph(data, key)) is None:
            return self._new(Use(), store=True)
        if not record.slot.exists(data):
            return self._without_weights(record)
        graph = stored_graph(data, record, workers)
        record, views, problem, digests, may_replace = examine(data, record, graph, workers)
        if problem:
            return self._rebuilt(record, problem, store=may_replace)
        if record.parts:
            return self._on_parts(record, record.parts, graph)
        if not record.format and record.views and views and views[0]:  # so that its map can tell a later change
            (text,), digests = digest_views([views[0]], workers)
            record = replace(record, views=[replace(record.views[0], fingerprint=text)])
        starts = [view.coordinates(workers) if view else None for view in views] or [None]
        coordinates = starts[0] if len(starts) == 1 else side_by_side(starts, record.weights or [1] * len(starts))
        return Sourced(replace(graph, coordinates=coordinates), record, digests)

    def build(self, record: GraphRecord, *, store: bool = False) -> Sourced:
        """Carry out a record."""
        if record.parts is None:
            built = build_graph(self.data, record, self.changes, self.workers)
        else:
            built = self._coalesced(record, record.parts, self.parts(record))
        if store:
            write_graph(self.data, built, self.changes)
        return built

    def _new(self, use: Use, *, store: bool) -> Sourced:
        record = source_of(self.data, use, self.workers)
        return self.build(replace(record, options=replace(record.options, seed=self.seed)), store=store)

    def _rebuilt(self, record: GraphRecord, problem: str, *, store: bool) -> Sourced:
        if not can_rebuild(self.data, record, self.needed_by):
            as_it_is = f", or lay it out as it is with `neighbors_key={record.slot.key!r}`"
            raise ValueError(
                f"{problem}, and `uns[{record.keys.uns!r}]` does not say enough to rebuild it. "
                f"Compute the graph again{as_it_is * record.slot.exists(self.data)}."
            )
        fate = "It is rebuilt" if store else "It is left as it is, and one is used that is rebuilt"
        warn(f"{problem}. {fate} from the recorded parameters.")
        return self.build(record, store=store)

    def _without_weights(self, record: GraphRecord) -> Sourced:
        """Return the graph that a record or distances alone stand for. Another's distances stay as they are."""
        distances = stored_distances(self.data, record, self.workers)
        if distances is None or can_rebuild(self.data, record):
            return self._rebuilt(record, f"`{record.slot}` is missing", store=bool(record.format))
        slot, lengths = Slot("obsp", str(record.keys.distances)), np.diff(distances.indptr)
        size = min(max(2, int(np.median(lengths)) + 1), MAX_BARE_NEIGHBORS)
        if not record.is_bare and lengths.min() < min(size := record.options.n_neighbors, lengths.max() + 1) - 1:
            return self._rebuilt(record, f"Cells were removed after `{slot}` was built", store=False)
        lists = GraphRecord(
            [ViewRecord(slot.name, slot)], replace(record.options, n_neighbors=size, transformer=None)
        )
        return Sourced(self.build(lists).graph, record)

    def parts(self, record: GraphRecord) -> list[NeighborGraph]:
        """Return the graphs to coalesce, up to date and over all cells. In a MuData, "rna" is a modality's own."""
        data, parts = self.data, []
        for modality, key in (split_name(data, name) for name in (record.parts.names if record.parts else ())):
            chain = () if modality else (*self.needed_by, record.keys.uns)
            owner = Graphs(part_of(data, modality), self.changes.within(modality), self.workers, 0, chain)
            graph = owner.current(key).graph
            if (positions := positions_in(data, modality)) is not None:
                rows = np.argsort(positions).astype(np.int32)
                graph = NeighborGraph(
                    Graph.from_csr(align_pairs(graph.connectivities.to_csr(), positions, data.n_obs)),
                    None if graph.distances is None else align_pairs(graph.distances, positions, data.n_obs),
                    reordered(graph.coordinates, rows) if len(rows) == data.n_obs else None,
                )
            parts.append(graph)
        return parts

    def _on_parts(self, record: GraphRecord, listed: Parts, graph: NeighborGraph) -> Sourced:
        """Return a stored coalesced graph, unless one of its parts has changed."""
        if not can_rebuild(self.data, record, self.needed_by):
            return Sourced(replace(graph, distances=None), record)
        parts = self.parts(record)
        for name, part, recorded in zip(listed.names, parts, listed.fingerprints, strict=False):
            if fingerprint(part.connectivities.weights[:, None], self.workers) != recorded:
                warn(f"The graph {name!r} has changed since it was coalesced. `{record.slot}` is rebuilt.")
                write_graph(self.data, built := self._coalesced(record, listed, parts), self.changes)
                return built
        record = record if record.views else with_views_of_parts(self.data, record, self.workers)
        return Sourced(NeighborGraph.merged(graph.connectivities, parts, record.options.weights or ()), record)

    def _coalesced(self, record: GraphRecord, listed: Parts, parts: list[NeighborGraph]) -> Sourced:
        """Combine the graphs, and reset local connectivity."""
        data, workers, shares = self.data, self.workers, record.options.weights or ()
        options = replace(record.options, n_neighbors=fitting_neighbors(record.options.n_neighbors, data.n_obs))
        order = sorted(range(len(parts)), key=listed.names.__getitem__)  # sums round by their order
        graphs, weights = [parts[i].connectivities for i in order], [shares[i] for i in order]
        costs = combine_graphs(graphs, weights, options.combine, listed.floor, workers)
        if len(alone := np.flatnonzero(np.diff(costs.indptr) == 0)):
            raise ValueError(
                f"{len(alone)} cells, first {data.obs_names[alone[0]]!r}, have no edge in any graph of positive "
                f"weight among {listed.names}. Remove those cells, or add a graph that has them."
            )
        # Distances start at 1, because 0 would mark a duplicate.
        nearest = top_k.from_graph(costs._replace(weights=costs.weights + 1), options.n_neighbors - 1)
        merged = reset_local_connectivity(costs, options.n_neighbors, workers)
        checks = {"n_obs": data.n_obs, "graph_fingerprint": graph_fingerprint(merged, workers)}
        listed = listed._replace(
            fingerprints=[fingerprint(p.connectivities.weights[:, None], workers) for p in parts]
        )
        record = replace(record, options=options, parts=listed, checks=checks, format=FORMAT_VERSION)
        graph, matrices = (
            NeighborGraph.merged(merged, parts, shares),
            (merged.to_csr(), as_graph(nearest).to_csr()),
        )
        return Sourced(graph, with_views_of_parts(data, record, workers), matrices=matrices)


def can_rebuild(data: Data, record: GraphRecord, needed_by: Sequence[str] = ()) -> bool:
    """Tell whether a record is enough to build its graph again."""
    if record.parts:  # that of a graph which has replaced one of its own parts is not
        return all(has_graph(data, key) and key not in (*needed_by, record.keys.uns) for key in record.parts.names)
    is_named = record.options.transformer in (None, "sklearn", "pynndescent")
    if record.correction or not is_named or not record.is_readable(data):
        return False
    # Lists of neighbors have lost the same cells as the graph.
    full = [v for v in record.views if v.kind == "distances" and v.slot and not sparse.issparse(v.slot.get(data))]
    return bool(full) or any(view.kind == "coordinates" for view in record.views)


def has_graph(data: Data, name: str) -> bool:
    """Tell whether a graph to coalesce is there."""
    modality, key = split_name(data, name)
    return find_graph(part_of(data, modality), key or DEFAULT_GRAPH) is not None
