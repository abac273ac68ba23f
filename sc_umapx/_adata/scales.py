"""Bring a query's values to the reference's scale, wherever samples of both tell how. Otherwise refuse."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ..core.arrays import Array, Floats, Matrix, dense, has_values
from ..core.backend.workers import Workers
from ..core.transform.counts import Normalisation, Renormalisation, common_total, depth_ratio, linear
from .blocks import Stream, random_rows
from .features import N_SAMPLED_CELLS, scale_mismatch

# Counts of genes are zero at least this often. Proteins' are not, and are normalised in other ways.
MIN_ZERO_SHARE, MIN_GENES = 1 / 3, 100
# Enough cells to recognise a normalisation, and to estimate a factor between two.
N_RECOGNISED_CELLS, N_COMPARED_CELLS = 48, 256
# An estimated factor below the first is none, and one below the second may be a difference between studies.
# With fewer than FEW_CELLS, the third holds.
NEGLIGIBLE_FACTOR, STUDY_FACTOR, FEW_CELLS_FACTOR, FEW_CELLS = 1.2, 1.5, 3.0, 20
# Totals that a reference with only its variable genes was probably scaled to, if an estimate comes this near.
USUAL_TOTALS, USUAL_FACTOR = (1e4, 1e6), 1.3
# Even between tissues, genes' mean levels correlate better than this.
MIN_GENE_CORRELATION = 0.1


@dataclass(frozen=True)
class Scaling:
    """What `sc.pp.scale` does: clip((values - centre) / spread, -limit, limit)."""

    centre: Floats
    spread: Floats
    limit: float = np.inf

    @classmethod
    def none(cls, n_genes: int) -> Self:
        """Return the scaling that changes nothing."""
        return cls(np.zeros(n_genes, np.float32), np.ones(n_genes, np.float32))

    @classmethod
    def of(cls, mean: Any, std: Any) -> Self:
        """Take means and deviations. A gene that does not vary is only centred."""
        return cls(np.asarray(mean, np.float32), np.where(std > 0, std, 1).astype(np.float32))

    @classmethod
    def recorded(cls, var: Any, genes: Any) -> Self | None:
        """Return what `sc.pp.scale` left in `var`, if it ran."""
        if "mean" not in var or "std" not in var:
            return None
        return cls.of(*(np.asarray(var[name], np.float32)[genes] for name in ("mean", "std")))

    def applied_to(self, values: Array) -> Scaling | None:
        """Return the form of it that a sample of the cells it was learned from has been through, if any."""
        mean, std = self.centre, self.spread
        misses = np.array([np.abs(values.mean(axis=0) - expected).sum() for expected in (0, mean / std, mean)])
        # Where the means were 0 to begin with, only the deviations tell scaled values from unscaled ones.
        misses += [np.abs(values.std(axis=0) - expected).sum() for expected in (1, 1, std)]
        if (state := np.argmin(misses)) == 2:
            return None
        # No two genes share their largest value, unless both were cut off at it.
        tops = np.abs(values).max(axis=0)
        limit = float(tops.max()) if (tops == tops.max()).sum() > 1 and tops.max() % 0.5 == 0 else np.inf
        return Scaling(mean * (state == 0), std, limit)

    def take(self, genes: Array) -> Self:
        """Return that of some genes."""
        return replace(self, centre=self.centre[genes], spread=self.spread[genes])

    def __call__(self, values: Matrix) -> Floats:
        """Return scaled values."""
        scaled = dense(values).astype(np.float32, copy=False) - self.centre
        scaled /= self.spread
        return np.clip(scaled, -self.limit, self.limit, out=scaled)

    def undo(self, scaled: Array) -> Floats:
        """Return unscaled values, without the rounding that scaling leaves on zeros."""
        values = scaled.astype(np.float32, copy=False) * self.spread + self.centre
        return np.where(np.abs(values) > 1e-4 * np.abs(self.centre), values, np.float32(0))


@dataclass(frozen=True)
class Measured:
    """A sample of the reference's cells as they were compared, and the scaling that made them so."""

    names: pd.Index
    seen: Floats
    scaling: Scaling
    recorded: Scaling | None
    log_base: float | None  # by scanpy's record
    whole_rows: Callable[[], list[Array]] = field(default=list)  # cells with all their genes, from any slot

    def take(self, genes: Array) -> Self:
        """Return that of some genes."""
        recorded = self.recorded and self.recorded.take(genes)
        return replace(
            self,
            names=self.names[genes],
            seen=self.seen[:, genes],
            scaling=self.scaling.take(genes),
            recorded=recorded,
        )

    @property
    def has_lost_scaling(self) -> bool:
        """Whether these are genes that were centred, with no record of how."""
        return not self.scaling.centre.any() and _are_centred_counts(self.seen)


