"""An embedding in `obsm`, whoever made it, and what `uns` says of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from .._slots.changes import own_record
from .._slots.embeddings import EmbeddingKeys
from .._slots.graphs import DEFAULT_KEY
from .._slots.matrices import check_finite
from .._slots.names import basis_key, read_basis
from .._slots.spaces import read_geometry
from ..core.arrays import Array
from ..core.backend.workers import Workers
from ..core.layout.geometry import Geometry
from ..core.neighbors.distances import Curved, Distances, EuclideanDistances

MIN_CELLS = 3


@dataclass(frozen=True)
class Embedding:
    """Finite positions and their space. `params` is empty unless it is a UMAP, ours or scanpy's."""

    label: str  # as the user wrote it
    key: str
    positions: Array
    geometry: Geometry = field(default_factory=Geometry)
    params: dict[str, Any] = field(default_factory=dict)
    neighbors_key: str = DEFAULT_KEY

    @classmethod
    def read(cls, data: Any, basis: str, workers: Workers, neighbors_key: str | None = None) -> Self:
        """Return `obsm[basis]` or `obsm["X_" + basis]`. Its graph is the one given, recorded or default."""
        key = basis_key(data, basis)
        slot, positions = f"obsm[{key!r}]", read_basis(data, key)
        if len(positions) < MIN_CELLS:
            raise ValueError(f"Scores need at least {MIN_CELLS} cells, and `n_obs` is {len(positions)}.")
        check_finite(positions, slot, workers)
        geometry, uns_key = read_geometry(data, key), EmbeddingKeys.of(data, key).uns
        if geometry.name == "poincare" and np.square(positions, dtype=np.float64).sum(axis=1).max() >= 1:
            raise ValueError(
                f"`uns[{uns_key!r}]` puts `{slot}` in the Poincaré disk, but it has points outside. "
                "Run `tl.umap` again, or delete that entry."
            )
        record = data.uns.get(uns_key, {})
        recorded = (own_record(record, f"uns[{uns_key!r}]") or {}).get("neighbors_key", DEFAULT_KEY)
        params = {
            name: np.asarray(value).item()
            for name, value in record.get("params", {}).items()
            if np.size(value) == 1
        }
        return cls(basis, key, positions, geometry, params, neighbors_key or recorded)

    @classmethod
    def read_all(
        cls, data: Any, bases: str | Sequence[str], workers: Workers, neighbors_key: str | None = None
    ) -> list[Self]:
        """Return one or more embeddings, each once."""
        if not len(bases):
            raise ValueError("`bases` is empty. Name at least one key of `obsm`.")
        names = [bases] if isinstance(bases, str) else dict.fromkeys(bases)
        return [cls.read(data, basis, workers, neighbors_key) for basis in names]

    @property
    def name(self) -> str:
        """The key without scanpy's prefix."""
        return self.key.removeprefix("X_")

    def ruler(self, workers: Workers) -> Distances:
        """Return its distances, in its own space."""
        if self.geometry.is_euclidean:
            return EuclideanDistances.of(self.positions, "euclidean", workers)
        return Curved(self.positions, self.geometry)
