"""Find the query's cells in the very representation that the reference's map was made from."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._runtime import warn
from ..core.arrays import Array, Matrix, dense, has_values
from ..core.backend.workers import Workers
from ..core.fingerprint import fingerprint
from .axes import agree, is_own_pca
from .blocks import Stream, aligned, over_blocks, spaced
from .changes import Changes
from .conversion import ScaleError, conversion_for
from .features import N_SAMPLED_CELLS, positions_of
from .modalities import is_mudata, modality_names, part_of
from .pca import Pca, measured_in, pcas_behind
from .projection import Genes
from .reference import Reference
from .scales import Conversion, Scaling
from .slots import PCA_KEYS, Name, Slot, layer_slot


class MissingViewError(KeyError):
    """The query has neither a view nor the means to make it."""


class Counterpart(NamedTuple):
    """The query's cells in one view. If they are scores before an integration, `unintegrated` names the PCA."""

    stream: Stream
    unintegrated: str | None = None


@dataclass(frozen=True)
class QueryReader:
    """Reads a query. Scores whose fingerprint is in `earlier` came from a mapping; new ones go into `written`."""

    layer: Name | None
    earlier: Collection[str]
    workers: Workers
    written: list[str] = field(default_factory=list)

    def read(self, query: Any, data: Any, reference: Reference, changes: Changes) -> dict[int, Counterpart]:
        """Return the query's views under the numbers of the reference's. A projected PCA goes into `changes`."""
        found, missing, views = {}, {}, reference.model.views.views
        for number, view in reference.views.items():
            theirs, values = view.slot or Slot("X"), views[number].values
            try:
                ours, slot = _modality(query, data, theirs.modality), replace(theirs, modality=None)
                parts = part_of(query, ours), part_of(data, theirs.modality)
                if slot.attribute == "obsm":
                    stream, pca = self._scores(*parts, slot, values.shape[1], changes.within(ours))
                else:
                    stream, pca = self._variables(*parts, slot, values), None
            except MissingViewError as error:
                missing[view.name] = error.args[0]
                continue
            name = stream.slot.replace("query.", f"query.mod[{ours!r}]." if ours else "query.", 1)
            stream = aligned(replace(stream, slot=name), query, ours, may_lack=len(views) > 1)
            found[number] = Counterpart(stream, pca)
        if not found:
            raise KeyError(" ".join(dict.fromkeys(missing.values())))
        if missing:
            warn(
                f"The query lacks the reference's views {list(missing)}, so it is mapped by the others. "
                f"To confirm that, pass `use={[reference.views[number].name for number in found]}`."
            )
        return found

    def _scores(self, query: AnnData, reference: AnnData, slot: Slot, width: int, changes: Changes) -> Counterpart:
        """Return stored coordinates, unless the genes show them to lie on other axes; else the genes' scores."""
        key = next((name for name in [slot.key, *PCA_KEYS * slot.is_pca] if name in query.obsm), None)
        pcas = pcas_behind(reference, slot.key, width)
        if key is None and not pcas:
            reason = "The reference has no `varm['PCs']` to project it with. " if slot.is_pca else ""
            raise MissingViewError(
                f"`query.{slot}` is missing, and the reference's map was made from it. {reason}"
                "Compute it for the query with the model that made the reference's."
            )
        try:
            pca, genes = self._genes(query, reference, pcas, width)
        except (KeyError, ValueError) as error:
            if key is None:
                raise
            if is_own_pca(query, reference, key, pcas[0] if pcas else slot.key):
                raise ValueError(
                    f"`query.obsm[{key!r}]` comes from the query's own PCA, whose axes are not the reference's, "
                    f"and its genes cannot be projected instead. {error.args[0]} Or compute one representation "
                    "for both; if this is one, delete the query's stale loadings."
                ) from None
            return Counterpart(_same_columns(query, key, reference.obsm[slot.key], width))
        is_integrated = pca.key != slot.key
        if key and agree(
            Stream.of(query.obsm[key], f"query.obsm[{key!r}]"),
            genes,
            width,
            exactly=not (is_integrated or genes.missing),
        ):
            self.written.extend(self._if_written_earlier(query, key))
            return Counterpart(_same_columns(query, key, reference.obsm[slot.key], width))
        scores, place = genes.project(self.workers), pca.key if is_integrated or key is None else key
        if place not in query.obsm or self._if_written_earlier(query, place):
            changes["obsm", place] = scores
            self.written.append(fingerprint(scores, self.workers))
        if key and ("obsm", key) not in changes.values:
            warn(
                f"`query.obsm[{key!r}]` is not on the reference's axes, as with the query's own PCA. It is left "
                "as it is, and the cells' genes are projected with the reference's loadings."
            )
        stream = Stream(scores, f"query.obsm[{pca.key!r}]", slice(width))
        return Counterpart(stream, pca.key if is_integrated else None)

    def _if_written_earlier(self, query: AnnData, key: str) -> set[str]:
        """Return the fingerprint of scores that an earlier mapping wrote, and nothing for any others."""
        is_array = isinstance(values := query.obsm[key], np.ndarray) and values.ndim == 2
        return {fingerprint(values, self.workers)} & {*self.earlier} if self.earlier and is_array else set()

    def _genes(self, query: AnnData, reference: AnnData, pcas: list[str], width: int) -> tuple[Pca, Genes]:
        """Take the genes from `layer`, or else from `X`. Where those will not do, `.raw` may."""
        if not pcas:
            raise ValueError("The reference has no loadings in `varm` to project the query with.")
        stream, pca = self._measurements(query, Slot("X")), Pca.recover(reference, pcas)
        if pca.loadings.shape[1] < width:
            raise ValueError(
                f"The reference has loadings for {pca.loadings.shape[1]} of its map's {width} PCs. "
                "Compute its PCA again."
            )
        try:
            return pca, Genes.match(stream, query.var, pca, self.workers)
        except ValueError:
            if self.layer is None and query.raw is not None:
                with suppress(ValueError):
                    return pca, Genes.match(
                        Stream.of(query.raw.X, "query.raw.X"), query.raw.var, pca, self.workers
                    )
            raise

    def _measurements(self, query: AnnData, usual: Slot) -> Stream:
        slot = usual if self.layer is None else layer_slot(query, self.layer)
        if self.layer is None and not usual.exists(query):
            raise MissingViewError(
                f"`query.{usual}` is missing, and cells are compared by it. Load it, or name a `layer`."
            )
        return Stream.of(slot.get(query, "layer"), f"query.{slot}")

    def _variables(self, query: AnnData, reference: AnnData, slot: Slot, values: Matrix) -> Stream:
        """Return the reference's variables, matched by name and on its scale."""
        stream = self._measurements(query, slot)
        if not query.var_names.equals(reference.var_names):
            stream = replace(stream, columns=_all_of(reference.var_names, query.var_names, stream.slot))
        seen = values[spaced(values.shape[0], N_SAMPLED_CELLS)]
        seen, recorded = dense(seen[has_values(seen)]), Scaling.recorded(reference.var, slice(None))
        scaling = (recorded and recorded.applied_to(seen)) or Scaling.none(reference.n_vars)
        try:
            theirs = measured_in(reference, reference.var_names, seen, scaling, recorded)
            wider, conversion = conversion_for(replace(stream, may_lack=True), query.var, theirs, self.workers)
        except ScaleError as error:
            warn(error.args[0])  # no more, since here a query of nothing but unknown cells would look the same
            return stream
        if not (conversion.is_needed and stream.n_cells):
            return stream
        blocks = over_blocks(partial(_converted, conversion), [wider], "scaling", self.workers)
        return Stream(
            sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.vstack(blocks), stream.slot
        )