@dataclass(frozen=True)
class Conversion:
    """Takes a block of the query to the values that the reference's cells were compared by."""

    scaling: Scaling
    own_scaling: Scaling | None = None
    renormalisation: Renormalisation | None = None

    def unscaled(self, block: Matrix) -> Array:
        """Return the values before the reference's scaling."""
        values = self.own_scaling.undo(dense(block)) if self.own_scaling else dense(block)
        return self.renormalisation(values, len(self.scaling.centre)) if self.renormalisation else values

    def __call__(self, block: Matrix) -> Floats:
        """Return the converted values."""
        return self.scaling(self.unscaled(block))

    @property
    def is_needed(self) -> bool:
        """Whether it changes anything."""
        return bool(self.own_scaling or self.renormalisation or (self.scaling.spread != 1).any())


def conversion_for(stream: Stream, var: Any, theirs: Measured, workers: Workers) -> tuple[Stream, Conversion]:
    """Return the columns to read, and their conversion. Those of `stream` are the features of `theirs`."""
    conversion = Conversion(theirs.scaling)
    ours, recorded = dense(stream.sample(N_SAMPLED_CELLS)), Scaling.recorded(var, stream.columns)
    if not len(ours := ours[has_values(ours)]):
        return stream, conversion
    if theirs.has_lost_scaling:
        _check_scaled_together(ours, theirs.seen, stream.slot)
        return stream, conversion
    if _is_scaled_alike(ours, recorded, theirs):
        return stream, Conversion(replace(Scaling.none(len(theirs.names)), limit=theirs.scaling.limit))
    unscaled = theirs.scaling.undo(theirs.seen)
    if recorded and (own := recorded if ours.min() < 0 <= unscaled.min() else recorded.applied_to(ours)):
        conversion = replace(conversion, own_scaling=own)
    if len(theirs.names) >= MIN_GENES and unscaled.min() >= 0 and (unscaled == 0).mean() > MIN_ZERO_SHARE:
        _check_gene_levels(conversion.unscaled(ours), unscaled, stream.slot)
        stream, conversion = _renormalised(stream, conversion, ours, theirs, unscaled, workers)
        ours = dense(stream.sample(N_SAMPLED_CELLS)) if conversion.renormalisation else ours
    if mismatch := scale_mismatch(conversion.unscaled(ours), unscaled):
        raise ScaleError(stream.slot, mismatch)
    return stream, conversion


class ScaleError(ValueError):
    """The query's values are on another scale, and the data do not tell the way from one to the other."""

    def __init__(self, slot: str, finding: str) -> None:
        super().__init__(
            f"`{slot}` {finding}. Normalise the query as the reference was, but do not scale it; "
            "or name a `layer` that holds such values."
        )


def _is_scaled_alike(values: Array, recorded: Scaling | None, theirs: Measured) -> bool:
    """Tell whether the query was scaled together with the reference, as when both are parts of one object."""
    if not (recorded and theirs.recorded) or not (
        np.array_equal(recorded.centre, theirs.recorded.centre)
        and np.array_equal(recorded.spread, theirs.recorded.spread)
    ):
        return False
    if theirs.scaling.centre.any() and theirs.scaling.undo(theirs.seen).min() >= 0:
        return bool(values.min() < 0)
    misses = [
        np.abs(values.mean(axis=0) - one.mean(axis=0)).sum()
        for one in (theirs.seen, theirs.scaling.undo(theirs.seen))
    ]
    return bool(misses[0] < misses[1])


def _are_centred_counts(values: Array) -> bool:
    """Tell whether most genes have one negative value in most cells: what was zero."""
    lowest = values.min(axis=0)
    return bool(len(lowest) >= MIN_GENES and ((values == lowest) & (lowest < 0)).mean() > MIN_ZERO_SHARE)


def _check_scaled_together(ours: Array, theirs: Array, slot: str) -> None:
    if np.isclose(ours, theirs.min(axis=0), 1e-4, 0).mean() < MIN_ZERO_SHARE / 2:
        raise ValueError(
            f"The reference was scaled, and has kept neither `var['mean']` and `var['std']` nor the unscaled "
            f"values, so `{slot}` cannot be scaled alike. Scaling it on its own would erase what sets its cell "
            "types apart. Put the reference's log-normalised values into a layer or `.raw`."
        )


