"""Neighbor graphs in `uns` and `obsp`, as scanpy and its readers expect them: found, built and stored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData, acc
from scipy import sparse

from .._matrices import as_connectivities, as_csr, as_distances, as_matrix
from .._options import fitting_neighbors
from .._runtime import check_memory, warn
from ..core import claims, model
from ..core.arrays import Array, Floats, Graph
from ..core.backend.workers import Workers
from ..core.fingerprint import checksum, row_digests
from ..core.graph.fuzzy import as_graph
from ..core.model import NeighborGraph
from ..core.neighbors import top_k
from ..core.neighbors.metric import Metric
from ..core.views import View, Views
from .changes import Changes, free_key
from .modalities import part_of
from .records import DEFAULT_GRAPH, FORMAT_VERSION, GraphKeys, GraphRecord, own_entries, params_of, parse_graph
from .slots import Data, Key, Name, Slot, as_accessor, result_key
from .views import digest_views, read_views, weigh_views


class Sourced(NamedTuple):
    """A graph that fits the cells, its record, and the digests of its views where all are known."""

    graph: NeighborGraph
    record: GraphRecord
    digests: Sequence[Array] = ()
    agreement: Floats | None = None  # of each cell's views, where there are several
    matrices: tuple[Any, Any] | None = None  # what to store, if the kernel is scanpy's


def is_map_entry(entry: Any) -> bool:
    """Tell whether a `uns` entry is a UMAP's, ours or scanpy's."""
    return {"a", "b"} <= params_of(entry).keys()


def graph_names(data: Data) -> list[str]:
    """Return the keys of `uns` that record a graph."""
    return [key for key, entry in data.uns.items() if isinstance(entry, Mapping) and "connectivities_key" in entry]


def graph_name(data: Data, name: Name) -> str:
    """Return the key of the graph that an accessor points into, like "neighbors" or "rna:neighbors"."""
    if (accessor := as_accessor(data, name)) is None or (
        isinstance(name, str) and name in (*data.uns, *data.obsp)
    ):
        return str(name)
    if (slot := Slot.of(data, accessor)).attribute not in {"obsp", ""}:
        raise TypeError(f"A graph lies in `obsp`, not in `{slot}`.")
    part = part_of(data, slot.modality)
    known = [*graph_names(part), DEFAULT_GRAPH, slot.key.removesuffix("_connectivities")]
    key = next((key for key in known if slot.key in _keys_of(part, key)[1:]), slot.key)
    return ":".join(filter(None, (slot.modality, key)))


def _keys_of(data: Data, key: str) -> GraphKeys:
    usual, entry = GraphKeys.named(key), data.uns.get(key)
    entry = entry if isinstance(entry, Mapping) else {}
    return GraphKeys(key, entry.get("connectivities_key", usual[1]), entry.get("distances_key", usual[2]))


def find_graph(data: Data, key: str) -> GraphRecord | None:
    """Return the record under a key of `uns`, or a bare one for matrices in `obsp`; None if nothing is there."""
    keys, entry = _keys_of(data, key), data.uns.get(key)
    if keys.connectivities not in data.obsp and key in data.obsp:
        return parse_graph(data, None, GraphKeys(key, key, None))
    entry = entry if key in graph_names(data) or key == DEFAULT_GRAPH else None
    record = parse_graph(data, None if is_map_entry(entry) else entry, keys)
    return None if record.is_bare and not any(key in data.obsp for key in keys[1:]) else record


def stored_distances(data: Data, record: GraphRecord, workers: Workers) -> sparse.csr_matrix | None:
    """Return each cell's distances to its neighbors, if they are in `obsp`."""
    if record.keys.distances is None or not (slot := Slot("obsp", record.keys.distances)).exists(data):
        return None
    value = slot.get(data)
    if sparse.issparse(matrix := value if sparse.issparse(value) else as_matrix(value, str(slot))):
        return as_csr(matrix, str(slot))
    return as_graph(top_k.from_matrix(matrix, min(record.options.n_neighbors, data.n_obs) - 1, workers)).to_csr()