def _converted(conversion: Conversion, blocks: list[Matrix], workers: Workers) -> Matrix:
    values = conversion(blocks[0])
    return (
        values if conversion.scaling.centre.any() or not conversion.renormalisation else sparse.csr_matrix(values)
    )


def _modality(query: Any, reference: Any, modality: str | None) -> str | None:
    """Return the part of the query that answers to a part of the reference; None is the query itself."""
    if modality is None:
        return None
    if is_mudata(query):
        if modality not in query.mod:
            raise MissingViewError(
                f"`query.mod[{modality!r}]` is missing. Name its modalities like the reference's."
            )
        return modality
    shares = {
        name: part.var_names.isin(query.var_names).mean() for name, part in reference.mod.items() if part.n_vars
    }
    if len(reference.mod) > 1 and not (shares.get(modality, 0) > 0 and shares[modality] == max(shares.values())):
        raise MissingViewError(
            "The query's `var_names` do not show that it is one of the modalities that the reference's map was "
            f"made from. Say which it is, as in `MuData({{{modality_names(reference)[0]!r}: query}})`."
        )
    return None


def _same_columns(query: AnnData, key: str, theirs: Any, width: int) -> Stream:
    values, slot = query.obsm[key], f"query.obsm[{key!r}]"
    if isinstance(values, pd.DataFrame) and isinstance(theirs, pd.DataFrame):
        return Stream.of(values.iloc[:, _all_of(theirs.columns[:width], values.columns, slot)], slot)
    stream = Stream.of(values, slot)
    if not width <= stream.values.shape[1] <= int(np.prod(theirs.shape[1:])):
        raise ValueError(
            f"`{slot}` has {stream.values.shape[1]} columns, and the reference's map was made from {width}. "
            "Compute it with the model that made the reference's."
        )
    return replace(stream, columns=slice(width))


def _all_of(wanted: pd.Index, present: pd.Index, slot: str) -> Array:
    columns = positions_of(wanted, present, slot)
    if len(missing := wanted[columns < 0]):
        raise KeyError(
            f"`{slot}` lacks {len(missing)} of the {len(wanted)} features that the reference's map was made from, "
            f"such as {list(missing[:5])}. Rename them to match, or embed the reference on the shared ones."
        )
    return columns
