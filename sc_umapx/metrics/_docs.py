"""The parameters that most scores share, described once."""

from collections.abc import Callable
from textwrap import indent
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

SHARED = """\
n_neighbors
    The number of other cells in a neighborhood, as in scikit-learn, up to 1,000. Lowered, with a
    warning, to under half of the cells.
use_rep, metric
    The coordinates to score against, and their distance. Several are weighed as in
    :func:`~sc_umapx.pp.neighbors`. By default those that the graph was built from, with its `n_pcs`,
    metric and weights; with no graph, those that it would be built from.
neighbors_key
    That graph. By default the one that the embedding was made from, or else `"neighbors"`.
n_samples
    The number of cells whose neighborhoods are scored, each against all cells. By default all of
    up to 20,000, and 2,048 of more.
random_state
    The seed of the samples.
n_jobs
    The number of threads, by default all CPUs that the process may use. It never changes the result.\
"""


def with_shared_parameters[Function: Callable[..., Any]](function: Function) -> Function:
    """Put SHARED in the place of a docstring's line `{shared}`."""
    lines = (function.__doc__ or "").split("\n")
    function.__doc__ = "\n".join(
        indent(SHARED, line.removesuffix("{shared}")) if line.endswith("{shared}") else line for line in lines
    )
    return function
