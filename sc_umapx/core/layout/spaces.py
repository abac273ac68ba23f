"""The spaces that cells can move in. Kernels choose by a space's type, so none slows another.

Kernels use two methods, on sixteen cells at a time and in the units of the forces:

- `separation(here, there)` is the tangent vector from here to there, and their squared distance. The
  vector is minus half the gradient of that square, in an orthonormal frame at `here`.
- `moved(here, delta, length)` is the position after a step of `length` times such a vector.

A curved space also converts coordinates. Its `size` is the length of one unit of stored distance.
`axes` has an item per column, which fixes their number at compile time.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from ..arrays import Array, Floats
from ..backend import approx, simd
from ..backend.jit import OPTIONS, inline
from ..backend.simd import Vector
from .forces import TINY
from .geometry import TURN

# Nearer to the rim of the disk, float32 could no longer tell neighbors apart.
MAX_DISK_RADIUS = 0.9995
N_CENTRING_STEPS = 12


class Flat(NamedTuple):
    """Euclidean space."""

    axes: tuple[int, ...]

    def separation(self, here: Vector, there: Vector) -> tuple[Vector, Vector]:
        """Return the difference."""
        delta = there - here
        return delta, simd.dot(delta, delta)

    def moved(self, here: Vector, delta: Vector, length: Vector) -> Vector:
        """Go straight."""
        return simd.fma(delta, length, here)


class Sphere(NamedTuple):
    """The points at `size` from the origin. Distance is the chord, which has no kink at the antipode."""

    axes: tuple[int, ...]
    size: float

    def separation(self, here: Vector, there: Vector) -> tuple[Vector, Vector]:
        """Return the part of the chord that is tangent here."""
        chord = there - here
        squared = simd.dot(chord, chord)
        return simd.fma(here, squared * (0.5 / (self.size * self.size)), chord), squared

    def moved(self, here: Vector, delta: Vector, length: Vector) -> Vector:
        """Go straight, and project back onto the surface."""
        there = simd.fma(delta, length, here)
        return there * (self.size / simd.sqrt(simd.dot(there, there) + TINY))

    def from_flat(self, centred: Array) -> Floats:
        """Wrap a flat layout about the first axis, keeping its areas (Lambert's azimuthal map)."""
        share = np.minimum(_squared_norms(centred / (2 * self.size)), 0.99)
        return self.from_stored(np.hstack([self.size * (1 - 2 * share), centred * np.sqrt(1 - share)]))

    def from_stored(self, directions: Array) -> Floats:
        """Take vectors of any length."""
        return (self.size * _unit_vectors(directions)).astype(np.float32, order="C")

    def to_stored(self, positions: Floats) -> Floats:
        """Return unit vectors."""
        return _unit_vectors(positions).astype(np.float32)


class Torus(NamedTuple):
    """Flat space whose every axis closes after `TURN * size`."""

    axes: tuple[int, ...]
    size: float

    def separation(self, here: Vector, there: Vector) -> tuple[Vector, Vector]:
        """Return the shorter arc on each circle."""
        period, delta = TURN * self.size, there - here
        delta = simd.fma(simd.rint(delta * (1 / period)), -period, delta)
        return delta, simd.dot(delta, delta)

    def moved(self, here: Vector, delta: Vector, length: Vector) -> Vector:
        """Go straight. Only `to_stored` reduces the angles to one turn."""
        return simd.fma(delta, length, here)

    def from_flat(self, centred: Array) -> Floats:
        """Put a flat layout in the middle of the square."""
        return (centred + np.pi * self.size).astype(np.float32, order="C")

    def from_stored(self, angles: Array) -> Floats:
        """Take angles in radians."""
        return (angles % TURN * self.size).astype(np.float32, order="C")

    def to_stored(self, positions: Floats) -> Floats:
        """Return angles in [0, 2 pi)."""
        angles = (positions.astype(np.float64) / self.size % TURN).astype(np.float32)
        return np.where(angles < np.float32(TURN), angles, np.float32(0))


class Disk(NamedTuple):
    """Poincaré's unit disk, or ball beyond two columns, with distances multiplied by `size`."""

    axes: tuple[int, ...]
    size: float

    def separation(self, here: Vector, there: Vector) -> tuple[Vector, Vector]:
        """Return the geodesic's tangent, as long as the geodesic."""
        chord = there - here
        squared, to_rim = simd.dot(chord, chord), 1.0 - simd.dot(here, here)
        distance = _arcsinh(simd.sqrt(squared / (to_rim * (1.0 - simd.dot(there, there))))) * (2 * self.size)
        tangent = chord - here * (squared / to_rim)
        return tangent * (distance / simd.sqrt(simd.dot(tangent, tangent) + TINY * TINY)), distance * distance

    def moved(self, here: Vector, delta: Vector, length: Vector) -> Vector:
        """Go straight, in a step that shrinks towards the rim as the metric grows."""
        there = simd.fma(delta, (1.0 - simd.dot(here, here)) * length * (0.5 / self.size), here)
        return there * simd.minimum(MAX_DISK_RADIUS / simd.sqrt(simd.dot(there, there)), 1.0)

    def from_flat(self, centred: Array) -> Floats:
        """Wrap a flat layout about the centre, keeping its areas."""
        halves = centred / (2 * self.size)
        return self.from_stored(halves / np.sqrt(1 + _squared_norms(halves)))

    def from_stored(self, points: Array) -> Floats:
        """Take points of the unit disk."""
        radii = np.maximum(np.sqrt(_squared_norms(points)), MAX_DISK_RADIUS)
        return (points * (MAX_DISK_RADIUS / radii)).astype(np.float32, order="C")

    def to_stored(self, positions: Floats) -> Floats:
        """Return points of the unit disk."""
        return positions

    def centred(self, positions: Floats) -> Floats:
        """Shift a layout, keeping its distances, until its mean is the centre, which is distorted least."""
        sample = positions[:: 1 + len(positions) // 4096].astype(np.float64)
        origin = np.zeros((1, positions.shape[1]))
        for _ in range(N_CENTRING_STEPS):
            origin = _mobius_sum(origin, 0.5 * _mobius_sum(-origin, sample).mean(axis=0, keepdims=True))
        return self.from_stored(_mobius_sum(-origin, positions.astype(np.float64)))


type Curved = Sphere | Torus | Disk
type Space = Flat | Curved
SPACES: dict[str, type[Curved]] = {"sphere": Sphere, "torus": Torus, "poincare": Disk}


def curved_space(name: str, n_columns: int, size: float) -> Curved:
    """Return one of SPACES, for points of `n_columns` coordinates."""
    return SPACES[name]((0,) * n_columns, size)


def separation(space: Space, here: Vector, there: Vector) -> tuple[Vector, Vector]:
    """In a kernel, call `space.separation`."""
    return space.separation(here, there)


def moved(space: Space, here: Vector, delta: Vector, length: Vector) -> Vector:
    """In a kernel, call `space.moved`."""
    return space.moved(here, delta, length)


def _compile_from_method(function: Any) -> None:
    def method_of(space: Any, *_: Any) -> Any:
        return getattr(space.instance_class, function.__name__)

    overload(function, jit_options=OPTIONS | {"forceinline": True}, strict=False)(method_of)


_compile_from_method(separation)
_compile_from_method(moved)


@inline
def _arcsinh(x: Vector) -> Vector:
    """Return the inverse hyperbolic sine of x >= 0 to 0.7%. Near 0 `approx.log2` would be too rough."""
    root = simd.sqrt(simd.fma(x, x, 1.0))
    return simd.where(x < 1.0, x * 3.0 / (root + 2.0), approx.log2(x + root) * approx.LN_2)


def _squared_norms(points: Array) -> Array:
    return (points * points).sum(axis=1, keepdims=True)


def _unit_vectors(points: Array) -> Array:
    points = points.astype(np.float64)
    points[~points.any(axis=1), 0] = 1
    return points / np.sqrt(_squared_norms(points))


def _mobius_sum(shift: Array, points: Array) -> Array:
    """Apply the motion of the disk that takes the centre to `shift`."""
    cross = 1 + 2 * (shift * points).sum(axis=1, keepdims=True)
    own, theirs = _squared_norms(shift), _squared_norms(points)
    return ((cross + theirs) * shift + (1 - own) * points) / (cross + own * theirs)
