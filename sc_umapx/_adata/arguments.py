"""Arguments that may be given once for all views, as a list in their order, or as a dict by name."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import pandas as pd

from .._runtime import real_numbers, whole_number
from ..core.backend.workers import Workers
from ..core.graph.coalesce import Combine
from ..core.graph.fuzzy import Calibration
from ..core.neighbors.metric import Metric
from .graphs import graph_name
from .modalities import is_mudata, split_name
from .records import PRECOMPUTED, ViewRecord
from .slots import LISTS, Data, Name, Slot, listed
from .sources import named_views

type PerView[Value] = Value | Sequence[Value] | Mapping[Any, Value]


def check_combine(combine: Any) -> Combine:
    """Refuse an unknown way to combine."""
    if combine not in get_args(Combine.__value__):
        raise ValueError(f"`combine` must be 'intersection' or 'union', not {combine!r}.")
    return combine


def is_per_view(value: Any) -> bool:
    """Tell a list or dict of values from one value."""
    return isinstance(value, (*LISTS, Mapping, pd.Series))


def _matches(data: Data, names: Sequence[str], key: Name) -> list[int]:
    """Return the views or graphs that a dict's key means: by their name, or else by their modality."""
    slot = Slot.of(data, key)
    meant = (key, slot.name, slot.attribute == "obsp" and graph_name(data, key))
    by_modality = [view for view, name in enumerate(names) if split_name(data, name)[0] == slot.name]
    return [view for view, name in enumerate(names) if name in meant] or by_modality


def per_view(data: Data, names: Sequence[str], parameter: str, value: Any, default: Any = None) -> list[Any]:
    """Return an argument's value for each view."""
    if not is_per_view(value):
        return [value] * len(names)
    if isinstance(value, LISTS):
        if len(value) != len(names):
            raise ValueError(f"`{parameter}` has {len(value)} items for {len(names)} views. Give one for each.")
        return list(value)
    values = [default] * len(names)
    for key, item in value.items():
        if not (views := _matches(data, names, key)):
            raise KeyError(f"`{parameter}` names {key!r}, which is not among the views {names}.")
        for view in views:
            values[view] = item
    return values


def checked_weights(data: Data, names: Sequence[str], weights: Any) -> list[float]:
    """Return a weight for each view. One that a dict leaves out is 1."""
    if not is_per_view(weights):
        raise TypeError(f"`weights` must be a list with a number for each view, or a dict, not {weights!r}.")
    values = [real_numbers(weights=weight)["weights"] for weight in per_view(data, names, "weights", weights, 1)]
    if not (all(0 <= weight < math.inf for weight in values) and any(values)):
        raise ValueError(f"`weights` must be finite, 0 or more, and not all 0, not {values}.")
    return values


def choose_views(data: Data, use: Any, distances: Any, metric: Any, workers: Workers) -> list[ViewRecord]:
    """Return the views that `use` and `distances` name. Distances stand in for a view of the same name."""
    names = [] if use is None else listed("use", use)
    if distances is None:
        return named_views(
            data, names or (["X"] if isinstance(metric, str) and metric == PRECOMPUTED else []), workers
        )
    if not isinstance(distances, Mapping):
        if len(names) > 1:
            raise TypeError("With several views, `distances` must be a dict from a view's name to its distances.")
        return [_of_distances(data, "distances", distances)]
    views = named_views(data, names, workers) if names or is_mudata(data) or not distances else []
    for key, value in distances.items():
        (name,) = listed("distances", key)
        number = next(iter(_matches(data, [view.name for view in views], name)), len(views))
        name = (
            views[number].name
            if number < len(views)
            else name
            if isinstance(name, str)
            else Slot.of(data, name).name
        )
        views[number : number + 1] = [_of_distances(data, name, value)]
    return views


def _of_distances(data: Data, name: str, value: Any) -> ViewRecord:
    if hasattr(value, "shape") or isinstance(value, list | tuple):
        return ViewRecord(name, None, metric=Metric(PRECOMPUTED), given=value)
    slot = (
        Slot("obsp", value) if isinstance(value, str) and value in data.obsp else Slot.of(data, value, "distances")
    )
    slot = slot if slot.exists(data) else replace(slot, attribute="obsp")
    return ViewRecord(name, slot, metric=Metric(PRECOMPUTED))


def with_settings(
    data: Data, views: list[ViewRecord], n_pcs: Any, metric: Any, metric_kwds: Any, **calibration: Any
) -> list[ViewRecord]:
    """Give each view its own arguments. One that is None leaves what the view had in its modality's graph."""
    names, is_joint = [view.name for view in views], len(views) > 1
    if is_joint and not is_per_view(n_pcs) and n_pcs:
        # Cut principal components only: the first 30 of a panel's antibodies would be an accident.
        is_cut = [not view.is_named or view.name.lower().endswith("pca") or view.n_pcs for view in views]
        if not any(is_cut):
            raise ValueError(f"None of {names} is a PCA. Give `n_pcs` by view, as in `{{{names[0]!r}: {n_pcs}}}`.")
        n_pcs = [n_pcs if cut else None for cut in is_cut]
    # A dict of options is meant for all views, unless its keys are views.
    if isinstance(metric_kwds, Mapping) and not (
        is_joint and any(_matches(data, names, key) for key in metric_kwds)
    ):
        metric_kwds = [metric_kwds] * len(views)
    # With several views, one value calibrates the joint graph and not each view.
    columns = [
        per_view(data, names, name, 1 if is_joint and not is_per_view(value) else value, 1)
        for name, value in calibration.items()
    ]
    columns += [
        per_view(data, names, *item)
        for item in (("n_pcs", n_pcs), ("metric", metric), ("metric_kwds", metric_kwds))
    ]
    chosen: list[ViewRecord] = []
    for view, *values, size, function, options in zip(views, *columns, strict=True):
        size = view.n_pcs if size is None else whole_number("n_pcs", size, 0)
        if size == 0 and view.slot and not view.is_named:
            view = ViewRecord.at(data, Slot("", "", view.slot.modality), 0)
        if view.slot and view.slot in [other.slot for other in chosen]:
            raise ValueError(f"`use` names `{view.slot}` twice. To make it count more, use `weights`.")
        own = (
            view.metric
            if function is None and not options
            else Metric(function or view.metric.function, options or {})
        )
        calibrated = Calibration(**real_numbers(**dict(zip(calibration, values, strict=True))))
        chosen.append(replace(view, n_pcs=size, metric=own, calibration=calibrated))
    return chosen
