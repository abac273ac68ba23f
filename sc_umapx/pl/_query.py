from collections.abc import Sequence
from typing import Any

from .._adata.maps import Embedding
from .._adata.slots import Data, Name
from .._spelling import public
from ._common import Axes, draw, finish, names_of, panels

REFERENCE_COLOR, QUERY_COLOR = "0.85", "#1f4e79"
# Scanpy's dots share this area; ours stop growing, so that a few cells do not hide the map.
TOTAL_AREA, MAX_DOT = 120_000, 40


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
    size = min(TOTAL_AREA / (len(fixed) + len(mapped)), MAX_DOT)
    for panel, name in zip(axes, colors, strict=True):
        panel.scatter(*fixed[:, :2].T, s=size, c=REFERENCE_COLOR, marker=".", linewidths=0, rasterized=True)
        # However large the reference, a small query stays visible.
        style: dict[str, Any] = {"size": max(size, min(TOTAL_AREA / max(1, len(mapped)), MAX_DOT) / 3)}
        if name is None:
            style |= {"na_color": QUERY_COLOR, "title": "query on reference"}
        draw(query, mapped[:, :2], panel, color=name, basis=embedding.name, **style | kwargs)
    return finish(axes, show)
