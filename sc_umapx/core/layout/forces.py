"""UMAP's forces, for sixteen pairs at a time.

Lengths are in units of a^(-1/2b), where the similarity is q = 1 / (1 + s^b) for a squared distance
s. An edge costs -log q and a random pair -log(1 - q). With t = s^(1 - b), q = t / (s + t), so one
power, good to 1%, gives either gradient.
"""

from .. import approx, simd
from ..jit import inline
from ..simd import Vector

# Repulsion has a pole at s = 0, which umap-learn clips. Ours stops growing below this s: a smaller
# core keeps tiny clusters wider, and makes the sampled force noisier.
CORE = 0.25
TINY = 1e-9


@inline
def crossover(squared: Vector, b: float) -> Vector:
    """Return t."""
    return approx.exp2(approx.log2(squared + TINY) * (1 - b))


@inline
def attraction(squared: Vector, weight: Vector, b: float) -> Vector:
    """Return `weight` times the derivative of -log q by s, over b."""
    return weight / (squared + crossover(squared, b))


@inline
def repulsion(squared: Vector, b: float) -> Vector:
    """Return the derivative of log(1 - q) by s, over b, with the pole cut off at CORE."""
    t = crossover(squared, b)
    return t / (simd.maximum(squared, CORE) * (squared + t))
