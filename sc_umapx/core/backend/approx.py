"""Exponentials, logarithms and powers from exactly rounded steps. libm's and numpy's differ between CPUs."""

from typing import Any

import numpy as np

from ..arrays import Array
from . import simd
from .jit import inline
from .simd import Vector

ONE_BITS, PER_OCTAVE = 127 << 23, 1 << 23
LOG2_E, LN_2, ROOT_HALF = 1.4426950408889634, 0.6931471805599453, 0.7071067811865476
# Taylor's series of 2**x, highest power first, for |x| <= 1/2.
EXP2_SERIES = tuple(float(np.float32(LN_2**n / np.prod(np.arange(1, n + 1)))) for n in range(6, -1, -1))
# log2(1 + x) - x is about this multiple of x (1 - x), for 0 <= x < 1.
LOG2_CURVATURE = 0.345


@inline
def exp(x: Vector) -> Vector:
    """Return e**x for x <= 0, to a relative error of 1e-5, and 0 where that would be subnormal."""
    octaves = simd.maximum(x * LOG2_E, -126.0)
    whole = simd.rint(octaves)
    series = simd.splat(0.0)
    for coefficient in EXP2_SERIES:
        series = simd.fma(series, octaves - whole, coefficient)
    scale = simd.from_bits(simd.to_int(whole) * PER_OCTAVE + ONE_BITS)
    return simd.where(octaves > -125.0, series * scale, 0.0)


@inline
def log2(x: Vector) -> Vector:
    """Return log2 of a positive x to within 0.008: a float's bits are nearly its logarithm."""
    rough = simd.to_float(simd.float_bits(x) - ONE_BITS) * (1 / PER_OCTAVE)
    part = rough - simd.floor(rough)
    return simd.fma(simd.fma(part, -LOG2_CURVATURE, LOG2_CURVATURE), part, rough)


@inline
def power(x: Vector, exponent: float) -> Vector:
    """Return x**exponent to within 3.2% times (1 + |exponent|), by scaling the float's bits."""
    offset = (1 - exponent) * (ONE_BITS - LOG2_CURVATURE / 8 * PER_OCTAVE)
    return simd.from_bits(simd.to_int(simd.fma(simd.to_float(simd.float_bits(x)), exponent, offset)))


def whole_power(x: Any, exponent: int) -> Any:
    """Return x**exponent for an exponent of at least 1, by squaring."""
    half = whole_power(x * x, exponent // 2) if exponent > 1 else 1
    return half * x if exponent % 2 else half


def log(x: Array) -> Array:
    """Return the natural logarithm of positive float64 values, to within 1e-9."""
    fraction, exponent = np.frexp(x)
    is_low = fraction < ROOT_HALF
    fraction *= 1 + is_low
    ratio = (fraction - 1) / (fraction + 1)
    return (exponent - is_low) * LN_2 + np.polyval((2 / 9, 2 / 7, 2 / 5, 2 / 3, 2), ratio * ratio) * ratio


def expm1(x: Array) -> Array:
    """Return e**x - 1 for float64 values from 0 to 30, to a relative error of 1e-5."""
    grown = x / 256
    grown *= np.polyval((1 / 120, 1 / 24, 1 / 6, 1 / 2, 1), grown)
    for _ in range(8):
        grown *= grown + 2
    return grown


@inline
def scramble(number: int, seed: int) -> int:
    """Return 32 random bits that depend on the arguments alone (the finaliser of SplitMix64)."""
    bits = (np.uint64(number) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits >> np.uint64(32))  # type: ignore[return-value]


@inline
def uniform(number: int, seed: int) -> float:
    """Return a number in [0, 1) that depends on the arguments alone."""
    return scramble(number, seed) * 2.0**-32