def stored_graph(data: Data, record: GraphRecord, workers: Workers) -> NeighborGraph:
    """Return a graph as it is stored, in the form that the core takes."""
    weights = as_connectivities(record.slot.get(data), str(record.slot), workers)
    return NeighborGraph(weights, stored_distances(data, record, workers))


def edge_digests(connectivities: Graph, workers: Workers) -> Array:
    """Return a digest of each cell's weights, which reordering the cells does not change."""
    return row_digests(connectivities.to_csr(), workers, any_column_order=True)


def graph_fingerprint(connectivities: Graph, workers: Workers) -> str:
    """Return a checksum of all weights."""
    return checksum([edge_digests(connectivities, workers)])


def build_graph(data: Data, record: GraphRecord, changes: Changes, workers: Workers) -> Sourced:
    """Read, weigh and search a record's views. A PCA that this needs goes into `changes`."""
    options = replace(record.options, n_neighbors=fitting_neighbors(record.options.n_neighbors, data.n_obs))
    record = replace(record, options=options, weights=None)
    views = weigh_views(record, read_views(data, record.views, workers, changes), workers)
    graph, matrices = search(record, views, workers)
    if matrices is None and graph.distances is not None and len(views.views) == 1:
        view, size = views.views[0], int(np.diff(graph.distances.indptr).max()) + 1
        if size < options.n_neighbors and view.kind == "distances":
            warn(
                f"`{view.name}` holds at most {size - 1} neighbors a cell, "
                f"so `n_neighbors` is {size}, not {options.n_neighbors}."
            )
        record = replace(record, options=replace(options, n_neighbors=size))
    if record.transformer is not None and graph.distances is not None:  # its own metric holds, whatever was asked
        match = claims.match_distances(views.views[0].values, views.views[0].metric, graph.distances, workers)
        metric = (
            match.metric if match.is_whole and not match.n_columns else Metric(f"callable {options.transformer}")
        )
        record = replace(record, views=[replace(record.views[0], metric=metric)])
    return describe(record, views, graph, workers)._replace(matrices=matrices)


def search(record: GraphRecord, views: Views, workers: Workers) -> tuple[NeighborGraph, tuple[Any, Any] | None]:
    """Return the graph of `views` by a record's kernel and transformer; and scanpy's matrices, if it made any."""
    first, transformer, start = views.views[0], record.transformer, views.coordinates(workers)
    if record.method != "umap":
        matrices = _by_scanpy(first, replace(record, options=replace(record.options, n_neighbors=views.k + 1)))
        weights = as_connectivities(matrices[0], "connectivities", workers)
        return NeighborGraph(weights, sparse.csr_matrix(matrices[1]), start), matrices
    if transformer is not None:
        lists = as_distances(transformer.fit_transform(first.values.copy()), "transformer", views.n_cells)
        options = replace(views.options, n_neighbors=getattr(transformer, "n_neighbors", views.k + 1))
        views = Views([View("transformer", lists, first.present, "distances")], options)
    return replace(model.build_graph(views, workers), coordinates=start), None


def describe(record: GraphRecord, views: Views, graph: NeighborGraph, workers: Workers) -> Sourced:
    """Complete the record of a graph that was just built from `views`."""
    (fingerprints, digests), edges = (
        digest_views(views.views, workers),
        edge_digests(graph.connectivities, workers),
    )
    checks = {"n_obs": views.n_cells, "graph_fingerprint": checksum([edges]), "pairing": checksum(digests)}
    checks["graph_pairing"] = checksum([edges, *digests])
    described = [replace(view, fingerprint=text) for view, text in zip(record.views, fingerprints, strict=True)]
    record = replace(record, views=described, checks=checks, format=FORMAT_VERSION, is_bare=False, evidence={})
    if (found := views.evidence) is None:
        return Sourced(graph, record, digests)
    evidence = {
        "agreement": np.array(found.agreement),
        "structure": np.array(found.structure),
        "scale": np.array([space.scale for space in views.spaces(workers)]),
        "n_cells": np.array([view.present.sum() for view in views.views]),
    }
    record = replace(record, weights=found.weights, anchor=described[found.anchor].name, evidence=evidence)
    return Sourced(graph, record, digests, found.cell_agreement)


