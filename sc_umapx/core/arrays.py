"""The array types that pass between stages."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

type Array = NDArray[Any]
type Floats = NDArray[np.float32]
type Ints = NDArray[np.int32]
type Offsets = NDArray[np.int64]
type Matrix = Any  # a 2-D array or a scipy CSR matrix
type Scalar = Any  # a number in a kernel, whose width and sign are chosen for speed

CACHE_LINE = 64


@dataclass(frozen=True)
class Neighbors:
    """Each cell's nearest other cells, nearest first. Short rows end in index -1, distance inf."""

    indices: Ints
    distances: Floats

    def first(self, k: int) -> Neighbors:
        """Return the `k` nearest of them."""
        return Neighbors(np.ascontiguousarray(self.indices[:, :k]), np.ascontiguousarray(self.distances[:, :k]))

    def rows(self, cells: slice) -> Neighbors:
        """Return those of some cells."""
        return Neighbors(self.indices[cells], self.distances[cells])


class Graph(NamedTuple):
    """A weighted graph in compressed rows, which kernels can take whole."""

    indptr: Offsets
    indices: Ints
    weights: Floats

    @property
    def n_nodes(self) -> int:
        """The number of rows."""
        return len(self.indptr) - 1

    @property
    def sources(self) -> Ints:
        """The row of each edge."""
        return np.repeat(np.arange(self.n_nodes, dtype=np.int32), np.diff(self.indptr))

    @classmethod
    def from_csr(cls, matrix: Any) -> Graph:
        """Take a scipy matrix's arrays, copying only those of another type."""
        parts = zip((matrix.indptr, matrix.indices, matrix.data), (np.int64, np.int32, np.float32), strict=True)
        return cls(*(np.require(part, dtype, ["C", "W", "E"]) for part, dtype in parts))

    def to_csr(self) -> sparse.csr_matrix:
        """Return a square scipy matrix that shares the edges."""
        return sparse.csr_matrix((self.weights, self.indices, self.indptr), shape=(self.n_nodes, self.n_nodes))


def dense(matrix: Matrix) -> Array:
    """Return a matrix as an array."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def has_values(matrix: Matrix) -> Array:
    """Return which rows are not the NaN of a cell that lacks a view."""
    return ~np.isnan(dense(matrix[:, :1])[:, 0])


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    """Return zeros that start on a cache line, so that no vector load straddles two."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + n_bytes].view(dtype).reshape(shape)


def round_up(count: int, multiple: int) -> int:
    """Return the first multiple of `multiple` that holds `count`."""
    return -(-count // multiple) * multiple


def offsets(sizes: Array) -> Offsets:
    """Return where each of consecutive runs starts, and where the last ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def stable_order(keys: Array) -> Ints:
    """Argsort non-negative 32-bit keys, ties by position.

    Sorting key and position as one number is ten times faster than numpy's stable argsort,
    and unlike its default one breaks ties the same way on every CPU.
    """
    pairs = keys.view(np.uint32).astype(np.uint64)
    pairs <<= np.uint64(32)
    pairs |= np.arange(len(keys), dtype=np.uint64)
    pairs.sort()
    return pairs.astype(np.uint32).view(np.int32)


class Groups(NamedTuple):
    """Items by label: group g is `members[starts[g]:starts[g + 1]]`."""

    starts: Offsets
    members: Ints

    @classmethod
    def from_labels(cls, labels: Ints, n_groups: int) -> Groups:
        """Group the positions of `labels` by their value."""
        return cls(offsets(np.bincount(labels, minlength=n_groups)), stable_order(labels))

    @property
    def n_groups(self) -> int:
        """The number of groups, empty ones included."""
        return len(self.starts) - 1

    def of(self, group: int) -> Ints:
        """Return one group's members."""
        return self.members[self.starts[group] : self.starts[group + 1]]

    def cut(self, max_size: int) -> tuple[Groups, Ints]:
        """Return the groups cut to at most `max_size` and without empty ones, and where each came from."""
        n_pieces = -(-np.diff(self.starts) // max_size)
        origins = np.repeat(np.arange(self.n_groups, dtype=np.int32), n_pieces)
        numbers = np.arange(len(origins)) - offsets(n_pieces)[origins]
        starts = self.starts[origins] + numbers * np.diff(self.starts)[origins] // n_pieces[origins]
        return Groups(np.append(starts, self.starts[-1]), self.members), origins


def by_size(table: Mapping[Any, float], size: float) -> float:
    """Interpolate a constant that is given for some sizes; beyond them it stays level."""
    return float(np.interp(size, list(table), list(table.values())))
