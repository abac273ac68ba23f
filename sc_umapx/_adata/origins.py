"""Whether a stored graph is what its record says. Ours has fingerprints; another tool's record is a claim."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._matrices import as_csr
from ..core import claims
from ..core.arrays import Array, dense
from ..core.backend.workers import Workers
from ..core.fingerprint import checksum, fingerprint
from ..core.model import NeighborGraph
from ..core.views import View
from .graphs import edge_digests
from .records import GraphRecord, ViewRecord
from .slots import Data, Slot, pca_key
from .views import digest_views, read_view

# Without a record, a few cells that lack their nearest neighbor may be meant to.
MAX_BARE_LOSS = 0.1
UNKNOWN_SEARCH = "whatever its unrecorded search did"


class Finding(NamedTuple):
    """A graph's record as far as it holds, and what is wrong if anything. `views` are None where they are gone."""

    record: GraphRecord
    views: Sequence[View | None] = ()
    problem: str | None = None
    digests: Sequence[Array] = ()
    may_replace: bool = False  # the graph is ours, and nobody has edited it


def examine(data: Data, record: GraphRecord, graph: NeighborGraph, workers: Workers) -> Finding:
    """Hold a graph to its record."""
    if not record.format:
        found = check_claim(data, record, graph.distances, workers)
        return found._replace(
            problem=found.problem or _lost_edges(found.record, graph) or _unlinked(found, graph, workers)
        )
    found = _check_fingerprints(data, record, graph, workers)
    if found.problem or (found.may_replace and record.format > 1):
        return found
    # Someone has edited the weights, or they are of format 1, which has no fingerprint of them.
    claim = check_claim(data, record, graph.distances, workers)
    if record.format == 1:
        return found._replace(problem=claim.problem or _lost_edges(record, graph))
    record = replace(record, views=() if claim.problem else claim.record.views)
    if problem := _lost_edges(record, graph):
        return found._replace(record=record, problem=problem)
    return found._replace(record=replace(record, correction="the changes to its weights", parts=None))


def _lost_edges(record: GraphRecord, graph: NeighborGraph) -> str | None:
    has_full_weights = record.method == "umap" and record.options.calibration.set_op_mix_ratio == 1
    if graph.distances is None and (record.is_bare or not has_full_weights):
        return None
    is_search = record.views and not (record.is_bare or record.parts or record.views[0].kind == "distances")
    k = record.options.n_neighbors - 1 if is_search else None
    is_lost = (
        claims.share_with_lost_edges(graph.connectivities, graph.distances, k) > MAX_BARE_LOSS * record.is_bare
    )
    return f"Cells were removed, or edges cut, after `{record.slot}` was built" if is_lost else None


def _unlinked(found: Finding, graph: NeighborGraph, workers: Workers) -> str | None:
    is_search = len(found.record.views) == 1 and found.record.correction in (None, UNKNOWN_SEARCH)
    if not is_search or graph.distances is None or not (view := found.views[0]) or callable(view.metric.function):
        return None
    if not claims.has_unlinked_neighbors(view.values, view.metric, graph.distances, graph.connectivities, workers):
        return None
    return (
        f"`{found.record.slot}` does not join cells that are neighbors in `{view.name}`, "
        "as after its parts were concatenated or a batch was corrected"
    )


def _check_fingerprints(data: Data, record: GraphRecord, graph: NeighborGraph, workers: Workers) -> Finding:
    listed, checks = () if record.parts else record.views, record.checks  # a coalesced graph answers to its parts
    if checks.get("n_obs") != data.n_obs or not all(view.fingerprint for view in listed):
        return Finding(
            record, (), f"Cells were removed or added after `{record.slot}` was built", may_replace=True
        )
    edges = edge_digests(graph.connectivities, workers)
    is_untouched = record.format == 1 or checksum([edges]) == checks.get("graph_fingerprint")
    views = [read_view(data, v, workers, may_lack=len(listed) > 1) if v.is_there(data) else None for v in listed]
    present, recorded = [view for view in views if view], [view.fingerprint for view in listed]
    fingerprints, digests = digest_views(present, workers)
    pairings = {"pairing": checksum(digests), "graph_pairing": checksum([edges, *digests])} if digests else {}
    if record.format == 1:
        fingerprints, pairings = _as_in_format_1(present, fingerprints, graph.distances, workers)
    changed = [f"`{v.name}`" for v, text in zip(present, fingerprints, strict=True) if text not in recorded]
    if all(views):
        differing = [name for name, text in pairings.items() if checks.get(name, text) != text]
        changed += ["The order of one view's rows"] * ("pairing" in differing)
        changed += ["The order of the views' rows"] * ("graph_pairing" in differing and is_untouched)
    problem = f"{changed[0]} has changed since `{record.slot}` was built from it" if changed else None
    return Finding(record, views, problem, digests if all(views) else (), is_untouched)


