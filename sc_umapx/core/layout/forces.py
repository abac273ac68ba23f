"""UMAP's forces, for sixteen pairs at a time.

Lengths are in units of a^(-1/2b), where the similarity is q = 1 / (1 + s^b) for a squared distance
s. An edge costs -log q and a random pair -log(1 - q). With t = s^(1 - b), q = t / (s + t), so one
power gives either gradient. The power is approximate, since the noise of sampling is far larger
and an accurate one makes an epoch 60% slower.
"""

from ..backend import approx, simd
from ..backend.jit import inline
from ..backend.simd import Vector

# Repulsion has a pole at s = 0, which umap-learn clips. Here it stops growing below this s: a smaller
# core keeps tiny clusters wider, and makes the sampled force noisier.
CORE = 0.18
TINY = 1e-9
# The relative error of a force is below this times (1 + |1 - b|).
POWER_ERROR = 0.032


@inline
def crossover(squared: Vector, b: float) -> Vector:
    """Return t = s^(1 - b)."""
    return approx.power(squared + TINY, 1 - b)


@inline
def attraction(squared: Vector, weight: Vector, b: float, spring_from: float) -> Vector:
    """Return `weight` times the derivative of -log q by s, over b. Beyond s = `spring_from` it is a spring."""
    return weight / (simd.minimum(squared, spring_from) + crossover(squared, b))


@inline
def repulsion(squared: Vector, b: float) -> Vector:
    """Return the derivative of log(1 - q) by s, over b, with the pole cut off at CORE."""
    t = crossover(squared, b)
    return t / (simd.maximum(squared, CORE) * (squared + t))
