from collections.abc import Sequence
from typing import Any

from .._adata.maps import Embedding
from .._adata.slots import Data, Name
from .._spelling import public
from ._draw import PLAIN_COLOR, draw
from ._figure import Axes, finish, panels
from ._values import names_of


@public()
def query(
    query: Data,
    reference: Data,
    color: Name | Sequence[Name] | None = None,
    *,
    basis: Name = "umap",
    reference_basis: Name | None = None,
    ncols: int = 4,
    ax: Axes | Sequence[Axes] = None,
    show: bool | None = None,
    **kwargs: Any,
) -> Axes | list[Axes] | None:
    """Draw mapped cells over their reference, which is grey.

    Parameters
    ----------
    query, reference
        As given to :func:`~sc_umapx.tl.ingest`.
    color
        Columns of the query's `obs`, such as a transferred label or `"umap_novelty"`, or its variables.
        Each gets a panel.
    basis
        The query's embedding.
    reference_basis
        The reference's embedding, if it has another name.
    {ncols}
    {axes}
    """
    embedding = Embedding.read(query, basis)
    mapped, fixed = embedding.positions, Embedding.read(reference, reference_basis or basis).positions
    if mapped.shape[1] != fixed.shape[1] or mapped.shape[1] < 2:
        raise ValueError(
            f"The query's embedding has {mapped.shape[1]} columns and the reference's {fixed.shape[1]}. "
            "Name one map of at least 2 dimensions with `basis` and `reference_basis`."
        )
    colors: Sequence[Name | None] = names_of(color) or [None]
    axes = panels(len(colors), ncols=ncols, ax=ax)
    for panel, name in zip(axes, colors, strict=True):
        style: dict[str, Any] = {"sort_order": True}  # the most novel cells on top
        if name is None:
            style |= {"na_color": PLAIN_COLOR, "title": "query on reference"}
        draw(query, mapped, panel, color=name, background=fixed, basis=embedding.name, **style | kwargs)
    return finish(axes, show)
