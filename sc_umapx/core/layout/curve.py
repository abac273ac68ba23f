"""UMAP's similarity in the embedding, 1 / (1 + a d^2b)."""

import numpy as np

MAX_FIT_STEPS = 200
# The fit covers three spreads, so it needs the curve to fall well before their end.
MAX_DIST_RATIO = 2


def fit_curve(min_dist: float, spread: float) -> tuple[float, float]:
    """Return the a and b that best match a curve flat to `min_dist` and then decaying over `spread`.

    The least-squares fit is iterated to machine precision and then rounded, so that the CPU's own
    exponentials leave no trace in it.
    """
    if not 1e-3 <= spread <= 1e3:
        raise ValueError(f"`spread` must be between 0.001 and 1000, not {spread}.")
    if not 0 <= min_dist <= MAX_DIST_RATIO * spread:
        raise ValueError(f"`min_dist` must be between 0 and {MAX_DIST_RATIO} times `spread`, not {min_dist}.")
    distance = np.linspace(0, 3, 300)[1:]  # in units of the spread
    target = np.exp(-np.maximum(distance - min_dist / spread, 0))
    slope = 2 * np.log(distance)
    log_a, b = 0.0, 1.0
    for _ in range(MAX_FIT_STEPS):
        curve = 1 / (1 + np.exp(log_a + b * slope))
        by_a = curve * (curve - 1)
        by_b, error = by_a * slope, target - curve
        aa, ab, bb, ea, eb = (float(x.sum()) for x in (by_a**2, by_a * by_b, by_b**2, error * by_a, error * by_b))
        step_a, step_b = (bb * ea - ab * eb) / (aa * bb - ab * ab), (aa * eb - ab * ea) / (aa * bb - ab * ab)
        log_a, b = log_a + step_a, b + step_b
        if abs(step_a) + abs(step_b) < 1e-14:
            break
    return float(f"{np.exp(log_a) / spread ** (2 * b):.6g}"), float(f"{b:.6g}")
