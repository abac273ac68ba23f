"""The shift and scale by which a batch of new cells differs from the reference, in one view.

The reference is a mixture of clusters. The batch holds any proportions of them, all moved alike, and is
fitted by expectation maximisation. Related clusters may also be off together, as a cell state or a sorting
gate would put them, so only what unrelated clusters agree on counts as the batch's shift.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ..arrays import Array, Floats, Matrix, dense
from ..backend.approx import whole_power
from ..backend.workers import Workers
from ..graph.space import sample_of
from ..linalg import covariance, inverse, matmul, pad_columns, whitening
from ..neighbors.frame import directions
from ..neighbors.ivf.kmeans import partition
from ..views import View

# Wider views, and smaller references, have too few cells per feature to estimate a covariance from.
MAX_FEATURES, MIN_REFERENCE_CELLS = 256, 100
# More cells, clusters or steps did not correct better.
N_REFERENCE_CELLS, N_BATCH_CELLS, N_CLUSTERS, MIN_CLUSTER_CELLS, N_STEPS = 2048, 512, 32, 40, 10

# Variances and squared distances are for one feature, in units of the variance within clusters. They were chosen
# together, by the labels of held-out studies.
# How far related clusters may be off together and each on its own, and the squared distance that relates them.
STATE_VARIANCE, CLUSTER_VARIANCE, KINSHIP_RANGE = 0.3, 0.04, 6.0
# A cluster counts less the more it is off, so that a type which the reference lacks has little say.
OUTLIER_VARIANCE = 0.15
# How far a batch of one type may be off because it was selected, and the squared distance between two types.
SELECTION_VARIANCE, BREADTH_RANGE = 3.0, 1.5
# The shift's prior: in every direction, more once it is seen to be large, and along the reference's batch effects.
SHIFT_VARIANCE, SHIFT_GROWTH, KNOWN_EFFECTS = 0.15, 0.2, 1.5
# The scale's prior, and the power of a batch's breadth by which it applies: few types do not show a scale.
SCALE_VARIANCE, SCALE_LIMITS, SCALE_POWER = 0.015, (0.4, 2.5), 5
# In assigning cells, the reference's proportions count this much beside the batch's own.
PRIOR_SHARE = 0.1
# A second fit starts from the batch's mean, and its prior grows faster. It is preferred if it is this broad, if
# its cost is at most so many times that of the reference's cells, and if the first fit's is so many times its own.
MATCHED_GROWTH, MATCHED_BREADTH, MATCHED_COST, MATCHED_GAIN = 3.0, 0.85, 1.2, 1.05


def is_correctable(view: View) -> bool:
    """Tell whether cells can be moved in a view, and a shift be estimated there."""
    is_large = np.count_nonzero(view.present) >= MIN_REFERENCE_CELLS
    return bool(is_large and view.metric.is_tuned and view.values.shape[1] <= MAX_FEATURES)


def _coordinates(matrix: Matrix, metric: str) -> Array:
    """Return rows as float64, without what an angular metric ignores."""
    return directions(dense(matrix).astype(np.float64, order="C"), metric)[:, : matrix.shape[1]]


@dataclass(frozen=True)
class Correction:
    """Takes the batch's centre to the reference's, and undoes its scale."""

    metric: str
    source: Array
    target: Array
    scale: float
    breadth: float  # of the batch, as in `Step`

    def __call__(self, matrix: Matrix) -> Array:
        """Return corrected rows, each on its own."""
        return (_coordinates(matrix, self.metric) - self.source) / self.scale + self.target


class Step(NamedTuple):
    """The state of a fit, in whitened coordinates."""

    shift: Array
    scale: float
    shares: Array
    breadth: float = 1.0  # from 0 for a single type to 1 for as varied a mix as the reference's
    evidence: float = 0.0  # the squared offset, over what states, selection and chance would explain
    cost: float = 0.0  # one over a typical cell's density under its best cluster, per feature


@dataclass(frozen=True)
class Mixture:
    """A view's reference cells as round clusters with heavy tails, in centred and whitened coordinates."""

    metric: str
    origin: Array
    unit: float
    whitening: Array
    coloring: Array  # the inverse of `whitening`
    centres: Array
    variances: Array
    shares: Array
    squared_distances: Array  # between centres, per feature
    effects: Array  # the covariance of what an integration removed from the reference
    bias: Array  # how far the reference's own cells seem to be off, since real clusters are skewed and overlap
    cost: float = 0.0  # of those cells, as in `Step`

    @classmethod
    def of(cls, view: View, unintegrated: Matrix | None = None) -> Self | None:
        """Cluster a sample of the view's cells. Return None where no shift can be estimated."""
        if not is_correctable(view):
            return None
        cells, metric = sample_of(np.flatnonzero(view.present), N_REFERENCE_CELLS), view.metric.name
        values = _coordinates(view.values[cells], metric)
        origin, n_features = values.mean(axis=0), values.shape[1]
        if not (unit := float(np.abs(values - origin).max())):
            return None
        points, size = (values - origin) / unit, max(len(cells) // N_CLUSTERS, MIN_CLUSTER_CELLS)
        clusters, centres = partition(pad_columns(points), n_features, size, Workers())
        sizes, centres = np.diff(clusters.starts), centres[:, :n_features]
        residuals = points[clusters.members] - np.repeat(centres, sizes, axis=0)
        if np.abs(residuals).max() < 1e-5:
            return None
        white = whitening(within := covariance(residuals))
        squares = np.square(matmul(residuals, white), dtype=np.float64).mean(axis=1)
        variances = (np.add.reduceat(squares, clusters.starts[:-1]) + n_features) / (sizes + n_features)
        apart = np.square(centres[:, None] - centres, dtype=np.float64).sum(axis=2) / within.trace()
        removed: Array = np.zeros((1, n_features))
        if unintegrated is not None:
            removed = matmul((_coordinates(unintegrated[cells], metric) - values) / unit, white)
        mixture = cls(
            metric,
            origin,
            unit,
            white,
            matmul(white.T, within),
            matmul(centres, white).astype(np.float64),
            variances,
            sizes / len(cells),
            apart,
            matmul(removed.T, removed) / len(removed),
            np.zeros(1),
        )
        _, _, means, cost = mixture._assign(matmul(points, white), mixture._start(), 1.0)
        return replace(mixture, bias=means - mixture.centres, cost=cost)

    def _whitened(self, matrix: Matrix) -> Floats:
        values = _coordinates(matrix[:N_BATCH_CELLS], self.metric)
        return matmul(np.clip((values - self.origin) / self.unit, -1e9, 1e9), self.whitening)

    def _start(self) -> Step:
        return Step(np.zeros_like(self.origin), 1.0, self.shares)

    def survey(self, sample: Matrix) -> Step:
        """Return the first step of a fit to a random sample of a batch, which tells whether more are needed."""
        return self._step(self._whitened(sample), self._start(), 1.0, 0.0)

    def correction(self, sample: Matrix) -> Correction:
        """Estimate the correction from a random sample of a batch."""
        points = self._whitened(sample)
        step = self._fit(points, self._start(), SHIFT_GROWTH)
        if step.cost > MATCHED_GAIN * self.cost or step.breadth < MATCHED_BREADTH:
            # A large shift puts cells nearest to the wrong clusters. Matching the means escapes that, but would
            # move a batch of few types anywhere.
            start = self._start()._replace(shift=points.mean(axis=0, dtype=np.float64))
            matched = self._fit(points, start, MATCHED_GROWTH)
            is_better = matched.cost * matched.scale * MATCHED_GAIN < step.cost * step.scale
            if is_better and matched.breadth > MATCHED_BREADTH and matched.cost < MATCHED_COST * self.cost:
                step = matched
        shift = matmul(step.shift[None], self.coloring)[0].astype(np.float64) * self.unit
        return Correction(self.metric, self.origin + shift, self.origin, step.scale, step.breadth)

    def _fit(self, points: Floats, step: Step, growth: float) -> Step:
        for number in range(N_STEPS):
            # Clusters start wider, so that cells are not tied to whichever lay nearest at first.
            step = self._step(points, step, max(2 - 2 * number / N_STEPS, 1), growth)
        return step

    def _step(self, points: Floats, last: Step, widening: float, growth: float) -> Step:
        """Assign cells to clusters, and regress the clusters' offsets on a shift and a scale."""
        corrected = ((points - last.shift) / last.scale).astype(np.float32)
        shares, counts, means, cost = self._assign(corrected, last, widening)
        means = means - self.bias
        offsets, n_features = means - self.centres, points.shape[1]
        states = STATE_VARIANCE * _kinship(self.squared_distances / KINSHIP_RANGE)
        states += CLUSTER_VARIANCE * np.eye(len(states))
        precision = inverse(states + np.diag(1 / counts + OUTLIER_VARIANCE * np.square(offsets).mean(axis=1)))
        weights, breadth = precision.sum(axis=1), self._breadth(shares)
        noise = 1 / weights.sum() + SELECTION_VARIANCE * (1 - breadth) * (1 - breadth)

        def pooled(rows: Array) -> Array:
            return (weights[:, None] * rows).sum(axis=0) / weights.sum()

        seen = means * last.scale + last.shift - self.centres
        around = self.centres - pooled(self.centres)
        weighted = matmul(precision, around)
        slope = (weighted * seen).sum() / ((weighted * around).sum() + 1 / SCALE_VARIANCE)
        scale = float(np.clip(1 + slope * whole_power(breadth, SCALE_POWER), *SCALE_LIMITS))
        offset = pooled(seen - (scale - 1) * self.centres)
        size = SHIFT_VARIANCE + growth * np.square(last.shift).mean()
        total = (size + noise) * np.eye(n_features) + KNOWN_EFFECTS * self.effects
        shift = offset - noise * (inverse(total) * offset).sum(axis=1)
        return Step(shift, scale, shares, breadth, float(np.square(pooled(seen)).mean() / noise), cost)

    def _assign(self, points: Floats, last: Step, widening: float) -> tuple[Array, Array, Array, float]:
        """Return each cluster's share of the cells, their robust count and their mean, and the cost of the fit."""
        centres, n_features = self.centres, points.shape[1]
        squared = np.square(points, dtype=np.float64).sum(axis=1)[:, None] + np.square(centres).sum(axis=1)
        squared = np.maximum(squared - 2 * matmul(points, centres.T), 0)
        # Student's t with as many degrees of freedom as features, whose density is a whole power.
        tails = 1 + squared / (widening * n_features * self.variances)
        costs = tails * np.sqrt(self.variances)
        least = costs.min(axis=1, keepdims=True)
        memberships = whole_power(least / costs, n_features)
        memberships *= last.shares + PRIOR_SHARE * self.shares
        memberships /= memberships.sum(axis=1, keepdims=True)
        robust = 2 * memberships / tails
        counts = robust.sum(axis=0) + 1e-6
        means = matmul((robust / counts).T, points).astype(np.float64)
        return memberships.mean(axis=0), counts, means, float(np.quantile(least, 0.25, method="lower"))

    def _breadth(self, shares: Array) -> float:
        """Return how often two cells are of unrelated clusters, up to 1 where that is as in the reference."""
        unrelated = 1 - _kinship(self.squared_distances / BREADTH_RANGE)
        ours, theirs = ((one[:, None] * unrelated * one).sum() for one in (shares, self.shares))
        return float(min(ours / theirs, 1)) if theirs else 0.0


def _kinship(squared: Array) -> Array:
    """Return a rational quadratic kernel, which is nearly exp(-squared)."""
    return whole_power(1 / (1 + squared / 4), 4)
