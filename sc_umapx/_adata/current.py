"""The graph to lay out: the stored one if it still describes the cells, or else one rebuilt from its record."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from .._matrices import as_connectivities
from .._options import fitting_neighbors
from .._runtime import warn
from ..core.arrays import Graph
from ..core.backend.workers import Workers
from ..core.fingerprint import fingerprint
from ..core.graph.coalesce import combine_graphs, pooled_distances, reset_local_connectivity
from ..core.graph.fuzzy import as_graph
from ..core.graph.space import side_by_side
from ..core.layout.start import reordered
from ..core.model import NeighborGraph
from ..core.neighbors import top_k
from ..core.views import GraphOptions
from .changes import Changes
from .graphs import Sourced, build_graph, find_graph, graph_fingerprint, stored_distances, write_graph
from .modalities import align_pairs, part_of, positions_in, split_name
from .origins import UNKNOWN_SEARCH, examine
from .records import DEFAULT_GRAPH, FORMAT_VERSION, GraphRecord, Parts, ViewRecord
from .slots import Data, Name, Slot
from .sources import Use, named_views, require_graph, source_of, with_views_of_parts
from .views import digest_views, read_views, weigh_views

# Of bare distances, so many a cell count at most. More are no list of neighbors, but all pairs within a radius.
MAX_BARE_NEIGHBORS = 100


def chosen_graph(
    data: Data, use: Use, rep: Sequence[Name], seed: int, changes: Changes, workers: Workers
) -> Sourced:
    """Return the graph that `use` names or is to be built from, with `rep` as its coordinates if there is any."""
    is_stored = require_graph(data, use.graph) is not None
    if use.views or (rep and not is_stored):
        record = source_of(data, use._replace(views=use.views or rep), workers)
        found = build_graph(data, replace(record, options=replace(record.options, seed=seed)), changes, workers)
        if not is_stored:
            write_graph(data, found, changes)
    else:
        found = current_graph(data, use.graph, seed, changes, workers)
    if not rep:
        return found
    named = found.record.with_views(named_views(data, rep, workers, found.record.views))
    views = weigh_views(named, read_views(data, named.views, workers, changes), workers)
    record = found.record if found.record.views else replace(named, correction=UNKNOWN_SEARCH)
    return found._replace(graph=replace(found.graph, coordinates=views.coordinates(workers)), record=record)


def current_graph(
    data: Data, key: str | None, seed: int, changes: Changes, workers: Workers, needed_by: Sequence[str] = ()
) -> Sourced:
    """Return the graph under `key`. One that had to be built goes into `changes`, unless another's has its place.

    `needed_by` names the coalesced graphs that are being checked against this one.
    """
    if (record := require_graph(data, key)) is None:
        record = GraphRecord(named_views(data, (), workers), GraphOptions(seed=seed))
        write_graph(data, built := build_graph(data, record, changes, workers), changes)
        return built
    needed_by, distances = [*needed_by, record.keys.uns], stored_distances(data, record, workers)
    if not record.slot.exists(data):
        if distances is not None:
            return _from_distances(data, record, distances, changes, workers)
        return _rebuild(
            data, record, f"`{record.slot}` is missing", changes, workers, needed_by, is_stored=bool(record.format)
        )
    weights = as_connectivities(record.slot.get(data), str(record.slot), workers)
    record, views, problem, digests, is_untouched = examine(data, record, weights, distances, workers)
    if problem:
        return _rebuild(data, record, problem, changes, workers, needed_by, is_stored=is_untouched)
    graph = NeighborGraph(weights, distances)
    if record.parts:
        return _check_parts(data, record, record.parts, graph, changes, workers, needed_by)
    starts = [view.coordinates(workers) if view else None for view in views]
    coordinates = (
        starts[0]
        if len(starts) == 1
        else side_by_side(starts, (record.weights or [1] * len(starts))[: len(starts)])
    )
    if not record.format and len(record.views) == len(views) == 1 and views[0]:
        (text,), digests = digest_views(views[:1], workers)  # type: ignore[arg-type]
        record = replace(record, views=[replace(record.views[0], fingerprint=text)])
    return Sourced(replace(graph, coordinates=coordinates), record, digests)


def _from_distances(
    data: Data, record: GraphRecord, distances: sparse.csr_matrix, changes: Changes, workers: Workers
) -> Sourced:
    """Return the graph of distances that were stored without weights. They are another's, so it is not stored."""
    if record.is_bare:
        size = max(2, int(np.median(np.diff(distances.indptr))) + 1)
        record = replace(record, options=replace(record.options, n_neighbors=min(size, MAX_BARE_NEIGHBORS)))
    slot = Slot("obsp", str(record.keys.distances))
    graph = build_graph(data, record.with_views([ViewRecord(slot.name, slot)]), changes, workers).graph
    found = examine(data, replace(record, format=0), graph.connectivities, distances, workers)
    if found.problem or (not record.is_bare and np.diff(distances.indptr).min() < record.options.n_neighbors - 1):
        problem = found.problem or f"Cells were removed after `{slot}` was built"
        return _rebuild(
            data, found.record, problem, changes, workers, [record.keys.uns], is_stored=bool(record.format)
        )
    view = found.views[0] if found.views else None
    return Sourced(replace(graph, coordinates=view.coordinates(workers) if view else None), found.record)


