"""The space that an embedding lies in, as its record in `uns` names it."""

from typing import get_args

from anndata import AnnData

from ..core.geometry import Geometry, OutputMetric
from .changes import own_record
from .embeddings import EmbeddingKeys


def read_geometry(adata: AnnData, obsm_key: str) -> Geometry:
    """Return the geometry of `obsm[obsm_key]`: Euclidean, unless `tl.umap` recorded another."""
    uns_key = EmbeddingKeys.of(adata, obsm_key).uns
    own = own_record(adata.uns.get(uns_key), f"uns[{uns_key!r}]")
    if own is None or "scale" not in own:
        return Geometry()
    name = adata.uns[uns_key]["params"].get("output_metric")
    if name not in get_args(OutputMetric):
        raise ValueError(f"`uns[{uns_key!r}]` names an unknown `output_metric`, {name!r}. Run `tl.umap` again.")
    return Geometry(name, float(own["scale"]))