def _by_scanpy(view: View, record: GraphRecord) -> tuple[Any, Any]:
    """Leave the kernels that are not UMAP's to scanpy."""
    import scanpy as sc

    if view.kind == "distances":
        raise ValueError(f"Precomputed distances need `method='umap'`, not {record.method!r}.")
    if not record.knn:
        what = "`knn=False`, with its full matrix of distances,"
        check_memory(32 * len(view.present) ** 2, what, "Use `knn=True`.")
    return sc.pp.neighbors(
        AnnData(view.values.copy()),
        record.options.n_neighbors,
        use=acc.A.X,
        knn=record.knn,
        method=record.method,
        transformer=record.transformer or record.options.transformer,
        metric=view.metric.function,
        metric_kwds=view.metric.options,
        random_state=record.options.seed % 2**32,
        out=True,
    )


def new_graph_keys(data: Data, out: Any) -> GraphKeys:
    """Return where `out` puts a graph, by scanpy's rules, unless another result has that key in `uns`."""
    if out is None or isinstance(out, bool):
        return GraphKeys.named(DEFAULT_GRAPH)
    if isinstance(out, Mapping):
        if out.keys() != {"connectivities", "distances"}:
            raise ValueError(f"`out` must name the places of 'connectivities' and 'distances', not {list(out)}.")
        key, distances = (result_key(data, out[name], "obsp") for name in ("connectivities", "distances"))
        if key == distances:
            raise ValueError("`out` must name two different places.")
    else:
        key = result_key(data, out, "obsp")
        distances = "distances" if key == "connectivities" else f"{key}_distances"
    if isinstance(out, Key) or as_accessor(data, out) is None:
        keys = GraphKeys.named(key)
    else:
        keys = GraphKeys(DEFAULT_GRAPH if key == "connectivities" else key, key, distances)
    if (
        keys.uns in data.uns
        and keys.uns not in (DEFAULT_GRAPH, *graph_names(data))
        and not is_map_entry(data.uns[keys.uns])
    ):
        raise ValueError(
            f"`uns[{keys.uns!r}]` holds another result, which the graph would replace. Choose another `out`."
        )
    return keys


def write_graph(data: Data, built: Sourced, changes: Changes) -> None:
    """Add a graph's slots to `changes`, and remove what described the one that it replaces."""
    record, keys = built.record, built.record.keys
    if is_map_entry(previous := data.uns.get(keys.uns)):
        changes["uns", free_key(data.uns, f"{keys.uns}_umap")] = previous
    elif column := own_entries(previous, f"uns[{keys.uns!r}]").get("agreement_key"):
        changes["obs", column] = None
    if built.agreement is not None:
        column = "view_agreement" if keys.uns == DEFAULT_GRAPH else f"{keys.uns}_view_agreement"
        record = replace(record, checks={**record.checks, "agreement_key": column})
        changes["obs", column] = built.agreement
    # Distances that the graph's own replace cannot be read again.
    taken = [Slot("obsp", key) for key in keys[1:] if key]
    record = replace(record, views=[replace(v, slot=None) if v.slot in taken else v for v in record.views])
    for slot, matrix in zip(taken, matrices_of(built), strict=True):
        changes["obsp", slot.key] = matrix
    changes["uns", keys.uns] = record.entry(data)


class GraphMatrices(NamedTuple):
    """A graph that is returned and not stored."""

    connectivities: Any
    distances: Any


def matrices_of(built: Sourced) -> GraphMatrices:
    """Return a graph as scanpy holds it."""
    return GraphMatrices(*built.matrices or (built.graph.connectivities.to_csr(), built.graph.distances))