def _check_gene_levels(ours: Array, theirs: Array, slot: str) -> None:
    levels = np.sqrt([(values > 0).mean(axis=0) for values in (ours, theirs)])
    is_telling = (
        len(ours) >= FEW_CELLS and ours.min() >= 0 and (levels.std(axis=1) > 0.25 * levels.mean(axis=1)).all()
    )
    if is_telling and np.corrcoef(levels)[0, 1] < MIN_GENE_CORRELATION:
        raise ValueError(
            f"The query fits nowhere in the reference: the genes that `{slot}` detects often are unrelated to "
            "those that the reference does. Check its tissue, and that `var_names` belong to its columns."
        )


def _renormalised(
    stream: Stream, conversion: Conversion, ours: Array, theirs: Measured, unscaled: Floats, workers: Workers
) -> tuple[Stream, Conversion]:
    """Add what takes one normalisation of counts to the other, if both are recognised and they differ."""
    # A value that was cut off no longer stands for a count.
    intact = np.abs(theirs.seen).max(axis=0) < theirs.scaling.limit
    unscaled, sample = unscaled[:, intact], conversion.unscaled(ours[:N_RECOGNISED_CELLS])[:, intact]
    target = Normalisation.of(unscaled[:N_RECOGNISED_CELLS])
    target = target or (None if theirs.log_base is None else Normalisation(theirs.log_base, is_per_cell=True))
    shared = (everything := np.arange(stream.values.shape[1]))[stream.columns]
    whole = replace(stream, columns=np.r_[shared, np.delete(everything, shared)])

    def own_total(log_base: float) -> float | None:
        return None if conversion.own_scaling else common_total(dense(whole.sample(N_RECOGNISED_CELLS)), log_base)

    source = Normalisation.of(sample)
    source = source or next(
        (Normalisation(base, is_per_cell=True) for base in (1.0, 0.0) if own_total(base)), None
    )
    if source is None or target is None:
        return stream, conversion
    if source.is_per_cell and not target.is_per_cell:
        raise ScaleError(stream.slot, "was scaled to a total in each cell, and the reference's counts were not")
    step = Renormalisation(source.log_base, target.log_base, by_total=target.is_per_cell > source.is_per_cell)
    if step.by_total and conversion.own_scaling:
        raise ScaleError(stream.slot, "was not scaled to a total in each cell, as the reference's counts were")
    stream, reference = whole if step.by_total else stream, linear(unscaled, target.log_base)

    def ratio(block: Matrix) -> float:
        values = replace(conversion, renormalisation=replace(step, to_base=0.0)).unscaled(block)
        return depth_ratio(values[:, intact].astype(np.float64), reference)

    if step.by_total or (
        target.is_per_cell and not _is_near(ratio(ours[:N_RECOGNISED_CELLS]), 1, NEGLIGIBLE_FACTOR)
    ):
        total = 1.0 if step.by_total else own_total(source.log_base)
        known = next(filter(None, (common_total(rows, target.log_base) for rows in theirs.whole_rows())), None)
        estimate = ratio(random_rows(stream, N_COMPARED_CELLS, workers))
        factor, is_exact = _factor(estimate, total, known, stream.n_cells)
        if step.by_total and not is_exact and stream.values.shape[1] < STUDY_FACTOR * len(intact):
            raise ScaleError(stream.slot, "holds raw counts or their logarithms, of too few genes to sum them")
        step = replace(step, factor=factor)
    return stream, conversion if step == Renormalisation(step.to_base, step.to_base) else replace(
        conversion, renormalisation=step
    )


def _factor(
    estimate: float, own_total: float | None, known_total: float | None, n_cells: int
) -> tuple[float, bool]:
    """Return the factor that an estimate stands for, and whether that is a ratio of two totals."""
    slack = STUDY_FACTOR if n_cells >= FEW_CELLS else FEW_CELLS_FACTOR
    if own_total and known_total and _is_near(estimate, known_total / own_total, max(slack, 2)):
        return known_total / own_total, True
    if _is_near(estimate, 1, slack):
        return 1.0, False
    usual = [total / own_total for total in USUAL_TOTALS] if own_total and not known_total else []
    near = [
        factor for factor in usual if _is_near(estimate, factor, USUAL_FACTOR if n_cells >= FEW_CELLS else slack)
    ]
    return (near[0], True) if near else (float(f"{estimate:.2g}"), False)


def _is_near(one: float, other: float, factor: float) -> bool:
    return other / factor <= one <= other * factor
