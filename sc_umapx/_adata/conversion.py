"""Find the way from a query's values to the reference's, wherever samples of both tell it. Otherwise refuse."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..core.arrays import Array, Floats, Matrix, dense, has_values
from ..core.backend.workers import Workers
from ..core.transform.counts import Normalisation, Renormalisation, common_total, depth_ratio, linear
from .blocks import Stream, random_rows
from .features import N_SAMPLED_CELLS, scale_mismatch
from .scales import MIN_GENES, MIN_ZERO_SHARE, Conversion, Measured, Scaling

# Enough cells to recognise a normalisation, and to estimate a factor between two.
N_RECOGNISED_CELLS, N_ESTIMATING_CELLS = 48, 256
# An estimated factor below the first is none, and one below the second may be a difference between studies.
# With fewer than MIN_TELLING_CELLS, the third holds.
NEGLIGIBLE_FACTOR, STUDY_FACTOR, FEW_CELLS_FACTOR, MIN_TELLING_CELLS = 1.2, 1.5, 3.0, 20
# Totals that a reference with only its variable genes was probably scaled to, if an estimate comes this near.
USUAL_TOTALS, USUAL_FACTOR = (1e4, 1e6), 1.3
# Genes' levels correlate better than this even between tissues, if they vary by this share of their mean.
MIN_GENE_CORRELATION, MIN_GENE_VARIATION = 0.15, 0.25


class ScaleError(ValueError):
    """The query's values are on another scale, and the data do not tell the way from one to the other."""

    def __init__(self, slot: str, finding: str) -> None:
        super().__init__(
            f"`{slot}` {finding}. Normalise the query as the reference was, but do not scale it; "
            "or name a `layer` that holds such values."
        )


def conversion_for(stream: Stream, var: Any, theirs: Measured, workers: Workers) -> tuple[Stream, Conversion]:
    """Return the columns to read, and their conversion. Those of `stream` are the features of `theirs`."""
    conversion, unscaled = Conversion(theirs.scaling), theirs.scaling.undo(theirs.seen)
    ours, recorded = dense(stream.sample(N_SAMPLED_CELLS)), Scaling.recorded(var, stream.columns)
    if not len(ours := ours[has_values(ours)]):
        return stream, conversion
    if theirs.has_lost_scaling:
        _check_scaled_together(ours, theirs.seen, stream.slot)
        return stream, conversion
    if _is_scaled_alike(ours, recorded, theirs, unscaled):
        return stream, Conversion(replace(Scaling.none(len(theirs.names)), limit=theirs.scaling.limit))
    if recorded and (own := recorded if ours.min() < 0 <= unscaled.min() else recorded.applied_to(ours)):
        conversion = replace(conversion, own_scaling=own)
    if _are_counts(unscaled):
        _check_gene_levels(conversion.unscaled(ours), unscaled, stream.slot)
        stream, conversion = _renormalised(stream, conversion, ours, theirs, workers)
        ours = dense(stream.sample(N_SAMPLED_CELLS)) if conversion.renormalisation else ours
    elif unscaled.min() < 0 and _are_counts(conversion.unscaled(ours)):
        raise ValueError(
            f"The reference's genes were changed by more than scaling, as by `regress_out` or ComBat, which "
            f"cannot be repeated for `{stream.slot}`. Compute its PCA again from log-normalised values."
        )
    if mismatch := scale_mismatch(conversion.unscaled(ours), unscaled):
        raise ScaleError(stream.slot, mismatch)
    return stream, conversion


def _are_counts(values: Array) -> bool:
    """Tell counts of genes, however they were normalised."""
    return bool(values.shape[1] >= MIN_GENES and values.min() >= 0 and (values == 0).mean() > MIN_ZERO_SHARE)


def _is_scaled_alike(values: Array, recorded: Scaling | None, theirs: Measured, unscaled: Floats) -> bool:
    """Tell whether the query was scaled together with the reference, as when both are parts of one object."""
    if recorded is None or (other := theirs.recorded) is None:
        return False
    if not np.array_equal([recorded.centre, recorded.spread], [other.centre, other.spread]):
        return False
    if theirs.scaling.centre.any() and unscaled.min() >= 0:
        return bool(values.min() < 0)
    misses = [np.abs(values.mean(axis=0) - one.mean(axis=0)).sum() for one in (theirs.seen, unscaled)]
    return bool(misses[0] < misses[1])


def _check_scaled_together(ours: Array, theirs: Array, slot: str) -> None:
    if np.isclose(ours, theirs.min(axis=0), 1e-4, 0).mean() < MIN_ZERO_SHARE / 2:
        raise ValueError(
            f"The reference was scaled, and has kept neither `var['mean']` and `var['std']` nor the unscaled "
            f"values, so `{slot}` cannot be scaled alike. Scaling it on its own would erase what sets its cell "
            "types apart. Put the reference's log-normalised values into a layer or `.raw`."
        )