def can_rebuild(data: Data, record: GraphRecord, needed_by: Sequence[str] = ()) -> bool:
    """Tell whether a record is enough to build its graph again."""
    if record.parts:  # a graph that has replaced one of its own parts is not
        return all(
            has_graph(data, name) and name not in (*needed_by, record.keys.uns) for name in record.parts.names
        )
    if record.correction or record.options.transformer not in (None, "sklearn", "pynndescent"):
        return False
    if not all(view.is_readable(data) for view in record.views):
        return False
    # Lists of neighbors have lost the same cells as the graph.
    return any(
        v.kind == "coordinates" or (v.kind == "distances" and v.slot and not sparse.issparse(v.slot.get(data)))
        for v in record.views
    )


def build_again(
    data: Data, record: GraphRecord, changes: Changes, workers: Workers, needed_by: Sequence[str] = ()
) -> Sourced:
    """Carry out a record."""
    if record.parts is None:
        return build_graph(data, record, changes, workers)
    parts = read_parts(data, record.parts.names, changes, workers, [*needed_by, record.keys.uns])
    return _coalesce(data, record, record.parts, parts, workers)


def _rebuild(
    data: Data,
    record: GraphRecord,
    problem: str,
    changes: Changes,
    workers: Workers,
    needed_by: Sequence[str],
    *,
    is_stored: bool,
) -> Sourced:
    if not can_rebuild(data, record, needed_by):
        as_it_is = f", or lay it out as it is with `neighbors_key={record.slot.key!r}`" * record.slot.exists(data)
        raise ValueError(
            f"{problem}, and `uns[{record.keys.uns!r}]` does not say enough to rebuild it. "
            f"Compute the graph again{as_it_is}."
        )
    fate = "It is rebuilt" if is_stored else "It is left as it is, and one is used that is rebuilt"
    warn(f"{problem}. {fate} from the recorded parameters.")
    built = build_again(data, record, changes, workers, needed_by)
    if is_stored:
        write_graph(data, built, changes)
    return built


def has_graph(data: Data, name: str) -> bool:
    """Tell whether a graph to coalesce is there."""
    modality, key = split_name(data, name)
    return find_graph(part_of(data, modality), key or DEFAULT_GRAPH) is not None


