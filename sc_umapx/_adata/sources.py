"""The views that a call means: those that it names, those that a graph came from, or the default ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

from scipy import sparse

from .._matrices import as_matrix
from .._runtime import warn
from ..core import claims
from ..core.backend.workers import Workers
from .graphs import find_graph, graph_fingerprint, graph_name, graph_names, stored_distances, stored_graph
from .modalities import is_mudata, modality_names, part_of, split_name
from .origins import UNKNOWN_SEARCH, check_claim, examine
from .records import DEFAULT_GRAPH, GraphRecord, ViewRecord
from .slots import Data, Key, Name, Slot, listed


class Use(NamedTuple):
    """What `use` names: a graph's key, views, or both."""

    graph: str | None = None
    views: Sequence[Name] = ()

    @classmethod
    def of(cls, data: Data, use: Any) -> Self:
        """Take one slot of `obsp` for a graph, and anything else for views."""
        names = [] if use is None else listed("use", use)
        views = [name for name in names if not isinstance(name, Key)]
        if len(views) < len(names):
            return cls(next(str(name) for name in names if isinstance(name, Key)), views)
        slot = Slot.of(data, names[0]) if len(names) == 1 else Slot("")
        is_key = slot.attribute == "obsm" and not slot.exists(data) and slot.key in graph_names(data)
        return cls(graph_name(data, names[0])) if slot.attribute == "obsp" or is_key else cls(None, views)


def require_graph(data: Data, key: str | None) -> GraphRecord | None:
    """Return the record of a named graph, or of the default one if there is one."""
    record = find_graph(data, key or DEFAULT_GRAPH)
    if record is None and key not in (None, DEFAULT_GRAPH):
        raise KeyError(
            f"There is no graph under `uns[{key!r}]`. Build it with `pp.neighbors`, "
            f"or set `use` to one of {graph_names(data)}."
        )
    return record


def named_views(
    data: Data, names: Sequence[Name], workers: Workers, recorded: Sequence[ViewRecord] = ()
) -> list[ViewRecord]:
    """Return the named views, or the default ones. Those among `recorded` keep their settings.

    A modality stands for the views of its own graph, which may be corrected for batches.
    """
    slots = [Slot.of(data, name) for name in names or (modality_names(data) if is_mudata(data) else ())]
    views: list[ViewRecord] = []
    for slot in slots or [Slot("")]:
        known = [
            replace(view, fingerprint="")
            for view in recorded
            if view.slot and slot in (view.slot, Slot("", "", view.slot.modality))
        ]
        if not known and not slot.attribute and slot.modality:
            known = _views_of_modality(data, slot.modality, workers)
        views += known or [ViewRecord.at(data, slot)]
    return views


def _views_of_modality(data: Data, modality: str, workers: Workers) -> list[ViewRecord]:
    if (record := find_graph(part := data.mod[modality], DEFAULT_GRAPH)) is None:
        return []
    record = verified(part, record, workers)
    if (
        not record.views
        or record.correction not in (None, UNKNOWN_SEARCH)
        or not all(v.slot for v in record.views)
    ):
        raise ValueError(
            f"The graph of `mod[{modality!r}]` rests on {record.correction or 'values that it does not name'}, "
            "which a search of its coordinates would drop. Merge the modalities' graphs with `pp.coalesce`, "
            f"or name the coordinates, as in `use=['{ViewRecord.at(data, Slot('', '', modality)).name}', ...]`."
        )
    return [view.within(modality) for view in record.views]


def verified(data: Data, record: GraphRecord, workers: Workers) -> GraphRecord:
    """Return a stored graph's record with the views that it is known to come from, which may be none."""
    if record.parts and not record.views:
        return with_views_of_parts(data, record, workers)
    if record.format == 1 or (record.format and not sparse.issparse(data.obsp.get(record.slot.key))):
        return record
    if record.format:
        graph = stored_graph(data, record, workers)
        if graph_fingerprint(graph.connectivities, workers) == record.checks.get("graph_fingerprint"):
            return record
        return record if (found := examine(data, record, graph, workers)).problem else found.record
    found = check_claim(data, record, stored_distances(data, record, workers), workers)
    if found.problem and found.record.views:
        warn(f"{found.problem}. Its present values are used; to confirm that, name it with `use`.")
    key = next((key for key in record.keys[1:] if key in data.obsp), None)
    if not found.record.views and not record.views and key and found.views and (view := found.views[0]):
        edges = as_matrix(data.obsp[key], key)
        if claims.lists_nearest(view.values, view.metric, edges, workers):
            return replace(record, views=[ViewRecord.at(data, Slot(""))], correction=UNKNOWN_SEARCH)
    return found.record


def with_views_of_parts(data: Data, record: GraphRecord, workers: Workers) -> GraphRecord:
    """Give a coalesced graph its parts' views, if each has one of its own."""
    names, views, correction = record.parts.names if record.parts else (), [], None
    for name in names:
        modality, key = split_name(data, name)
        part = find_graph(owner := part_of(data, modality), key or DEFAULT_GRAPH)
        if part is None or part.parts or len((part := verified(owner, part, workers)).views) != 1:
            return replace(record, views=())
        views.append(part.views[0].within(modality))
        correction = correction or part.correction
    is_known = len({view.slot for view in views} - {None}) == len(names)
    return replace(record, views=views if is_known else (), correction=correction)


def source_of(
    data: Data, use: Use, workers: Workers, made_from: GraphRecord | None = None, *, keeps_settings: bool = True
) -> GraphRecord:
    """Return the record of the views that cells are to be compared in. `made_from` is a map's own."""
    record = made_from if made_from and use.graph is None else require_graph(data, use.graph)
    if use.views or record is None:
        record = record or GraphRecord()
        return record.with_views(named_views(data, use.views, workers, record.views if keeps_settings else ()))
    record = record if record is made_from else verified(data, record, workers)
    if not record.views:
        raise ValueError(
            f"Nothing tells which coordinates `{record.slot}` was built from. Set `use` to one or several "
            f"of {list(data.mod) if is_mudata(data) else ['X', *data.obsm]}."
        )
    return record


def check_readable(record: GraphRecord) -> None:
    """Refuse views that cannot be measured again."""
    for view in record.views:
        if view.slot is None or view.metric.is_lost:
            raise ValueError(
                f"`{record.slot}` was built from a function or a matrix of distances, which `uns` cannot hold. "
                "Name coordinates with `use`."
            )


def check_refit(record: GraphRecord) -> None:
    """Refuse to search a graph's views again if the result would be another kind of graph."""
    if record.correction:
        raise ValueError(
            f"A new search would drop what `{record.slot}` has beyond its coordinates: {record.correction}. "
            f"Name corrected coordinates with `use`, or accept the loss "
            f"with `use={[v.name for v in record.views]}`."
        )