def _check_gene_levels(ours: Array, theirs: Array, slot: str) -> None:
    levels = np.sqrt([(values > 0).mean(axis=0) for values in (ours, theirs)])
    is_telling = len(ours) >= MIN_TELLING_CELLS and levels[1].std() > MIN_GENE_VARIATION * levels[1].mean()
    if is_telling and _are_counts(ours) and levels[0].std() and np.corrcoef(levels)[0, 1] < MIN_GENE_CORRELATION:
        raise ValueError(
            f"The query fits nowhere in the reference: the genes that `{slot}` detects often are unrelated to "
            "those that the reference does. Check its tissue, and that `var_names` belong to its columns."
        )


def _renormalised(
    stream: Stream, conversion: Conversion, ours: Array, theirs: Measured, workers: Workers
) -> tuple[Stream, Conversion]:
    """Add what takes the query's normalisation of counts to the reference's, if that is known and they differ."""
    # A value that was cut off no longer stands for a count.
    intact = np.abs(theirs.seen).max(axis=0) < theirs.scaling.limit
    unscaled, ours = theirs.scaling.undo(theirs.seen)[:, intact], ours[:N_RECOGNISED_CELLS]
    recorded = None if theirs.log_base is None else Normalisation(theirs.log_base, is_per_cell=True)
    if (target := Normalisation.of(unscaled[:N_RECOGNISED_CELLS]) or recorded) is None:
        return stream, conversion
    shared = (everything := np.arange(stream.values.shape[1]))[stream.columns]
    whole = replace(stream, columns=np.r_[shared, np.delete(everything, shared)])

    def own_total(log_base: float) -> float | None:
        return None if conversion.own_scaling else common_total(dense(whole.sample(N_RECOGNISED_CELLS)), log_base)

    # Counts with fractions are recognised only by their total.
    by_total = (Normalisation(base, is_per_cell=True) for base in (1.0, 0.0) if own_total(base))
    found = Normalisation.of(conversion.unscaled(ours)[:, intact]) or next(by_total, None)
    source = found or target
    if source.is_per_cell != target.is_per_cell and (source.is_per_cell or conversion.own_scaling):
        negations = [" not" * (not one.is_per_cell) for one in (source, target)]
        raise ScaleError(
            stream.slot,
            "was{} scaled to a total in each cell, and the reference's counts were{}".format(*negations),
        )
    step = Renormalisation(source.log_base, target.log_base, by_total=source.is_per_cell != target.is_per_cell)
    stream, reference = whole if step.by_total else stream, linear(unscaled, target.log_base)

    def ratio(block: Matrix) -> float:
        values = replace(conversion, renormalisation=replace(step, to_base=0.0)).unscaled(block[has_values(block)])
        return depth_ratio(values[:, intact].astype(np.float64), reference)

    is_comparable = target.is_per_cell and (found or _are_counts(conversion.unscaled(ours)))
    if step.by_total or (is_comparable and not _is_near(ratio(ours), 1, NEGLIGIBLE_FACTOR)):
        totals = (common_total(rows, target.log_base) for rows in theirs.whole_rows(N_RECOGNISED_CELLS))
        estimate = ratio(random_rows(stream, N_ESTIMATING_CELLS, workers))
        own = 1.0 if step.by_total else own_total(source.log_base)
        factor, is_exact = _factor(estimate, own, next(filter(None, totals), None), stream.n_cells)
        if factor != 1 and not found:
            raise ScaleError(stream.slot, "is on another scale than the reference's, and no known form of counts")
        if step.by_total and not is_exact and stream.values.shape[1] < STUDY_FACTOR * len(intact):
            raise ScaleError(stream.slot, "holds raw counts or their logarithms, of too few genes to sum them")
        step = replace(step, factor=factor)
    is_needed = step != Renormalisation(target.log_base, target.log_base)
    return stream, replace(conversion, renormalisation=step if is_needed else None)


def _factor(estimate: float, own_total: float | None, total: float | None, n_cells: int) -> tuple[float, bool]:
    """Return the factor that an estimate stands for, and whether that is a ratio of two totals."""
    slack, near = (
        (STUDY_FACTOR, USUAL_FACTOR) if n_cells >= MIN_TELLING_CELLS else (FEW_CELLS_FACTOR, FEW_CELLS_FACTOR)
    )
    if own_total and total and _is_near(estimate, total / own_total, max(slack, 2)):
        return total / own_total, True
    if _is_near(estimate, 1, slack):
        return 1.0, False
    for usual in () if total else USUAL_TOTALS:
        if own_total and _is_near(estimate, usual / own_total, near):
            return usual / own_total, True
    return float(f"{estimate:.2g}"), False


def _is_near(one: float, other: float, factor: float) -> bool:
    return other / factor <= one <= other * factor
