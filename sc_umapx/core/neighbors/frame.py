"""Bring any dense matrix into the one form that the search reads: padded, well-scaled float32."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..arrays import Array, Floats, aligned_zeros, round_up
from ..backend.simd import LANES
from ..backend.workers import Workers

METRICS = ("euclidean", "cosine", "correlation")
# The largest value lands near 2**40, which leaves squares room in float32 at both ends.
TOP_EXPONENT = 40
# A column is centred only if its offset is this many times its spread; then subtracting is exact.
OFFSET_RATIO = 16
N_SAMPLED_ROWS = 255
VALUES_PER_FRAME_TASK = 1 << 17


@dataclass(frozen=True)
class Frame:
    """A map of rows under which `metric` grows with Euclidean distance. Each row maps on its own."""

    metric: str
    offset: Array
    exponent: int

    @classmethod
    def fit(cls, matrix: Array, metric: str, workers: Workers) -> Self:
        """Choose offset and scale for the finite values of `matrix`."""
        sample = directions(matrix[:: -(-len(matrix) // N_SAMPLED_ROWS)].astype(np.float64, order="C"), metric)
        middle = np.sort(sample, axis=0)[len(sample) // 2]
        spread = np.sort(np.abs(sample - middle), axis=0)[len(sample) * 3 // 4]
        frame = cls(metric, np.where(np.abs(middle) / OFFSET_RATIO > spread, middle, 0), TOP_EXPONENT)
        if metric != "euclidean":
            return frame

        def largest(start: int, stop: int) -> float:
            return max(float(matrix[start:stop].max()), -float(matrix[start:stop].min()))

        top = max(workers.ranges(largest, len(matrix), _block_rows(matrix)))
        return replace(frame, exponent=min(TOP_EXPONENT - math.frexp(top)[1], 1000))

    @property
    def n_features(self) -> int:
        """The number of columns that `apply` fills."""
        return len(self.offset)

    def apply(self, matrix: Array, workers: Workers) -> Floats:
        """Return the mapped rows, padded with zeros to whole vectors."""
        points = aligned_zeros((len(matrix), round_up(self.n_features, LANES)))
        step, scale = _block_rows(matrix), 2.0**self.exponent
        # The usual input needs no arithmetic in float64: a power of two scales it exactly.
        is_plain = matrix.dtype == np.float32 and self.metric == "euclidean" and not self.offset.any()
        is_plain = is_plain and abs(self.exponent) < 100

        def convert(block: int) -> None:
            rows = slice(block * step, (block + 1) * step)
            values = matrix[rows]
            if not is_plain:
                values = directions(values.astype(np.float64, order="C"), self.metric) - self.offset
            np.multiply(values, scale, out=points[rows, : self.n_features], casting="same_kind")

        workers.map(convert, -(-len(matrix) // step))
        return points

    def distances(self, squared: Floats) -> Floats:
        """Turn squared distances between mapped rows into `metric`, in place."""
        if self.metric == "euclidean":
            # In float64 any such power of two is exact, as with np.ldexp, which is slow without AVX-512.
            np.sqrt(squared, out=squared)
            return np.multiply(squared, np.float64(2.0**-self.exponent), out=squared, casting="same_kind")
        squared *= 2.0 ** (-2 * self.exponent - 1)
        return squared


def _block_rows(matrix: Array) -> int:
    return max(1, VALUES_PER_FRAME_TASK // matrix.shape[1])


def directions(rows: Array, metric: str) -> Array:
    """Return unit rows for the angular metrics, between which half the squared distance is 1 - cos.

    A row with no direction points along an extra axis: it is at distance 0 from others like it
    and at distance 1 from the rest.
    """
    if metric == "euclidean":
        return rows
    if metric == "correlation":
        rows = rows - rows[:, :1]  # so that a constant row becomes exactly zero
        rows -= rows.mean(axis=1, keepdims=True)
    top = np.abs(rows).max(axis=1, keepdims=True)
    rows = np.hstack([rows / np.where(top > 0, top, 1), top == 0])
    rows /= np.sqrt((rows * rows).sum(axis=1, keepdims=True))
    return rows
