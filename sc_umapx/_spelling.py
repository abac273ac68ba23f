"""The edge of every public function: scanpy's older names for arguments, and text that docstrings share."""

import re
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import Any, cast

import numpy as np

from ._adata.changes import check_key, check_writable
from ._adata.slots import Key, listed

RENAMED = {
    "use_rep": "use",
    "neighbors_key": "use",
    "key_added": "out",
    "random_state": "rng",
    "query": "adata",
    "reference": "adata_ref",
}
SHARED_TEXT = {
    "n_jobs": """n_jobs
    The number of threads, by default all CPUs that the process may use. It never changes the result.""",
    "ncols": """ncols
    The number of panels in a row.""",
    "axes": """ax
    Axes to draw in, one for each panel, row by row.
show
    Show the figure, or return the axes. By default as `scanpy.settings.autoshow` says.
**kwargs
    The look of the cells, under scanpy's names, such as `size`, `palette` and `vmax`; see :doc:`/plotting`.

Returns
-------
None if the figure is shown, or else the axes.""",
    "scored": """adata
    The cells, as AnnData or MuData. Nothing is written.
basis
    The embedding's key in `obsm`, with or without `"X_"`.""",
    "source": """use, metric
    The views to compare with, named and weighed as in :func:`~sc_umapx.pp.neighbors`, and their distance;
    or a graph in `obsp`, which stands for the views that it was built from. By default those that the
    embedding was made from; with no record of that, those of the stored graph, or else the default views.""",
    "samples": """n_neighbors
    The number of other cells in a neighborhood, as in scikit-learn, up to 1,000. Lowered, with a
    warning, to under half of the cells.
n_samples
    The number of cells whose neighborhoods are scored, each against all cells. By default all of
    up to 20,000, and 2,048 of more.
rng
    The seed of the samples.""",
}


def public[Function: Callable[..., Any]](*older: str) -> Callable[[Function], Function]:
    """Let a function take the `older` arguments, and fill in the lines like `{n_jobs}` of its docstring."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def converting(*args: Any, **kwargs: Any) -> Any:
            given = {name: kwargs.pop(name) for name in older if name in kwargs}
            copy = given.pop("copy", False) or not given.pop("inplace", True)
            given.pop("inplace", None)
            kwargs = _converted(given, kwargs)
            if not copy:
                return function(*args, **kwargs)
            if kwargs.get("out") is True:
                raise TypeError("Pass either `copy=True` or `out=True`, not both.")
            adata = args[0] if args else kwargs.pop("adata")
            check_writable(adata, copy=True, min_cells=0)
            function(adata := adata.copy(), *args[1:], **kwargs)
            return adata

        own = signature(function)
        defaults = {"copy": False, "inplace": True, "random_state": 0}
        added = [Parameter(name, Parameter.KEYWORD_ONLY, default=defaults.get(name)) for name in older]
        parameters = sorted([*own.parameters.values(), *added], key=lambda parameter: parameter.kind)
        converting.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
        converting.__doc__ = re.sub(
            r"(?m)^\{(\w+)\}$", lambda found: SHARED_TEXT[found[1]], function.__doc__ or ""
        )
        return cast("Function", converting)

    return decorate


def _converted(older: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `arguments` with the older ones under their present names."""
    converted: dict[str, Any] = {}
    for name, value in older.items():
        if name == "random_state" and value is None:  # unlike `rng=None`, it asks for a fresh seed
            value = np.random.default_rng()
        if value is None or (name == "random_state" and isinstance(value, int) and value == 0):
            continue
        if name in {"key_added", "neighbors_key"}:
            check_key(name, value)
            value = Key(value)
        if arguments.get(new := RENAMED[name]) is not None and arguments[new] is not False:
            raise ValueError(f"Pass either `{name}` or `{new}`, not both.")
        converted[new] = [*listed(new, converted[new]), *listed(new, value)] if new in converted else value
    return arguments | converted