def read_parts(
    data: Data, names: Sequence[str], changes: Changes, workers: Workers, needed_by: Sequence[str] = ()
) -> list[NeighborGraph]:
    """Return graphs to coalesce, up to date and over all cells. In a MuData, "rna" is a modality's own."""
    parts = []
    for modality, key in (split_name(data, name) for name in names):
        owner, chain = part_of(data, modality), () if modality else needed_by
        graph = current_graph(owner, key, 0, changes.within(modality), workers, chain).graph
        if (positions := positions_in(data, modality)) is not None:
            rows = np.argsort(positions).astype(np.int32)
            graph = NeighborGraph(
                Graph.from_csr(align_pairs(graph.connectivities.to_csr(), positions, data.n_obs)),
                None if graph.distances is None else align_pairs(graph.distances, positions, data.n_obs),
                reordered(graph.coordinates, rows) if len(rows) == data.n_obs else None,
            )
        parts.append(graph)
    return parts


def _check_parts(
    data: Data,
    record: GraphRecord,
    listed: Parts,
    graph: NeighborGraph,
    changes: Changes,
    workers: Workers,
    needed_by: Sequence[str],
) -> Sourced:
    if not can_rebuild(data, record, needed_by):
        return Sourced(replace(graph, distances=None), record)
    parts = read_parts(data, listed.names, changes, workers, needed_by)
    for name, now, then in zip(listed.names, _fingerprints(parts, workers), listed.fingerprints, strict=False):
        if now != then:
            warn(
                f"The graph {name!r} has changed since `{record.slot}` was built from it. "
                "It is rebuilt from the recorded parameters."
            )
            write_graph(data, built := _coalesce(data, record, listed, parts, workers), changes)
            return built
    record = record if record.views else with_views_of_parts(data, record, workers)
    return Sourced(_on_parts(graph.connectivities, parts, record), record)


def _coalesce(
    data: Data, record: GraphRecord, listed: Parts, parts: list[NeighborGraph], workers: Workers
) -> Sourced:
    """Combine the graphs, and reset local connectivity."""
    options = replace(record.options, n_neighbors=fitting_neighbors(record.options.n_neighbors, data.n_obs))
    # Sums round by their order, so that is fixed.
    order = sorted(range(len(parts)), key=listed.names.__getitem__)
    graphs, weights = [parts[i].connectivities for i in order], [(options.weights or ())[i] for i in order]
    costs = combine_graphs(graphs, weights, options.combine, listed.floor, workers)
    if len(alone := np.flatnonzero(np.diff(costs.indptr) == 0)):
        raise ValueError(
            f"{len(alone)} cells, first {data.obs_names[alone[0]]!r}, have no edge in any graph of positive "
            f"weight among {listed.names}. Remove those cells, or add a graph that has them."
        )
    # Distances start at 1, because 0 would mark a duplicate.
    distances = as_graph(top_k.from_graph(costs._replace(weights=costs.weights + 1), options.n_neighbors - 1))
    merged = reset_local_connectivity(costs, options.n_neighbors, workers)
    checks = {"n_obs": data.n_obs, "graph_fingerprint": graph_fingerprint(merged, workers)}
    listed = listed._replace(fingerprints=_fingerprints(parts, workers))
    record = replace(record, options=options, parts=listed, checks=checks, format=FORMAT_VERSION)
    record = with_views_of_parts(data, record, workers)
    return Sourced(_on_parts(merged, parts, record), record, matrices=(merged.to_csr(), distances.to_csr()))


def _on_parts(connectivities: Graph, parts: list[NeighborGraph], record: GraphRecord) -> NeighborGraph:
    """Give merged weights the parts' coordinates, and their distances: its own are alike at every density."""
    weights = record.options.weights or ()
    distances = pooled_distances([part.distances for part in parts], weights)
    return NeighborGraph(connectivities, distances, side_by_side([part.coordinates for part in parts], weights))


def _fingerprints(parts: list[NeighborGraph], workers: Workers) -> list[str]:
    return [fingerprint(part.connectivities.weights[:, None], workers) for part in parts]