def _as_in_format_1(
    views: list[View], fingerprints: list[str], distances: sparse.csr_matrix | None, workers: Workers
) -> tuple[list[str], dict[str, str]]:
    """Return fingerprints and pairings as format 1 stored them."""

    def pairing(some: list[View], *more: Array) -> str:
        starts = [
            v.values[:, None] if v.kind == "labels" else dense(v.values[:, :2])
            for v in some
            if v.kind != "distances"
        ]
        return fingerprint(np.hstack([*(view.present[:, None] for view in some), *more, *starts]), workers)

    for number, view in enumerate(views):
        if view.kind == "distances":
            values = view.values.data if sparse.issparse(view.values) else view.values
            fingerprints[number] = fingerprint(values.reshape(-1, 1), workers)
    pairings = {"pairing": pairing(views)} if len(views) > 1 else {}
    if pairings and distances is not None:
        longest = np.maximum.reduceat(np.append(distances.data, np.float32(0)), distances.indptr[:-1])
        pairings["graph_pairing"] = pairing(views[:1], longest[:, None])
    return fingerprints, pairings


def check_claim(data: Data, record: GraphRecord, distances: sparse.csr_matrix | None, workers: Workers) -> Finding:
    """Measure some of a graph's edges again in the one view that its record names, or in the default one."""
    if len(record.views) > 1 or record.parts or (record.views and record.views[0].kind != "coordinates"):
        return Finding(record)
    claimed = record.views[0] if record.views else ViewRecord.at(data, Slot(""))
    candidates = _candidates(data, claimed, workers)
    # Whatever it was built from, a layout may start from the data: it ignores coordinates that do not fit.
    as_claimed = Finding(record, [view for _, view in candidates[:1]] or [None])
    if not candidates or distances is None or record.correction or claimed.metric.is_lost:
        return as_claimed
    unknown = as_claimed._replace(record=replace(record, views=()))
    weights = data.obsp.get(record.keys.connectivities)
    if sparse.issparse(weights) and not claims.weights_follow(as_csr(weights, str(record.slot)), distances):
        return unknown._replace(record=replace(unknown.record, is_bare=True))
    matches = []
    for named, view in candidates:
        matches.append(match := claims.match_distances(view.values, view.metric, distances, workers))
        if match.is_whole:
            named = replace(named, metric=match.metric, n_pcs=match.n_columns or named.n_pcs)
            view = replace(view, metric=match.metric, values=view.values[:, : match.n_columns])
            return Finding(
                replace(record, views=[named], correction=None if record.views else UNKNOWN_SEARCH), [view]
            )
    # Another shape than a search leaves shows distances that were passed in, whatever metric is recorded.
    width = np.diff(distances.indptr).max() - record.options.n_neighbors
    is_given = abs(width) > 1 or not sparse.issparse(data.obsp[record.keys.distances])
    if not record.views or (is_given and not matches[0].is_related):
        return unknown
    name = candidates[0][1].name
    if claimed.is_named or matches[0].is_related:
        return as_claimed._replace(problem=f"`{name}` has changed since `{record.slot}` was built from it")
    return unknown._replace(
        problem=f"The distances of `{record.slot}` are not those in `{name}`: "
        "either that has changed, or they were passed in"
    )


def _candidates(data: Data, claimed: ViewRecord, workers: Workers) -> list[tuple[ViewRecord, View]]:
    """Return where a claimed view may be. The default was the PCA if there were more variables then."""
    named, found = [claimed], []
    if not claimed.is_named and (key := pca_key(data)) and key != claimed.name:
        named.append(replace(claimed, name=key, slot=Slot("obsm", key), is_named=True))
    for view in named:
        with suppress(KeyError, ValueError):  # another tool's graph is good without its coordinates
            found.append((view, read_view(data, view, workers)))
    return found
