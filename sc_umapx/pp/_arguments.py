"""Arguments that may be given once for all views, as a list in their order, or as a dict by name."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, get_args

import numpy as np
import pandas as pd

from .._graph.build import PRECOMPUTED
from .._graph.joint import ViewRecipe
from .._runtime import real_numbers, whole_number
from .._slots.modalities import is_mudata, modality_names, split_name
from .._slots.views import PCA_KEYS
from ..core.graph.coalesce import Combine
from ..core.graph.fuzzy import Calibration
from ..core.neighbors.search import Metric

Value = TypeVar("Value")
type PerView[Value] = Value | Sequence[Value] | Mapping[str, Value]
LISTS = (list, tuple, np.ndarray, pd.Index)


def check_combine(combine: Any) -> None:
    """Refuse an unknown way to combine."""
    if combine not in get_args(Combine.__value__):
        raise ValueError(f"`combine` must be 'intersection' or 'union', not {combine!r}.")


def listed_names(parameter: str, value: Any) -> list[str]:
    """Return one name or several as a list."""
    names = list(value) if isinstance(value, LISTS) else [value]
    if not names or not all(isinstance(name, str) and name for name in names):
        raise TypeError(f"`{parameter}` must be a name or a list of names, not {value!r}.")
    return [str(name) for name in names]


def view_names(data: Any, use_rep: Any, distances: Any) -> list[str]:
    """Return the views that a call means. The empty name is a single view's default."""
    if use_rep is not None:
        names = listed_names("use_rep", use_rep)
    elif distances is None or isinstance(distances, Mapping):
        names = modality_names(data) if is_mudata(data) else []
    else:
        names = []
    if isinstance(distances, Mapping) and distances:
        names += [name for name in listed_names("distances", list(distances)) if not _matches(data, names, name)]
    return names or [""]


def _matches(data: Any, names: list[str], key: Any) -> list[int]:
    """Return the views that a dict's key means: by their name, or else by their modality."""
    by_modality = [view for view, name in enumerate(names) if key is not None and split_name(data, name)[0] == key]
    return [view for view, name in enumerate(names) if name == key] or by_modality


def is_per_view(value: Any) -> bool:
    """Tell a list or dict of values from one value."""
    return isinstance(value, (*LISTS, Mapping, pd.Series))


def per_view(data: Any, names: list[str], parameter: str, value: Any, default: Any) -> list[Any]:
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


def checked_weights(data: Any, names: list[str], weights: Any) -> list[float]:
    """Return a weight for each view. One that a dict leaves out is 1."""
    if not is_per_view(weights):
        raise TypeError(f"`weights` must be a list with a number for each view, or a dict, not {weights!r}.")
    values = [real_numbers(weights=weight)["weights"] for weight in per_view(data, names, "weights", weights, 1)]
    if not (all(0 <= weight < math.inf for weight in values) and any(values)):
        raise ValueError(f"`weights` must be finite, 0 or more, and not all 0, not {values}.")
    return values


def whole_calibration(local_connectivity: Any, bandwidth: Any, set_op_mix_ratio: Any) -> Calibration:
    """Return the calibration of the graph as a whole, which takes the values that are not given by view."""
    shared = {"local_connectivity": local_connectivity, "bandwidth": bandwidth}
    shared = {name: value for name, value in shared.items() if not is_per_view(value)}
    return Calibration(**real_numbers(**shared, set_op_mix_ratio=set_op_mix_ratio))


def view_recipes(
    data: Any,
    names: list[str],
    n_pcs: Any,
    metric: Any,
    metric_kwds: Any,
    local_connectivity: Any,
    bandwidth: Any,
    distances: Any,
) -> list[ViewRecipe]:
    """Return what each view has for itself."""
    is_joint = len(names) > 1
    if is_joint and not is_per_view(n_pcs) and n_pcs:
        n_pcs = _on_each_pca(data, names, n_pcs)
    if isinstance(distances, Mapping):
        distances = per_view(data, names, "distances", distances, None)
    elif is_joint and distances is not None:
        raise TypeError("With several views, `distances` must be a dict from a view's name to its distances.")
    else:
        distances = [distances] * len(names)
    # A dict of options is meant for all views, unless its keys are views.
    if isinstance(metric_kwds, Mapping) and not (
        is_joint and any(_matches(data, names, key) for key in metric_kwds)
    ):
        metric_kwds = [metric_kwds] * len(names)
    columns = [
        per_view(data, names, "n_pcs", n_pcs, None),
        per_view(data, names, "metric", metric, None),
        per_view(data, names, "metric_kwds", metric_kwds, None),
        *(
            per_view(data, names, parameter, value if is_per_view(value) or not is_joint else 1, 1)
            for parameter, value in (("local_connectivity", local_connectivity), ("bandwidth", bandwidth))
        ),
    ]
    return [_view_recipe(*row) for row in zip(names, *columns, distances, strict=True)]


def _on_each_pca(data: Any, names: list[str], n_pcs: Any) -> list[Any]:
    """Cut principal components only: the first 30 of a panel's antibodies would be an accident."""
    keys = [split_name(data, name) for name in names]
    # A modality's default is its PCA or else `X`, which `n_pcs` leaves whole.
    cut = [n_pcs if key is None or key.endswith(PCA_KEYS) else None for _, key in keys]
    if not any(cut):
        raise ValueError(f"None of {names} is a PCA. Give `n_pcs` by view, as in `{{{names[0]!r}: {n_pcs}}}`.")
    return cut


def _view_recipe(
    name: str, n_pcs: Any, metric: Any, options: Any, local_connectivity: Any, bandwidth: Any, distances: Any
) -> ViewRecipe:
    if not (metric is None or isinstance(metric, str) or callable(metric)):
        raise TypeError(f"`metric` must be a name or a function, not {metric!r}.")
    return ViewRecipe(
        name,
        None if n_pcs is None else whole_number("n_pcs", n_pcs, 0),
        Metric(metric or "euclidean", options or {}) if distances is None else Metric(metric or PRECOMPUTED),
        Calibration(**real_numbers(local_connectivity=local_connectivity, bandwidth=bandwidth)),
        distances,
    )
